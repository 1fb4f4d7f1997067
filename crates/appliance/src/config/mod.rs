//! The configuration of `rocetap run`, which docs/configuration.md describes.
//!
//! It owns the keys, their limits, and the plan of which worker serves which port. It reads its file and
//! nothing else of the machine, but for the address of a name in `listen`.

mod listen;
mod plan;
mod point;
#[cfg(test)]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rocetap_control::{Configured, ModeSetting, read_text};
use rocetap_export::records::JournalSettings;
use rocetap_export::{AccessSettings, HostName, TlsFiles};
use rocetap_findings::Thresholds;
use rocetap_track::Settings;
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub use listen::Listen;
pub use plan::{Group, Plan};
pub use point::{Point, Selector, Source};

pub const MAX_WORKERS: usize = 64;
const MAX_POINTS: usize = 64;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "listen::address")]
    pub listen: SocketAddr,
    pub read_token_file: Option<PathBuf>,
    pub allowed_hosts: Vec<HostName>,
    pub tls: Option<TlsFiles>,
    pub cores: Vec<usize>,
    pub workers: Option<usize>,
    pub hugepages: Option<bool>,
    pub descriptors: Option<u32>,
    pub mtu: u16,
    pub qp_pairs: u32,
    pub duplicate_window_ns: u64,
    /// `None` takes time slices only while a worker cannot keep up.
    pub slice_seconds: Option<f64>,
    /// Compares the points.
    pub hops: bool,
    pub names_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub state_file: Option<PathBuf>,
    pub netconf_socket: Option<PathBuf>,
    pub findings_file: Option<PathBuf>,
    pub history: History,
    pub monitoring: ModeSetting,
    pub thresholds: Thresholds,
    pub records: Option<Records>,
    #[serde(rename = "point")]
    pub points: Vec<Point>,
    /// The simulator feeds the points. No file can ask for it.
    #[serde(skip)]
    pub simulated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Records {
    pub directory: PathBuf,
    pub file_mib: Option<u32>,
    pub files: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub file: Option<PathBuf>,
    pub on_disk: bool,
    pub max_mib: u32,
}

impl Default for History {
    fn default() -> Self {
        Self {
            file: None,
            on_disk: true,
            max_mib: (rocetap_history::Settings::default().max_bytes >> 20) as u32,
        }
    }
}

impl Records {
    pub fn settings(&self) -> JournalSettings {
        let defaults = JournalSettings::new(self.directory.clone());
        JournalSettings {
            file_bytes: self.file_mib.map_or(defaults.file_bytes, |mib| u64::from(mib) << 20),
            files: self.files.unwrap_or(defaults.files),
            ..defaults
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        let tracker = Settings::live(0);
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9791).into(),
            read_token_file: None,
            allowed_hosts: Vec::new(),
            tls: None,
            cores: Vec::new(),
            workers: None,
            hugepages: None,
            descriptors: None,
            // A path MTU of 4096, with IPv6 headers, inside VXLAN, inside ERSPAN.
            mtu: 4400,
            qp_pairs: tracker.qp_pairs,
            duplicate_window_ns: tracker.duplicate_window_ns,
            slice_seconds: None,
            hops: true,
            names_file: None,
            token_file: None,
            state_file: None,
            netconf_socket: None,
            findings_file: None,
            history: History::default(),
            monitoring: ModeSetting::default(),
            thresholds: Thresholds::default(),
            records: None,
            points: Vec::new(),
            simulated: false,
        }
    }
}

fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let (line, cause) = (before.split('\n').count(), error.message().replace('\n', " "));
        anyhow!("line {line}: {cause}; correct it as in docs/configuration.md")
    })
}

impl Config {
    /// Reads and checks a file, but not the machine. Paths in it count from its own directory.
    pub fn load(path: &Path) -> Result<Self> {
        read_text(path, MAX_FILE_BYTES)
            .map_err(anyhow::Error::from)
            .and_then(|text| Self::parse(&text, path.parent().unwrap_or(Path::new(""))))
            .with_context(|| path.display().to_string())
    }

    /// Reads that key alone, so that a faulty edit of another locks no one out of an appliance that is running.
    pub fn netconf_socket_in(path: &Path) -> Result<Option<PathBuf>> {
        #[derive(Deserialize)]
        struct Only {
            netconf_socket: Option<PathBuf>,
        }
        let text = read_text(path, MAX_FILE_BYTES).map_err(anyhow::Error::from);
        let only: Only =
            text.and_then(|text| from_toml(&text)).with_context(|| path.display().to_string())?;
        Ok(only.netconf_socket.map(|socket| path.with_file_name("").join(socket)))
    }

    fn parse(text: &str, directory: &Path) -> Result<Self> {
        let mut config: Self = from_toml(text)?;
        config.allowed_hosts.extend(listen::name_in(text));
        config.resolve_paths(directory);
        config.plan()?;
        Ok(config)
    }

    fn resolve_paths(&mut self, directory: &Path) {
        let records = self.records.as_mut().map(|records| &mut records.directory);
        let single = [
            self.names_file.as_mut(),
            self.token_file.as_mut(),
            self.read_token_file.as_mut(),
            self.state_file.as_mut(),
            self.netconf_socket.as_mut(),
            self.findings_file.as_mut(),
            self.history.file.as_mut(),
            records,
        ];
        let captures = self.points.iter_mut().flat_map(|point| &mut point.files);
        let tls = self.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]);
        single
            .into_iter()
            .flatten()
            .chain(tls)
            .chain(captures)
            .for_each(|path| *path = directory.join(&*path));
    }

    /// Checks the settings, and assigns the ports to the workers.
    pub fn plan(&self) -> Result<Plan> {
        self.validate_numbers()?;
        self.validate_cores()?;
        self.validate_points()?;
        self.monitoring.validate()?;
        self.thresholds.validate().map_err(|mistake| anyhow!("thresholds.{mistake}"))?;
        ensure!(
            self.uses_hugepages() || !self.has_pci_devices(),
            "a PCI device needs hugepages; remove hugepages = false"
        );
        Plan::new(self)
    }

    /// As the statistics know them.
    pub fn measuring_points(&self) -> Vec<rocetap_stats::Point> {
        let point = |point: &Point| rocetap_stats::Point {
            name: point.name.clone(),
            side: point.side,
            link_bps: point.link_bps(),
        };
        self.points.iter().map(point).collect()
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> {
        self.points.iter().flat_map(Point::sources)
    }

    /// Files and live ports are never mixed.
    pub fn replays_files(&self) -> bool {
        self.points.iter().any(|point| !point.files.is_empty())
    }

    pub fn uses_hugepages(&self) -> bool {
        self.hugepages.unwrap_or_else(|| self.has_pci_devices())
    }

    /// Only live ports have a history on disk unless they are given a file. Theirs is `default_file`.
    pub fn history_settings(&self, default_file: Option<PathBuf>) -> rocetap_history::Settings {
        let History { file, on_disk, max_mib } = self.history.clone();
        rocetap_history::Settings {
            insists_on_file: file.is_some(),
            file: file
                .or(default_file.filter(|_| !self.replays_files() && !self.simulated))
                .filter(|_| on_disk),
            max_bytes: u64::from(max_mib) << 20,
            findings_file: self.findings_file.clone(),
        }
    }

    /// What SIGHUP applies.
    pub fn control(&self) -> Configured {
        let Self { monitoring, names_file, token_file, state_file, .. } = self.clone();
        Configured { monitoring, thresholds: self.thresholds.values(), names_file, token_file, state_file }
    }

    /// Who may read, which SIGHUP applies too. `flags` override the files, and add to the names.
    pub fn access(&self, flags: &AccessSettings) -> AccessSettings {
        AccessSettings {
            read_token_file: flags.read_token_file.clone().or(self.read_token_file.clone()),
            tls: flags.tls.clone().or(self.tls.clone()),
            allowed_hosts: [&self.allowed_hosts[..], &flags.allowed_hosts].concat(),
        }
    }

    /// Whether it differs from `running` in more than SIGHUP applies. `listen`, `workers` and the history's
    /// file may have come from flags, and so are not compared.
    pub fn needs_restart_after(&self, running: &Self) -> bool {
        let Self { listen, workers, monitoring, names_file, token_file, state_file, .. } = running.clone();
        let Self { read_token_file, allowed_hosts, tls, thresholds, .. } = running.clone();
        let history = History { file: running.history.file.clone(), ..self.history.clone() };
        let reloaded = Self { read_token_file, allowed_hosts, tls, thresholds, ..self.clone() };
        Self { listen, workers, history, monitoring, names_file, token_file, state_file, ..reloaded }
            != *running
    }

    fn has_pci_devices(&self) -> bool {
        self.sources().any(|source| matches!(source, Source::Pci { .. }))
    }

    fn validate_numbers(&self) -> Result<()> {
        let records = self.records.as_ref();
        within("workers", self.workers, 1..=MAX_WORKERS)?;
        within("descriptors", self.descriptors, 128..=32_768)?;
        within("mtu", Some(self.mtu), 1500..=16_000)?;
        within("qp_pairs", Some(self.qp_pairs), 1..=Settings::MAX_QP_PAIRS)?;
        within("duplicate_window_ns", Some(self.duplicate_window_ns), 0..=1_000_000)?;
        within("slice_seconds", self.slice_seconds.filter(|&seconds| seconds != 0.0), 0.1..=3600.0)?;
        within("history.max_mib", Some(self.history.max_mib), 64..=1 << 20)?;
        within("file_mib", records.and_then(|records| records.file_mib), 1..=1 << 20)?;
        within("files", records.and_then(|records| records.files), 1..=10_000)
    }

    fn validate_cores(&self) -> Result<()> {
        let cores = &self.cores;
        ensure!(cores.len() <= MAX_WORKERS, "cores lists {}; the limit is {MAX_WORKERS}", cores.len());
        for (index, core) in cores.iter().enumerate() {
            ensure!(!cores[..index].contains(core), "core {core} is listed twice; list it once");
        }
        ensure!(
            cores.is_empty() || self.workers.is_none_or(|workers| workers <= cores.len()),
            "there are more workers than the {} in cores; list a core for each",
            cores.len()
        );
        Ok(())
    }

    fn validate_points(&self) -> Result<()> {
        let points = &self.points;
        ensure!(!points.is_empty(), "there is no [[point]]; add one, as in the examples of dpdk-config/");
        ensure!(points.len() <= MAX_POINTS, "there are {} points; the limit is {MAX_POINTS}", points.len());
        for (index, point) in points.iter().enumerate() {
            point.validate().with_context(|| format!("point {:?}", point.name))?;
            let is_new = points[..index].iter().all(|earlier| earlier.name != point.name);
            ensure!(is_new, "two points are named {:?}; rename one", point.name);
            ensure!(
                point.files.is_empty() != self.replays_files(),
                "some points read files and others live ports; give them a configuration each"
            );
        }
        Ok(())
    }
}

fn within<T: PartialOrd + std::fmt::Display>(
    key: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => Err(anyhow!("{key} is {value}; set it from {} to {}", range.start(), range.end())),
        None => Ok(()),
    }
}

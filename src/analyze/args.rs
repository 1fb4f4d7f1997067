//! The arguments of `rocetap analyze`, and the mistakes in them that would cost the user a file.

use std::collections::HashSet;
use std::fs::Metadata;
use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rocetap_capture::Reader;
use rocetap_findings::{Severity, Thresholds};
use rocetap_stats::{Config, Point, Side};
use rocetap_track::Settings;

use super::narrowing::Narrowing;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocetap analyze roce.pcap
  tcpdump -i mlx5_0 -s 256 -c 1000000 -w - | rocetap analyze - --json
  rocetap analyze --compute host.pcap --storage target.pcap --ios ios.csv
  rocetap analyze --point leaf-1=a.pcap --point spine=b.pcap --point leaf-2=c.pcap --names hosts.csv
  rocetap analyze roce.pcap --since +10 --until +12.5 --host gpu-07 --names hosts.csv
  rocetap analyze new.pcap --baseline good.json --fail-on warning")]
pub struct Args {
    /// pcap or pcapng files of one point, plain, gzip or zstd, merged by time; - is standard input
    #[arg(value_name = "CAPTURE", required_unless_present_any = ["compute", "storage", "named_captures"])]
    captures: Vec<PathBuf>,
    /// Captures taken near the storage clients; with --storage, I/O latency is split between the two
    #[arg(long, value_name = "CAPTURE", num_args = 1.., conflicts_with = "captures")]
    compute: Vec<PathBuf>,
    /// Captures taken near the storage targets; the two clocks need not agree
    #[arg(long, value_name = "CAPTURE", num_args = 1.., conflicts_with = "captures")]
    storage: Vec<PathBuf>,
    /// A capture taken at the tap of this name; repeat it for more taps, or for more files of one. The clocks need not agree
    #[arg(long = "point", value_name = "NAME=CAPTURE", value_parser = named_capture, conflicts_with = "captures")]
    named_captures: Vec<(String, PathBuf)>,
    /// Print the report as JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Write a record per message: JSON Lines, or CSV if FILE ends in .csv; - replaces the report
    #[arg(long, value_name = "FILE")]
    pub(super) messages: Option<PathBuf>,
    /// Write a record per storage I/O, in the same way
    #[arg(long, value_name = "FILE")]
    pub(super) ios: Option<PathBuf>,
    /// Write the report with its charts as one HTML file; - replaces the text
    #[arg(long, value_name = "FILE")]
    pub(super) html: Option<PathBuf>,
    /// Write a zip file for a vendor: the report, the headers of its findings, their 5-tuples and MAC addresses
    #[arg(long, value_name = "FILE")]
    pub(super) bundle: Option<PathBuf>,
    /// In the bundle, replace every name and address, alike in all of its files
    #[arg(long, requires = "bundle")]
    pub(super) anonymize: bool,
    #[command(flatten)]
    pub(super) narrowing: Narrowing,
    /// Say what has changed since this --json report of a good day, and take it as the usual for findings
    #[arg(long, value_name = "REPORT.json")]
    pub(super) baseline: Option<PathBuf>,
    /// After the report, exit with 3 if a finding is this severe, and with 1 if nothing could be measured
    #[arg(long, value_name = "info|warning|critical", value_parser = severity)]
    pub(super) fail_on: Option<Severity>,
    /// Name addresses from a CSV file with the columns address, host, nic, rail, switch, port, rack and job
    #[arg(long, value_name = "FILE")]
    pub(super) names: Option<PathBuf>,
    /// The rate of the tapped link, which is needed to turn PFC quanta into paused time
    #[arg(long, value_name = "GBPS", value_parser = within(0.001..=1e5))]
    link_gbps: Option<f64>,
    /// The most cores to use on a large capture; the output is the same [default: all, up to 4]
    #[arg(long, value_name = "N")]
    workers: Option<NonZeroUsize>,
    /// Identical packets this close together count as duplicates made by the mirror; 0 turns the check off
    #[arg(long, value_name = "NS", default_value_t = Settings::offline(0).duplicate_window_ns,
        value_parser = clap::value_parser!(u64).range(..=1_000_000_000))]
    duplicate_window_ns: u64,
    /// Take time from ERSPAN III headers, whose timestamps count in this unit
    #[arg(long, value_name = "NS", value_parser = within(0.001..=1e6))]
    erspan_tick_ns: Option<f64>,
    /// Change what it takes to make a finding, as in io_hang_seconds=10; the keys are those of [thresholds] in the config
    #[arg(long = "threshold", value_name = "KEY=VALUE", value_parser = threshold)]
    thresholds: Vec<(String, f64)>,
}

fn named_capture(text: &str) -> Result<(String, PathBuf), String> {
    let parts = text.split_once('=').filter(|(_, path)| !path.is_empty());
    let (name, path) = parts.ok_or("give a name and a capture, as in leaf-1=leaf1.pcap")?;
    Point::check_name(name.trim()).map(|()| (name.trim().to_owned(), path.into()))
}

fn threshold(text: &str) -> Result<(String, f64), String> {
    let parts = text
        .split_once('=')
        .and_then(|(key, value)| Some((key.trim().to_owned(), value.trim().parse().ok()?)));
    let (key, value) = parts.ok_or("give a key and a number, as in io_hang_seconds=10")?;
    Thresholds::default().set(&key, value).map(|()| (key, value))
}

fn severity(text: &str) -> Result<Severity, &'static str> {
    Severity::ALL
        .into_iter()
        .find(|it| it.name().eq_ignore_ascii_case(text))
        .ok_or("give info, warning or critical")
}

fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
    }
}

pub(super) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

impl Args {
    /// Each point, with its captures.
    pub(super) fn points(&self) -> Vec<(Point, Vec<PathBuf>)> {
        let link_bps = self.link_gbps.map(|gbps| (gbps * 1e9).round() as u64);
        let lists = [("capture", &self.captures), ("compute", &self.compute), ("storage", &self.storage)];
        let listed =
            lists.into_iter().flat_map(|(name, captures)| captures.iter().map(move |path| (name, path)));
        let mut points: Vec<(Point, Vec<PathBuf>)> = Vec::new();
        for (name, path) in listed.chain(self.named_captures.iter().map(|(name, path)| (name.as_str(), path)))
        {
            let side = [Side::Compute, Side::Storage].into_iter().find(|side| side.name() == name);
            match points.iter_mut().find(|(point, _)| point.name == name) {
                Some((_, captures)) => captures.push(path.clone()),
                None => points.push((Point { side, link_bps, ..Point::named(name) }, vec![path.clone()])),
            }
        }
        points
    }

    pub(super) fn settings(&self, seed: u64) -> Settings {
        Settings {
            duplicate_window_ns: self.duplicate_window_ns,
            erspan_tick_ps: self.erspan_tick_ns.map(|ns| (ns * 1e3).round() as u64),
            ..Settings::offline(seed)
        }
    }

    pub(super) fn thresholds(&self) -> Thresholds {
        let mut thresholds = Thresholds::default();
        // Each has been checked.
        self.thresholds.iter().for_each(|(key, value)| _ = thresholds.set(key, *value));
        thresholds
    }

    pub(super) fn workers(&self) -> usize {
        self.workers.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    pub(super) fn record_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.messages.iter().chain(&self.ios)
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.record_files().chain(&self.html).chain(&self.bundle)
    }

    /// Wrong usage that takes a look at the files to find.
    pub(super) fn check(&self) -> Result<(), String> {
        let (mut inputs, points) = (HashSet::new(), self.points());
        if points.len() > Config::MAX_COMPARED_POINTS {
            return Err(format!(
                "{} points are given; the limit is {}",
                points.len(),
                Config::MAX_COMPARED_POINTS
            ));
        }
        for (_, captures) in &points {
            let mut seen = HashSet::new();
            for path in captures {
                if is_dash(path) && std::io::stdin().is_terminal() {
                    return Err("standard input is a terminal; pipe a capture in, or name a file".to_owned());
                }
                if self.bundle.is_some() && (is_dash(path) || path.exists() && !path.is_file()) {
                    return Err("--bundle reads the captures twice; save them to files first".to_owned());
                }
                let identity = Identity::of(if is_dash(path) { Path::new("/dev/stdin") } else { path });
                if !seen.insert(identity.clone()) || is_dash(path) && inputs.contains(&identity) {
                    return Err(format!("{} is given twice; give each capture once", path.display()));
                }
            }
            inputs.extend(seen);
        }
        inputs.extend(self.names.iter().chain(&self.baseline).map(|path| Identity::of(path)));

        let mut outputs = HashSet::new();
        for path in self.outputs() {
            let (identity, shown) = (Identity::of(path), path.display());
            if is_dash(path) && self.json {
                return Err("- and --json would share standard output; name a file".to_owned());
            } else if inputs.contains(&identity) {
                return Err(format!("{shown} is also an input; write to another file"));
            } else if path.is_file() && Reader::open(&[path], Some).is_ok() {
                return Err(format!("{shown} holds a capture; write to another file"));
            } else if !outputs.insert(identity) {
                return Err(format!("two outputs name one file, {shown}; give each its own"));
            }
        }
        Ok(())
    }
}

/// The same for every name of one regular file, whether or not it exists yet.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    Inode(u64, u64),
    Path(PathBuf),
}

impl Identity {
    fn of(path: &Path) -> Self {
        match path.metadata().ok().filter(Metadata::is_file) {
            Some(metadata) => Self::Inode(metadata.dev(), metadata.ino()),
            None => Self::Path(std::path::absolute(path).unwrap_or_else(|_| path.to_owned())),
        }
    }
}

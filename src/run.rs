//! `rocetap run`: the appliance's command line.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use rocetap_appliance::config::{Config, Listen, MAX_WORKERS, Point};
use rocetap_appliance::{Options, Outcome};
use rocetap_export::{AccessSettings, Build, HostName, TlsFiles};
use rocetap_stats::Side;

use crate::analyze::print_report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Where to serve the page, metrics and the API [default: 127.0.0.1:9791]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Listen>,
    /// Let only those read who send the token in this file
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// On loopback with no read token, also answer to this name, as a proxy sends it; may be repeated
    #[arg(long = "allow-host", value_name = "NAME")]
    allowed_hosts: Vec<HostName>,
    /// Serve HTTPS with this PEM certificate and its chain; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// Worker threads; host pairs are spread over them [default: one for each point]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    workers: Option<u16>,
    /// Keep the history in this file [default: for live ports, one in the state directory]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// When the file ends or a signal comes, print the report and exit
    #[arg(long)]
    exit_at_end: bool,
    /// Print the report on exit, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Input {
    /// A TOML file of devices, cores and points
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Replay a pcap or pcapng file of Ethernet frames; needs neither root nor hugepages
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Capture on a kernel interface; needs CAP_NET_RAW and CAP_NET_ADMIN
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Measure simulated traffic with a fault every half minute; needs no NIC, root or hugepages
    #[arg(long)]
    demo: bool,
}

impl Args {
    /// Flags override the file.
    fn config(&self) -> Result<Config> {
        let Input { config, pcap, interface, demo } = &self.input;
        let mut config = match config {
            Some(path) => Config::load(path)?,
            None if *demo => demo_config(),
            None => {
                let (files, interfaces) = (Vec::from_iter(pcap.clone()), Vec::from_iter(interface.clone()));
                let point = Point { name: "capture".into(), files, interfaces, ..Point::default() };
                Config { points: vec![point], ..Config::default() }
            }
        };
        config.listen =
            self.listen.as_ref().map_or(Ok(config.listen), Listen::resolve).map_err(Error::msg)?;
        config.workers = self.workers.map(usize::from).or(config.workers);
        config.history.file = self.history.clone().or(config.history.file);
        Ok(config)
    }

    fn access(&self) -> AccessSettings {
        let tls = self.tls_cert_file.clone().zip(self.tls_key_file.clone());
        AccessSettings {
            read_token_file: self.read_token_file.clone(),
            allowed_hosts: self
                .allowed_hosts
                .iter()
                .cloned()
                .chain(self.listen.as_ref().and_then(Listen::name))
                .collect(),
            tls: tls.map(|(cert_file, key_file)| TlsFiles { cert_file, key_file }),
        }
    }

    /// It is named after the config or the interface, so that two appliances on one server have one each.
    fn default_history_file(&self) -> Option<PathBuf> {
        let directory =
            |variable| std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        let of_user =
            || directory("XDG_STATE_HOME").or(std::env::home_dir().map(|home| home.join(".local/state")));
        let of_config =
            self.input.config.as_deref().and_then(Path::file_stem).map(|stem| stem.to_string_lossy());
        let name = of_config.or(self.input.interface.as_deref().map(Into::into))?;
        Some(
            directory("STATE_DIRECTORY")
                .or(of_user().map(|state| state.join("rocetap")))?
                .join(format!("{name}.history")),
        )
    }
}

/// The points are in the order of the simulator's taps. Like kernel interfaces, their ports let a worker nap.
fn demo_config() -> Config {
    let point = |side: Side| Point {
        name: side.name().into(),
        side: Some(side),
        interfaces: vec![format!("demo-{}", side.name())],
        link_gbps: Some(100.0),
        ..Point::default()
    };
    let points = [Side::Compute, Side::Storage].map(point).into();
    Config { points, workers: Some(1), qp_pairs: 4096, simulated: true, ..Config::default() }
}

pub fn main(args: Args) -> Result<()> {
    let build = Build {
        version: env!("CARGO_PKG_VERSION").into(),
        commit: env!("ROCETAP_COMMIT").into(),
        dpdk: env!("ROCETAP_DPDK").into(),
    };
    let options = Options {
        config_path: args.input.config.clone(),
        history_file: args.default_history_file(),
        access: args.access(),
        exit_at_end: args.exit_at_end,
        build,
    };
    let Outcome { report, names } = rocetap_appliance::run(&args.config()?, options)?;
    if !args.exit_at_end && !args.json {
        return Ok(());
    }
    match print_report(&report, &names, args.json) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write the report"),
    }
}

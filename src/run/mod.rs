//! `rocetap run`: the appliance.
//!
//! ```text
//! port queues -> merge -> spread -> probes: tracker, recorder    one worker thread each (worker.rs)
//!                                               |
//!                                  merger, records (collector.rs) -> HTTP server
//! the main thread (supervisor.rs): signals, port counters, clocks, the workers' health
//! ```

#[cfg(feature = "dpdk")]
pub mod appliance;

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use rocetap_control::Names;
use rocetap_stats::{Report, Side};

use crate::config::{Config, MAX_WORKERS, Point};

/// Prints a report to standard output, as JSON if the flag is set.
pub type PrintReport = fn(&Report, &Names, bool) -> std::io::Result<()>;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Where to serve the page, metrics and the API [default: 127.0.0.1:9791]
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// Worker threads; host pairs are spread over them [default: one for each point]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=MAX_WORKERS as i64))]
    workers: Option<u16>,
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
    /// Capture on a kernel interface; needs CAP_NET_RAW
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// Measure simulated traffic with a fault every half minute; needs no NIC, root or hugepages
    #[arg(long)]
    demo: bool,
}

impl Args {
    /// Flags override the file.
    pub fn config(&self) -> Result<Config> {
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
        config.listen = self.listen.unwrap_or(config.listen);
        config.workers = self.workers.map(usize::from).or(config.workers);
        Ok(config)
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

#[cfg(feature = "dpdk")]
pub use appliance::main;

#[cfg(not(feature = "dpdk"))]
pub fn main(_: Args, _: PrintReport) -> Result<()> {
    anyhow::bail!("this build has no DPDK; use `rocetap analyze`, or build without --no-default-features")
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.parse().map_err(|_| "give an IP address and a port, such as 127.0.0.1:9791 or [::]:9791")
}

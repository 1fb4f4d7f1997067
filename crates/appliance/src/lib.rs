//! The appliance: all of `rocetap run` but its command line.
//!
//! ```text
//! rx/          port queues -> merge by time -> distributor
//! worker/      a thread for each: receive contexts -> a tracker and a recorder for each point
//! supervisor/  the statistics thread, the server, signals and the ports' counters
//! ```
//!
//! Only `supervisor/` and [`config`] know `rocetap_export`, and [`config`] and [`host`] need no DPDK. A caller with ports
//! of its own, such as rings, builds a `Setup` and hands it to a `Service`.

pub mod config;
#[cfg(feature = "dpdk")]
mod demo;
pub mod host;
#[cfg(feature = "dpdk")]
mod rx;
#[cfg(feature = "dpdk")]
pub mod supervisor;
#[cfg(feature = "dpdk")]
pub mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use config::Config;
use rocetap_control::Names;
use rocetap_export::{AccessSettings, Build, Report};

/// What the command line adds to the configuration.
#[derive(Default)]
pub struct Options {
    /// What SIGHUP reads again.
    pub config_path: Option<PathBuf>,
    /// Where live ports keep their history, unless the configuration says.
    pub history_file: Option<PathBuf>,
    /// It overrides the configuration, also after SIGHUP.
    pub access: AccessSettings,
    pub exit_at_end: bool,
    pub build: Build,
}

/// The final numbers.
pub struct Outcome {
    pub report: Report,
    pub names: Arc<Names>,
}

/// Opens the ports, then measures and serves until a signal comes or, if asked, until the input ends.
#[cfg(feature = "dpdk")]
pub fn run(config: &Config, options: Options) -> Result<Outcome> {
    use rocetap_stats::Source as Pace;
    use supervisor::{Service, preflight};

    let plan = config.plan()?;
    preflight::check(config, &plan)?;
    preflight::leave_cores_to_workers(&config.cores)?;
    preflight::ensure_spare_descriptors()?;
    let service = Service::new(config, options)?;
    preflight::ensure_spare_descriptors()?;
    if config.simulated {
        return demo::run(service, config, &plan);
    }
    let eal = rx::start_eal(config, &plan)?;
    let notices = rx::Notices::of_groups(&plan);
    let ports = rx::start_ports(&eal, config, &plan, &notices)?;
    let pace = if config.replays_files() { Pace::File } else { Pace::Live };
    service.run(worker::Setup { config, plan: &plan, pace, eal: &eal, ports: &ports, notices: &notices })
}

#[cfg(not(feature = "dpdk"))]
pub fn run(_: &Config, _: Options) -> Result<Outcome> {
    anyhow::bail!("this build has no DPDK; use `rocetap analyze`, or build without --no-default-features")
}

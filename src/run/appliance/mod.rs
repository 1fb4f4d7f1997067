//! The part of `rocetap run` that needs DPDK.
//!
//! [`main`] opens the configured ports and hands them to [`Service::run`]. A caller with ports of its own,
//! such as rings, builds a [`Setup`] and does the same, or runs [`Setup::workers`] with no service around them.

mod board;
mod collector;
mod crew;
mod demo;
mod merge;
mod monitor;
mod ports;
mod preflight;
mod probe;
mod service;
mod spread;
mod station;
mod supervisor;
mod turns;
mod worker;

use anyhow::{Context, Result};
use rocetap_stats::Source as Pace;

use super::{Args, PrintReport};
pub use board::{Board, Orders};
pub use crew::Setup;
pub use service::{Outcome, Service};
pub use worker::Worker;

pub fn main(args: Args, print_report: PrintReport) -> Result<()> {
    let config = args.config()?;
    let plan = config.plan()?;
    preflight::check(&config)?;
    preflight::leave_cores_to_workers(&config.cores)?;
    let service = Service::new(&config, args.input.config.clone(), args.exit_at_end)?;

    let outcome = if config.simulated {
        demo::run(service, &config, &plan)?
    } else {
        let eal = ports::start_eal(&config, &plan)?;
        let ports = ports::start_ports(&eal, &config, &plan)?;
        let pace = if config.replays_files() { Pace::File } else { Pace::Live };
        service.run(Setup { config: &config, plan: &plan, pace, eal: &eal, ports: &ports })?
    };
    if !args.exit_at_end && !args.json {
        return Ok(());
    }
    match print_report(&outcome.stats.read(|stats| stats.report()), &outcome.names, args.json) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.context("cannot write the report"),
    }
}

//! The `rocetap` command.

mod analyze;
mod doctor;
mod journald;
mod log;
mod manual;
mod netconf;
mod run;
mod simulate;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use rocetap_control::with_descriptor_remedy;
use tracing::Level;

/// It keeps the heap on huge pages, which takes a quarter off the statistics' time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const VERSION: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    " (commit ",
    env!("ROCETAP_COMMIT"),
    ", DPDK ",
    env!("ROCETAP_DPDK"),
    ")"
);

/// Passive measurement of RoCEv2: message times, NAK rates and storage latency.
#[derive(Parser)]
#[command(name = "rocetap", version = VERSION)]
enum Command {
    /// Measure capture files.
    Analyze(Box<analyze::Args>),
    /// Measure live traffic, or a replayed file, through DPDK, and serve the results.
    Run(run::Args),
    /// Write a capture of a simulated fabric, with the true answers beside it.
    Simulate(simulate::Args),
    /// Check that this host is ready to capture, and say how to mend what is not.
    Doctor(doctor::Args),
    /// Have one appliance or several measure hosts in detail, for a time or until further notice.
    Watch(watch::Args),
    /// Speak NETCONF on standard input and output, as OpenSSH's subsystem.
    Netconf(netconf::Args),
    /// Write the man pages and shell completions for a package.
    #[command(hide = true)]
    WriteManual(manual::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let log = log::start();
    let done = |()| ExitCode::SUCCESS;
    let result = match command {
        Command::Analyze(args) => analyze::main(*args),
        Command::Run(args) => run::main(args).map(done),
        Command::Simulate(args) => simulate::main(args).map(done),
        Command::Doctor(args) => doctor::main(args).map(done),
        Command::Watch(args) => watch::main(args).map(done),
        Command::Netconf(args) => netconf::main(args).map(done),
        Command::WriteManual(args) => manual::main(args, Command::command()).map(done),
    };
    if let Err(error) = &result {
        log.line(Level::ERROR, format!("rocetap: {}\n", with_descriptor_remedy(format!("{error:#}"))));
    }
    log.close();
    result.unwrap_or(ExitCode::FAILURE)
}

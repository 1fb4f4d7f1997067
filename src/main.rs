//! The `rocetap` command.

mod analyze;
mod run;
mod simulate;

use std::process::ExitCode;

use clap::Parser;

/// Passive measurement of RoCEv2: message times, NAK rates and NVMe-oF latency.
#[derive(Parser)]
#[command(name = "rocetap", version)]
enum Command {
    /// Measure capture files.
    Analyze(analyze::Args),
    /// Measure live traffic, or a replayed file, through DPDK, and serve the results.
    Run(run::Args),
    /// Write a capture of a simulated fabric, with the true answers beside it.
    Simulate(simulate::Args),
}

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).without_time().init();
    let result = match command {
        Command::Analyze(args) => analyze::main(args),
        Command::Run(args) => run::main(args),
        Command::Simulate(args) => simulate::main(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("rocetap: {error:#}");
            ExitCode::FAILURE
        }
    }
}

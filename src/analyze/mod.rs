//! `rocetap analyze`: capture files in, a report out.

mod args;
mod baseline;
mod engine;
mod infiniband;
mod narrowing;
mod outputs;
mod pass;
mod records;
mod sample;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rocetap_control::Names;
use rocetap_export::{Report, text, write_json};
use rocetap_findings::Severity;

pub use args::Args;

const FOUND_A_FAULT: u8 = 3;

pub fn main(args: Args) -> Result<ExitCode> {
    args.check().unwrap_or_else(|mistake| refuse(mistake));
    let mut names = Arc::new(args.names.as_deref().map(Names::load).transpose()?.unwrap_or_default());
    let baseline = args.baseline.as_deref().map(baseline::Baseline::load).transpose()?;
    // A reader such as `head` has seen all that it wants.
    let is_unread = |error: &anyhow::Error| {
        error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == ErrorKind::BrokenPipe)
    };
    let report = match pass::measure(&args, &mut names, baseline.as_ref()) {
        Err(error) if is_unread(&error) && args.fail_on.is_none() => return Ok(ExitCode::SUCCESS),
        report => report?,
    };
    if args.outputs().any(|path| args::is_dash(path)) {
        log_warnings(&report);
    } else {
        let printed = print_report(&report, &names, args.json).context("cannot write the report");
        printed.or_else(|error| if is_unread(&error) { Ok(()) } else { Err(error) })?;
    }
    args.fail_on.map_or(Ok(ExitCode::SUCCESS), |least| accept(&report, least))
}

/// Ends the process for wrong usage.
fn refuse(mistake: String) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, mistake + "\n").exit()
}

fn accept(report: &Report, least: Severity) -> Result<ExitCode> {
    if report.findings.iter().any(|finding| finding.severity >= least) {
        return Ok(ExitCode::from(FOUND_A_FAULT));
    }
    if let Some(why) = report.unmeasured() {
        bail!("it does not pass, because {why}; see the warnings");
    }
    Ok(ExitCode::SUCCESS)
}

/// Warnings also go to standard error, unless the user is looking at them in the text.
pub fn print_report(report: &Report, names: &Names, json: bool) -> io::Result<()> {
    if json || !io::stdout().is_terminal() {
        log_warnings(report);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        write_json(&mut out, report, names)?;
    } else {
        out.write_all(text::render(report, names).as_bytes())?;
    }
    out.flush()
}

fn log_warnings(report: &Report) {
    for warning in &report.warnings {
        match warning.point.as_ref().filter(|_| report.points.len() > 1) {
            Some(point) => tracing::warn!("{point}: {}", warning.message),
            None => tracing::warn!("{}", warning.message),
        }
    }
}

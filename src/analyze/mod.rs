//! `rocetap analyze`: capture files in, a report out.

mod args;
mod engine;
mod html;
mod pass;
mod records;
mod sample;

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result};
use rocetap_control::Names;
use rocetap_export::{Report, named_report, text};

pub use args::Args;

pub fn main(args: Args) -> Result<()> {
    if let Err(mistake) = args.check() {
        clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, mistake + "\n").exit();
    }
    let names = args.names.as_deref().map(Names::load).transpose()?.unwrap_or_default();
    let done = pass::measure(&args, &names).and_then(|report| {
        if args.outputs().any(|path| args::is_dash(path)) {
            log_warnings(&report);
            return Ok(());
        }
        print_report(&report, &names, args.json).context("cannot write the report")
    });
    // A reader such as `head` has seen all that it wants.
    done.or_else(|error| match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::BrokenPipe) => Ok(()),
        _ => Err(error),
    })
}

/// Warnings also go to standard error, unless the user is looking at them in the text.
pub fn print_report(report: &Report, names: &Names, json: bool) -> io::Result<()> {
    if json || !io::stdout().is_terminal() {
        log_warnings(report);
    }
    let mut out = BufWriter::new(io::stdout().lock());
    if json {
        serde_json::to_writer(&mut out, &named_report(report, names))?;
        writeln!(out)?;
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

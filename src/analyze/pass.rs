//! One reading of the captures, through an engine for each point.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rocetap_control::Names;
use rocetap_export::Report;
use rocetap_findings::{Detectors, Snapshot};
use rocetap_stats::{Config, Side, Stats, Warning, WarningKind};

use super::args::Args;
use super::engine::{Engine, SHARDS};
use super::html::Html;
use super::records::Records;

/// Frames between two looks at the progress bar and the outputs.
const FRAMES_PER_LOOK: usize = 1 << 16;

pub fn measure(args: &Args, names: &Names) -> Result<Report> {
    let workers = args.workers().min(SHARDS);
    rayon::ThreadPoolBuilder::new().num_threads(workers).use_current_thread().build_global()?;
    let mut clock_offset_ns = None;
    loop {
        let mut pass = Pass::open(args, clock_offset_ns)?;
        let mut records = Records::create(args, names)?;
        let html = args.html.as_deref().map(Html::create).transpose()?;
        let total_len: Option<u64> = pass.engines.iter().map(|engine| engine.reader().total_len()).sum();
        // Two captures that overlap only far from their starts are read again, once the offset is known.
        let may_restart = clock_offset_ns.is_none()
            && total_len.is_some()
            && args.record_files().all(|path| path.is_file());
        let progress = progress_bar(total_len)?;
        let mut more = true;
        while more && !(may_restart && pass.stats.restart_offset_ns().is_some()) {
            more = pass.advance(&mut records)?;
            records.check()?;
            progress.set_position(pass.engines.iter().map(|engine| engine.reader().bytes_read()).sum());
        }
        clock_offset_ns = pass.stats.restart_offset_ns().filter(|_| may_restart);
        if clock_offset_ns.is_none() {
            records.finish()?;
            let snapshot = Snapshot::of(&pass.stats);
            let report = pass.report(&snapshot);
            html.map(|html| html.write(args, &snapshot.stats, &report, names)).transpose()?;
            // The process is about to end, and a million pairs would be freed one by one.
            std::mem::forget((pass.stats, snapshot));
            return Ok(report);
        }
    }
}

/// Draws only where standard error is a terminal.
fn progress_bar(total_len: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match total_len {
        Some(len) => {
            (ProgressBar::new(len), "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{spinner} {decimal_bytes} read"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

/// One file always gives one report, yet no sender can aim at the hashes: it cannot know the capture's timestamps.
fn seed_of(capture: &Path) -> u64 {
    let mut start = Vec::new();
    match capture.is_file()
        && File::open(capture).and_then(|file| file.take(4096).read_to_end(&mut start)).is_ok()
    {
        true => BuildHasherDefault::<DefaultHasher>::new().hash_one(start),
        false => RandomState::new().hash_one(0),
    }
}

struct Pass {
    /// One for each point.
    engines: Vec<Engine>,
    stats: Stats<Detectors>,
}

impl Pass {
    fn open(args: &Args, clock_offset_ns: Option<i64>) -> Result<Self> {
        let (points, captures): (Vec<_>, Vec<_>) = args.points().into_iter().unzip();
        let seed = seed_of(&captures[0][0]);
        let shows_all = args.messages.is_some() || args.ios.is_some();
        let config = Config { clock_offset_ns, shows_all, ..Config::file(points, seed) };
        let stats = Stats::new(config.clone(), Detectors::with_thresholds(&config, args.thresholds()));
        let engine =
            |(point, captures)| Engine::open(captures, args.workers(), point, &args.settings(seed), &stats);
        Ok(Self { engines: captures.into_iter().enumerate().map(engine).collect::<Result<_>>()?, stats })
    }

    /// Returns `false` once every capture has ended.
    fn advance(&mut self, records: &mut Records) -> Result<bool> {
        let mut frames = 0;
        while frames < FRAMES_PER_LOOK {
            let storage_is_next = self.engines.len() > 1 && self.stats.next_side() == Side::Storage;
            let engine = &mut self.engines[usize::from(storage_is_next)];
            if engine.has_ended() {
                self.stats.finish();
                return Ok(false);
            }
            frames += engine.step(&mut self.stats, records)?;
        }
        Ok(true)
    }

    fn report(&self, snapshot: &Snapshot) -> Report {
        let mut report = Report::new(snapshot);
        for (engine, point) in self.engines.iter().zip(&self.stats.config().points) {
            report.add_warnings(engine.reader().warnings().iter().map(|(file, warning)| Warning {
                kind: WarningKind::Input,
                point: Some(point.name.clone()),
                message: format!("{file}: {warning}"),
            }));
        }
        report
    }
}

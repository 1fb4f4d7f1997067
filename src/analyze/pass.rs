//! One reading of the captures, through an engine for each point.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, RandomState};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rocetap_control::Names;
use rocetap_export::{Report, Selected, bundle, page};
use rocetap_findings::{Detectors, Snapshot};
use rocetap_stats::{Alignment, Config, Observer, Stats, Warning, WarningKind};

use super::args::Args;
use super::baseline::Baseline;
use super::engine::{Engine, SHARDS};
use super::outputs::{self, Output};
use super::records::Records;

/// Frames between two looks at the progress bar and the outputs.
const FRAMES_PER_LOOK: usize = 1 << 16;
/// Two points that see a packet closer together than this have one clock.
const SAME_CLOCK_NS: u64 = 10_000_000;

/// `names` come to know the InfiniBand subnet, if there is one.
pub fn measure(args: &Args, names: &mut Arc<Names>, baseline: Option<&Baseline>) -> Result<Report> {
    let workers = args.workers().min(SHARDS);
    rayon::ThreadPoolBuilder::new().num_threads(workers).use_current_thread().build_global()?;
    let mut alignment = if args.narrowing.has_period() { find_alignment(args, names)? } else { None };
    loop {
        let mut pass = Pass::open(args, names, alignment)?;
        let selection = pass.stats.config().selection.clone();
        let mut records = Records::create(args, names, selection.as_ref())?;
        let [html, bundle] =
            [&args.html, &args.bundle].map(|path| path.as_deref().map(Output::create).transpose());
        let (html, bundle) = (html?, bundle?);
        let total_len: Option<u64> = pass.engines.iter().map(|engine| engine.reader().total_len()).sum();
        // Captures that overlap only far from their starts are read again, once the offset is known.
        let may_restart = total_len.is_some() && args.record_files().all(|path| path.is_file());
        let progress = progress_bar(total_len)?;
        let mut more = true;
        while more && !(may_restart && pass.stats.must_restart()) {
            more = pass.advance(&mut records)?;
            records.check()?;
            progress.set_position(pass.engines.iter().map(|engine| engine.reader().bytes_read()).sum());
        }
        if may_restart && pass.stats.must_restart() {
            alignment = Some(pass.stats.alignment());
            continue;
        }
        records.finish()?;
        let snapshot = Snapshot::of(&pass.stats);
        let mut report = pass.report(&snapshot).with_groups(&snapshot.stats, names);
        let pairs = selection.as_ref().and_then(|selection| selection.pairs.clone());
        baseline.map(|baseline| baseline.apply(&mut report, &args.thresholds(), pairs)).transpose()?;
        names.subnet().inspect(|subnet| report.fit_to_infiniband(subnet));
        if let Some(html) = html {
            html.write(
                page::render(
                    &snapshot.stats,
                    pass.stats.breakdowns(),
                    &report,
                    names,
                    &outputs::title(args),
                )?
                .as_bytes(),
            )?;
        }
        if let Some(bundle) = bundle {
            bundle.write(&bundle::zip(
                &report,
                names,
                outputs::headers(args, &report, names, selection.as_ref())?,
                args.anonymize,
            )?)?;
        }
        // The process is about to end, and a million pairs would be freed one by one.
        std::mem::forget((pass.stats, snapshot));
        return Ok(report);
    }
}

/// Reads the points until all have shown something in common, so that one period can hold for all.
fn find_alignment(args: &Args, names: &mut Arc<Names>) -> Result<Option<Alignment>> {
    let points = args.points();
    if points.len() < 2 || !points.iter().flat_map(|(_, captures)| captures).all(|path| path.is_file()) {
        return Ok(None);
    }
    let mut pass = Pass::open(args, names, None)?;
    while !pass.stats.alignment().is_whole() && pass.advance(&mut ())? {}
    Ok(Some(pass.stats.alignment()))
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
    selected: Option<Selected>,
}

impl Pass {
    fn open(args: &Args, names: &mut Arc<Names>, alignment: Option<Alignment>) -> Result<Self> {
        let (points, captures): (Vec<_>, Vec<_>) = args.points().into_iter().unzip();
        let seed = seed_of(&captures[0][0]);
        let mut engines =
            captures.into_iter().map(|it| Engine::open(&it, args.workers())).collect::<Result<Vec<_>>>()?;
        super::infiniband::name_hosts(&mut engines, names)?;
        let starts_ns = Vec::from_iter(engines.iter().map(|engine| engine.reader().next_ns()));
        let ahead_ns =
            |point| alignment.as_ref()?.ahead_ns(point, 0).filter(|ns| ns.unsigned_abs() > SAME_CLOCK_NS);
        let offsets_ns = Vec::from_iter((0..engines.len()).map(|point| ahead_ns(point).unwrap_or(0)));
        let narrowed = args.narrowing.resolve(&starts_ns, &offsets_ns, names);
        let (selection, selected) = narrowed.unwrap_or_else(|mistake| super::refuse(mistake)).unzip();
        let config = Config {
            alignment,
            shows_all: args.messages.is_some() || args.ios.is_some(),
            has_timeline: args.html.is_some(),
            has_breakdown: args.html.is_some(),
            selection,
            ..Config::file(points, seed)
        };
        let mut detectors = Detectors::with_thresholds(&config, args.thresholds());
        detectors.set_names(names.clone());
        let stats = Stats::new(config, detectors);
        for (point, engine) in engines.iter_mut().enumerate() {
            engine.start(point, &args.settings(seed), &stats)?;
        }
        Ok(Self { engines, stats, selected })
    }

    /// Returns `false` once every capture has ended.
    fn advance(&mut self, records: &mut impl Observer) -> Result<bool> {
        let mut frames = 0;
        while frames < FRAMES_PER_LOOK {
            let Some(point) = self.stats.next_point() else {
                self.stats.finish();
                return Ok(false);
            };
            frames += self.engines[point].step(&mut self.stats, records)?;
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
        self.selected.iter().cloned().fold(report, Report::of)
    }
}

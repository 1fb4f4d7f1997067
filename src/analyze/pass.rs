//! One reading of the captures, through a tracker for each point.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use arrayvec::ArrayVec;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rocetap_capture::{Reader, Record};
use rocetap_control::Names;
use rocetap_export::Report;
use rocetap_findings::{Detectors, Snapshot};
use rocetap_stats::{Config, Recorder, Side, Stats, Warning, WarningKind};
use rocetap_track::{Frame, LinkType, Tracker};

use super::args::Args;
use super::html::Html;
use super::records::Records;

/// Bursts between two looks at the progress bar and the outputs.
const BURSTS_PER_ROUND: usize = 1024;

/// One point on its way through its captures.
struct Input {
    name: String,
    reader: Reader<LinkType>,
    /// `None` once the captures have ended.
    engine: Option<(Tracker, Recorder)>,
}

pub fn measure(args: &Args, names: &Names) -> Result<Report> {
    let mut clock_offset_ns = None;
    loop {
        let mut pass = Pass::open(args, clock_offset_ns)?;
        let mut records = Records::create(args, names)?;
        let html = args.html.as_deref().map(Html::create).transpose()?;
        let total_len: Option<u64> = pass.inputs.iter().map(|input| input.reader.total_len()).sum();
        // Two captures that overlap only far from their starts are read again, once the offset is known.
        let may_restart = clock_offset_ns.is_none()
            && total_len.is_some()
            && args.record_files().all(|path| path.is_file());
        let progress = progress_bar(total_len)?;
        let mut more = true;
        while more && !(may_restart && pass.stats.restart_offset_ns().is_some()) {
            more = pass.round(&mut records)?;
            records.check()?;
            progress.set_position(pass.inputs.iter().map(|input| input.reader.bytes_read()).sum());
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

struct Pass {
    /// One input, or the compute side's and the storage side's.
    inputs: Vec<Input>,
    stats: Stats<Detectors>,
}

impl Pass {
    fn open(args: &Args, clock_offset_ns: Option<i64>) -> Result<Self> {
        // The standard library keys its hashers from the operating system.
        let seed = RandomState::new().hash_one(0);
        let (points, captures): (Vec<_>, Vec<_>) = args.points().into_iter().unzip();
        let shows_all = args.messages.is_some() || args.ios.is_some();
        let config = Config { clock_offset_ns, shows_all, ..Config::file(points, seed) };
        let (stats, mut inputs) = (Stats::new(config.clone(), Detectors::new(&config)), Vec::new());
        for (point, captures) in config.points.into_iter().zip(captures) {
            let reader = Reader::open(captures, LinkType::from_pcap)?;
            let tracker = Tracker::new(&args.settings(seed)).context("no memory for the flow table")?;
            let recorder = stats.recorder(inputs.len(), &tracker);
            inputs.push(Input { name: point.name, reader, engine: Some((tracker, recorder)) });
        }
        Ok(Self { inputs, stats })
    }

    /// Returns `false` once every capture has ended.
    fn round(&mut self, records: &mut Records) -> Result<bool> {
        for _ in 0..BURSTS_PER_ROUND {
            let storage_is_next = self.inputs.len() > 1 && self.stats.next_side() == Side::Storage;
            let input = &mut self.inputs[usize::from(storage_is_next)];
            let Some((tracker, recorder)) = &mut input.engine else {
                self.stats.finish();
                return Ok(false);
            };
            let mut frames = ArrayVec::<_, { Tracker::BURST }>::new();
            let frame_of = |Record { time_ns, link, data, .. }| Frame { time_ns, link, data };
            let upcoming = input.reader.read_burst(&mut frames, frame_of)?;
            if let Some(last) = frames.last() {
                tracker.process_while(&frames, move |nth| upcoming.prefetch(nth), recorder);
                self.stats.absorb(recorder, tracker, last.time_ns, records);
            } else if let Some((mut tracker, recorder)) = input.engine.take() {
                self.stats.close(recorder, &mut tracker, records);
            }
        }
        Ok(true)
    }

    fn report(&self, snapshot: &Snapshot) -> Report {
        let mut report = Report::new(snapshot);
        for input in &self.inputs {
            report.warnings.extend(input.reader.warnings().iter().map(|(file, warning)| Warning {
                kind: WarningKind::Input,
                point: Some(input.name.clone()),
                message: format!("{file}: {warning}"),
            }));
        }
        report
    }
}

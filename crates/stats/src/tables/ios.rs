//! A point's I/Os, by host, target, protocol, namespace and op.

use std::collections::BTreeMap;

use rocetap_track::{Endpoint, HostPair, IoKey, IoOp, IoProtocol};
use serde::{Deserialize, Serialize};

use super::Present;
use super::table::Table;
use crate::distribution::sketch::{Scratch, Sketch};
use crate::distribution::{BUCKETS, Gaps, Ranks, Summary};
use crate::handoff::io_series::{COMMAND_ACK, DAL, DPL, IOL, RTT};
use crate::handoff::{IoDelta, IoSeriesKey, Rows, SplitSums};
use crate::over_time::{Kept, Section, StoredPair};
use crate::snapshot::Ranking;
use crate::{Config, Distribution, IoError, Losses, Page, Query, Side, Source, Step, StoredSlice, Times};

/// Further statuses count in `errors` alone.
const MAX_STATUSES: usize = 32;

/// One series' counters and whole distributions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IoDetail {
    pub key: IoKey,
    /// Differs once the series has been removed and has come back, counting from zero.
    pub generation: u64,
    /// Completed, with success or an error.
    pub ios: u64,
    /// Of the I/Os that succeeded.
    pub bytes: u64,
    pub errors: u64,
    pub errors_by_status: BTreeMap<u16, u64>,
    pub failovers: u64,
    /// Open now, or when the input ended.
    pub outstanding: u64,
    pub abandoned: u64,
    pub iol: Distribution,
    pub dal: Distribution,
    pub dpl: Distribution,
    /// Estimates the round trip, at a compute-side point.
    pub command_ack: Distribution,
    /// This and the split are kept at the compute-side point.
    pub rtt: Distribution,
    /// Sums over `split_ios` I/Os, in the order of [`crate::Part::ALL`].
    pub part_ns: [u128; 4],
    pub split_ios: u64,
    /// The same by [`crate::Tail::step_of`].
    pub(crate) splits: BTreeMap<u16, SplitSums>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IoRow {
    pub host: Endpoint,
    pub target: Endpoint,
    pub vni: Option<u32>,
    pub vlan: Option<u16>,
    pub protocol: &'static str,
    /// Or the LUN. 0 for NFS.
    pub namespace: u32,
    pub op: &'static str,
    pub ios: u64,
    /// Over the time from the point's first frame to its last.
    pub iops: Option<f64>,
    pub bytes: u64,
    pub errors: u64,
    /// By the protocol's status, as in `0x0281`.
    pub errors_by_status: BTreeMap<String, u64>,
    pub failovers: u64,
    pub outstanding: u64,
    pub abandoned: u64,
    pub iol: Times,
    pub dal: Times,
    pub dpl: Times,
    /// The end that the tap is near: as stated, or else as most ACK latencies show.
    pub side: Option<Side>,
    /// The command's ACK latency. `None` at the storage side, where it leaves out the network.
    pub rtt_estimate: Option<Times>,
    /// It may not have been kept for all of a past period.
    pub partial: bool,
}

#[derive(Clone, Default)]
struct Series {
    generation: u64,
    last_ns: u64,
    ios: u64,
    bytes: u64,
    errors: u64,
    errors_by_status: BTreeMap<u16, u64>,
    failovers: u64,
    /// As in [`IoDelta`].
    nearer: [u64; 2],
    open: i64,
    /// Open when the input ended. Live that is the end of a time slice, and they are not outstanding.
    unfinished: u64,
    abandoned: u64,
    summaries: [Summary; RTT + 1],
    sketch: Sketch,
    splits: BTreeMap<u16, SplitSums>,
    kept: Kept,
}

/// With its namespace, and by position its protocol in the high nibble and its op in the low.
type StoredKey = (StoredPair, u32, u8);

#[derive(Serialize, Deserialize)]
struct StoredSeries {
    is_partial: bool,
    /// I/Os, bytes, errors, failovers, unfinished and abandoned.
    counts: [u64; 6],
    open: i64,
    errors_by_status: BTreeMap<u16, u64>,
    nearer: [u64; 2],
    summaries: [Summary; RTT + 1],
    sketch: Gaps,
    splits: Vec<(u16, u64, [u128; 4])>,
}

/// The I/Os from a host to a target, from a stored section. `None` if they may have been left out.
pub(crate) fn series_step(stored: &[u8], ends: (Endpoint, Endpoint)) -> Option<Step> {
    let (section, mut step) = (Section::<StoredKey, _>::read(stored)?, Step::default());
    let is_wanted = |&((host, target, _), ..): &StoredKey| (host, target) == ends;
    for row in section.rows::<StoredSeries>(is_wanted) {
        let (_, row) = row.filter(|(_, row)| !row.is_partial)?;
        step.add(&Series::from_stored(row, false, &mut Scratch::default()).step());
    }
    (!section.is_cut || !step.is_empty()).then_some(step)
}

impl Series {
    fn counts_mut(&mut self) -> [&mut u64; 6] {
        [
            &mut self.ios,
            &mut self.bytes,
            &mut self.errors,
            &mut self.failovers,
            &mut self.unfinished,
            &mut self.abandoned,
        ]
    }

    /// Adds the same series of a later slice of time.
    fn absorb(&mut self, mut later: Self, scratch: &mut Scratch) {
        self.counts_mut().into_iter().zip(later.counts_mut()).for_each(|(own, more)| *own += *more);
        self.open = later.open;
        self.kept.add(later.kept);
        self.nearer = [0, 1].map(|side| self.nearer[side] + later.nearer[side]);
        self.summaries.iter_mut().zip(&later.summaries).for_each(|(own, more)| own.merge(more));
        self.sketch.merge(&later.sketch, scratch);
        later.splits.iter().for_each(|(&step, sums)| self.splits.entry(step).or_default().add(sums));
        for (status, errors) in later.errors_by_status {
            *self.errors_by_status.entry(status).or_default() += errors;
        }
    }

    fn stored(mut self, is_partial: bool) -> StoredSeries {
        StoredSeries {
            is_partial,
            counts: self.counts_mut().map(|count| *count),
            open: self.open,
            errors_by_status: self.errors_by_status,
            nearer: self.nearer,
            summaries: self.summaries,
            sketch: self.sketch.stored(),
            splits: self.splits.into_iter().map(|(step, sums)| (step, sums.ios, sums.part_ns)).collect(),
        }
    }

    fn from_stored(stored: StoredSeries, is_cut: bool, scratch: &mut Scratch) -> Self {
        let StoredSeries { is_partial, counts, open, errors_by_status, nearer, summaries, sketch, splits } =
            stored;
        let splits =
            splits.into_iter().map(|(step, ios, part_ns)| (step % 256, SplitSums { ios, part_ns })).collect();
        let (kept, sketch) = (Kept::once_if(is_cut && !is_partial), Sketch::from_stored(&sketch, scratch));
        let mut series =
            Self { open, errors_by_status, nearer, summaries, sketch, splits, kept, ..Self::default() };
        series.counts_mut().into_iter().zip(counts).for_each(|(own, count)| *own = count);
        series
    }

    fn step(&self) -> Step {
        let mut step = Step::default();
        (step.activity.0.ios, step.activity.0.io_errors) = (self.ios, self.errors + self.abandoned);
        step.iol.sum = self.summaries[IOL].sum;
        self.sketch.visit(|entry, count| {
            if entry / BUCKETS == IOL {
                step.iol.count_in(entry % BUCKETS, count);
            }
        });
        step
    }

    fn add(&mut self, delta: &IoDelta, source: Source) {
        self.open += delta.open;
        self.ios += delta.ios;
        self.bytes += delta.bytes;
        self.errors += delta.errors;
        self.failovers += delta.failovers;
        self.nearer.iter_mut().zip(delta.nearer).for_each(|(sum, ios)| *sum += u64::from(ios));
        self.abandoned += delta.abandoned;
        self.unfinished += if source == Source::File { delta.unfinished } else { 0 };
        self.summaries.iter_mut().zip(&delta.times).for_each(|(summary, times)| summary.add(times));
    }

    fn outstanding(&self) -> u64 {
        self.open.max(0) as u64 + self.unfinished
    }

    fn row(&self, key: IoKey, side: Option<Side>, span_ns: u64, room: &mut [Ranks]) -> IoRow {
        self.sketch.sort_into(room, std::array::from_fn(|series| series.min(RTT)));
        let times = |series: usize| room[series].times(&self.summaries[series]);
        let by_status = self.errors_by_status.iter().map(|(code, &errors)| (format!("{code:#06x}"), errors));
        let shown = [Side::Compute, Side::Storage]
            .into_iter()
            .find(|&side| self.nearer[side as usize] > self.nearer[1 - side as usize].max(self.ios / 4));
        let side = side.or(shown);
        IoRow {
            host: key.hosts.src,
            target: key.hosts.dst,
            vni: key.hosts.vni.get(),
            vlan: key.hosts.vni.vlan(),
            protocol: key.protocol.name(),
            namespace: key.namespace,
            op: key.op.name(),
            ios: self.ios,
            iops: (span_ns > 0).then(|| self.ios as f64 * 1e9 / span_ns as f64),
            bytes: self.bytes,
            errors: self.errors,
            errors_by_status: by_status.collect(),
            failovers: self.failovers,
            outstanding: self.outstanding(),
            abandoned: self.abandoned,
            iol: times(IOL),
            dal: times(DAL),
            dpl: times(DPL),
            side,
            rtt_estimate: (side != Some(Side::Storage)).then(|| times(COMMAND_ACK)),
            partial: false,
        }
    }

    fn detail(&self, key: IoKey) -> IoDetail {
        let mut buckets = self.sketch.buckets();
        let mut spread =
            |series| Distribution::new(std::mem::take(&mut buckets[series]), self.summaries[series]);
        let mut all = SplitSums::default();
        self.splits.values().for_each(|sums| all.add(sums));
        IoDetail {
            key,
            generation: self.generation,
            ios: self.ios,
            bytes: self.bytes,
            errors: self.errors,
            errors_by_status: self.errors_by_status.clone(),
            failovers: self.failovers,
            outstanding: self.outstanding(),
            abandoned: self.abandoned,
            iol: spread(IOL),
            dal: spread(DAL),
            dpl: spread(DPL),
            command_ack: spread(COMMAND_ACK),
            rtt: spread(RTT),
            part_ns: all.part_ns,
            split_ios: all.ios,
            splits: self.splits.clone(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Ios {
    table: Table<IoSeriesKey, Series, 1>,
    limit: usize,
    source: Source,
    created: u64,
    cuts: Kept,
}

/// For slices of time.
impl Ios {
    pub fn set_outstanding(&mut self, open: impl Fn(&IoSeriesKey) -> i64) {
        self.table.change_all(|key, series| series.open = open(key));
    }

    pub fn absorb(&mut self, later: &Self, scratch: &mut Scratch) {
        self.cuts.add(later.cuts);
        later.table.iter().for_each(|(key, series)| self.absorb_series(key, series.clone(), scratch));
    }

    fn absorb_series(&mut self, key: &IoSeriesKey, later: Series, scratch: &mut Scratch) {
        if let Some(series) = self.table.row(key, || Some(Series::default())) {
            series.absorb(later, scratch);
        }
    }

    pub fn add_stored(&mut self, stored: &[u8], scratch: &mut Scratch) -> Option<()> {
        const OPS: [IoOp; 4] = [IoOp::Read, IoOp::Write, IoOp::Flush, IoOp::Other];
        let section = Section::<StoredKey, _>::read(stored)?;
        self.cuts.add(Kept::once_if(section.is_cut));
        section.rows(|_| true).try_for_each(|row| {
            let (&(hosts, namespace, kind), row) = row?;
            let (protocol, op) =
                (*IoProtocol::ALL.get(usize::from(kind >> 4))?, *OPS.get(usize::from(kind & 0x0f))?);
            let key = IoKey { hosts: StoredSlice::hosts_of(&hosts), protocol, namespace, op };
            self.absorb_series(&(&key).into(), Series::from_stored(row, section.is_cut, scratch), scratch);
            Some(())
        })
    }

    /// Those with errors, then those that take the most time, within so many bytes.
    pub fn stored(&self, bytes: usize) -> Vec<u8> {
        let mut all = Vec::from_iter(self.table.iter());
        all.sort_by_key(|(_, it)| std::cmp::Reverse((it.errors + it.abandoned > 0, it.summaries[IOL].sum)));
        let rows = all.iter().map(|(key, series)| {
            let IoKey { hosts, protocol, namespace, op } = key.into();
            (
                (StoredSlice::key_of(&hosts), namespace, (protocol as u8) << 4 | op as u8),
                series.clone().stored(series.kept < self.cuts),
            )
        });
        Section::write(rows, all.len(), self.cuts != Kept::default(), bytes)
    }

    pub fn steps(&self) -> impl Iterator<Item = (HostPair, Step)> {
        self.table.iter().map(|(key, series)| (IoKey::from(key).hosts, series.step()))
    }
}

impl Ios {
    pub fn new(config: &Config) -> Self {
        Self {
            table: Table::new(config.seed),
            limit: config.limits.io_series,
            source: config.source,
            created: 0,
            cuts: Kept::default(),
        }
    }

    fn series(&mut self, key: &IoSeriesKey, now_ns: u64) -> Option<&mut Series> {
        let has_room = self.table.len() < self.limit;
        let series = self.table.row(key, || {
            self.created += 1;
            has_room.then(|| Series { generation: self.created, ..Series::default() })
        })?;
        series.last_ns = now_ns;
        Some(series)
    }

    pub fn merge(&mut self, rows: &Rows, scratch: &mut Scratch, losses: &mut Losses) {
        let (mut sketches, source) = (rows.io_sketches.reader(), self.source);
        for (key, delta, len) in &rows.io_series {
            let values = sketches.next(*len);
            let Some(series) = self.series(key, rows.now_ns) else {
                losses.unlisted_ios += delta.ios + delta.failovers + delta.abandoned + delta.unfinished;
                continue;
            };
            series.add(delta, source);
            series.sketch.add(values, scratch);
        }
        for ((key, step), sums) in &rows.io_tails {
            if let Some(series) = self.series(key, rows.now_ns) {
                series.splits.entry(*step).or_default().add(sums);
            }
        }
        for (IoError { series, status, .. }, errors) in &rows.symptoms.signs.io_errors {
            if series.hosts != HostPair::default()
                && let Some(Series { errors_by_status: by_status, .. }) =
                    self.series(&series.into(), rows.now_ns)
                && (by_status.len() < MAX_STATUSES || by_status.contains_key(status))
            {
                *by_status.entry(*status).or_default() += errors.seen.count;
            }
        }
    }

    pub fn expire(&mut self, present: Present) {
        self.table.sweep(|_, series| present.is_idle(series.last_ns));
    }

    pub fn rank(&self, limit: usize) -> Page<IoKey> {
        let mut ranking = Ranking::new(&Query { limit, ..Query::default() });
        for (key, series) in self.table.iter() {
            let is_faulty = series.errors + series.abandoned > 0;
            ranking.enter([is_faulty.into(), series.ios, 0], key.into());
        }
        ranking.page()
    }

    pub fn detail(&self, key: &IoKey) -> Option<IoDetail> {
        Some(self.table.get(&key.into())?.detail(*key))
    }

    /// In order of key.
    pub fn rows(&self, side: Option<Side>, span_ns: u64) -> Vec<IoRow> {
        let mut all: Vec<_> = self.table.iter().map(|(key, series)| (IoKey::from(key), series)).collect();
        all.sort_unstable_by_key(|&(key, _)| key);
        let mut room: [Ranks; RTT + 1] = Default::default();
        let row = |(key, series): (IoKey, &Series)| IoRow {
            partial: series.kept < self.cuts,
            ..series.row(key, side, span_ns, &mut room)
        };
        all.into_iter().map(row).collect()
    }

    /// The series with I/Os that both sides have shown.
    pub fn matched(&self) -> impl Iterator<Item = IoDetail> {
        let matched = self.table.iter().filter(|(_, series)| series.summaries[RTT] != Summary::default());
        matched.map(|(key, series)| series.detail(key.into()))
    }
}

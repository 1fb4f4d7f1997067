//! A point's I/Os, by host, target, namespace and op.

use std::collections::BTreeMap;

use rocetap_track::{Endpoint, HostPair, IoKey};
use serde::Serialize;

use super::Present;
use super::table::Table;
use crate::distribution::sketch::{Scratch, Sketch};
use crate::distribution::{Ranks, Summary};
use crate::handoff::io_series::{COMMAND_ACK, DAL, DPL, IOL, RTT};
use crate::handoff::{IoDelta, IoSeriesKey, Rows, SplitSums};
use crate::snapshot::Ranking;
use crate::{Config, Distribution, IoError, Losses, Page, Query, Side, Source, Times};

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
    pub namespace: u32,
    pub op: &'static str,
    pub ios: u64,
    /// Over the time from the point's first frame to its last.
    pub iops: Option<f64>,
    pub bytes: u64,
    pub errors: u64,
    /// By code type and code, as in `0x0281`.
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
}

impl Series {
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
pub(super) struct Ios {
    table: Table<IoSeriesKey, Series, 1>,
    limit: usize,
    source: Source,
    created: u64,
}

impl Ios {
    pub fn new(config: &Config) -> Self {
        Self {
            table: Table::new(config.seed),
            limit: config.limits.io_series,
            source: config.source,
            created: 0,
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
        all.into_iter().map(|(key, series)| series.row(key, side, span_ns, &mut room)).collect()
    }

    /// The series with I/Os that both sides have shown.
    pub fn matched(&self) -> impl Iterator<Item = IoDetail> {
        let matched = self.table.iter().filter(|(_, series)| series.summaries[RTT] != Summary::default());
        matched.map(|(key, series)| series.detail(key.into()))
    }
}

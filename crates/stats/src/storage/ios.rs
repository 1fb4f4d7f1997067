//! A point's I/Os, by host, target, namespace and op.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rocetap_track::{Io, IoKey, IoOp, IoOutcome};
use serde::Serialize;

use super::Matched;
use crate::distribution::Summary;
use crate::query::Ranking;
use crate::sketch::{Scratch, Sketch, bucket_of};
use crate::table::{NO_GUESS, PairKey, Sweep, Table, find, guess, prefetch_entry, table};
use crate::{Config, Distribution, Page, Query, Side, Times};

// The sketch's series.
const IOL: usize = 0;
const DAL: usize = 1;
const DPL: usize = 2;
const COMMAND_ACK: usize = 3;
const RTT: usize = 4;
/// Further statuses count in `errors` alone.
const MAX_STATUSES: usize = 32;

/// One series' counters and whole distributions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IoDetail {
    pub key: IoKey,
    /// Differs once the series has been removed and has come back, counting from zero.
    pub generation: u64,
    /// Completed, with any status.
    pub ios: u64,
    /// Of the I/Os that succeeded.
    pub bytes: u64,
    pub errors: u64,
    pub errors_by_status: BTreeMap<u16, u64>,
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
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct IoRow {
    pub host: IpAddr,
    pub target: IpAddr,
    pub vni: Option<u32>,
    pub namespace: u32,
    pub op: &'static str,
    pub ios: u64,
    /// Over the time from the point's first frame to its last.
    pub iops: Option<f64>,
    pub bytes: u64,
    pub errors: u64,
    /// By code type and code, as in `0x0281`.
    pub errors_by_status: BTreeMap<String, u64>,
    pub outstanding: u64,
    pub abandoned: u64,
    pub iol: Times,
    pub dal: Times,
    pub dpl: Times,
    /// The command's ACK latency. `None` at a storage-side point, where it leaves out the network.
    pub rtt_estimate: Option<Times>,
}

impl IoDetail {
    pub(crate) fn row(&self, side: Option<Side>, span_ns: u64) -> IoRow {
        let IoKey { hosts, namespace, op } = self.key;
        IoRow {
            host: hosts.src.ip(),
            target: hosts.dst.ip(),
            vni: hosts.vni.get(),
            namespace,
            op: op.name(),
            ios: self.ios,
            iops: (span_ns > 0).then(|| self.ios as f64 * 1e9 / span_ns as f64),
            bytes: self.bytes,
            errors: self.errors,
            errors_by_status: self
                .errors_by_status
                .iter()
                .map(|(code, &n)| (format!("{code:#06x}"), n))
                .collect(),
            outstanding: self.outstanding,
            abandoned: self.abandoned,
            iol: self.iol.times(),
            dal: self.dal.times(),
            dpl: self.dpl.times(),
            rtt_estimate: (side != Some(Side::Storage)).then(|| self.command_ack.times()),
        }
    }
}

#[derive(Default)]
struct Series {
    generation: u64,
    last_ns: u64,
    ios: u64,
    bytes: u64,
    errors: u64,
    errors_by_status: BTreeMap<u16, u64>,
    open: i64,
    /// Open when the input ended. Live that is the end of a time slice, and they are not outstanding.
    unfinished: u64,
    abandoned: u64,
    summaries: [Summary; RTT + 1],
    sketch: Sketch,
    part_ns: [u128; 4],
    split_ios: u64,
}

impl Series {
    fn record(&mut self, series: usize, ns: Option<u64>, scratch: &mut Scratch) {
        if let Some(ns) = ns {
            self.sketch.reserve(1, scratch);
            self.sketch.push(series, bucket_of(ns));
            self.summaries[series].record(ns);
        }
    }

    fn detail(&self, key: IoKey) -> IoDetail {
        let spread =
            |series| Distribution::new(self.sketch.buckets(series..series + 1), self.summaries[series]);
        IoDetail {
            key,
            generation: self.generation,
            ios: self.ios,
            bytes: self.bytes,
            errors: self.errors,
            errors_by_status: self.errors_by_status.clone(),
            outstanding: self.open.max(0) as u64 + self.unfinished,
            abandoned: self.abandoned,
            iol: spread(IOL),
            dal: spread(DAL),
            dpl: spread(DPL),
            command_ack: spread(COMMAND_ACK),
            rtt: spread(RTT),
            part_ns: self.part_ns,
            split_ios: self.split_ios,
        }
    }
}

type Key = (PairKey, u32, IoOp);

fn key_of(key: &IoKey) -> Key {
    (PairKey(key.hosts), key.namespace, key.op)
}

pub(crate) struct Ios {
    table: Table<Key, Series>,
    scratch: Scratch,
    limit: usize,
    from_file: bool,
    created: u64,
    sweep: Sweep,
    pub unlisted: u64,
}

impl Ios {
    pub fn new(config: &Config) -> Self {
        Self {
            table: table(config.seed),
            scratch: Scratch::default(),
            limit: config.limits.io_series,
            from_file: config.source == crate::Source::File,
            created: 0,
            sweep: Sweep::default(),
            unlisted: 0,
        }
    }

    /// Also starts to load the series.
    #[inline(never)]
    pub fn guess(&self, key: &IoKey) -> usize {
        prefetch_entry(&self.table, guess(&self.table, &key_of(key)), 0)
    }

    #[inline]
    pub fn prefetch_sketch(&self, place: usize) {
        self.table.get_index(place).inspect(|(_, series)| series.sketch.prefetch());
    }

    fn place(&mut self, key: &IoKey, guess: usize) -> Option<usize> {
        let key = key_of(key);
        find(&self.table, &key, guess).or_else(|| {
            (self.table.len() < self.limit).then(|| {
                self.created += 1;
                self.table.insert_full(key, Series { generation: self.created, ..Series::default() }).0
            })
        })
    }

    #[inline(never)]
    pub fn started(&mut self, key: &IoKey, guess: usize, count: i64, now_ns: u64) {
        if let Some(place) = self.place(key, guess) {
            self.table[place].open += count;
            self.table[place].last_ns = now_ns;
        }
    }

    #[inline(never)]
    pub fn ended(&mut self, io: &Io, guess: usize) {
        let Some(place) = self.place(&io.key, guess) else { return self.unlisted += 1 };
        let series = &mut self.table[place];
        series.open -= 1;
        series.last_ns = series.last_ns.max(io.start_ns);
        let status = match io.outcome {
            IoOutcome::Completed { status } => status,
            IoOutcome::Abandoned => return series.abandoned += 1,
            IoOutcome::Unfinished => return series.unfinished += u64::from(self.from_file),
        };
        series.ios += 1;
        if status == 0 {
            series.bytes += u64::from(io.bytes);
        } else {
            series.errors += 1;
            if series.errors_by_status.len() < MAX_STATUSES || series.errors_by_status.contains_key(&status) {
                *series.errors_by_status.entry(status).or_default() += 1;
            }
        }
        for (which, ns) in
            [(IOL, io.iol_ns), (DAL, io.dal_ns), (DPL, io.dpl_ns), (COMMAND_ACK, io.command_ack_ns)]
        {
            series.record(which, ns, &mut self.scratch);
        }
    }

    pub fn matched(&mut self, matched: &Matched) {
        let Some(place) = self.place(&matched.key, NO_GUESS) else { return };
        let series = &mut self.table[place];
        series.record(RTT, Some(matched.rtt_ns), &mut self.scratch);
        if let Some(split) = matched.split {
            series.split_ios += 1;
            series.part_ns.iter_mut().zip(split.parts()).for_each(|(sum, ns)| *sum += u128::from(ns));
        }
    }

    pub fn expire(&mut self, is_idle: impl Fn(u64) -> bool) {
        self.sweep.remove(&mut self.table, |series| is_idle(series.last_ns));
    }

    pub fn rank(&self, limit: usize) -> Page<IoKey> {
        let mut ranking = Ranking::new(&Query { limit, ..Query::default() });
        for (&(hosts, namespace, op), series) in &self.table {
            let is_faulty = series.errors + series.abandoned > 0;
            ranking.enter([is_faulty.into(), series.ios, 0], IoKey { hosts: hosts.0, namespace, op });
        }
        ranking.page()
    }

    pub fn detail(&self, key: &IoKey) -> Option<IoDetail> {
        Some(self.table.get(&key_of(key))?.detail(*key))
    }

    pub fn details(&self) -> Vec<IoDetail> {
        let series = self.table.iter();
        series
            .map(|(&(hosts, namespace, op), series)| series.detail(IoKey { hosts: hosts.0, namespace, op }))
            .collect()
    }
}

//! The rows of one hand-over: what each pair, QP and I/O series has added since it last crossed.

use std::hash::{Hash, Hasher};

use rocetap_track::{HostPair, IoKey, IoOp, IoProtocol, Memory, Op, PacketCounts, Qpn, reserved};

use super::{Signs, Symptoms};
use crate::Markings;
use crate::distribution::ShortSummary;
use crate::distribution::sketch::{ROW_IDS, Row, Values};
use crate::index::PairKey;
use crate::tables::Qp;

/// Weights stand for the cost of merging, in units of one logged value.
pub(crate) const ROW_WEIGHT: usize = 128;
pub(crate) const NCCL_EVENT_WEIGHT: usize = 16;
const SKETCH_ROW_WEIGHT: usize = 8;

/// The weight that each table may put into one hand-over. Together they bound the statistics thread's work.
pub(crate) struct Quota;

impl Quota {
    pub const PAIRS: usize = 2048 * ROW_WEIGHT;
    pub const IO_SERIES: usize = 1024 * ROW_WEIGHT;
    /// Its events are only copied.
    pub const NCCL: usize = super::NCCL_EVENTS * NCCL_EVENT_WEIGHT;
    /// For each of the tables whose rows have no sketch.
    pub const PLAIN: usize = 512 * ROW_WEIGHT;
}

/// The series of a pair's sketch. Only sends, writes and reads have an FCT.
pub(crate) mod pair_series {
    pub const TIMED_OPS: usize = 3;
    pub const FCT: usize = 0;
    pub const FET: usize = FCT + TIMED_OPS;
    pub const ACK_LATENCY: usize = FET + TIMED_OPS;
}

/// The series of an I/O series' sketch.
pub(crate) mod io_series {
    pub const IOL: usize = 0;
    pub const DAL: usize = 1;
    pub const DPL: usize = 2;
    pub const COMMAND_ACK: usize = 3;
    pub const RTT: usize = 4;
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct PairDelta {
    pub packets: PacketCounts,
    pub hosts: HostPair,
    /// The watch list under which it was last seen watched, as [`super::Signals`] numbers them.
    pub watched: u32,
    pub ack_latency: ShortSummary,
    pub peak_bytes_per_ms: u32,
    pub vlan: Option<u16>,
    pub incomplete_messages: u32,
    /// Those that have an FET.
    pub timed_messages: u32,
    pub markings: Markings,
    /// The largest payload in one packet that has arrived: of its sends and writes, and in reply to its reads.
    pub largest_packet: [u16; 2],
}

impl PairDelta {
    /// Apart from its times, which go with a sketch.
    pub fn is_empty(&self) -> bool {
        self.watched | self.incomplete_messages | self.peak_bytes_per_ms == 0
            && self.packets == PacketCounts::default()
    }
}

/// The complete messages of one pair and op.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(8))]
pub(crate) struct OpDelta {
    pub messages: u64,
    pub bytes: u64,
    pub fct: ShortSummary,
    pub fet_sum: u128,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct IoDelta {
    /// Commands started less commands ended.
    pub open: i64,
    pub ios: u64,
    pub bytes: u64,
    /// By [`io_series`].
    pub times: [ShortSummary; io_series::RTT + 1],
    /// I/Os whose ACKs came far sooner from the host than from the target, and the reverse.
    pub nearer: [u32; 2],
    pub errors: u64,
    pub failovers: u64,
    pub abandoned: u64,
    pub unfinished: u64,
}

/// A series, and a step of IOL.
pub(crate) type TailKey = (IoSeriesKey, u16);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SplitSums {
    pub ios: u64,
    pub part_ns: [u128; 4],
}

impl SplitSums {
    pub fn add(&mut self, other: &Self) {
        self.ios += other.ios;
        self.part_ns.iter_mut().zip(other.part_ns).for_each(|(sum, ns)| *sum += ns);
    }
}

pub(crate) type QpKey = (PairKey, Qpn);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct IoSeriesKey(PairKey, u32, IoOp, IoProtocol);

/// Few pairs speak two protocols, so hashing it would not pay.
impl Hash for IoSeriesKey {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0, self.1, self.2).hash(state);
    }
}

impl From<&IoKey> for IoSeriesKey {
    #[inline(always)]
    fn from(key: &IoKey) -> Self {
        Self(PairKey(key.hosts), key.namespace, key.op, key.protocol)
    }
}

impl From<&IoSeriesKey> for IoKey {
    fn from(&IoSeriesKey(PairKey(hosts), namespace, op, protocol): &IoSeriesKey) -> Self {
        Self { hosts, protocol, namespace, op }
    }
}

/// How much of a [`SketchBuffer`] is one row's.
#[derive(Clone, Copy)]
pub(crate) struct SketchLen {
    pub log: u16,
    pub rows: u16,
}

impl SketchLen {
    /// With the row that it belongs to.
    pub fn weight(self) -> usize {
        ROW_WEIGHT + usize::from(self.log) + SKETCH_ROW_WEIGHT * usize::from(self.rows)
    }
}

/// The sketches of one table's rows, end to end.
#[derive(Clone)]
pub(crate) struct SketchBuffer {
    pub log: Vec<u16>,
    pub rows: Vec<Row>,
}

impl SketchBuffer {
    pub fn new(quota: usize, memory: Memory) -> Self {
        // The last sketch may pass the quota.
        Self {
            log: reserved(quota + ROW_IDS, memory),
            rows: reserved(quota / SKETCH_ROW_WEIGHT + ROW_IDS, memory),
        }
    }

    pub fn reader(&self) -> SketchReader<'_> {
        SketchReader(Values { log: &self.log, rows: &self.rows })
    }

    fn clear(&mut self) {
        self.log.clear();
        self.rows.clear();
    }
}

pub(crate) struct SketchReader<'a>(Values<'a>);

impl<'a> SketchReader<'a> {
    pub fn next(&mut self, len: SketchLen) -> Values<'a> {
        Values {
            log: self.0.log.split_off(..usize::from(len.log)).unwrap_or_default(),
            rows: self.0.rows.split_off(..usize::from(len.rows)).unwrap_or_default(),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Rows {
    /// The worker's packet time when it let go of them.
    pub now_ns: u64,
    /// The time that it leapt to before it began on them, if it did.
    pub since_ns: Option<u64>,
    /// With how many of `ops` and how much of `pair_sketches` are each one's.
    pub pairs: Vec<(PairDelta, u8, SketchLen)>,
    pub ops: Vec<(Op, OpDelta)>,
    pub pair_sketches: SketchBuffer,
    pub qps: Vec<(QpKey, Qp)>,
    pub io_series: Vec<(IoSeriesKey, IoDelta, SketchLen)>,
    pub io_sketches: SketchBuffer,
    /// From the join alone.
    pub io_tails: Vec<(TailKey, SplitSums)>,
    pub symptoms: Symptoms,
}

impl Rows {
    pub fn new(memory: Memory) -> Self {
        const PLAIN: usize = Quota::PLAIN / ROW_WEIGHT;
        Self {
            now_ns: 0,
            since_ns: None,
            pairs: reserved(Quota::PAIRS / ROW_WEIGHT, memory),
            ops: reserved(Quota::PAIRS / ROW_WEIGHT * Op::ALL.len(), memory),
            pair_sketches: SketchBuffer::new(Quota::PAIRS, memory),
            qps: reserved(PLAIN, memory),
            io_series: reserved(Quota::IO_SERIES / ROW_WEIGHT, memory),
            io_sketches: SketchBuffer::new(Quota::IO_SERIES, memory),
            io_tails: Vec::new(),
            symptoms: Symptoms {
                faults: reserved(PLAIN, memory),
                congestion: reserved(PLAIN, memory),
                port_loads: reserved(PLAIN, memory),
                senders: reserved(PLAIN, memory),
                io_times: reserved(PLAIN, memory),
                pause_runs: reserved(PLAIN, memory),
                signs: Signs::new(PLAIN, memory),
                nccl: super::nccl_events(memory),
                ..Symptoms::default()
            },
        }
    }

    pub fn earliest_ns(&self) -> u64 {
        self.since_ns.unwrap_or(self.now_ns)
    }

    /// A copy of what a slice of time uses, under the first watch list.
    pub fn for_slice(&self, watch_list: u32) -> Box<Self> {
        let mut symptoms = Symptoms { faults: self.symptoms.faults.clone(), ..Symptoms::default() };
        symptoms.signs.io_errors.clone_from(&self.symptoms.signs.io_errors);
        let mut copy = Box::new(Self {
            now_ns: self.now_ns,
            since_ns: self.since_ns,
            pairs: self.pairs.clone(),
            ops: self.ops.clone(),
            pair_sketches: self.pair_sketches.clone(),
            qps: self.qps.clone(),
            io_series: self.io_series.clone(),
            io_sketches: self.io_sketches.clone(),
            io_tails: self.io_tails.clone(),
            symptoms,
        });
        let pairs = copy.pairs.iter_mut().map(|(delta, ..)| &mut delta.watched);
        let watched = pairs.chain(copy.qps.iter_mut().map(|(_, qp)| &mut qp.watched));
        watched.for_each(|watched| *watched = u32::from(*watched == watch_list));
        copy.qps.iter_mut().for_each(|(_, qp)| qp.forget_earlier_faults());
        copy
    }

    pub fn bytes(&self) -> usize {
        let sketches =
            [&self.pair_sketches, &self.io_sketches].map(|it| size_of_val(&*it.log) + size_of_val(&*it.rows));
        size_of::<Self>()
            + size_of_val(&*self.pairs)
            + size_of_val(&*self.ops)
            + size_of_val(&*self.qps)
            + size_of_val(&*self.io_series)
            + size_of_val(&*self.io_tails)
            + size_of_val(&*self.symptoms.faults)
            + sketches.iter().sum::<usize>()
    }

    pub fn clear(&mut self) {
        let Self {
            now_ns: _,
            since_ns,
            pairs,
            ops,
            pair_sketches,
            qps,
            io_series,
            io_sketches,
            io_tails,
            symptoms,
        } = self;
        *since_ns = None;
        pairs.clear();
        ops.clear();
        pair_sketches.clear();
        qps.clear();
        io_series.clear();
        io_sketches.clear();
        io_tails.clear();
        symptoms.clear();
    }
}

//! What is kept for one host pair. Most pairs use one op and have no fault, and pay for no more.

use rocetap_track::{HostPair, Incident, Message, Op, Outcome, PacketCounts, Traffic, prefetch};

use crate::counts::coverage;
use crate::distribution::Summary;
use crate::qps::Listed;
use crate::query::{Score, score_of};
use crate::sketch::{Measured, Ranks, Scratch, Sketch, bucket_of};
use crate::{Counts, Distribution, EventCounts, Fet, Measure, PairRow, Times};

// The sketch's series. Only sends, writes and reads have an FCT.
const TIMED_OPS: usize = 3;
const FCT: usize = 0;
const FET: usize = FCT + TIMED_OPS;
const ACK_LATENCY: usize = FET + TIMED_OPS;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct OpTotals {
    messages: u64,
    bytes: u64,
    fct: Summary,
    fet_sum: u128,
}

/// Counts but for complete messages, and when the last fault was.
#[derive(Default)]
struct Trouble {
    events: EventCounts,
    last_fault_ns: Option<u64>,
}

/// What a message touches comes last, next to the key that the table puts after it.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Pair {
    packets: PacketCounts,
    trouble: Option<Box<Trouble>>,
    generation: u64,
    other_ops: Option<Box<[OpTotals; Op::ALL.len()]>>,
    sketch: Sketch,
    first: OpTotals,
    ack_latency: Summary,
    pub last_ns: u64,
    pub listed: Listed,
    /// The source's and the destination's places in the host table.
    pub hosts: [u32; 2],
    peak_bytes_per_ms: u32,
    first_op: Option<Op>,
    pub watched: bool,
}

/// Room to work out a pair's FCT, FET and ACK latency quantiles in.
pub(crate) type Room = [Ranks; 3];

/// A pair's counters and whole distributions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PairDetail {
    pub hosts: HostPair,
    /// Differs once the pair has been removed and has come back, counting from zero.
    pub generation: u64,
    pub watched: bool,
    pub faulty: bool,
    pub packets: PacketCounts,
    pub events: EventCounts,
    pub peak_goodput_bps: u64,
    /// FCT and FET (in bits per second) of sends, writes and reads.
    pub by_op: [(Op, Distribution, Distribution); TIMED_OPS],
    pub ack_latency: Distribution,
}

impl Pair {
    pub const USED_BY_MESSAGES: usize = std::mem::offset_of!(Self, other_ops);

    pub fn new(generation: u64, hosts: [u32; 2]) -> Self {
        Self { generation, hosts, ..Self::default() }
    }

    #[inline(always)]
    pub fn prefetch_for(&self, op: Op) {
        self.sketch.prefetch();
        if let Some(others) = self.other_ops.as_ref().filter(|_| self.first_op != Some(op)) {
            prefetch(&others[op as usize].messages);
            prefetch(&others[op as usize].fet_sum);
        }
    }

    /// Returns by how many bytes the pair grew.
    #[inline(always)]
    pub fn message(
        &mut self,
        message: &Message,
        fct: Option<Measured>,
        fet: Option<Measured>,
        scratch: &mut Scratch,
    ) -> usize {
        let mut grown = self.sketch.reserve(3, scratch);
        if let Some(ns) = message.ack_latency_ns {
            self.ack_latency.record(ns);
            self.sketch.push(ACK_LATENCY, bucket_of(ns));
        }
        if message.outcome != Outcome::Complete {
            return grown + self.spoilt_message(message);
        }
        let op = message.op as usize;
        let totals = if *self.first_op.get_or_insert(message.op) == message.op {
            &mut self.first
        } else {
            &mut boxed(&mut self.other_ops, &mut grown)[op]
        };
        totals.messages += 1;
        totals.bytes += u64::from(message.bytes);
        if let Some(fct) = fct.filter(|_| op < TIMED_OPS) {
            totals.fct.record(fct.value);
            self.sketch.push(FCT + op, fct.bucket);
            if let Some(fet) = fet {
                totals.fet_sum += u128::from(fet.value);
                self.sketch.push(FET + op, fet.bucket);
            }
        }
        grown
    }

    #[cold]
    fn spoilt_message(&mut self, message: &Message) -> usize {
        let mut grown = 0;
        let trouble = boxed(&mut self.trouble, &mut grown);
        if message.outcome == Outcome::Failed {
            trouble.events.failed_messages += 1;
            trouble.last_fault_ns = trouble.last_fault_ns.max(Some(message.start_ns));
        } else {
            trouble.events.incomplete_messages += 1;
        }
        grown
    }

    /// Returns by how many bytes the pair grew.
    pub fn incident(&mut self, incident: &Incident) -> usize {
        let mut grown = 0;
        let trouble = boxed(&mut self.trouble, &mut grown);
        trouble.events.count_incident(incident.kind);
        trouble.last_fault_ns = trouble.last_fault_ns.max(Some(incident.time_ns));
        grown
    }

    pub fn traffic(&mut self, traffic: &Traffic) {
        self.packets += &traffic.counts;
        self.peak_bytes_per_ms = self.peak_bytes_per_ms.max(traffic.peak_bytes_per_ms);
    }

    pub fn packets(&self) -> u64 {
        self.packets.roce_packets
    }

    pub fn heap_bytes(&self) -> usize {
        self.sketch.heap_bytes()
            + self.other_ops.as_deref().map_or(0, size_of_val)
            + self.trouble.as_deref().map_or(0, size_of_val)
    }

    fn recent_trouble(&self, recent_ns: u64) -> Option<&EventCounts> {
        let trouble = self.trouble.as_ref()?;
        (trouble.last_fault_ns? >= recent_ns).then_some(&trouble.events)
    }

    pub fn is_faulty(&self, recent_ns: u64) -> bool {
        self.recent_trouble(recent_ns).is_some()
    }

    fn op(&self, op: Op) -> OpTotals {
        match &self.other_ops {
            _ if self.first_op == Some(op) => self.first,
            Some(others) => others[op as usize],
            None => OpTotals::default(),
        }
    }

    fn events(&self) -> EventCounts {
        let mut events = self.trouble.as_ref().map(|trouble| trouble.events).unwrap_or_default();
        events.messages.0 = Op::ALL.map(|op| self.op(op).messages);
        events.message_bytes.0 = Op::ALL.map(|op| self.op(op).bytes);
        events
    }

    /// FCT, FET and ACK latency, over all ops.
    fn spread(&self, room: &mut Room) -> (Times, Fet, Times) {
        self.sketch.sort_into(room, [0, 0, 0, 1, 1, 1, 2, 2]);
        let [fct, fet, ack_latency] = room;
        let mut fct_summary = Summary::default();
        Op::ALL.into_iter().for_each(|op| fct_summary.merge(&self.op(op).fct));
        (
            Times::new(fct.count(), &fct_summary, |share| fct.quantile(share)),
            Fet::new(fet.count(), |share| fet.quantile(share)),
            Times::new(ack_latency.count(), &self.ack_latency, |share| ack_latency.quantile(share)),
        )
    }

    fn peak_goodput_bps(&self) -> u64 {
        u64::from(self.peak_bytes_per_ms) * 8000
    }

    /// The score of [`Measure::Worst`], or with `watched_first` of [`Measure::Watched`].
    pub fn standing(&self, watched_first: bool, recent_ns: u64) -> Score {
        score_of(watched_first && self.watched, self.recent_trouble(recent_ns), self.packets.goodput_bytes)
    }

    pub fn score(&self, measure: Measure, recent_ns: u64, room: &mut Room) -> Score {
        let packets = &self.packets;
        let trouble = |count: fn(&EventCounts) -> u64| self.trouble.as_ref().map_or(0, |t| count(&t.events));
        let first = match measure {
            Measure::Worst | Measure::Watched => {
                return self.standing(measure == Measure::Watched, recent_ns);
            }
            Measure::Goodput => packets.goodput_bytes,
            Measure::PeakGoodput => self.peak_goodput_bps(),
            Measure::Messages => self.events().messages.total(),
            Measure::Naks => trouble(|events| events.naks.total()),
            Measure::Fnr => self.events().fnr().map_or(0, f64::to_bits),
            Measure::Timeouts => trouble(|events| events.timeouts),
            Measure::Retransmissions => packets.retransmitted_packets,
            Measure::EcnMarks => packets.ecn_marked_packets,
            Measure::Cnps => packets.cnps,
            Measure::Coverage => coverage(packets.roce_packets, packets.capture_lost_packets)
                .map_or(0, |share| !share.to_bits()),
            Measure::Fct => self.spread(room).0.p99_ns.unwrap_or(0),
            Measure::Fet => self.spread(room).1.p50_bps.map_or(0, |bps| !bps),
            Measure::AckLatency => self.spread(room).2.p99_ns.unwrap_or(0),
        };
        [first, packets.goodput_bytes, 0]
    }

    pub fn row(&self, hosts: &HostPair, recent_ns: u64, room: &mut Room) -> PairRow {
        let (fct, fet, ack_latency) = self.spread(room);
        PairRow {
            hosts: *hosts,
            src: hosts.src.ip(),
            dst: hosts.dst.ip(),
            vni: hosts.vni.get(),
            watched: self.watched,
            faulty: self.is_faulty(recent_ns),
            counts: Counts::new(&self.packets, self.events(), fct, fet, ack_latency),
            peak_goodput_bps: self.peak_goodput_bps(),
        }
    }

    pub fn detail(&self, hosts: &HostPair, recent_ns: u64) -> PairDetail {
        let by_op = [Op::Send, Op::Write, Op::Read].map(|op| {
            let series = |first: usize| self.sketch.buckets(first + op as usize..first + op as usize + 1);
            let OpTotals { fct, fet_sum, .. } = self.op(op);
            let fet = Summary { sum: fet_sum, min: 0, max: u64::MAX };
            (op, Distribution::new(series(FCT), fct), Distribution::new(series(FET), fet))
        });
        PairDetail {
            hosts: *hosts,
            generation: self.generation,
            watched: self.watched,
            faulty: self.is_faulty(recent_ns),
            packets: self.packets,
            events: self.events(),
            peak_goodput_bps: self.peak_goodput_bps(),
            by_op,
            ack_latency: Distribution::new(
                self.sketch.buckets(ACK_LATENCY..ACK_LATENCY + 1),
                self.ack_latency,
            ),
        }
    }
}

/// The content of a box that is made on first use, adding its size to `grown` then.
fn boxed<'a, T: Default>(place: &'a mut Option<Box<T>>, grown: &mut usize) -> &'a mut T {
    place.get_or_insert_with(|| {
        *grown += size_of::<T>();
        Box::default()
    })
}

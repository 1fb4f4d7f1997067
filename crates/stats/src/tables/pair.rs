//! What is kept for one host pair. Most pairs use one op and have no fault, and pay for no more.

use std::mem::take;

use rocetap_counters::Sparse;
use rocetap_track::{HostPair, Op, PacketCounts};
use serde::{Deserialize, Serialize};

use super::Present;
use super::usual::{Likeness, Pace, Usual};
use crate::coverage::Sample;
use crate::distribution::sketch::{Scratch, Sketch, Values};
use crate::distribution::{BUCKETS, Gaps, Ranks, Summary};
use crate::handoff::pair_series::{ACK_LATENCY, FCT, FET, TIMED_OPS};
use crate::handoff::{OpDelta, PairDelta};
use crate::over_time::Kept;
use crate::snapshot::{Score, score_of};
use crate::{Activity, Counts, Distribution, EventCounts, Fet, Measure, PairRow, Step, Times};

/// Its fields are stored in this order.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct OpTotals {
    messages: u64,
    bytes: u64,
    fct: Summary,
    fet_sum: u128,
}

/// Counts but for complete messages, and when the last fault was.
#[derive(Clone, Default)]
struct Trouble {
    events: EventCounts,
    last_fault_ns: Option<u64>,
}

#[derive(Clone, Default)]
pub(super) struct Pair {
    packets: PacketCounts,
    trouble: Option<Box<Trouble>>,
    generation: u64,
    other_ops: Option<Box<[OpTotals; Op::ALL.len()]>>,
    sketch: Sketch,
    first: OpTotals,
    ack_latency: Summary,
    /// When it was first and last handed over.
    pub first_ns: u64,
    pub last_ns: u64,
    /// When it last began to send after a silence, and its packets before that.
    pub resumed: (u64, u64),
    /// The source's and the destination's places in the host table.
    pub hosts: [u32; 2],
    peak_bytes_per_ms: u32,
    /// As in [`PairDelta`].
    pub largest_packet: [u16; 2],
    timed_messages: u64,
    /// The watch list under which it was last seen watched.
    pub watched: u32,
    first_op: Option<Op>,
    vlan: Option<u16>,
    pub kept: Kept,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRow {
    pub is_partial: bool,
    is_watched: bool,
    vlan: Option<u16>,
    packets: Sparse<PacketCounts>,
    trouble: Option<(Sparse<EventCounts>, Option<u64>)>,
    ops: Vec<(u8, OpTotals)>,
    timed_messages: u64,
    peak_bytes_per_ms: u32,
    ack_latency: Summary,
    sketch: Gaps,
}

/// Room to work out a pair's FCT, FET and ACK latency quantiles in.
pub(super) type Room = [Ranks; 3];

/// A pair's counters and whole distributions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PairDetail {
    pub hosts: HostPair,
    /// Differs once the pair has been removed and has come back, counting from zero.
    pub generation: u64,
    pub watched: bool,
    pub faulty: bool,
    /// Its failures, how unusual it is, and its weight among the ordinary: the order of [`Measure::Worst`].
    pub standing: [u64; 3],
    pub packets: PacketCounts,
    pub events: EventCounts,
    pub peak_goodput_bps: u64,
    /// FCT and FET (in bits per second) of sends, writes and reads.
    pub by_op: [(Op, Distribution, Distribution); TIMED_OPS],
    pub ack_latency: Distribution,
}

impl Pair {
    pub fn new(generation: u64, hosts: [u32; 2]) -> Self {
        Self { generation, hosts, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, delta: &PairDelta, ops: &[(Op, OpDelta)], values: Values, scratch: &mut Scratch) {
        self.packets += &delta.packets;
        self.peak_bytes_per_ms = self.peak_bytes_per_ms.max(delta.peak_bytes_per_ms);
        self.vlan = self.vlan.or(delta.vlan);
        self.timed_messages += u64::from(delta.timed_messages);
        self.largest_packet = [0, 1].map(|way| self.largest_packet[way].max(delta.largest_packet[way]));
        self.watched = self.watched.max(delta.watched);
        self.ack_latency.add(&delta.ack_latency);
        self.sketch.add(values, scratch);
        if delta.incomplete_messages > 0 {
            self.trouble.get_or_insert_default().events.incomplete_messages +=
                u64::from(delta.incomplete_messages);
        }
        for &(op, OpDelta { messages, bytes, fct, fet_sum }) in ops {
            let totals = self.op_mut(op);
            totals.messages += messages;
            totals.bytes += bytes;
            totals.fct.add(&fct);
            totals.fet_sum += fet_sum;
        }
    }

    #[inline(always)]
    fn op_mut(&mut self, op: Op) -> &mut OpTotals {
        match *self.first_op.get_or_insert(op) == op {
            true => &mut self.first,
            false => &mut self.other_ops.get_or_insert_default()[op as usize],
        }
    }

    fn used_ops(&self) -> impl Iterator<Item = (Op, OpTotals)> {
        Op::ALL.into_iter().map(|op| (op, self.op(op))).filter(|(_, totals)| totals.messages > 0)
    }

    /// Adds the same pair of another slice of time.
    pub fn absorb(&mut self, other: &Self, scratch: &mut Scratch) {
        self.packets += &other.packets;
        self.peak_bytes_per_ms = self.peak_bytes_per_ms.max(other.peak_bytes_per_ms);
        self.vlan = self.vlan.or(other.vlan);
        self.timed_messages += other.timed_messages;
        self.watched = self.watched.max(other.watched);
        self.kept.add(other.kept);
        self.ack_latency.merge(&other.ack_latency);
        self.sketch.merge(&other.sketch, scratch);
        if let Some(more) = &other.trouble {
            let trouble = self.trouble.get_or_insert_default();
            trouble.events += &more.events;
            trouble.last_fault_ns = trouble.last_fault_ns.max(more.last_fault_ns);
        }
        for (op, OpTotals { messages, bytes, fct, fet_sum }) in other.used_ops() {
            let totals = self.op_mut(op);
            totals.messages += messages;
            totals.bytes += bytes;
            totals.fct.merge(&fct);
            totals.fet_sum += fet_sum;
        }
    }

    pub fn stored(&self, is_partial: bool) -> StoredRow {
        StoredRow {
            is_partial,
            is_watched: self.watched > 0,
            vlan: self.vlan,
            packets: Sparse(self.packets),
            trouble: self.trouble.as_ref().map(|trouble| (Sparse(trouble.events), trouble.last_fault_ns)),
            ops: self.used_ops().map(|(op, totals)| (op as u8, totals)).collect(),
            timed_messages: self.timed_messages,
            peak_bytes_per_ms: self.peak_bytes_per_ms,
            ack_latency: self.ack_latency,
            sketch: self.sketch.stored(),
        }
    }

    /// `is_cut` says that its slice left others out.
    pub fn from_stored(stored: StoredRow, is_cut: bool, scratch: &mut Scratch) -> Option<Self> {
        let mut pair = Self {
            kept: Kept::once_if(is_cut && !stored.is_partial),
            watched: stored.is_watched.into(),
            vlan: stored.vlan,
            packets: stored.packets.0,
            trouble: stored
                .trouble
                .map(|(Sparse(events), last_fault_ns)| Box::new(Trouble { events, last_fault_ns })),
            timed_messages: stored.timed_messages,
            peak_bytes_per_ms: stored.peak_bytes_per_ms,
            ack_latency: stored.ack_latency,
            sketch: Sketch::from_stored(&stored.sketch, scratch),
            ..Self::default()
        };
        for (op, totals) in stored.ops {
            *pair.op_mut(*Op::ALL.get(usize::from(op))?) = totals;
        }
        Some(pair)
    }

    /// With the means of its times, and no quantiles.
    pub fn plain_step(&self) -> Step {
        let mut step =
            Step { activity: Sparse(Activity::of(&self.packets, &self.events())), ..Step::default() };
        (step.fct.count, step.fet.count) = (self.timed_messages, self.timed_messages);
        for (_, totals) in self.used_ops() {
            step.fct.sum += totals.fct.sum;
            step.fet.sum += totals.fet_sum;
        }
        step
    }

    pub fn step(&self) -> Step {
        let mut step = self.plain_step();
        (step.fct.count, step.fet.count) = (0, 0);
        self.sketch.visit(|entry, count| match entry / BUCKETS {
            FCT..FET => step.fct.count_in(entry % BUCKETS, count),
            FET..ACK_LATENCY => step.fet.count_in(entry % BUCKETS, count),
            _ => {}
        });
        step
    }

    pub fn add_faults(&mut self, events: &EventCounts, latest_ns: u64) {
        let trouble = self.trouble.get_or_insert_default();
        trouble.events += events;
        trouble.last_fault_ns = trouble.last_fault_ns.max(Some(latest_ns));
    }

    pub fn packets(&self) -> u64 {
        self.packets.roce_packets
    }

    pub fn heap_bytes(&self) -> usize {
        self.sketch.heap_bytes()
            + self.other_ops.as_deref().map_or(0, size_of_val)
            + self.trouble.as_deref().map_or(0, size_of_val)
    }

    fn recent_trouble(&self, present: Present) -> Option<&EventCounts> {
        let trouble = self.trouble.as_ref()?;
        present.is_recent(trouble.last_fault_ns?).then_some(&trouble.events)
    }

    pub fn has_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    pub fn is_faulty(&self, present: Present) -> bool {
        self.recent_trouble(present).is_some()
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
            fct.times(&fct_summary),
            Fet::new(fet.count(), |share| fet.quantile(share)),
            ack_latency.times(&self.ack_latency),
        )
    }

    pub fn is_partly_seen(&self) -> bool {
        Sample::of_pair(&self.packets).is_partial()
    }

    fn peak_goodput_bps(&self) -> u64 {
        u64::from(self.peak_bytes_per_ms) * 8000
    }

    /// `None` without a complete message.
    pub fn pace(&self) -> Option<(Likeness, Pace)> {
        let (mut main, mut all) = ((self.first_op?, self.first.bytes), self.first);
        for (op, totals) in Op::ALL.into_iter().zip(self.other_ops.iter().flat_map(|others| others.iter())) {
            main = if totals.bytes > main.1 { (op, totals.bytes) } else { main };
            (all.messages, all.bytes) = (all.messages + totals.messages, all.bytes + totals.bytes);
            all.fct.merge(&totals.fct);
        }
        let (messages, bytes) = (all.messages as f64, all.bytes.checked_div(all.messages)? | 1);
        let mean_fct_ns = all.fct.sum as f64 / self.timed_messages.max(1) as f64;
        let pace = [mean_fct_ns / bytes as f64, all.fct.max as f64, self.ack_latency.sum as f64 / messages];
        Some(((main.0, bytes.ilog2() / 2), pace))
    }

    /// The score of [`Measure::Worst`], or with `watched_first` of [`Measure::Watched`].
    pub fn standing(&self, watched_first: bool, present: Present, usual: &Usual) -> Score {
        let (faults, slowness) = (self.recent_trouble(present), usual.slowness(self.pace()));
        score_of(
            watched_first && present.is_watched(self.watched),
            faults.map_or(0, EventCounts::failures),
            usual.trouble(faults.map_or(0, EventCounts::incidents), self.packets(), slowness),
            (self.packets.goodput_bytes as f64 * slowness) as u64,
        )
    }

    pub fn score(&self, measure: Measure, present: Present, usual: &Usual, room: &mut Room) -> Score {
        let packets = &self.packets;
        let trouble = |count: fn(&EventCounts) -> u64| self.trouble.as_ref().map_or(0, |t| count(&t.events));
        let first = match measure {
            Measure::Worst | Measure::Watched => {
                return self.standing(measure == Measure::Watched, present, usual);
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
            Measure::Coverage => Sample::of_pair(packets).coverage().map_or(0, |share| !share.to_bits()),
            Measure::Fct => self.spread(room).0.p99_ns.unwrap_or(0),
            Measure::Fet => self.spread(room).1.p50_bps.map_or(0, |bps| !bps),
            Measure::AckLatency => self.spread(room).2.p99_ns.unwrap_or(0),
        };
        [first, packets.goodput_bytes, 0]
    }

    /// `cuts` is its table's.
    pub fn row(&self, hosts: &HostPair, present: Present, cuts: Kept, room: &mut Room) -> PairRow {
        let (fct, fet, ack_latency) = self.spread(room);
        PairRow {
            hosts: *hosts,
            src: hosts.src,
            dst: hosts.dst,
            vni: hosts.vni.get(),
            vlan: hosts.vni.vlan().or(self.vlan),
            watched: present.is_watched(self.watched),
            faulty: self.is_faulty(present),
            partial: self.kept < cuts,
            counts: Counts::new(&self.packets, self.events(), fct, fet, ack_latency),
            peak_goodput_bps: self.peak_goodput_bps(),
        }
    }

    pub fn detail(&self, hosts: &HostPair, present: Present, usual: &Usual) -> PairDetail {
        let mut buckets = self.sketch.buckets();
        let by_op = [Op::Send, Op::Write, Op::Read].map(|op| {
            let mut series = |first: usize| take(&mut buckets[first + op as usize]);
            let OpTotals { fct, fet_sum, .. } = self.op(op);
            let fet = Summary { sum: fet_sum, min: 0, max: u64::MAX };
            (op, Distribution::new(series(FCT), fct), Distribution::new(series(FET), fet))
        });
        PairDetail {
            hosts: *hosts,
            generation: self.generation,
            watched: present.is_watched(self.watched),
            faulty: self.is_faulty(present),
            standing: self.standing(false, present, usual),
            packets: self.packets,
            events: self.events(),
            peak_goodput_bps: self.peak_goodput_bps(),
            by_op,
            ack_latency: Distribution::new(take(&mut buckets[ACK_LATENCY]), self.ack_latency),
        }
    }
}

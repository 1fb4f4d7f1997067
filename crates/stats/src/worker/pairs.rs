//! Each host pair's delta, at the number that the tracker gives the pair.

use std::mem::{offset_of, take};

use rocetap_track::{HostPair, Memory, Message, Op, Outcome, Traffic, prefetch, reserved};

use super::containers::{Chain, Changed, Sketches, lengthen};
use super::qps::Listed;
use super::totals::Measures;
use crate::Losses;
use crate::handoff::pair_series::{ACK_LATENCY, FCT, FET};
use crate::handoff::{OpDelta, PairDelta, ROW_WEIGHT, Rows};

const MAX_DISPLACED: usize = 1 << 15;
/// The first of `Pairs::other_ops` is never used.
const NONE: u32 = 0;

/// A message touches all but the first cache line, and the tracker's packet counts the first two and the last.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub(super) struct Slot {
    delta: PairDelta,
    /// Most pairs use one op, and pay for no more.
    first: OpDelta,
    first_op: Option<Op>,
    is_changed: bool,
    /// It has lost packets lately.
    pub is_lossy: bool,
    other_ops: u32,
    sketch: Chain,
    pub listed: Listed,
    /// Where the rows of its two hosts were last found, as senders and as receivers.
    pub sender_hints: [[u32; 2]; 2],
    /// Until this second of packet time, its findings need its packet counts without delay.
    faulty_until: u32,
    /// A message with this class and MTU, and fewer than so many bytes, shows nothing new. Reads have the second size.
    known: ([u8; 2], [u32; 2]),
}

impl Slot {
    #[inline(always)]
    pub fn is_faulty(&self, now_ns: u64) -> bool {
        self.faulty_until != 0 && self.faulty_until.wrapping_sub(second(now_ns)) <= 2 * FAULTY_SECONDS
    }

    #[inline(always)]
    pub fn watch(&mut self, watch_list: u32) {
        self.delta.watched = watch_list;
    }

    #[inline(never)]
    fn note_markings(&mut self, message: &Message) {
        const LARGEST_MTU: u32 = 4096;
        self.delta.markings.note(message);
        let mtu = if message.mtu_log2 == 0 { LARGEST_MTU } else { 1 << message.mtu_log2 };
        let arrived =
            if message.is_answered && message.outcome == Outcome::Complete { message.bytes } else { 0 };
        let way = usize::from(message.op == Op::Read);
        let largest = &mut self.delta.largest_packet[way];
        *largest = (*largest).max(arrived.min(mtu) as u16);
        if self.known.0 != [message.traffic_class, message.mtu_log2] {
            self.known = ([message.traffic_class, message.mtu_log2], [0; 2]);
        }
        self.known.1[way] = if arrived >= mtu { u32::MAX } else { arrived + 1 };
    }

    /// `None` unless all of it found room.
    #[inline(always)]
    fn message(
        &mut self,
        message: &Message,
        measures: &Measures,
        other_ops: &mut OtherOps,
        sketches: &mut Sketches,
    ) -> Option<()> {
        if self.known.0 != [message.traffic_class, message.mtu_log2]
            || message.bytes >= self.known.1[usize::from(message.op == Op::Read)]
        {
            std::hint::cold_path();
            self.note_markings(message);
        }
        let mut totals = match measures.outcome {
            Outcome::Complete if self.first_op == Some(message.op) => Some(&mut self.first),
            Outcome::Complete if self.first_op.is_none() => {
                self.first_op = Some(message.op);
                Some(&mut self.first)
            }
            Outcome::Complete => Some(other_ops.row(&mut self.other_ops, message.op)?),
            outcome => {
                self.delta.incomplete_messages += u32::from(outcome == Outcome::Incomplete);
                None
            }
        };
        if let Some(totals) = &mut totals {
            totals.messages += 1;
            totals.bytes += u64::from(message.bytes);
        }
        let mut log = sketches.log(&mut self.sketch, if measures.fct.is_some() { 3 } else { 1 })?;
        if let (Some(totals), Some(fct)) = (totals, measures.fct) {
            totals.fct.record(fct.value);
            log.push(FCT + message.op as usize, fct.bucket);
            if let Some(fet) = measures.fet {
                self.delta.timed_messages = self.delta.timed_messages.wrapping_add(1);
                totals.fet_sum += u128::from(fet.value);
                log.push(FET + message.op as usize, fet.bucket);
            }
        }
        if let Some(ack_latency) = measures.ack_latency {
            self.delta.ack_latency.record(ack_latency.value);
            log.push(ACK_LATENCY, ack_latency.bucket);
        }
        Some(())
    }
}

/// A little longer than a finding waits for more evidence.
const FAULTY_SECONDS: u32 = 70;

/// Near enough.
#[inline(always)]
fn second(time_ns: u64) -> u32 {
    (time_ns >> 30) as u32
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct OtherOp {
    delta: OpDelta,
    next: u32,
    op: Op,
}

/// Lists of the ops after a pair's first.
struct OtherOps {
    rows: Vec<OtherOp>,
    free: u32,
    used: usize,
    capacity: usize,
    memory: Memory,
}

impl OtherOps {
    #[inline(never)]
    fn row(&mut self, first: &mut u32, op: Op) -> Option<&mut OpDelta> {
        let mut place = *first;
        while place != NONE && self.rows[place as usize].op != op {
            place = self.rows[place as usize].next;
        }
        if place == NONE {
            place = self.allocate(OtherOp { delta: OpDelta::default(), next: *first, op })?;
            *first = place;
        }
        Some(&mut self.rows[place as usize].delta)
    }

    fn allocate(&mut self, row: OtherOp) -> Option<u32> {
        if self.used >= self.capacity && self.memory == Memory::Fixed {
            return None;
        }
        self.used += 1;
        if self.free == NONE {
            self.rows.push(row);
            return Some(self.rows.len() as u32 - 1);
        }
        let place = self.free;
        self.free = std::mem::replace(&mut self.rows[place as usize], row).next;
        Some(place)
    }

    fn pop(&mut self, first: &mut u32) -> Option<(Op, OpDelta)> {
        let place = Some(*first).filter(|&place| place != NONE)?;
        let row = &mut self.rows[place as usize];
        *first = std::mem::replace(&mut row.next, std::mem::replace(&mut self.free, place));
        self.used -= 1;
        Some((row.op, row.delta))
    }
}

pub(super) struct Pairs {
    slots: Vec<Slot>,
    capacity: usize,
    changed: Changed,
    /// The changed pairs that are faulty or watched, which go first.
    urgent: Changed,
    /// Deltas whose number the tracker gave to another pair before they were handed over.
    displaced: Vec<Slot>,
    other_ops: OtherOps,
    /// How often a pair has been given a slot.
    seated: u32,
    memory: Memory,
}

impl Pairs {
    /// For pair numbers below `capacity`.
    pub fn new(capacity: usize, memory: Memory) -> Self {
        let other_ops = capacity / 4 + (1 << 15);
        let mut rows = reserved(other_ops + 1, memory);
        rows.push(OtherOp { delta: OpDelta::default(), next: NONE, op: Op::Send });
        Self {
            slots: reserved(capacity, memory),
            capacity,
            changed: Changed::new(capacity, memory),
            urgent: Changed::new(capacity, memory),
            displaced: reserved(MAX_DISPLACED, memory),
            other_ops: OtherOps { rows, free: NONE, used: 0, capacity: other_ops, memory },
            seated: 0,
            memory,
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty() || !self.displaced.is_empty()
    }

    /// Whether pairs should be handed over ahead of their time.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.displaced.len() > MAX_DISPLACED / 8 || self.other_ops.used > self.other_ops.capacity / 4 * 3
    }

    /// Starts to load what a message uses.
    #[inline(always)]
    pub fn prefetch(&self, number: u32) {
        let slot = self.slots.as_ptr().wrapping_add(number as usize);
        let used = offset_of!(PairDelta, hosts)..size_of::<Slot>();
        used.step_by(64).for_each(|offset| prefetch(slot.wrapping_byte_add(offset)));
    }

    /// Starts to load what the slot leads to, and gives its QPs. It may still be another pair's.
    #[inline(always)]
    pub fn peek(&self, message: &Message, sketches: &Sketches) -> Option<&Listed> {
        let slot = self.slots.get(message.pair_number as usize)?;
        sketches.prefetch(&slot.sketch);
        if slot.other_ops != NONE {
            prefetch(self.other_ops.rows.as_ptr().wrapping_add(slot.other_ops as usize));
        }
        Some(&slot.listed)
    }

    /// Gives the pair its slot, notes it as changed and says where it is. `None` if another pair's delta is in
    /// the way and has nowhere to go.
    #[inline(always)]
    pub fn claim(&mut self, number: u32, hosts: &HostPair) -> Option<usize> {
        match self.slots.get(number as usize) {
            Some(slot) if slot.is_changed && slot.delta.hosts == *hosts => Some(number as usize),
            _ => self.claim_anew(number, hosts),
        }
    }

    #[inline(never)]
    fn claim_anew(&mut self, number: u32, hosts: &HostPair) -> Option<usize> {
        let place =
            if (number as usize) < self.capacity { number as usize } else { number as usize % self.capacity };
        if place >= self.slots.len() {
            lengthen(&mut self.slots, place + 1, self.capacity);
        }
        let slot = &mut self.slots[place];
        if slot.delta.hosts != *hosts || slot.listed.is_unused() {
            if slot.is_changed {
                if self.displaced.len() >= MAX_DISPLACED && self.memory == Memory::Fixed {
                    return None;
                }
                self.displaced.push(*slot);
            }
            *slot = Slot::default();
            self.seated = self.seated.wrapping_add(1).max(1);
            (slot.delta.hosts, slot.listed) = (*hosts, Listed::new(self.seated));
        }
        slot.is_changed = true;
        self.changed.insert(place);
        Some(place)
    }

    #[inline(always)]
    pub fn slot(&mut self, place: usize) -> &mut Slot {
        &mut self.slots[place]
    }

    /// The QPs of a pair that still has its number.
    pub fn listed(&mut self, number: u32, hosts: &HostPair) -> Option<&mut Listed> {
        self.slots
            .get_mut(number as usize)
            .filter(|slot| slot.delta.hosts == *hosts)
            .map(|slot| &mut slot.listed)
    }

    /// Gives the pair's slot, if it can have one. A failed message counts among the faults instead.
    #[inline(always)]
    pub fn message(
        &mut self,
        message: &Message,
        measures: &Measures,
        sketches: &mut Sketches,
        losses: &mut Losses,
    ) -> Option<&mut Slot> {
        let slot = self.claim(message.pair_number, &message.hosts).map(|place| &mut self.slots[place]);
        let Some(slot) = slot else {
            losses.dropped_samples += 1;
            return None;
        };
        if slot.message(message, measures, &mut self.other_ops, sketches).is_none() {
            std::hint::cold_path();
            losses.dropped_samples += 1;
        }
        Some(slot)
    }

    #[inline]
    pub fn traffic(&mut self, place: usize, traffic: &Traffic) {
        let slot = &mut self.slots[place];
        slot.delta.packets += &traffic.counts;
        slot.delta.vlan = traffic.vlan;
        slot.delta.markings.priorities |= traffic.priorities;
        slot.delta.peak_bytes_per_ms = slot.delta.peak_bytes_per_ms.max(traffic.peak_bytes_per_ms);
        if slot.is_faulty(traffic.end_ns) || slot.delta.watched != 0 {
            self.urgent.insert(place);
        }
    }

    /// A loss rate needs the packets of both directions, so both are handed over first from now on.
    pub fn fault(&mut self, place: usize, now_ns: u64) {
        let hosts = self.slots[place].delta.hosts;
        let opposite = (hosts.src != hosts.dst).then(|| self.claim(place as u32 ^ 1, &hosts.reversed()));
        for place in opposite.flatten().into_iter().chain([place]) {
            let slot = &mut self.slots[place];
            slot.is_lossy &= slot.is_faulty(now_ns);
            slot.faulty_until = second(now_ns).wrapping_add(FAULTY_SECONDS);
            self.urgent.insert(place);
        }
    }

    /// Moves one delta to `rows`, and gives its weight.
    pub fn hand_over_one(
        &mut self,
        urgent_first: bool,
        rows: &mut Rows,
        sketches: &mut Sketches,
    ) -> Option<usize> {
        let mut displaced = self.displaced.pop();
        let slot = match &mut displaced {
            Some(slot) => slot,
            None => {
                let place =
                    urgent_first.then(|| self.urgent.pop()).flatten().or_else(|| self.changed.pop())?;
                self.urgent.remove(place);
                self.changed.remove(place);
                if let Some(next) = self.slots.get(place + 4) {
                    sketches.prefetch(&next.sketch);
                }
                &mut self.slots[place]
            }
        };
        (slot.is_changed, slot.known) = Default::default();
        let earlier_ops = rows.ops.len();
        rows.ops.extend(slot.first_op.take().map(|op| (op, take(&mut slot.first))));
        rows.ops.extend(std::iter::from_fn(|| self.other_ops.pop(&mut slot.other_ops)));
        let sketch = sketches.hand_over(&mut slot.sketch, &mut rows.pair_sketches);
        let ops = (rows.ops.len() - earlier_ops) as u8;
        // A slot can be claimed for a fault alone, which crosses among the symptoms.
        if ops > 0 || sketch.weight() > ROW_WEIGHT || !slot.delta.is_empty() {
            rows.pairs.push((slot.delta, ops, sketch));
        }
        slot.delta = PairDelta { hosts: slot.delta.hosts, ..PairDelta::default() };
        Some(sketch.weight())
    }
}

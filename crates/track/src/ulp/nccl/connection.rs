//! One NCCL connection: its open clear-to-sends, the data that answers them, and the time between.

use arrayvec::ArrayVec;
use rocetap_wire::ulp::nccl::ClearToSend;
use rocetap_wire::{Psn, Reth};

use super::{NcclSums, Spell};
use crate::table::{Flow, HostPairId, Id};

/// NCCL's buffer has so many steps, so no more are open.
const STEPS: usize = 8;
/// Without an address to match, so many clear-to-sends in step and so many answers show that it is NCCL.
const SURE_STEPS: u8 = 3;
const SURE_ANSWERS: u64 = 2;
/// More than the clear-to-sends from before the tap was looking can explain.
const SPLIT_SURPLUS: u8 = 4 * (STEPS as u8 + 1);

/// A clear-to-send that no data has answered.
#[derive(Clone, Copy)]
struct Open {
    time_ns: u64,
    /// 0 where the capture does not show them.
    address: u64,
    key: u32,
    psn: u16,
    is_grouped: bool,
    /// Only a gap in the PSNs shows it.
    is_missed: bool,
}

/// The first packet of a write to the receiver.
pub struct Write {
    pub flow: Id,
    pub reth: Reth,
    pub psn: Psn,
    pub time_ns: u64,
    pub may_be_signal: bool,
}

pub struct Connection {
    /// That of the clear-to-sends.
    pub flow: Id,
    pub host_pair: HostPairId,
    pub is_confirmed: bool,
    /// The flow of the data's first QP, once an address and a key have shown which that is.
    pub partner: Option<Id>,
    /// Of the latest data.
    pub data_flow: Option<Id>,
    /// Those that have yet to be counted.
    pub clear_to_sends: u32,
    pub cleared_ns: u64,
    pub sent_ns: u64,
    pub most_open: u8,
    /// Of the longest ACK latency since the last report.
    pub latency_log2: u8,
    /// The first PSN and the length of the latest write.
    written: (Psn, u32),
    /// `Some(None)` once it has varied.
    rank: Option<Option<u32>>,
    /// Of the latest clear-to-send.
    slot: u64,
    psn: Psn,
    element_len: Option<u16>,
    steps: u8,
    pub shows_addresses: bool,
    /// Of the receiver's buffer, or 0.
    key: u32,
    /// The flow that answered last, and the PSN of what it answered.
    answered: Option<(Id, u16)>,
    /// Where no address is in view: it rises with writes that find nothing open, which show split transfers.
    surplus: u8,
    /// A group's writes are under way.
    is_in_group: bool,
    is_doubtful: bool,
    spell: Spell,
    open: ArrayVec<Open, STEPS>,
}

impl Connection {
    pub fn new(flow: Id, host_pair: HostPairId, first: &ClearToSend, psn: Psn, time_ns: u64) -> Self {
        let mut connection = Self {
            flow,
            host_pair,
            is_confirmed: false,
            partner: None,
            data_flow: None,
            clear_to_sends: 0,
            cleared_ns: 0,
            sent_ns: 0,
            most_open: 0,
            latency_log2: 0,
            written: (psn, 0),
            rank: None,
            slot: first.slot,
            psn,
            element_len: first.element_len,
            steps: 0,
            shows_addresses: first.address.is_some(),
            key: 0,
            answered: None,
            surplus: 0,
            is_in_group: false,
            is_doubtful: false,
            spell: Spell::default(),
            open: ArrayVec::new(),
        };
        connection.announce(first, psn, time_ns);
        connection
    }

    pub fn rank(&self) -> Option<u32> {
        self.rank.flatten()
    }

    /// How many clear-to-sends are open, and since when no data has come for them.
    pub fn waiting(&self) -> Option<(u8, u64)> {
        Some((self.open.len() as u8, self.open.first()?.time_ns.max(self.spell.end_ns)))
    }

    /// Takes a later clear-to-send, unless it is out of step with the FIFO.
    #[inline]
    pub fn clear(&mut self, cts: &ClearToSend, psn: Psn, time_ns: u64) -> Option<()> {
        let steps = psn.since(self.psn);
        self.element_len = Some(cts.follows(self.slot, steps)?);
        self.steps = self.steps.saturating_add(1);
        if steps != 1 || !self.shows_addresses {
            std::hint::cold_path();
            self.is_doubtful |= steps != 1;
            if !self.shows_addresses && self.count_blindly(steps, time_ns).is_none() {
                return Some(());
            }
        }
        if steps > 0 {
            (self.slot, self.psn) = (cts.slot, psn);
        }
        self.announce(cts, psn, time_ns);
        Some(())
    }

    /// Keeps the count of open ones true where only their order matches them. `None` for one that is counted already.
    fn count_blindly(&mut self, steps: i32, time_ns: u64) -> Option<()> {
        // A receiver that announces more after a break has had what it announced before, seen or not.
        if steps > 0 && time_ns.saturating_sub(self.cleared_ns.max(self.spell.end_ns)) >= Spell::BREAK_NS {
            let sent_ns = self.sent_ns;
            self.open.retain(|open| open.time_ns > sent_ns);
        }
        let missed = Open { time_ns, address: 0, key: 0, psn: 0, is_grouped: false, is_missed: true };
        (1..steps.min(STEPS as i32)).for_each(|_| self.push(missed));
        (steps > 0).then_some(())
    }

    #[inline(always)]
    fn announce(&mut self, cts: &ClearToSend, psn: Psn, time_ns: u64) {
        if cts.rank.is_some() && self.rank != Some(cts.rank) {
            self.rank = Some(cts.rank.filter(|_| self.rank.is_none()));
        }
        self.key = cts.key.unwrap_or(self.key);
        (self.cleared_ns, self.clear_to_sends) = (time_ns, self.clear_to_sends.saturating_add(1));
        self.push(Open {
            time_ns,
            address: cts.address.unwrap_or(0),
            key: cts.key.unwrap_or(0),
            psn: psn.get() as u16,
            is_grouped: cts.is_grouped(self.element_len),
            is_missed: false,
        });
    }

    #[inline(always)]
    fn push(&mut self, open: Open) {
        if self.open.is_full() {
            self.open.remove(0);
        }
        self.open.push(open);
        self.most_open = self.most_open.max(self.open.len() as u8);
    }

    /// The place of the oldest open clear-to-send that names this memory.
    #[inline(always)]
    pub fn place_of(&self, reth: &Reth) -> Option<usize> {
        let names = |open: &Open| open.address == reth.address && (open.key == reth.key || open.key == 0);
        self.open.iter().position(names).filter(|_| self.shows_addresses)
    }

    /// Whether the flow of the latest data has gone on with a write whose first packet was not seen. One packet more
    /// can be the signal.
    pub fn has_missed_write(&self, flow: &Flow) -> bool {
        let (psn, len) = self.written;
        let packets = flow.mtu().map_or(1, |mtu| len.div_ceil(mtu.into()).max(1));
        flow.acked >= flow.next && flow.next.psn().since(psn.plus(packets)) > 1
    }

    pub fn has_key(&self, key: u32) -> bool {
        self.key == key
    }

    /// The data has gone on until then.
    #[inline(always)]
    pub fn extend(&mut self, end_ns: u64) {
        if end_ns > self.spell.end_ns && self.spell.end_ns > 0 {
            self.spell.sums.transfer_ns += end_ns - self.spell.end_ns;
            self.spell.end_ns = end_ns;
        }
    }

    /// A clear-to-send has been sent again.
    pub fn doubt(&mut self) {
        self.is_doubtful = true;
    }

    /// Takes a write that names the open clear-to-send at `place`. Gives the spell that it ends.
    #[inline(always)]
    pub fn answer(&mut self, place: usize, write: &Write) -> Option<Spell> {
        let open = self.open[place];
        let follows_own = self.answered == Some((write.flow, open.psn.wrapping_sub(1)));
        // Each QP of an empty transfer names the same address, and whole transfers take turns among QPs.
        if write.reth.len > 0
            && (follows_own || self.steps < STEPS as u8 && open.psn == 0 && write.psn.get() == 0)
        {
            self.partner = Some(write.flow);
        }
        self.answered = Some((write.flow, open.psn));
        self.key = write.reth.key;
        self.is_confirmed |= self.element_len.is_some();
        // The data of those before it has been missed, or is on its way over another QP.
        self.open.drain(..=place);
        self.is_in_group = open.is_grouped;
        self.transfer(write, Some(open.time_ns), 1 + place as u64)
    }

    /// Takes a write that names no open clear-to-send, on the first QP or with the buffer's key.
    pub fn take_other(&mut self, write: &Write, is_first_qp: bool) -> Option<Spell> {
        if write.may_be_signal && std::mem::take(&mut self.is_in_group) {
            return None;
        }
        if self.shows_addresses || self.is_in_group || self.surplus >= SPLIT_SURPLUS && !is_first_qp {
            let is_next = write.time_ns.saturating_sub(self.spell.end_ns) >= Spell::BREAK_NS;
            let cleared_ns = self.open.first().map(|open| open.time_ns).filter(|_| is_next);
            self.is_doubtful |= is_next && cleared_ns.is_none();
            return self.transfer(write, cleared_ns, 0);
        }
        if self.data_flow.is_none() && write.psn.get() > 0 {
            // Their data may have gone by before the QPs were paired.
            self.open.clear();
        }
        self.key = write.reth.key;
        let Some(open) = self.open.pop_at(0) else {
            self.surplus = self
                .surplus
                .saturating_add(4 * u8::from(self.data_flow.is_some_and(|flow| flow != write.flow)));
            self.is_doubtful |= write.time_ns.saturating_sub(self.spell.end_ns) >= Spell::BREAK_NS;
            return self.transfer(write, None, 0);
        };
        self.surplus -= u8::from((1..SPLIT_SURPLUS).contains(&self.surplus));
        self.is_doubtful |= open.is_missed;
        self.is_in_group = open.is_grouped;
        let ended = self.transfer(write, Some(open.time_ns), 1);
        self.is_confirmed |= self.steps >= SURE_STEPS && self.spell.sums.transfers >= SURE_ANSWERS;
        ended
    }

    #[inline(always)]
    fn transfer(&mut self, write: &Write, cleared_ns: Option<u64>, transfers: u64) -> Option<Spell> {
        let (end_ns, time_ns) = (self.spell.end_ns, write.time_ns.max(self.spell.end_ns));
        let ready_ns = cleared_ns.map_or(time_ns, |ns| ns.clamp(end_ns, time_ns));
        let mut ended = None;
        if time_ns - end_ns >= Spell::BREAK_NS {
            ended = self.take_spell();
            let is_doubtful = self.is_doubtful;
            self.spell =
                Spell { after_ns: end_ns, start_ns: ready_ns, data_ns: time_ns, is_doubtful, ..self.spell };
            self.spell.sums.sender_wait_ns += time_ns - ready_ns;
        } else if cleared_ns.is_some() {
            self.spell.sums.receiver_wait_ns += ready_ns - end_ns;
            self.spell.sums.sender_wait_ns += time_ns - ready_ns;
        } else {
            self.spell.sums.transfer_ns += time_ns - end_ns;
        }
        let sums = &mut self.spell.sums;
        (sums.transfers, sums.bytes) = (sums.transfers + transfers, sums.bytes + u64::from(write.reth.len));
        sums.longest_wait_ns =
            sums.longest_wait_ns.max(time_ns.saturating_sub(cleared_ns.unwrap_or(time_ns)));
        (self.spell.end_ns, self.sent_ns, self.data_flow) = (time_ns, time_ns, Some(write.flow));
        (self.written, self.is_doubtful) = ((write.psn, write.reth.len), false);
        ended
    }

    /// What has not been reported of the spell, which goes on from there. Until the connection is known to be
    /// NCCL's, its sums are carried over.
    #[inline(always)]
    pub fn take_spell(&mut self) -> Option<Spell> {
        let spell =
            Some(self.spell).filter(|spell| self.is_confirmed && spell.sums != NcclSums::default())?;
        let end_ns = spell.end_ns;
        self.spell =
            Spell { after_ns: end_ns, start_ns: end_ns, data_ns: end_ns, end_ns, ..Spell::default() };
        Some(spell)
    }
}

//! The QPs that are worth listing: the watched, the faulty, and a few of every pair.
//!
//! Each of the three has its own share of the table, so that none crowds out another. A pair carries a
//! filter of its listed QPs, so a message of any other QP costs one test and no lookup.

use rocetap_track::{Incident, Memory, Message, Outcome, Qpn, TracedPacket};

use super::containers::Standing;
use super::pairs::Pairs;
use super::totals::Measures;
use crate::handoff::{QpKey, Rows};
use crate::index::PairKey;
use crate::tables::{MAX_TRACES, Present, Qp, Reason};
use crate::{Config, Losses};

/// Healthy QPs are all listed up to this many, and from then on only a few per pair.
const ALL_HEALTHY: usize = 1024;
const HEALTHY_PER_PAIR: u16 = 4;
pub(super) const NO_GUESS: usize = usize::MAX;

/// Which QPs of a pair may be in the table.
#[derive(Clone, Copy, Default)]
pub(super) struct Listed {
    /// The first few, each as [`Listed::tag`] above its place.
    first: [u32; HEALTHY_PER_PAIR as usize],
    /// One bit for each of the others.
    filter: u32,
    healthy: u16,
    /// Tells its pair's rows from all others, at less cost than their keys. Never 0 once it has a pair.
    owner: u32,
}

impl Listed {
    const PLACES: u32 = 1 << 17;

    pub fn new(owner: u32) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn is_unused(&self) -> bool {
        self.owner == 0
    }

    /// Never 0, which stands for a free entry of `first`.
    #[inline(always)]
    fn tag(qpn: Qpn) -> u32 {
        (qpn.get().wrapping_mul(0x9e37_79b9) / Self::PLACES) | 1
    }

    /// Two QPs can share a tag, so this is only a guess.
    #[inline(always)]
    fn place_of(&self, qpn: Qpn) -> Option<usize> {
        // Folded rather than searched: which entry it is cannot be predicted.
        let nearest = self
            .first
            .into_iter()
            .fold(u32::MAX, |nearest, entry| nearest.min(entry ^ (Self::tag(qpn) * Self::PLACES)));
        (nearest < Self::PLACES).then_some(nearest as usize)
    }

    #[inline(always)]
    fn in_filter(&self, qpn: Qpn) -> bool {
        self.filter >> (Self::tag(qpn) / 2 % u32::BITS) & 1 == 1
    }

    fn note(&mut self, qpn: Qpn, place: usize) {
        let entry = Self::tag(qpn) * Self::PLACES + place as u32 % Self::PLACES;
        if !self.first.contains(&entry) {
            let has_tag = self.place_of(qpn).is_some();
            match self.first.iter_mut().find(|entry| **entry == 0 && !has_tag) {
                Some(free) => *free = entry,
                None => self.filter |= 1 << (Self::tag(qpn) / 2 % u32::BITS),
            }
        }
    }

    fn forget(&mut self, qpn: Qpn, reason: Reason) {
        self.healthy = self.healthy.saturating_sub((reason == Reason::Healthy).into());
        // Another QP with its tag would be in the filter.
        self.first
            .iter_mut()
            .filter(|entry| **entry / Self::PLACES == Self::tag(qpn))
            .for_each(|entry| *entry = 0);
    }
}

#[repr(C)]
struct Row {
    /// That of the [`Listed`] that has it.
    owner: u32,
    qp: Qp,
    /// Of the pair whose [`Listed`] has it.
    pair_number: Option<u32>,
    /// If it has a trace, whether that is one of the watched QPs'.
    trace: Option<bool>,
}

pub(super) struct Qps {
    table: Standing<QpKey, Row>,
    /// By [`Reason`].
    counts: [usize; 3],
    limit: usize,
    /// Of faulty and of watched QPs.
    traces: [usize; 2],
}

impl Qps {
    pub fn new(config: &Config, memory: Memory) -> Self {
        let limit = config.limits.qps;
        Self { table: Standing::new(3 * limit, memory, config.seed), counts: [0; 3], limit, traces: [0; 2] }
    }

    pub fn has_changes(&self) -> bool {
        self.table.has_changes()
    }

    #[inline(always)]
    fn has_room(&self, listed: &Listed, reason: Reason) -> bool {
        let count = self.counts[reason as usize];
        count < self.limit
            && (reason != Reason::Healthy || listed.healthy < HEALTHY_PER_PAIR || count < ALL_HEALTHY)
    }

    /// Where the message's QP probably is. Also starts to load it.
    #[inline(always)]
    pub fn guess(&self, listed: &Listed, message: &Message) -> usize {
        let Some(place) = listed.place_of(message.qpn) else { return NO_GUESS };
        self.table.prefetch(place, 4);
        place
    }

    /// The QP's row, if it is listed or can be. `listed` comes with its pair's number.
    fn row(
        &mut self,
        (listed, pair_number): (&mut Listed, Option<u32>),
        key: &QpKey,
        reason: Reason,
        time_ns: u64,
        losses: &mut Losses,
    ) -> Option<(&mut Row, &mut [usize; 2])> {
        let place = match self.table.find(key) {
            Some(place) => place,
            None if self.has_room(listed, reason) => {
                // While healthy QPs of the pair are still taken, none of its messages has been passed over.
                let whole = reason != Reason::Faulty || self.has_room(listed, Reason::Healthy);
                self.counts[reason as usize] += 1;
                listed.healthy += u16::from(reason == Reason::Healthy);
                self.table.insert(
                    key,
                    Row { owner: 0, qp: Qp::new(reason, whole, time_ns), pair_number, trace: None },
                )?
            }
            None => {
                losses.unlisted_qp_events += u64::from(reason != Reason::Healthy);
                return None;
            }
        };
        listed.note(key.1, place);
        let row = self.table.change(place);
        if pair_number.is_some() {
            (row.owner, row.pair_number) = (listed.owner, pair_number);
        }
        row.qp.last_ns = row.qp.last_ns.max(time_ns);
        Some((row, &mut self.traces))
    }

    #[inline(always)]
    pub fn message(
        &mut self,
        listed: &mut Listed,
        (message, measures): (&Message, &Measures),
        guess: usize,
        watch_list: u32,
        losses: &mut Losses,
    ) {
        let is_wanted = |(_, qpn): &QpKey, row: &Row| row.owner == listed.owner && *qpn == message.qpn;
        let row = match self.table.holds(guess, is_wanted) {
            true => Some(self.table.change(guess)),
            false => self.unguessed_row(listed, message, losses),
        };
        if let Some(row) = row {
            row.qp.message(message, measures, watch_list);
        }
    }

    #[inline(never)]
    fn unguessed_row(
        &mut self,
        listed: &mut Listed,
        message: &Message,
        losses: &mut Losses,
    ) -> Option<&mut Row> {
        let reason = match message.outcome {
            _ if message.watched => Reason::Watched,
            Outcome::Failed => Reason::Faulty,
            _ if self.has_room(listed, Reason::Healthy)
                || listed.in_filter(message.qpn)
                || listed.place_of(message.qpn).is_some() =>
            {
                Reason::Healthy
            }
            _ => return None,
        };
        let key = (PairKey(message.hosts), message.qpn);
        Some(self.row((listed, Some(message.pair_number)), &key, reason, message.start_ns, losses)?.0)
    }

    /// Returns whether the QP has a trace, after giving it one if `starts_trace` and there is room.
    pub fn incident(
        &mut self,
        listed: &mut Listed,
        incident: &Incident,
        starts_trace: bool,
        watch_list: u32,
        losses: &mut Losses,
    ) -> bool {
        let Incident { hosts, qpn: Some(qpn), time_ns, watched, pair_number, .. } = *incident else {
            return false;
        };
        let reason = if watched { Reason::Watched } else { Reason::Faulty };
        let found = self.row((listed, Some(pair_number)), &(PairKey(hosts), qpn), reason, time_ns, losses);
        found.is_some_and(|(row, traces)| {
            row.qp.incident(incident, watch_list);
            starts_trace && row.trace(watch_list, traces)
        })
    }

    /// Returns whether the QP has a trace. Only a watched packet can get its QP listed.
    pub fn traced_packet(&mut self, traced: &TracedPacket, watch_list: u32, losses: &mut Losses) -> bool {
        let key = (PairKey(traced.hosts), traced.qpn);
        if !traced.watched {
            let row = self.table.find(&key).map(|place| self.table.get_mut(place));
            return row.is_some_and(|row| row.trace(watch_list, &mut self.traces));
        }
        // Its messages are watched too, so they look it up whatever their pair's filter says.
        let found = self.row((&mut Listed::default(), None), &key, Reason::Watched, traced.time_ns, losses);
        found.is_some_and(|(row, traces)| {
            row.qp.watched = watch_list;
            row.trace(watch_list, traces)
        })
    }

    /// Looks for QPs that are over among a few of the idle ones.
    pub fn expire(&mut self, present: Present, pairs: &mut Pairs) {
        self.table.expire(|key, row| row.expire(key, present, (&mut self.counts, &mut self.traces), pairs));
    }

    /// A busy QP can be over too, once the reason for listing it has passed.
    pub fn hand_over_one(&mut self, rows: &mut Rows, present: Present, pairs: &mut Pairs) -> Option<()> {
        self.table.hand_over_one(|key, row| {
            rows.qps.push((*key, row.qp.take()));
            ((), row.expire(key, present, (&mut self.counts, &mut self.traces), pairs))
        })
    }
}

impl Row {
    /// Frees the shares that it no longer has a reason to take. Returns whether it is over.
    fn expire(
        &mut self,
        (PairKey(hosts), qpn): &QpKey,
        present: Present,
        (counts, traces): (&mut [usize; 3], &mut [usize; 2]),
        pairs: &mut Pairs,
    ) -> bool {
        let is_over = self.qp.is_over(present);
        if let Some(is_watched) = self.trace.take_if(|_| is_over || !self.qp.is_of_note(present)) {
            traces[usize::from(is_watched)] -= 1;
        }
        if is_over {
            counts[self.qp.reason as usize] -= 1;
            if let Some(listed) = self.pair_number.and_then(|number| pairs.listed(number, hosts)) {
                listed.forget(*qpn, self.qp.reason);
            }
        }
        is_over
    }

    fn trace(&mut self, watch_list: u32, traces: &mut [usize; 2]) -> bool {
        let is_watched = self.qp.watched == watch_list;
        if self.trace.is_none() && traces[usize::from(is_watched)] < MAX_TRACES {
            traces[usize::from(is_watched)] += 1;
            self.trace = Some(is_watched);
        }
        self.trace.is_some()
    }
}

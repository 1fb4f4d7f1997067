//! The QPs that are worth listing: the watched, the faulty, and a few of every pair.
//!
//! Each of the three has its own share of the table, so that none crowds out another. A pair carries a
//! filter of its listed QPs, so a message of any other QP costs one test and no lookup.

use std::collections::VecDeque;

use rocetap_track::{HostPair, Incident, IncidentKind, Message, Outcome, PacketKind, Qpn, TracedPacket};

use crate::pairs::Pairs;
use crate::qp::{Qp, Reason};
use crate::query::Ranking;
use crate::table::{NO_GUESS, PairKey, Sweep, Table, find, guess, prefetch_entry, table};
use crate::{Config, Mark, MarkKind, Page, QpRow, Query};

/// Healthy QPs are all listed up to this many, and from then on only a few per pair.
const ALL_HEALTHY: usize = 1024;
const HEALTHY_PER_PAIR: u32 = 4;
const TRACE_MARKS: usize = 1024;
/// Each for watched and for faulty QPs.
const TRACES: usize = 256;

/// Which QPs of a pair may be in the table.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listed {
    /// The first few, each as [`Listed::tag`] above its place. Places move, so they are only guesses.
    first: [u32; HEALTHY_PER_PAIR as usize],
    /// One bit for each of the others.
    filter: u32,
    healthy: u32,
}

impl Listed {
    const PLACES: u32 = 1 << 17;

    /// Never 0, which marks a free entry of `first`.
    #[inline]
    fn tag(qpn: Qpn) -> u32 {
        (qpn.get().wrapping_mul(0x9e37_79b9) / Self::PLACES).max(1)
    }

    #[inline]
    fn place_of(&self, qpn: Qpn) -> Option<usize> {
        // Folded rather than searched: which entry it is cannot be predicted.
        let pick = |entry: u32| if entry / Self::PLACES == Self::tag(qpn) { entry } else { 0 };
        let found = self.first.into_iter().fold(0, |found, entry| found | pick(entry));
        (found != 0).then_some((found % Self::PLACES) as usize)
    }

    #[inline]
    fn in_filter(&self, qpn: Qpn) -> bool {
        self.filter >> (Self::tag(qpn) % u32::BITS) & 1 == 1
    }

    fn note(&mut self, qpn: Qpn, place: usize) {
        match self.first.iter_mut().find(|entry| **entry == 0 || **entry / Self::PLACES == Self::tag(qpn)) {
            Some(entry) => *entry = Self::tag(qpn) * Self::PLACES + place as u32 % Self::PLACES,
            None => self.filter |= 1 << (Self::tag(qpn) % u32::BITS),
        }
    }
}

pub(crate) struct Qps {
    table: Table<(PairKey, Qpn), Qp>,
    /// By [`Reason`].
    counts: [usize; 3],
    limit: usize,
    /// Of faulty and of watched QPs.
    traces: [usize; 2],
    sweep: Sweep,
    pub unlisted: u64,
}

impl Qps {
    pub fn new(config: &Config) -> Self {
        let (table, limit) = (table(config.seed), config.limits.qps);
        Self { table, counts: [0; 3], limit, traces: [0; 2], sweep: Sweep::default(), unlisted: 0 }
    }

    #[inline]
    fn has_room(&self, listed: &Listed, reason: Reason) -> bool {
        let count = self.counts[reason as usize];
        count < self.limit
            && (reason != Reason::Healthy || listed.healthy < HEALTHY_PER_PAIR || count < ALL_HEALTHY)
    }

    /// Also starts to load the QP.
    #[inline(always)]
    pub fn guess(&self, listed: &Listed, hosts: &HostPair, qpn: Qpn) -> usize {
        let place = match listed.place_of(qpn) {
            Some(place) => place,
            None if listed.in_filter(qpn) => guess(&self.table, &(PairKey(*hosts), qpn)),
            None => return NO_GUESS,
        };
        prefetch_entry(&self.table, place, Qp::USED_BY_MESSAGES)
    }

    /// The QP's place, if it is listed or can be.
    fn place(
        &mut self,
        listed: &mut Listed,
        key: (PairKey, Qpn),
        guess: usize,
        reason: Reason,
        time_ns: u64,
    ) -> Option<usize> {
        let place = match find(&self.table, &key, guess) {
            Some(place) => place,
            None if self.has_room(listed, reason) => {
                // While healthy QPs of the pair are still taken, none of its messages has been passed over.
                let whole = reason != Reason::Faulty || self.has_room(listed, Reason::Healthy);
                self.counts[reason as usize] += 1;
                listed.healthy += u32::from(reason == Reason::Healthy);
                self.table.insert_full(key, Qp::new(reason, whole, time_ns)).0
            }
            None => {
                self.unlisted += u64::from(reason != Reason::Healthy);
                return None;
            }
        };
        listed.note(key.1, place);
        let qp = &mut self.table[place];
        qp.watched |= reason == Reason::Watched;
        qp.last_ns = qp.last_ns.max(time_ns);
        Some(place)
    }

    #[inline(always)]
    pub fn message(&mut self, listed: &mut Listed, message: &Message, guess: usize) {
        if let Some((key, qp)) = self.table.get_index_mut(guess)
            && *key == (PairKey(message.hosts), message.qpn)
        {
            return qp.message(message);
        }
        let reason = match message.outcome {
            _ if message.watched => Reason::Watched,
            Outcome::Failed => Reason::Faulty,
            _ if listed.place_of(message.qpn).is_some()
                || listed.in_filter(message.qpn)
                || self.has_room(listed, Reason::Healthy) =>
            {
                Reason::Healthy
            }
            _ => return,
        };
        if let Some(place) =
            self.place(listed, (PairKey(message.hosts), message.qpn), guess, reason, message.start_ns)
        {
            self.table[place].message(message);
        }
    }

    pub fn incident(&mut self, listed: &mut Listed, incident: &Incident, guess: usize) {
        let Incident { hosts, qpn: Some(qpn), time_ns, watched, .. } = *incident else { return };
        let reason = if watched { Reason::Watched } else { Reason::Faulty };
        let Some(place) = self.place(listed, (PairKey(hosts), qpn), guess, reason, time_ns) else {
            return;
        };
        let qp = &mut self.table[place];
        qp.events.count_incident(incident.kind);
        qp.last_fault_ns = qp.last_fault_ns.max(Some(time_ns));
        qp.udp_port = incident.udp_port.or(qp.udp_port);
        let kind = match incident.kind {
            IncidentKind::Nak { .. } => MarkKind::Nak,
            IncidentKind::Timeout => MarkKind::Timeout,
            _ => return,
        };
        self.mark(place, Mark { time_ns, psn: incident.psn.get(), kind });
    }

    pub fn traced_packet(&mut self, listed: &mut Listed, traced: &TracedPacket, guess: usize) {
        let kind = match traced.kind {
            PacketKind::Data => MarkKind::Data,
            PacketKind::Late => MarkKind::Late,
            PacketKind::Retransmission => MarkKind::Retransmission,
            PacketKind::Ack => MarkKind::Ack,
            // Marked as an incident.
            PacketKind::Nak(_) => return,
        };
        let key = (PairKey(traced.hosts), traced.qpn);
        let place = if traced.watched {
            self.place(listed, key, guess, Reason::Watched, traced.time_ns)
        } else {
            find(&self.table, &key, guess)
        };
        if let Some(place) = place {
            self.mark(place, Mark { time_ns: traced.time_ns, psn: traced.psn.get(), kind });
        }
    }

    fn mark(&mut self, place: usize, mark: Mark) {
        let qp = &mut self.table[place];
        let traces = &mut self.traces[usize::from(qp.watched)];
        if qp.trace.is_none() && *traces < TRACES {
            *traces += 1;
            qp.trace = Some(Box::new((qp.watched, VecDeque::new())));
        }
        if let Some((_, marks)) = qp.trace.as_deref_mut() {
            if marks.len() == TRACE_MARKS {
                marks.pop_front();
            }
            marks.push_back(mark);
        }
    }

    /// Removes idle QPs and stale traces, and QPs whose reason has passed, so that their share is free.
    pub fn expire(&mut self, is_idle: impl Fn(u64) -> bool, pairs: &mut Pairs) {
        let removed = self.sweep.remove(&mut self.table, |qp| {
            let of_note = qp.watched || qp.last_fault_ns.is_some_and(|ns| !is_idle(ns));
            let is_due = is_idle(qp.last_ns) || (!of_note && qp.reason != Reason::Healthy);
            if let Some(trace) = qp.trace.take_if(|_| is_due || !of_note) {
                self.traces[usize::from(trace.0)] -= 1;
            }
            is_due
        });
        for ((key, _), qp) in removed {
            self.counts[qp.reason as usize] -= 1;
            if let (Some(listed), Reason::Healthy) = (pairs.listed(&key), qp.reason) {
                listed.healthy = listed.healthy.saturating_sub(1);
            }
        }
    }

    pub fn forget_watched(&mut self) {
        self.table.values_mut().for_each(|qp| qp.watched = false);
    }

    pub fn page(&self, query: &Query, recent_ns: u64) -> Page<QpRow> {
        let mut ranking = Ranking::new(query);
        for (&(PairKey(hosts), qpn), qp) in &self.table {
            if query.qpn.is_none_or(|wanted| wanted == qpn)
                && query.selects(&hosts, qp.watched, || qp.is_faulty(recent_ns))
            {
                ranking.enter(qp.score(query.by, recent_ns), (hosts, qpn));
            }
        }
        let Page { total, rows } = ranking.page();
        let row = |(hosts, qpn)| self.table[&(PairKey(hosts), qpn)].row(hosts, qpn, recent_ns);
        Page { total, rows: rows.into_iter().map(row).collect() }
    }

    pub fn trace(&self, hosts: &HostPair, qpn: Qpn) -> Vec<Mark> {
        let trace = self.table.get(&(PairKey(*hosts), qpn)).and_then(|qp| qp.trace.as_deref());
        let mut marks: Vec<_> = trace.into_iter().flat_map(|(_, marks)| marks).copied().collect();
        marks.sort_by_key(|mark| mark.time_ns);
        marks
    }
}

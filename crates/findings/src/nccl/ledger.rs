//! What one point has shown of NCCL's connections.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use rocetap_stats::{NcclEvent, PointStats, Span, Symptoms};
use rocetap_track::{Delivery, Followed, HostPair, NcclKey, NcclSums, Qpn, Spell, Standing};

const MAX_CONNECTIONS: usize = 1 << 17;
/// The links of a point share so many spells, within these bounds for each.
const SPELLS: usize = 1 << 19;
const SPELLS_PER_LINK: [usize; 2] = [8, 2048];
/// Data that follows its clear-to-send this soon, beyond the round trip, had been waiting for it.
const AT_ONCE_NS: u64 = 250_000;
/// How long a mirror's fault, or a full table, is held against what a point shows.
const DOUBT_NS: u64 = 120 * rocetap_stats::SECOND_NS;

#[derive(Default)]
pub(crate) struct Connection {
    pub qpn: Qpn,
    pub sums: NcclSums,
    pub standing: Standing,
    end_ns: u64,
    /// Times with nothing open, after which data followed at once. Within a collective, they were the receiver's.
    pub idle: Vec<Span>,
}

impl Connection {
    /// When a clear-to-send or a transfer last began. Retries do not count.
    pub fn active_ns(&self) -> u64 {
        self.standing.cleared_ns.max(self.standing.sent_ns)
    }

    pub fn is_followed(&self) -> bool {
        self.standing.followed == Followed::Still && self.standing.time_ns > 0
    }

    fn stand(&mut self, mut standing: Standing) {
        // A QP that has used up its retries falls silent.
        let (earlier, is_unchanged) =
            (self.standing, standing.cleared_ns.max(standing.sent_ns) == self.active_ns());
        for (now, before) in
            [(&mut standing.data, earlier.data), (&mut standing.clear_to_sends, earlier.clear_to_sends)]
        {
            if is_unchanged && before == Delivery::Retried && *now != Delivery::Acknowledged {
                *now = before;
            }
        }
        let fading_ns = earlier.round_trip_ns - if is_unchanged { 0 } else { earlier.round_trip_ns / 8 };
        self.standing = Standing { round_trip_ns: standing.round_trip_ns.max(fading_ns), ..standing };
    }
}

/// The spells of a link's connections whose transfers meet.
#[derive(Clone, Copy)]
pub(crate) struct LinkSpell {
    pub start_ns: u64,
    /// The last that any of them began to wait, before the data.
    pub cleared_ns: u64,
    pub data_ns: u64,
    pub end_ns: u64,
    pub bytes: u64,
    pub longest_wait_ns: u64,
    pub is_doubtful: bool,
}

impl LinkSpell {
    fn of(&Spell { start_ns, data_ns, end_ns, sums, is_doubtful, .. }: &Spell) -> Self {
        let NcclSums { bytes, longest_wait_ns, .. } = sums;
        Self { start_ns, cleared_ns: start_ns, data_ns, end_ns, bytes, longest_wait_ns, is_doubtful }
    }

    fn absorb(&mut self, later: &Self) {
        (self.start_ns, self.end_ns) = (self.start_ns.min(later.start_ns), self.end_ns.max(later.end_ns));
        if later.cleared_ns < self.data_ns {
            self.cleared_ns = self.cleared_ns.max(later.cleared_ns);
        }
        self.bytes = self.bytes.saturating_add(later.bytes);
        self.longest_wait_ns = self.longest_wait_ns.max(later.longest_wait_ns);
        self.is_doubtful |= later.is_doubtful;
    }
}

/// All that one NIC sends to another.
#[derive(Default)]
pub(crate) struct Link {
    /// By their QPNs.
    pub connections: Vec<Connection>,
    /// By the start of their data.
    pub spells: Vec<LinkSpell>,
    /// Spells are missing before this.
    pub known_since_ns: u64,
    is_untidy: bool,
}

impl Link {
    fn place_of(&self, qpn: Qpn) -> Result<usize, usize> {
        self.connections.binary_search_by_key(&qpn, |connection| connection.qpn)
    }

    fn tidy(&mut self, most: usize) {
        self.spells.sort_by_key(|spell| spell.data_ns);
        self.spells.dedup_by(|later, spell| {
            let meets = later.data_ns < spell.end_ns.saturating_add(Spell::BREAK_NS);
            meets.then(|| spell.absorb(later)).is_some()
        });
        let excess = self.spells.len().saturating_sub(most);
        self.known_since_ns =
            self.spells.drain(..excess).fold(self.known_since_ns, |ns, spell| ns.max(spell.end_ns));
        self.is_untidy = false;
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub links: HashMap<HostPair, Link, RandomState>,
    connections: usize,
    pub now_ns: u64,
    pub last_frame_ns: u64,
    /// When the mirror last lost a packet, and when a connection last found no room.
    gap_ns: Option<u64>,
    crowded_ns: Option<u64>,
    unfollowed: u64,
    pub unattributed: u64,
}

impl Ledger {
    pub fn observe(&mut self, symptoms: &Symptoms, stats: &PointStats) {
        let tally = &stats.totals().tally;
        self.last_frame_ns = tally.span_ns.map_or(0, |(_, end_ns)| end_ns);
        for (key, event) in &symptoms.nccl {
            while self.take(key, event).is_none() && self.admit(key) {}
        }
        if symptoms.capture_gaps.count > 0 {
            self.gap_ns = Some(symptoms.capture_gaps.span.end_ns);
        }
        let unfollowed = tally.frames.unfollowed_clear_to_sends + self.unattributed;
        if std::mem::replace(&mut self.unfollowed, unfollowed) != unfollowed {
            self.crowded_ns = Some(self.now_ns);
        }
    }

    /// `None` if the connection is new.
    #[inline(always)]
    fn take(&mut self, key: &NcclKey, event: &NcclEvent) -> Option<()> {
        let link = self.links.get_mut(&key.hosts)?;
        let place = link.place_of(key.qpn).ok()?;
        let connection = &mut link.connections[place];
        match *event {
            NcclEvent::Standing(standing) => {
                connection.stand(standing);
                self.now_ns = standing.time_ns;
                if standing.followed == Followed::WithGap {
                    link.known_since_ns = standing.time_ns;
                }
            }
            NcclEvent::Spell(spell) => {
                let end_ns = std::mem::replace(&mut connection.end_ns, spell.end_ns);
                if spell.after_ns != end_ns && end_ns > 0 && spell.after_ns > 0 {
                    link.known_since_ns = link.known_since_ns.max(spell.after_ns);
                }
                let at_once_ns =
                    connection.standing.round_trip_ns.saturating_mul(2).saturating_add(AT_ONCE_NS);
                if spell.after_ns > 0
                    && spell.start_ns > spell.after_ns
                    && spell.data_ns - spell.start_ns <= at_once_ns
                {
                    connection.idle.push(Span { start_ns: spell.after_ns, end_ns: spell.start_ns });
                }
                connection.sums.add(&spell.sums);
                link.spells.push(LinkSpell::of(&spell));
                link.is_untidy = true;
            }
        }
        Some(())
    }

    /// Says whether there was room.
    #[cold]
    fn admit(&mut self, key: &NcclKey) -> bool {
        if self.connections >= MAX_CONNECTIONS {
            self.unattributed += 1;
            return false;
        }
        let link = self.links.entry(key.hosts).or_default();
        let (Ok(place) | Err(place)) = link.place_of(key.qpn);
        link.connections.insert(place, Connection { qpn: key.qpn, ..Connection::default() });
        self.connections += 1;
        true
    }

    pub fn connections_of(&self, hosts: HostPair) -> &[Connection] {
        self.links.get(&hosts).map_or(&[], |link| &link.connections)
    }

    pub fn connection_mut(&mut self, key: &NcclKey) -> Option<&mut Connection> {
        let link = self.links.get_mut(&key.hosts)?;
        link.place_of(key.qpn).ok().map(|place| &mut link.connections[place])
    }

    /// Puts the spells in order and within their budget, and forgets the connections that have been idle for long.
    pub fn tidy(&mut self, now_ns: u64, keep_ns: u64) {
        self.links.retain(|_, link| {
            link.connections.retain_mut(|it| {
                // Those of a link that belongs to no job are never settled.
                it.idle.drain(..it.idle.len().saturating_sub(SPELLS_PER_LINK[1]));
                now_ns.abs_diff(it.active_ns().max(it.end_ns)) <= keep_ns
            });
            !link.connections.is_empty()
        });
        self.connections = self.links.values().map(|link| link.connections.len()).sum();
        let most = (SPELLS / self.links.len().max(1)).clamp(SPELLS_PER_LINK[0], SPELLS_PER_LINK[1]);
        self.links.values_mut().filter(|link| link.is_untidy).for_each(|link| link.tidy(most));
    }

    fn is_recent(&self, time_ns: Option<u64>) -> bool {
        time_ns.is_some_and(|ns| self.now_ns.abs_diff(ns) <= DOUBT_NS)
    }

    pub fn has_gaps(&self) -> bool {
        self.is_recent(self.gap_ns)
    }

    /// Whether some connections are not followed, so that a host may have more open than is known.
    pub fn is_crowded(&self) -> bool {
        self.is_recent(self.crowded_ns)
    }
}

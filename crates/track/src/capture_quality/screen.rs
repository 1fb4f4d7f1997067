//! What every packet that has left the fast path is checked for before it is tracked.

use std::io;

use rocetap_wire::{HostPair, Syndrome, Verb, cm};

use super::copies::{Candidate, Copying, Verdict};
use super::directions::Directions;
use super::recent::Recent;
use super::tenants::{Tagging, Tenants, UNTAGGED};
use crate::arrival::Arrival;
use crate::connection::SHORT_IDLE_NS;
use crate::context::{Context, count};
use crate::table::{Flags, HostPairId, Id};
use crate::{Settings, Sink, Tracker};

/// What a survey has found about a direction stands this long.
const SURVEY_HOLDS_NS: u64 = 60_000_000_000;

/// All that is known about how the mirror delivers packets.
pub struct Mirror {
    pub recent: Recent,
    pub directions: Directions,
    pub tenants: Tenants,
    /// How the direction that a survey last found copied is copied.
    pub usual: Option<Copying>,
    /// How late a copy can be: the duplicate window, or as far as a second tap lags.
    reach_ns: u64,
    has_two_taps: bool,
    /// Copies are common, so that every lookup is worth an index that is up to date.
    copies: bool,
    first_ns: Option<u64>,
}

#[derive(PartialEq, Eq)]
pub enum Screened {
    Track,
    Copy,
    /// The packet, and the rest of its burst, must wait for a survey or be given a tenant's key.
    Again,
}

impl Mirror {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            recent: Recent::new(settings.duplicate_window_ns, settings.memory)?,
            directions: Directions::new(settings),
            tenants: Tenants::new(settings),
            reach_ns: settings.duplicate_window_ns,
            has_two_taps: false,
            usual: None,
            copies: false,
            first_ns: None,
        })
    }

    pub fn expect_second_tap(&mut self, lag_ns: u64) {
        (self.reach_ns, self.has_two_taps) = (self.reach_ns.max(lag_ns.saturating_mul(4)), true);
        self.copies = true;
        self.recent.keep_at_least(self.reach_ns);
    }

    pub fn has_two_taps(&self) -> bool {
        self.has_two_taps
    }

    /// The VLAN of a tenant, or the tag that a direction's packets first had.
    pub fn vlan_of(&self, cx: &Context, hosts: &HostPair) -> Option<u16> {
        let first_tag = || Some(self.directions.get(cx, cx.keys.hosts(hosts))?.tagging?.vlan());
        hosts.vni.vlan().or_else(|| self.tenants.any_tag().then(first_tag)?.filter(|&vlan| vlan != UNTAGGED))
    }
}

impl Tracker {
    /// `entry` is the one that the packet is addressed to, if it belongs to a connection.
    #[inline(always)]
    pub(crate) fn screen(
        &mut self,
        host_pair: HostPairId,
        entry: Option<Id>,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Screened {
        let mirror = &mut self.mirror;
        if mirror.tenants.any_tag() || arrival.vlan() != UNTAGGED {
            let (cx, candidate) = (&self.cx, Candidate::new(&self.cx, &self.rc, entry, arrival));
            let is_first = cx.host_pairs[host_pair].last_ns == 0;
            let Mirror { tenants, directions, recent, .. } = mirror;
            let is_new = tenants.finds_new(cx, directions, recent, (arrival, &candidate), is_first);
            if tenants.exist() {
                let tagging = directions.get(cx, arrival.key).and_then(|direction| direction.tagging);
                self.cx.host_pairs[host_pair].shared_vlan =
                    tagging.filter(Tagging::has_tenants).map(|it| it.vlan());
                self.cx.has_tenants = true;
            }
            if is_new {
                return Screened::Again;
            }
        }
        let cx = &self.cx;
        let candidate = Candidate::new(cx, &self.rc, entry, arrival);
        // A second tap can lag by so much that its packets find their flows gone.
        let first_ns = *mirror.first_ns.get_or_insert(arrival.time_ns);
        let may_start_over =
            || cx.host_pairs[host_pair].last_ns == 0 && arrival.time_ns.abs_diff(first_ns) > SHORT_IDLE_NS;
        if !candidate.advances() || mirror.copies || may_start_over() {
            let screened = self.look_for_original(host_pair, entry, arrival, sink);
            if screened != Screened::Track {
                return screened;
            }
        }
        match arrival.packet.opcode().is_reply() || entry.is_none() {
            true if self.precedes_its_cause(entry, arrival) => self.survey_once(arrival),
            _ => Screened::Track,
        }
    }

    #[inline(never)]
    fn look_for_original(
        &mut self,
        host_pair: HostPairId,
        entry: Option<Id>,
        arrival: &Arrival<'_>,
        sink: &mut impl Sink,
    ) -> Screened {
        let (cx, mirror) = (&self.cx, &mut self.mirror);
        if mirror.reach_ns == 0 {
            return Screened::Track;
        }
        let (candidate, packet) = (Candidate::new(cx, &self.rc, entry, arrival), mirror.recent.current());
        let is_untriggered = || candidate.flow().is_some_and(|flow| !candidate.follows_trigger(flow));
        let is_nak = || {
            arrival.packet.opcode().verb() == Verb::Acknowledge && arrival.packet.syndrome() != Syndrome::Ack
        };
        // The original of a NAK or a datagram came this way too, and was indexed then.
        if mirror.copies || (is_untriggered() && !is_nak()) {
            mirror.recent.catch_up();
        } else if entry.is_some() && !is_nak() {
            mirror.recent.catch_up_if_affordable();
        }
        let twins = mirror.recent.twins(packet.print, packet.ip);
        let mut verdict = Verdict::New;
        if !twins.is_empty() || mirror.copies {
            let opposite = cx.host_pairs[cx.host_pairs.reverse(host_pair)].duplication.is_known;
            let opposite = (opposite && !cx.host_pairs[host_pair].duplication.is_known)
                .then(|| Some(mirror.directions.get(cx, arrival.key.reversed())?.copying))
                .flatten();
            let copying = &mut mirror.directions.entry(cx, arrival.key).copying;
            if mirror.has_two_taps {
                copying.expect_any();
            }
            verdict =
                copying.judge(&candidate, &mirror.recent, twins, mirror.reach_ns, opposite.or(mirror.usual));
            if let Verdict::Copy(original) = verdict {
                let accepted = copying.accept(&mut mirror.recent, original, mirror.reach_ns);
                mirror.copies = true;
                if let Some(queued_ns) = accepted.queued_ns.filter(|_| !mirror.has_two_taps) {
                    sink.queueing_delay(queued_ns);
                }
                self.cx.tally.late_identical_packets +=
                    u64::from(accepted.may_be_second_tap && accepted.queued_ns.is_some());
                self.count_copy(host_pair, arrival, accepted.adds_mark);
                return Screened::Copy;
            }
        }
        // A retry with no trigger is a timeout, unless its NAK is yet to come on a clock that is behind.
        let is_unexplained = !matches!(verdict, Verdict::New)
            || (!arrival.packet.opcode().is_reply() && !candidate.advances() && is_untriggered());
        if is_unexplained && self.survey_once(arrival) == Screened::Again {
            return Screened::Again;
        }
        self.mirror.recent.index_current();
        Screened::Track
    }

    #[inline(always)]
    pub(crate) fn count_copy(&mut self, host_pair: HostPairId, arrival: &Arrival<'_>, adds_mark: bool) {
        let cx = &mut self.cx;
        cx.host_pairs[host_pair].duplication.is_known = true;
        count!(cx, host_pair, duplicate_packets, 1);
        if adds_mark {
            cx.host_pairs[host_pair].count_ecn_mark(arrival.packet.dscp(), &mut cx.tally);
        }
        if self.mirror.has_two_taps {
            // What only the lagging tap saw comes out of turn, so a retry's trigger cannot be told.
            cx.capture.note_drops(arrival.time_ns);
        }
    }

    /// Whether it answers something that has not been seen.
    #[inline]
    fn precedes_its_cause(&mut self, entry: Option<Id>, arrival: &Arrival<'_>) -> bool {
        let (cx, packet) = (&self.cx, &arrival.packet);
        let Some(entry) = entry else {
            return match packet.cm_message() {
                Some(cm::Message::Reply { request_id, .. }) => {
                    !self.handshakes.awaits_reply(cx, &packet.hosts().reversed(), request_id)
                }
                Some(cm::Message::ReadyToUse { id }) => self.handshakes.awaits_reply(cx, &packet.hosts(), id),
                _ => false,
            };
        };
        match cx.flows[entry].peer.map(|id| &cx.flows[id]) {
            Some(flow) if flow.is(Flags::STARTED) => {
                flow.next.nearest(packet.psn()) >= self.rc.latest_next(flow)
            }
            Some(_) => true,
            // One that merely has rivals for its request is followed by more that wait.
            None => {
                let requests = cx.host_pairs.reverse(cx.flows[entry].host_pair);
                cx.host_pairs[requests].last_ns == 0 || cx.flows[entry].backlog.len > 0
            }
        }
    }

    /// Asks for a survey, unless one has lately covered this direction.
    #[inline(never)]
    pub(crate) fn survey_once(&mut self, arrival: &Arrival<'_>) -> Screened {
        let (cx, mirror) = (&self.cx, &mut self.mirror);
        if !self.look_ahead.may_survey(mirror.recent.packets()) {
            return Screened::Track;
        }
        let is_known = (mirror.directions.get(cx, arrival.key)).is_some_and(|direction| {
            direction.surveyed.is_within(SURVEY_HOLDS_NS, arrival.time_ns) && !direction.copying.is_in_doubt()
        });
        if is_known || !self.look_ahead.begin_survey(arrival.time_ns) {
            return Screened::Track;
        }
        self.cx.now_ns = arrival.time_ns;
        Screened::Again
    }
}

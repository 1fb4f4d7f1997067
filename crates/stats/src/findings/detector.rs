//! One point's evidence, gathered sample by sample and judged window by window.

use std::collections::BTreeSet;
use std::mem::take;

use rocetap_track::{
    Endpoint, HostPair, Incident, IncidentKind, Io, Message, Nak, NakCause, Outcome, PauseFrame, Traffic,
};

use super::blame::{self, Subject};
use super::evidence::{Count, Evidence, Family, Flow, Span};
use super::ledger::{CLOSE_NS, Ledger};
use super::senders::Senders;
use super::slow_io::{self, Lanes};
use super::storms::Storms;
use crate::pairs::Pairs;
use crate::table::{NO_GUESS, PairKey, Table, table};
use crate::{Config, SECOND_NS, Side, Source, Split};

const LIVE_WINDOW_NS: u64 = 5 * SECOND_NS;
const FILE_WINDOW_NS: u64 = 10 * SECOND_NS;
/// Per family. Further pairs count together, against the fabric.
const MAX_SUSPECTS: usize = 8192;
/// Random loss of a few percent can swallow three or four tries in a row, but hardly more.
const DEAD_RETRIES: u8 = 5;
/// A pair is congested while one packet in this many is marked, or draws a CNP.
const MARKED_ONE_IN: u64 = 20;
const CNP_ONE_IN: u64 = 50;
const MIN_MARKS: u64 = 4;
/// The mirror is at fault once it loses one packet in this many.
const UNSEEN_ONE_IN: u64 = 10_000;
/// The messages of a window that are all counted by port. After those, about one in `PORT_SAMPLING` is.
const PORT_MESSAGES: u64 = 1 << 15;
const PORT_SAMPLING: u64 = 32;

#[derive(Default)]
struct Suspect {
    /// What no case holds yet.
    pending: Evidence,
    /// Events of about the last minute, whether a case holds them or not.
    recent: u64,
    quiet_ns: u64,
    /// The pair's packets when `pending` began.
    packets: u64,
}

pub(crate) struct Detector {
    point: usize,
    side: Option<Side>,
    window_ns: u64,
    /// `None` until time first moves.
    started_ns: Option<u64>,
    is_first_window: bool,
    suspects: [Table<PairKey, Suspect>; Family::ALL.len()],
    /// Flows that have gone unanswered, but not yet for long: their retries, interval and span.
    unanswered: Table<(PairKey, u32), (u8, u64, Span)>,
    senders: Senders,
    storms: Storms,
    lanes: Lanes,
    port_messages: u64,
    /// Of this window.
    packets: u64,
    /// What the mirror missed.
    holes: Evidence,
    unlisted: u64,
}

/// Of the direction that carries the data.
fn packets_of(pairs: &Pairs, hosts: &HostPair) -> u64 {
    [*hosts, hosts.reversed()].iter().filter_map(|hosts| Some(pairs.get(hosts)?.packets())).max().unwrap_or(0)
}

impl Detector {
    pub fn new(point: usize, config: &Config) -> Self {
        Self {
            point,
            side: config.points[point].side,
            window_ns: if config.source == Source::Live { LIVE_WINDOW_NS } else { FILE_WINDOW_NS },
            started_ns: None,
            is_first_window: true,
            suspects: Family::ALL.map(|_| table(config.seed)),
            unanswered: table(config.seed),
            senders: Senders::default(),
            storms: Storms::new(config.points[point].link_bps, config.seed),
            lanes: Lanes::new(config.seed, !config.has_both_sides()),
            port_messages: 0,
            packets: 0,
            holes: Evidence::default(),
            unlisted: 0,
        }
    }

    /// Samples that found one of its tables full.
    pub fn unlisted(&self) -> u64 {
        self.unlisted + self.storms.unlisted + self.lanes.unlisted
    }

    /// Notes events of a flow against `hosts`.
    fn accuse(
        &mut self,
        family: Family,
        hosts: HostPair,
        flow: Flow,
        events: u64,
        span: Span,
    ) -> &mut Suspect {
        let suspects = &mut self.suspects[family as usize];
        let fits = suspects.len() < MAX_SUSPECTS || suspects.contains_key(&PairKey(hosts));
        self.unlisted += u64::from(!fits);
        let suspect = suspects.entry(PairKey(if fits { hosts } else { HostPair::default() })).or_default();
        suspect.pending.note(flow, events, span);
        suspect.recent += events;
        suspect.quiet_ns = 0;
        suspect
    }

    /// `places` are those of the two hosts in the host table.
    #[inline]
    pub fn message(&mut self, message: &Message, fet_bps: Option<u64>, places: [u32; 2]) {
        if let Some(fet_bps) = fet_bps {
            self.senders.message(message, fet_bps, places);
        }
        if self.storms.is_brewing
            && let Some(ns) = message.ack_latency_ns
        {
            self.senders.wait(&message.hosts, ns, places);
        }
        if !self.suspects[Family::Loss as usize].is_empty() {
            self.port_messages += 1;
            // Scrambled, since QPs often take turns.
            let scrambled = self.port_messages.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            if self.port_messages <= PORT_MESSAGES {
                self.count_by_port(message, 1);
            } else if scrambled < u64::MAX / PORT_SAMPLING {
                self.count_by_port(message, PORT_SAMPLING);
            }
        }
        if message.outcome == Outcome::Failed {
            self.give_up(Flow {
                hosts: message.hosts,
                qpn: Some(message.qpn),
                udp_port: Some(message.udp_port),
            });
        }
    }

    fn count_by_port(&mut self, message: &Message, weight: u64) {
        if let Some(suspect) = self.suspects[Family::Loss as usize].get_mut(&PairKey(message.hosts)) {
            suspect.pending.ports.entry(message.hosts).or_default().carry(
                message.udp_port,
                message.bytes,
                weight,
            );
        }
    }

    /// A flow that went unanswered turns out to be dead.
    #[cold]
    fn give_up(&mut self, flow: Flow) {
        let key = (PairKey(flow.hosts), flow.qpn.map_or(0, |qpn| qpn.get()));
        if let Some((retries, interval_ns, span)) = self.unanswered.swap_remove(&key) {
            self.dead(flow, 1, (retries, interval_ns), span);
        }
    }

    fn dead(&mut self, flow: Flow, qps: u64, retries: (u8, u64), span: Span) {
        let pending = &mut self.accuse(Family::BlackHole, flow.hosts, flow, qps, span).pending;
        pending.retries = pending.retries.max(retries);
    }

    fn go_unanswered(&mut self, flow: Flow, retries: u8, interval_ns: u64, time_ns: u64) {
        let start_ns = time_ns.saturating_sub(interval_ns.saturating_mul(retries.into()));
        let key = (PairKey(flow.hosts), flow.qpn.map_or(0, |qpn| qpn.get()));
        let span = Span { start_ns, end_ns: time_ns };
        if retries >= DEAD_RETRIES {
            self.unanswered.swap_remove(&key);
            self.dead(flow, u64::from(retries == DEAD_RETRIES), (retries, interval_ns), span);
        } else if self.unanswered.len() < MAX_SUSPECTS {
            self.unanswered.insert(key, (retries, interval_ns, span));
        } else {
            self.unlisted += 1;
        }
    }

    pub fn incident(&mut self, incident: &Incident, pairs: &Pairs) {
        let Incident { hosts, qpn, udp_port, time_ns, .. } = *incident;
        let flow = Flow { hosts, qpn, udp_port };
        let (family, count) = match incident.kind {
            IncidentKind::Nak { nak: Nak::Sequence, cause } => match cause {
                NakCause::AfterRnr => return,
                NakCause::LostUpstream => (Family::Loss, Some(Count::LostAhead)),
                NakCause::LostDownstream => (Family::Loss, Some(Count::LostBehind)),
                NakCause::Unknown => (Family::Loss, Some(Count::LostSomewhere)),
            },
            IncidentKind::Nak { nak: Nak::Rnr, .. } => (Family::NotReady, None),
            IncidentKind::Nak { nak: Nak::InvalidRequest, .. } => {
                (Family::Refusal, Some(Count::InvalidRequest))
            }
            IncidentKind::Nak { nak: Nak::RemoteAccess, .. } => (Family::Refusal, Some(Count::RemoteAccess)),
            IncidentKind::Nak { nak: Nak::RemoteOperation, .. } => {
                (Family::Refusal, Some(Count::RemoteOperation))
            }
            IncidentKind::Timeout => (Family::Loss, Some(Count::Timeouts)),
            IncidentKind::ImpliedNak => (Family::Loss, Some(Count::ImpliedNaks)),
            IncidentKind::UnexplainedRetry => return,
            IncidentKind::Unanswered { retries, interval_ns } => {
                return self.go_unanswered(flow, retries, interval_ns, time_ns);
            }
        };
        let is_first_window = self.is_first_window;
        let suspect = self.accuse(family, hosts, flow, 1, Span::at(time_ns));
        if let Some(count) = count {
            suspect.pending[count] += 1;
        }
        if suspect.recent == 1 && !is_first_window {
            suspect.packets = packets_of(pairs, &hosts);
        }
        if let (Family::Loss, Some(port)) = (family, udp_port)
            && (suspect.pending.ports.is_empty() || suspect.pending.ports.contains_key(&hosts))
        {
            suspect.pending.ports.entry(hosts).or_default().lose(port);
        }
    }

    #[inline]
    pub fn traffic(&mut self, traffic: &Traffic) {
        let (counts, span) = (&traffic.counts, Span { start_ns: traffic.start_ns, end_ns: traffic.end_ns });
        self.packets += counts.roce_packets;
        if counts.capture_lost_packets > 0 {
            self.holes.events += counts.capture_lost_packets;
            self.holes.span.cover(span);
        }
        let signals = counts.ecn_marked_packets.max(counts.cnps);
        if signals >= MIN_MARKS
            && (counts.ecn_marked_packets * MARKED_ONE_IN).max(counts.cnps * CNP_ONE_IN)
                >= counts.roce_packets
        {
            let flow = Flow::any_of(traffic.hosts);
            let pending = &mut self.accuse(Family::Congestion, traffic.hosts, flow, signals, span).pending;
            pending[Count::Packets] += counts.roce_packets;
            pending[Count::Marks] += counts.ecn_marked_packets;
            pending[Count::Cnps] += counts.cnps;
        }
    }

    pub fn pause(&mut self, frame: &PauseFrame) {
        self.storms.frame(frame);
    }

    /// An I/O that no other point will show.
    #[inline]
    pub fn guess_lane(&self, io: &Io) -> usize {
        self.lanes.guess(io)
    }

    pub fn lone_io(&mut self, io: &Io, guess: usize) {
        if let Some(split) = slow_io::estimate(io, self.side) {
            self.lanes.io(io, &split, guess);
        }
    }

    /// `io` is either side's sighting, and `start_ns` is on this point's clock.
    pub fn split_io(&mut self, io: &Io, start_ns: u64, split: &Split) {
        self.lanes.io(&Io { start_ns, ..*io }, split, NO_GUESS);
    }

    #[inline]
    pub fn advance(&mut self, now_ns: u64, pairs: &Pairs, ledger: &mut Ledger) {
        let started_ns = *self.started_ns.get_or_insert(now_ns);
        if now_ns.abs_diff(started_ns) >= self.window_ns {
            self.started_ns = Some(now_ns);
            // What was gathered belongs before a long silence, not after it.
            self.judge(pairs, ledger);
            self.age(now_ns.saturating_sub(started_ns).max(self.window_ns), ledger);
        }
    }

    /// Ends a window.
    pub fn judge(&mut self, pairs: &Pairs, ledger: &mut Ledger) {
        let mirror_loses = self.judge_mirror(ledger);
        let is_stormy = self.judge_pauses(ledger);
        for family in [Family::Refusal, Family::BlackHole, Family::NotReady] {
            self.settle(family, pairs, ledger);
        }
        self.sift_losses(mirror_loses, is_stormy, pairs, ledger);
        let slowed: BTreeSet<Endpoint> =
            self.suspects[Family::Congestion as usize].keys().map(|key| key.0.src).collect();
        self.settle(Family::Congestion, pairs, ledger);
        self.settle(Family::Loss, pairs, ledger);

        let causes = [Family::BlackHole, Family::NotReady, Family::Congestion, Family::Loss];
        let is_explained =
            |hosts: &HostPair| is_stormy || slowed.contains(&hosts.src) || ledger.explains(&causes, hosts);
        for slow in self.senders.judge().into_iter().filter(|slow| !is_explained(&slow.hosts)) {
            self.accuse(Family::Straggler, slow.hosts, slow.flow, slow.messages, slow.span)
                .pending
                .note_lag(slow.lag);
        }
        for slow in self.lanes.judge() {
            let hosts = slow.flow.hosts;
            if slow.family != Family::SlowNetwork || !(is_explained(&hosts) || slowed.contains(&hosts.dst)) {
                self.accuse(slow.family, hosts, slow.flow, slow.ios, slow.span).pending.note_lag(slow.lag);
            }
        }
        for family in [Family::Straggler, Family::SlowStorage, Family::SlowCompute, Family::SlowNetwork] {
            self.settle(family, pairs, ledger);
        }
        (self.packets, self.port_messages, self.is_first_window) = (0, 0, false);
    }

    fn judge_mirror(&mut self, ledger: &mut Ledger) -> bool {
        let mut holes = take(&mut self.holes);
        holes[Count::Packets] = self.packets;
        let is_lossy = holes.events.saturating_mul(UNSEEN_ONE_IN) > self.packets;
        if is_lossy && holes.events >= Family::Capture.threshold() {
            ledger.file(self.point, Family::Capture, Subject::Fabric, holes);
        }
        is_lossy
    }

    fn judge_pauses(&mut self, ledger: &mut Ledger) -> bool {
        let Some((mut storm, span)) = self.storms.judge(|| self.senders.fastest_bps()) else { return false };
        storm.stalled = self.senders.stalled();
        let mut evidence = Evidence::default();
        (evidence.span, evidence.events, evidence.storm) = (span, storm.frames, Some(storm));
        ledger.file(self.point, Family::Storm, Subject::Fabric, evidence);
        true
    }

    /// Sets aside the retries that something other than a lossy link explains.
    fn sift_losses(&mut self, mirror_loses: bool, is_stormy: bool, pairs: &Pairs, ledger: &Ledger) {
        let [.., unready, congested, lossy, _, _, _, _] = &mut self.suspects;
        lossy.retain(|key, suspect| {
            let (hosts, pending) = (&key.0, &mut suspect.pending);
            let packets = packets_of(pairs, hosts);
            pending[Count::Packets] += packets.saturating_sub(suspect.packets);
            suspect.packets = packets;
            if mirror_loses {
                // A packet that the tap never saw may have been the mirror's loss first.
                pending[Count::LostSomewhere] += take(&mut pending[Count::LostAhead]);
            }
            let is_stalled = is_stormy
                || ledger.explains(&[Family::BlackHole, Family::Refusal], hosts)
                || unready.get(key).is_some_and(|unready| unready.recent >= pending.events);
            if pending.is_silent() && is_stalled {
                return false;
            }
            // A queue that marks this much is the likeliest to have dropped, too.
            let queue = [*hosts, hosts.reversed()].iter().find_map(|hosts| {
                congested.get_index_of(&PairKey(*hosts)).filter(|&index| {
                    congested[index].recent >= Family::Congestion.threshold().max(10 * pending.events)
                })
            });
            if let Some(index) = queue {
                congested[index].pending[Count::Overflows] += pending.events;
            }
            queue.is_none()
        });
    }

    /// Hands the ledger what is enough for a finding, or belongs to one.
    fn settle(&mut self, family: Family, pairs: &Pairs, ledger: &mut Ledger) {
        let suspects = &mut self.suspects[family as usize];
        let mut recent: Vec<_> = suspects.iter().map(|(key, suspect)| (key.0, suspect.recent)).collect();
        recent.sort_unstable();
        for group in blame::groups(family, &recent, |host| pairs.hosts.peers(host)) {
            // When most hosts slow down together, the work has changed.
            let is_no_fault = (family, group.subject) == (Family::Straggler, Subject::Fabric);
            if is_no_fault
                || group.events < family.threshold() && !ledger.is_open(self.point, family, group.subject)
            {
                continue;
            }
            let is_pending = |hosts: &HostPair| suspects[&PairKey(*hosts)].pending.span.end_ns > 0;
            if group.pairs.iter().any(is_pending) {
                let mut evidence = Evidence::default();
                group
                    .pairs
                    .iter()
                    .for_each(|hosts| evidence.merge(take(&mut suspects[&PairKey(*hosts)].pending)));
                if (family, group.subject) == (Family::Loss, Subject::Fabric)
                    && group.events < family.threshold() * group.pairs.len() as u64
                {
                    // Where a pair loses a packet now and then, those that lost none are part of the picture.
                    evidence[Count::Packets] = self.packets;
                }
                ledger.file(self.point, family, group.subject, evidence);
            }
        }
        // NAKs and retries add up over a minute. Rates are of one window.
        let adds_up = matches!(family, Family::Refusal | Family::BlackHole | Family::NotReady | Family::Loss);
        if !adds_up || suspects.len() >= MAX_SUSPECTS {
            suspects.clear();
        }
    }

    fn age(&mut self, elapsed_ns: u64, ledger: &mut Ledger) {
        ledger.age(self.point, elapsed_ns);
        for suspects in &mut self.suspects {
            suspects.retain(|_, suspect| {
                suspect.quiet_ns = suspect.quiet_ns.saturating_add(elapsed_ns);
                suspect.recent -= suspect.recent / (CLOSE_NS / self.window_ns);
                suspect.quiet_ns <= CLOSE_NS
            });
        }
        let now_ns = self.started_ns.unwrap_or(0);
        self.unanswered.retain(|_, (.., span)| span.end_ns.abs_diff(now_ns) <= CLOSE_NS);
    }
}

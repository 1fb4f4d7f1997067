//! Reports goings back, and holds the blame for a timeout until the capture is cleared of missing its prompt.

use rocetap_wire::{Nak, Psn};

use crate::flow::{Flags, Newest};
use crate::path::PathId;
use crate::queue::Cursor;
use crate::recovery::{Cause, Recovery, Resend, SHORTEST_STALL_NS, Suspect};
use crate::segment::{Marks, Segment};
use crate::seq::Seq;
use crate::stamp::Stamp;
use crate::table::Id;
use crate::{Incident, IncidentKind, NakCause, Sink, Tracker};

/// A hole that a mirror left around a NAK has been acknowledged, and so found, by then.
const VERDICT_DELAY_NS: u64 = 20_000_000;
/// How long a loss casts doubt, and the period over which losses are weighed against packets.
const DOUBT_NS: u64 = 1_000_000_000;
/// Loss on other host pairs casts doubt once it is one packet in this many.
const LOSSY_ONE_IN: u64 = 10_000;
const KEEP_RECOVERY_NS: u64 = 2_000_000_000;
const UNANSWERED_RETRIES: u8 = 3;

/// Whether the capture as a whole has lately been losing packets.
#[derive(Default)]
pub struct CaptureHealth {
    period_start_ns: u64,
    packets: u64,
    lost: u64,
    lossy_ns: Option<u64>,
    /// When the tap began to look again after an interruption; `Some(None)` until its first packet.
    resumed_ns: Option<Option<u64>>,
}

impl CaptureHealth {
    #[inline]
    pub fn note_packets(&mut self, packets: usize, now_ns: u64) {
        if now_ns.abs_diff(self.period_start_ns) > DOUBT_NS {
            (self.period_start_ns, self.packets, self.lost) = (now_ns, self.packets / 2, 0);
        }
        self.packets += packets as u64;
        if let Some(resumed_ns) = &mut self.resumed_ns {
            resumed_ns.get_or_insert(now_ns);
        }
    }

    fn note_loss(&mut self, packets: u32, now_ns: u64) {
        self.lost += u64::from(packets);
        if self.lost.saturating_mul(LOSSY_ONE_IN) > self.packets {
            self.note_drops(now_ns);
        }
    }

    pub fn note_drops(&mut self, now_ns: u64) {
        self.lossy_ns = Some(now_ns);
    }

    pub fn note_interruption(&mut self) {
        self.resumed_ns = Some(None);
    }

    pub fn could_miss_prompt_of(&self, time_ns: u64) -> bool {
        self.lossy_ns.is_some_and(|lossy_ns| time_ns.saturating_sub(lossy_ns) < DOUBT_NS)
            || self
                .resumed_ns
                .flatten()
                .is_some_and(|resumed_ns| time_ns.abs_diff(resumed_ns) < VERDICT_DELAY_NS)
    }
}

impl Tracker {
    /// A reply has covered PSNs that were not seen.
    pub(crate) fn suspect_capture(&mut self, path: PathId, packets: u32) {
        self.paths[path].capture_loss = Stamp::at(self.now_ns);
        self.capture.note_loss(packets, self.now_ns);
    }

    fn recovery(&mut self, id: Id) -> Option<Id> {
        let flow = &mut self.flows[id];
        if flow.recovery.is_none() {
            flow.recovery = self.recoveries.insert(Recovery::default());
        }
        flow.recovery
    }

    pub(crate) fn note_prompt(&mut self, id: Id, nak: Nak, seq: Seq, time_ns: u64) {
        if let Some(at) = self.recovery(id) {
            self.recoveries[at].prompt(nak, seq, time_ns);
        }
    }

    pub(crate) fn note_reply(&mut self, id: Id, is_overtaken_response: bool, time_ns: u64) {
        if let Some(at) = self.flows[id].recovery {
            self.recoveries[at].reply(self.flows[id].acked, time_ns);
            if is_overtaken_response {
                self.recoveries[at].overtaken_response(time_ns);
            }
        }
    }

    /// Takes a segment's ACK latency for the round trip, unless a recovery may have held its reply up.
    pub(crate) fn note_round_trip(&mut self, id: Id, at: Id) {
        let (flow, segment) = (&mut self.flows[id], &self.segments[at]);
        if flow.recovery.is_none_or(|at| self.recoveries[at].active_ns <= segment.tail_ns) {
            flow.note_latency(segment.ack_latency_ns);
        }
    }

    /// `behind` is the segment that follows the hole.
    pub(crate) fn note_late(&mut self, id: Id, behind: Option<Id>, segment: &Segment) {
        let late = self.describe(id, behind, segment);
        // Mere reordering needs no record.
        let at = if late.waited_ns < SHORTEST_STALL_NS { self.flows[id].recovery } else { self.recovery(id) };
        if let Some(at) = at {
            self.recoveries[at].late(&late);
        }
    }

    fn describe(&self, id: Id, waiting: Option<Id>, request: &Segment) -> Resend {
        let (flow, time_ns) = (&self.flows[id], request.first_ns);
        let waiting = waiting.map(|at| &self.segments[at]).filter(|segment| !segment.is(Marks::DONE));
        let sent_ns = waiting.map_or(flow.last_ns, |segment| segment.last_ns.max(segment.tail_ns));
        Resend {
            seq: request.start,
            end: request.end,
            time_ns,
            flow_next: flow.next,
            acked: flow.acked,
            silence_ns: time_ns.saturating_sub(flow.last_ns),
            waited_ns: time_ns.saturating_sub(sent_ns.min(flow.last_ns)),
            ack_latency_ns: 1 << flow.latency_log2,
            is_fetch: request.fetches(),
            is_passed_fetch: false,
            gap_is_visible: false,
            was_asked_again: false,
        }
    }

    /// Takes a retransmitted request, and returns the number of its round.
    pub(crate) fn note_resend(
        &mut self,
        id: Id,
        holder: Option<Id>,
        again: &Segment,
        sink: &mut impl Sink,
    ) -> u8 {
        self.paths[self.flows[id].path].doubling.has_resent = true;
        let Some(at) = self.recovery(id) else {
            self.tally.frames.unclassified_retransmissions += 1;
            return 0;
        };
        let (flow, seq, time_ns) = (&self.flows[id], again.start, again.first_ns);
        let fetch =
            holder.map(|at| &self.segments[at]).filter(|held| again.fetches() && !held.is(Marks::DONE));
        let gap_is_visible = flow.acked > seq
            && fetch.is_some_and(|fetch| fetch.end.min(flow.acked).beyond(fetch.start) > fetch.responses);
        let resend = Resend {
            is_passed_fetch: gap_is_visible || (again.fetches() && flow.acked > seq + 1),
            gap_is_visible,
            was_asked_again: fetch.is_some_and(|fetch| fetch.is(Marks::ASKED_AGAIN)),
            ..self.describe(id, holder, again)
        };
        let cause = self.recoveries[at].resend(&resend);
        match cause {
            Some(Cause::ImpliedNak) => {
                self.report_incident(id, IncidentKind::ImpliedNak, seq.psn(), time_ns, sink)
            }
            Some(cause @ (Cause::Silence | Cause::Haste(_))) => {
                let likely = if let Cause::Haste(likely) = cause { likely } else { IncidentKind::Timeout };
                if self.recoveries[at].suspects.is_full() {
                    self.judge_oldest(id, at, sink);
                }
                self.recoveries[at].suspects.push(Suspect {
                    seq,
                    time_ns,
                    likely,
                    is_hasty: cause != Cause::Silence,
                });
                self.trace(id);
            }
            Some(Cause::Nak) | None => {}
        }
        let Recovery { unanswered: retries, interval_ns, rounds, .. } = self.recoveries[at];
        if cause == Some(Cause::Silence) && retries >= UNANSWERED_RETRIES && self.flows[id].replies_are_seen()
        {
            self.report_incident(
                id,
                IncidentKind::Unanswered { retries, interval_ns },
                seq.psn(),
                time_ns,
                sink,
            );
        }
        rounds
    }

    fn judge_oldest(&mut self, id: Id, at: Id, sink: &mut impl Sink) {
        let Some(Suspect { seq, time_ns, likely, .. }) = self.recoveries[at].suspects.pop_at(0) else {
            return;
        };
        let flow = &self.flows[id];
        let was_losing =
            |path: PathId| self.paths[path].capture_loss.is_around(DOUBT_NS, time_ns, self.now_ns);
        let doubtful = !flow.replies_are_seen()
            || self.capture.could_miss_prompt_of(time_ns)
            || was_losing(flow.path)
            || was_losing(self.paths.reverse(flow.path));
        let stands = !doubtful || (likely == IncidentKind::ImpliedNak && flow.replies_are_seen());
        let kind = if stands { likely } else { IncidentKind::UnexplainedRetry };
        self.report_incident(id, kind, seq.psn(), time_ns, sink);
    }

    pub(crate) fn age_recovery(&mut self, id: Id, sink: &mut impl Sink) {
        let Some(at) = self.flows[id].recovery else { return };
        let delay_ns =
            if self.flows[id].replies_are_seen() { VERDICT_DELAY_NS } else { self.settings.one_way_wait_ns };
        while self.recoveries[at]
            .suspects
            .first()
            .is_some_and(|suspect| self.now_ns.abs_diff(suspect.time_ns) > delay_ns)
        {
            self.judge_oldest(id, at, sink);
        }
        let (flow, recovery) = (&self.flows[id], &self.recoveries[at]);
        let in_trouble = !recovery.suspects.is_empty()
            || (recovery.is_open() && (flow.is(Flags::BUSY) || flow.newest != Newest::None));
        let is_short = self.recoveries.len() > self.recoveries.capacity() / 2;
        if !in_trouble
            && self.now_ns.abs_diff(recovery.active_ns)
                > if is_short { VERDICT_DELAY_NS } else { KEEP_RECOVERY_NS }
        {
            self.end_recovery(id, sink);
        }
    }

    pub(crate) fn end_recovery(&mut self, id: Id, sink: &mut impl Sink) {
        let Some(at) = self.flows[id].recovery.take() else { return };
        while !self.recoveries[at].suspects.is_empty() {
            self.judge_oldest(id, at, sink);
        }
        self.recoveries.release(at);
    }

    pub(crate) fn cause_of_nak(&mut self, id: Id, psn: Psn) -> NakCause {
        let flow = &mut self.flows[id];
        let seq = flow.acked.nearest(psn);
        let crossed = (seq < flow.settled && flow.is(Flags::ANCHORED))
            || Segment::of_newest(flow).is_some_and(|newest| newest.start <= seq && seq < newest.end)
            || flow.queue.find(&self.segments, Cursor::Replies, seq).is_some();
        match crossed {
            _ if flow.recovery.is_some_and(|at| self.recoveries[at].follows_rnr(seq)) => NakCause::AfterRnr,
            true => NakCause::LostDownstream,
            false => NakCause::LostUpstream,
        }
    }

    pub(crate) fn report_incident(
        &mut self,
        id: Id,
        kind: IncidentKind,
        psn: Psn,
        time_ns: u64,
        sink: &mut impl Sink,
    ) {
        self.trace(id);
        let flow = &self.flows[id];
        let (hosts, watched) = (self.paths[flow.path].hosts, flow.is(Flags::WATCHED));
        sink.incident(&Incident {
            hosts,
            qpn: Some(flow.qpn),
            udp_port: Some(flow.udp_port),
            psn,
            time_ns,
            watched,
            kind,
        });
    }
}

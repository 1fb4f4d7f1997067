//! Reports retries by their cause, and holds the blame for a timeout until the capture is cleared of missing
//! its trigger.
//!
//! It owns a record for each flow that is recovering, and of a flow changes only the link to that record.

mod mtu;
mod recovery;
mod unanswered;

use std::io;

use rocetap_wire::{Nak, Psn};

use self::recovery::{Cause, PendingRetry, Recovery, Refusal, Retransmission, SHORTEST_STALL_NS};
use crate::capture_quality::{GAP_MEMORY_NS, GAP_SHOWS_NS, SKEW_NS};
use crate::context::Context;
use crate::rc::{NEAR, Segment, SegmentFlags, Seq};
use crate::table::{Flags, Flow, HostPairId, Id, Slab};
use crate::{IncidentKind, NakCause, Settings, Sink};

/// How long a fatal NAK waits for replies that would show it to be a damaged ACK.
const REFUSAL_WAIT_NS: u64 = 100_000_000;
const LONGEST_RNR_WAIT_NS: u64 = 656_000_000;
const KEEP_RECOVERY_NS: u64 = 2_000_000_000;
/// A requester that retries from further past the last reply than this has had replies that the tap missed.
const FIRST_WINDOW: u32 = 32;

pub struct Loss {
    recoveries: Slab<Recovery>,
}

/// `waiting` is the request's own segment, or the one behind its hole.
fn describe(flow: &Flow, waiting: Option<&Segment>, request: &Segment) -> Retransmission {
    let (waiting, time_ns) = (waiting.filter(|segment| !segment.is(SegmentFlags::DONE)), request.first_ns);
    let sent_ns = waiting.map_or(flow.last_ns, |segment| segment.last_ns.max(segment.tail_ns));
    Retransmission {
        seq: request.start,
        end: request.end,
        time_ns,
        flow_next: flow.next,
        acked: flow.acked,
        silence_ns: time_ns.saturating_sub(flow.last_ns),
        waited_ns: time_ns.saturating_sub(sent_ns.min(flow.last_ns)),
        ack_latency_ns: 1 << flow.latency_log2,
        tick_ns: 0,
        is_fetch: request.fetches(),
        is_passed_fetch: false,
        gap_is_visible: false,
        was_asked_again: false,
        may_await_responses: true,
    }
}

fn describe_repeat(cx: &Context, flow: &Flow, holder: Option<&Segment>, again: &Segment) -> Retransmission {
    let fetch = holder.filter(|held| again.fetches() && !held.is(SegmentFlags::DONE));
    let gap_is_visible = flow.acked > again.start
        && fetch.is_some_and(|fetch| fetch.end.min(flow.acked).beyond(fetch.start) > fetch.responses);
    Retransmission {
        is_passed_fetch: gap_is_visible || (again.fetches() && flow.acked > again.start + 1),
        gap_is_visible,
        tick_ns: cx.clock.tick_ns(),
        was_asked_again: fetch.is_some_and(|fetch| fetch.is(SegmentFlags::ASKED_AGAIN)),
        may_await_responses: again.fetches()
            || flow.peer.is_none_or(|peer| cx.flows[peer].responses.any_seen()),
        ..describe(flow, holder, again)
    }
}

/// Whether the capture was losing packets between `since_ns` and now.
fn had_gaps(cx: &Context, flow: &Flow, since_ns: u64) -> bool {
    mirror_had_gaps(cx, flow, since_ns) || cx.capture.port_dropped(since_ns, u64::MAX)
}

/// The same, from what was missed of this flow's hosts or of all, with no word from the port.
fn mirror_had_gaps(cx: &Context, flow: &Flow, since_ns: u64) -> bool {
    let had_gap =
        |way: HostPairId| cx.host_pairs[way].capture_gap.is_around(GAP_MEMORY_NS, since_ns, cx.now_ns);
    cx.capture.may_have_missed(since_ns)
        || had_gap(flow.host_pair)
        || had_gap(cx.host_pairs.reverse(flow.host_pair))
}

/// Reports a retry as what it is likely to be, unless the capture can have missed its trigger.
fn judge(cx: &mut Context, id: Id, retry: PendingRetry, has_rnr: bool, sink: &mut impl Sink) {
    let (flow, PendingRetry { seq, time_ns, likely, .. }) = (&mut cx.flows[id], retry);
    // The CM exchange crossed the tap, but the flow gets on with replies that do not.
    if !flow.is(Flags::REPLIED) && (flow.next != retry.flow_next || seq > flow.origin + FIRST_WINDOW) {
        flow.flags -= Flags::PAIRED_BY_CM;
    }
    let flow = &cx.flows[id];
    let sees_replies = flow.replies_are_seen() && !retry.is_past_replies;
    // A requester reacts to a NAK at once, but for the wait that an RNR NAK asks for.
    let reaction_ns = if retry.takes_receive { LONGEST_RNR_WAIT_NS } else { GAP_SHOWS_NS };
    let may_have_missed = mirror_had_gaps(cx, flow, time_ns)
        || cx.capture.port_dropped(time_ns.saturating_sub(reaction_ns), time_ns.saturating_add(SKEW_NS));
    let is_known = sees_replies && (likely == IncidentKind::ImpliedNak || !may_have_missed);
    // Only an RNR NAK sends a requester back with nothing lost. Past a hole, any packet may seem to begin a retry.
    let may_follow_rnr =
        has_rnr || (!sees_replies && (retry.takes_receive || (flow.is(Flags::SENDS) && flow.skipped != 0)));
    let nak_is_counted =
        cx.host_pairs[flow.host_pair].unpaired_nak.is_around(GAP_MEMORY_NS, time_ns, cx.now_ns);
    let kind = match likely {
        _ if is_known => likely,
        IncidentKind::ExtraTimeout => IncidentKind::UnexplainedRetry,
        _ if may_follow_rnr || nak_is_counted || retry.is_repeat => IncidentKind::UnexplainedRetry,
        _ => IncidentKind::UnexplainedLoss,
    };
    cx.report_incident(id, kind, seq.psn(), time_ns, sink);
}

impl Recovery {
    fn report_refusal(&mut self, cx: &mut Context, id: Id, is_over: bool, sink: &mut impl Sink) {
        let Some(Refusal { nak, psn, time_ns, covered }) = self.refusal else { return };
        if cx.flows[id].acked > covered {
            cx.flows[id].flags -= Flags::FATAL_NAK;
            cx.tally.frames.stray_packets += 1;
        } else if is_over || cx.now_ns.abs_diff(time_ns) > REFUSAL_WAIT_NS {
            cx.report_incident(id, IncidentKind::Nak { nak, cause: NakCause::Unknown }, psn, time_ns, sink);
            cx.flows[id].peer.inspect(|&peer| mtu::compare_ends(cx, peer, sink));
        } else {
            return;
        }
        self.refusal = None;
    }

    fn judge_oldest(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        judge(cx, id, self.pending.remove(0), self.has_had_rnr(), sink);
    }
}

impl Loss {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self { recoveries: Slab::new(settings.pool_size(2), settings.memory)? })
    }

    #[inline(always)]
    fn of(&self, flow: &Flow) -> Option<&Recovery> {
        flow.recovery.map(|at| &self.recoveries[at])
    }

    /// `None` if too many flows are recovering.
    fn open(&mut self, flow: &mut Flow) -> Option<&mut Recovery> {
        if flow.recovery.is_none() {
            flow.recovery = self.recoveries.insert(Recovery::default());
        }
        flow.recovery.map(|at| &mut self.recoveries[at])
    }

    #[inline(always)]
    pub fn prefetch(&self, recovery: Id) {
        self.recoveries.prefetch_whole(recovery);
    }

    /// Retries since the flow's last reply.
    pub fn unanswered_retries(&self, flow: &Flow) -> u8 {
        self.of(flow).map_or(0, |recovery| recovery.unanswered.retries())
    }

    /// Whether its retries have been reported as unanswered, and no reply has come since.
    pub fn is_dead(&self, flow: &Flow) -> bool {
        self.of(flow).is_some_and(|recovery| recovery.unanswered.is_reported())
    }

    pub fn is_retrying_near(&self, flow: &Flow, seq: Seq, reach: u32) -> bool {
        self.of(flow).is_some_and(|recovery| recovery.is_retrying_near(seq, reach))
    }

    /// A new request has skipped this many PSNs.
    pub fn note_skip(&mut self, flow: &Flow, skipped: u32) {
        if let Some(at) = flow.recovery.filter(|_| skipped == 1) {
            self.recoveries[at].forget_misplaced_packet(flow.last_ns, flow.acked > flow.next);
        }
    }

    /// Holds a fatal NAK back until the flow's end bears it out. Returns `false` if it has to be reported now.
    pub fn hold_refusal(&mut self, flow: &mut Flow, nak: Nak, psn: Psn, time_ns: u64) -> bool {
        let covered = flow.acked.nearest(psn).max(flow.acked);
        let Some(recovery) = self.open(flow).filter(|recovery| recovery.refusal.is_none()) else {
            return false;
        };
        (recovery.refusal, recovery.active_ns) = (Some(Refusal { nak, psn, time_ns, covered }), time_ns);
        true
    }

    pub fn note_repeated_ack(&mut self, flow: &Flow, time_ns: u64) {
        if let Some(at) = flow.recovery {
            self.recoveries[at].repeated_ack(time_ns);
        }
    }

    /// Reports a flow that a fatal NAK has ended, or that has stopped retrying with no reply. `is_over` if nothing
    /// more of it will be seen.
    #[inline]
    pub fn report_failure(&mut self, cx: &mut Context, id: Id, is_over: bool, sink: &mut impl Sink) {
        mtu::compare_ends(cx, id, sink);
        if let Some(at) = cx.flows[id].recovery {
            self.recoveries[at].report_refusal(cx, id, is_over, sink);
            self.recoveries[at].report_unanswered(cx, id, is_over, sink);
        }
    }

    pub fn follows_rnr(&self, flow: &Flow, seq: Seq) -> bool {
        self.of(flow).is_some_and(|recovery| recovery.follows_rnr(seq))
    }

    pub fn note_nak(&mut self, flow: &mut Flow, nak: Nak, seq: Seq, follows_gap: bool, time_ns: u64) {
        if let Some(recovery) = self.open(flow) {
            recovery.trigger(nak, seq, follows_gap, time_ns);
        }
    }

    #[inline]
    pub fn note_reply(&mut self, flow: &Flow, is_overtaken_response: bool, time_ns: u64) {
        if let Some(at) = flow.recovery {
            self.recoveries[at].reply(flow.acked, time_ns);
            if is_overtaken_response {
                self.recoveries[at].overtaken_response(time_ns);
            }
        }
    }

    /// Takes a segment's ACK latency for the round trip, unless a recovery may have held its reply up.
    #[inline]
    pub fn note_round_trip(&self, flow: &mut Flow, segment: &Segment) {
        if self.of(flow).is_none_or(|recovery| recovery.active_ns <= segment.tail_ns) {
            flow.note_latency(segment.ack_latency_ns);
        }
    }

    /// `behind` is the segment that follows the hole.
    pub fn note_late(&mut self, flow: &mut Flow, behind: Option<&Segment>, segment: &Segment) {
        let late = describe(flow, behind, segment);
        // Mere reordering needs no record.
        if (flow.recovery.is_some() || late.waited_ns >= SHORTEST_STALL_NS)
            && let Some(recovery) = self.open(flow)
        {
            recovery.late(&late);
        }
    }

    /// Takes a retransmitted request, and returns the number of its retry.
    pub fn note_retransmission(
        &mut self,
        cx: &mut Context,
        id: Id,
        holder: Option<&Segment>,
        again: &Segment,
        sink: &mut impl Sink,
    ) -> u8 {
        cx.host_pairs[cx.flows[id].host_pair].duplication.has_retried = true;
        let Some(recovery) = self.open(&mut cx.flows[id]) else {
            cx.tally.frames.unclassified_retransmissions += 1;
            return 0;
        };
        let (seq, time_ns) = (again.start, again.first_ns);
        let cause = recovery.retransmission(&describe_repeat(cx, &cx.flows[id], holder, again));
        if cause.is_some() && !recovery.has_had_rnr() {
            recovery.repeats.note(cx, id, again, sink);
        }
        match cause {
            Some(Cause::ImpliedNak) => {
                cx.report_incident(id, IncidentKind::ImpliedNak, seq.psn(), time_ns, sink)
            }
            Some(Cause::Either) => {
                cx.report_incident(id, IncidentKind::UnexplainedRetry, seq.psn(), time_ns, sink)
            }
            Some(cause @ (Cause::Silence | Cause::Early(_))) => {
                let likely = match cause {
                    Cause::Early(likely) => likely,
                    _ => IncidentKind::Timeout,
                };
                if recovery.pending.is_full() {
                    recovery.judge_oldest(cx, id, sink);
                }
                let flow = &cx.flows[id];
                let backs_off = likely == IncidentKind::Timeout && recovery.unanswered.backs_off();
                recovery.pending.push(PendingRetry {
                    seq,
                    time_ns,
                    likely: if backs_off { IncidentKind::ExtraTimeout } else { likely },
                    flow_next: flow.next,
                    is_early: cause != Cause::Silence,
                    is_repeat: recovery.unanswered.is_repeat(),
                    is_past_replies: seq > flow.acked + NEAR && flow.is(Flags::REPLIED),
                    takes_receive: again.is(SegmentFlags::TAKES_RECEIVE),
                });
                recovery.unanswered.note_timeout(again.is(SegmentFlags::TAKES_RECEIVE));
                recovery.report_unanswered(cx, id, false, sink);
                cx.traces.start(&mut cx.flows[id], cx.now_ns);
            }
            Some(Cause::Nak) | None => {}
        }
        recovery.retries
    }

    #[inline]
    pub fn age(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let Some(at) = cx.flows[id].recovery else { return };
        let is_short = self.recoveries.len() > self.recoveries.capacity() / 2;
        let (recovery, now_ns) = (&mut self.recoveries[at], cx.now_ns);
        let delay_ns =
            if cx.flows[id].is(Flags::REPLIED) { GAP_SHOWS_NS } else { cx.settings.one_way_wait_ns };
        while recovery.pending.first().is_some_and(|retry| now_ns.abs_diff(retry.time_ns) > delay_ns) {
            recovery.judge_oldest(cx, id, sink);
        }
        let in_trouble = !recovery.pending.is_empty()
            || recovery.refusal.is_some()
            || (recovery.is_open() && cx.flows[id].has_open_messages());
        let keep_ns = if is_short { GAP_SHOWS_NS } else { KEEP_RECOVERY_NS };
        if !in_trouble && now_ns.abs_diff(recovery.active_ns) > keep_ns {
            self.stop(cx, id, sink);
        }
    }

    #[inline]
    pub fn stop(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let Some(at) = cx.flows[id].recovery.take() else { return };
        while !self.recoveries[at].pending.is_empty() {
            self.recoveries[at].judge_oldest(cx, id, sink);
        }
        self.recoveries.release(at);
    }
}

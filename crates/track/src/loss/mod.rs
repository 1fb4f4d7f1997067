//! Reports retries by their cause, and holds the blame for a timeout until the capture is cleared of missing
//! its trigger.
//!
//! It owns a record for each flow that is recovering, and of a flow changes only the link to that record.

mod recovery;

use std::io;

use rocetap_wire::Nak;

use self::recovery::{Cause, PendingRetry, Recovery, Retransmission, SHORTEST_STALL_NS};
use crate::capture_quality::{GAP_MEMORY_NS, GAP_SHOWS_NS, ImmediateRepeats};
use crate::context::Context;
use crate::rc::{Segment, SegmentFlags, Seq};
use crate::table::{Flow, HostPairId, Id, Slab};
use crate::{IncidentKind, Settings, Sink};

const KEEP_RECOVERY_NS: u64 = 2_000_000_000;
const UNANSWERED_RETRIES: u8 = 3;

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
        is_fetch: request.fetches(),
        is_passed_fetch: false,
        gap_is_visible: false,
        was_asked_again: false,
    }
}

fn describe_repeat(flow: &Flow, holder: Option<&Segment>, again: &Segment) -> Retransmission {
    let fetch = holder.filter(|held| again.fetches() && !held.is(SegmentFlags::DONE));
    let gap_is_visible = flow.acked > again.start
        && fetch.is_some_and(|fetch| fetch.end.min(flow.acked).beyond(fetch.start) > fetch.responses);
    Retransmission {
        is_passed_fetch: gap_is_visible || (again.fetches() && flow.acked > again.start + 1),
        gap_is_visible,
        was_asked_again: fetch.is_some_and(|fetch| fetch.is(SegmentFlags::ASKED_AGAIN)),
        ..describe(flow, holder, again)
    }
}

/// Reports a retry as what it is likely to be, unless the capture can have missed its trigger.
fn judge(
    cx: &mut Context,
    id: Id,
    PendingRetry { seq, time_ns, likely, .. }: PendingRetry,
    sink: &mut impl Sink,
) {
    let flow = &cx.flows[id];
    let had_gap =
        |way: HostPairId| cx.host_pairs[way].capture_gap.is_around(GAP_MEMORY_NS, time_ns, cx.now_ns);
    let is_ambiguous = !flow.replies_are_seen()
        || cx.capture.may_have_missed(time_ns)
        || had_gap(flow.host_pair)
        || had_gap(cx.host_pairs.reverse(flow.host_pair));
    let stands = !is_ambiguous || (likely == IncidentKind::ImpliedNak && flow.replies_are_seen());
    let kind = if stands { likely } else { IncidentKind::UnexplainedRetry };
    cx.report_incident(id, kind, seq.psn(), time_ns, sink);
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

    pub fn immediate_repeats(&mut self, flow: &Flow) -> Option<&mut ImmediateRepeats> {
        flow.recovery.map(|at| &mut self.recoveries[at].repeats)
    }

    /// Retries since the flow's last reply.
    pub fn unanswered_retries(&self, flow: &Flow) -> u8 {
        self.of(flow).map_or(0, |recovery| recovery.unanswered)
    }

    pub fn follows_rnr(&self, flow: &Flow, seq: Seq) -> bool {
        self.of(flow).is_some_and(|recovery| recovery.follows_rnr(seq))
    }

    pub fn note_nak(&mut self, flow: &mut Flow, nak: Nak, seq: Seq, time_ns: u64) {
        if let Some(recovery) = self.open(flow) {
            recovery.trigger(nak, seq, time_ns);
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
        let cause = recovery.retransmission(&describe_repeat(&cx.flows[id], holder, again));
        match cause {
            Some(Cause::ImpliedNak) => {
                cx.report_incident(id, IncidentKind::ImpliedNak, seq.psn(), time_ns, sink)
            }
            Some(cause @ (Cause::Silence | Cause::Early(_))) => {
                let likely = if let Cause::Early(likely) = cause { likely } else { IncidentKind::Timeout };
                if recovery.pending.is_full() {
                    judge(cx, id, recovery.pending.remove(0), sink);
                }
                recovery.pending.push(PendingRetry {
                    seq,
                    time_ns,
                    likely,
                    is_early: cause != Cause::Silence,
                });
                cx.traces.start(&mut cx.flows[id], cx.now_ns);
            }
            Some(Cause::Nak) | None => {}
        }
        let Recovery { unanswered: retries, interval_ns, .. } = *recovery;
        if cause == Some(Cause::Silence) && retries >= UNANSWERED_RETRIES && cx.flows[id].replies_are_seen() {
            cx.report_incident(
                id,
                IncidentKind::Unanswered { retries, interval_ns },
                seq.psn(),
                time_ns,
                sink,
            );
        }
        recovery.retries
    }

    #[inline]
    pub fn age(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let Some(at) = cx.flows[id].recovery else { return };
        let is_short = self.recoveries.len() > self.recoveries.capacity() / 2;
        let (recovery, now_ns) = (&mut self.recoveries[at], cx.now_ns);
        let delay_ns =
            if cx.flows[id].replies_are_seen() { GAP_SHOWS_NS } else { cx.settings.one_way_wait_ns };
        while recovery.pending.first().is_some_and(|retry| now_ns.abs_diff(retry.time_ns) > delay_ns) {
            judge(cx, id, recovery.pending.remove(0), sink);
        }
        let in_trouble =
            !recovery.pending.is_empty() || (recovery.is_open() && cx.flows[id].has_open_messages());
        let keep_ns = if is_short { GAP_SHOWS_NS } else { KEEP_RECOVERY_NS };
        if !in_trouble && now_ns.abs_diff(recovery.active_ns) > keep_ns {
            self.stop(cx, id, sink);
        }
    }

    #[inline]
    pub fn stop(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let Some(at) = cx.flows[id].recovery.take() else { return };
        self.recoveries[at].pending.drain(..).for_each(|retry| judge(cx, id, retry, sink));
        self.recoveries.release(at);
    }
}

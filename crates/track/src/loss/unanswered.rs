//! A run of retries with no reply between them, and when it means that the requester is cut off.
//!
//! A QP with a fixed ACK timeout fails after at most seven, so a few in a row are reported at once. Adaptive
//! retransmission starts within microseconds, doubles its wait and fails only after tens of seconds: it makes a
//! dozen retries in an outage that the application never notices.

use super::had_gaps;
use super::recovery::{Recovery, Retransmission, SHORTEST_STALL_NS};
use crate::context::Context;
use crate::rc::Seq;
use crate::table::{Flags, Id};
use crate::{IncidentKind, Silence, Sink};

const FEWEST_RETRIES: u8 = 3;
/// With no reply in view, loss alone can explain a few more.
const FEWEST_ONE_WAY_RETRIES: u8 = 5;
/// A run that may yet end in a reply is reported when it has lasted this long.
const PATIENCE_NS: u64 = 10_000_000_000;
/// Or this long, if the requester stops or the capture ends.
const LAST_PATIENCE_NS: u64 = 100_000_000;
/// A requester has stopped when it is silent for this many of its last wait.
const WAITS_UNTIL_STOPPED: u64 = 4;

#[derive(Clone, Copy, Default)]
pub struct Unanswered {
    retries: u8,
    reported: u8,
    /// Where the latest began, and how far the flow had come by then.
    seq: Seq,
    flow_next: Seq,
    first_ns: u64,
    last_ns: u64,
    /// Between the last two.
    interval_ns: u64,
    is_repeat: bool,
    backs_off: bool,
    /// The latest had no trigger, and whether an RNR NAK that the tap missed could be one.
    is_timeout: bool,
    takes_receive: bool,
}

impl Unanswered {
    pub fn retries(&self) -> u8 {
        self.retries
    }

    pub fn is_reported(&self) -> bool {
        self.reported > 0
    }

    /// Whether the latest retry began no later in the sequence than the one before.
    pub fn is_repeat(&self) -> bool {
        self.is_repeat
    }

    pub fn backs_off(&self) -> bool {
        self.backs_off
    }

    /// Whether a timer has gone back to a PSN no earlier than `acked`. The requester has then had that reply
    /// already, and only the capture has it late.
    pub fn began_after(&self, acked: Seq) -> bool {
        self.is_timeout && acked <= self.seq
    }

    /// Whether a retry begins where two in a row would, after a wait that has grown.
    pub fn is_repeated_by(&self, again: &Retransmission) -> bool {
        self.is_timeout
            && self.seq == again.seq
            && again.time_ns.saturating_sub(self.last_ns)
                >= self.interval_ns.max(again.ack_latency_ns.saturating_mul(2))
    }

    pub fn note_retry(&mut self, again: &Retransmission) {
        // To get this far, the requester has had a reply.
        if self.retries > 0
            && again.seq > self.seq
            && (again.flow_next != self.flow_next || again.seq >= self.flow_next)
        {
            *self = Self::default();
        }
        let interval_ns = if self.retries == 0 { 0 } else { again.time_ns.saturating_sub(self.last_ns) };
        let has_grown = self.interval_ns > 0 && interval_ns / 3 >= self.interval_ns / 2;
        *self = Self {
            retries: self.retries.saturating_add(1),
            seq: again.seq,
            flow_next: again.flow_next,
            first_ns: if self.retries == 0 { again.time_ns } else { self.first_ns },
            last_ns: again.time_ns,
            interval_ns,
            is_repeat: self.retries > 0 && again.seq <= self.seq,
            backs_off: self.backs_off || (self.is_timeout && (has_grown || interval_ns < SHORTEST_STALL_NS)),
            is_timeout: false,
            ..*self
        };
    }

    pub fn note_timeout(&mut self, takes_receive: bool) {
        (self.is_timeout, self.takes_receive) = (true, takes_receive);
    }
}

impl Recovery {
    /// Reports the retries of the run that are due. `is_over` if nothing more of the flow will be seen.
    pub(super) fn report_unanswered(
        &mut self,
        cx: &mut Context,
        id: Id,
        is_over: bool,
        sink: &mut impl Sink,
    ) {
        let flow = &cx.flows[id];
        let patience = flow.patience();
        let fewest =
            patience.map_or(FEWEST_RETRIES, |patience| patience.retry_limit.clamp(1, FEWEST_RETRIES));
        if self.unanswered.retries < fewest {
            return;
        }
        if flow.is(Flags::REPLIED) {
            self.notice_replies(flow.acked, cx.now_ns);
        }
        let run = &mut self.unanswered;
        let sees_replies = flow.replies_are_seen();
        let is_stuck =
            run.retries >= FEWEST_ONE_WAY_RETRIES && flow.next == run.flow_next && !run.takes_receive;
        if !run.is_timeout || !(sees_replies || is_stuck) {
            return;
        }
        let (lasted_ns, silence_ns) =
            (run.last_ns.saturating_sub(run.first_ns), cx.now_ns.saturating_sub(run.last_ns));
        let wait_ns = run.interval_ns.max(patience.map_or(0, |patience| patience.timeout_ns()));
        let has_waited = silence_ns > wait_ns.saturating_mul(WAITS_UNTIL_STOPPED).max(LAST_PATIENCE_NS);
        let has_stopped = is_over || has_waited;
        let is_due = match (run.backs_off, sees_replies && !had_gaps(cx, flow, run.first_ns)) {
            // So few say nothing until the last of them has timed out too.
            (_, is_clear) if run.retries < FEWEST_RETRIES => is_clear && has_stopped && silence_ns > wait_ns,
            _ if lasted_ns >= PATIENCE_NS => true,
            (false, true) => true,
            (false, false) => has_stopped,
            (true, true) => {
                has_stopped
                    && (lasted_ns.saturating_add(silence_ns) >= LAST_PATIENCE_NS
                        || silence_ns > run.interval_ns.saturating_mul(WAITS_UNTIL_STOPPED))
            }
            (true, false) => has_stopped && sees_replies && lasted_ns >= LAST_PATIENCE_NS,
        };
        if is_due && run.reported < run.retries {
            let silence = Silence {
                interval_ns: lasted_ns.checked_div(u64::from(run.retries - 1)).unwrap_or(wait_ns),
                never_replied: !flow.is(Flags::REPLIED) && run.seq == flow.origin,
                patience,
            };
            for retries in run.reported.saturating_add(1).max(fewest)..=run.retries {
                cx.report_incident(
                    id,
                    IncidentKind::Unanswered { retries, silence },
                    run.seq.psn(),
                    run.last_ns,
                    sink,
                );
            }
            run.reported = run.retries;
        }
    }
}

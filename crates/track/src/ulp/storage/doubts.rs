//! Completions that follow a hole in the target's flow.
//!
//! If the capture missed the real completion, and then the next command with that tag, this one is that command's.
//! So the I/O waits until the hole is filled, or a later command shows that none was missed.

use super::{CommandQueue, Commands, holes_since};
use crate::capture_quality::GAP_SHOWS_NS;
use crate::context::Context;
use crate::table::Id;
use crate::{IoOutcome, Sink};

/// Of one queue. Older ones are given up.
const MOST_WAITING: u32 = 32;

#[derive(Clone, Copy)]
pub struct Doubt {
    outcome: IoOutcome,
    end_ns: u64,
    /// A command has come since, so the initiator's flow shows any that was missed.
    is_followed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    NextCommand,
    NoMore,
}

/// Whether all that the target has sent is acknowledged, with no gap in the capture since then.
fn was_all_seen(cx: &Context, initiator: Id, since_ns: u64) -> bool {
    cx.flows[initiator].peer.map(|peer| &cx.flows[peer]).is_some_and(|target| {
        target.acked >= target.next
            && !cx.host_pairs[target.host_pair].capture_gap.is_around(GAP_SHOWS_NS, since_ns, cx.now_ns)
    })
}

impl Commands {
    #[cold]
    pub(super) fn doubt(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        at: Id,
        outcome: IoOutcome,
        sink: &mut impl Sink,
    ) {
        let mut waiting = self.pool[at].clone();
        (waiting.flow, waiting.doubt) =
            (None, Some(Doubt { outcome, end_ns: cx.now_ns, is_followed: false }));
        if self.pool.push(&mut queue.doubtful, waiting).is_none() {
            return self.end(cx, id, queue, at, IoOutcome::Unfinished, sink);
        }
        self.unindex(cx, id, queue, at);
        self.pool.remove(&mut queue.open, at);
        self.pool[at].flow = None;
    }

    #[inline(never)]
    pub(super) fn settle_doubts(
        &mut self,
        cx: &mut Context,
        id: Id,
        queue: &mut CommandQueue,
        evidence: Evidence,
        sink: &mut impl Sink,
    ) {
        let mut cursor = queue.doubtful.head;
        while let Some(at) = cursor {
            cursor = self.pool.next(at);
            let [initiator_has_hole, target_has_hole] = holes_since(&cx.flows, id, &self.pool[at]);
            let target_has_hole = target_has_hole && !was_all_seen(cx, id, self.pool[at].start_ns);
            let Some(doubt) = &mut self.pool[at].doubt else { continue };
            doubt.is_followed |= evidence == Evidence::NextCommand;
            let outcome = match !target_has_hole || (doubt.is_followed && !initiator_has_hole) {
                true => doubt.outcome,
                false if evidence == Evidence::NoMore || queue.doubtful.len > MOST_WAITING => {
                    IoOutcome::Unfinished
                }
                false => continue,
            };
            let end_ns = doubt.end_ns;
            self.pool.remove(&mut queue.doubtful, at);
            self.report(cx, id, queue, at, (outcome, end_ns), sink);
        }
    }
}

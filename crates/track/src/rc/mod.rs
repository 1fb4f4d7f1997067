//! The connected transports, RC, XRC and UC: from PSNs to messages.
//!
//! It owns the messages that wait and the gaps in read responses, keeps each flow's sequence numbers, and tells
//! [`Loss`], [`Ulp`] and [`Nccl`] what they need. It never pairs, adds or removes a flow.

mod in_order;
mod jumps;
mod queue;
mod replies;
mod reply;
mod requests;
mod responses;
mod segment;
mod seq;
mod settle;

use std::io;

use self::jumps::Jumps;
pub use self::jumps::{Jump, NEAR};
use self::queue::Cursor;
pub use self::queue::Queue;
pub use self::reply::{Reply, ReplyKind};
pub use self::requests::{Placed, mtu_log2};
use self::responses::Gap;
pub use self::responses::Responses;
pub use self::segment::{Segment, SegmentFlags};
pub use self::seq::Seq;
use crate::arrival::Arrival;
use crate::capture_quality::CLOCK_STEP_NS;
use crate::connection::Ending;
use crate::context::Context;
use crate::loss::Loss;
use crate::table::{Flags, Flow, Id, Pool};
use crate::ulp::{Nccl, Ulp};
use crate::{Settings, Sink};

/// Setting up a connection takes longer than this.
pub const RECONNECT_NS: u64 = 10_000_000;

pub struct Rc {
    segments: Pool<Segment>,
    gaps: Pool<Gap>,
    jumps: Jumps,
    loss: Loss,
    ulp: Ulp,
    nccl: Nccl,
}

impl Rc {
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            segments: Pool::new(settings.pool_size(16), settings.memory)?,
            gaps: Pool::new(settings.pool_size(16), settings.memory)?,
            jumps: Jumps::new(settings.pool_size(2), settings.memory)?,
            loss: Loss::new(settings)?,
            ulp: Ulp::new(settings)?,
            nccl: Nccl::new(settings)?,
        })
    }

    /// The entries in use, and the capacity.
    pub fn pool_use(&self) -> (usize, usize) {
        let (commands, room) = self.ulp.pool_use();
        (
            self.segments.len() + self.gaps.len() + commands,
            self.segments.capacity() + self.gaps.capacity() + room,
        )
    }

    #[inline(always)]
    pub fn ulp(&self) -> &Ulp {
        &self.ulp
    }

    #[inline(always)]
    pub fn nccl(&self) -> &Nccl {
        &self.nccl
    }

    pub fn loss_mut(&mut self) -> &mut Loss {
        &mut self.loss
    }

    pub fn jumps(&mut self) -> &mut Jumps {
        &mut self.jumps
    }

    pub fn ulp_mut(&mut self) -> &mut Ulp {
        &mut self.ulp
    }

    /// What a flow has sent and not settled.
    #[inline]
    pub fn newest_first(&self, flow: &Flow) -> impl Iterator<Item = Segment> {
        let queued = std::iter::successors(flow.queue.list.tail, |&at| self.segments.previous(at));
        Segment::of_newest(flow).into_iter().chain(queued.map(|at| self.segments[at]))
    }

    /// The segment that a reply at `seq` would answer.
    pub fn answered_by(&self, flow: &mut Flow, seq: Seq) -> Option<Segment> {
        let queued = flow.queue.seek(&self.segments, Cursor::Replies, seq).map(|at| self.segments[at]);
        let holder = Segment::of_newest(flow).filter(|newest| newest.start <= seq).or(queued);
        holder.filter(|segment| seq < segment.latest_end())
    }

    /// The most that `next` can be, given a read whose length in packets is not known yet.
    #[inline]
    pub fn latest_next(&self, flow: &Flow) -> Seq {
        let tail = flow.is(Flags::QUEUED).then_some(flow.queue.list.tail).flatten();
        tail.map_or(flow.next, |tail| self.segments[tail].latest_end().max(flow.next))
    }

    /// Shows the upper layer a message's first packet, the first time that it crosses. If the message is part
    /// of a command, its progress then reaches that command. Returns whether it may be. `previous_ns` is the time
    /// of the flow's request before it.
    #[inline(always)]
    pub fn show_to_ulp(
        &mut self,
        cx: &mut Context,
        id: Id,
        arrival: &Arrival<'_>,
        previous_ns: u64,
        sink: &mut impl Sink,
    ) -> bool {
        let may_concern = Ulp::may_concern(&cx.flows[id], &arrival.packet);
        if may_concern {
            self.tie_to_command(cx, id, arrival, sink);
        } else if self.nccl.may_concern(&arrival.packet) {
            self.nccl.write_begun(cx, id, arrival, previous_ns, sink);
        }
        may_concern
    }

    #[inline(never)]
    fn tie_to_command(&mut self, cx: &mut Context, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) {
        let Some(command) = self.ulp.message_begun(cx, id, arrival, sink) else { return };
        self.queue_newest(cx, id, sink);
        let flow = &mut cx.flows[id];
        if let Some(at) =
            flow.queue.find(&self.segments, Cursor::Requests, flow.next.nearest(arrival.packet.psn()))
        {
            self.segments[at].command = Some(command);
            self.ulp.message_grown(id, &self.segments[at], cx.now_ns);
        }
    }

    fn for_each_queued(&mut self, flow: &Flow, mut change: impl FnMut(&mut Segment)) {
        let mut cursor = flow.queue.list.head;
        while let Some(at) = cursor {
            change(&mut self.segments[at]);
            cursor = self.segments.next(at);
        }
    }

    /// What a flow holds was measured against the wrong replies, so it goes with no blame, and its reads with
    /// no times.
    pub fn disown_replies(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        self.for_each_queued(&cx.flows[id], |segment| {
            segment.ack_latency_ns = None;
            if segment.fetches() {
                segment.flags |= SegmentFlags::UNTIMED;
            }
        });
        self.settle_unanswered(cx, id, None, sink);
    }

    pub fn forget_responses(&mut self, entry: &mut Flow) {
        entry.responses.forget(&mut self.gaps);
    }

    /// After the clock has stepped back, what a flow holds cannot be timed, and its waits start again.
    #[inline]
    pub fn notice_clock_step(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        let now_ns = cx.now_ns;
        if cx.flows[id].last_ns.saturating_sub(now_ns) > CLOCK_STEP_NS {
            self.queue_newest(cx, id, sink);
            cx.flows[id].last_ns = now_ns;
            self.for_each_queued(&cx.flows[id], |segment| segment.forget_times(now_ns));
        }
    }

    /// Ends the waits that are over.
    #[inline]
    pub fn age(&mut self, cx: &mut Context, id: Id, sink: &mut impl Sink) {
        self.loss.report_failure(cx, id, false, sink);
        if Segment::of_newest(&cx.flows[id]).is_some_and(|newest| settle::is_overdue(cx, id, &newest)) {
            self.queue_newest(cx, id, sink);
        }
        if cx.flows[id].is(Flags::QUEUED) {
            self.settle(cx, id, sink);
        }
        self.loss.age(cx, id, sink);
        self.ulp.age(cx, id, sink);
        self.nccl.age(cx, id, sink);
    }

    /// Settles all that a flow holds.
    #[inline]
    pub fn stop(&mut self, cx: &mut Context, id: Id, ending: Ending, sink: &mut impl Sink) {
        if cx.flows[id].is(Flags::STARTED) {
            self.nccl.stop(cx, id, ending, sink);
            self.loss.report_failure(cx, id, true, sink);
            self.settle_all(cx, id, ending, sink);
            self.loss.stop(cx, id, sink);
            self.ulp.stop(cx, id, ending, sink);
        }
        // At the end of the input this would be a cache miss per flow, mostly for nothing.
        if ending != Ending::Finished || self.gaps.len() > 0 {
            let answered_at = cx.flows[id].peer.unwrap_or(id);
            self.forget_responses(&mut cx.flows[answered_at]);
        }
    }

    /// Starts to load what a packet of this flow will need, once the flow itself is loaded.
    #[inline(always)]
    pub fn prefetch(&self, cx: &Context, flow: &Flow, is_reply: bool) {
        self.segments.prefetch(if is_reply { flow.queue.list.head } else { flow.queue.list.tail });
        if let Some(recovery) = flow.recovery {
            std::hint::cold_path();
            self.loss.prefetch(recovery);
            self.segments.prefetch(flow.queue.list.head);
            cx.host_pairs.prefetch(flow.host_pair, true);
        }
    }

    /// The command that a reply to this flow is likeliest to concern, once its segments are loaded.
    #[inline(always)]
    pub fn oldest_command(&self, flow: &Flow) -> Option<Id> {
        self.segments[flow.queue.list.head?].command
    }
}

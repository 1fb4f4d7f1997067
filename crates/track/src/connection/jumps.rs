//! Decides what a request that jumped was: a damaged packet, the end of a gap, or the start of a new connection.

use rocetap_wire::Psn;

use super::{Connections, Ending};
use crate::Sink;
use crate::arrival::Arrival;
use crate::context::count;
use crate::rc::{Jump, NEAR, Placed, RECONNECT_NS, Reply, ReplyKind, SegmentFlags, Seq};
use crate::table::{Flags, Id, MAX_JUMP};

/// A second packet with a held PSN is the mirror's copy if it comes within this.
const COPY_NS: u64 = 1_000_000;
/// After this long with no packet to follow a jump, none is expected.
const LONELY_NS: u64 = 1_000_000_000;
/// No requester goes back past this many packets that the tap saw acknowledged.
const LONGEST_RECALL: u32 = 8192;

impl Connections<'_> {
    /// Takes a request that is out of sequence, or that follows a jump. `None` for a mirror's copy.
    pub fn place_request(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<Placed> {
        let flow = &self.cx.flows[id];
        if flow.is(Flags::STARTED) {
            if !flow.is(Flags::JUMPED) {
                self.rc.withdraw_short_jump(self.cx, id, arrival, sink);
            }
            self.weigh_jump(id, arrival, sink)?;
            if self.is_reused(id, arrival) {
                self.disconnect(id, sink);
            } else if self.rc.is_jump(&self.cx.flows[id], &arrival.packet) {
                self.refute_jump(id);
                self.rc.hold_jump(self.cx, id, arrival);
                return Some(Placed::AtEnd);
            }
        }
        Some(self.rc.place_request(self.cx, id, arrival, sink))
    }

    /// Sees what a request says about the one that is held, if any. `None` if it is a copy of that one.
    fn weigh_jump(&mut self, id: Id, arrival: &Arrival<'_>, sink: &mut impl Sink) -> Option<()> {
        let (flow, psn) = (&self.cx.flows[id], arrival.packet.psn());
        let fits_flow = !self.rc.is_jump(flow, &arrival.packet);
        let Some(jump) = self.rc.jumps().of(self.cx, id) else { return Some(()) };
        let (distance, past_next) = (jump.distance_to(psn), psn.since(flow.next.psn()));
        let is_short = jump.is_short;
        let is_confirmed = match distance {
            0 if !is_short && arrival.time_ns.abs_diff(jump.segment.first_ns) < COPY_NS => return None,
            0 => !is_short,
            ..0 if is_short && past_next >= 0 => {
                jump.overtaken += 1;
                return Some(());
            }
            _ if is_short => fits_flow,
            // After a read that is asked for again, so is all that followed it.
            1.. if jump.segment.fetches() && past_next < 0 => true,
            // Of the two places that it could continue, the nearer.
            _ if fits_flow => distance.unsigned_abs() < past_next.unsigned_abs(),
            _ => (-NEAR.cast_signed()..=MAX_JUMP.cast_signed()).contains(&distance),
        };
        match is_confirmed {
            true => self.confirm_jump(id, distance.unsigned_abs() <= NEAR, sink),
            false => self.refute_jump(id),
        }
        Some(())
    }

    /// A reply confirms a jump of the flow that it answers by covering it, or by asking for what it skipped.
    #[inline(never)]
    pub fn weigh_jump_by_reply(&mut self, id: Id, reply: &Reply, sink: &mut impl Sink) {
        let Some(jump) = self.rc.jumps().of(self.cx, id) else { return };
        let is_short = jump.is_short;
        let reach = (jump.segment.latest_end() + NEAR).beyond(jump.segment.start).cast_signed();
        let follows = (0..reach).contains(&jump.distance_to(reply.psn));
        let is_answered = jump.segment.fetches() && matches!(reply.kind, ReplyKind::Response { .. });
        if follows
            && (is_short
                || is_answered
                || jump.segment.start > self.cx.flows[id].next
                || self.would_restart(id))
            || (is_short && matches!(reply.kind, ReplyKind::Nak(_)))
        {
            self.confirm_jump(id, true, sink);
        }
    }

    fn would_restart(&mut self, id: Id) -> bool {
        self.rc.rests_on_one_packet(&self.cx.flows[id])
            || self.rc.jumps().of(self.cx, id).copied().is_some_and(|jump| self.begins_connection(id, &jump))
    }

    /// Ends the wait for a jump that nothing has followed, once it is long or `is_over`. Alone, a jump is
    /// believed only where the flow has come up to it, or as the whole of a new connection's first message.
    #[inline(always)]
    pub fn age_jump(&mut self, id: Id, is_over: bool, sink: &mut impl Sink) {
        if self.cx.flows[id].is(Flags::JUMPED) {
            self.end_lone_jump(id, is_over, sink);
        }
    }

    #[cold]
    fn end_lone_jump(&mut self, id: Id, is_over: bool, sink: &mut impl Sink) {
        let Some(jump) = self.rc.jumps().of(self.cx, id).copied() else { return };
        let is_message = jump.segment.has_all_requests() && jump.quiet_ns >= RECONNECT_NS;
        let is_reached = jump.segment.start == self.cx.flows[id].next && jump.is_short;
        if is_over || self.cx.now_ns.abs_diff(jump.segment.first_ns) > LONELY_NS {
            match is_reached || (is_message && self.begins_connection(id, &jump)) {
                true => self.confirm_jump(id, true, sink),
                false if is_over => {
                    // Under sampling many flows end so, and one PSN stands for the gap that each may have.
                    self.cx.tally.frames.skipped_psns += 1;
                    let host_pair = self.cx.flows[id].host_pair;
                    count!(self.cx, host_pair, unverified_packets, 1);
                    self.rc.jumps().take(self.cx, id);
                }
                false => {}
            }
        }
    }

    fn refute_jump(&mut self, id: Id) {
        self.cx.tally.frames.stray_packets += u64::from(self.rc.jumps().take(self.cx, id).is_some());
    }

    /// Whether no gap in the capture, and no retry, can account for a jump.
    fn begins_connection(&self, id: Id, jump: &Jump) -> bool {
        let (flow, start) = (&self.cx.flows[id], jump.segment.start);
        let (ahead, behind) = (start.beyond(flow.next), flow.acked.min(flow.next).beyond(start));
        let port_moved = jump.udp_port != flow.udp_port && !flow.is(Flags::PORT_VARIES);
        let is_before_origin = flow.origin.beyond(start) > 0 && flow.next.beyond(flow.origin) < MAX_JUMP;
        jump.is_unreliable != flow.is(Flags::UNRELIABLE)
            || behind > MAX_JUMP
            // No link carries a packet in a nanosecond.
            || (ahead > MAX_JUMP && (port_moved || u64::from(ahead) > jump.quiet_ns))
            || (may_reconnect(jump) && (behind > LONGEST_RECALL && !jump.segment.fetches() || is_before_origin))
    }

    /// `is_followed_closely` unless the packet that confirms it has jumped too, as under sampling.
    fn confirm_jump(&mut self, id: Id, is_followed_closely: bool, sink: &mut impl Sink) {
        let Some(mut jump) = self.rc.jumps().take(self.cx, id) else { return };
        let (psn, ahead) = (jump.segment.start.psn(), jump.segment.start.beyond(self.cx.flows[id].next));
        // Then it is the flow's first packet that is out of place.
        let is_better_start = self.rc.rests_on_one_packet(&self.cx.flows[id])
            && !jump.is_short
            && (is_followed_closely || ahead == 0);
        if self.begins_connection(id, &jump) {
            self.disconnect(id, sink);
            self.restart(id, psn, &jump);
        } else if is_better_start {
            self.cx.tally.frames.stray_packets += u64::from(is_followed_closely);
            self.stop(id, Ending::Interrupted, sink);
            self.restart(id, psn, &jump);
        } else if may_reconnect(&jump) {
            jump.segment.flags |= SegmentFlags::AFTER_SILENCE;
            if ahead > MAX_JUMP {
                // It is paired afresh in case it is a new connection. Its first reply says whether it is.
                let resumes = self.cx.flows[id].next.psn();
                self.ends(id).for_each(|end| self.stop(end, Ending::Interrupted, sink));
                self.disconnect(id, sink);
                self.restart(id, resumes, &jump);
            }
        }
        self.rc.place_jump(self.cx, id, &jump, sink);
        self.pairing.index_again(self.cx, id);
    }

    fn restart(&mut self, id: Id, psn: Psn, jump: &Jump) {
        self.cx.flows.update(id, |flow| {
            flow.start_at(Seq::first(psn));
            flow.flags.set(Flags::UNRELIABLE, jump.is_unreliable);
            flow.udp_port = jump.udp_port;
        });
        crate::watch::apply(self.cx, id);
    }
}

fn may_reconnect(jump: &Jump) -> bool {
    jump.segment.is(SegmentFlags::FIRST) && jump.quiet_ns >= RECONNECT_NS
}

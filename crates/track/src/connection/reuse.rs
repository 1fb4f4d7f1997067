//! Notices that a QPN serves a new connection, where no disconnect was seen.

use rocetap_wire::Verb;

use super::Connections;
use crate::arrival::Arrival;
use crate::rc::RECONNECT_NS;
use crate::table::{Flags, Id};

/// A requester retries past an ACK that crossed the tap only if that ACK was lost. This many are not.
const REPLIES_NOT_ALL_LOST: u8 = 4;
/// Longer than most ACK timeouts, and than all that are in use.
const USUAL_TIMEOUT_NS: u64 = 500_000_000;
const LONGEST_TIMEOUT_NS: u64 = 20_000_000_000;

impl Connections<'_> {
    /// Whether a request that is out of sequence shows it by itself. Others are [jumps](super::jumps).
    #[inline]
    pub(super) fn is_reused(&self, id: Id, arrival: &Arrival<'_>) -> bool {
        let (flow, packet) = (&self.cx.flows[id], &arrival.packet);
        let seq = flow.next.nearest(packet.psn());
        let unreliable = flow.is(Flags::UNRELIABLE);
        if flow.next == flow.origin {
            return false;
        }
        let quiet_ns = arrival.time_ns.saturating_sub(flow.last_ns);
        if seq == flow.next || !packet.opcode().is_first() || quiet_ns < RECONNECT_NS {
            return false;
        }
        let never_retries = unreliable || flow.is(Flags::ENDED);
        let port_moved = packet.udp_port != flow.udp_port && !flow.is(Flags::PORT_VARIES);
        let starts_over =
            seq < flow.acked && (seq == flow.origin || (packet.psn().get() == 0 && seq < flow.origin));
        // Later replies do not stand in for a lost response, so a first read may be asked for again after many.
        let is_fetch = !matches!(packet.opcode().verb(), Verb::Send | Verb::Write);
        let is_past_recall = flow.replies >= REPLIES_NOT_ALL_LOST
            && (!is_fetch || flow.replies == u8::MAX || quiet_ns > USUAL_TIMEOUT_NS);
        (port_moved && (never_retries || flow.acked >= flow.next))
            || (starts_over && is_past_recall)
            || (seq < flow.next && (never_retries || quiet_ns > LONGEST_TIMEOUT_NS))
    }
}

//! The replies that wait for their flow to be found.

use rocetap_wire::Nak;

use super::{Confidence, Pairing};
use crate::context::{Context, count};
use crate::rc::{Rc, Reply, ReplyKind};
use crate::table::{Flags, Id, Stamp};
use crate::{Incident, IncidentKind, NakCause, Sink};

const DEPTH: u32 = 128;
/// The replies to one QP that are taken to be under way when a capture begins.
const IN_FLIGHT: u32 = 8;

impl Pairing {
    #[inline]
    pub fn holds_replies(&self) -> bool {
        self.backlogs.len() > 0
    }

    pub fn hold_reply(&mut self, cx: &mut Context, id: Id, reply: &Reply) {
        let entry = &mut cx.flows[id];
        if !entry.is(Flags::STARTED) {
            entry.last_ns = reply.last_ns;
        }
        if entry.backlog.tail.is_some_and(|tail| self.backlogs[tail].extend(reply)) {
            return;
        }
        let is_short = self.backlogs.len() > self.backlogs.capacity() / 2;
        self.cut_backlog(cx, id, if is_short { 1 } else { DEPTH - 1 }, true);
        if self.backlogs.push(&mut cx.flows[id].backlog, *reply).is_none() {
            cx.tally.frames.unpaired_replies += 1;
            cx.flows[id].confidence = Confidence::LostReplies;
        }
    }

    #[inline]
    pub fn drop_backlog(&mut self, cx: &mut Context, entry: Id) {
        if cx.flows[entry].backlog.head.is_none() {
            return;
        }
        // A few may answer requests that crossed before the capture began.
        let flow = &cx.flows[entry];
        let is_one_way =
            flow.backlog.len > IN_FLIGHT || cx.host_pairs.is_silent(cx.host_pairs.reverse(flow.host_pair));
        self.cut_backlog(cx, entry, 0, is_one_way);
    }

    /// Drops the oldest replies until `len` are left.
    fn cut_backlog(&mut self, cx: &mut Context, id: Id, len: u32, is_one_way: bool) {
        let (entry, mut packets) = (&mut cx.flows[id], 0_u32);
        while entry.backlog.len > len
            && let Some(dropped) = self.backlogs.pop(&mut entry.backlog)
        {
            packets = packets.saturating_add(dropped.packets);
            entry.confidence = Confidence::LostReplies;
        }
        cx.tally.frames.unpaired_replies += u64::from(packets);
        let host_pair = entry.host_pair;
        if packets > 0 && is_one_way && !cx.host_pairs[cx.host_pairs.reverse(host_pair)].has_lookalikes {
            cx.tally.frames.one_way_replies += u64::from(packets);
            count!(cx, host_pair, unverified_packets, packets);
        }
    }

    /// A NAK is reported against its flow if that is known, and else against the host pair.
    pub fn report_nak(
        &self,
        cx: &mut Context,
        rc: &mut Rc,
        entry: Id,
        nak: Nak,
        reply: &Reply,
        sink: &mut impl Sink,
    ) {
        let flow = cx.flows[entry].peer.filter(|&id| cx.flows[id].is(Flags::STARTED));
        let refused = |held: &Reply| held.kind == ReplyKind::Nak(Nak::Rnr) && held.psn == reply.psn;
        let cause = match flow {
            _ if nak != Nak::Sequence => NakCause::Unknown,
            Some(id) => rc.cause_of_nak(&mut cx.flows[id], reply.psn),
            None if self.backlogs.iter(&cx.flows[entry].backlog).any(refused) => NakCause::AfterRnr,
            None => NakCause::Unknown,
        };
        let (kind, psn, time_ns) = (IncidentKind::Nak { nak, cause }, reply.psn, reply.first_ns);
        if let Some(id) = flow {
            if nak.is_fatal() && rc.loss_mut().hold_refusal(&mut cx.flows[id], nak, psn, time_ns) {
                return cx.traces.start(&mut cx.flows[id], time_ns);
            }
            return cx.report_incident(id, kind, psn, time_ns, sink);
        }
        let requests = cx.host_pairs.reverse(cx.flows[entry].host_pair);
        cx.host_pairs[requests].unpaired_nak = Stamp::at(time_ns);
        let (hosts, pair_number) = (cx.host_pairs[requests].hosts, requests.bits());
        let watched = cx.watch.matches_flow(&hosts, [Some(cx.flows[entry].qpn), None], None);
        sink.incident(&Incident {
            hosts,
            pair_number,
            qpn: None,
            udp_port: None,
            dscp: None,
            psn,
            time_ns,
            watched,
            kind,
        });
    }
}

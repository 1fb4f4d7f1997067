//! The replies that wait for their flow to be found.

use rocetap_wire::Nak;

use super::{Confidence, Pairing};
use crate::context::Context;
use crate::rc::{Rc, Reply, ReplyKind};
use crate::table::{Flags, Id, Stamp};
use crate::{Incident, IncidentKind, NakCause, Sink};

const DEPTH: u32 = 128;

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
        self.cut_backlog(cx, id, if is_short { 1 } else { DEPTH - 1 });
        if self.backlogs.push(&mut cx.flows[id].backlog, *reply).is_none() {
            cx.tally.frames.unpaired_replies += 1;
            cx.flows[id].confidence = Confidence::LostReplies;
        }
    }

    /// Drops the oldest replies until `len` are left.
    #[inline]
    pub fn cut_backlog(&mut self, cx: &mut Context, entry: Id, len: u32) {
        let entry = &mut cx.flows[entry];
        while entry.backlog.len > len
            && let Some(dropped) = self.backlogs.pop(&mut entry.backlog)
        {
            cx.tally.frames.unpaired_replies += u64::from(dropped.packets);
            entry.confidence = Confidence::LostReplies;
        }
    }

    /// A NAK is reported at once: against its flow if that is known, and else against the host pair.
    pub fn report_nak(
        &self,
        cx: &mut Context,
        rc: &Rc,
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
            psn,
            time_ns,
            watched,
            kind,
        });
    }
}

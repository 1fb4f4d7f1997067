//! One storage command and the instants that its latency is made of.

use rocetap_wire::ulp::Unreadable;
use rocetap_wire::{HostPair, HostsKey, Psn, Reth};

use super::doubts::Doubt;
use crate::arrival::Arrival;
use crate::clock::Clock;
use crate::rc::{Reply, Seq};
use crate::table::{Flags, Flow, Id};
use crate::ulp::protocol::{Capsule, Verdict};
use crate::{Io, IoKey, IoOp, IoOutcome, Owed};

#[derive(Clone)]
pub struct Command {
    /// The initiator's flow; `None` once the command has ended.
    pub flow: Option<Id>,
    pub capsule: Capsule,
    pub psn: Psn,
    /// Of the latest SEND with a part of it.
    pub sending_psn: Psn,
    pub is_announced: bool,
    /// Its completion cannot have gone by unmatched: its QP was paired, and replies did not run ahead of it.
    pub shows_completion: bool,
    pub is_indexed: bool,
    pub has_hung: bool,
    /// `Flow::skipped` of the initiator's flow and of the target's, when it last could not yet have completed.
    pub skipped: [u16; 2],
    pub doubt: Option<Doubt>,
    pub written_verdict: Option<Verdict>,
    pub start_ns: u64,
    /// Its last packet.
    pub sent_ns: Option<u64>,
    /// Each SEND with a part of it has ended before the next began.
    is_sent_in_order: bool,
    pub ack_ns: Option<u64>,
    /// The target's first WRITE or READ request.
    pub transfer_ns: Option<u64>,
    saw_first_transfer: bool,
    /// The length of all that have been seen.
    transfer_bytes: u32,
    first_read: Option<Seq>,
    saw_first_response: bool,
    /// The first and last READ responses, and the length of the READs whose last response has come.
    fetched_ns: Option<(u64, u64)>,
    fetched_bytes: u32,
}

impl Command {
    #[inline(always)]
    pub fn new(id: Id, flow: &Flow, capsule: Capsule, arrival: &Arrival<'_>, skipped: [u16; 2]) -> Self {
        Self {
            flow: Some(id),
            capsule,
            psn: arrival.packet.psn(),
            sending_psn: arrival.packet.psn(),
            is_announced: false,
            is_indexed: false,
            has_hung: false,
            shows_completion: flow.peer.is_some() && flow.acked <= flow.next.nearest(arrival.packet.psn()),
            skipped,
            doubt: None,
            written_verdict: None,
            start_ns: arrival.time_ns,
            sent_ns: arrival.packet.opcode().is_last().then_some(arrival.time_ns),
            is_sent_in_order: true,
            ack_ns: None,
            transfer_ns: None,
            saw_first_transfer: false,
            transfer_bytes: 0,
            first_read: None,
            saw_first_response: false,
            fetched_ns: None,
            fetched_bytes: 0,
        }
    }

    /// Whether the target has yet to begin its transfer, or to fetch all of the data.
    pub fn awaits_data(&self) -> bool {
        self.transfer_ns.is_none()
            || (self.first_read.is_some() && self.fetched_bytes < self.capsule.remote_bytes)
    }

    pub fn last_fetched_ns(&self) -> Option<u64> {
        self.fetched_ns.map(|(_, last_ns)| last_ns)
    }

    pub fn age_ns(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.start_ns)
    }

    #[inline(always)]
    pub fn key(&self, hosts: HostPair) -> IoKey {
        IoKey {
            hosts,
            protocol: self.capsule.kind.protocol(),
            namespace: self.capsule.namespace,
            op: self.capsule.op,
        }
    }

    pub fn owed(&self) -> Owed {
        match self.capsule.op {
            _ if self.capsule.remote_bytes == 0 || self.capsule.buffers.is_empty() || !self.awaits_data() => {
                Owed::Completion
            }
            _ if self.first_read.is_some() => Owed::HostData,
            IoOp::Write => Owed::Fetch,
            IoOp::Read => Owed::TargetData,
            IoOp::Flush | IoOp::Other => Owed::Completion,
        }
    }

    pub fn is_faulty(&self, outcome: IoOutcome) -> bool {
        match outcome {
            IoOutcome::Completed { status } => self.capsule.kind.fails_with(status),
            IoOutcome::Abandoned => self.has_hung,
            IoOutcome::Answered | IoOutcome::FailedOver { .. } | IoOutcome::Unfinished => false,
        }
    }

    /// Whether a transfer can be for one of the buffers that are not kept.
    pub fn has_room_for(&self, reth: &Reth) -> bool {
        self.capsule.buffers.is_full()
            && self.transfer_bytes.saturating_add(reth.len) <= self.capsule.remote_bytes
    }

    /// `next` is that of the initiator's flow.
    pub fn note_data(&mut self, bytes: u32, next: Seq, arrival: &Arrival<'_>) {
        self.is_sent_in_order &=
            self.sent_ns.is_some() && next.nearest(self.sending_psn) < next.nearest(arrival.packet.psn());
        self.capsule.remote_bytes = self.capsule.remote_bytes.saturating_sub(bytes);
        self.sending_psn = arrival.packet.psn();
        self.sent_ns = arrival.packet.opcode().is_last().then_some(arrival.time_ns);
    }

    /// For a completion that has none of its own. The capture may have missed it, and with it a read's length.
    #[cold]
    pub fn earlier_verdict(&self) -> Verdict {
        let bytes = if self.capsule.op == IoOp::Read { 0 } else { self.capsule.bytes };
        let missed = Verdict {
            outcome: IoOutcome::Answered,
            bytes,
            holds_data: false,
            unread: Some(Unreadable::Foreign),
        };
        self.written_verdict.unwrap_or(missed)
    }

    #[inline(always)]
    pub fn note_verdict(&mut self, verdict: &Verdict, time_ns: u64) {
        self.capsule.bytes = verdict.bytes;
        if verdict.holds_data {
            (self.transfer_ns, self.saw_first_transfer) = (Some(time_ns), true);
        }
    }

    /// `read` is the PSN of a READ request, and `None` for a WRITE.
    pub fn note_transfer(&mut self, reth: &Reth, read: Option<Seq>, was_overtaken: bool, time_ns: u64) {
        self.transfer_ns.get_or_insert(time_ns);
        self.transfer_bytes = self.transfer_bytes.saturating_add(reth.len);
        self.saw_first_transfer |=
            !was_overtaken && (self.capsule.begins_at(reth) || self.capsule.resumes_at(reth));
        if let Some(read) = read {
            self.first_read = Some(self.first_read.map_or(read, |first| first.min(read)));
        }
    }

    #[inline]
    pub fn note_fetched(&mut self, seq: Seq, reply: &Reply, finished_bytes: u32) {
        if self.first_read.is_some_and(|first| first <= seq) {
            self.saw_first_response |= self.fetched_ns.is_none() && self.first_read == Some(seq);
            self.fetched_ns =
                Some((self.fetched_ns.map_or(reply.first_ns, |(first_ns, _)| first_ns), reply.last_ns));
            self.fetched_bytes = self.fetched_bytes.saturating_add(finished_bytes);
        }
    }

    /// Data access and data preparation latency. Each is absent if a packet that bounds it was not seen.
    fn segments_ns(&self, op: IoOp, end_ns: u64) -> (Option<u64>, Option<u64>) {
        let transfer_ns = self.transfer_ns.filter(|_| self.saw_first_transfer);
        let until_transfer_ns = transfer_ns.and_then(|ns| ns.checked_sub(self.start_ns));
        match op {
            IoOp::Flush | IoOp::Other => (None, None),
            IoOp::Read => (until_transfer_ns, None),
            IoOp::Write if self.capsule.remote_bytes == 0 => {
                (self.sent_ns.filter(|_| self.is_sent_in_order).and_then(|ns| end_ns.checked_sub(ns)), None)
            }
            IoOp::Write => {
                let whole = self.fetched_ns.filter(|_| self.fetched_bytes >= self.capsule.remote_bytes);
                let after_data_ns = whole.and_then(|(_, last_ns)| end_ns.checked_sub(last_ns));
                let dal_ns =
                    until_transfer_ns.zip(after_data_ns).map(|(before, after)| before.saturating_add(after));
                (
                    dal_ns,
                    transfer_ns
                        .zip(self.fetched_ns.filter(|_| self.saw_first_response))
                        .and_then(|(asked_ns, (first_ns, _))| first_ns.checked_sub(asked_ns)),
                )
            }
        }
    }

    #[inline(always)]
    pub fn finish(
        &self,
        key: IoKey,
        flow: &Flow,
        outcome: IoOutcome,
        end_ns: u64,
        host_ack_ns: Option<u64>,
    ) -> Io {
        let is_timed = outcome.is_completed() && key.op != IoOp::Other;
        let iol_ns = end_ns.checked_sub(self.start_ns).filter(|_| is_timed);
        let (dal_ns, dpl_ns) = if iol_ns.is_some() { self.segments_ns(key.op, end_ns) } else { (None, None) };
        Io {
            key,
            qpn: flow.qpn,
            psn: self.psn,
            tag: self.capsule.tag,
            command: self.capsule.kind,
            shared_vlan: None,
            watched: flow.is(Flags::WATCHED),
            bytes: self.capsule.bytes,
            start_ns: self.start_ns,
            outcome,
            iol_ns,
            dal_ns,
            dpl_ns,
            command_ack_ns: self.ack_ns,
            shortest_ns: 0,
            host_ack_ns,
        }
    }

    /// Takes out the times that the clock cannot give.
    #[cold]
    pub fn withhold_times(&self, io: &mut Io, clock: &Clock, hosts: HostsKey, end_ns: u64) {
        let shortest_ns = clock.shortest_round_trip_ns(hosts, self.start_ns);
        let (first_fetched_ns, last_fetched_ns) = self.fetched_ns.unzip();
        let (start_ns, end) = (Some(self.start_ns), Some(end_ns));
        let kept = |duration_ns: Option<u64>, bounds: &[Option<u64>]| {
            let bounds = bounds.iter().flatten().copied();
            let runs_evenly = clock.runs_evenly(bounds.clone().min()?, bounds.clone().max()?);
            duration_ns.filter(|&ns| {
                runs_evenly && ns >= shortest_ns && !bounds.clone().any(|ns| clock.is_guess(ns))
            })
        };
        io.iol_ns = kept(io.iol_ns, &[start_ns, end]);
        io.dal_ns = match io.key.op {
            IoOp::Read => kept(io.dal_ns, &[start_ns, self.transfer_ns]),
            _ if self.transfer_ns.is_none() => kept(io.dal_ns, &[self.sent_ns, end]),
            _ => kept(io.dal_ns, &[start_ns, self.transfer_ns, last_fetched_ns, end]),
        };
        io.dpl_ns = kept(io.dpl_ns, &[self.transfer_ns, first_fetched_ns]);
        io.command_ack_ns = clock
            .measured(self.sent_ns.unwrap_or(self.start_ns), io.command_ack_ns)
            .filter(|&ns| ns >= shortest_ns);
        io.host_ack_ns = io.host_ack_ns.filter(|&ns| ns >= shortest_ns);
        io.shortest_ns = shortest_ns.try_into().unwrap_or(u32::MAX);
    }
}

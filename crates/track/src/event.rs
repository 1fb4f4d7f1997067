//! What the tracker reports. Every event has a fixed size and stands alone.

use rocetap_wire::{HostPair, LinkType, Nak, Packet, Pause, Psn, Qpn, Vni, cm};

use crate::{
    CommandKind, Connection, Crossing, Frame, Hang, IoProtocol, LinkSample, Mark, MtuSign, NcclKey,
    PacketCounts, Spell, Standing, Tally,
};

/// Takes the tracker's events. It is called on the packet path, so it must not allocate, lock or wait.
pub trait Sink {
    /// Once per message, when its outcome is settled.
    fn message(&mut self, message: &Message);
    fn incident(&mut self, incident: &Incident);
    /// Returns `false` if there is no room; the tracker then keeps the counts and offers them again later.
    fn traffic(&mut self, traffic: &Traffic) -> bool;
    fn pause(&mut self, frame: &PauseFrame);
    /// A storage command was sent. Exactly one [`Sink::io`] with the same key follows.
    fn io_started(&mut self, key: &IoKey);
    fn io(&mut self, io: &Io);
    /// A packet of a watched flow, or one of the few hundred that follow an incident, for up to a thousand
    /// incidents a second.
    /// `headers` is the frame without its payload.
    fn traced_packet(&mut self, packet: &TracedPacket, headers: &[u8]);
    /// The time from a packet to the mirror's copy of it, once for each packet that has one.
    fn queueing_delay(&mut self, _delay_ns: u64) {}
    /// A step in the life of a connection that the CM exchange shows.
    fn connection(&mut self, _connection: &Connection) {}
    /// About once a second for each storage queue whose commands stay open.
    fn hang(&mut self, _hang: &Hang) {}
    fn mtu_sign(&mut self, _sign: &MtuSign) {}
    fn spell(&mut self, _connection: &NcclKey, _spell: &Spell) {}
    /// About once a second for each NCCL connection.
    fn standing(&mut self, _connection: &NcclKey, _standing: &Standing) {}
    /// A few thousand times a second at most.
    fn link_sample(&mut self, _sample: &LinkSample) {}
    /// The same packets, as in [`Sink::traced_packet`] but under their own sender and destination QP.
    fn sampled_packet(&mut self, _packet: &TracedPacket, _headers: &[u8]) {}
    /// Whether [`Sink::crossing`] is to be called. The answer must not change.
    fn wants_crossings(&self) -> bool {
        false
    }
    /// A packet that shows nothing but its PSN. Returns whether it has been taken as its flow's next.
    fn next_crossing(&mut self, _flow: u64, _psn: Psn, _time_ns: u64) -> bool {
        false
    }
    /// Every other packet, once its burst has been tracked.
    fn crossing(&mut self, _packet: &Crossing) {}
    /// Packet time moves on by a second or more at once, as in a sparse file. The events so far belong before that.
    fn leap(&mut self, _from_ns: u64, _to_ns: u64, _tally: &mut Tally) {}
    /// Comes just before the first RoCE packet, and before the first from each time on that it returns.
    fn mark(&mut self, _mark: Mark<'_>) -> u64 {
        u64::MAX
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Op {
    Send,
    Write,
    Read,
    Atomic,
    Flush,
}

impl Op {
    pub const ALL: [Self; 5] = [Self::Send, Self::Write, Self::Read, Self::Atomic, Self::Flush];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Write => "write",
            Self::Read => "read",
            Self::Atomic => "atomic",
            Self::Flush => "flush",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Complete,
    Failed,
    Incomplete,
}

impl Outcome {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// `src` is the requester.
    pub hosts: HostPair,
    /// A small number that stands for `hosts` in this tracker until they go idle. It can spare a lookup.
    /// The other direction differs in the lowest bit, unless the host talks to itself.
    pub pair_number: u32,
    /// The destination QP of the requests.
    pub qpn: Qpn,
    pub first_psn: Psn,
    pub udp_port: u16,
    /// The DSCP and the ECN field of its requests.
    pub traffic_class: u8,
    /// Of the path MTU, or 0 while unknown.
    pub mtu_log2: u8,
    /// A reply shows that it arrived.
    pub is_answered: bool,
    pub op: Op,
    pub outcome: Outcome,
    pub watched: bool,
    pub bytes: u32,
    pub retransmitted_packets: u32,
    /// When its first data packet crossed; its request, where there is no data packet.
    pub start_ns: u64,
    /// Only a complete message has one.
    pub fct_ns: Option<u64>,
    pub ack_latency_ns: Option<u64>,
}

impl Message {
    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }

    /// Flow effective throughput, in bits per second.
    #[inline]
    pub fn fet_bps(&self) -> Option<u64> {
        let fct_ns = self.fct_ns.filter(|&ns| ns > 0)?;
        // On x86-64, `round` is a library call, and an unsigned conversion takes several instructions.
        Some((f64::from(self.bytes) * 8e9 / fct_ns as i64 as f64 + 0.5) as i64 as u64)
    }
}

/// Something went wrong on a flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Incident {
    /// `src` is the requester.
    pub hosts: HostPair,
    /// As in [`Message`].
    pub pair_number: u32,
    /// The destination QP of the requests; `None` for a NAK that is not paired with its flow.
    pub qpn: Option<Qpn>,
    /// The UDP source port of the flow's requests, where the flow is known.
    pub udp_port: Option<u16>,
    /// Likewise.
    pub dscp: Option<u8>,
    pub psn: Psn,
    pub time_ns: u64,
    pub watched: bool,
    pub kind: IncidentKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IncidentKind {
    Nak {
        nak: Nak,
        /// For a sequence NAK, what it says about the packet that it asks for.
        cause: NakCause,
    },
    Timeout,
    /// A timeout that shows no further loss: an adaptive timer repeats the one before, or was just too quick.
    ExtraTimeout,
    ImpliedNak,
    UnexplainedRetry,
    /// A retry whose trigger the capture may have missed, but which only a lost packet can have caused.
    UnexplainedLoss,
    /// The requester has retried three times or more, or as often as it may, and has had no reply.
    /// Follows each such retry, which is also reported by its own kind.
    Unanswered {
        retries: u8,
        silence: Silence,
    },
}

/// What is known of a run of retries with no reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Silence {
    pub interval_ns: u64,
    /// These are the first requests that were seen of the QP.
    pub never_replied: bool,
    /// From the CM exchange.
    pub patience: Option<cm::Patience>,
}

impl IncidentKind {
    pub fn is_timeout(self) -> bool {
        matches!(self, Self::Timeout | Self::ExtraTimeout)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NakCause {
    /// The packet never reached the tap: it was lost, or overtaken, between requester and tap.
    LostUpstream,
    /// The packet crossed the tap: it was lost between tap and responder.
    LostDownstream,
    /// Nothing was lost: the responder discarded what followed a packet that it refused with an RNR NAK.
    AfterRnr,
    /// Not a sequence NAK, or not paired with its flow.
    Unknown,
}

/// The packets that one host sent to another since the last such event, some hundreds of milliseconds ago.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    pub hosts: HostPair,
    /// As in [`Message`].
    pub pair_number: u32,
    /// Of a tenant, or else the tag that these packets first had.
    pub vlan: Option<u16>,
    /// A bit for each priority that a flow's first request has had in its VLAN tag.
    pub priorities: u8,
    pub start_ns: u64,
    pub end_ns: u64,
    pub counts: PacketCounts,
    /// The most goodput in one of the 1 ms windows that packet time is cut into.
    pub peak_bytes_per_ms: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PauseFrame {
    pub time_ns: u64,
    /// The MAC address of the port that asks for the pause.
    pub source: [u8; 6],
    pub pause: Pause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum IoOp {
    Read,
    Write,
    Flush,
    /// Any other command. It is reported only if it fails or hangs, and has no times.
    Other,
}

impl IoOp {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Flush => "flush",
            Self::Other => "other",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IoKey {
    /// `src` is the host and `dst` the target.
    pub hosts: HostPair,
    pub protocol: IoProtocol,
    /// Or the LUN. 0 for NFS.
    pub namespace: u32,
    pub op: IoOp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Io {
    pub key: IoKey,
    /// The command's destination QP and first PSN. With the hosts and `tag`, they name the same
    /// I/O at every point.
    pub qpn: Qpn,
    pub psn: Psn,
    pub tag: u64,
    pub command: CommandKind,
    /// The VLAN of the tenant that holds the plain key, where there are others. Which one does differs by point.
    pub shared_vlan: Option<u16>,
    pub watched: bool,
    pub bytes: u32,
    pub start_ns: u64,
    pub outcome: IoOutcome,
    pub iol_ns: Option<u64>,
    pub dal_ns: Option<u64>,
    pub dpl_ns: Option<u64>,
    /// The command's ACK latency, which estimates the round trip at a compute-side point.
    pub command_ack_ns: Option<u64>,
    /// Shorter times are absent, because the clock cannot give them.
    pub shortest_ns: u32,
    /// The ACK latency of a recent completion on its queue: the round trip from the tap to the host.
    pub host_ack_ns: Option<u64>,
}

impl Io {
    /// Its hosts as every point knows them.
    pub fn tenant(&self) -> HostPair {
        HostPair { vni: self.shared_vlan.map_or(self.key.hosts.vni, Vni::of_vlan), ..self.key.hosts }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoOutcome {
    /// `status` is the protocol's own code; 0 is success.
    Completed { status: u16 },
    /// Completed, with a status that the capture does not show.
    Answered,
    /// The target turned it away, for the host to send by another path. It has no latencies.
    FailedOver { status: u16 },
    /// No completion came within the wait, or before the connection ended.
    Abandoned,
    /// Still open when the capture or its time slice ended, or its completion may have gone by unseen.
    Unfinished,
}

impl IoOutcome {
    #[inline(always)]
    pub fn is_completed(self) -> bool {
        matches!(self, Self::Completed { .. } | Self::Answered)
    }

    /// Completed, with no error to be seen.
    #[inline(always)]
    pub fn is_served(self) -> bool {
        matches!(self, Self::Completed { status: 0 } | Self::Answered)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TracedPacket {
    /// The flow: `src` is the requester, for replies too.
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub psn: Psn,
    pub time_ns: u64,
    pub kind: PacketKind,
    pub watched: bool,
    pub link: LinkType,
    /// The frame's length on the wire, from its headers.
    pub frame_len: u32,
    pub payload_len: u16,
    /// It goes from `hosts.dst` to `hosts.src`.
    pub is_reply: bool,
    /// With ECN's Congestion Experienced.
    pub is_marked: bool,
}

impl TracedPacket {
    /// An unwatched packet as it stands, with its headers.
    pub(crate) fn of<'a>(packet: &Packet<'_>, frame: &Frame<'a>, time_ns: u64) -> (Self, &'a [u8]) {
        let traced = Self {
            hosts: packet.hosts(),
            qpn: packet.qpn(),
            psn: packet.psn(),
            time_ns,
            kind: PacketKind::Data,
            watched: false,
            link: frame.link,
            frame_len: packet.wire_len_in(frame.data),
            payload_len: packet.payload_len,
            is_reply: false,
            is_marked: packet.congestion_experienced(),
        };
        (traced, frame.data.get(..packet.headers_len_in(frame.data)).unwrap_or(frame.data))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PacketKind {
    /// A request or a read response, seen for the first time and in order.
    Data,
    Late,
    Retransmission,
    Ack,
    Nak(Nak),
    /// Under the flow that it slows, as far as that is known.
    Cnp,
    /// A management datagram, or an opcode that is not understood.
    Other,
}

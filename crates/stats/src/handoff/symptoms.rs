//! What a worker sums up for the search for faults, and the seam to whoever judges it.

use std::hash::{Hash, Hasher};

use rocetap_track::{
    Endpoint, HostPair, IncidentKind, IoKey, IoOp, IoProtocol, Message, Nak, NakCause, Qpn, Silence, Vni,
};

use crate::index::PairKey;
use crate::{Alignment, HopDelta, LogMoments, NcclEvents, PointStats, Signs};

/// Is shown each point's symptoms as they arrive, and told when a window ends. `()` ignores them.
pub trait Judge {
    /// `stats` already holds the counts that came with the symptoms.
    fn observe(&mut self, _point: usize, _symptoms: &Symptoms, _stats: &PointStats) {}
    fn end_window(&mut self, _point: usize, _window: Window, _points: &[PointStats], _clocks: &Alignment) {}
    fn observe_hop(&mut self, _hop: &HopDelta) {}
    /// The events so far that found one of its tables full.
    fn unattributed(&self, _point: usize) -> u64 {
        0
    }
}

impl Judge for () {}

/// A stretch of one point's packet time that has just ended.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub end_ns: u64,
    /// At least [`crate::Source::window_ns`], and more after a silence. 0 when the input has ended.
    pub elapsed_ns: u64,
}

/// What one worker has seen since its last hand-over. Each list is in order of first occurrence.
#[derive(Clone, Default)]
pub struct Symptoms {
    /// RoCE packets, of all pairs.
    pub packets: u64,
    /// The mirror's copies of them.
    pub copies: u64,
    /// Packets that the capture missed.
    pub capture_gaps: Occurrences,
    pub faults: Vec<(FaultKey, Faults)>,
    /// By the direction of the marked packets. The default pair stands for those that found no room.
    pub congestion: Vec<(HostPair, Congestion)>,
    /// For pairs that lost packets lately, by UDP source port: kibibytes sent, and one for each message. That is
    /// about in proportion to packets.
    pub port_loads: Vec<((HostPair, u16), u64)>,
    pub senders: Vec<(Party, Sending)>,
    pub io_times: Vec<(IoClass, IoTimes)>,
    /// Parts of the runs that last [`PauseRun::LONG_NS`] or more, by port and by the start of the whole run.
    pub pause_runs: Vec<((PausePort, u64), PauseRun)>,
    pub signs: Signs,
    pub nccl: NcclEvents,
}

impl Symptoms {
    pub(crate) fn clear(&mut self) {
        let Self {
            packets,
            copies,
            capture_gaps,
            faults,
            congestion,
            port_loads,
            senders,
            io_times,
            pause_runs,
            signs,
            nccl,
        } = self;
        (*packets, *copies, *capture_gaps) = Default::default();
        signs.clear();
        nccl.clear();
        faults.clear();
        congestion.clear();
        port_loads.clear();
        senders.clear();
        io_times.clear();
        pause_runs.clear();
    }
}

/// The times of the first and the last of some events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Default for Span {
    fn default() -> Self {
        Self { start_ns: u64::MAX, end_ns: 0 }
    }
}

impl Span {
    pub fn at(time_ns: u64) -> Self {
        Self { start_ns: time_ns, end_ns: time_ns }
    }

    #[inline(always)]
    pub fn cover(&mut self, other: Self) {
        *self = Self { start_ns: self.start_ns.min(other.start_ns), end_ns: self.end_ns.max(other.end_ns) };
    }

    pub fn length_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.start_ns)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occurrences {
    pub count: u64,
    pub span: Span,
}

impl Occurrences {
    #[inline]
    pub fn add(&mut self, count: u64, span: Span) {
        self.count += count;
        self.span.cover(span);
    }
}

/// A flow, as far as it is known. `hosts.src` is the requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub hosts: HostPair,
    pub qpn: Option<Qpn>,
    pub udp_port: Option<u16>,
}

impl Flow {
    pub fn any_of(hosts: HostPair) -> Self {
        Self { hosts, qpn: None, udp_port: None }
    }

    pub(crate) fn of(message: &Message) -> Self {
        Self { hosts: message.hosts, qpn: Some(message.qpn), udp_port: Some(message.udp_port) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A NAK or a retry.
    Incident(IncidentKind),
    /// The requester has retried so many times in a row with no reply. Each retry is also an incident.
    Unanswered { retries: u8 },
    /// Its time is the message's start.
    FailedMessage,
}

impl Fault {
    /// Whether it shows that the network lost a packet.
    pub fn is_loss(self) -> bool {
        match self {
            Self::Incident(IncidentKind::Nak { nak, cause }) => {
                nak == Nak::Sequence && cause != NakCause::AfterRnr
            }
            Self::Incident(kind) => matches!(
                kind,
                IncidentKind::Timeout | IncidentKind::ImpliedNak | IncidentKind::UnexplainedLoss
            ),
            _ => false,
        }
    }
}

/// When a worker's room runs short, the flow is only its pair; and at last the default pair, which names no host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FaultKey {
    pub flow: Flow,
    pub fault: Fault,
}

impl Hash for FaultKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let retries = if let Fault::Unanswered { retries } = self.fault { retries } else { 0 };
        (PairKey(self.flow.hosts), self.flow.qpn, self.flow.udp_port, retries).hash(state);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub seen: Occurrences,
    /// A bit for each DSCP of their flows.
    pub dscps: u64,
    /// Of the latest [`Fault::Unanswered`].
    pub silence: Silence,
}

/// Sums over the stretches, of about 250 ms, in which a pair was congested.
#[derive(Clone, Copy, Debug, Default)]
pub struct Congestion {
    /// Each stretch's marks or CNPs, whichever are more.
    pub signals: Occurrences,
    pub packets: u64,
    pub ecn_marked_packets: u64,
    pub cnps: u64,
}

/// Sizes in steps of four from `1 << least_log`; the last class has no end.
#[inline(always)]
fn size_class(bytes: u32, least_log: u32, classes: usize) -> usize {
    ((bytes | 1).ilog2().saturating_sub(least_log) as usize / 2).min(classes - 1)
}

/// A host as the sender of data, or as their receiver. Tenants that share an address are different hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Party {
    pub host: Endpoint,
    pub vni: Vni,
    pub receives: bool,
}

/// How fast a host sent, or received, the messages that show a rate and were sent only once.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Sending {
    pub span: Span,
    pub bytes: u64,
    /// The time during which at least one message was under way. Messages that come out of order shorten it.
    pub busy_ns: u64,
    /// The lowest FET, and its flow.
    pub slowest: Option<(u64, Flow)>,
    /// In bits per second, by [`Sending::class`], each with the highest.
    pub fet: [(LogMoments, u64); Self::CLASSES],
    /// Of a receiver, by class: a bit for each sender. Some share one.
    pub peers: [u32; Self::CLASSES],
    /// ACK latencies of the messages from and to the host, while a port at the point keeps pausing.
    pub waits: LogMoments,
    pub longest_wait_ns: u64,
}

impl Sending {
    /// A shorter message has too few packets to show a rate.
    pub(crate) const LEAST_BYTES: u32 = 16 << 10;
    const SIZES: usize = 5;
    pub const CLASSES: usize = 2 * Self::SIZES;

    #[inline(always)]
    pub(crate) fn class(is_read: bool, bytes: u32) -> usize {
        usize::from(is_read) * Self::SIZES + size_class(bytes, Self::LEAST_BYTES.ilog2(), Self::SIZES)
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, message: &Message, class: usize, fct_ns: u64, fet_bps: u64) {
        let (start_ns, end_ns) = (message.start_ns, message.start_ns.saturating_add(fct_ns));
        self.bytes += u64::from(message.bytes);
        if end_ns > self.span.end_ns {
            self.busy_ns += end_ns - start_ns.max(self.span.end_ns);
            self.span.end_ns = end_ns;
        }
        if start_ns < self.span.start_ns {
            std::hint::cold_path();
            self.span.start_ns = start_ns;
        }
        let (logs, fastest_bps) = &mut self.fet[class];
        logs.record(fet_bps);
        if fet_bps > *fastest_bps {
            std::hint::cold_path();
            *fastest_bps = fet_bps;
        }
        if self.slowest.as_ref().is_none_or(|(slowest_bps, _)| fet_bps < *slowest_bps) {
            std::hint::cold_path();
            self.slowest = Some((fet_bps, Flow::of(message)));
        }
    }

    /// Whether a class holds read responses rather than sends and writes, and its least size.
    pub fn members_of(class: usize) -> (bool, u64) {
        (class >= Self::SIZES, u64::from(Self::LEAST_BYTES) << (2 * (class % Self::SIZES)))
    }
}

/// One pair's reads or writes of one protocol and about one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoClass {
    pub hosts: HostPair,
    pub protocol: IoProtocol,
    pub is_write: bool,
    size: u8,
}

impl IoClass {
    /// The first class holds what is under 8 KiB, which a write usually carries with its command.
    const LEAST_LOG: u32 = 11;
    const SIZES: usize = 5;

    #[inline]
    pub(crate) fn new(&IoKey { hosts, protocol, op, .. }: &IoKey, bytes: u32) -> Self {
        Self {
            hosts,
            protocol,
            is_write: op == IoOp::Write,
            size: size_class(bytes, Self::LEAST_LOG, Self::SIZES) as u8,
        }
    }

    pub fn least_bytes(&self) -> u64 {
        if self.size == 0 { 0 } else { 1 << (Self::LEAST_LOG + 2 * u32::from(self.size)) }
    }
}

impl Hash for IoClass {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (PairKey(self.hosts), self.size << 1 | u8::from(self.is_write)).hash(state);
    }
}

/// Where the time of successful I/Os went. With one side alone, the split is an estimate.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoTimes {
    /// In nanoseconds: the first three of [`crate::Part::ALL`].
    pub parts: [LogMoments; 3],
    /// Of their starts.
    pub span: Span,
    /// Of the latest.
    pub qpn: Option<Qpn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PausePort {
    /// The MAC address that asks for the pause.
    pub source: [u8; 6],
    /// `None` for link pause.
    pub priority: Option<u8>,
}

/// Pause frames of one port, with no long gap between them.
#[derive(Clone, Copy, Debug, Default)]
pub struct PauseRun {
    pub span: Span,
    pub frames: u64,
    /// The pauses asked for, in bit times.
    pub bits: u64,
    /// The pauses as the next frame cut them short, at the link rate or else at [`PauseRun::SLOWEST_BPS`].
    pub held_ns: u64,
}

impl PauseRun {
    pub const LONG_NS: u64 = 25_000_000;
    /// The slowest link that is likely.
    pub const SLOWEST_BPS: f64 = 10e9;

    pub fn add(&mut self, other: &Self) {
        self.span.cover(other.span);
        self.frames += other.frames;
        self.bits += other.bits;
        self.held_ns += other.held_ns;
    }
}

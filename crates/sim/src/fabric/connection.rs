//! A pair of QPs, and how its transport runs.

use crate::{End, Route, Workload};

#[derive(Clone, Debug)]
pub struct Connection {
    /// The host that connects; for NVMe, the NVMe host.
    pub active: u32,
    pub passive: u32,
    pub start_ns: u64,
    pub rules: Rules,
    /// Whether a CM exchange opens and closes the connection.
    pub cm: bool,
    pub answer: Answer,
    /// The passive end's path MTU, where it is not that of `rules`.
    pub passive_mtu: Option<u16>,
    /// Of the active and the passive end; `None` draws them from the seed.
    pub qpns: Option<[u32; 2]>,
    pub start_psns: Option<[u32; 2]>,
    pub udp_ports: Option<[u16; 2]>,
    pub route: Route,
    pub workload: Workload,
}

impl Connection {
    pub fn new(active: u32, passive: u32, workload: impl Into<Workload>) -> Self {
        Self {
            active,
            passive,
            start_ns: 0,
            rules: Rules::default(),
            cm: false,
            answer: Answer::Accept,
            passive_mtu: None,
            qpns: None,
            start_psns: None,
            udp_ports: None,
            route: Route::default(),
            workload: workload.into(),
        }
    }

    pub fn host(&self, end: End) -> u32 {
        [self.active, self.passive][end as usize]
    }

    pub(crate) fn rules_of(&self, end: End) -> Rules {
        Rules {
            mtu: self.passive_mtu.filter(|_| end == End::Passive).unwrap_or(self.rules.mtu),
            ..self.rules
        }
    }
}

/// What the passive end does with a CM request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Accept,
    /// With the CM's code for the reason.
    Reject(u16),
    /// The request is sent so many times, a second apart.
    Silence(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Rc,
    /// Sends and writes only.
    Uc,
    /// Sends of one packet only.
    Ud,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    GoBackN,
    /// The responder keeps what comes after a gap, and a NAK brings only the missing packet again.
    SelectiveRepeat,
    /// Both ends accept any order, as under adaptive routing. Only a timeout repairs a loss.
    AnyOrder,
}

/// How both ends of a connection run their transport.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub transport: Transport,
    pub mtu: u16,
    pub recovery: Recovery,
    /// PSNs that may be unacknowledged.
    pub window: u32,
    /// Inside a message, every so many packets ask for an ACK.
    pub ack_every: u32,
    /// How long an ACK waits for more packets to cover.
    pub ack_delay_ns: u64,
    /// The ACK timeout is 4.096 µs times 2 to this power.
    pub timeout_exponent: u8,
    pub retry_limit: u8,
    /// Adaptive retransmission: the first retry comes after this long, and each wait doubles up to the ACK timeout.
    /// Only the retries that wait so long count towards the limit.
    pub first_timeout_ns: Option<u64>,
    /// Each packet has a UDP source port of its own, and so a path of its own.
    pub sprays: bool,
    /// 7 means no limit.
    pub rnr_retry_limit: u8,
    /// Whether the packets behind one refused with an RNR NAK draw a sequence NAK, as in Soft-RoCE.
    pub nak_after_rnr: bool,
    /// Whether a read asked for again resumes with a First response or, as in Soft-RoCE, a Middle.
    pub reads_restart: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            transport: Transport::Rc,
            mtu: 4096,
            recovery: Recovery::GoBackN,
            window: 128,
            ack_every: 32,
            ack_delay_ns: 0,
            timeout_exponent: 10,
            retry_limit: 7,
            first_timeout_ns: None,
            sprays: false,
            rnr_retry_limit: 7,
            nak_after_rnr: false,
            reads_restart: true,
        }
    }
}

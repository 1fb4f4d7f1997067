//! The right answers, worked out from labels and never from bytes.

mod flow;
mod hops;
mod io;
mod observer;
mod ranges;
mod retries;
mod transit;

use std::collections::BTreeMap;
use std::net::IpAddr;

use rocetap_wire::Nak;
use serde::Serialize;

use crate::{End, JobTruth, Op};
pub(crate) use hops::HopLedger;
pub use hops::HopTruth;
pub(crate) use io::io_paths;
pub use io::{IoPath, IoTruth};
pub(crate) use observer::Observer;
pub use retries::{Ambiguities, Ambiguity, RetryTruth};

#[derive(Clone, Debug, Serialize)]
pub struct Truth {
    pub schema: u32,
    pub seed: u64,
    /// `None` for a healthy fabric.
    pub finding: Option<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobTruth>,
    pub taps: Vec<TapTruth>,
    /// For each ordered pair of taps that routes cross in turn.
    pub hops: Vec<HopTruth>,
    /// The I/Os that completed at both the first active-end and the first passive-end tap.
    pub io_paths: Vec<IoPath>,
    pub endpoints: Vec<EndpointTruth>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    /// The hosts at fault; none where the fault is the mirror's.
    pub hosts: Vec<IpAddr>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TapTruth {
    pub name: String,
    pub end: End,
    pub frames: u64,
    pub pause_frames: u64,
    pub pause_quanta: u64,
    /// Every packet that the mirror dropped, whether or not that can be told from the rest.
    pub dropped_by_mirror: u64,
    pub totals: Counts,
    #[serde(rename = "doubts")]
    pub ambiguous: Ambiguities,
    pub pairs: Vec<PairTruth>,
    /// By start.
    pub messages: Vec<MessageTruth>,
    pub ios: Vec<IoTruth>,
    #[serde(skip)]
    pub retries: Vec<RetryTruth>,
}

impl TapTruth {
    /// Changes the counts of a source and destination, and the totals.
    pub(crate) fn count(&mut self, hosts: (IpAddr, IpAddr), vlan: Option<u16>, change: impl Fn(&mut Counts)) {
        change(&mut self.totals);
        let is_it = |pair: &&mut PairTruth| {
            (pair.src, pair.dst) == hosts && (pair.vlan.is_none() || pair.vlan == vlan)
        };
        self.pairs.iter_mut().filter(is_it).for_each(|pair| change(&mut pair.counts));
    }

    /// `vlans` are its own and the other tenant's.
    pub(crate) fn add_tenant(&mut self, other: &Self, vlans: [u16; 2]) {
        self.pairs.iter_mut().for_each(|pair| pair.vlan = Some(vlans[0]));
        self.pairs.extend(other.pairs.iter().map(|pair| PairTruth { vlan: Some(vlans[1]), ..pair.clone() }));
        self.dropped_by_mirror += other.dropped_by_mirror;
        self.totals.add(&other.totals);
        self.messages.extend(&other.messages);
        self.messages.sort_by_key(|message| message.start_ns);
        self.ios.extend_from_slice(&other.ios);
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct PairTruth {
    pub src: IpAddr,
    pub dst: IpAddr,
    /// Only where tenants share the addresses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(flatten)]
    pub counts: Counts,
}

/// Named as in the report. A retry counts under its true cause, once one of its packets is a
/// retransmission at this tap; it is unexplained only where the tap is blind to the replies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Counts {
    pub roce_packets: u64,
    pub goodput_bytes: u64,
    pub messages: BTreeMap<Op, u64>,
    pub message_bytes: BTreeMap<Op, u64>,
    pub incomplete_messages: u64,
    pub failed_messages: u64,
    /// By [`Nak::name`].
    pub naks: BTreeMap<&'static str, u64>,
    pub retransmitted_packets: u64,
    pub timeouts: u64,
    pub implied_naks: u64,
    pub unexplained_retries: u64,
    pub late_packets: u64,
    pub capture_lost_packets: u64,
    pub duplicate_packets: u64,
    pub ecn_marked_packets: u64,
    pub cnps: u64,
    pub fct: Times,
    pub ack_latency: Times,
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            roce_packets: 0,
            goodput_bytes: 0,
            messages: Op::ALL.map(|op| (op, 0)).into(),
            message_bytes: Op::ALL.map(|op| (op, 0)).into(),
            incomplete_messages: 0,
            failed_messages: 0,
            naks: Nak::ALL.map(|nak| (nak.name(), 0)).into(),
            retransmitted_packets: 0,
            timeouts: 0,
            implied_naks: 0,
            unexplained_retries: 0,
            late_packets: 0,
            capture_lost_packets: 0,
            duplicate_packets: 0,
            ecn_marked_packets: 0,
            cnps: 0,
            fct: Times::default(),
            ack_latency: Times::default(),
        }
    }
}

impl Counts {
    fn add(&mut self, other: &Self) {
        macro_rules! sum {
            ($($count:ident)*; $($by_key:ident)*) => {
                $(self.$count += other.$count;)*
                $(self.$by_key.iter_mut().for_each(|(key, count)| *count += other.$by_key[key]);)*
            };
        }
        sum!(roce_packets goodput_bytes incomplete_messages failed_messages retransmitted_packets timeouts implied_naks
            unexplained_retries late_packets capture_lost_packets duplicate_packets ecn_marked_packets cnps;
            messages message_bytes naks);
        self.fct.merge(other.fct);
        self.ack_latency.merge(other.ack_latency);
    }
}

/// Of complete messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Times {
    pub count: u64,
    pub sum_ns: u64,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
}

impl Times {
    fn add(&mut self, time_ns: Option<u64>) {
        if let Some(sum_ns) = time_ns {
            self.merge(Self { count: 1, sum_ns, min_ns: time_ns, max_ns: time_ns });
        }
    }

    fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.sum_ns += other.sum_ns;
        self.min_ns = self.min_ns.into_iter().chain(other.min_ns).min();
        self.max_ns = self.max_ns.max(other.max_ns);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Complete,
    Failed,
    Incomplete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct MessageTruth {
    pub connection: usize,
    /// The requester.
    pub src: IpAddr,
    pub dst: IpAddr,
    /// The destination QP of the requests.
    pub qpn: u32,
    pub first_psn: u32,
    pub op: Op,
    /// Its whole size, even if it is incomplete.
    pub bytes: u32,
    pub outcome: Outcome,
    /// When it first crossed; for a read, when the request did.
    pub start_ns: u64,
    /// Where its FCT begins; for a read, at the first response.
    pub first_data_ns: Option<u64>,
    pub fct_ns: Option<u64>,
    pub ack_latency_ns: Option<u64>,
    /// Until a reply covered it or, for a read, until it ended.
    pub retransmitted_packets: u32,
    pub retransmitted_after_end: u32,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct EndpointTruth {
    pub connection: usize,
    pub end: End,
    pub host: IpAddr,
    pub qpn: u32,
    pub udp_port: u16,
    #[serde(flatten)]
    pub counts: EndpointCounts,
}

/// What an endpoint itself did, whatever any tap saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EndpointCounts {
    pub posted: u64,
    pub completed: u64,
    /// Requests only.
    pub resent_packets: u64,
    /// Its packets of any kind that the network lost.
    pub lost_packets: u64,
    pub sequence_retries: u64,
    pub rnr_retries: u64,
    pub implied_naks: u64,
    pub timeouts: u64,
    /// It gave up, or sent or received a fatal NAK.
    pub failed: bool,
}

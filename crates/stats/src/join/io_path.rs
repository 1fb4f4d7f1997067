//! Where the time of an I/O went, from what both sides saw of it.

use std::collections::BTreeMap;

use rocetap_track::{Endpoint, Io};
use serde::Serialize;

use crate::distribution::{span_of, step_of};
use crate::handoff::SplitSums;
use crate::{Distribution, IoDetail, Side, Times};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Storage,
    Compute,
    Network,
    Transfer,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Storage, Self::Compute, Self::Network, Self::Transfer];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Storage => "storage",
            Self::Compute => "compute",
            Self::Network => "network",
            Self::Transfer => "transfer",
        }
    }
}

/// The compute-side IOL in four parts, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Split {
    pub storage: u64,
    pub compute: u64,
    pub network: u64,
    pub transfer: u64,
}

/// One I/O's split. An estimate is from one point, and has no `transfer`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IoSplit {
    pub parts: Split,
    pub is_estimate: bool,
}

/// The slowest hundredth of some I/Os, and those that are about as slow as the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Tail {
    pub ios: u64,
    /// All took at least so long.
    pub from_ns: u64,
    pub mean_ns: Split,
    pub dominant: Part,
}

impl Tail {
    /// Four steps to each doubling.
    const STEP_BITS: u32 = 2;
    const ONE_IN: u64 = 100;

    pub(crate) fn step_of(split: &Split) -> u16 {
        step_of(split.total_ns(), Self::STEP_BITS) as u16
    }

    fn of(steps: &BTreeMap<u16, SplitSums>, ios: u64) -> Option<Self> {
        let mut slowest = SplitSums::default();
        let (&step, _) = steps.iter().rev().find(|(_, sums)| {
            slowest.add(sums);
            slowest.ios >= ios.div_ceil(Self::ONE_IN)
        })?;
        let (from_ns, mean_ns) = (span_of(step.into(), Self::STEP_BITS).0, Split::mean(&slowest)?);
        Some(Self { ios: slowest.ios, from_ns, mean_ns, dominant: mean_ns.dominant() })
    }
}

/// A coarse clock gives no ACK latency where that is too short for it.
#[inline(always)]
fn target_ack_ns(io: &Io) -> Option<u64> {
    io.command_ack_ns.or((io.shortest_ns > 1).then_some(0))
}

impl Side {
    /// The end whose ACKs come in under half the time of the other's.
    #[inline(always)]
    pub(crate) fn nearer(io: &Io) -> Option<Self> {
        match (io.host_ack_ns?, target_ack_ns(io)?) {
            (host_ns, target_ns) if host_ns < target_ns / 2 => Some(Self::Compute),
            (host_ns, target_ns) if target_ns < host_ns / 2 => Some(Self::Storage),
            _ => None,
        }
    }
}

impl Split {
    /// As far as one point shows it, wherever that is. DAL holds the round trip to the target, and DPL the one to
    /// the host; ACK latencies stand in for both. At a stated side, the near one is no part of the network.
    #[inline]
    pub(crate) fn estimate(io: &Io, side: Option<Side>) -> Option<Self> {
        let (to_host_ns, to_target_ns) = match side {
            Some(Side::Compute) => (0, target_ack_ns(io)?),
            Some(Side::Storage) => (io.host_ack_ns.unwrap_or(0), 0),
            None => (io.host_ack_ns.unwrap_or(0), target_ack_ns(io)?),
        };
        let (dal_ns, trips) = (io.dal_ns?, 1 + u64::from(io.dpl_ns.is_some()));
        let in_dal_ns = to_target_ns.saturating_mul(trips).min(dal_ns);
        let to_host_ns = io.dpl_ns.map_or(to_host_ns, |dpl_ns| dpl_ns.min(to_host_ns));
        Some(Self {
            storage: dal_ns - in_dal_ns,
            compute: io.dpl_ns.map_or(0, |dpl_ns| dpl_ns - to_host_ns),
            network: in_dal_ns.saturating_add(to_host_ns.saturating_mul(trips)),
            transfer: 0,
        })
    }

    fn mean(sums: &SplitSums) -> Option<Self> {
        let count = Some(u128::from(sums.ios)).filter(|&count| count > 0)?;
        let [storage, compute, network, transfer] =
            sums.part_ns.map(|sum| ((sum + count / 2) / count) as u64);
        Some(Self { storage, compute, network, transfer })
    }

    pub fn total_ns(&self) -> u64 {
        self.parts().into_iter().fold(0, u64::saturating_add)
    }

    /// In the order of [`Part::ALL`].
    pub fn parts(&self) -> [u64; 4] {
        [self.storage, self.compute, self.network, self.transfer]
    }

    pub fn dominant(&self) -> Part {
        let largest = Part::ALL.into_iter().zip(self.parts()).rev().max_by_key(|&(_, ns)| ns);
        largest.map_or(Part::Storage, |(part, _)| part)
    }
}

/// The I/Os of one protocol and op between a host and a target that were seen at both sides.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct IoPath {
    pub host: Endpoint,
    pub target: Endpoint,
    pub vni: Option<u32>,
    pub vlan: Option<u16>,
    pub protocol: &'static str,
    pub op: &'static str,
    pub ios: u64,
    pub rtt: Times,
    /// `None` if no I/O had all the times that the split needs.
    pub mean_ns: Option<Split>,
    pub dominant: Option<Part>,
    pub tail: Option<Tail>,
}

impl IoPath {
    pub(crate) fn gather(matched: impl Iterator<Item = IoDetail>) -> Vec<Self> {
        let mut paths = BTreeMap::<_, (Distribution, BTreeMap<u16, SplitSums>)>::new();
        for detail in matched {
            let (rtt, steps) =
                paths.entry((detail.key.hosts, detail.key.protocol, detail.key.op)).or_default();
            rtt.merge(&detail.rtt);
            detail.splits.iter().for_each(|(&step, sums)| steps.entry(step).or_default().add(sums));
        }
        let mut rows = Vec::new();
        for ((hosts, protocol, op), (rtt, steps)) in paths {
            let mut all = SplitSums::default();
            steps.values().for_each(|sums| all.add(sums));
            let mean_ns = Split::mean(&all);
            rows.push(Self {
                host: hosts.src,
                target: hosts.dst,
                vni: hosts.vni.get(),
                vlan: hosts.vni.vlan(),
                protocol: protocol.name(),
                op: op.name(),
                ios: rtt.count(),
                rtt: rtt.times(),
                mean_ns,
                dominant: mean_ns.as_ref().map(Split::dominant),
                tail: Tail::of(&steps, all.ios),
            });
        }
        rows
    }
}

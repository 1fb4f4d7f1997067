//! Which frames belong to a finding: as a test, and as a Wireshark display filter.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;

use rocetap_stats::SECOND_NS;
use rocetap_track::{Endpoint, HostPair, Qpn, Subnet};

use crate::Finding;
use crate::Kind::{self, *};
use crate::finding::WORST_QPS;

/// What led up to the first evidence, and the recovery after the last.
const MARGIN_NS: u64 = SECOND_NS;
/// More are taken for the whole fabric.
const MOST_HOSTS: usize = 16;
/// These are about single QPs, and list them all unless there are many.
pub(crate) const OF_QPS: &[Kind] = &[BlackHole, FatalNak, BadPath, PacketLoss, SilentLoss, ReceiverNotReady];

#[derive(Clone)]
enum Ends {
    /// With the destination QPs of what the first sends, if only some count. All that comes back does.
    Pair(Endpoint, Endpoint, Vec<u32>),
    AnyOf(Vec<Endpoint>),
    All,
}

#[derive(Clone)]
pub struct Frames {
    pub time_ns: RangeInclusive<u64>,
    ends: Ends,
    /// Pause frames belong too, from this MAC address if it is known.
    pub pauses: Option<Option<String>>,
    /// RoCEv1 has its addresses in the GRH.
    is_v1: bool,
}

impl Finding {
    pub fn frames(&self) -> Frames {
        let ends = match (self.src, self.dst) {
            (Some(src), Some(dst)) => {
                let lists_all = OF_QPS.contains(&self.kind) && self.qps.len() < WORST_QPS;
                let qpns = self.qps.iter().map(|qp| qp.qpn.filter(|_| lists_all && qp.src == src));
                Ends::Pair(src, dst, qpns.collect::<Option<_>>().unwrap_or_default())
            }
            _ if self.hosts.len() > MOST_HOSTS || self.hosts.is_empty() && self.kind != PfcStorm => Ends::All,
            _ => Ends::AnyOf(self.hosts.clone()),
        };
        Frames {
            time_ns: self.start_ns.saturating_sub(MARGIN_NS)..=self.end_ns.saturating_add(MARGIN_NS),
            ends,
            pauses: (self.kind == PfcStorm).then(|| self.mac.clone()),
            is_v1: self.qps.iter().any(|qp| qp.udp_port == Some(0)),
        }
    }
}

fn any(tests: Vec<String>) -> String {
    if tests.len() == 1 { tests.concat() } else { format!("({})", tests.join(" || ")) }
}

impl Frames {
    /// In either direction.
    pub fn holds_pair(&self, hosts: &HostPair) -> bool {
        match &self.ends {
            Ends::Pair(src, dst, _) => {
                [(hosts.src, hosts.dst), (hosts.dst, hosts.src)].contains(&(*src, *dst))
            }
            Ends::AnyOf(all) => all.contains(&hosts.src) || all.contains(&hosts.dst),
            Ends::All => true,
        }
    }

    /// Given a RoCE packet's time, its hosts and its destination QP.
    pub fn holds(&self, time_ns: u64, hosts: &HostPair, qpn: Qpn) -> bool {
        let is_other_qp = |src: &Endpoint, qpns: &[u32]| {
            hosts.src == *src && !qpns.is_empty() && !qpns.contains(&qpn.get())
        };
        self.time_ns.contains(&time_ns)
            && self.holds_pair(hosts)
            && !matches!(&self.ends, Ends::Pair(src, dst, qpns) if src != dst && is_other_qp(src, qpns))
    }

    /// `end` is `src`, or `addr` for either.
    fn address(&self, end: &str, host: Endpoint, subnet: &Subnet) -> String {
        let fields = if end == "src" { &["slid"][..] } else { &["slid", "dlid"] };
        // With no space, so that wrapping never parts a LID from the word by which it is found and disguised.
        let tests = |lid| fields.iter().map(move |field| format!("infiniband.lrh.{field}=={lid}"));
        let by_lid = Vec::from_iter(subnet.lids(host).into_iter().flat_map(tests));
        let (ip, gid) = (host.ip(), Ipv6Addr::from(host.gid()));
        match ip {
            _ if !by_lid.is_empty() => any(by_lid),
            _ if self.is_v1 && end == "src" => format!("infiniband.grh.sgid == {gid}"),
            _ if self.is_v1 => format!("(infiniband.grh.sgid == {gid} || infiniband.grh.dgid == {gid})"),
            IpAddr::V4(_) => format!("ip.{end} == {ip}"),
            IpAddr::V6(_) => format!("ipv6.{end} == {ip}"),
        }
    }

    /// The hosts of `subnet` are found by their LIDs.
    pub(crate) fn filter(&self, subnet: &Subnet) -> String {
        let roce = match &self.ends {
            Ends::Pair(src, dst, qpns) => {
                let mut tests = vec![self.address("addr", *src, subnet), self.address("addr", *dst, subnet)];
                let qps = qpns.iter().map(|qpn| format!("infiniband.bth.destqp == {qpn:#x}"));
                tests.extend(
                    (!qpns.is_empty()).then(|| any(qps.chain([self.address("src", *dst, subnet)]).collect())),
                );
                Some(format!("infiniband && {}", tests.join(" && ")))
            }
            Ends::AnyOf(hosts) if hosts.is_empty() => None,
            Ends::AnyOf(hosts) => Some(format!(
                "infiniband && {}",
                any(hosts.iter().map(|&host| self.address("addr", host, subnet)).collect())
            )),
            Ends::All => Some("infiniband".to_owned()),
        };
        let pauses = self
            .pauses
            .as_ref()
            .map(|mac| mac.as_ref().map_or("macc".to_owned(), |mac| format!("macc && eth.src == {mac}")));
        let frames = match (roce, pauses) {
            (Some(roce), Some(pauses)) => format!("(({roce}) || ({pauses}))"),
            (roce, pauses) => roce.or(pauses).unwrap_or_default(),
        };
        let [from, to] = [self.time_ns.start(), self.time_ns.end()]
            .map(|ns| format!("{}.{:03}", ns / SECOND_NS, ns % SECOND_NS / 1_000_000));
        format!("{frames} && frame.time_epoch >= {from} && frame.time_epoch <= {to}")
    }
}

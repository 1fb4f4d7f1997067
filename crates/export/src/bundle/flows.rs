//! The 5-tuples and MAC addresses that a switch's vendor needs to find the path of a flow.

use std::collections::BTreeMap;
use std::io;

use rocetap_findings::mac_address;
use rocetap_track::{Endpoint, LinkType};
use rocetap_wire::{Parsed, ROCE_PORT};
use serde::Serialize;

use super::Header;
use crate::Report;

const INFINIBAND: &str = "infiniband";
const COLUMNS: [&str; 13] = [
    "point", "src", "dst", "protocol", "src_port", "dst_port", "dst_qpn", "vni", "vlan", "dscp", "src_mac",
    "dst_mac", "frames",
];

#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Flow {
    point: String,
    src: Option<Endpoint>,
    dst: Option<Endpoint>,
    protocol: &'static str,
    src_port: Option<u16>,
    dst_port: Option<u16>,
    dst_qpn: Option<u32>,
    vni: Option<u32>,
    vlan: Option<u16>,
    dscp: Option<u8>,
    src_mac: Option<String>,
    dst_mac: Option<String>,
}

impl Flow {
    /// RoCEv1 has no UDP header, and so the port 0.
    fn roce(point: &str, [src, dst]: [Endpoint; 2], udp_port: Option<u16>, dst_qpn: Option<u32>) -> Self {
        let flow = Self { src: Some(src), dst: Some(dst), dst_qpn, ..Self::at(point, "rocev1") };
        match udp_port {
            Some(0) => flow,
            src_port => Self { protocol: "udp", src_port, dst_port: Some(ROCE_PORT), ..flow },
        }
    }

    fn at(point: &str, protocol: &'static str) -> Self {
        Self { point: crate::records::defused(point.into()).into_owned(), protocol, ..Self::default() }
    }
}

/// A row for each flow among the headers, and for each QP of a finding that has none there.
pub(super) fn csv(report: &Report, headers: &[Header]) -> io::Result<Vec<u8>> {
    let mut flows = BTreeMap::<_, u64>::new();
    for header in headers {
        let (Some((parsed, macs)), Some(point)) = (header.parsed(), report.points.get(header.point)) else {
            continue;
        };
        let flow = match parsed {
            Parsed::Roce(packet) => {
                let (hosts, vlan) = (packet.hosts(), packet.vlan_in(header.link, &header.data));
                let flow = Flow::roce(
                    &point.name,
                    [hosts.src, hosts.dst],
                    Some(packet.udp_port),
                    Some(packet.qpn().get()),
                );
                Flow {
                    protocol: if header.link == LinkType::InfiniBand { INFINIBAND } else { flow.protocol },
                    vni: hosts.vni.get(),
                    vlan: (vlan > 0).then_some(vlan),
                    dscp: Some(packet.dscp()),
                    ..flow
                }
            }
            _ => Flow::at(&point.name, "pause"),
        };
        let [dst_mac, src_mac] = [0, 1].map(|end| macs.map(|macs| mac_address(macs[end])));
        *flows.entry(Flow { src_mac, dst_mac, ..flow }).or_default() += 1;
    }
    for (finding, qp) in
        report.findings.iter().flat_map(|finding| finding.qps.iter().map(move |qp| (finding, qp)))
    {
        let flow = match report.is_on_infiniband(qp.src) {
            true => {
                Flow { protocol: INFINIBAND, ..Flow::roce(&finding.point, [qp.src, qp.dst], Some(0), qp.qpn) }
            }
            false => Flow::roce(&finding.point, [qp.src, qp.dst], qp.udp_port, qp.qpn),
        };
        let flow = Flow { vni: qp.vni, vlan: qp.vlan, ..flow };
        let is_same = |seen: &Flow| {
            (seen.src, seen.dst) == (flow.src, flow.dst) && qp.qpn.is_none_or(|qpn| seen.dst_qpn == Some(qpn))
        };
        if !flows.keys().any(is_same) {
            flows.insert(flow, 0);
        }
    }
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    csv.write_record(COLUMNS)?;
    flows.into_iter().try_for_each(|row| csv.serialize(row))?;
    csv.into_inner().map_err(|error| error.into_error())
}

//! InfiniBand's words for what RoCE also has, and its lines for what RoCE has not.

use rocetap_stats::PointReport;
use rocetap_wire::infiniband::Port;

use super::ROWS;
use super::layout::Layout;
use super::units::count;

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub packets: &'static str,
    pub class: &'static str,
    pub marks: &'static str,
    pub notices: &'static str,
}

impl Terms {
    pub fn of(point: &PointReport) -> Self {
        match is_all(point) {
            true => Self { packets: "RDMA", class: "service level", marks: "FECNs", notices: "BECNs" },
            false => Self { packets: "RoCE", class: "DSCP", marks: "ECN marks", notices: "CNPs" },
        }
    }
}

pub(super) fn is_all(point: &PointReport) -> bool {
    let frames = &point.totals.frames;
    frames.infiniband_frames > 0 && frames.infiniband_frames == frames.frames
}

pub(super) fn describe(out: &mut Layout, point: &PointReport) {
    let frames = &point.totals.frames;
    if frames.infiniband_frames > 0 {
        let [all, management] = [frames.infiniband_frames, frames.management_packets].map(count);
        out.field("Link", &format!("{all} frames of InfiniBand, {management} of them management"));
    }
    if frames.ipoib_datagram_packets + frames.ipoib_connected_packets > 0 {
        let [datagram, connected] =
            [frames.ipoib_datagram_packets, frames.ipoib_connected_packets].map(count);
        out.field("IPoIB", &format!("{datagram} sends in datagram mode, {connected} in connected mode"));
    }
}

pub(super) fn ports(out: &mut Layout, ports: &[Port]) {
    if !ports.is_empty() {
        out.heading("InfiniBand ports");
    }
    for port in ports.iter().take(ROWS) {
        let aliases = port.lids.iter().chain(&port.gids).chain(&port.addresses);
        let others = Vec::from_iter(aliases.filter(|&&alias| alias != port.host).map(ToString::to_string));
        let host = out.host(port.host);
        out.note(&format!("{host} is {}", others.join(", ")));
    }
    out.omitted(ports.len().saturating_sub(ROWS) as u64);
}

//! Senders by receivers, as the script takes them.

use rocetap_stats::{Activity, HeatCell};
use rocetap_track::Endpoint;
use serde::Serialize;

#[derive(Serialize)]
struct Cell {
    row: usize,
    column: usize,
    worst: (Endpoint, Endpoint, Option<u32>, Option<u16>),
    goodput_bytes: u64,
    faults: u64,
    retransmitted_packets: u64,
    ecn_marked_packets: u64,
    fct_mean_ns: Option<u64>,
}

#[derive(Serialize)]
pub(super) struct Heat {
    /// The first and the last host of each, and their number.
    groups: Vec<(Endpoint, Endpoint, usize)>,
    cells: Vec<Cell>,
    /// The measures of which pairs that were not kept had a real share. Drawn, they would show which were.
    unkept: Vec<&'static str>,
}

impl Heat {
    pub fn new(heat: &rocetap_stats::Heat) -> Self {
        type Count = fn(&Activity) -> u64;
        let measures: [(_, Count); 5] = [
            ("goodput_bytes", |it| it.goodput_bytes),
            ("fct_mean_ns", |it| it.goodput_bytes),
            ("faults", Activity::faults),
            ("retransmitted_packets", |it| it.retransmitted_packets),
            ("ecn_marked_packets", |it| it.ecn_marked_packets),
        ];
        let unkept =
            measures.into_iter().filter(|(_, of)| of(&heat.kept) < of(&heat.all) - of(&heat.all) / 1000);
        let cell = |&HeatCell { row, column, worst, ref activity, fct_mean_ns }: &HeatCell| Cell {
            row,
            column,
            worst: (worst.src, worst.dst, worst.vni.get(), worst.vni.vlan()),
            goodput_bytes: activity.goodput_bytes,
            faults: activity.faults(),
            retransmitted_packets: activity.retransmitted_packets,
            ecn_marked_packets: activity.ecn_marked_packets,
            fct_mean_ns,
        };
        Self {
            groups: heat
                .hosts
                .chunks(heat.group_len)
                .map(|hosts| (hosts[0], hosts[hosts.len() - 1], hosts.len()))
                .collect(),
            cells: heat.cells.iter().map(cell).collect(),
            unkept: unkept.map(|(name, _)| name).collect(),
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = Endpoint> {
        self.groups.iter().flat_map(|&(first, last, _)| [first, last])
    }
}

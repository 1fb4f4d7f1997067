//! Senders by receivers, as the script takes them.

use rocetap_stats::{Activity, HeatCell};
use rocetap_track::Endpoint;
use serde::Serialize;

use super::layout::{Layout, Unit};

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
pub(crate) struct Heat {
    by: &'static str,
    offered: Vec<&'static str>,
    /// The first and the last address, server or rail of each, and their number.
    groups: Vec<(Unit, Unit, usize)>,
    cells: Vec<Cell>,
    /// The measures of which pairs that were not kept had a real share. Drawn, they would show which were.
    unkept: Vec<&'static str>,
}

impl Heat {
    /// `heat` is that of `layout`, which is one of `offered`.
    pub fn new(layout: &Layout, offered: &[Layout], heat: &rocetap_stats::Heat) -> Self {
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
        let mut offered = Vec::from_iter(offered.iter().map(|layout| layout.by));
        offered.sort_by_key(|&by| by as u8);
        Self {
            by: layout.by.word(),
            offered: offered.into_iter().map(|by| by.word()).collect(),
            groups: layout
                .rows()
                .map(|units| (units[0].0.clone(), units[units.len() - 1].0.clone(), units.len()))
                .collect(),
            cells: heat.cells.iter().map(cell).collect(),
            unkept: unkept.map(|(name, _)| name).collect(),
        }
    }

    pub fn hosts(&self) -> impl Iterator<Item = Endpoint> {
        let ends = self.groups.iter().flat_map(|(first, last, _)| [first, last]);
        ends.filter_map(|unit| if let Unit::Address(host) = unit { Some(*host) } else { None })
    }
}

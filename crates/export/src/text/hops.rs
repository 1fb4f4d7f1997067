//! What happened to packets between the points.

use std::cmp::Reverse;

use rocetap_stats::Hop;

use super::ROWS;
use super::layout::{Column, Layout};
use super::units::{count, time};

const COUNTS: [Column<Hop>; 3] = [
    ("entered", |hop| count(hop.counts.packets)),
    ("lost", |hop| count(hop.counts.lost_packets)),
    ("marks added", |hop| count(hop.counts.ecn_marks_added)),
];

const DETAILS: [Column<Hop>; 4] = [
    ("delay +p50", |hop| time(hop.delay_growth.p50_ns)),
    ("delay +p99", |hop| time(hop.delay_growth.p99_ns)),
    ("mirror missed", |hop| count(hop.counts.mirror_missed_packets)),
    ("unverified", |hop| count(hop.counts.unverified_packets)),
];

pub(super) fn describe(out: &mut Layout, hops: &[Hop]) {
    if hops.is_empty() {
        return;
    }
    let mut rows = Vec::from_iter(hops.iter().map(|hop| (format!("{} -> {}", hop.from, hop.to), hop)));
    rows.sort_by_key(|(_, hop)| Reverse((hop.counts.lost_packets, hop.counts.ecn_marks_added)));
    out.heading("Hops, worst first: packets, and the delay's growth over its minimum");
    out.table_keeping(&rows[..rows.len().min(ROWS)], &COUNTS, &DETAILS);
    out.omitted(rows.len().saturating_sub(ROWS) as u64);
}

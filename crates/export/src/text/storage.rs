//! Storage I/O at one point, and its split between two.

use std::cmp::Reverse;

use rocetap_stats::{IoPath, IoRow, PointReport};

use super::ROWS;
use super::page::{Column, Page};
use super::units::{ABSENT, bytes, count, time};

const IOS: [Column<IoRow>; 10] = [
    ("I/Os", |row| count(row.ios)),
    ("IOPS", |row| {
        row.iops.map_or(ABSENT.to_owned(), |iops| {
            if iops < 10.0 { format!("{iops:.2}") } else { count(iops.round() as u64) }
        })
    }),
    ("bytes", |row| bytes(row.bytes)),
    ("errors", |row| count(row.errors)),
    ("abandoned", |row| count(row.abandoned)),
    ("open", |row| count(row.outstanding)),
    ("IOL", |row| time(row.iol.mean_ns())),
    ("IOL p99", |row| time(row.iol.p99_ns)),
    ("DAL", |row| time(row.dal.mean_ns())),
    ("DPL", |row| time(row.dpl.mean_ns())),
];

const PATHS: [Column<IoPath>; 7] = [
    ("I/Os", |path| count(path.ios)),
    ("RTT", |path| time(path.rtt.mean_ns())),
    ("storage", |path| time(path.mean_ns.map(|split| split.storage))),
    ("compute", |path| time(path.mean_ns.map(|split| split.compute))),
    ("network", |path| time(path.mean_ns.map(|split| split.network))),
    ("transfer", |path| time(path.mean_ns.map(|split| split.transfer))),
    ("dominant", |path| path.dominant.map_or(ABSENT, |part| part.name()).to_owned()),
];

/// `estimate` asks for the round trip as this point alone can estimate it.
pub(super) fn ios(page: &mut Page, point: &PointReport, estimate: bool) {
    if point.io.is_empty() {
        return;
    }
    let mut worst: Vec<_> = point.io.iter().collect();
    worst.sort_by_key(|row| Reverse((row.errors + row.abandoned, row.iol.p99_ns)));
    let label = |page: &mut Page, row: &IoRow| {
        format!("{} nsid {} {}", page.hosts(row.host, row.target, row.vni), row.namespace, row.op)
    };
    let rows: Vec<_> = worst.into_iter().take(ROWS).map(|row| (label(page, row), row)).collect();
    page.heading("Storage I/O, worst first (mean times)");
    page.table(&rows, &IOS);
    page.omitted((point.io.len() - rows.len()) as u64);
    if point.join.unmatched_ios > 0 {
        page.note(&format!("Seen at this side only: {} I/Os", count(point.join.unmatched_ios)));
    }
    let acks = point.io.iter().filter_map(|row| row.rtt_estimate);
    let (sum_ns, commands) =
        acks.fold((0u64, 0), |(sum, n), acks| (sum.saturating_add(acks.sum_ns), n + acks.count));
    if let Some(mean_ns) = sum_ns.checked_div(commands).filter(|_| estimate) {
        let mean = time(Some(mean_ns));
        page.note(&format!(
            "Round trip from the tap to the targets: about {mean} (an estimate from ACK latency)"
        ));
    }
}

pub(super) fn paths(page: &mut Page, paths: &[IoPath]) {
    if paths.is_empty() {
        return;
    }
    let mut slowest: Vec<_> = paths.iter().collect();
    slowest.sort_by_key(|path| {
        Reverse(path.mean_ns.map(|split| {
            [split.storage, split.compute, split.network, split.transfer].map(u128::from).iter().sum::<u128>()
        }))
    });
    let label = |page: &mut Page, path: &IoPath| {
        format!("{} {}", page.hosts(path.host, path.target, path.vni), path.op)
    };
    let rows: Vec<_> = slowest.into_iter().take(ROWS).map(|path| (label(page, path), path)).collect();
    page.heading("Where I/O time goes, slowest first (mean times)");
    page.table(&rows, &PATHS);
    page.omitted((paths.len() - rows.len()) as u64);
}

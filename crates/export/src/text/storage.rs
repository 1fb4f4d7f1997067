//! Storage I/O at one point, and its split between two.

use std::cmp::Reverse;

use rocetap_stats::{IoPath, IoRow, PointReport, Side, Tail};

use super::ROWS;
use super::layout::{Column, Layout};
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

const TAILS: [Column<Tail>; 7] = [
    ("I/Os", |tail| count(tail.ios)),
    ("from", |tail| time(Some(tail.from_ns))),
    ("storage", |tail| time(Some(tail.mean_ns.storage))),
    ("compute", |tail| time(Some(tail.mean_ns.compute))),
    ("network", |tail| time(Some(tail.mean_ns.network))),
    ("transfer", |tail| time(Some(tail.mean_ns.transfer))),
    ("dominant", |tail| tail.dominant.name().to_owned()),
];

/// `estimate` asks for the round trip as this point alone can estimate it.
pub(super) fn ios(out: &mut Layout, point: &PointReport, estimate: bool) {
    if point.io.is_empty() {
        return;
    }
    let mut worst: Vec<_> = point.io.iter().collect();
    worst.sort_by_key(|row| Reverse((row.errors + row.abandoned, row.iol.p99_ns)));
    let label = |out: &mut Layout, row: &IoRow| {
        let volume = match row.protocol {
            "nvme" => format!("nsid {}", row.namespace),
            "nfs" => row.protocol.to_owned(),
            scsi => format!("{scsi} LUN {}", row.namespace),
        };
        format!("{} {volume} {}", out.hosts(row.host, row.target, row.vni, row.vlan), row.op)
    };
    let rows: Vec<_> = worst.into_iter().take(ROWS).map(|row| (label(out, row), row)).collect();
    out.heading("Storage I/O, worst first (mean times)");
    out.table(&rows, &IOS);
    out.omitted((point.io.len() - rows.len()) as u64);
    if point.join.unmatched_ios > 0 {
        out.note(&format!("I/Os seen at this side only: {}", count(point.join.unmatched_ios)));
    }
    let failovers: u64 = point.io.iter().map(|row| row.failovers).sum();
    if failovers > 0 {
        out.note(&format!(
            "Failovers: {} commands were turned away to another path (not errors)",
            count(failovers)
        ));
    }
    if estimate && point.io.iter().any(|row| row.side == Some(Side::Storage)) {
        out.note("The tap is near the targets, so DPL includes the round trip to the hosts");
    }
    let acks = point.io.iter().filter_map(|row| row.rtt_estimate);
    let (sum_ns, commands) =
        acks.fold((0u64, 0), |(sum, n), acks| (sum.saturating_add(acks.sum_ns), n + acks.count));
    if let Some(mean_ns) = sum_ns.checked_div(commands).filter(|_| estimate) {
        let mean = time(Some(mean_ns));
        out.note(&format!(
            "Round trip from the tap to the targets: about {mean} (an estimate from ACK latency)"
        ));
    }
}

pub(super) fn paths(out: &mut Layout, paths: &[IoPath]) {
    if paths.is_empty() {
        return;
    }
    let mut slowest: Vec<_> = paths.iter().collect();
    slowest.sort_by_key(|path| Reverse(path.mean_ns.map(|split| split.total_ns())));
    let label = |out: &mut Layout, path: &IoPath| {
        format!("{} {} {}", out.hosts(path.host, path.target, path.vni, path.vlan), path.protocol, path.op)
    };
    let rows: Vec<_> = slowest.into_iter().take(ROWS).map(|path| (label(out, path), path)).collect();
    out.heading("Where I/O time goes, slowest first (mean times)");
    out.table(&rows, &PATHS);
    out.omitted((paths.len() - rows.len()) as u64);

    let mut tails: Vec<_> = paths.iter().filter_map(|path| Some((path, path.tail.as_ref()?))).collect();
    tails.sort_by_key(|(_, tail)| Reverse(tail.mean_ns.total_ns()));
    let rows: Vec<_> = tails.iter().take(ROWS).map(|&(path, tail)| (label(out, path), tail)).collect();
    if !rows.is_empty() {
        out.heading("The slowest 1% of those I/Os, slowest first (mean times)");
        out.table(&rows, &TAILS);
        out.omitted((tails.len() - rows.len()) as u64);
    }
}

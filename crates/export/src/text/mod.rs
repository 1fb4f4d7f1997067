//! The report for a person: findings first, then NCCL's jobs, the hops and each point, then storage and warnings.

mod changes;
mod findings;
mod groups;
mod hops;
mod infiniband;
pub(crate) mod jobs;
mod layout;
mod point;
mod storage;

use rocetap_control::Names;
use rocetap_stats::units;

use crate::{Report, Selected, Verdict};
use layout::Layout;

/// The most rows in one table, and the most findings.
const ROWS: usize = 10;

/// Plain text of at most 100 columns, with no control characters but line ends.
pub fn render(report: &Report, names: &Names) -> String {
    let mut out = Layout::new(names);
    report.selection.iter().for_each(|selected| selection(&mut out, selected));
    findings::describe(&mut out, &report.findings, report.points.len() > 1);
    match report.verdict {
        Verdict::Clean if report.findings.is_empty() => out.heading("No faults found"),
        Verdict::Incomplete => {
            out.heading("No all-clear: not all traffic could be measured, so a fault may have gone unseen")
        }
        _ => {}
    }
    jobs::describe(&mut out, report);
    report.changes.iter().for_each(|changes| changes::describe(&mut out, changes, report.points.len() > 1));
    hops::describe(&mut out, &report.hops);
    for point in &report.points {
        point::describe(&mut out, point);
        groups::describe(&mut out, point);
        storage::ios(&mut out, point, report.io_paths.is_empty());
    }
    storage::paths(&mut out, &report.io_paths);
    infiniband::ports(&mut out, &report.infiniband_ports);
    if !report.warnings.is_empty() {
        out.heading("Warnings");
    }
    for warning in &report.warnings {
        let point = warning.point.as_ref().filter(|_| report.points.len() > 1);
        out.field(
            "warning",
            &point.map_or(warning.message.clone(), |point| format!("{point}: {}", warning.message)),
        );
    }
    out.finish()
}

fn instant(ns: u64) -> jiff::Timestamp {
    jiff::Timestamp::from_nanosecond(ns.into()).unwrap_or_default()
}

fn selection(out: &mut Layout, Selected { since_ns, until_ns, hosts, job, qpn }: &Selected) {
    let parts = [
        since_ns.map(|ns| format!("since {}", instant(ns))),
        until_ns.map(|ns| format!("until {}", instant(ns))),
        (!hosts.is_empty()).then(|| format!("to or from {}", hosts.join(" or "))),
        job.as_ref().map(|job| format!("of the job {job}")),
        qpn.map(|qpn| format!("of QP {qpn:#x}")),
    ];
    out.heading(&format!("Only the traffic {}", Vec::from_iter(parts.into_iter().flatten()).join(", ")));
    out.note(
        "A finding is listed if it touches that traffic, with the times and evidence of the whole fault",
    );
}

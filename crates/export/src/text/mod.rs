//! The report for a person: findings first, then each point, then storage and warnings.

mod changes;
mod groups;
mod infiniband;
mod layout;
mod point;
mod storage;

use rocetap_control::Names;
use rocetap_findings::Finding;
use rocetap_stats::units;

use crate::{Report, Selected, Verdict};
use layout::Layout;

/// The most rows in one table, and the most findings.
const ROWS: usize = 10;
const WORST_QPS: usize = 2;

/// Plain text of at most 100 columns, with no control characters but line ends.
pub fn render(report: &Report, names: &Names) -> String {
    let mut out = Layout::new(names);
    report.selection.iter().for_each(|selected| selection(&mut out, selected));
    findings(&mut out, &report.findings, report.points.len() > 1);
    match report.verdict {
        Verdict::Clean if report.findings.is_empty() => out.heading("No faults found"),
        Verdict::Incomplete => {
            out.heading("No all-clear: not all traffic could be measured, so a fault may have gone unseen")
        }
        _ => {}
    }
    report.changes.iter().for_each(|changes| changes::describe(&mut out, changes, report.points.len() > 1));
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

fn findings(out: &mut Layout, findings: &[Finding], several_points: bool) {
    if !findings.is_empty() {
        out.heading("Findings");
    }
    for finding in findings.iter().take(ROWS) {
        let hosts: Vec<_> =
            [finding.src, finding.dst].into_iter().flatten().map(|host| out.host(host)).collect();
        let hosts = if hosts.is_empty() { String::new() } else { format!(": {}", hosts.join(" -> ")) };
        let point = if several_points { format!(" at {}", finding.point) } else { String::new() };
        out.field(finding.severity.name(), &format!("{}{point}{hosts}", finding.kind));
        out.field("", &finding.summary);
        let start = instant(finding.start_ns);
        let when = match finding.end_ns.saturating_sub(finding.start_ns) {
            0 => format!("At {start:.3}."),
            ns => format!("From {start:.3}, for {}.", units::time(Some(ns))),
        };
        out.field("", &when);
        let qps = finding.qps.iter().take(WORST_QPS).map(|qp| {
            let qpn = qp.qpn.map(|qpn| format!(" QP {qpn:#x}")).unwrap_or_default();
            out.hosts(qp.src, qp.dst, qp.vni, qp.vlan) + &qpn
        });
        let qps = qps.collect::<Vec<_>>().join(", ");
        if !qps.is_empty() {
            out.field("", &format!("Worst: {qps}."));
        }
        out.field("", &finding.advice);
        out.field("", &format!("Wireshark: {}", finding.filter));
    }
    out.omitted(findings.len().saturating_sub(ROWS) as u64);
}

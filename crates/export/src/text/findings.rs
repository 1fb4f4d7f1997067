//! The worst findings. Their hosts go by the names of their time.

use rocetap_control::Names;
use rocetap_findings::{Finding, HopName, Part, PartKind};

use super::layout::{Layout, network};
use super::{ROWS, instant, units};
use crate::report::names_then;

const WORST_QPS: usize = 2;

fn part(out: &mut Layout, Part { kind, name, address, .. }: &Part, then: &Names) -> String {
    let word = match kind {
        PartKind::Nic => return address.map_or(name.clone(), |address| out.host_then(address, then)),
        PartKind::Server => "server",
        PartKind::Switch => "switch",
        PartKind::Rack => "rack",
        PartKind::Rail => "rail",
        PartKind::Job => "job",
        PartKind::Subnet => "subnet",
        PartKind::Mac => "hosts behind",
    };
    format!("{word} {name}")
}

fn head_line(out: &mut Layout, finding: &Finding, then: &Names, several_points: bool) -> String {
    let (place, ends) = (&finding.place, Vec::from_iter([finding.src, finding.dst].into_iter().flatten()));
    let at = match &place.hop {
        Some(HopName { from, to }) => format!(" on the hop {from} -> {to}"),
        None if several_points => format!(" at {}", finding.point),
        None => String::new(),
    };
    let culprits = if !place.waiting_on.is_empty() {
        let awaited = Vec::from_iter(place.waiting_on.iter().map(|it| part(out, it, then)));
        format!("waiting on {}", awaited.join(" and "))
    } else if place.parts.iter().all(|part| part.address.is_some_and(|nic| ends.contains(&nic))) {
        Vec::from_iter(ends.iter().map(|&host| out.host_then(host, then))).join(" -> ")
    } else {
        let parts = Vec::from_iter(place.parts.iter().map(|it| part(out, it, then)));
        parts.join(if place.any_of_parts { " or " } else { " and " })
    };
    format!("{}{at}{}{culprits}", finding.kind, if culprits.is_empty() { "" } else { ": " })
}

pub(super) fn describe(out: &mut Layout, findings: &[Finding], several_points: bool) {
    if !findings.is_empty() {
        out.heading("Findings");
    }
    for finding in findings.iter().take(ROWS) {
        let then = names_then(finding);
        let head_line = head_line(out, finding, &then, several_points);
        out.field(finding.severity.name(), &head_line);
        out.field("", &finding.summary);
        let start = instant(finding.start_ns);
        let when = match finding.end_ns.saturating_sub(finding.start_ns) {
            0 => format!("At {start:.3}."),
            ns => format!("From {start:.3}, for {}.", units::time(Some(ns))),
        };
        out.field("", &when);
        let qps = finding.qps.iter().take(WORST_QPS).map(|qp| {
            let qpn = qp.qpn.map(|qpn| format!(" QP {qpn:#x}")).unwrap_or_default();
            let [src, dst] = [qp.src, qp.dst].map(|host| out.host_then(host, &then));
            format!("{src} -> {dst}{}{qpn}", network(qp.vni, qp.vlan))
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

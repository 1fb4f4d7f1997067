//! The report for a person: findings first, then each point, then storage and warnings.

mod page;
mod point;
mod storage;

use rocetap_stats::{Finding, Report, Severity, units};

use crate::names::Names;
use page::Page;

/// The most rows in one table, and the most findings.
const ROWS: usize = 10;

/// Plain text of at most 100 columns, with no control characters but line ends.
pub fn render(report: &Report, names: &Names) -> String {
    let mut page = Page::new(names);
    findings(&mut page, &report.findings, report.points.len() > 1);
    for point in &report.points {
        point::describe(&mut page, point);
        storage::ios(&mut page, point, report.io_paths.is_empty());
    }
    storage::paths(&mut page, &report.io_paths);
    if !report.warnings.is_empty() {
        page.heading("Warnings");
    }
    for warning in &report.warnings {
        let point = warning.point.as_ref().filter(|_| report.points.len() > 1);
        page.field(
            "warning",
            &point.map_or(warning.message.clone(), |point| format!("{point}: {}", warning.message)),
        );
    }
    page.finish()
}

fn findings(page: &mut Page, findings: &[Finding], several_points: bool) {
    if !findings.is_empty() {
        page.heading("Findings");
    }
    for finding in findings.iter().take(ROWS) {
        let severity = match finding.severity {
            Severity::Critical => "critical",
            Severity::Warning => "warning",
            Severity::Info => "info",
        };
        let hosts: Vec<_> =
            [finding.src, finding.dst].into_iter().flatten().map(|host| page.host(host)).collect();
        let place =
            [several_points.then(|| finding.point.clone()), (!hosts.is_empty()).then(|| hosts.join(" -> "))];
        let parts: Vec<_> = place.into_iter().flatten().chain([finding.summary.clone()]).collect();
        page.field(severity, &parts.join(": "));
        page.field("", &finding.advice);
    }
    page.omitted(findings.len().saturating_sub(ROWS) as u64);
}

//! A finding, as state and in a notification.

use std::collections::BTreeSet;

use rocetap_control::{Names, Time};
use rocetap_export::blamed;
use rocetap_findings::{Finding, Findings};

use crate::xml::Element;

pub fn all(findings: &Findings, names: &Names) -> Element {
    let each = findings.list.iter().map(|it| finding(it, blamed::culprit(it, names)));
    Element::new("findings", each).with_leaf("omission", findings.warning().map(|warning| warning.message))
}

pub fn finding(finding: &Finding, culprit: String) -> Element {
    // As text, since no YANG number holds both a rate in bits and a share.
    let evidence = finding.evidence.iter().filter(|(_, value)| value.is_finite());
    let evidence = evidence.map(|(name, value)| {
        Element::new("evidence", [Element::key("name", name), Element::leaf("value", value)])
    });
    let leaves = [
        Element::key("id", &finding.id),
        Element::leaf("kind", finding.kind),
        Element::leaf("severity", finding.severity.name()),
        Element::leaf("ongoing", finding.ongoing),
        Element::leaf("point", &finding.point),
        Element::leaf("start", Time(finding.start_ns)),
        Element::leaf("end", Time(finding.end_ns)),
        Element::leaf("culprit", culprit),
    ];
    Element::new("finding", leaves)
        .with_leaf("job", Some(blamed::jobs(finding)).filter(|jobs| !jobs.is_empty()))
        .with_leaf("src", finding.src)
        .with_leaf("dst", finding.dst)
        .with_leaves("host", BTreeSet::from_iter(&finding.hosts))
        .with_leaves("seen-at", BTreeSet::from_iter(&finding.place.points))
        .with([Element::leaf("summary", &finding.summary), Element::leaf("advice", &finding.advice)])
        .with(evidence)
}

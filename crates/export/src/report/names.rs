//! The operator's names for the hosts in an answer.

use std::collections::BTreeMap;

use rocetap_control::{Name, Names};
use rocetap_findings::Finding;
use rocetap_wire::Endpoint;
use serde::Serialize;

use super::Report;

/// Leaves out the hosts that have no name.
pub(crate) fn named(names: &Names, hosts: impl Iterator<Item = Endpoint>) -> BTreeMap<Endpoint, Name<'_>> {
    hosts.filter_map(|host| Some((host, names.get(host)?))).collect()
}

/// The report for JSON. With a names file, its key `names` gives the name of each address in it.
pub fn named_report<'a>(report: &'a Report, names: &'a Names) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Annotated<'a> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Option::is_none")]
        names: Option<BTreeMap<Endpoint, Name<'a>>>,
    }

    let pairs = report.points.iter().flat_map(|point| &point.pairs).flat_map(|pair| [pair.src, pair.dst]);
    let ios = report.points.iter().flat_map(|point| &point.io).flat_map(|io| [io.host, io.target]);
    let findings = report.findings.iter().flat_map(Finding::addresses);
    Annotated { report, names: (!names.is_empty()).then(|| named(names, pairs.chain(ios).chain(findings))) }
}

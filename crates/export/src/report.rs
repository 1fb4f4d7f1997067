//! The report as JSON.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rocetap_control::{Name, Names};
use rocetap_stats::{Finding, Report};
use serde::Serialize;

/// The report for JSON. With a names file, its key `names` gives the name of each address in it.
pub fn named_report<'a>(report: &'a Report, names: &'a Names) -> impl Serialize + 'a {
    #[derive(Serialize)]
    struct Annotated<'a> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Option::is_none")]
        names: Option<BTreeMap<IpAddr, Name<'a>>>,
    }

    let pairs = report.points.iter().flat_map(|point| &point.pairs).flat_map(|pair| [pair.src, pair.dst]);
    let ios = report.points.iter().flat_map(|point| &point.io).flat_map(|io| [io.host, io.target]);
    let findings = report.findings.iter().flat_map(Finding::addresses);
    let named =
        pairs.chain(ios).chain(findings).filter_map(|address| Some((address, names.get(address.into())?)));
    Annotated { report, names: (!names.is_empty()).then(|| named.collect()) }
}

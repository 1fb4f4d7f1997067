//! Whom a finding blames, and whose job, as short labels. Two appliances with one names file say the same.

use std::collections::BTreeSet;

use rocetap_control::{Column, Names};
use rocetap_findings::{Finding, Kind, NameThen, Part, PartKind, Place};
use rocetap_track::Endpoint;

/// Of the culprits, and of the jobs, in one label.
const MOST_LISTED: usize = 8;

/// Sorted, so that the order of the evidence does not show.
fn listed(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let mut items = Vec::from_iter(BTreeSet::from_iter(items));
    if items.len() > MOST_LISTED {
        items.splice(MOST_LISTED.., ["...".to_owned()]);
    }
    items.join(separator)
}

pub fn culprit(finding: &Finding, names: &Names) -> String {
    let nic = |address: Endpoint| names.label(address).map_or_else(|| address.to_string(), Into::into);
    let part = |Part { kind, name, address, .. }: &Part| match (address, kind) {
        (Some(address), _) => nic(*address),
        (None, PartKind::Nic | PartKind::Server) => format!("server {name}"),
        (None, PartKind::Switch) => format!("switch {name}"),
        (None, PartKind::Rack) => format!("rack {name}"),
        (None, PartKind::Rail) => format!("rail {name}"),
        (None, PartKind::Job) => format!("job {name}"),
        (None, PartKind::Subnet) => format!("subnet {name}"),
        (None, PartKind::Mac) => format!("hosts behind {name}"),
    };
    let Place { parts, any_of_parts, hop, waiting_on, .. } = &finding.place;
    // With no part, the hosts of any other kind are only those that a fault of the fabric hit worst.
    let blames_its_hosts = matches!(finding.kind, Kind::Straggler | Kind::Misconfiguration);
    if !parts.is_empty() {
        listed(parts.iter().map(part), if *any_of_parts { " or " } else { " and " })
    } else if !waiting_on.is_empty() {
        format!("unknown, waiting on {}", listed(waiting_on.iter().map(part), " and "))
    } else if finding.kind == Kind::CollectiveHang {
        "unknown".to_owned()
    } else if let Some(hop) = hop {
        format!("hop {} to {}", hop.from, hop.to)
    } else if let Some(mac) = &finding.mac {
        format!("port {mac}")
    } else if finding.kind == Kind::CaptureLoss {
        format!("mirror {}", finding.point)
    } else if blames_its_hosts && !finding.hosts.is_empty() {
        listed(finding.hosts.iter().copied().map(nic), " and ")
    } else {
        "fabric".to_owned()
    }
}

/// Those that its hosts had at the time; or, as a storage target has none, those of their peers.
pub fn jobs(finding: &Finding) -> String {
    let job = |name: &NameThen| name.get(Column::Job.heading()).cloned();
    let names = &finding.place.names;
    let own = listed(
        finding.hosts.iter().filter_map(|host| job(names.get(host)?)).chain(finding.place.job.clone()),
        ",",
    );
    if own.is_empty() { listed(names.values().filter_map(job), ",") } else { own }
}

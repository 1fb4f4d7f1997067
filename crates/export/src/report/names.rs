//! The operator's names for the hosts in an answer.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use rocetap_control::{Column, Name, Names};
use rocetap_findings::Finding;
use rocetap_wire::Endpoint;
use serde::Serialize;
use serde_json::Value;

use super::Report;

#[derive(Serialize)]
pub(crate) struct Labelled<'a> {
    label: Option<Cow<'a, str>>,
    #[serde(flatten)]
    name: Name<'a>,
}

/// Leaves out the hosts that have no name.
pub(crate) fn named(
    names: &Names,
    hosts: impl Iterator<Item = Endpoint>,
) -> BTreeMap<Endpoint, Labelled<'_>> {
    let labelled = |host| Some((host, Labelled { name: names.get(host)?, label: names.label(host) }));
    BTreeSet::from_iter(hosts).into_iter().filter_map(labelled).collect()
}

/// What its hosts were called at its time.
pub(crate) fn names_then(finding: &Finding) -> Names {
    Names::made_up(finding.place.names.iter().flat_map(|(&address, name)| {
        let cell = move |column: Column| Some((address, column, name.get(column.heading())?.clone()));
        Column::ALL.into_iter().filter_map(cell)
    }))
}

/// A tracker has these for a host pair, and not for a QP.
const OF_PAIRS_ALONE: [&str; 4] =
    ["capture_lost_packets", "unverified_packets", "duplicate_packets", "peak_goodput_bps"];

/// Writes one line. With a names file, its key `names` gives the name of each address in it.
pub fn write_json(mut out: impl Write, report: &Report, names: &Names) -> io::Result<()> {
    #[derive(Serialize)]
    struct Annotated<'a> {
        #[serde(flatten)]
        report: &'a Report,
        #[serde(skip_serializing_if = "Option::is_none")]
        names: Option<BTreeMap<Endpoint, Labelled<'a>>>,
    }

    let annotated =
        Annotated { report, names: (!names.is_empty()).then(|| named(names, report.addresses())) };
    if report.selection.as_ref().is_some_and(|selection| selection.qpn.is_some()) {
        let mut json = serde_json::to_value(annotated)?;
        blank(&mut json["points"]);
        serde_json::to_writer(&mut out, &json)?;
    } else {
        serde_json::to_writer(&mut out, &annotated)?;
    }
    writeln!(out)
}

fn blank(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(blank),
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, value)| match OF_PAIRS_ALONE.contains(&&**key) {
                true => *value = Value::Null,
                false => blank(value),
            })
        }
        _ => {}
    }
}

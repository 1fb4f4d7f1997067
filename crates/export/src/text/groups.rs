//! The worst few servers, rails, switches, racks and jobs of a point.

use rocetap_control::Group;
use rocetap_stats::{GroupRow, PointReport};

use super::layout::{Column, Layout};
use super::units::{bytes, count, rate, ratio, time};

const ROWS: usize = 3;

const COLUMNS: [Column<GroupRow>; 8] = [
    ("goodput", |group| bytes(group.activity.goodput_bytes)),
    ("messages", |group| count(group.activity.messages)),
    ("failures", |group| count(group.activity.failures)),
    ("NAKs", |group| count(group.activity.naks)),
    ("FNR", |group| ratio(group.fnr)),
    ("retries", |group| count(group.activity.retries)),
    ("FCT p99", |group| time(group.fct.and_then(|fct| fct.p99_ns))),
    ("FET p50", |group| rate(group.fet.and_then(|fet| fet.p50_bps))),
];

pub(super) fn describe(out: &mut Layout, point: &PointReport) {
    let senders = || point.groups.iter().filter(|group| group.activity != Default::default());
    let worst = |kind: Group| senders().filter(move |group| group.by == kind.word()).take(ROWS);
    let rows =
        Group::ALL.into_iter().flat_map(worst).map(|group| (format!("{} {}", group.by, group.name), group));
    let rows = Vec::from_iter(rows);
    if !rows.is_empty() {
        out.heading("Sent by each group, the worst of each kind first");
        out.table(&rows, &COLUMNS);
        out.omitted((senders().count() - rows.len()) as u64 + point.groups_omitted);
    }
}

//! What has changed from a baseline.

use rocetap_findings::Change;

use super::ROWS;
use super::layout::{Column, Layout};
use super::units::{bytes, count, rate, ratio, time};

const COLUMNS: [Column<Change>; 4] = [
    ("baseline", |change| in_unit(change, change.baseline)),
    ("now", |change| in_unit(change, change.value)),
    ("change", |change| match change.value / change.baseline {
        0.0 => "gone".to_owned(),
        f64::INFINITY => "new".to_owned(),
        factor @ 1.0.. => format!("{factor:.1} x"),
        factor => format!("1/{:.1}", factor.recip()),
    }),
    ("", |change| change.worse.map_or("", |is_worse| if is_worse { "worse" } else { "better" }).to_owned()),
];

fn in_unit(change: &Change, value: f64) -> String {
    let whole = value.round() as u64;
    match change.measure.label().1 {
        "rate" => rate(Some(whole)),
        "time" => time(Some(whole)),
        "bytes" => bytes(whole),
        "count" if whole >= 10 => count(whole),
        _ => ratio(Some(value)),
    }
}

pub(super) fn describe(out: &mut Layout, changes: &[Change], several_points: bool) {
    if changes.is_empty() {
        return out.heading("Nothing differs from the baseline by a quarter or more");
    }
    let (of_io, of_hosts): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.op.is_some());
    for (title, changes) in
        [("by host", of_hosts), ("by part of the I/O", of_io)].iter().filter(|(_, it)| !it.is_empty())
    {
        let mut label = |change: &Change| {
            let who = match (change.host, change.target, change.op) {
                (Some(host), Some(target), Some(op)) => {
                    format!("{} {op}", out.hosts(host, target, None, None))
                }
                (Some(host), ..) => out.host(host),
                _ => "all hosts".to_owned(),
            };
            let point = if several_points { format!(" at {}", change.point) } else { String::new() };
            format!("{who}{point}: {}", change.measure.label().0)
        };
        let rows = Vec::from_iter(changes.iter().take(ROWS).map(|&change| (label(change), change)));
        out.heading(&format!("Changes from the baseline {title}, worst first"));
        out.table(&rows, &COLUMNS);
        out.omitted((changes.len() - rows.len()) as u64);
    }
}

//! NCCL's jobs: their order, their figures, and who keeps whom waiting.

pub(crate) mod marks;

use std::cmp::Reverse;

use rocetap_findings::{Job, JobConnection, JobHost, Kind, Pattern};

use self::marks::{Mark, Marks};
use super::ROWS;
use super::layout::{Column, Layout};
use super::units::{bytes, count, percent, rate, time};
use crate::Report;

const ORDERED_HOSTS: usize = 8;
const LATEST_HOSTS: usize = 3;
const CONNECTIONS: usize = 4;
const RUNS_OF_RANKS: usize = 4;

const COLUMNS: [Column<JobConnection>; 5] = [
    ("open for", |it| time(it.open_ns)),
    ("for sender", |it| time(Some(it.sender_wait_ns))),
    ("for receiver", |it| time(Some(it.receiver_wait_ns))),
    ("transfer", |it| time(Some(it.transfer_ns))),
    ("data", |it| bytes(it.bytes)),
];

/// `rank 3`, or `ranks 0-7, 16`. They are given in order.
pub(crate) fn ranks_in_words(ranks: &[u32]) -> Option<String> {
    let runs = Vec::from_iter(ranks.chunk_by(|one, next| one.checked_add(1) == Some(*next)));
    let run = |run: &&[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let listed = Vec::from_iter(runs.iter().take(RUNS_OF_RANKS).map(run)).join(", ");
    match ranks.len() {
        0 => None,
        1 => Some(format!("rank {listed}")),
        _ => Some(format!("ranks {listed}{}", if runs.len() > RUNS_OF_RANKS { ", ..." } else { "" })),
    }
}

fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", count(number as u64), if number == 1 { "" } else { "s" })
}

fn host_name(out: &mut Layout, host: &JobHost) -> String {
    let name = host.server.clone().or_else(|| Some(out.host(*host.addresses.first()?))).unwrap_or_default();
    ranks_in_words(&host.ranks).map_or(name.clone(), |ranks| format!("{name} ({ranks})"))
}

fn order(out: &mut Layout, job: &Job) -> String {
    let mut names = Vec::from_iter(job.hosts.iter().take(ORDERED_HOSTS).map(|host| host_name(out, host)));
    if job.hosts.len() > ORDERED_HOSTS {
        names.push(format!("{} more", count((job.hosts.len() - ORDERED_HOSTS) as u64)));
    }
    if job.is_whole && job.pattern == Pattern::Ring {
        names.extend(names.first().cloned());
    }
    names.join(" -> ")
}

fn step(job: &Job) -> String {
    if job.step_ns.is_none() {
        return "no steps seen".to_owned();
    }
    let shares =
        [("communicating", job.communicating_share), ("waiting for the last host", job.waiting_share)];
    let shares =
        shares.into_iter().filter_map(|(words, share)| Some(format!(", {} {words}", percent(share?))));
    format!("{} over {}{}", time(job.step_ns), counted(job.steps, "step"), String::from_iter(shares))
}

fn job(out: &mut Layout, job: &Job, report: &Report) {
    let (marks, several_points) = (Marks::new(job, &report.findings), report.points.len() > 1);
    out.heading(&format!(
        "NCCL job{}{}: {}, {}{}",
        job.name.as_ref().map(|name| format!(" {name}")).unwrap_or_default(),
        if several_points { format!(" at {}", job.point) } else { String::new() },
        job.pattern.words(),
        counted(job.hosts.len(), "host"),
        if job.is_whole { "" } else { ", only partly in view" },
    ));
    for (mark, label) in [(Mark::Hung, "Hung"), (Mark::Late, "Late"), (Mark::Awaited, "Waited on")] {
        let names = Vec::from_iter(marks.hosts_with(mark).map(|place| host_name(out, &job.hosts[place])));
        if !names.is_empty() {
            out.field(label, &names.join(", "));
        }
    }
    if job.is_in_order {
        let order = order(out, job);
        out.field("Order", &order);
    }
    out.field("Step", &step(job));
    if let Some(bps) = job.bus_bandwidth_bps {
        out.field("Bus", &format!("{}, or {}/s as nccl-tests gives it", rate(Some(bps)), bytes(bps / 8)));
    }
    let mut latest = Vec::from_iter(job.hosts.iter().filter(|host| host.lateness_ns > Some(0)));
    latest.sort_by_key(|host| Reverse(host.lateness_ns));
    let late = |host: &&JobHost| format!("{} +{}", host_name(out, host), time(host.lateness_ns));
    let latest = Vec::from_iter(latest.iter().take(LATEST_HOSTS).map(late));
    if !latest.is_empty() {
        out.field("Lateness", &latest.join(", "));
    }
    let row = |it| (label(out, it), it);
    let rows = Vec::from_iter(marks.worst_connections(job, CONNECTIONS).into_iter().map(row));
    if !rows.is_empty() {
        let all = counted(job.connections.len() + job.connections_omitted, "connection");
        out.field("Waits", &format!("the worst {} of {all}", rows.len()));
        out.table(&rows, &COLUMNS);
    }
}

fn label(out: &mut Layout, connection: &JobConnection) -> String {
    format!("{} QP {:#x}", out.hosts(connection.src, connection.dst, None, None), connection.qpn)
}

pub(super) fn describe(out: &mut Layout, report: &Report) {
    report.nccl_jobs.iter().take(ROWS).for_each(|it| job(out, it, report));
    if let Some(more @ 1..) = report.nccl_jobs.len().checked_sub(ROWS) {
        out.heading(&format!("And {}; --json lists them", counted(more, "more NCCL job")));
    }
    let has_finding =
        report.findings.iter().any(|it| matches!(it.kind, Kind::LateRank | Kind::CollectiveHang));
    if has_finding && report.nccl_jobs.is_empty() && report.selection.is_some() {
        out.heading("NCCL jobs hold only their latest steps, so a report of a period or of a QP shows none");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_given_as_runs_and_a_long_list_is_cut() {
        let words = |ranks: &[u32]| ranks_in_words(ranks).unwrap_or_default();
        assert_eq!(words(&[]), "");
        assert_eq!(words(&[u32::MAX]), "rank 4294967295");
        assert_eq!(words(&[0, 1, 2, 3, 16]), "ranks 0-3, 16");
        assert_eq!(words(&[0, 2, 4, 6, 8]), "ranks 0, 2, 4, 6, ...");
    }
}

//! Which of a job's hosts its findings name.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use rocetap_findings::{Finding, Job, JobConnection, JobHost, Kind, Part};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Mark {
    /// Where a chain of waiting leaves the view. It is not blamed.
    Awaited,
    Late,
    Hung,
}

#[derive(Default)]
pub(crate) struct Marks {
    /// By place among the job's hosts.
    pub of_hosts: BTreeMap<usize, Mark>,
    pub is_hanging: bool,
}

pub(crate) fn findings_of<'a>(job: &Job, findings: &'a [Finding]) -> Vec<&'a Finding> {
    let addresses = HashSet::<_>::from_iter(job.addresses());
    let is_own = |finding: &&Finding| match (&finding.place.job, &job.name) {
        (Some(named), Some(name)) => named == name,
        _ => finding.addresses().any(|address| addresses.contains(&address)),
    };
    findings
        .iter()
        .filter(|it| matches!(it.kind, Kind::LateRank | Kind::CollectiveHang))
        .filter(is_own)
        .collect()
}

/// Whether it holds for the job's latest steps. Another point's clock cannot show that it is over.
pub(crate) fn is_current(finding: &Finding, job: &Job) -> bool {
    let since_ns = match finding.kind {
        Kind::CollectiveHang => job.end_ns,
        _ => job.end_ns.saturating_sub(job.step_ns.unwrap_or(0).saturating_mul(3)),
    };
    finding.end_ns >= since_ns || finding.point != job.point && finding.ongoing
}

fn holds(part: &Part, host: &JobHost) -> bool {
    part.address.map_or(host.server.as_ref() == Some(&part.name), |nic| host.addresses.contains(&nic))
}

impl Marks {
    pub fn new(job: &Job, findings: &[Finding]) -> Self {
        let mut marks = Self::default();
        for finding in findings_of(job, findings).into_iter().filter(|it| is_current(it, job)) {
            let is_hang = finding.kind == Kind::CollectiveHang;
            marks.is_hanging |= is_hang;
            let blame = if is_hang { Mark::Hung } else { Mark::Late };
            for (parts, mark) in [(&finding.place.parts, blame), (&finding.place.waiting_on, Mark::Awaited)] {
                let named =
                    job.hosts.iter().enumerate().filter(|(_, host)| parts.iter().any(|it| holds(it, host)));
                for (place, _) in named {
                    marks.of_hosts.entry(place).and_modify(|known| *known = mark.max(*known)).or_insert(mark);
                }
            }
        }
        marks
    }

    pub fn of(&self, place: usize) -> Option<Mark> {
        self.of_hosts.get(&place).copied()
    }

    pub fn hosts_with(&self, wanted: Mark) -> impl Iterator<Item = usize> {
        self.of_hosts.iter().filter(move |(_, mark)| **mark == wanted).map(|(&place, _)| place)
    }

    /// Those that waited longest for their sender, a wait that goes on included. A victim keeps others waiting just as
    /// long as the culprit does, so the marked hosts' come first.
    pub fn worst_connections<'a>(&self, job: &'a Job, most: usize) -> Vec<&'a JobConnection> {
        let marked = HashSet::<_>::from_iter(self.of_hosts.keys().flat_map(|&it| &job.hosts[it].addresses));
        let mut all = Vec::from_iter(&job.connections);
        all.sort_by_key(|it| {
            let is_waited_for = marked.contains(&it.src) && (!self.is_hanging || it.open > 0);
            Reverse((is_waited_for, it.sender_wait_ns.saturating_add(it.open_ns.unwrap_or(0))))
        });
        all.truncate(most);
        all
    }
}

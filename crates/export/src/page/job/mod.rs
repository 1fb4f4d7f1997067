//! What the page shows of NCCL's jobs. A job is boiled down here, so that one of many ranks fits a screen.

mod branches;
mod lanes;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use rocetap_control::Names;
use rocetap_findings::{Finding, Job, JobConnection, JobHost, Pattern, Severity};
use rocetap_track::Endpoint;
use serde::Serialize;

use self::branches::Branches;
use self::lanes::Timeline;
use crate::report::{Labelled, named};
use crate::text::jobs::marks::{self, Mark, Marks};
use crate::text::jobs::ranks_in_words;

const CONNECTIONS: usize = 24;
const LISTED_HOSTS: usize = 1024;

/// Enough to choose a job by.
#[derive(Serialize)]
pub(crate) struct Choice<'a> {
    key: String,
    name: Option<&'a str>,
    host_count: usize,
    /// The ids of its findings, and of those among them that hold for its latest steps.
    findings: Vec<&'a str>,
    current_findings: Vec<&'a str>,
    severity: Option<Severity>,
}

#[derive(Serialize)]
pub(crate) struct JobView<'a> {
    key: String,
    point: &'a str,
    pattern: &'static str,
    is_whole: bool,
    is_in_order: bool,
    is_closed: bool,
    end_ns: u64,
    steps: usize,
    step_ns: Option<u64>,
    communicating_share: Option<f64>,
    waiting_share: Option<f64>,
    bus_bandwidth_bps: Option<u64>,
    host_count: usize,
    nic_count: usize,
    timeline: Timeline<'a>,
    close_up: Option<Timeline<'a>>,
    /// The latest first. Empty if the timeline gives each host's lateness.
    latecomers: Vec<Host<'a>>,
    /// From the marked hosts.
    chains: Option<Branches<'a>>,
    tree: Option<Branches<'a>>,
    connections: Vec<&'a JobConnection>,
    connection_count: usize,
    names: BTreeMap<Endpoint, Labelled<'a>>,
}

#[derive(Serialize)]
struct Host<'a> {
    server: Option<&'a str>,
    address: Option<Endpoint>,
    ranks: Option<String>,
    lateness_ns: Option<u64>,
    mark: Option<Mark>,
}

impl<'a> Host<'a> {
    fn new(host: &'a JobHost, mark: Option<Mark>) -> Self {
        Self {
            server: host.server.as_deref(),
            address: host.addresses.first().copied(),
            ranks: ranks_in_words(&host.ranks),
            lateness_ns: host.lateness_ns,
            mark,
        }
    }
}

/// Each with a key that lasts as long as the job. Tenants can share addresses, so a repeated key is numbered.
fn keyed(jobs: &[Job]) -> impl Iterator<Item = (String, &Job)> {
    let mut uses = HashMap::<String, usize>::new();
    jobs.iter().map(move |job| {
        let key = job.name.clone().or_else(|| Some(job.addresses().min()?.to_string())).unwrap_or_default();
        let nth = *uses.entry(key.clone()).and_modify(|nth| *nth += 1).or_insert(1);
        (if nth == 1 { key } else { format!("{key} ({nth})") }, job)
    })
}

pub(crate) fn choices<'a>(jobs: &'a [Job], findings: &'a [Finding]) -> Vec<Choice<'a>> {
    let choice = |(key, job): (String, &'a Job)| {
        let own = marks::findings_of(job, findings);
        let current = || own.iter().filter(|finding| marks::is_current(finding, job));
        Choice {
            key,
            name: job.name.as_deref(),
            host_count: job.hosts.len(),
            findings: own.iter().map(|finding| finding.id.as_str()).collect(),
            current_findings: current().map(|finding| finding.id.as_str()).collect(),
            severity: current().map(|finding| finding.severity).max(),
        }
    };
    keyed(jobs).map(choice).collect()
}

impl<'a> JobView<'a> {
    pub fn all(jobs: &'a [Job], findings: &[Finding], names: &'a Names) -> Vec<Self> {
        keyed(jobs).map(|(key, job)| Self::new(key, job, findings, names)).collect()
    }

    pub fn find(wanted: &str, jobs: &'a [Job], findings: &[Finding], names: &'a Names) -> Option<Self> {
        keyed(jobs).find(|(key, _)| key == wanted).map(|(key, job)| Self::new(key, job, findings, names))
    }

    fn new(key: String, job: &'a Job, findings: &[Finding], names: &'a Names) -> Self {
        let marks = Marks::new(job, findings);
        let (connections, timeline) =
            (marks.worst_connections(job, CONNECTIONS), Timeline::of_steps(job, &marks));
        let is_listed = |&place: &usize| job.hosts[place].lateness_ns.is_some() && timeline.shares_lanes();
        let mut latecomers = Vec::from_iter((0..job.hosts.len()).filter(is_listed));
        latecomers.sort_by_key(|&place| Reverse(job.hosts[place].lateness_ns));
        let host = |&place: &usize| Host::new(&job.hosts[place], marks.of(place));
        Self {
            key,
            point: &job.point,
            pattern: job.pattern.words(),
            is_whole: job.is_whole,
            is_in_order: job.is_in_order,
            is_closed: job.is_whole && job.pattern == Pattern::Ring,
            end_ns: job.end_ns,
            steps: job.steps,
            step_ns: job.step_ns,
            communicating_share: job.communicating_share,
            waiting_share: job.waiting_share,
            bus_bandwidth_bps: job.bus_bandwidth_bps,
            host_count: job.hosts.len(),
            nic_count: job.addresses().count(),
            timeline,
            close_up: Timeline::close_up(job, &marks),
            latecomers: latecomers.iter().take(LISTED_HOSTS).map(host).collect(),
            chains: Branches::of_waiting(job, &marks),
            tree: Branches::of_tree(job, &marks),
            connection_count: job.connections.len() + job.connections_omitted,
            names: named(names, connections.iter().flat_map(|it| [it.src, it.dst])),
            connections,
        }
    }
}

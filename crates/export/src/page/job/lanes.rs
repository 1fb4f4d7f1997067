//! A job's hosts against time. In a large job those that matter have a lane each, and their neighbours share one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_findings::{Job, Wait};
use serde::Serialize;

use super::Host;
use super::marks::Marks;

/// Up to so many hosts, each has its own lane.
const UNSHARED: usize = 32;
const SHARED_LANES: usize = 12;
const MARKED_LANES: usize = 8;
const LATEST_LANES: usize = 3;
/// Along the axis of time.
const CELLS: usize = 1000;
/// A job holds no more, and has then lost its earlier ones.
const MOST_WAITS: usize = 4096;

#[derive(Serialize)]
pub(super) struct Timeline<'a> {
    start_ns: u64,
    length_ns: u64,
    /// How long the waits that go on have lasted beyond its end.
    beyond_ns: u64,
    lacks_waits: bool,
    cells: usize,
    lanes: Vec<Lane<'a>>,
}

#[derive(Serialize)]
struct Lane<'a> {
    first: Host<'a>,
    /// If it is shared.
    last: Option<Host<'a>>,
    host_count: usize,
    /// The greatest.
    lateness_ns: Option<u64>,
    /// Each run's first cell and length.
    waits: Vec<[usize; 2]>,
    transfers: Vec<[usize; 2]>,
    /// Where others wait for a host that is blamed.
    holds_up: Vec<[usize; 2]>,
}

/// Ranges of places among the job's hosts.
fn lanes(job: &Job, marks: &Marks) -> Vec<Range<usize>> {
    let count = job.hosts.len();
    let mut latest = Vec::from_iter((0..count).filter(|&place| job.hosts[place].lateness_ns > Some(0)));
    latest.sort_by_key(|&place| Reverse(job.hosts[place].lateness_ns));
    let mut marked = Vec::from_iter(marks.of_hosts.keys().copied());
    marked.sort_by_key(|&place| Reverse(marks.of(place)));
    let alone = marked.into_iter().take(MARKED_LANES).chain(latest.into_iter().take(LATEST_LANES));
    let share = if count <= UNSHARED { 1 } else { count.div_ceil(SHARED_LANES) };
    let borders = (0..count).step_by(share).chain([count]).chain(alone.flat_map(|place| [place, place + 1]));
    Vec::from_iter(BTreeSet::from_iter(borders)).array_windows().map(|&[start, end]| start..end).collect()
}

fn runs(cells: &[bool]) -> Vec<[usize; 2]> {
    let mut end = 0;
    let run = |same: &[bool]| {
        end += same.len();
        same[0].then_some([end - same.len(), same.len()])
    };
    cells.chunk_by(|one, other| one == other).filter_map(run).collect()
}

/// The time to draw. A long hang would squeeze the steps before it out of sight, and a wait that has been open since
/// long before them would too.
fn shown_ns(job: &Job) -> Range<u64> {
    let ended = || job.waits.iter().filter(|wait| wait.data_ns.is_some());
    let start = |wait: &Wait| wait.start_ns;
    let start_ns = ended().map(start).min().or(job.waits.iter().map(start).min()).unwrap_or(job.end_ns);
    let last_ns = job.waits.iter().map(|wait| wait.end_ns).max().unwrap_or(start_ns);
    let active_ns = ended().map(|wait| wait.end_ns).max().map_or(last_ns, |ns| ns.max(job.end_ns));
    let tail_ns = (active_ns.saturating_sub(start_ns) / 2).max(job.step_ns.unwrap_or(0));
    start_ns..last_ns.min(active_ns.saturating_add(tail_ns))
}

impl<'a> Timeline<'a> {
    pub fn new(job: &'a Job, marks: &Marks) -> Self {
        let Range { start: start_ns, end: end_ns } = shown_ns(job);
        let length_ns = end_ns.saturating_sub(start_ns).max(1);
        let cell = |ns: u64| {
            let scaled = u128::from(ns.saturating_sub(start_ns)) * CELLS as u128 / u128::from(length_ns);
            scaled.min(CELLS as u128 - 1) as usize
        };
        let covered = |spans: &mut dyn Iterator<Item = Range<u64>>| {
            let mut cells = [false; CELLS];
            for span in spans.filter(|span| span.start <= span.end) {
                cells[cell(span.start)..=cell(span.end)].fill(true);
            }
            runs(&cells)
        };
        let waiting = |wait: &Wait| wait.start_ns..wait.data_ns.unwrap_or(wait.end_ns);
        let host = |place: usize| Host::new(&job.hosts[place], marks.of(place));
        let lane = |places: Range<usize>| {
            let is_blamed = places.len() == 1 && marks.blames(places.start);
            let received = || job.waits.iter().filter(|wait| places.contains(&wait.receiver));
            let sent = || job.waits.iter().filter(|wait| places.contains(&wait.sender));
            // A host that stopped inside a collective has buffers open too, but is not the one that waits.
            let own_waits =
                received().filter(|wait| !(is_blamed && marks.is_hanging) || wait.data_ns.is_some());
            Lane {
                first: host(places.start),
                last: (places.len() > 1).then(|| host(places.end - 1)),
                host_count: places.len(),
                lateness_ns: job.hosts[places.clone()].iter().filter_map(|host| host.lateness_ns).max(),
                waits: covered(&mut own_waits.map(waiting)),
                transfers: covered(
                    &mut received().chain(sent()).filter_map(|it| Some(it.data_ns?..it.end_ns)),
                ),
                holds_up: covered(&mut sent().filter(|_| is_blamed).map(waiting)),
            }
        };
        Self {
            start_ns,
            length_ns,
            beyond_ns: job.waits.iter().map(|wait| wait.end_ns.saturating_sub(end_ns)).max().unwrap_or(0),
            lacks_waits: job.waits.len() >= MOST_WAITS,
            cells: CELLS,
            lanes: lanes(job, marks).into_iter().map(lane).collect(),
        }
    }
}

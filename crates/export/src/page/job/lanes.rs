//! A job's hosts against time. In a large job those that matter have a lane each, and their neighbours share one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_findings::{Job, Wait};
use serde::Serialize;

use super::Host;
use crate::text::jobs::marks::{Mark, Marks};

/// Up to so many hosts, each has its own lane.
const UNSHARED: usize = 32;
const SHARED_LANES: usize = 12;
const MARKED_LANES: usize = 8;
const LATEST_LANES: usize = 3;
/// Along the axis of time.
const CELLS: usize = 1000;
/// A collective that is so many times shorter than the axis is drawn again by itself.
const CLOSE_UP: u64 = 20;

#[derive(Serialize)]
pub(super) struct Timeline<'a> {
    start_ns: u64,
    length_ns: u64,
    /// How long the waits that go on have lasted beyond its end.
    beyond_ns: u64,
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

fn ended(job: &Job) -> impl Iterator<Item = &Wait> {
    job.waits.iter().filter(|wait| wait.data_ns.is_some())
}

/// From when on no wait is missing. Before that, a host whose waits were lost would seem to compute.
fn complete_ns(job: &Job) -> Option<u64> {
    ended(job).map(|wait| wait.end_ns).min().filter(|_| job.waits.len() >= Job::MAX_WAITS)
}

/// A long hang would squeeze the steps before it out of sight, and a wait that has been open since long before them
/// would too.
fn steps_ns(job: &Job) -> Range<u64> {
    let start = |wait: &Wait| wait.start_ns;
    let first_ns = ended(job).map(start).min().or(job.waits.iter().map(start).min());
    let start_ns = complete_ns(job).or(first_ns).unwrap_or(job.end_ns);
    let last_ns = job.waits.iter().map(|wait| wait.end_ns).max().unwrap_or(start_ns);
    let active_ns = ended(job).map(|wait| wait.end_ns).max().map_or(last_ns, |ns| ns.max(job.end_ns));
    let tail_ns = (active_ns.saturating_sub(start_ns) / 2).max(job.step_ns.unwrap_or(0));
    start_ns..last_ns.min(active_ns.saturating_add(tail_ns))
}

/// The longest stretch of waits and transfers that no pause of `pause_ns` breaks, of those that are all there.
fn longest_burst_ns(job: &Job, pause_ns: u64) -> Option<Range<u64>> {
    let mut bursts = Vec::<Range<u64>>::new();
    for wait in ended(job) {
        match bursts.last_mut().filter(|burst| wait.start_ns.saturating_sub(burst.end) < pause_ns) {
            Some(burst) => burst.end = burst.end.max(wait.end_ns),
            None => bursts.push(wait.start_ns..wait.end_ns),
        }
    }
    let complete_ns = complete_ns(job).unwrap_or(0);
    let whole = bursts.into_iter().filter(|burst| burst.start >= complete_ns);
    whole.max_by_key(|burst| burst.end.saturating_sub(burst.start))
}

impl<'a> Timeline<'a> {
    pub fn of_steps(job: &'a Job, marks: &Marks) -> Self {
        let steps_ns = steps_ns(job);
        let beyond_ns = job.waits.iter().map(|wait| wait.end_ns.saturating_sub(steps_ns.end)).max();
        Self { beyond_ns: beyond_ns.unwrap_or(0), ..Self::new(job, marks, steps_ns) }
    }

    /// Of the longest collective, if its waits are too short to be seen among the steps.
    pub fn close_up(job: &'a Job, marks: &Marks) -> Option<Self> {
        let Range { start, end } = steps_ns(job);
        let axis_ns = end.saturating_sub(start);
        let burst = longest_burst_ns(job, axis_ns / CELLS as u64)?;
        (burst.end.saturating_sub(burst.start) < axis_ns / CLOSE_UP).then(|| Self::new(job, marks, burst))
    }

    pub fn shares_lanes(&self) -> bool {
        self.lanes.iter().any(|lane| lane.last.is_some())
    }

    fn new(job: &'a Job, marks: &Marks, Range { start: start_ns, end: end_ns }: Range<u64>) -> Self {
        let length_ns = end_ns.saturating_sub(start_ns).max(1);
        let cell = |ns: u64| {
            let scaled = u128::from(ns.saturating_sub(start_ns)) * CELLS as u128 / u128::from(length_ns);
            scaled.min(CELLS as u128 - 1) as usize
        };
        let covered = |spans: &mut dyn Iterator<Item = Range<u64>>| {
            let mut cells = [false; CELLS];
            for span in spans.filter(|span| span.start.max(start_ns) <= span.end.min(end_ns)) {
                cells[cell(span.start)..=cell(span.end)].fill(true);
            }
            runs(&cells)
        };
        let waiting = |wait: &Wait| wait.start_ns..wait.data_ns.unwrap_or(wait.end_ns);
        let host = |place: usize| Host::new(&job.hosts[place], marks.of(place));
        let lane = |places: Range<usize>| {
            let mark = marks.of(places.start).filter(|_| places.len() == 1);
            // Before a host hung, others waited for it as they do for any.
            let is_its_fault =
                |wait: &&Wait| mark == Some(Mark::Late) || mark == Some(Mark::Hung) && wait.data_ns.is_none();
            let received = || job.waits.iter().filter(|wait| places.contains(&wait.receiver));
            let sent = || job.waits.iter().filter(|wait| places.contains(&wait.sender));
            // A host that stopped inside a collective has buffers open too, but is not the one that waits.
            let own_waits = received().filter(|wait| mark != Some(Mark::Hung) || wait.data_ns.is_some());
            Lane {
                first: host(places.start),
                last: (places.len() > 1).then(|| host(places.end - 1)),
                host_count: places.len(),
                lateness_ns: job.hosts[places.clone()].iter().filter_map(|host| host.lateness_ns).max(),
                waits: covered(&mut own_waits.map(waiting)),
                transfers: covered(
                    &mut received().chain(sent()).filter_map(|it| Some(it.data_ns?..it.end_ns)),
                ),
                holds_up: covered(&mut sent().filter(is_its_fault).map(waiting)),
            }
        };
        Self {
            start_ns,
            length_ns,
            beyond_ns: 0,
            cells: CELLS,
            lanes: lanes(job, marks).into_iter().map(lane).collect(),
        }
    }
}

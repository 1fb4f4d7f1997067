//! Which workers serve which ports.

use std::ops::Range;

use anyhow::{Result, ensure};

use super::{Config, Source};

/// DPDK's usual builds have room for this many.
const MAX_PORTS: usize = 32;

/// Ports that are polled together, and the points that their packets belong to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub sources: Vec<Source>,
    /// Positions in [`Config::points`]. Several only where tunnel sources or ERSPAN sessions tell them apart.
    pub points: Vec<usize>,
    pub workers: Range<usize>,
    /// Of the groups that share a worker, those with the same time slice are watched at the same time.
    pub slice: usize,
}

impl Group {
    /// The bursts with which each worker that has one of a port's `queues` passes packets on: one to fill and
    /// one to spare for every other worker, and those that may wait for them.
    pub fn bursts_to_pass_on(&self, queues: usize) -> usize {
        let others = self.workers.len() - 1;
        2 * others + if queues == 1 { 32 * others } else { 16 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub groups: Vec<Group>,
    pub workers: usize,
    /// Time slices were asked for, whatever the load.
    pub always_slices: bool,
}

impl Plan {
    pub(super) fn new(config: &Config) -> Result<Self> {
        let mut groups = group_points(config)?;
        let listed_cores = Some(config.cores.len()).filter(|&cores| cores > 0);
        let workers = config.workers.or(listed_cores).unwrap_or(groups.len());
        let count = groups.len();
        for (index, group) in groups.iter_mut().enumerate() {
            let first = index * workers / count;
            group.workers = first..((index + 1) * workers / count).max(first + 1);
        }
        assign_slices(config, &mut groups);
        Ok(Self { groups, workers, always_slices: config.slice_seconds.is_some() })
    }

    /// Every worker has at least one.
    pub fn groups_of(&self, worker: usize) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |group| group.workers.contains(&worker))
    }

    /// Whether some points are never watched at the same time, outside maintenance mode.
    pub fn keeps_points_apart(&self) -> bool {
        self.always_slices && self.groups.iter().any(|group| group.slice > 0)
    }

    /// The number of time slices that a worker cycles through.
    pub fn slices(&self, worker: usize) -> usize {
        self.groups_of(worker).map(|group| group.slice + 1).max().unwrap_or(1)
    }
}

fn group_points(config: &Config) -> Result<Vec<Group>> {
    let mut groups: Vec<Group> = Vec::new();
    for (index, point) in config.points.iter().enumerate() {
        let sources = point.sources();
        let Some(group) = groups.iter_mut().find(|group| group.sources == sources) else {
            groups.push(Group { sources, points: vec![index], workers: 0..0, slice: 0 });
            continue;
        };
        for other in group.points.iter().map(|&other| &config.points[other]) {
            ensure!(
                other.selector() != point.selector(),
                "points {:?} and {:?} would get the same packets; give each its own ports, tunnel_source or erspan_session",
                other.name,
                point.name
            );
        }
        group.points.push(index);
    }
    let mut names: Vec<String> =
        groups.iter().flat_map(|group| &group.sources).map(Source::to_string).collect();
    ensure!(names.len() <= MAX_PORTS, "there are {} ports; the limit is {MAX_PORTS}", names.len());
    names.sort();
    for pair in names.windows(2) {
        ensure!(
            pair[0] != pair[1],
            "port {} is listed twice; list it once, or give the points that share it the same list",
            pair[0]
        );
    }
    Ok(groups)
}

/// An I/O is matched across two points only if both see it, so groups with a side all take the first slice.
fn assign_slices(config: &Config, groups: &mut [Group]) {
    if config.slice_seconds == Some(0.0) || config.replays_files() {
        return;
    }
    let has_side = |group: &Group| group.points.iter().any(|&point| config.points[point].side.is_some());
    for sharing in groups.chunk_by_mut(|one, other| one.workers == other.workers) {
        let first_free = usize::from(sharing.iter().any(has_side));
        for (group, slice) in sharing.iter_mut().filter(|group| !has_side(group)).zip(first_free..) {
            group.slice = slice;
        }
    }
}

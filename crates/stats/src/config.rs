//! What the statistics are told before they start.

use serde::{Deserialize, Serialize};

use crate::{Alignment, SECOND_NS, Selection};

/// Which end of the storage path a point is near.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Compute,
    Storage,
}

impl Side {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Storage => "storage",
        }
    }
}

/// A place where traffic is tapped. Everywhere else, a point is its index in [`Config::points`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    pub name: String,
    pub side: Option<Side>,
    /// The rate of the tapped link in bits per second, which turns pause quanta into time.
    pub link_bps: Option<u64>,
}

impl Point {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), side: None, link_bps: None }
    }

    pub fn check_name(name: &str) -> Result<(), String> {
        const MAX_LEN: usize = 64;
        let is_fit = !name.trim().is_empty() && name.len() <= MAX_LEN && !name.contains(char::is_control);
        is_fit.then_some(()).ok_or_else(|| format!("give it a name of 1 to {MAX_LEN} bytes, on one line"))
    }

    /// A point named after its side.
    pub fn at(side: Side) -> Self {
        Self { side: Some(side), ..Self::named(side.name()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Recorders never wait, and what goes idle expires.
    Live,
    /// Recorders never drop, and nothing expires.
    File,
}

impl Source {
    /// The packet time whose symptoms are judged together.
    pub const fn window_ns(self) -> u64 {
        match self {
            Self::Live => 5 * SECOND_NS,
            Self::File => 10 * SECOND_NS,
        }
    }
}

/// Each holds per point, except those of what waits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Memory for host pairs and their distributions.
    pub pair_bytes: usize,
    /// Pairs listed in the report.
    pub report_pairs: usize,
    pub hosts: usize,
    /// Each for watched, faulty and other QPs.
    pub qps: usize,
    /// Combinations of host, target, protocol, namespace and op.
    pub io_series: usize,
    /// I/Os that wait to be seen at another point: per shard, for each of two points. More points share as many.
    pub waiting_ios: usize,
    /// Digests that wait, per shard. With more they wait less, and with twice as many, or as many flows, they are dropped.
    pub waiting_digests: usize,
    /// How long a silent pair, QP or I/O series is kept, live.
    pub idle_ns: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            pair_bytes: 1 << 30,
            report_pairs: 4096,
            hosts: 1 << 16,
            qps: 1 << 15,
            io_series: 1 << 14,
            waiting_ios: 1 << 18,
            waiting_digests: 1 << 20,
            idle_ns: 900 * SECOND_NS,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub points: Vec<Point>,
    pub source: Source,
    /// Keys every hash; no result depends on it. Take it from the operating system.
    pub seed: u64,
    pub limits: Limits,
    /// What an earlier reading of the same files has found: see [`crate::Stats::must_restart`].
    pub alignment: Option<Alignment>,
    /// Compares the points, if there are several.
    pub compares_points: bool,
    /// Shows the [`crate::Observer`] every message and I/O, and not only the watched.
    pub shows_all: bool,
    /// How many [`crate::JoinShard`]s match what the points saw. With none, it is matched as it is merged.
    pub join_shards: usize,
    /// Keeps each point's [`crate::PointStats::timeline`]. For files only, as are the next two.
    pub has_timeline: bool,
    /// Keeps each point's [`crate::Breakdown`].
    pub has_breakdown: bool,
    /// Snapshots then hold this part of the traffic alone. All of it is still tracked and judged.
    pub selection: Option<Selection>,
}

impl Config {
    /// With more, there are no hops.
    pub const MAX_COMPARED_POINTS: usize = u64::BITS as usize;

    pub fn live(points: Vec<Point>, seed: u64) -> Self {
        Self {
            points,
            source: Source::Live,
            seed,
            limits: Limits::default(),
            alignment: None,
            compares_points: true,
            shows_all: false,
            join_shards: 0,
            has_timeline: false,
            has_breakdown: false,
            selection: None,
        }
    }

    /// Whether I/Os can be matched across points.
    pub fn has_both_sides(&self) -> bool {
        [Side::Compute, Side::Storage]
            .iter()
            .all(|&side| self.points.iter().any(|point| point.side == Some(side)))
    }

    /// Whether every event crosses on its own, beside the sums.
    pub(crate) fn is_itemised(&self) -> bool {
        self.has_breakdown || self.selection.is_some()
    }

    pub fn has_hops(&self) -> bool {
        self.compares_points && (2..=Self::MAX_COMPARED_POINTS).contains(&self.points.len())
    }

    /// Whether a point's I/Os are looked for at other points.
    pub fn matches_ios(&self, point: usize) -> bool {
        self.has_hops() || self.is_joined(point)
    }

    /// Whether a point counts on the other side for the split of its I/Os, and so makes no estimate.
    pub fn is_joined(&self, point: usize) -> bool {
        self.points[point].side.is_some() && self.has_both_sides()
    }

    pub fn file(points: Vec<Point>, seed: u64) -> Self {
        Self { source: Source::File, ..Self::live(points, seed) }
    }
}

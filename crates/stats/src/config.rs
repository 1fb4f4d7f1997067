//! What the statistics are told before they start.

use serde::{Deserialize, Serialize};

use crate::{SECOND_NS, Selection};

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

/// Each holds per point, except `waiting_ios`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Memory for host pairs and their distributions.
    pub pair_bytes: usize,
    /// Pairs listed in the report.
    pub report_pairs: usize,
    pub hosts: usize,
    /// Each for watched, faulty and other QPs.
    pub qps: usize,
    /// Combinations of host, target, namespace and op.
    pub io_series: usize,
    /// I/Os that wait to be seen at the other side, per side and shard.
    pub waiting_ios: usize,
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
    /// The storage side's clock less the compute side's, from [`crate::Stats::restart_offset_ns`].
    pub clock_offset_ns: Option<i64>,
    /// Shows the [`crate::Observer`] every message and I/O, and not only the watched.
    pub shows_all: bool,
    /// How many [`crate::JoinShard`]s match I/Os between the sides. With none, they are matched as they are merged.
    pub join_shards: usize,
    /// Keeps each point's [`crate::PointStats::timeline`]. For files only, as are the next two.
    pub has_timeline: bool,
    /// Keeps each point's [`crate::Breakdown`].
    pub has_breakdown: bool,
    /// Snapshots then hold this part of the traffic alone. All of it is still tracked and judged.
    pub selection: Option<Selection>,
}

impl Config {
    pub fn live(points: Vec<Point>, seed: u64) -> Self {
        Self {
            points,
            source: Source::Live,
            seed,
            limits: Limits::default(),
            clock_offset_ns: None,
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

    /// Whether a point's I/Os are matched with those of the other side.
    pub(crate) fn is_joined(&self, point: usize) -> bool {
        self.points[point].side.is_some() && self.has_both_sides()
    }

    pub fn file(points: Vec<Point>, seed: u64) -> Self {
        Self { source: Source::File, ..Self::live(points, seed) }
    }
}

//! What is known of each point: its totals, hosts, pairs, QPs and I/O series.
//!
//! Only merging changes them. Each table shares its rows with the snapshots taken of it, and copies a few of them
//! when they next change. It touches nothing but the rows that it is handed.

mod groups;
mod heat;
mod hops;
mod hosts;
mod ios;
mod pair;
mod pairs;
mod pauses;
mod point;
mod qp;
mod qps;
mod sums;
mod table;
mod totals;
mod traces;
mod usual;

pub use groups::{GroupRow, Sent};
pub use heat::{Heat, HeatCell};
pub(crate) use hops::HopSums;
pub use hops::{Hop, HopCounts, HopDelta, HopEvents};
pub use hosts::{Habits, HostCounts, HostRow};
pub(crate) use ios::series_step;
pub use ios::{IoDetail, IoRow};
pub use pair::PairDetail;
pub(crate) use pairs::pair_step;
pub use pauses::PauseRow;
pub(crate) use pauses::PauseTotals;
pub use point::PointStats;
pub(crate) use point::Present;
pub use qp::QpRow;
pub(crate) use qp::{Qp, Reason};
pub(crate) use sums::{Quantity, Sums};
#[cfg(test)]
pub(crate) use totals::histogram;
pub use totals::{Class, SizeClass, SizeRow, Totals};
pub(crate) use traces::MAX_TRACES;
pub use traces::{TraceEntry, TraceKind};

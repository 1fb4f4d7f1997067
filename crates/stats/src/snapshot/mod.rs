//! What readers see: the statistics at one moment, which never change. It touches only its own share of the tables.

mod partial_view;
mod query;
mod report;
mod warnings;

pub(crate) use partial_view::is_sampled;
pub use query::{Measure, Page, Query};
pub(crate) use query::{Ranking, Score, score_of};
pub use report::{DscpRow, MarkingsRow, PairRow, PointReport, TotalsRow};
pub use warnings::{Warning, WarningKind};

use crate::PointStats;
use crate::join::JoinSummary;

pub struct Snapshot {
    points: Vec<PointStats>,
    join: Option<JoinSummary>,
    is_finished: bool,
}

impl Snapshot {
    pub(crate) fn new(points: Vec<PointStats>, join: Option<JoinSummary>, is_finished: bool) -> Self {
        Self { points, join, is_finished }
    }

    pub fn points(&self) -> &[PointStats] {
        &self.points
    }

    /// Whether the input has ended, and the numbers are final.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }
}

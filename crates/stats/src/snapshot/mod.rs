//! What readers see: the statistics at one moment, which never change. It touches only its own share of the tables.

mod partial_view;
mod query;
mod report;
mod warnings;

pub(crate) use partial_view::is_sampled;
pub use query::{Measure, Page, Query};
pub(crate) use query::{Ranking, Score, score_of};
pub use report::{DscpRow, HostActivity, HostReport, MarkingsRow, PairRow, PointReport, TotalsRow};
pub use warnings::{Warning, WarningKind};

use crate::join::JoinSummary;
use crate::{Hop, PointStats, QpRow};

#[derive(Clone)]
pub struct Snapshot {
    points: Vec<PointStats>,
    join: Option<JoinSummary>,
    is_finished: bool,
    /// Those of the whole capture, if the points hold a part of it.
    warnings_of_whole: Option<Vec<Warning>>,
}

impl Snapshot {
    pub(crate) fn new(points: Vec<PointStats>, join: Option<JoinSummary>, is_finished: bool) -> Self {
        Self { points, join, is_finished, warnings_of_whole: None }
    }

    pub(crate) fn narrowed_to(self, points: Vec<PointStats>) -> Self {
        Self { warnings_of_whole: Some(self.warnings()), points, ..self }
    }

    /// The same points, over another time. What is wrong with the matching of I/Os is known of this run alone.
    pub fn of_period(&self, points: Vec<PointStats>, is_of_this_run: bool) -> Self {
        Self::new(points, self.join.clone().filter(|_| is_of_this_run), false)
    }

    pub fn points(&self) -> &[PointStats] {
        &self.points
    }

    /// Whether the input has ended, and the numbers are final.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn hops(&self) -> Vec<Hop> {
        let all = Vec::from_iter(self.points.iter().flat_map(PointStats::hops));
        all.iter().filter(|hop| !hop.only_seems_direct(&all)).cloned().collect()
    }

    pub fn point_named(&self, name: &str) -> Option<usize> {
        self.points.iter().position(|point| point.point().name == name)
    }

    /// Of one point or of all, each with its point.
    pub fn pairs(&self, point: Option<usize>, query: &Query) -> Page<(usize, PairRow)> {
        let Page { total, rows: ranked } = self.rank(point, query, PointStats::scored_pairs);
        let of_point = |(index, point): (usize, &PointStats)| {
            let own = Vec::from_iter(ranked.iter().filter(|(at, _)| *at == index).map(|&(_, hosts)| hosts));
            point.find_pairs(&own).into_iter()
        };
        let mut rows = Vec::from_iter(self.points.iter().enumerate().map(of_point));
        Page { total, rows: ranked.iter().filter_map(|&(at, _)| Some((at, rows[at].next()?))).collect() }
    }

    /// Likewise.
    pub fn qps(&self, point: Option<usize>, query: &Query) -> Page<(usize, QpRow)> {
        let Page { total, rows } =
            self.rank(point, query, |point, query| point.qps.rank(query, point.present()));
        let row =
            |(at, key): (usize, _)| Some((at, self.points[at].qps.row(key, self.points[at].present())?));
        Page { total, rows: rows.into_iter().filter_map(row).collect() }
    }

    fn rank<K: Ord>(
        &self,
        point: Option<usize>,
        query: &Query,
        rank: impl Fn(&PointStats, &Query) -> Page<(Score, K)>,
    ) -> Page<(usize, K)> {
        let from_the_top =
            Query { offset: 0, limit: query.offset.saturating_add(query.limit), ..query.clone() };
        let (mut ranking, mut total) = (Ranking::new(query), 0);
        for (index, stats) in
            self.points.iter().enumerate().filter(|(index, _)| point.is_none_or(|it| it == *index))
        {
            let page = rank(stats, &from_the_top);
            total += page.total;
            page.rows.into_iter().for_each(|(score, key)| ranking.enter(score, (index, key)));
        }
        Page { total, ..ranking.page() }
    }
}

//! The JSON report, which docs/report.md describes.

mod warnings;

use std::net::IpAddr;

use rocetap_track::{DscpCounts, FrameCounts, HostPair};
use serde::Serialize;

use crate::{
    Counts, Finding, IoDetail, IoPath, IoRow, JoinCounts, Losses, Measure, Page, PauseRow, Query, Side, Stats,
};
pub use warnings::{Warning, WarningKind};

const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub schema: u32,
    /// The first and last frame of any point.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub points: Vec<PointReport>,
    pub io_paths: Vec<IoPath>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PointReport {
    pub name: String,
    pub side: Option<Side>,
    /// On the point's own clock.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    pub totals: TotalsRow,
    /// Worst first, then busiest.
    pub pairs: Vec<PairRow>,
    pub pairs_omitted: u64,
    pub io: Vec<IoRow>,
    #[serde(flatten)]
    pub join: JoinCounts,
    /// The DSCPs that had marks or CNPs.
    pub congestion: Vec<DscpRow>,
    /// Empty means none seen.
    pub pauses: Vec<PauseRow>,
    pub losses: Losses,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TotalsRow {
    #[serde(flatten)]
    pub frames: FrameCounts,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PairRow {
    #[serde(skip)]
    pub hosts: HostPair,
    pub src: IpAddr,
    pub dst: IpAddr,
    pub vni: Option<u32>,
    pub watched: bool,
    /// It had a NAK, a retry or a failed message; live, within the idle time.
    pub faulty: bool,
    #[serde(flatten)]
    pub counts: Counts,
    /// In its busiest millisecond.
    pub peak_goodput_bps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct DscpRow {
    pub dscp: u8,
    #[serde(flatten)]
    pub counts: DscpCounts,
}

impl Report {
    /// `ios` holds each point's series. Their quantiles are worked out here, where no lock is needed.
    pub(crate) fn with_ios(mut self, mut ios: Vec<Vec<IoDetail>>) -> Self {
        for (point, series) in self.points.iter_mut().zip(&mut ios) {
            let span_ns = point.start_ns.zip(point.end_ns).map_or(0, |(start_ns, end_ns)| end_ns - start_ns);
            series.sort_unstable_by_key(|detail| detail.key);
            point.io = series.iter().map(|detail| detail.row(point.side, span_ns)).collect();
        }
        self.io_paths = IoPath::gather(ios.iter().flatten());
        self
    }
}

impl Stats {
    pub fn report(&self) -> Report {
        let query = self.report_query();
        let report = self.report_without_ios(self.points.iter().map(|point| point.pairs(&query)));
        report.with_ios(self.points.iter().map(|point| point.ios.details()).collect())
    }

    pub(crate) fn report_query(&self) -> Query {
        Query::top(Measure::Worst, self.config.limits.report_pairs)
    }

    /// `pairs` holds each point's answer to [`Stats::report_query`].
    pub(crate) fn report_without_ios(&self, pairs: impl Iterator<Item = Page<PairRow>>) -> Report {
        let points: Vec<_> =
            pairs.enumerate().map(|(index, pairs)| self.point_report(index, pairs)).collect();
        Report {
            schema: SCHEMA,
            start_ns: points.iter().filter_map(|point| point.start_ns).min(),
            end_ns: points.iter().filter_map(|point| point.end_ns).max(),
            points,
            io_paths: Vec::new(),
            findings: self.findings(),
            warnings: self.warnings(),
        }
    }

    fn point_report(&self, index: usize, pairs: Page<PairRow>) -> PointReport {
        let point = &self.points[index];
        let tally = &point.totals.tally;
        let congestion = (0..)
            .zip(tally.by_dscp)
            .map(|(dscp, counts)| DscpRow { dscp, counts })
            .filter(|row| row.counts != DscpCounts::default());
        PointReport {
            name: point.point.name.clone(),
            side: point.point.side,
            start_ns: tally.span_ns.map(|(start_ns, _)| start_ns),
            end_ns: tally.span_ns.map(|(_, end_ns)| end_ns),
            totals: TotalsRow { frames: tally.frames, counts: point.totals.counts() },
            pairs_omitted: (pairs.total - pairs.rows.len()) as u64,
            pairs: pairs.rows,
            io: Vec::new(),
            join: self.join_counts(index),
            congestion: congestion.collect(),
            pauses: point.pauses(),
            losses: point.losses(),
        }
    }
}

//! The statistics' part of the JSON report, which docs/report.md describes.

use std::collections::BTreeMap;

use rocetap_track::{DscpCounts, Endpoint, FrameCounts, HostPair, MEASURABLE_BLURS, Tally};
use serde::Serialize;

use crate::{
    Activity, ConnectionCounts, Counts, GroupRow, IoPath, IoRow, JoinCounts, Losses, Marking, Markings,
    PauseRow, PointStats, Side, Snapshot, Step, Times,
};

const REPORT_HOSTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PointReport {
    pub name: String,
    pub side: Option<Side>,
    /// On the point's own clock.
    pub start_ns: Option<u64>,
    pub end_ns: Option<u64>,
    /// How much of a past period was measured.
    pub measured_ns: Option<u64>,
    /// How far one direction's clock is behind the other's, where that shows.
    pub skew_ns: Option<u64>,
    pub totals: TotalsRow,
    /// Worst first, then busiest.
    pub pairs: Vec<PairRow>,
    pub pairs_omitted: u64,
    /// Likewise.
    pub hosts: Vec<HostReport>,
    pub hosts_omitted: u64,
    /// For whoever knows the hosts' names to fill in.
    pub groups: Vec<GroupRow>,
    pub groups_omitted: u64,
    pub io: Vec<IoRow>,
    #[serde(flatten)]
    pub join: JoinCounts,
    /// The DSCPs that had marks or CNPs.
    pub congestion: Vec<DscpRow>,
    /// The requesters, grouped by how they send. The largest group comes first.
    pub markings: Vec<MarkingsRow>,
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
    pub queueing_delay: Times,
    #[serde(flatten)]
    pub connections: ConnectionCounts,
    pub connection_setup: Times,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostReport {
    pub host: Endpoint,
    /// The sums of the pairs whose `src` it is, and of those whose `dst` it is.
    pub sent: HostActivity,
    pub received: HostActivity,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HostActivity {
    #[serde(flatten)]
    pub activity: Activity,
    /// Those that the means of FCT and FET are of.
    pub timed_messages: u64,
    pub fct_mean_ns: Option<u64>,
    pub fet_mean_bps: Option<u64>,
    pub iol_mean_ns: Option<u64>,
}

impl HostActivity {
    fn of(step: &Step) -> Self {
        let [fct_mean_ns, fet_mean_bps, iol_mean_ns] =
            [&step.fct, &step.fet, &step.iol].map(|timed| timed.mean());
        Self {
            activity: step.activity.0,
            timed_messages: step.fet.count,
            fct_mean_ns,
            fet_mean_bps,
            iol_mean_ns,
        }
    }
}

impl PointStats {
    /// Those with the most faults, then the busiest.
    pub fn host_reports(&self, is_wanted: impl Fn(Endpoint) -> bool) -> Vec<HostReport> {
        let wanted = self.hosts_by_address().iter().filter(|(host, _)| is_wanted(**host));
        let mut rows = Vec::from_iter(wanted.map(|(&host, ([sent, received], _))| HostReport {
            host,
            sent: HostActivity::of(sent),
            received: HostActivity::of(received),
        }));
        rows.sort_by_key(|HostReport { sent, received, .. }| {
            let mut both = sent.activity;
            both += &received.activity;
            std::cmp::Reverse((both.faults() + both.io_errors, both.goodput_bytes))
        });
        rows
    }
}

/// Each list is empty where no packet has shown that setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct MarkingsRow {
    #[serde(skip)]
    pub markings: Markings,
    pub dscps: Vec<u16>,
    pub priorities: Vec<u16>,
    pub ecn_capable: Vec<bool>,
    pub path_mtus: Vec<u16>,
    pub hosts: Vec<Endpoint>,
}

impl MarkingsRow {
    fn all_of(point: &PointStats) -> Vec<Self> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (&host, (_, markings)) in
            point.hosts_by_address().iter().filter(|(_, it)| it.1.of(Marking::Dscp) != 0)
        {
            groups.entry(*markings).or_default().push(host);
        }
        let row = |(markings, hosts): (Markings, _)| {
            let [dscps, priorities, ecn, path_mtus] =
                Marking::ALL.map(|marking| Vec::from_iter(marking.values(markings.of(marking))));
            let ecn_capable = ecn.into_iter().map(|value| value == 1).collect();
            Self { markings, dscps, priorities, ecn_capable, path_mtus, hosts }
        };
        let mut rows: Vec<_> = groups.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.hosts.len()));
        rows
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PairRow {
    #[serde(skip)]
    pub hosts: HostPair,
    pub src: Endpoint,
    pub dst: Endpoint,
    pub vni: Option<u32>,
    pub vlan: Option<u16>,
    pub watched: bool,
    /// It had a NAK, a retry or a failed message; live, within the idle time.
    pub faulty: bool,
    /// It may not have been kept for all of a past period.
    pub partial: bool,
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

impl PointReport {
    /// Leaves out the times that can be spoilt, since some may be from before the clocks were found to differ.
    fn less_two_clocks(mut self, tally: &Tally) -> Self {
        let Some(blur_ns) = tally.second_tap_ns.map(|_| u64::MAX).or(tally.skew_ns) else { return self };
        let of_pairs = self.pairs.iter_mut().map(|pair| &mut pair.counts.ack_latency);
        let of_ios = (self.io.iter_mut())
            .flat_map(|io| [&mut io.iol, &mut io.dal, &mut io.dpl].into_iter().chain(&mut io.rtt_estimate));
        let of_hosts = self.hosts.iter_mut().flat_map(|host| [&mut host.sent, &mut host.received]);
        of_hosts.for_each(|activity| activity.iol_mean_ns = None);
        for times in of_pairs
            .chain(of_ios)
            .chain([&mut self.totals.counts.ack_latency, &mut self.totals.connection_setup])
        {
            if times.min_ns < Some(blur_ns.saturating_mul(MEASURABLE_BLURS)) {
                *times = Times::default();
            }
        }
        self
    }
}

impl Snapshot {
    /// Each point's report, with the pairs that `pairs` chooses for it; and the I/Os that both sides saw.
    pub fn reports(&self, pairs: impl Fn(&PointStats) -> Vec<PairRow>) -> (Vec<PointReport>, Vec<IoPath>) {
        let report = |point: &PointStats| {
            let (totals, side) = (point.totals(), point.point().side);
            let (start_ns, end_ns) = totals.tally.span_ns.unzip();
            let congestion = (0..).zip(totals.tally.by_dscp).map(|(dscp, counts)| DscpRow { dscp, counts });
            let (pairs, mut hosts) = (pairs(point), point.host_reports(|_| true));
            let hosts_omitted = hosts.drain(hosts.len().min(REPORT_HOSTS)..).len() as u64;
            PointReport {
                name: point.point().name.clone(),
                side,
                start_ns,
                end_ns,
                measured_ns: point.measured_ns(),
                hosts,
                hosts_omitted,
                groups: Vec::new(),
                groups_omitted: 0,
                skew_ns: totals.tally.skew_ns,
                totals: TotalsRow {
                    frames: totals.tally.frames,
                    counts: totals.counts(),
                    queueing_delay: totals.queueing_delay().times(),
                    connections: totals.connections,
                    connection_setup: totals.connection_setup().times(),
                },
                pairs_omitted: (point.pair_count() - pairs.len()) as u64,
                pairs,
                io: point.io_rows(),
                join: point.join_counts(),
                congestion: congestion.filter(|row| row.counts != DscpCounts::default()).collect(),
                markings: MarkingsRow::all_of(point),
                pauses: point.pauses(),
                losses: point.losses(),
            }
            .less_two_clocks(&totals.tally)
        };
        let io_paths = IoPath::gather(self.points.iter().flat_map(PointStats::matched_ios));
        (self.points.iter().map(report).collect(), io_paths)
    }
}

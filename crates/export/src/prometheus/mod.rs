//! The Prometheus collector: what a scrape holds, and how the series budget is shared. It reads
//! snapshots, and owns only the record of which series the last scrape held.

mod appliance;
mod counts;
mod findings;
mod hops;
mod io_errors;
mod jobs;
mod limiter;
mod point;
mod scrape;
mod tiers;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use rocetap_control::Names;
use rocetap_findings::Snapshot;
use rocetap_stats::{HostRow, IoDetail, Measure, PairDetail, PointStats, QpRow, Query};

use self::findings::FindingTier;
pub use self::findings::blamed;
use self::hops::HopSeries;
use self::limiter::{Candidates, CardinalityLimiter};
use self::scrape::{ScrapeBuilder, Tier, gauge};
use self::tiers::{HostTimes, MIN_SERIES_PER_IO, min_series_per_flow, min_series_per_pair, series_per_host};
use crate::api::Shared;
use crate::lock;

/// Per point, as far as that leaves `AFTER_HOSTS`.
const PROMISED_HOSTS: usize = 1024;
/// Series that hosts always leave to flows, storage and pairs.
const AFTER_HOSTS: usize = 4000;
/// Ranking walks every pair of a point. Above this many it is done once in `RANKING_PERIOD`, and the
/// scrapes between cost the same whatever the number of pairs.
const QUICK_TO_RANK: usize = 1 << 15;
const RANKING_PERIOD: Duration = Duration::from_secs(30);

pub(crate) struct Metrics {
    shared: Arc<Shared>,
    started: Instant,
    tiers: Mutex<Tiers>,
}

#[derive(Default)]
struct Tiers {
    findings: FindingTier,
    hops: CardinalityLimiter<HopSeries>,
    hosts: CardinalityLimiter<HostRow>,
    host_times: CardinalityLimiter<HostTimes>,
    flows: CardinalityLimiter<QpRow>,
    ios: CardinalityLimiter<IoDetail>,
    pairs: CardinalityLimiter<PairDetail>,
    /// When all pairs were last ranked, and whether the input had ended by then.
    ranked: Option<(Instant, bool)>,
    /// Each point's packet time at the last scrape.
    scraped_ns: Vec<u64>,
}

impl Metrics {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, started: Instant::now(), tiers: Mutex::default() }
    }
}

impl Collector for Metrics {
    /// It stands alone, in no registry that could check descriptions for clashes.
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let (shared, mut builder) = (&self.shared, ScrapeBuilder::new());
        // Read before the statistics, so that a scrape that calls its numbers final holds the final ones.
        let appliance = shared.appliance();
        appliance::write(&mut builder, &appliance, &shared.control.mode(), shared.dropped_connections());
        appliance::write_uptime(&mut builder, self.started);
        appliance::write_names(&mut builder, shared.control.are_names_stale());
        appliance::write_history(&mut builder, &shared.history);
        // Locked first, so that no scrape reads an older snapshot than the one before it.
        let mut tiers = lock(&self.tiers);
        let snapshot = shared.stats.latest();
        let points = snapshot.stats.points();
        // Ahead of the points, so that no number of them costs an alert.
        tiers.findings.write(&mut builder, &snapshot, &shared.names());
        for (prefix, samples) in [
            ("", point::totals as fn(&Snapshot, usize) -> _),
            ("", point::findings),
            ("", point::classes),
            ("dscp_", point::by_dscp),
        ] {
            for (index, point) in points.iter().enumerate() {
                builder.add(
                    Tier::prefixed(prefix),
                    &[("point", point.point().name.clone())],
                    samples(&snapshot, index),
                );
            }
        }
        let budget = builder.room() / 20;
        jobs::write(&mut builder, budget, &snapshot.findings);
        tiers.write_hops(&mut builder, &snapshot.stats);
        tiers.write_hosts(&mut builder, points, &shared.names());
        tiers.write_flows(&mut builder, points);
        tiers.write_ios(&mut builder, points);
        tiers.write_pairs(&mut builder, points, appliance.input_ended);
        builder.finish()
    }
}

/// `find` gives a point's candidates and how many it has in all.
fn candidates<S>(
    points: &[PointStats],
    mut find: impl FnMut(usize, &PointStats) -> (Vec<S>, usize),
) -> Vec<Candidates<S>> {
    let of_point = |(index, point)| {
        let (entities, total) = find(index, point);
        Candidates { point: PointStats::point(point).name.clone(), entities, total }
    };
    points.iter().enumerate().map(of_point).collect()
}

/// Each tier takes up to its share of what is left, and leaves what it does not need to the next.
impl Tiers {
    fn write_hops(&mut self, builder: &mut ScrapeBuilder, stats: &rocetap_stats::Snapshot) {
        let mut hops = stats.hops();
        let candidates = candidates(stats.points(), |_, point| {
            let own = hops.extract_if(.., |hop| hop.from == point.point().name);
            let own = Vec::from_iter(
                own.filter_map(|hop| Some(HopSeries { to: stats.point_named(&hop.to)?, hop })),
            );
            let total = own.len();
            (own, total)
        });
        self.hops.write(builder, builder.room() / 4, &candidates, |_, _| false);
    }

    fn write_hosts(&mut self, builder: &mut ScrapeBuilder, points: &[PointStats], names: &Names) {
        let promised = points.len() * (PROMISED_HOSTS * series_per_host() + 1);
        let budget = promised.min(builder.room().saturating_sub(AFTER_HOSTS)).max(builder.room() / 2);
        let candidates = candidates(points, |_, point| {
            let hosts = point.hosts();
            let total = hosts.len();
            (hosts, total)
        });
        self.hosts.write(builder, budget, &candidates, |_, _| false);

        let hosts: BTreeSet<_> = (0..points.len()).flat_map(|point| self.hosts.admitted(point)).collect();
        let infos = hosts.into_iter().filter_map(|host| {
            let (name, label) = (names.get(host)?, names.label(host));
            let info =
                gauge("info", "Always 1. The labels give the names of an address, from the names file.", 1.0)
                    .with("host", host);
            // Prometheus keeps `job` for itself.
            let parts = [
                ("name", name.host),
                ("rack", name.rack),
                ("job_name", name.job),
                ("label", label.as_deref()),
                ("nic", name.nic),
                ("rail", name.rail),
                ("switch", name.switch),
                ("port", name.port),
            ];
            Some(
                parts
                    .into_iter()
                    .fold(info, |info, (label, part)| info.with(label, part.unwrap_or_default())),
            )
        });
        builder.add(Tier::prefixed("host_"), &[], infos);

        let times = candidates.into_iter().map(|Candidates { point, entities, total }| Candidates {
            point,
            entities: entities.into_iter().map(HostTimes).collect(),
            total,
        });
        let budget = (builder.room() / 2).min(builder.room().saturating_sub(AFTER_HOSTS)).max(points.len());
        self.host_times.write(builder, budget, &Vec::from_iter(times), |_, _| false);
    }

    fn write_flows(&mut self, builder: &mut ScrapeBuilder, points: &[PointStats]) {
        let budget = builder.room() / 3;
        // Twice what can fit, so that admitted flows a little way down the list keep their places.
        let query =
            Query { watched_only: true, ..Query::top(Measure::Worst, 2 * budget / min_series_per_flow()) };
        let earlier_ns = std::mem::take(&mut self.scraped_ns);
        let candidates = candidates(points, |_, point| {
            let (page, span_ns) = (point.qps(&query), point.totals().tally.span_ns);
            self.scraped_ns.push(span_ns.map_or(0, |(_, end_ns)| end_ns));
            (page.rows, page.total)
        });
        // A QP may have been counted long before it was watched.
        let has_past =
            |point: usize, flow: &QpRow| earlier_ns.get(point).is_some_and(|&ns| flow.since_ns < ns);
        self.flows.write(builder, budget, &candidates, has_past);
    }

    fn write_ios(&mut self, builder: &mut ScrapeBuilder, points: &[PointStats]) {
        let budget = builder.room() * 2 / 3;
        let candidates = candidates(points, |index, point| {
            let ranked = point.rank_ios(budget / MIN_SERIES_PER_IO);
            let keys = self.ios.with_admitted(index, ranked.rows);
            (keys.iter().filter_map(|key| point.io(key)).collect(), ranked.total)
        });
        self.ios.write(builder, budget, &candidates, |_, _| false);
    }

    fn write_pairs(&mut self, builder: &mut ScrapeBuilder, points: &[PointStats], input_ended: bool) {
        let is_due =
            self.ranked.is_none_or(|(at, ended)| at.elapsed() >= RANKING_PERIOD || ended != input_ended);
        if is_due {
            self.ranked = Some((Instant::now(), input_ended));
        }
        let query = Query::top(Measure::Watched, builder.room() / min_series_per_pair());
        let candidates = candidates(points, |index, point| {
            let total = point.pair_count();
            let ranks = is_due || total <= QUICK_TO_RANK;
            let ranked = if ranks { point.rank_pairs(&query).rows } else { Vec::new() };
            let keys = self.pairs.with_admitted(index, ranked);
            (keys.iter().filter_map(|hosts| point.pair(hosts)).collect(), total)
        });
        self.pairs.write(builder, builder.room(), &candidates, |_, _| false);
    }
}

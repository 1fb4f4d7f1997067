//! The Prometheus collector: what a scrape holds, and how the series budget is shared.
//!
//! The statistics thread waits while they are read, so each read is short and only copies.

mod appliance;
mod counts;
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
use rocetap_stats::{HostRow, IoDetail, Measure, PairDetail, PointStats, QpRow, Query, Reader, Stats};

use self::limiter::{Candidates, CardinalityLimiter};
use self::scrape::{ScrapeBuilder, Tier, counter, gauge};
use self::tiers::{MIN_SERIES_PER_IO, min_series_per_flow, min_series_per_pair, series_per_host};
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
const PAIRS_PER_READ: usize = 128;

pub(crate) struct Metrics {
    shared: Arc<Shared>,
    tiers: Mutex<Tiers>,
}

#[derive(Default)]
struct Tiers {
    hosts: CardinalityLimiter<HostRow>,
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
        Self { shared, tiers: Mutex::default() }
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
        let help = "Times that `findings_file` could not be written.";
        builder.add(
            Tier::PLAIN,
            &[],
            [counter("findings_failed_writes", help, shared.findings.failed_writes())],
        );
        let points = Points::new(&shared.stats);
        for (prefix, samples) in [
            ("", point::totals as fn(&Stats, usize) -> _),
            ("", point::findings),
            ("", point::classes),
            ("dscp_", point::by_dscp),
        ] {
            for (index, name) in points.names.iter().enumerate() {
                builder.add(
                    Tier::prefixed(prefix),
                    &[("point", name.clone())],
                    shared.stats.read(|stats| samples(stats, index)),
                );
            }
        }
        let mut tiers = lock(&self.tiers);
        tiers.write_hosts(&mut builder, &points, &shared.names());
        tiers.write_flows(&mut builder, &points);
        tiers.write_ios(&mut builder, &points);
        tiers.write_pairs(&mut builder, &points, appliance.input_ended);
        builder.finish()
    }
}

struct Points<'a> {
    stats: &'a Reader,
    names: Vec<String>,
}

impl<'a> Points<'a> {
    fn new(stats: &'a Reader) -> Self {
        let names =
            stats.read(|stats| stats.points().iter().map(|point| point.point().name.clone()).collect());
        Self { stats, names }
    }

    fn read<T>(&self, index: usize, copy: impl FnOnce(&PointStats) -> T) -> T {
        self.stats.read(|stats| copy(&stats.points()[index]))
    }

    /// `find` gives a point's candidates and how many it has in all.
    fn candidates<S>(&self, mut find: impl FnMut(usize) -> (Vec<S>, usize)) -> Vec<Candidates<S>> {
        let of_point = |(index, name): (usize, &String)| {
            let (entities, total) = find(index);
            Candidates { point: name.clone(), entities, total }
        };
        self.names.iter().enumerate().map(of_point).collect()
    }
}

/// Each tier takes up to its share of what is left, and leaves what it does not need to the next.
impl Tiers {
    fn write_hosts(&mut self, builder: &mut ScrapeBuilder, points: &Points, names: &Names) {
        let promised = points.names.len() * (PROMISED_HOSTS * series_per_host() + 1);
        let budget = promised.min(builder.room().saturating_sub(AFTER_HOSTS)).max(builder.room() / 2);
        let candidates = points.candidates(|index| {
            let hosts = points.read(index, PointStats::hosts);
            let total = hosts.len();
            (hosts, total)
        });
        self.hosts.write(builder, budget, &candidates, |_, _| false);

        let hosts: BTreeSet<_> =
            (0..points.names.len()).flat_map(|point| self.hosts.admitted(point)).collect();
        let infos = hosts.into_iter().filter_map(|host| {
            let name = names.get(host.into())?;
            let info =
                gauge("info", "Always 1. The labels give the names of an address, from the names file.", 1.0)
                    .with("host", host);
            // Prometheus keeps `job` for itself.
            let parts = [("name", name.host), ("rack", name.rack), ("job_name", name.job)];
            Some(
                parts
                    .into_iter()
                    .fold(info, |info, (label, part)| info.with(label, part.unwrap_or_default())),
            )
        });
        builder.add(Tier::prefixed("host_"), &[], infos);
    }

    fn write_flows(&mut self, builder: &mut ScrapeBuilder, points: &Points) {
        let budget = builder.room() / 3;
        // Twice what can fit, so that admitted flows a little way down the list keep their places.
        let query =
            Query { watched_only: true, ..Query::top(Measure::Worst, 2 * budget / min_series_per_flow()) };
        let earlier_ns = std::mem::take(&mut self.scraped_ns);
        let candidates = points.candidates(|index| {
            let (page, span_ns) =
                points.read(index, |point| (point.qps(&query), point.totals().tally.span_ns));
            self.scraped_ns.push(span_ns.map_or(0, |(_, end_ns)| end_ns));
            (page.rows, page.total)
        });
        // A QP may have been counted long before it was watched.
        let has_past =
            |point: usize, flow: &QpRow| earlier_ns.get(point).is_some_and(|&ns| flow.since_ns < ns);
        self.flows.write(builder, budget, &candidates, has_past);
    }

    fn write_ios(&mut self, builder: &mut ScrapeBuilder, points: &Points) {
        let budget = builder.room() * 2 / 3;
        let candidates = points.candidates(|index| {
            let ranked = points.read(index, |point| point.rank_ios(budget / MIN_SERIES_PER_IO));
            (points.stats.ios(index, &self.ios.with_admitted(index, ranked.rows)), ranked.total)
        });
        self.ios.write(builder, budget, &candidates, |_, _| false);
    }

    fn write_pairs(&mut self, builder: &mut ScrapeBuilder, points: &Points, input_ended: bool) {
        let is_due =
            self.ranked.is_none_or(|(at, ended)| at.elapsed() >= RANKING_PERIOD || ended != input_ended);
        if is_due {
            self.ranked = Some((Instant::now(), input_ended));
        }
        let query = Query::top(Measure::Watched, builder.room() / min_series_per_pair());
        let candidates = points.candidates(|index| {
            let total = points.read(index, PointStats::pair_count);
            let ranks = is_due || total <= QUICK_TO_RANK;
            let ranked = if ranks { points.stats.rank_pairs(index, &query).rows } else { Vec::new() };
            let keys = self.pairs.with_admitted(index, ranked);
            let details = keys.chunks(PAIRS_PER_READ).flat_map(|keys| {
                points.read(index, |point| {
                    keys.iter().filter_map(|hosts| point.pair(hosts)).collect::<Vec<_>>()
                })
            });
            (details.collect(), total)
        });
        self.pairs.write(builder, builder.room(), &candidates, |_, _| false);
    }
}

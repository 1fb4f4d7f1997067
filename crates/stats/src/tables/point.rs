//! Everything that is kept for one point.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};

use rocetap_track::{Endpoint, HostPair, IoKey, Qpn};

use super::ios::Ios;
use super::pair::Room;
use super::pairs::Pairs;
use super::qps::Qps;
use super::usual::Usual;
use super::{Hop, HopSums, Sums};
use crate::counts::ratio;
use crate::coverage::Sample;
use crate::distribution::sketch::Scratch;
use crate::handoff::{Record, Rows};
use crate::index::PairKey;
use crate::over_time::{Timed, Timeline};
use crate::snapshot::Score;
use crate::worker::TotalsDelta;
use crate::{
    Config, Habits, HostRow, IoDetail, IoRow, JoinCounts, Losses, Markings, Measure, Page, PairDetail,
    PairRow, PauseRow, Point, QpRow, Query, Rates, SECOND_NS, SizeRow, Source, Step, Steps, Totals,
    TraceEntry,
};

const INTERVAL_NS: u64 = 15 * SECOND_NS;
/// Longer than a worker takes to hand over all of its QPs.
const FRESH_NS: u64 = 30 * SECOND_NS;
/// The host pairs that a slice of time holds in memory.
const SLICE_PAIRS: usize = 1 << 15;

/// What each host sent and received, and its markings.
pub(crate) type HostSteps = BTreeMap<Endpoint, ([Step; 2], Markings)>;

/// The time and the watch list by which a row counts as idle, faulty or watched.
#[derive(Clone, Copy)]
pub(crate) struct Present {
    now_ns: u64,
    /// Endless for a file.
    idle_ns: u64,
    watch_list: u32,
}

impl Present {
    pub fn new(source: Source, now_ns: u64, idle_ns: u64, watch_list: u32) -> Self {
        Self { now_ns, idle_ns: if source == Source::Live { idle_ns } else { u64::MAX }, watch_list }
    }

    pub fn is_idle(self, last_ns: u64) -> bool {
        last_ns.abs_diff(self.now_ns) > self.idle_ns
    }

    /// Whether a fault at this time still makes a pair or a QP faulty.
    pub fn is_recent(self, fault_ns: u64) -> bool {
        fault_ns >= self.now_ns.saturating_sub(self.idle_ns)
    }

    pub fn is_fresh(self, time_ns: u64) -> bool {
        time_ns.abs_diff(self.now_ns) <= FRESH_NS
    }

    pub fn is_watched(self, watch_list: u32) -> bool {
        watch_list == self.watch_list
    }
}

/// The totals that rates come from, at one time.
#[derive(Clone, Copy, Default)]
struct Reading {
    time_ns: u64,
    naks: u64,
    messages: u64,
    sample: Sample,
}

/// A clone shares its tables' rows.
#[derive(Clone)]
pub struct PointStats {
    point: Point,
    totals: Arc<Totals>,
    timeline: Arc<Timeline>,
    pub(crate) pairs: Pairs,
    pub(crate) qps: Qps,
    pub(crate) ios: Ios,
    losses: Losses,
    join_counts: JoinCounts,
    source: Source,
    present: Present,
    report_pairs: usize,
    /// One a second, live, reaching back one interval.
    readings: VecDeque<Reading>,
    /// Worked out in a snapshot, when it first ranks its pairs.
    usual: OnceLock<Arc<Usual>>,
    /// Likewise; or given, for a past period.
    host_steps: OnceLock<Arc<HostSteps>>,
    /// When its time first moved.
    started_ns: Option<u64>,
    /// Of a past period.
    measured_ns: Option<u64>,
}

/// Merging.
impl PointStats {
    pub(crate) fn new(index: usize, config: &Config) -> Self {
        Self {
            point: config.points[index].clone(),
            totals: Arc::new(Totals::new()),
            timeline: Arc::default(),
            pairs: Pairs::new(config),
            qps: Qps::new(config),
            ios: Ios::new(config),
            losses: Losses::default(),
            join_counts: JoinCounts::default(),
            source: config.source,
            present: Present::new(config.source, 0, config.limits.idle_ns, 1),
            report_pairs: config.limits.report_pairs,
            readings: VecDeque::new(),
            usual: OnceLock::new(),
            host_steps: OnceLock::new(),
            started_ns: None,
            measured_ns: None,
        }
    }

    /// Tables in which nothing expires.
    pub(crate) fn for_slice(point: &Point) -> Self {
        let mut config = Config::file(vec![point.clone()], RandomState::new().hash_one(()));
        config.limits.pair_bytes = usize::MAX;
        let mut stats = Self::new(0, &config);
        stats.pairs.room = SLICE_PAIRS;
        stats
    }

    /// Completes a slice's tables.
    pub(crate) fn of_period(mut self, sums: &Sums, hosts: HostSteps, measured_ns: u64) -> Self {
        Arc::make_mut(&mut self.totals).add(sums);
        (self.losses, self.join_counts) = (sums.losses, sums.join);
        Self { host_steps: Arc::new(hosts).into(), measured_ns: Some(measured_ns), ..self }
    }

    /// Leaves `delta` empty, and gives what it held.
    pub(crate) fn take_totals(&mut self, delta: &mut TotalsDelta) -> Box<Sums> {
        let (sums, totals) = (delta.take_sums(), Arc::make_mut(&mut self.totals));
        totals.add(&sums);
        totals.occupancy = delta.occupancy;
        delta.timeline.iter_mut().for_each(|more| Arc::make_mut(&mut self.timeline).take_from(more));
        self.add_losses(&sums.losses);
        sums
    }

    pub(crate) fn add_hops(&mut self, hops: &HopSums) {
        Arc::make_mut(&mut self.totals).hops.add(hops);
    }

    pub(crate) fn take_hops_of(&mut self, other: &Self) {
        self.add_hops(&other.totals.hops);
    }

    pub(crate) fn add_losses(&mut self, losses: &Losses) {
        self.losses += losses;
    }

    pub(crate) fn merge(&mut self, rows: &Rows, scratch: &mut Scratch) {
        let present = Present { now_ns: rows.now_ns, ..self.present };
        self.pairs.merge(rows, present, scratch);
        self.pairs.enforce_cap(present, &mut self.losses);
        self.qps.merge(&rows.qps, present, &mut self.losses);
        self.ios.merge(rows, scratch, &mut self.losses);
    }

    pub(crate) fn trace(&mut self, record: &Record) {
        self.qps.traces.add(record);
    }

    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.present.now_ns = now_ns;
        self.started_ns.get_or_insert(now_ns);
        let is_due = self.readings.back().is_none_or(|last| last.time_ns.abs_diff(now_ns) >= SECOND_NS);
        if self.source == Source::File || !is_due {
            return;
        }
        if self.readings.is_empty() {
            // The first interval reaches back to the start.
            self.readings.push_back(Reading { time_ns: now_ns, ..Reading::default() });
        } else {
            self.readings.push_back(self.reading());
        }
        while self.readings.get(1).is_some_and(|next| next.time_ns.abs_diff(now_ns) >= INTERVAL_NS)
            || self.readings.len() as u64 > INTERVAL_NS / SECOND_NS + 1
        {
            self.readings.pop_front();
        }
        self.pairs.expire(self.present, &mut self.losses);
        self.qps.expire(self.present);
        self.ios.expire(self.present);
    }

    pub(crate) fn present(&self) -> Present {
        self.present
    }

    pub(crate) fn watch_list(&self) -> u32 {
        self.present.watch_list
    }

    /// Shows `also` each I/O series.
    pub(crate) fn host_steps(&self, mut also: impl FnMut(&Step)) -> HostSteps {
        let mut hosts: HostSteps = self.pairs.hosts().steps().collect();
        for (HostPair { src, dst, .. }, mut step) in self.ios.steps() {
            also(&step);
            step.iol = Timed { count: step.iol.count, sum: step.iol.sum, ..Timed::default() };
            for (direction, host) in [src, dst].into_iter().enumerate() {
                hosts.entry(host).or_default().0[direction].add(&step);
            }
        }
        hosts
    }

    /// Gives the number of the new watch list.
    pub(crate) fn forget_watched(&mut self) -> u32 {
        self.present.watch_list += 1;
        self.present.watch_list
    }

    /// A clone, with what the join and the judge have counted for the point.
    pub(crate) fn with_outside_counts(&self, unmatched_ios: u64, unattributed: u64) -> Self {
        let mut clone = self.clone();
        clone.join_counts.unmatched_ios = unmatched_ios;
        clone.losses.unattributed_samples += unattributed;
        clone
    }

    fn reading(&self) -> Reading {
        Reading {
            time_ns: self.present.now_ns,
            naks: self.totals.events.retried_naks(),
            messages: self.totals.events.all_messages(),
            sample: self.totals.sample(),
        }
    }
}

/// Reading.
impl PointStats {
    pub fn point(&self) -> &Point {
        &self.point
    }

    /// The present on the point's own clock. `None` for a file, which has no present.
    pub fn present_ns(&self) -> Option<u64> {
        (self.source == Source::Live).then_some(self.present.now_ns)
    }

    /// From when to when its time has moved.
    pub fn run_ns(&self) -> Option<(u64, u64)> {
        Some((self.started_ns?, self.present.now_ns))
    }

    /// How much of a past period was measured.
    pub fn measured_ns(&self) -> Option<u64> {
        self.measured_ns
    }

    /// Only a snapshot may ask, since the answer is kept.
    pub(crate) fn hosts_by_address(&self) -> &HostSteps {
        self.host_steps.get_or_init(|| Arc::new(self.host_steps(|_| ())))
    }

    /// Of every host with traffic, in order.
    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        self.hosts_by_address().keys().copied()
    }

    /// Whether some pairs of a past period were not kept.
    pub fn lacks_pairs(&self) -> bool {
        self.pairs.cuts != Default::default()
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Live, over the last 15 seconds; from a file, over all of it.
    pub fn last_interval(&self) -> Rates {
        let (now, then) = (self.reading(), self.readings.front().copied().unwrap_or_default());
        Rates {
            fnr: ratio(now.naks - then.naks, now.messages - then.messages),
            coverage: now.sample.since(then.sample).coverage(),
        }
    }

    /// Whether the capture has missed no more than one packet in a thousand.
    pub fn is_seen_whole(&self) -> bool {
        let packets = &self.totals.tally.packets;
        packets.capture_lost_packets + packets.unverified_packets <= packets.roce_packets / 1000
    }

    pub fn losses(&self) -> Losses {
        Losses { unlisted_hosts: self.pairs.hosts().unlisted, ..self.losses }
    }

    pub fn join_counts(&self) -> JoinCounts {
        self.join_counts
    }

    /// In order of address.
    pub fn hosts(&self) -> Vec<HostRow> {
        self.pairs.hosts().rows()
    }

    /// How many hosts a host talks to.
    pub fn peer_count(&self, host: Endpoint) -> usize {
        self.pairs.hosts().peers(host)
    }

    /// Each host's packets so far, to and from it, in the directions that carry data.
    pub fn data_packets_by_host(&self) -> impl Iterator<Item = (Endpoint, u64)> {
        self.pairs.hosts().data_packets()
    }

    /// What each requester has lately sent.
    pub fn habits(&self) -> impl Iterator<Item = Habits> {
        self.pairs.hosts().habits()
    }

    /// Of all of a host's requests so far.
    pub fn markings(&self, host: Endpoint) -> Markings {
        self.pairs.hosts().markings(host)
    }

    /// The largest payload of one packet that has arrived in this direction: in a send or a write, and in a read.
    pub fn largest_packets(&self, hosts: &HostPair) -> [u16; 2] {
        let largest = |hosts, way: usize| self.pairs.get(hosts).map_or(0, |pair| pair.largest_packet[way]);
        [largest(hosts, 0), largest(&hosts.reversed(), 1)]
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// The pairs that a report lists: the worst, then the busiest.
    pub fn report_pairs(&self) -> Vec<PairRow> {
        self.pairs(&Query::top(Measure::Worst, self.report_pairs)).rows
    }

    /// The pairs that a query selects, by name alone.
    pub fn rank_pairs(&self, query: &Query) -> Page<HostPair> {
        self.scored_pairs(query).map(|(_, hosts)| hosts)
    }

    pub(crate) fn scored_pairs(&self, query: &Query) -> Page<(Score, HostPair)> {
        self.pairs.rank(query, self.present, self.usual())
    }

    fn usual(&self) -> &Usual {
        let (incidents, packets) = (self.totals.events.incidents(), self.totals.tally.packets.roce_packets);
        self.usual.get_or_init(|| Arc::new(self.pairs.usual(incidents, packets)))
    }

    pub fn pairs(&self, query: &Query) -> Page<PairRow> {
        let Page { total, rows } = self.rank_pairs(query);
        Page { total, rows: self.find_pairs(&rows) }
    }

    /// The rows of those of `pairs` that exist.
    pub fn find_pairs(&self, pairs: &[HostPair]) -> Vec<PairRow> {
        let (mut room, mut rows) = (Room::default(), Vec::with_capacity(pairs.len()));
        rows.extend(pairs.iter().filter_map(|hosts| {
            Some(self.pairs.get(hosts)?.row(hosts, self.present, self.pairs.cuts, &mut room))
        }));
        if crate::snapshot::is_sampled(self) {
            // Missed ACKs leave no gap, so a direction that carries little else only seems whole.
            let is_mostly_acks = |row: &&mut PairRow| {
                row.counts.packets.capture_lost_packets.saturating_mul(10) < row.counts.packets.roce_packets
            };
            rows.iter_mut().filter(is_mostly_acks).for_each(|row| row.counts.coverage = None);
        }
        rows
    }

    /// How many pairs have too many unverified packets for a coverage, and the first few by address.
    pub(crate) fn partly_seen_pairs(&self, limit: usize) -> (usize, Vec<HostPair>) {
        let any = self.totals.tally.packets.unverified_packets > 0;
        let mut pairs: Vec<_> = any.then(|| self.pairs.partly_seen()).into_iter().flatten().collect();
        let total = pairs.len();
        if total > limit {
            pairs.select_nth_unstable(limit);
            pairs.truncate(limit);
        }
        pairs.sort_unstable();
        (total, pairs)
    }

    /// A pair's counters and whole distributions.
    pub fn pair(&self, hosts: &HostPair) -> Option<PairDetail> {
        Some(self.pairs.get(hosts)?.detail(hosts, self.present, self.usual()))
    }

    /// A pair's RoCE packets so far, in that direction.
    pub fn pair_packets(&self, hosts: &HostPair) -> u64 {
        self.pairs.get(hosts).map_or(0, |pair| pair.packets())
    }

    /// About how many packets each pair has carried since then, if it has kept its pace, and when it last did.
    pub fn packets_since(&self, since_ns: u64) -> impl Iterator<Item = (&HostPair, f64, u64)> {
        let window_ns = self.source.window_ns();
        self.pairs.iter().filter(move |(_, pair)| pair.last_ns >= since_ns).map(move |(hosts, pair)| {
            let share =
                (pair.last_ns - since_ns).max(window_ns) as f64 / pair.last_ns.abs_diff(pair.first_ns) as f64;
            (hosts, pair.packets() as f64 * share.min(1.0), pair.last_ns)
        })
    }

    /// The same, less those of a burst that began within the last window.
    pub fn settled_packets(&self, hosts: &HostPair) -> u64 {
        self.pairs.get(hosts).map_or(0, |pair| match pair.resumed {
            (resumed_ns, packets) if pair.last_ns.abs_diff(resumed_ns) < self.source.window_ns() => packets,
            _ => pair.packets(),
        })
    }

    /// Watched QPs, faulty QPs, and a few others of each pair.
    pub fn qps(&self, query: &Query) -> Page<QpRow> {
        let Page { total, rows } = self.qps.rank(query, self.present);
        Page {
            total,
            rows: rows.into_iter().filter_map(|(_, key)| self.qps.row(key, self.present)).collect(),
        }
    }

    /// The latest packets and incidents of a watched or faulty QP, in order of time.
    pub fn qp_trace(&self, hosts: &HostPair, qpn: Qpn) -> Vec<TraceEntry> {
        self.qps.traces.entries(&(PairKey(*hosts), qpn))
    }

    /// Those that start here.
    pub fn hops(&self) -> impl Iterator<Item = Hop> {
        self.totals.hops.rows(&self.point.name)
    }

    /// The priorities that pause frames named. Empty means none seen, which is not to say none sent.
    pub fn pauses(&self) -> Vec<PauseRow> {
        self.totals.pauses.rows(self.point.link_bps)
    }

    /// The first `limit` I/O series: those with errors or abandoned commands, then the busiest.
    pub fn rank_ios(&self, limit: usize) -> Page<IoKey> {
        self.ios.rank(limit)
    }

    /// An I/O series' counters and whole distributions.
    pub fn io(&self, key: &IoKey) -> Option<IoDetail> {
        self.ios.detail(key)
    }

    /// Every I/O series, in order of key.
    pub(crate) fn io_rows(&self) -> Vec<IoRow> {
        let span_ns = self.totals.tally.span_ns.map_or(0, |(start_ns, end_ns)| end_ns - start_ns);
        self.ios.rows(self.point.side, self.measured_ns.unwrap_or(span_ns))
    }

    pub(crate) fn matched_ios(&self) -> impl Iterator<Item = IoDetail> {
        self.ios.matched()
    }

    /// It has no steps without [`Config::has_timeline`].
    pub fn timeline(&self) -> Steps {
        self.timeline.view()
    }

    /// FCT by message size, in powers of two.
    pub fn fct_by_size(&self) -> Vec<SizeRow> {
        self.totals.fct_by_size()
    }
}

//! Everything that is kept for one point.

use std::collections::VecDeque;

use rocetap_track::{HostPair, Incident, IncidentKind, IoKey, Message, Outcome, Qpn, TracedPacket, Traffic};

use crate::counts::{coverage, ratio};
use crate::findings::Detector;
use crate::history::{Sizes, Timeline};
use crate::lookahead::{Guess, PairPlaces};
use crate::pair::Room;
use crate::pairs::Pairs;
use crate::pauses::Pauses;
use crate::qps::Qps;
use crate::query::Ranking;
use crate::sketch::Measured;
use crate::storage::Ios;
use crate::{
    Config, History, HostRow, Losses, Mark, Page, PairDetail, PairRow, PauseRow, Point, QpRow, Query, Rates,
    SECOND_NS, SizeRow, Source, Totals,
};

const INTERVAL_NS: u64 = 15 * SECOND_NS;

/// The totals that rates come from, at one time.
#[derive(Clone, Copy, Default)]
struct Reading {
    time_ns: u64,
    naks: u64,
    messages: u64,
    seen: u64,
    lost: u64,
}

pub struct PointStats {
    pub(crate) point: Point,
    pub(crate) totals: Totals,
    pub(crate) pairs: Pairs,
    pub(crate) pauses: Pauses,
    pub(crate) ios: Ios,
    pub(crate) history: Timeline,
    pub(crate) detector: Detector,
    pub(crate) now_ns: u64,
    pub(crate) closed: bool,
    pub(crate) qps: Qps,
    sizes: Sizes,
    source: Source,
    idle_ns: u64,
    /// One a second, live, reaching back one interval.
    readings: VecDeque<Reading>,
}

impl PointStats {
    pub(crate) fn new(index: usize, config: &Config) -> Self {
        let point = config.points[index].clone();
        Self {
            totals: Totals::new(),
            pairs: Pairs::new(config),
            pauses: Pauses::new(point.link_bps, config.seed),
            ios: Ios::new(config),
            history: Timeline::new(config.source),
            detector: Detector::new(index, config),
            now_ns: 0,
            closed: false,
            qps: Qps::new(config),
            sizes: Sizes::default(),
            source: config.source,
            idle_ns: config.limits.idle_ns,
            readings: VecDeque::new(),
            point,
        }
    }

    /// The pair's place, made if need be.
    #[inline(always)]
    fn place_of_numbered(
        &mut self,
        hosts: &HostPair,
        number: u32,
        guess: Guess,
        places: &mut PairPlaces,
    ) -> usize {
        let place = self.pairs.place(hosts, guess.owner);
        if place != guess.owner {
            places.note(number, place);
        }
        place
    }

    #[inline(always)]
    pub(crate) fn message(
        &mut self,
        message: &Message,
        fet_bps: Option<u64>,
        guess: Guess,
        places: &mut PairPlaces,
    ) {
        let place = self.place_of_numbered(&message.hosts, message.pair_number, guess, places);
        let fct = message.fct_ns.filter(|_| message.outcome == Outcome::Complete).map(Measured::new);
        let fet = fct.and(fet_bps).map(Measured::new);
        let pair = self.pairs.message(place, message, fct, fet);
        self.detector.message(message, fet_bps, pair.hosts);
        self.qps.message(&mut pair.listed, message, guess.part);
        self.history.message(message.start_ns, fct, fet);
        if let Some(fct) = fct {
            self.sizes.record(message.bytes, fct);
        }
    }

    #[inline(never)]
    pub(crate) fn incident(&mut self, incident: &Incident, guess: Guess) {
        self.qps.incident(self.pairs.incident(incident, guess.owner), incident, guess.part);
        self.detector.incident(incident, &self.pairs);
        if matches!(incident.kind, IncidentKind::Nak { nak, .. } if !nak.is_fatal()) {
            self.history.nak(incident.time_ns);
        }
    }

    #[inline(never)]
    pub(crate) fn traffic(&mut self, traffic: &Traffic, guess: Guess, places: &mut PairPlaces) {
        let place = self.place_of_numbered(&traffic.hosts, traffic.pair_number, guess, places);
        self.pairs.traffic(place, traffic);
        self.detector.traffic(traffic);
    }

    #[inline(never)]
    pub(crate) fn traced_packet(&mut self, traced: &TracedPacket, guess: Guess) {
        self.qps.traced_packet(self.pairs.traced_packet(traced, guess.owner), traced, guess.part);
    }

    pub(crate) fn advance(&mut self, now_ns: u64) {
        self.now_ns = now_ns;
        self.pairs.enforce_cap(self.recent_ns());
        let due = self.readings.back().is_none_or(|last| last.time_ns.abs_diff(now_ns) >= SECOND_NS);
        if self.source == Source::File || !due {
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
        let idle_ns = self.idle_ns;
        let is_idle = |last_ns: u64| last_ns.abs_diff(now_ns) > idle_ns;
        self.pairs.expire(is_idle);
        self.qps.expire(is_idle, &mut self.pairs);
        self.ios.expire(is_idle);
        self.pauses.settle(now_ns.saturating_sub(SECOND_NS));
        self.history.slide(now_ns);
    }

    pub(crate) fn finish(&mut self) {
        self.pauses.settle(u64::MAX);
    }

    pub(crate) fn forget_watched(&mut self) {
        self.pairs.forget_watched();
        self.qps.forget_watched();
    }

    fn reading(&self) -> Reading {
        Reading {
            time_ns: self.now_ns,
            naks: self.totals.events.retried_naks(),
            messages: self.totals.events.all_messages(),
            seen: self.totals.tally.packets.roce_packets,
            lost: self.totals.tally.packets.capture_lost_packets,
        }
    }

    /// Faults before this time no longer make a pair or a QP faulty.
    pub(crate) fn recent_ns(&self) -> u64 {
        match self.source {
            Source::Live => self.now_ns.saturating_sub(self.idle_ns),
            Source::File => 0,
        }
    }

    pub fn point(&self) -> &Point {
        &self.point
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Live, over the last 15 seconds; from a file, over all of it.
    pub fn last_interval(&self) -> Rates {
        let (now, then) = (self.reading(), self.readings.front().copied().unwrap_or_default());
        Rates {
            fnr: ratio(now.naks - then.naks, now.messages - then.messages),
            coverage: coverage(now.seen - then.seen, now.lost - then.lost),
        }
    }

    pub fn losses(&self) -> Losses {
        Losses {
            dropped_samples: self.totals.dropped_samples,
            evicted_pairs: self.pairs.evicted,
            expired_pairs: self.pairs.expired,
            unlisted_hosts: self.pairs.hosts.unlisted,
            unlisted_qp_events: self.qps.unlisted,
            unlisted_ios: self.ios.unlisted,
            untimed_pauses: self.pauses.untimed,
            unattributed_samples: self.detector.unlisted(),
        }
    }

    /// In order of address.
    pub fn hosts(&self) -> Vec<HostRow> {
        self.pairs.hosts.rows()
    }

    pub fn pair_count(&self) -> usize {
        self.pairs.len()
    }

    /// The pairs that a query selects, by name alone. From another thread, [`crate::Reader::rank_pairs`]
    /// does the same without holding up merging.
    pub fn rank_pairs(&self, query: &Query) -> Page<HostPair> {
        let mut ranking = Ranking::new(query);
        self.pairs.rank(query, 0..usize::MAX, self.recent_ns(), &mut ranking);
        ranking.page()
    }

    pub fn pairs(&self, query: &Query) -> Page<PairRow> {
        let Page { total, rows } = self.rank_pairs(query);
        Page { total, rows: self.pair_rows(&rows) }
    }

    pub(crate) fn pair_rows(&self, pairs: &[HostPair]) -> Vec<PairRow> {
        let (mut room, mut rows) = (Room::default(), Vec::with_capacity(pairs.len()));
        rows.extend(
            pairs
                .iter()
                .filter_map(|hosts| Some(self.pairs.get(hosts)?.row(hosts, self.recent_ns(), &mut room))),
        );
        rows
    }

    /// A pair's counters and whole distributions.
    pub fn pair(&self, hosts: &HostPair) -> Option<PairDetail> {
        Some(self.pairs.get(hosts)?.detail(hosts, self.recent_ns()))
    }

    /// Watched QPs, faulty QPs, and a few others of each pair.
    pub fn qps(&self, query: &Query) -> Page<QpRow> {
        self.qps.page(query, self.recent_ns())
    }

    /// The latest packets and incidents of a watched or faulty QP, in order of time.
    pub fn trace(&self, hosts: &HostPair, qpn: Qpn) -> Vec<Mark> {
        self.qps.trace(hosts, qpn)
    }

    /// The priorities that pause frames named. Empty means none seen, which is not to say none sent.
    pub fn pauses(&self) -> Vec<PauseRow> {
        self.pauses.rows()
    }

    /// The first `limit` I/O series: those with errors or abandoned commands, then the busiest.
    pub fn rank_ios(&self, limit: usize) -> Page<IoKey> {
        self.ios.rank(limit)
    }

    pub fn history(&self) -> History {
        self.history.view(self.totals.tally.span_ns)
    }

    /// FCT by message size, in powers of two.
    pub fn fct_by_size(&self) -> Vec<SizeRow> {
        self.sizes.rows()
    }
}

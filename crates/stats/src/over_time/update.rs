//! What the statistics thread passes on to a history: a copy of each hand-over, and the headers of a few packets.

use std::collections::HashSet;

use foldhash::fast::RandomState;
use rocetap_counters::Counters;
use rocetap_track::{HostPair, LinkType, Qpn};

use crate::handoff::{Record, Records, Rows};
use crate::tables::{HopSums, Sums};
use crate::{JoinCounts, Losses, PointStats, SECOND_NS, TraceEntry};

/// In one second of one point: of faulty QPs, of watched ones, and of the samples, which take one of each host pair.
const MOST_SIGHTINGS: [usize; 3] = [1 << 14, 1 << 12, 1 << 12];

/// A packet's headers, or a NAK or a timeout of a traced QP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub time_ns: u64,
    /// Of its flow's requests, unless it is a sample.
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub is_sample: bool,
    /// Its dot on the plot of that QP.
    pub dot: Option<TraceEntry>,
    /// With the frame's length on the wire.
    pub headers: Option<(LinkType, u32, Box<[u8]>)>,
}

pub(super) enum News {
    Rows(Box<Rows>),
    Sums(Box<Sums>),
    Sightings(Vec<Sighting>),
}

pub struct Update {
    pub point: usize,
    /// When its contents crossed, on the point's clock.
    pub time_ns: u64,
    /// If it says that the point has been measured up to `time_ns`: since when at least.
    pub measured_since_ns: Option<u64>,
    pub(super) news: News,
}

impl Update {
    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        match &self.news {
            News::Rows(rows) => rows.bytes(),
            News::Sums(_) => 32 << 10,
            News::Sightings(sightings) => sightings.len() * 256,
        }
    }

    pub fn take_sightings(&mut self) -> Vec<Sighting> {
        if let News::Sightings(sightings) = &mut self.news { std::mem::take(sightings) } else { Vec::new() }
    }
}

#[derive(Default)]
struct Told {
    losses: Losses,
    join: JoinCounts,
    second: u64,
    sightings: [usize; 3],
    sampled: HashSet<HostPair, RandomState>,
}

pub(crate) struct Chronicle {
    send: Box<dyn FnMut(Update) + Send>,
    /// By point.
    told: Vec<Told>,
}

impl Chronicle {
    pub fn new(points: usize, send: Box<dyn FnMut(Update) + Send>) -> Self {
        Self { send, told: (0..points).map(|_| Told::default()).collect() }
    }

    /// Matched I/Os do not move the time, and can be far from it.
    pub fn rows(&mut self, point: usize, rows: &Rows, stats: &PointStats, moves_time: bool) {
        let matched_ns = rows.symptoms.io_times.iter().map(|(_, times)| times.span.end_ns).max();
        let time_ns = matched_ns.filter(|_| !moves_time).unwrap_or(rows.now_ns);
        let (measured_since_ns, news) =
            (moves_time.then(|| rows.earliest_ns()), rows.for_slice(stats.watch_list()));
        (self.send)(Update { point, time_ns, measured_since_ns, news: News::Rows(news) });
    }

    /// `stats` holds them already.
    pub fn sums(
        &mut self,
        point: usize,
        time_ns: u64,
        mut sums: Box<Sums>,
        stats: &PointStats,
        join: JoinCounts,
    ) {
        let told = &mut self.told[point];
        sums.tally.take_clocks_of(&stats.totals().tally);
        sums.losses = stats.losses().since(std::mem::replace(&mut told.losses, stats.losses()));
        sums.join = join.since(std::mem::replace(&mut told.join, join));
        (self.send)(Update { point, time_ns, measured_since_ns: None, news: News::Sums(sums) });
    }

    pub fn hops(&mut self, point: usize, time_ns: u64, hops: HopSums) {
        let news = News::Sums(Box::new(Sums { hops, ..Sums::default() }));
        (self.send)(Update { point, time_ns, measured_since_ns: None, news });
    }

    pub fn records(&mut self, point: usize, records: &Records) {
        let told = &mut self.told[point];
        let sightings =
            Vec::from_iter(records.list.iter().filter_map(|record| told.sighting(record, &records.headers)));
        if let Some(time_ns) = sightings.last().map(|last| last.time_ns) {
            (self.send)(Update { point, time_ns, measured_since_ns: None, news: News::Sightings(sightings) });
        }
    }
}

impl Told {
    fn sighting(&mut self, record: &Record, headers: &[u8]) -> Option<Sighting> {
        let (time_ns, hosts, qpn, watched, packet) = match record {
            Record::Incident(it, true) => (it.time_ns, it.hosts, it.qpn?, it.watched, None),
            Record::TracedPacket(it, _, place) | Record::Sample(it, place) => {
                (it.time_ns, it.hosts, it.qpn, it.watched, Some((it, place)))
            }
            _ => return None,
        };
        // Workers hand over in turns, so time goes back and forth a little.
        if !(self.second.saturating_sub(1)..=self.second).contains(&(time_ns / SECOND_NS)) {
            (self.second, self.sightings) = (time_ns / SECOND_NS, [0; 3]);
            self.sampled.clear();
        }
        let is_sample = matches!(record, Record::Sample(..));
        let share = if is_sample { 2 } else { usize::from(watched) };
        if self.sightings[share] >= MOST_SIGHTINGS[share] || is_sample && !self.sampled.insert(hosts) {
            return None;
        }
        self.sightings[share] += 1;
        let headers = packet.map(|(it, place)| (it.link, it.frame_len, headers[place.clone()].into()));
        Some(Sighting {
            time_ns,
            hosts,
            qpn,
            is_sample,
            dot: TraceEntry::of(record).map(|(.., dot)| dot),
            headers,
        })
    }
}

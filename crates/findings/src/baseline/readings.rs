//! One point of a report as numbers that can be compared: by host, and by part of the I/O.

use std::collections::BTreeMap;

use rocetap_track::Endpoint;
use serde::Serialize;

use super::report::{Counts, Host, Io, Pair, Point, Profile};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Point,
    Host(Endpoint),
    /// From a host to a target, with the op.
    Path(Endpoint, Endpoint, &'static str),
}

macro_rules! measures {
    ($($name:ident $label:literal $unit:literal $is_worse_if_higher:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Measure {
            $($name,)*
        }

        impl Measure {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// With its unit, as in [`crate::EVIDENCE`].
            pub fn label(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$name => ($label, $unit),)*
                }
            }

            pub(super) fn is_worse_if_higher(self) -> Option<bool> {
                match self {
                    $(Self::$name => $is_worse_if_higher,)*
                }
            }
        }
    };
}

measures! {
    GoodputBps "goodput" "rate" None;
    MessageBytes "message size" "bytes" None;
    FetBps "FET sent" "rate" Some(false);
    ReceivedFetBps "FET received" "rate" Some(false);
    FctNs "FCT" "time" Some(true);
    AckLatencyNs "ACK latency" "time" Some(true);
    FaultsPerMessage "NAKs and retries per message" "ratio" Some(true);
    EcnMarksPerMessage "ECN marks per message" "ratio" Some(true);
    Iops "IOPS" "count" None;
    ErrorsPerIo "errors per I/O" "ratio" Some(true);
    IolNs "I/O latency" "time" Some(true);
    StorageNs "time in storage" "time" Some(true);
    ComputeNs "time in compute" "time" Some(true);
    NetworkNs "time in the network" "time" Some(true);
    TransferNs "transfer time" "time" Some(true);
}

impl Measure {
    /// It is 0 where it is absent.
    pub(super) fn is_load(self) -> bool {
        matches!(self, Self::GoodputBps | Self::Iops)
    }

    pub(super) fn counts_events(self) -> bool {
        matches!(self, Self::FaultsPerMessage | Self::EcnMarksPerMessage | Self::ErrorsPerIo)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reading {
    pub value: f64,
    /// The messages or I/Os that it is of, and their mean size.
    pub samples: f64,
    pub bytes: f64,
    /// The other end of most of them.
    pub peer: Option<Endpoint>,
}

#[derive(Default)]
pub(super) struct Readings {
    /// Each with the parts that it is gathered from.
    parts: BTreeMap<(Subject, Measure), Vec<Reading>>,
    all: BTreeMap<(Subject, Measure), Reading>,
    /// A host or a path that it lacks had no traffic.
    pub is_whole: bool,
    /// The parts of an I/O come from one point.
    pub is_estimate: bool,
    /// The FET of each host's fastest messages, sent or received, on the pairs that are listed.
    pub fastest_bps: BTreeMap<(Endpoint, Measure), f64>,
    seconds: f64,
}

impl Point {
    fn lists_all_pairs(&self) -> bool {
        let listed = self.pairs.iter().filter(|pair| !pair.partial).map(|pair| pair.counts.goodput_bytes);
        listed.sum::<f64>() >= 0.95 * self.totals.goodput_bytes
    }
}

impl Readings {
    /// A host's times are the medians of its pairs'. Where a report leaves out pairs, both take its means instead.
    pub fn of(both: [(&Profile, &Point); 2]) -> [Self; 2] {
        let by_hosts =
            both.iter().all(|(_, it)| it.hosts.is_some()) && !both.iter().all(|(_, it)| it.lists_all_pairs());
        let has_paths = both.iter().all(|(profile, _)| !profile.io_paths.is_empty());
        both.map(|(profile, point)| {
            let span_ns =
                point.end_ns.zip(point.start_ns).map(|(end_ns, start_ns)| end_ns.saturating_sub(start_ns));
            let mut readings = Self {
                is_whole: (by_hosts || point.lists_all_pairs()) && point.io.iter().all(|io| !io.partial),
                is_estimate: !has_paths,
                seconds: point.measured_ns.or(span_ns).unwrap_or(0) as f64 / 1e9,
                ..Self::default()
            };
            readings.add_traffic([Subject::Point; 2], None, &point.totals, true);
            match &point.hosts {
                Some(hosts) if by_hosts => hosts.iter().for_each(|host| readings.add_host(host)),
                _ => readings.add_pairs(point),
            }
            point.pairs.iter().for_each(|pair| readings.add_fastest(pair));
            // With both sides, the compute side's latency is what applications see.
            if !has_paths || point.side.as_deref() != Some("storage") {
                point.io.iter().for_each(|io| readings.add_io(io));
                readings.add_paths(profile, has_paths);
            }
            readings.gather()
        })
    }

    pub fn get(&self, subject: Subject, measure: Measure) -> Option<Reading> {
        self.all.get(&(subject, measure)).copied()
    }

    pub fn all(&self) -> impl Iterator<Item = (&(Subject, Measure), &Reading)> {
        self.all.iter()
    }

    pub fn retain(&mut self, is_kept: impl Fn(Subject) -> bool) {
        self.all.retain(|key, _| is_kept(key.0));
    }

    fn add(&mut self, subject: Subject, measure: Measure, value: Option<f64>, of: Reading) {
        if let Some(value) = value.filter(|value| value.is_finite()) {
            self.parts.entry((subject, measure)).or_default().push(Reading { value, ..of });
        }
    }

    fn add_counts(&mut self, subject: Subject, messages: f64, [bytes, faults, marks]: [f64; 3]) {
        let of = Reading { samples: messages, ..Reading::default() };
        self.add(subject, Measure::GoodputBps, Some(8.0 * bytes / self.seconds), of);
        self.add(subject, Measure::FaultsPerMessage, Some(faults / messages), of);
        self.add(subject, Measure::EcnMarksPerMessage, Some(marks / messages), of);
    }

    fn add_traffic(
        &mut self,
        [requester, responder]: [Subject; 2],
        ends: Option<[Endpoint; 2]>,
        counts: &Counts,
        is_whole: bool,
    ) {
        let of = |samples, peer| Reading { samples, bytes: counts.mean_bytes(), peer, value: 0.0 };
        if is_whole {
            self.add_counts(
                requester,
                counts.all_messages(),
                [counts.goodput_bytes, counts.faults(), counts.ecn_marked_packets],
            );
        }
        self.add(
            requester,
            Measure::MessageBytes,
            Some(counts.mean_bytes()),
            of(counts.data_messages(), None),
        );
        self.add(requester, Measure::FctNs, counts.fct.p50_ns, of(counts.fct.count, None));
        self.add(
            requester,
            Measure::AckLatencyNs,
            counts.ack_latency.p50_ns,
            of(counts.ack_latency.count, None),
        );
        let [sender, receiver] = sender_and_receiver(counts);
        let (subjects, peer) = ([requester, responder], |end: usize| ends.map(|ends| ends[end]));
        self.add(subjects[sender], Measure::FetBps, counts.fet.p50_bps, of(counts.fet.count, peer(receiver)));
        if ends.is_some() {
            self.add(
                subjects[receiver],
                Measure::ReceivedFetBps,
                counts.fet.p50_bps,
                of(counts.fet.count, peer(sender)),
            );
        }
    }

    fn add_fastest(&mut self, pair: &Pair) {
        for (end, measure) in
            sender_and_receiver(&pair.counts).into_iter().zip([Measure::FetBps, Measure::ReceivedFetBps])
        {
            let fastest_bps = self.fastest_bps.entry(([pair.src, pair.dst][end], measure)).or_default();
            *fastest_bps = fastest_bps.max(pair.counts.fet.p99_bps.unwrap_or(0.0));
        }
    }

    fn add_pairs(&mut self, point: &Point) {
        let is_whole = point.lists_all_pairs();
        for pair in &point.pairs {
            let ends = [pair.src, pair.dst];
            self.add_traffic(ends.map(Subject::Host), Some(ends), &pair.counts, is_whole);
        }
    }

    fn add_host(&mut self, Host { host, sent, received }: &Host) {
        let (subject, faults) = (Subject::Host(*host), sent.naks + sent.retries + sent.failures);
        self.add_counts(subject, sent.messages, [sent.goodput_bytes, faults, sent.ecn_marked_packets]);
        let [of_sent, of_received] = [sent, received].map(|it| Reading {
            samples: it.timed_messages,
            bytes: it.goodput_bytes / it.messages.max(1.0),
            ..Reading::default()
        });
        self.add(subject, Measure::FctNs, sent.fct_mean_ns, of_sent);
        self.add(subject, Measure::FetBps, sent.fet_mean_bps, of_sent);
        self.add(subject, Measure::ReceivedFetBps, received.fet_mean_bps, of_received);
    }

    fn add_io(&mut self, io: &Io) {
        let Some(subject) = path(io.host, io.target, &io.op) else { return };
        let of = Reading { samples: io.ios, bytes: io.bytes / io.ios.max(1.0), ..Reading::default() };
        self.add(subject, Measure::Iops, Some(io.ios / self.seconds).filter(|_| !io.partial), of);
        self.add(subject, Measure::ErrorsPerIo, Some(io.errors / io.ios), of);
        self.add(subject, Measure::IolNs, io.iol.p50_ns, of);
        if self.is_estimate {
            // DAL holds the round trip to the target, twice if the target fetches the data.
            let trips = if 2.0 * io.dpl.count > io.ios { 2.0 } else { 1.0 };
            let network_ns = io.rtt_estimate.as_ref().and_then(|rtt| rtt.p50_ns).map(|ns| trips * ns);
            let storage_ns = io.dal.p50_ns.map(|dal_ns| (dal_ns - network_ns.unwrap_or(0.0)).max(0.0));
            self.add(subject, Measure::StorageNs, storage_ns, of);
            self.add(subject, Measure::ComputeNs, io.dpl.p50_ns, Reading { samples: io.dpl.count, ..of });
            self.add(subject, Measure::NetworkNs, network_ns, of);
        }
    }

    fn add_paths(&mut self, profile: &Profile, has_paths: bool) {
        const PARTS: [(&str, Measure); 4] = [
            ("storage", Measure::StorageNs),
            ("compute", Measure::ComputeNs),
            ("network", Measure::NetworkNs),
            ("transfer", Measure::TransferNs),
        ];
        for it in profile.io_paths.iter().filter(|_| has_paths) {
            let (Some(subject), Some(means)) = (path(it.host, it.target, &it.op), &it.mean_ns) else {
                continue;
            };
            let of = Reading { samples: it.ios, ..Reading::default() };
            PARTS
                .into_iter()
                .for_each(|(part, measure)| self.add(subject, measure, means.get(part).copied(), of));
        }
    }

    /// Loads add up, rates of events are averaged, and the rest take the median of their samples.
    fn gather(mut self) -> Self {
        for ((subject, measure), mut parts) in std::mem::take(&mut self.parts) {
            let samples: f64 = parts.iter().map(|part| part.samples).sum();
            let mean = |of: fn(&Reading) -> f64| {
                parts.iter().map(|part| of(part) * part.samples).sum::<f64>() / samples.max(1.0)
            };
            let (bytes, mean_value) = (mean(|part| part.bytes), mean(|part| part.value));
            let peer = parts.iter().max_by(|a, b| a.samples.total_cmp(&b.samples)).and_then(|most| most.peer);
            parts.sort_by(|a, b| a.value.total_cmp(&b.value));
            let mut seen = 0.0;
            let median = parts.iter().find(|part| {
                seen += part.samples;
                2.0 * seen >= samples
            });
            let value = match median {
                _ if measure.is_load() => parts.iter().map(|part| part.value).sum(),
                Some(median) if !measure.counts_events() && measure != Measure::MessageBytes => median.value,
                _ => mean_value,
            };
            self.all.insert((subject, measure), Reading { value, samples, bytes, peer });
        }
        self
    }
}

/// 0 for the requester, and 1 for the responder, whom a read's data comes from.
fn sender_and_receiver(counts: &Counts) -> [usize; 2] {
    let read_bytes = counts.message_bytes.get("read").unwrap_or(&0.0);
    if 2.0 * read_bytes > counts.message_bytes.values().sum() { [1, 0] } else { [0, 1] }
}

fn path(host: Endpoint, target: Endpoint, op: &str) -> Option<Subject> {
    ["read", "write", "flush"]
        .into_iter()
        .find(|known| *known == op)
        .map(|op| Subject::Path(host, target, op))
}

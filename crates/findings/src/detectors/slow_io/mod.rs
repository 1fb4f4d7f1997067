//! I/Os that have become slow. The part that grew most decides the kind: the target's, the host's or the network's.

mod slow_compute;
mod slow_network;
mod slow_storage;
mod tail;

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;

use rocetap_stats::{Flow, IoClass, LogMoments, Part, PointStats, Span, Symptoms, units};
use rocetap_track::{Endpoint, HostPair, Qpn};

use self::slow_compute::Compute;
use self::slow_network::Network;
use self::slow_storage::Storage;
use self::tail::{Stalled, Tail};
use crate::affected::{Affected, Extent, HashMap};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::slowness::{Against, Gauge, Lag, Peers, is_a_class};
use crate::text::{split_caveat, spread};
use crate::{Kind, Thresholds};

const MAX_CLASSES: usize = 1 << 16;
const MIN_PAIRS: usize = 3;

/// What sets the three kinds apart.
trait SlowPart: Clone + Send + 'static {
    const KIND: Kind;
    const BLAME: Blame;
    /// Where the time is spent.
    const PLACE: &str;
    const ADVICE: &str;
}

/// The worst lag of one part.
#[derive(Clone)]
struct SlowIo<P> {
    lag: Lag,
    /// The share of the I/Os that have it, if the others are as fast as usual.
    tail_share: Option<f64>,
    /// It comes from one point, which cannot tell the parts of an I/O fully apart.
    is_estimate: bool,
    part: PhantomData<P>,
}

impl<P> Default for SlowIo<P> {
    fn default() -> Self {
        Self { lag: Lag::default(), tail_share: None, is_estimate: false, part: PhantomData }
    }
}

/// One pair's I/Os of one class.
#[derive(Default)]
struct Times {
    /// In the order of [`Part::ALL`].
    parts: [Gauge; 3],
    tail: Tail,
    span: Span,
    qpn: Option<Qpn>,
}

impl Times {
    /// The part that grew most, if it makes the I/O half as long again.
    fn grown(&self, class: &IoClass, peers: [Peers; 3], factor: f64) -> Option<(Part, Lag)> {
        let (what, bytes) = (if class.is_write { "writes" } else { "reads" }, class.least_bytes());
        let times = self.parts.map(|gauge| gauge.mean().map_or(0.0, LogMoments::value_of));
        let slow = (0..times.len()).filter_map(|part| {
            let (usual, against) = self.parts[part].usual(peers[part], factor)?;
            Some((
                Part::ALL[part],
                Lag { value: times[part], usual: LogMoments::value_of(usual), against, what, bytes },
            ))
        });
        let growth = |lag: &Lag| lag.value - lag.usual;
        let (part, lag) = slow.max_by(|(_, a), (_, b)| growth(a).total_cmp(&growth(b)))?;
        (3.0 * growth(&lag) >= times.iter().sum()).then_some((part, lag))
    }

    fn judge_tail(&mut self, class: &IoClass, thresholds: &Thresholds) -> Option<Grown> {
        let [storage, compute, network] = self.parts.map(|gauge| gauge.mean().map(LogMoments::value_of));
        let times = [storage?, compute?, network?];
        let Stalled { part, stalls, share } = self.tail.judge(self.parts[0].logs.count, times, thresholds)?;
        let (value, usual) = (stalls.sum_ns as f64 / stalls.seen.count as f64, times[part as usize]);
        let (what, bytes) = (if class.is_write { "writes" } else { "reads" }, class.least_bytes());
        Some(Grown {
            part,
            lag: Lag { value, usual, against: Against::Rest, what, bytes },
            tail_share: Some(share),
            flow: Flow { qpn: self.qpn, ..Flow::any_of(class.hosts) },
            ios: stalls.seen.count,
            span: stalls.seen.span,
        })
    }
}

/// A pair's I/Os of one class, of which one part is slow.
struct Grown {
    part: Part,
    lag: Lag,
    tail_share: Option<f64>,
    flow: Flow,
    ios: u64,
    span: Span,
}

/// Compares the pairs' I/Os of one protocol, op and size.
fn compare(like: &[(&IoClass, &Times)], factor: f64) -> Vec<Grown> {
    let peers = [0, 1, 2].map(|part| Peers::of(like.iter().map(|(_, times)| &times.parts[part]), MIN_PAIRS));
    let grown = like.iter().filter_map(|(class, times)| {
        let ((part, lag), flow) =
            (times.grown(class, peers, factor)?, Flow { qpn: times.qpn, ..Flow::any_of(class.hosts) });
        Some(Grown { part, lag, tail_share: None, flow, ios: times.parts[0].logs.count, span: times.span })
    });
    let mut grown: Vec<_> = grown.collect();
    for part in [Part::Storage, Part::Compute, Part::Network] {
        let is_hardware = |end: fn(&HostPair) -> Endpoint| {
            let lagging: Vec<_> =
                grown.iter().filter(|one| one.part == part).map(|one| end(&one.flow.hosts)).collect();
            let all = || like.iter().map(|(class, _)| end(&class.hosts)).collect::<BTreeSet<_>>().len();
            !lagging.is_empty() && is_a_class(lagging.into_iter(), all())
        };
        if (part == Part::Storage || is_hardware(|hosts| hosts.src))
            && (part == Part::Compute || is_hardware(|hosts| hosts.dst))
        {
            grown.retain(|one| one.part != part || one.lag.against == Against::Past);
        }
    }
    grown
}

pub(super) struct Search {
    classes: HashMap<IoClass, Times>,
    storage: Affected<SlowIo<Storage>>,
    compute: Affected<SlowIo<Compute>>,
    network: Affected<SlowIo<Network>>,
    is_estimate: bool,
    thresholds: Thresholds,
    unattributed: u64,
}

fn add<P: SlowPart>(affected: &mut Affected<SlowIo<P>>, grown: Grown, is_estimate: bool) {
    let pair = affected.add(grown.flow, grown.ios, grown.span);
    pair.evidence.merge(SlowIo {
        lag: grown.lag,
        tail_share: grown.tail_share,
        is_estimate,
        part: PhantomData,
    });
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            classes: HashMap::default(),
            storage: Affected::new(setting),
            compute: Affected::new(setting),
            network: Affected::new(setting),
            is_estimate: !setting.config.is_joined(setting.point),
            thresholds: Thresholds::default(),
            unattributed: 0,
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.thresholds = *thresholds;
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (class, more) in &symptoms.io_times {
            if self.classes.len() >= MAX_CLASSES && !self.classes.contains_key(class) {
                self.unattributed += more.parts[0].count;
                continue;
            }
            let times = self.classes.entry(*class).or_default();
            times.parts.iter_mut().zip(&more.parts).for_each(|(gauge, logs)| gauge.logs += logs);
            times.span.cover(more.span);
            times.qpn = more.qpn;
        }
        for (key, stalls) in &symptoms.signs.io_stalls {
            let fits = self.classes.len() < MAX_CLASSES || self.classes.contains_key(&key.class);
            if fits {
                self.classes.entry(key.class).or_default().tail.add(key, stalls);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (class, times) in self.classes.iter().filter(|(_, times)| times.parts[0].mean().is_some()) {
            alike
                .entry((class.protocol, class.is_write, class.least_bytes()))
                .or_default()
                .push((class, times));
        }
        let mut all: Vec<_> =
            alike.values().flat_map(|like| compare(like, self.thresholds.slow_io_factor)).collect();
        let slow: BTreeSet<_> = all.iter().map(|grown| grown.flow.hosts).collect();
        let tails =
            self.classes.iter_mut().filter_map(|(class, times)| times.judge_tail(class, &self.thresholds));
        // I/Os that are slow throughout hold up others on their queue.
        all.extend(tails.filter(|tail| !slow.contains(&tail.flow.hosts)));
        all.sort_unstable_by_key(|grown| (grown.flow, grown.lag.what, grown.lag.bytes));
        for grown in all {
            match grown.part {
                Part::Storage => add(&mut self.storage, grown, self.is_estimate),
                Part::Compute => add(&mut self.compute, grown, self.is_estimate),
                Part::Network | Part::Transfer => add(&mut self.network, grown, self.is_estimate),
            }
        }
        self.storage.report(end);
        self.compute.report(end);
        self.network.report(end);
        self.classes.retain(|_, times| {
            times.parts.iter_mut().for_each(|gauge| gauge.roll(self.thresholds.slow_io_factor));
            if times.parts[0].logs.count == 0 {
                times.span = Span::default();
            }
            !times.parts[0].is_blank()
        });
    }

    fn unattributed(&self) -> u64 {
        self.unattributed + self.storage.unattributed + self.compute.unattributed + self.network.unattributed
    }
}

impl<P: SlowPart> Evidence for SlowIo<P> {
    const KIND: Kind = P::KIND;
    const BLAME: Blame = P::BLAME;

    fn merge(&mut self, later: Self) {
        // All being slow says more than a tail.
        let weight = |slow: &Self| (slow.lag.factor() > 0.0 && slow.tail_share.is_none(), slow.lag.factor());
        if weight(&later) > weight(self) {
            (self.lag, self.tail_share) = (later.lag, later.tail_share);
        }
        self.is_estimate |= later.is_estimate;
    }

    /// A retry holds up an I/O at any step, and makes a tail in any part.
    fn kind(&self) -> Kind {
        if self.tail_share.is_some() { Kind::SlowNetwork } else { P::KIND }
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let (lag, time) = (&self.lag, |ns: f64| units::time(Some(ns as u64)));
        let (like, reference) = lag.compared();
        let caveat = split_caveat(self.is_estimate);
        // A delay that only some packets meet need not show in the ACKs that the estimate rests on.
        let place = match P::KIND {
            Kind::SlowStorage if self.is_estimate && self.tail_share.is_some() => {
                "in the target or on the way back from it"
            }
            _ => P::PLACE,
        };
        let mut numbers = lag.numbers(extent, ["part_ns", "usual_part_ns", "ios"]);
        numbers.extend(self.tail_share.map(|share| ("tail_share", share)));
        let (opening, some) = match self.tail_share {
            Some(share) => ("has a slow tail", format!("1 in {:.0} ", share.recip())),
            None => ("is slow", String::new()),
        };
        Description::new(
            Self::KIND,
            lag.severity(extent),
            format!(
                "I/O {opening}{}: {some}{like} spend {} {}, against {} {reference}.",
                spread(subject, extent),
                time(lag.value),
                place,
                time(lag.usual)
            ),
            numbers,
            format!("{}{caveat}", P::ADVICE),
        )
    }
}

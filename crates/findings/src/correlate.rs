//! Which faults explain which, so that one cause gives one finding.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::Span;
use rocetap_track::{Endpoint, HostPair};

use crate::Kind::{self, *};
use crate::affected::Extent;
use crate::open::OpenFindings;

/// When a cause explains a pair's symptoms.
#[derive(Clone, Copy, PartialEq, Eq)]
enum When {
    /// It held up the pair for most of the time that the symptoms showed.
    HeldUp,
    /// It has an ongoing finding above info, at any point, that takes in the pair.
    Reported,
    /// It showed at least as often on the same pair.
    AsOften,
    /// It showed at least half as often on the same pair, and the capture is missing packets.
    MayBeMissed,
    /// It showed on any pair with the same sender.
    AtSender,
    /// It showed on any pair whose sender is this pair's receiver.
    AtReceiver,
    /// It showed on the same pair, the other way.
    Back,
    /// It showed in either direction, `times` as often and at least `least` times. Its finding counts the symptoms.
    Absorbs { times: u64, least: u64 },
    /// It is found at most a second after the symptoms began. It takes over their finding, with its id.
    Supersedes,
}

const LOSS: &[Kind] = &[BadPath, PacketLoss, SilentLoss];
const CONGESTION: &[Kind] = &[Incast, InNetworkCongestion];
const SLOWNESS: &[Kind] = &[Straggler, Slowdown, SlowNetwork];
const BROKEN: &[Kind] = &[BlackHole, FatalNak, MtuMismatch];

/// Causes, the kinds that they explain, and when. The first row that fits counts.
const EXPLAINS: &[(&[Kind], &[Kind], When)] = &[
    (&[PfcStorm], &[SilentLoss], When::HeldUp),
    (&[PfcStorm], SLOWNESS, When::HeldUp),
    (&[MtuMismatch], &[BlackHole, FatalNak, PacketLoss, SilentLoss, Misconfiguration], When::Reported),
    (&[MtuMismatch], &[BlackHole, FatalNak, PacketLoss, SilentLoss], When::Supersedes),
    (BROKEN, &[IoHang, ConnectionFailed], When::Reported),
    (&[BlackHole, FatalNak], &[SilentLoss], When::Reported),
    (&[BlackHole], &[SilentLoss], When::Supersedes),
    (&[ReceiverNotReady], &[SilentLoss], When::AsOften),
    // Some responders follow an RNR NAK with a sequence NAK, which looks like a loss if it is seen alone.
    (&[ReceiverNotReady], &[PacketLoss], When::MayBeMissed),
    // A queue that marks this much is the likeliest to have dropped, too.
    (CONGESTION, LOSS, When::Absorbs { times: 10, least: 100 }),
    (CONGESTION, SLOWNESS, When::AtSender),
    (CONGESTION, &[SlowNetwork], When::AtReceiver),
    // A slow receiver stands first in its pair.
    (CONGESTION, &[Straggler], When::Back),
    (CONGESTION, SLOWNESS, When::Reported),
    (LOSS, SLOWNESS, When::Reported),
    (&[BlackHole, MtuMismatch, ReceiverNotReady], SLOWNESS, When::Reported),
    // A clear-to-send that is lost ahead of the tap comes late, as if its host were.
    (&[BadPath, PacketLoss, SilentLoss, BlackHole, MtuMismatch, Straggler], &[LateRank], When::Reported),
];

fn has_rule(cause: Kind, effect: Kind, wanted: When) -> bool {
    let mut rules = EXPLAINS.iter().filter(|(.., when)| *when == wanted);
    rules.any(|(causes, effects, _)| causes.contains(&cause) && effects.contains(&effect))
}

pub(crate) fn supersedes(cause: Kind, effect: Kind) -> bool {
    has_rule(cause, effect, When::Supersedes)
}

pub(crate) fn explains_once_reported(cause: Kind, effect: Kind) -> bool {
    has_rule(cause, effect, When::Reported)
}

/// Whether the detector of `earlier` must judge before that of `later`.
fn precedes(earlier: &[Kind], later: &[Kind]) -> bool {
    let overlap = |some: &[Kind], others: &[Kind]| some.iter().any(|kind| others.contains(kind));
    EXPLAINS.iter().any(|(causes, effects, when)| match when {
        When::Reported => overlap(causes, earlier) && overlap(effects, later),
        When::Absorbs { .. } => overlap(effects, earlier) && overlap(causes, later),
        _ => false,
    })
}

/// Puts detectors, each with its kinds, in the order of judging.
pub(crate) fn in_order<T>(mut waiting: Vec<(&'static [Kind], T)>) -> Vec<(&'static [Kind], T)> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free = |(kinds, _): &(&[Kind], T)| !waiting.iter().any(|(other, _)| precedes(other, kinds));
        let next = waiting.iter().position(is_free).unwrap_or(0);
        ordered.push(waiting.remove(next));
    }
    ordered
}

/// Whom a stall has held up, and when.
#[derive(Clone, Default)]
pub(crate) struct Stall {
    pub span: Span,
    /// The host whose link alone was held, if that is known.
    pub only: Option<Endpoint>,
    /// The hosts whose messages never waited long. A pair is held up only if neither of its hosts is one.
    pub calm: BTreeSet<Endpoint>,
}

impl Stall {
    /// A timer that it set off can run out so much later.
    const AFTERMATH_NS: u64 = 100_000_000;

    fn holds_up(&self, hosts: &HostPair, during: Span) -> bool {
        let ends = [hosts.src, hosts.dst];
        let is_touched = match self.only {
            Some(host) => ends.contains(&host),
            None => !ends.iter().any(|host| self.calm.contains(host)),
        };
        let end_ns = during.end_ns.min(self.span.end_ns.saturating_add(Self::AFTERMATH_NS));
        let shared_ns = end_ns.checked_sub(during.start_ns.max(self.span.start_ns));
        is_touched && shared_ns >= Some(during.length_ns() / 2)
    }
}

/// Where one kind of fault showed.
#[derive(Default)]
struct Sign {
    is_at_point: bool,
    stall: Option<Stall>,
    events: BTreeMap<HostPair, u64>,
    senders: BTreeSet<Endpoint>,
    absorbed: BTreeMap<HostPair, u64>,
}

/// Where each fault showed at one point, in the window that has just ended.
#[derive(Default)]
pub(crate) struct Signs(BTreeMap<Kind, Sign>);

impl Signs {
    pub fn show_at_point(&mut self, kind: Kind) {
        self.0.entry(kind).or_default().is_at_point = true;
    }

    pub fn show_stall(&mut self, kind: Kind, stall: Stall) {
        self.0.entry(kind).or_default().stall = Some(stall);
    }

    pub fn show_on_pairs(&mut self, kind: Kind, events: impl Iterator<Item = (HostPair, u64)>) {
        let sign = self.0.entry(kind).or_default();
        sign.events.extend(events);
        sign.senders = sign.events.keys().map(|hosts| hosts.src).collect();
    }

    pub fn is_at_point(&self, kind: Kind) -> bool {
        self.0.get(&kind).is_some_and(|sign| sign.is_at_point)
    }

    /// The events of other kinds that this one has absorbed, by its own pairs.
    pub fn take_absorbed(&mut self, kind: Kind) -> BTreeMap<HostPair, u64> {
        self.0.get_mut(&kind).map(|sign| std::mem::take(&mut sign.absorbed)).unwrap_or_default()
    }

    /// Whether some cause explains the events of a kind on a pair.
    pub fn explain(
        &mut self,
        effect: Kind,
        hosts: &HostPair,
        extent: &Extent,
        (point, open): (usize, &OpenFindings),
    ) -> bool {
        let mut rules = EXPLAINS.iter().filter(|(_, effects, _)| effects.contains(&effect));
        rules.any(|&(causes, _, when)| match when {
            When::Reported => open.is_reported(point, causes, hosts, extent.span),
            When::MayBeMissed if !self.is_at_point(CaptureLoss) => false,
            _ => causes
                .iter()
                .any(|cause| self.0.get_mut(cause).is_some_and(|sign| sign.fits(when, hosts, extent))),
        })
    }
}

impl Sign {
    fn fits(&mut self, when: When, hosts: &HostPair, &Extent { events, span, .. }: &Extent) -> bool {
        let has = |hosts: &HostPair, least: u64| self.events.get(hosts).is_some_and(|&own| own >= least);
        match when {
            When::HeldUp => self.stall.as_ref().is_some_and(|stall| stall.holds_up(hosts, span)),
            When::AsOften => has(hosts, events),
            When::MayBeMissed => has(hosts, events.div_ceil(2)),
            When::AtSender => self.senders.contains(&hosts.src),
            When::AtReceiver => self.senders.contains(&hosts.dst),
            When::Back => has(&hosts.reversed(), events),
            When::Absorbs { times, least } => {
                let own =
                    [*hosts, hosts.reversed()].into_iter().find(|own| has(own, least.max(times * events)));
                own.inspect(|own| *self.absorbed.entry(*own).or_default() += events).is_some()
            }
            When::Reported | When::Supersedes => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use rocetap_stats::{Config, Point};

    use super::*;
    use crate::detector::Setting;

    #[test]
    fn the_table_has_no_circle() {
        let config = Config::live(vec![Point::named("leaf")], 1);
        let ordered = in_order(crate::detectors::all(&Setting { config: &config, point: 0 }));
        for (index, (kinds, _)) in ordered.iter().enumerate() {
            let late = ordered[index..].iter().find(|(other, _)| precedes(other, kinds));
            assert_eq!(late.map(|(other, _)| other), None, "would have to be judged before {kinds:?}");
        }
    }
}

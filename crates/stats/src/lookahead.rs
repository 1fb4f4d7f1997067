//! Finds where each sample's pair, QP or I/O series probably is, a few samples before it is applied.
//!
//! One by one, a message would wait for a chain of five cache misses. Each stage here starts the loads that
//! the next one needs, so they pass while earlier samples are worked on.

use rocetap_track::{Incident, Message, TracedPacket, Traffic, prefetch};

use crate::PointStats;
use crate::sample::Sample;
use crate::table::NO_GUESS;

/// Samples between one stage and the next.
const GAP: usize = 4;
const RING: usize = 4 * GAP;
/// Higher numbers than a tracker gives are not remembered.
const MAX_PAIR_NUMBERS: usize = 2 * rocetap_track::Settings::MAX_HOST_PAIRS as usize;

/// Places move, so each is checked before it is used.
#[derive(Clone, Copy)]
pub(crate) struct Guess {
    /// Of the pair; for an I/O, of its series.
    pub owner: usize,
    /// Of the QP; for an I/O, of its lane among the findings.
    pub part: usize,
}

/// Where each of one tracker's pair numbers led the last time.
#[derive(Default)]
pub(crate) struct PairPlaces(Vec<u32>);

impl PairPlaces {
    #[inline]
    fn guess(&self, number: u32) -> usize {
        self.0.get(number as usize).map_or(NO_GUESS, |&place| place as usize)
    }

    #[cold]
    pub fn note(&mut self, number: u32, place: usize) {
        let number = number as usize;
        if number < MAX_PAIR_NUMBERS {
            self.0.resize(self.0.len().max(number + 1), u32::MAX);
            self.0[number] = place as u32;
        }
    }
}

pub(crate) struct Lookahead<'a> {
    samples: &'a [Sample],
    guesses: [Guess; RING],
    /// The sample that the first stage has reached.
    lead: usize,
}

impl<'a> Lookahead<'a> {
    pub fn new(samples: &'a [Sample], point: &PointStats, places: &PairPlaces) -> Self {
        let mut ahead = Self { samples, guesses: [Guess { owner: NO_GUESS, part: NO_GUESS }; RING], lead: 0 };
        (0..3 * GAP).for_each(|_| _ = ahead.next(point, places));
        ahead
    }

    /// Moves every stage on, and gives the guess for the next sample.
    #[inline(always)]
    pub fn next(&mut self, point: &PointStats, places: &PairPlaces) -> Guess {
        let [first, second, third, due] = [0, 1, 2, 3].map(|stage| self.lead.wrapping_sub(stage * GAP));
        self.lead += 1;
        if let Some(
            Sample::Message(Message { pair_number, .. }, _) | Sample::Traffic(Traffic { pair_number, .. }),
        ) = self.samples.get(first)
        {
            prefetch(places.0.as_ptr().wrapping_add(*pair_number as usize));
        }
        if let Some(sample) = self.samples.get(second) {
            self.guesses[second % RING].owner = guess_owner(sample, point, places);
        }
        if let Some(sample) = self.samples.get(third) {
            let guess = &mut self.guesses[third % RING];
            guess.part = guess_part(sample, point, guess.owner);
        }
        self.guesses[due % RING]
    }
}

#[inline(always)]
fn guess_owner(sample: &Sample, point: &PointStats, places: &PairPlaces) -> usize {
    match sample {
        Sample::Message(message, _) => point.pairs.prefetch(places.guess(message.pair_number)),
        Sample::Traffic(traffic) => point.pairs.prefetch_whole(places.guess(traffic.pair_number)),
        Sample::Incident(Incident { hosts, .. }) | Sample::TracedPacket(TracedPacket { hosts, .. }, _) => {
            point.pairs.prefetch_whole(point.pairs.guess(hosts))
        }
        Sample::IosStarted(key, _) => point.ios.guess(key),
        Sample::Io(io) => point.ios.guess(&io.key),
        Sample::Pause(_) | Sample::Goodput { .. } => NO_GUESS,
    }
}

#[inline(always)]
fn guess_part(sample: &Sample, point: &PointStats, owner: usize) -> usize {
    let (hosts, qpn) = match sample {
        Sample::Message(Message { hosts, qpn, .. }, _)
        | Sample::TracedPacket(TracedPacket { hosts, qpn, .. }, _) => (hosts, qpn),
        Sample::Incident(Incident { hosts, qpn: Some(qpn), .. }) => (hosts, qpn),
        Sample::Io(io) => {
            point.ios.prefetch_sketch(owner);
            return point.detector.guess_lane(io);
        }
        _ => return NO_GUESS,
    };
    let Some(pair) = point.pairs.at(owner) else { return NO_GUESS };
    if let Sample::Message(message, _) = sample {
        pair.prefetch_for(message.op);
    }
    point.qps.guess(&pair.listed, hosts, *qpn)
}

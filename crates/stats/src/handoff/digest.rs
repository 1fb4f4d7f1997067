//! What a point saw of one flow in one range of PSNs. Points are compared by these, and never packet by packet.

use std::hash::{Hash, Hasher};

use rocetap_track::{Crossing, HostPair, Psn, Qpn, Stream};

use crate::Span;
use crate::index::PairKey;

/// A bit for each PSN of a range.
pub(crate) type Psns = u128;

/// A range holds so many PSNs, and one in each group of them has its time kept.
pub(crate) const RANGE: u32 = Psns::BITS;
const GROUP: u32 = 16;
const GROUPS: usize = (RANGE / GROUP) as usize;
/// A sample holds its time since the start above its place in the group.
const LONGEST_NS: u64 = (u32::MAX / GROUP) as u64;

pub(crate) fn each_of(mut psns: Psns) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let place = (psns != 0).then(|| psns.trailing_zeros())?;
        psns &= psns - 1;
        Some(place)
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamKey {
    pub hosts: HostPair,
    pub qpn: Qpn,
    pub stream: Stream,
}

impl Hash for StreamKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (PairKey(self.hosts), self.qpn.get() << 8 | self.stream as u32).hash(state);
    }
}

/// No PSN stands in it twice, unless it holds no other.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Digest {
    pub seen: Psns,
    pub marked: Psns,
    pub retransmitted: Psns,
    start_ns: u64,
    length_ns: u32,
    samples: [u32; GROUPS],
    /// Of each PSN that was seen.
    pub copies: u32,
    /// The range's first PSN.
    pub base: u32,
    pub acknowledges: Option<(Qpn, Psn)>,
    pub ttl: u8,
    /// The place that the sender went back to, at the start.
    pub restart: Option<u8>,
    latest: u8,
}

pub(crate) type KeyedDigest = (StreamKey, Digest);

fn group_of(place: u32) -> Psns {
    Psns::from(u16::MAX) << (place - place % GROUP)
}

impl Digest {
    /// `follows` is the digest that could not take the packet.
    pub fn starting_with(packet: &Crossing, follows: &Self) -> Self {
        let (psn, place) = (packet.psn.get(), packet.psn.get() % RANGE);
        let goes_on =
            if follows.seen == 0 { place == 0 } else { follows.base + u32::from(follows.latest) + 1 == psn };
        let mut digest = Self {
            start_ns: packet.time_ns,
            copies: 1,
            base: psn - place,
            ttl: packet.ttl,
            restart: (packet.is_retransmission && !goes_on).then_some(place as u8),
            ..Self::default()
        };
        digest.put(packet, place, 0);
        digest
    }

    /// Returns `false` if the packet needs a digest of its own.
    #[inline(always)]
    pub fn add(&mut self, packet: &Crossing) -> bool {
        let (place, since_ns) =
            (packet.psn.get().wrapping_sub(self.base), packet.time_ns.wrapping_sub(self.start_ns));
        if place >= RANGE || since_ns > LONGEST_NS || self.seen == 0 {
            return false;
        }
        let bit = 1 << place;
        let goes_back = packet.is_retransmission && place != u32::from(self.latest) + 1;
        if self.seen & bit == 0 && self.copies == 1 && !goes_back {
            self.put(packet, place, since_ns as u32);
            return true;
        }
        let is_alike = self.seen == bit
            && (self.marked != 0, self.retransmitted != 0) == (packet.is_marked, packet.is_retransmission);
        if is_alike {
            self.copies += 1;
            self.length_ns = self.length_ns.max(since_ns as u32);
            self.acknowledges = packet.acknowledges.or(self.acknowledges);
        }
        is_alike
    }

    #[inline(always)]
    fn put(&mut self, packet: &Crossing, place: u32, since_ns: u32) {
        if self.seen & group_of(place) == 0 {
            self.samples[(place / GROUP) as usize] = since_ns * GROUP + place % GROUP;
        }
        let bit = 1 << place;
        self.seen |= bit;
        self.marked |= if packet.is_marked { bit } else { 0 };
        self.retransmitted |= if packet.is_retransmission { bit } else { 0 };
        (self.latest, self.length_ns) = (place as u8, self.length_ns.max(since_ns));
        self.acknowledges = packet.acknowledges.or(self.acknowledges);
    }

    /// The PSN that may follow with nothing to be noted but that it came, and how many more may.
    pub fn plain_run(&self) -> (u32, u32) {
        let next = u32::from(self.latest) + 1;
        let is_open = self.copies == 1 && self.seen.unbounded_shr(next) == 0;
        (self.base + next, if is_open { next.next_multiple_of(GROUP) - next } else { 0 })
    }

    /// So many of its [`Digest::plain_run`] have come, the last of them at this time.
    pub fn extend(&mut self, packets: u32, time_ns: u64) {
        self.seen |= Psns::from((1_u32 << packets) - 1).unbounded_shl(u32::from(self.latest) + 1);
        self.latest += packets as u8;
        self.length_ns =
            self.length_ns.max(time_ns.saturating_sub(self.start_ns).try_into().unwrap_or(u32::MAX));
    }

    pub fn packets(&self) -> u64 {
        u64::from(self.seen.count_ones()) * u64::from(self.copies)
    }

    pub fn span(&self) -> Span {
        Span { start_ns: self.start_ns, end_ns: self.start_ns.saturating_add(self.length_ns.into()) }
    }

    /// The places whose times were kept, with those.
    pub fn samples(&self) -> impl Iterator<Item = (u32, u64)> {
        let groups = (0..RANGE).step_by(GROUP as usize).zip(self.samples);
        let used = groups.filter(|&(first, _)| self.seen & group_of(first) != 0);
        used.map(|(first, sample)| {
            (first + sample % GROUP, self.start_ns.saturating_add((sample / GROUP).into()))
        })
    }

    /// Between which times the packet at this place crossed.
    pub fn span_of(&self, place: u32) -> Span {
        let mut span = self.span();
        for (sampled, time_ns) in self.samples() {
            if sampled > place {
                return Span { end_ns: time_ns.max(span.start_ns), ..span };
            }
            span.start_ns = time_ns;
        }
        span
    }

    /// Those seen in the groups that began at a time that `is_wanted`.
    pub fn seen_when(&self, is_wanted: impl Fn(u64) -> bool) -> Psns {
        let groups = self.samples().filter(|&(_, time_ns)| is_wanted(time_ns));
        groups.fold(0, |all, (place, _)| all | group_of(place)) & self.seen
    }

    /// Leaves the samples of the other places as they are.
    pub fn remove(&mut self, psns: Psns) {
        self.seen &= !psns;
        self.restart = self.restart.filter(|&place| psns >> place & 1 == 0);
    }
}

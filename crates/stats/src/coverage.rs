//! The share of the packets that a capture holds, where that can be known.

use rocetap_track::PacketCounts;

/// The edges of any capture leave a few packets unverified.
const FEWEST_UNVERIFIED: u64 = 8;
const UNVERIFIED_ONE_IN: u64 = 50;
/// Missed ACKs leave no trace. Coverage is given only if they cannot make it too high by more than this share.
const TOLERANCE: f64 = 0.25;

/// The counts that coverage follows from.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    seen: u64,
    lost: u64,
    unverified: u64,
    /// Of any outcome. About as many of the packets can be ACKs.
    messages: u64,
}

impl Sample {
    /// Of one direction between two hosts, which does not hold the ACKs of its own messages.
    pub fn of_pair(packets: &PacketCounts) -> Self {
        Self::of_point(packets, 0)
    }

    pub fn of_point(packets: &PacketCounts, messages: u64) -> Self {
        let PacketCounts { roce_packets, capture_lost_packets, unverified_packets, .. } = *packets;
        Self { seen: roce_packets, lost: capture_lost_packets, unverified: unverified_packets, messages }
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            seen: self.seen - earlier.seen,
            lost: self.lost - earlier.lost,
            unverified: self.unverified - earlier.unverified,
            messages: self.messages - earlier.messages,
        }
    }

    /// Whether too many packets are unverified for the rest to speak for them.
    pub fn is_partial(self) -> bool {
        self.unverified >= FEWEST_UNVERIFIED
            && self.unverified.saturating_mul(UNVERIFIED_ONE_IN) > self.seen + self.lost
    }

    pub fn coverage(self) -> Option<f64> {
        let share = |seen: u64| crate::counts::ratio(seen, seen + self.lost);
        let least = share(self.seen - self.messages.min(self.seen / 2))?;
        share(self.seen).filter(|&most| !self.is_partial() && most <= least * (1.0 + TOLERANCE))
    }
}

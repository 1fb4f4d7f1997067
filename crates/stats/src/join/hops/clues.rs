//! What a sender's packets have shown of the order of two points, as the log of the odds that they ascend.
//!
//! Timestamps can be noisy or biased, so the round trip never counts for more than losses and marks can undo.

use super::ledger::{LOG_ODDS, log_odds_of_loss};

/// The log of the odds that it takes to know an order.
const ENOUGH: f64 = 5.0;
/// Losses or marks that speak against the round trips with these odds put them in doubt.
const DOUBT: f64 = 3.0;
/// So a few losses more overrule them.
const MOST_BY_ROUND_TRIP: f64 = ENOUGH + LOG_ODDS;
/// So many round trips agree where the clocks are fit to tell, and half where they are not.
const AGREEING: f64 = 0.9;
/// Among many senders, noise now and then agrees with itself.
const AGAINST_NOISE: f64 = 4.0;
const BY_MARK: f64 = 3.0;
const MOST_BY_MARKS: f64 = 20.0;
/// Past so many of each, older clues count half.
const VOTES_KEPT: f32 = 256.0;
const ARRIVALS_KEPT: f32 = 65_536.0;
const REPEATS_KEPT: f32 = 4096.0;

/// Packets that one point saw and that were sent again.
#[derive(Clone, Copy, Default)]
pub(super) struct Repeats {
    pub packets: f32,
    /// At the other point; and how many of them its mirror would have missed.
    pub missing: f32,
    pub expected: f32,
}

/// What speaks for one of the points being the first.
#[derive(Clone, Copy, Default)]
pub(super) struct Lead {
    /// Round trips that were longer here.
    pub votes: f32,
    /// Packets that had a mark only at the other point.
    pub marks: f32,
    /// Packets that it saw once and that arrived, and those of them that the other point missed.
    pub arrivals: [f32; 2],
    /// Those that the sender went back to, and the others.
    pub repeats: [Repeats; 2],
    /// Packets that it saw and that nothing would repeat, and those of them that the other point did not see.
    pub unproven: [f32; 2],
}

impl Lead {
    /// The other point lacks packets that nothing would repeat, and its mirror does not explain it. That proves no
    /// order, since a mirror may miss nothing but ACKs. But the other order would hide their loss.
    fn may_hide_loss(&self, peer: &Self) -> bool {
        let [seen, missed] = [0, 1].map(|nth| self.arrivals[nth] + peer.arrivals[nth] + peer.unproven[nth]);
        let expected = self.unproven[0] * (missed + 0.5) / (seen + 1.0);
        log_odds_of_loss(self.unproven[1].into(), expected.into()) > LOG_ODDS
    }

    fn by_losses(&self) -> f64 {
        let odds = |it: &Repeats| log_odds_of_loss(it.missing.into(), it.expected.into());
        self.repeats.iter().map(odds).fold(0.0, f64::max)
    }

    fn add(&mut self, mut new: Self) -> bool {
        let shrink = |sum: f32, kept: f32| if sum > kept { 0.5 } else { 1.0 };
        for (own, new) in [(&mut self.arrivals, new.arrivals), (&mut self.unproven, new.unproven)] {
            let kept = shrink(own[0], ARRIVALS_KEPT);
            *own = [0, 1].map(|nth| kept * own[nth] + new[nth]);
        }
        // A mirror that has missed none of a few may yet miss many.
        let rate = (self.arrivals[1] + 0.5) / (self.arrivals[0] + 1.0);
        let rate = rate.max(new.arrivals[1] / new.arrivals[0].max(1.0));
        for (own, new) in self.repeats.iter_mut().zip(&mut new.repeats) {
            new.expected = new.expected.max(rate * new.packets);
            let kept = shrink(own.packets, REPEATS_KEPT);
            own.packets = kept * own.packets + new.packets;
            own.missing = kept * own.missing + new.missing;
            own.expected = kept * own.expected + new.expected;
        }
        (self.votes, self.marks) = (self.votes + new.votes, self.marks + new.marks);
        new.by_losses() >= ENOUGH
    }
}

/// The order of two points.
#[derive(Clone, Copy)]
pub(super) struct Verdict {
    pub ascends: bool,
    /// It is still the best guess, but no loss is counted by it.
    pub is_doubtful: bool,
}

/// By point, in ascending order.
#[derive(Clone, Copy, Default)]
pub(super) struct Clues(pub [Lead; 2]);

impl Clues {
    pub fn add(&mut self, new: &Self) {
        let has_lost = [0, 1].map(|nth| self.0[nth].add(new.0[nth]));
        // Cables get moved, so fresh losses outweigh any number of old ones.
        if has_lost[0] != has_lost[1] {
            self.0[usize::from(has_lost[0])].repeats = Default::default();
        }
        let [one, other] = &mut self.0;
        for (one, other) in [(&mut one.votes, &mut other.votes), (&mut one.marks, &mut other.marks)] {
            let kept = (VOTES_KEPT / (*one + *other)).min(1.0);
            (*one, *other) = (kept * *one, kept * *other);
        }
    }

    /// With no clock: packets get fewer along their way, and marks get more.
    fn by_counts(&self) -> f64 {
        let [first, second] = self.0.map(|lead| f64::from(lead.marks));
        let is_one_sided = first.max(second) >= AGREEING * (first + second);
        let marks = if is_one_sided { BY_MARK * (first - second) } else { 0.0 };
        self.0[0].by_losses() - self.0[1].by_losses() + marks.clamp(-MOST_BY_MARKS, MOST_BY_MARKS)
    }

    fn votes(&self) -> [f64; 2] {
        self.0.map(|lead| lead.votes.into())
    }

    /// Whether the sender's packets ascend. Its peer's are taken to go the other way, unless its own show otherwise.
    pub fn verdict(&self, peer: &Self, trust: &Trust) -> Option<Verdict> {
        // Both may hold the same round trips.
        let votes = [0, 1].map(|nth| self.votes()[nth].midpoint(peer.votes()[1 - nth]));
        let own = self.by_counts();
        let by_counts = if own.abs() >= ENOUGH { own } else { own - peer.by_counts() };
        let by_round_trip = if trust.is_misleading() { 0.0 } else { trust.by_round_trip(votes) };
        let odds = by_counts + by_round_trip;
        let (support, last) = (by_counts * odds.signum(), usize::from(odds > 0.0));
        let may_hide_loss =
            || self.0[last].may_hide_loss(&peer.0[last]) || peer.0[1 - last].may_hide_loss(&self.0[1 - last]);
        let is_doubtful = support <= -DOUBT || support < ENOUGH && may_hide_loss();
        (odds.abs() >= ENOUGH).then_some(Verdict { ascends: odds > 0.0, is_doubtful })
    }
}

/// How fit two points' clocks are to tell an order, by all senders' packets.
#[derive(Clone, Copy, Default)]
pub(super) struct Trust {
    /// Round trips that said the same as the one before, and those that did not.
    steadiness: [f64; 2],
    /// How often losses and marks have borne the round trips out, and how often they have overruled them.
    record: [f64; 2],
}

fn add_fading(sums: &mut [f64; 2], new: [f64; 2]) {
    let all = [sums[0] + new[0], sums[1] + new[1]];
    *sums = all.map(|sum| sum * (f64::from(VOTES_KEPT) / (all[0] + all[1])).min(1.0));
}

impl Trust {
    pub fn add_round_trips(&mut self, steadiness: [f64; 2]) {
        add_fading(&mut self.steadiness, steadiness);
    }

    pub fn check_against(&mut self, clues: &Clues) {
        let (by_counts, by_round_trip) = (clues.by_counts(), self.by_round_trip(clues.votes()));
        if by_counts.abs() >= MOST_BY_ROUND_TRIP + ENOUGH && by_round_trip.abs() >= ENOUGH {
            add_fading(
                &mut self.record,
                if by_counts * by_round_trip > 0.0 { [1.0, 0.0] } else { [0.0, 1.0] },
            );
        }
    }

    fn is_misleading(&self) -> bool {
        self.record[0] < AGREEING * (self.record[0] + self.record[1])
    }

    fn by_round_trip(&self, votes: [f64; 2]) -> f64 {
        let (most, fewest) = (votes[0].max(votes[1]), votes[0].min(votes[1]));
        let beyond_noise = most * (2.0 * AGREEING).ln() + fewest * (2.0 - 2.0 * AGREEING).ln();
        let changes = (self.steadiness[1] + 1.0) / (self.steadiness[0] + self.steadiness[1] + 2.0);
        // Where round trips hardly ever differ a few will do. One that is wrong makes two changes.
        let odds = match changes < 1.0 - AGREEING && beyond_noise > 0.0 {
            true => (most - fewest) * (2.0 / changes).ln(),
            false => beyond_noise - AGAINST_NOISE,
        };
        odds.clamp(0.0, MOST_BY_ROUND_TRIP).copysign(votes[0] - votes[1])
    }
}

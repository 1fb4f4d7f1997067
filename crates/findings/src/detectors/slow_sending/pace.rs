//! How fast one host sends one class of messages, and whether that has fallen from what it was.

use rocetap_stats::{Flow, LogMoments, SECOND_NS, Sending, Span};

use crate::slowness::{SHARING_FACTOR, least_mean, mean, typical};

/// The past is learned in steps of an eighth of its length, within these bounds.
const SHORTEST_STEP_NS: u64 = SECOND_NS / 1000;
const STEP_NS: u64 = SECOND_NS / 20;
/// Where even the fastest message is slow, the others need show only this power of the factor: messages to and from a
/// slow NIC lower its peers' means too.
const CAPPED_POWER: f64 = 0.75;
const LEARNING_STEPS: u32 = 3;
/// After so long the past has mostly followed a small change, and a fall.
const MEMORY_NS: u64 = 80 * SECOND_NS;
const SLOW_MEMORY_NS: u64 = 32 * MEMORY_NS;
/// A fall counts once it has lasted a quarter as long as the past, within these bounds.
const SHORTEST_FALL_NS: u64 = 3 * SECOND_NS / 10;
const LONGEST_WAIT_NS: u64 = 5 * SECOND_NS;

/// Some messages of one class.
#[derive(Clone, Copy, Default)]
pub(super) struct Messages {
    /// Of FET, negated.
    pub logs: LogMoments,
    fastest_bps: u64,
    /// The rest is of all that the host sent meanwhile.
    pub span: Span,
    bytes: u64,
    /// A lower bound.
    busy_ns: u64,
    pub slowest: Option<(u64, Flow)>,
    pub peers: u32,
}

/// Logarithms of rates, negated, so that more is slower.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace {
    pub mean: f64,
    /// Of the fastest message.
    best: f64,
    /// Of all messages together, while there was one to send.
    busy: f64,
}

impl Messages {
    pub fn of(sending: &Sending, class: usize) -> Self {
        let (Sending { span, bytes, busy_ns, slowest, peers, .. }, (logs, fastest_bps)) =
            (*sending, sending.fet[class]);
        Self { logs: logs.inverted(), fastest_bps, span, bytes, busy_ns, slowest, peers: peers[class] }
    }

    pub fn add(&mut self, more: &Self) {
        self.logs += &more.logs;
        self.fastest_bps = self.fastest_bps.max(more.fastest_bps);
        self.bytes += more.bytes;
        self.peers |= more.peers;
        // Another worker may have timed other messages of the same moments.
        self.busy_ns += more.busy_ns.min(more.span.end_ns.saturating_sub(self.span.end_ns));
        self.span.cover(more.span);
        self.slowest = self.slowest.into_iter().chain(more.slowest).min_by_key(|&(bps, _)| bps);
    }

    /// `None` until there are enough.
    pub fn pace(&self) -> Option<Pace> {
        let busy_bps = self.bytes as f64 * 8e9 / self.busy_ns.max(1) as f64;
        Some(Pace {
            mean: mean(&self.logs)?,
            best: -(self.fastest_bps as f64).log2(),
            busy: -busy_bps.log2(),
        })
    }

    /// Whether each is slow, though the host may be as fast as usual with all of them together.
    pub fn are_each_slow(&self, usual: Pace, factor: f64, compared: usize) -> bool {
        let needed = if self.are_capped(usual, factor) {
            factor.powf(CAPPED_POWER)
        } else {
            factor.max(SHARING_FACTOR)
        };
        least_mean(&self.logs, compared).is_some_and(|least| least - usual.mean >= needed.log2())
    }

    /// Whether even the fastest is slow.
    pub fn are_capped(&self, usual: Pace, factor: f64) -> bool {
        self.pace().is_some_and(|pace| pace.best - usual.best >= factor.log2())
    }

    pub fn are_slow(&self, usual: Pace, factor: f64, compared: usize) -> bool {
        self.are_each_slow(usual, factor, compared)
            && self.pace().is_some_and(|pace| pace.busy - usual.busy >= CAPPED_POWER * factor.min(2.0).log2())
    }

    /// Whether sharing a link could be all that slows them.
    pub fn may_only_share(&self, usual: Pace) -> bool {
        self.logs.mean() - usual.mean < SHARING_FACTOR.log2()
    }
}

impl Pace {
    pub fn typical(all: &[Self], least: usize) -> Option<Self> {
        let of = |measure: fn(&Self) -> f64| typical(all.iter().map(measure), least);
        Some(Self { mean: of(|pace| pace.mean)?, best: of(|pace| pace.best)?, busy: of(|pace| pace.busy)? })
    }

    fn follow(&mut self, later: Self, weight: f64) {
        self.mean += weight * (later.mean - self.mean);
        self.best += weight * (later.best - self.best);
        self.busy += weight * (later.busy - self.busy);
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fall {
    pub start_ns: u64,
    pub usual: Pace,
    /// Those that no finding holds yet, but for the first step's, which can be from before it.
    pub messages: Messages,
    counts_from_ns: u64,
    steps: u32,
}

#[derive(Default)]
pub(super) struct Past {
    step: Messages,
    pace: Pace,
    steps: u32,
    learned_ns: u64,
    pub last_ns: u64,
    fall: Option<Fall>,
    /// Since when every hand-over has been slow.
    slow_since_ns: Option<u64>,
    /// The latest fall that has lasted long enough, until it is taken.
    pub confirmed: Option<Fall>,
}

impl Past {
    pub fn is_known(&self) -> bool {
        self.steps > LEARNING_STEPS
    }

    /// The input has ended. A fall that lasts to its end cannot be waited out.
    pub fn conclude(&mut self) {
        let has_lasted = |fall: &Fall| {
            let length_ns = self.last_ns.saturating_sub(fall.start_ns);
            fall.counts_from_ns > 0 && fall.steps > 1 && length_ns >= (self.learned_ns / 4).min(SECOND_NS)
        };
        self.confirmed = self.confirmed.or(self.fall.filter(has_lasted));
    }

    pub fn add(&mut self, more: &Messages, factor: f64, compared: usize) {
        self.step.add(more);
        let is_slow = self.steps > 0 && more.logs.mean() - self.pace.mean >= CAPPED_POWER * factor.log2();
        self.slow_since_ns = self.slow_since_ns.or(Some(more.span.start_ns)).filter(|_| is_slow);
        let (step, Some(pace)) = (self.step, self.step.pace()) else { return };
        if step.span.end_ns.abs_diff(if self.steps == 0 { step.span.start_ns } else { self.last_ns })
            < (self.learned_ns / 8).clamp(SHORTEST_STEP_NS, STEP_NS)
        {
            return;
        }
        let since_ns = if self.steps == 0 { step.span.start_ns } else { self.last_ns };
        let step_ns = step.span.end_ns.abs_diff(since_ns).min(LONGEST_WAIT_NS);
        (self.step, self.last_ns) = (Messages::default(), step.span.end_ns);
        let usual = self.fall.map_or(self.pace, |fall| fall.usual);
        match &mut self.fall {
            _ if self.steps < LEARNING_STEPS || !step.are_slow(usual, factor, compared) => self.fall = None,
            Some(fall) if step.span.end_ns >= fall.counts_from_ns => {
                let taken = self.confirmed.is_none() && fall.counts_from_ns == 0;
                fall.messages = if taken { Messages::default() } else { fall.messages };
                fall.messages.add(&step);
                fall.usual.follow(pace, step_ns as f64 / SLOW_MEMORY_NS as f64);
                fall.counts_from_ns = 0;
                (self.pace, self.confirmed) = (fall.usual, Some(*fall));
                return;
            }
            Some(fall) => {
                fall.messages.add(&step);
                fall.steps += 1;
            }
            None => {
                let wait_ns = (self.learned_ns / 4).clamp(SHORTEST_FALL_NS, LONGEST_WAIT_NS);
                let (start_ns, messages) =
                    (self.slow_since_ns.unwrap_or(step.span.start_ns), Messages::default());
                self.fall = Some(Fall {
                    start_ns,
                    usual,
                    messages,
                    counts_from_ns: start_ns.saturating_add(wait_ns),
                    steps: 1,
                });
            }
        }
        (self.steps, self.learned_ns) =
            (self.steps.saturating_add(1), (self.learned_ns + step_ns).min(MEMORY_NS));
        self.pace.follow(pace, step_ns as f64 / self.learned_ns as f64);
    }
}

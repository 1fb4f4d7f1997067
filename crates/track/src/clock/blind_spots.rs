//! The latest instants at which the clock was not to be believed.

use std::collections::VecDeque;

/// Of each kind. Older ones merge into one long span.
const KEPT: usize = 1024;

/// Both lists are in order of time, and never allocate after the start.
pub struct BlindSpots {
    /// A time that begins before one's end and ends after its start is unknown. None overlap.
    spans: VecDeque<(u64, u64)>,
    /// A time that begins or ends at one is unknown.
    guesses: VecDeque<u64>,
}

impl Default for BlindSpots {
    fn default() -> Self {
        Self { spans: VecDeque::with_capacity(KEPT + 1), guesses: VecDeque::with_capacity(KEPT + 1) }
    }
}

impl BlindSpots {
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.guesses.is_empty()
    }

    pub fn add_span(&mut self, mut start_ns: u64, mut end_ns: u64) {
        let at = self.spans.partition_point(|&(_, other_end_ns)| other_end_ns < start_ns);
        while let Some(&(other_start_ns, other_end_ns)) = self.spans.get(at).filter(|other| other.0 <= end_ns)
        {
            (start_ns, end_ns) = (start_ns.min(other_start_ns), end_ns.max(other_end_ns));
            self.spans.remove(at);
        }
        self.spans.insert(at, (start_ns, end_ns));
        if self.spans.len() > KEPT {
            self.spans[1].0 = self.spans[0].0;
            self.spans.pop_front();
        }
    }

    pub fn add_guess(&mut self, time_ns: u64) {
        self.guesses.insert(self.guesses.partition_point(|&other_ns| other_ns < time_ns), time_ns);
        if self.guesses.len() > KEPT
            && let Some(oldest_ns) = self.guesses.pop_front()
        {
            self.add_span(oldest_ns.saturating_sub(1), oldest_ns.saturating_add(1));
        }
    }

    pub fn is_guess(&self, time_ns: u64) -> bool {
        self.guesses.binary_search(&time_ns).is_ok()
    }

    pub fn span_within(&self, start_ns: u64, end_ns: u64) -> bool {
        let next = self.spans.partition_point(|&(_, span_end_ns)| span_end_ns <= start_ns);
        self.spans.get(next).is_some_and(|&(span_start_ns, _)| span_start_ns < end_ns)
    }

    pub fn spoil(&self, start_ns: u64, end_ns: u64) -> bool {
        self.span_within(start_ns, end_ns) || self.is_guess(start_ns) || self.is_guess(end_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_spoils_what_spans_it_and_a_guess_what_ends_at_it() {
        let mut spots = BlindSpots::default();
        spots.add_span(99, 100);
        spots.add_guess(200);
        let spoilt = [(0, 99), (99, 100), (100, 150), (150, 200), (150, 250), (200, 250), (0, 250)]
            .map(|(start, end)| spots.spoil(start, end));
        assert_eq!(spoilt, [false, true, false, true, false, true, true]);
    }

    #[test]
    fn none_is_forgotten_when_there_are_too_many() {
        let mut spots = BlindSpots::default();
        (1..5000).for_each(|nth| spots.add_guess(10 * nth));
        assert!(
            (1..5000).all(|nth| spots.spoil(10 * nth, 10 * nth + 5) && spots.spoil(10 * nth - 5, 10 * nth))
        );
        assert!(!spots.spoil(49_981, 49_995));
    }
}

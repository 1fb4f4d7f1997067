//! The gaps in one file's time. Each is a silence, or a step of its clock: only packets that another point saw too
//! can tell, so the file is read a little past a gap in which others have traffic.

use std::collections::VecDeque;
use std::mem::take;

use crate::{SECOND_NS, Span};

/// A shorter step does little harm, since packets wait longer than that for the other points.
pub(super) const LEAP_NS: u64 = SECOND_NS;
/// So much of the traffic after a gap is read early, if it begins within so long.
const PEEK_NS: u64 = SECOND_NS / 2;
const LONGEST_PEEK_NS: u64 = 10 * SECOND_NS;
/// Traffic that stops at all points does so within this time.
const EDGE_NS: u64 = 100_000;
const REMEMBERED: usize = 16;

struct Leap {
    gap: Span,
    /// How much of it the clock has turned out to have skipped.
    step_ns: u64,
}

impl Leap {
    fn middle_ns(&self) -> u64 {
        self.gap.start_ns.midpoint(self.gap.end_ns)
    }
}

#[derive(Default)]
pub(super) struct Leaps {
    all: VecDeque<Leap>,
    pub highest_ns: u64,
    /// The time of its latest RoCE packet.
    packet_ns: u64,
    /// The latest gap, until the others are seen to have had traffic in it.
    unchallenged: Option<Span>,
    /// The gap that is being read past, and how far.
    peek: Option<(Span, u64)>,
    /// A bit for each point with which no packet from after the latest gap has been matched.
    doubts: u64,
}

impl Leaps {
    /// The file holds this time. A match can say so before the reading does.
    pub fn note_time(&mut self, now_ns: u64) {
        if self.highest_ns > 0 && now_ns.saturating_sub(self.highest_ns) > LEAP_NS {
            if self.all.len() == REMEMBERED {
                self.all.pop_front();
            }
            let gap = Span { start_ns: self.highest_ns, end_ns: now_ns };
            self.all.push_back(Leap { gap, step_ns: 0 });
            (self.unchallenged, self.doubts) = (Some(gap), u64::MAX);
        }
        self.highest_ns = self.highest_ns.max(now_ns);
    }

    pub fn reach(&mut self, now_ns: u64) {
        self.note_time(now_ns);
        if let Some(gap) =
            self.unchallenged.as_mut().filter(|gap| now_ns.saturating_add(LEAP_NS) < gap.end_ns)
        {
            gap.start_ns = gap.start_ns.max(now_ns);
        }
        self.peek = self.peek.filter(|&(_, until_ns)| now_ns < until_ns);
    }

    pub fn note_packet(&mut self, time_ns: u64) {
        self.packet_ns = self.packet_ns.max(time_ns);
        if let Some((gap, until_ns)) = &mut self.peek
            && time_ns >= gap.end_ns
        {
            *until_ns = time_ns.saturating_add(PEEK_NS).min(*until_ns);
        }
    }

    /// The latest gap but for its edges, if it has yet to be read past.
    pub fn unchallenged(&self) -> Option<Span> {
        let Span { start_ns, end_ns } = self.unchallenged.filter(|_| self.peek.is_none())?;
        Some(Span { start_ns: start_ns + EDGE_NS, end_ns: end_ns - LEAP_NS / 4 })
    }

    pub fn may_have_had_traffic(&self, Span { start_ns, end_ns }: Span) -> bool {
        self.packet_ns.min(self.highest_ns) > start_ns
            && !self.all.iter().any(|leap| leap.gap.start_ns <= start_ns && end_ns <= leap.gap.end_ns)
    }

    pub fn challenge(&mut self) {
        self.peek = self.unchallenged.take().map(|gap| (gap, gap.end_ns.saturating_add(LONGEST_PEEK_NS)));
    }

    /// While it is read past a gap, its time stands where that began.
    pub fn held_ns(&self) -> Option<u64> {
        self.peek.map(|(gap, _)| gap.start_ns)
    }

    pub fn is_in_doubt(&self, against: usize) -> bool {
        self.doubts.unbounded_shr(against as u32) & 1 == 1
    }

    pub fn note_match(&mut self, time_ns: u64, with: usize) {
        if self.all.back().is_some_and(|leap| leap.middle_ns() < time_ns) {
            self.doubts &= !1_u64.unbounded_shl(with as u32);
        }
    }

    /// A packet was stamped so much later than expected, which a gap before it may explain. Gives how much further
    /// ahead that makes the clock now.
    pub fn take_for_step(&mut self, time_ns: u64, late_ns: u64) -> u64 {
        let explains = |leap: &&mut Leap| {
            let length_ns = leap.gap.end_ns - leap.gap.start_ns;
            leap.step_ns == 0
                && leap.middle_ns() < time_ns
                && late_ns <= length_ns.saturating_add(LEAP_NS / 2)
        };
        let Some(leap) = self.all.iter_mut().rev().find(explains) else { return 0 };
        leap.step_ns = late_ns;
        (self.unchallenged, self.peek) = (None, None);
        // The same step may have been put down to a later gap.
        let is_same =
            |leap: &&mut Leap| time_ns < leap.middle_ns() && leap.step_ns.abs_diff(late_ns) < LEAP_NS / 2;
        late_ns.saturating_sub(self.all.iter_mut().find(is_same).map_or(0, |leap| take(&mut leap.step_ns)))
    }

    /// When the clock stepped, and how far.
    pub fn steps(&self) -> impl Iterator<Item = (u64, u64)> {
        self.all.iter().filter(|leap| leap.step_ns > 0).map(|leap| (leap.middle_ns(), leap.step_ns))
    }

    /// What the clock would have said then, had it already taken all its steps.
    pub fn after_steps(&self, time_ns: u64) -> u64 {
        self.steps()
            .filter(|&(at_ns, _)| time_ns < at_ns)
            .fold(time_ns, |ns, (_, by_ns)| ns.saturating_add(by_ns))
    }

    /// The reverse.
    pub fn as_stamped(&self, time_ns: u64) -> u64 {
        self.all.iter().rev().fold(time_ns, |time_ns, leap| {
            let is_before = time_ns < leap.middle_ns().saturating_add(leap.step_ns / 2);
            time_ns.saturating_sub(if is_before { leap.step_ns } else { 0 })
        })
    }
}

//! Cuts a file's time at the edges of its charts' steps and of the selected period, so that packets, which are
//! counted in bulk, each fall on the right side.

use rocetap_counters::Counters;
use rocetap_track::{PacketCounts, Tally, Traffic};

use crate::over_time::Timeline;
use crate::{Config, Span};

/// Where host pairs are itemised, each mark visits them all. Steps grow to keep the visits to about so many.
const MOST_VISITS: u64 = 1 << 23;
const FEWEST_STEPS: u64 = 32;

pub(super) struct Marks {
    has_grid: bool,
    bounds: [u64; 2],
    first_ns: Option<u64>,
    /// From the first packet after the latest mark, up to the next mark.
    stretch: Option<Span>,
    pub grid_shift: u32,
    /// By pair number: the part of its next [`Traffic`] that has been itemised, and the peak of that part.
    itemised: Vec<(PacketCounts, u32)>,
}

impl Marks {
    pub fn new(config: &Config, point: usize) -> Self {
        let period = config.selection.as_ref().map(|selection| &selection.periods[point]);
        Self {
            has_grid: config.has_timeline,
            bounds: period.map_or([u64::MAX; 2], |period| [period.start, period.end]),
            first_ns: None,
            stretch: None,
            grid_shift: Timeline::LEAST_SHIFT,
            itemised: Vec::new(),
        }
    }

    /// Begins a stretch, and gives its end.
    pub fn pass(&mut self, time_ns: u64, itemised_pairs: usize) -> u64 {
        let steps = (MOST_VISITS / itemised_pairs.max(1) as u64).clamp(FEWEST_STEPS, Timeline::MOST_STEPS);
        let elapsed_ns = time_ns.saturating_sub(*self.first_ns.get_or_insert(time_ns));
        self.grid_shift = self.grid_shift.max((elapsed_ns / steps).max(1).ilog2());
        let on_grid = self.has_grid.then(|| (time_ns | ((1 << self.grid_shift) - 1)).saturating_add(1));
        let next_ns =
            self.bounds.into_iter().chain(on_grid).filter(|&at_ns| at_ns > time_ns).min().unwrap_or(u64::MAX);
        self.stretch = Some(Span { start_ns: time_ns, end_ns: next_ns - 1 });
        next_ns
    }

    /// The part of the present stretch that something with this span lies in.
    pub fn confine(&self, (start_ns, end_ns): (u64, u64)) -> Span {
        let stretch = self.stretch.unwrap_or(Span { start_ns, end_ns });
        let confined = |time_ns: u64| time_ns.min(stretch.end_ns).max(stretch.start_ns);
        Span { start_ns: confined(start_ns), end_ns: confined(end_ns) }
    }

    /// Only RoCE packets bring a mark, so other frames alone go by their own time.
    pub fn time_of(&self, tally: &Tally, now_ns: u64) -> Span {
        match tally.span_ns {
            Some((start_ns, end_ns)) if tally.packets == PacketCounts::default() => Span { start_ns, end_ns },
            span_ns => self.confine(span_ns.unwrap_or((now_ns, now_ns))),
        }
    }

    /// The part of a pair's traffic that is not itemised yet, if there is any.
    pub fn itemise(&mut self, traffic: &Traffic) -> Option<Traffic> {
        let number = traffic.pair_number as usize;
        if number >= self.itemised.len() {
            self.itemised.resize(number + 1, Default::default());
        }
        let (counts, peak) = &mut self.itemised[number];
        *peak = (*peak).max(traffic.peak_bytes_per_ms);
        let more = traffic.counts.since(std::mem::replace(counts, traffic.counts));
        (more != PacketCounts::default()).then_some(Traffic { counts: more, ..*traffic })
    }

    /// Its traffic has been itemised, and is now reported. Gives it back with its peak.
    pub fn settle(&mut self, traffic: &Traffic) -> Traffic {
        let (_, peak_bytes_per_ms) = std::mem::take(&mut self.itemised[traffic.pair_number as usize]);
        Traffic { peak_bytes_per_ms, ..*traffic }
    }
}

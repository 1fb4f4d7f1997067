//! PSN against time for one QP: all that is kept, and its latest fault from close by.

use std::ops::Range;

use rocetap_stats::{TraceEntry, TraceKind};
use serde::Serialize;

const PSN_BITS: u32 = 24;
/// Entries to either side of a fault.
const CLOSE_UP: usize = 60;
/// A silence this many times longer than the close-up so far ends it: one burst fills the picture.
const SILENCE: u64 = 50;
const MIN_CLOSE_UP_NS: u64 = 20_000;

#[derive(Serialize)]
pub(crate) struct Trace {
    start_ns: u64,
    /// Each with its time since the start, and a PSN that does not wrap.
    dots: Vec<(u64, i64, TraceKind)>,
    /// Those around the latest fault, unless that is all of them.
    fault: Option<Range<usize>>,
}

fn is_fault(entry: &TraceEntry) -> bool {
    matches!(entry.kind, TraceKind::Nak | TraceKind::Timeout)
}

impl Trace {
    /// `entries` are in order of time.
    pub fn new(entries: &[TraceEntry]) -> Option<Self> {
        let start_ns = entries.first()?.time_ns;
        let dots = entries
            .iter()
            .zip(unwrapped(entries))
            .map(|(entry, psn)| (entry.time_ns - start_ns, psn, entry.kind));
        let fault = entries.iter().rposition(is_fault).map(|fault| around(entries, fault));
        Some(Self { start_ns, dots: dots.collect(), fault: fault.filter(|near| near.len() < entries.len()) })
    }

    pub fn shows_a_fault(entries: &[TraceEntry]) -> bool {
        entries.iter().any(is_fault)
    }
}

fn around(entries: &[TraceEntry], fault: usize) -> Range<usize> {
    let reach = |neighbours: &mut dyn Iterator<Item = &TraceEntry>| {
        let distances = neighbours.take(CLOSE_UP).map(|entry| entry.time_ns.abs_diff(entries[fault].time_ns));
        let mut reached_ns: Option<u64> = None;
        distances
            .take_while(|&ns| {
                let so_far = reached_ns.replace(ns);
                so_far.is_none_or(|so_far| ns / SILENCE <= so_far.max(MIN_CLOSE_UP_NS))
            })
            .count()
    };
    fault - reach(&mut entries[..fault].iter().rev())..fault + 1 + reach(&mut entries[fault + 1..].iter())
}

/// PSNs that go on counting where the 24 bits wrap.
fn unwrapped(entries: &[TraceEntry]) -> impl Iterator<Item = i64> {
    entries.iter().scan(None, |last: &mut Option<i64>, entry| {
        let psn = i64::from(entry.psn);
        let step = |last: i64| last + ((psn - last) << (64 - PSN_BITS) >> (64 - PSN_BITS));
        Some(*last.insert(last.map_or(psn, step)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(time_ns: u64, psn: u32) -> TraceEntry {
        TraceEntry { time_ns, psn, kind: TraceKind::Data }
    }

    #[test]
    fn a_retry_across_the_wrap_is_a_small_step() {
        let entries = [0xff_fffe, 0xff_ffff, 0, 1, 0xff_ffff].map(|psn| data(0, psn));
        assert_eq!(Vec::from_iter(unwrapped(&entries).map(|psn| psn - 0xff_fffe)), [0, 1, 2, 3, 1]);
    }

    #[test]
    fn the_close_up_holds_the_burst_of_the_fault_alone() {
        let times = [0, 1_000, 100_000_000, 100_001_000, 100_002_000, 100_003_000, 200_000_000];
        let entries = times.map(|time_ns| data(time_ns, 0));
        assert_eq!(around(&entries, 4), 2..6);
    }
}

//! PSN against time for one QP: all that is kept, and its latest fault from close by.

use rocetap_stats::{TraceEntry, TraceKind};
use serde::Serialize;

use super::plot::{Axis, Chart, Ink, Layer, Plot, Shape, Spot, extent, time, whole};

const PSN_BITS: u32 = 24;
/// Entries to either side of a fault.
const CLOSE_UP: usize = 60;
/// A silence this many times longer than the close-up so far ends it: one burst fills the picture.
const SILENCE: u64 = 50;
const MIN_CLOSE_UP_NS: u64 = 20_000;

/// Later ones are drawn on top.
const LOOKS: [(TraceKind, Shape, Ink); 6] = [
    (TraceKind::Ack, Shape::Dots(2), Ink::Quiet),
    (TraceKind::Data, Shape::Dots(2), Ink::Main),
    (TraceKind::Late, Shape::Dots(3), Ink::Late),
    (TraceKind::Retransmission, Shape::Dots(3), Ink::Tail),
    (TraceKind::Timeout, Shape::Triangles, Ink::Strong),
    (TraceKind::Nak, Shape::Crosses, Ink::Bad),
];

#[derive(Serialize)]
pub(crate) struct Trace {
    all: Option<Stretch>,
    fault: Option<Stretch>,
}

#[derive(Serialize)]
struct Stretch {
    start_ns: u64,
    /// How many entries there are of each kind.
    entries: Vec<(TraceKind, usize)>,
    chart: Chart,
}

impl Trace {
    /// `entries` are in order of time.
    pub fn new(entries: &[TraceEntry]) -> Self {
        let fault =
            entries.iter().rposition(|entry| matches!(entry.kind, TraceKind::Nak | TraceKind::Timeout));
        let close_up = fault.map(|fault| around(entries, fault)).filter(|near| near.len() < entries.len());
        Self { all: Stretch::new(entries), fault: close_up.and_then(Stretch::new) }
    }
}

fn around(entries: &[TraceEntry], fault: usize) -> &[TraceEntry] {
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
    &entries
        [fault - reach(&mut entries[..fault].iter().rev())..=fault + reach(&mut entries[fault + 1..].iter())]
}

/// PSNs that go on counting where the 24 bits wrap.
fn unwrapped(entries: &[TraceEntry]) -> impl Iterator<Item = i64> {
    entries.iter().scan(None, |last: &mut Option<i64>, entry| {
        let psn = i64::from(entry.psn);
        let step = |last: i64| last + ((psn - last) << (64 - PSN_BITS) >> (64 - PSN_BITS));
        Some(*last.insert(last.map_or(psn, step)))
    })
}

impl Stretch {
    fn new(entries: &[TraceEntry]) -> Option<Self> {
        let start_ns = entries.first()?.time_ns;
        let place =
            |(entry, psn): (&TraceEntry, i64)| (entry.time_ns.saturating_sub(start_ns) as f64, psn as f64);
        let spots: Vec<Spot> = entries.iter().zip(unwrapped(entries)).map(place).collect();
        let layers = LOOKS.map(|(kind, shape, ink)| {
            let of_kind = entries.iter().zip(&spots).filter(|(entry, _)| entry.kind == kind);
            Layer(shape, ink, of_kind.map(|(_, &spot)| Some(spot)).collect())
        });
        let padded = |values: &mut dyn Iterator<Item = f64>, least: f64| {
            let span = extent(values);
            let margin = ((span.end - span.start) * 0.03).max(least);
            span.start - margin..span.end + margin
        };
        let x = Axis {
            range: padded(&mut spots.iter().map(|spot| spot.0), 10.0),
            ticks: 8,
            label: Box::new(time),
        };
        let y = Axis {
            range: padded(&mut spots.iter().map(|spot| spot.1), 1.0),
            ticks: 6,
            label: whole(|psn| (psn as i64).rem_euclid(1 << PSN_BITS).to_string()),
        };
        let chart = Plot { size: (520, 270), x: &x, y, stops: &[] }.draw(&layers)?;
        let entries = LOOKS.iter().zip(&layers).map(|(look, layer)| (look.0, layer.2.len())).collect();
        Some(Self { start_ns, entries, chart })
    }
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
        assert_eq!(around(&entries, 4), &entries[2..6]);
    }
}

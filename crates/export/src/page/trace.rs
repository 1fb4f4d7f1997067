//! PSN against time for one QP: all that is kept, and its latest fault from close by.

use rocetap_stats::{Mark, MarkKind};
use serde::Serialize;

use super::plot::{Axis, Chart, Ink, Layer, Plot, Shape, Spot, extent, time, whole};

const PSN_BITS: u32 = 24;
/// Marks to either side of a fault.
const CLOSE_UP: usize = 60;
/// A silence this many times longer than the close-up so far ends it: one burst fills the picture.
const SILENCE: u64 = 50;
const MIN_CLOSE_UP_NS: u64 = 20_000;

/// Later ones are drawn on top.
const LOOKS: [(MarkKind, Shape, Ink); 6] = [
    (MarkKind::Ack, Shape::Dots(2), Ink::Quiet),
    (MarkKind::Data, Shape::Dots(2), Ink::Main),
    (MarkKind::Late, Shape::Dots(3), Ink::Late),
    (MarkKind::Retransmission, Shape::Dots(3), Ink::Tail),
    (MarkKind::Timeout, Shape::Triangles, Ink::Strong),
    (MarkKind::Nak, Shape::Crosses, Ink::Bad),
];

#[derive(Serialize)]
pub(crate) struct Trace {
    all: Option<Stretch>,
    fault: Option<Stretch>,
}

#[derive(Serialize)]
struct Stretch {
    start_ns: u64,
    /// How many marks there are of each kind.
    marks: Vec<(MarkKind, usize)>,
    chart: Chart,
}

impl Trace {
    /// `marks` are in order of time.
    pub fn new(marks: &[Mark]) -> Self {
        let fault = marks.iter().rposition(|mark| matches!(mark.kind, MarkKind::Nak | MarkKind::Timeout));
        let close_up = fault.map(|fault| around(marks, fault)).filter(|near| near.len() < marks.len());
        Self { all: Stretch::new(marks), fault: close_up.and_then(Stretch::new) }
    }
}

fn around(marks: &[Mark], fault: usize) -> &[Mark] {
    let reach = |neighbours: &mut dyn Iterator<Item = &Mark>| {
        let distances = neighbours.take(CLOSE_UP).map(|mark| mark.time_ns.abs_diff(marks[fault].time_ns));
        let mut reached_ns: Option<u64> = None;
        distances
            .take_while(|&ns| {
                let so_far = reached_ns.replace(ns);
                so_far.is_none_or(|so_far| ns / SILENCE <= so_far.max(MIN_CLOSE_UP_NS))
            })
            .count()
    };
    &marks[fault - reach(&mut marks[..fault].iter().rev())..=fault + reach(&mut marks[fault + 1..].iter())]
}

/// PSNs that go on counting where the 24 bits wrap.
fn unwrapped(marks: &[Mark]) -> impl Iterator<Item = i64> {
    marks.iter().scan(None, |last: &mut Option<i64>, mark| {
        let psn = i64::from(mark.psn);
        let step = |last: i64| last + ((psn - last) << (64 - PSN_BITS) >> (64 - PSN_BITS));
        Some(*last.insert(last.map_or(psn, step)))
    })
}

impl Stretch {
    fn new(marks: &[Mark]) -> Option<Self> {
        let start_ns = marks.first()?.time_ns;
        let place = |(mark, psn): (&Mark, i64)| (mark.time_ns.saturating_sub(start_ns) as f64, psn as f64);
        let spots: Vec<Spot> = marks.iter().zip(unwrapped(marks)).map(place).collect();
        let layers = LOOKS.map(|(kind, shape, ink)| {
            let of_kind = marks.iter().zip(&spots).filter(|(mark, _)| mark.kind == kind);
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
        let marks = LOOKS.iter().zip(&layers).map(|(look, layer)| (look.0, layer.2.len())).collect();
        Some(Self { start_ns, marks, chart })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data(time_ns: u64, psn: u32) -> Mark {
        Mark { time_ns, psn, kind: MarkKind::Data }
    }

    #[test]
    fn going_back_across_the_wrap_is_a_small_step() {
        let marks = [0xff_fffe, 0xff_ffff, 0, 1, 0xff_ffff].map(|psn| data(0, psn));
        assert_eq!(Vec::from_iter(unwrapped(&marks).map(|psn| psn - 0xff_fffe)), [0, 1, 2, 3, 1]);
    }

    #[test]
    fn the_close_up_holds_the_burst_of_the_fault_alone() {
        let times = [0, 1_000, 100_000_000, 100_001_000, 100_002_000, 100_003_000, 200_000_000];
        let marks = times.map(|time_ns| data(time_ns, 0));
        assert_eq!(around(&marks, 4), &marks[2..6]);
    }
}

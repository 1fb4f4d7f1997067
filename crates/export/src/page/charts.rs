//! A point over time, and FCT by message size.

use rocetap_stats::units::{BINARY_BYTES, RATE};
use rocetap_stats::{History, HistoryStep, SizeRow};
use serde::Serialize;

use super::plot::{Axis, Chart, Ink, Layer, Plot, Shape, Spot, extent, time, whole};

const MINUTE_NS: f64 = 60e9;

#[derive(Serialize)]
pub(super) struct Timelines {
    goodput: Option<Chart>,
    fct: Option<Chart>,
    fet: Option<Chart>,
    fnr: Option<Chart>,
}

impl Timelines {
    /// Live, time counts back from the present. In a file it counts from the first frame.
    pub fn new(history: &History, present_ns: Option<u64>, start_ns: Option<u64>) -> Self {
        let origin_ns = i128::from(present_ns.or(start_ns).unwrap_or(0));
        let middle = |step: &HistoryStep| {
            let ns = (i128::from(step.start_ns) + i128::from(history.step_ns / 2) - origin_ns) as f64;
            if present_ns.is_some() { ns } else { ns.max(0.0) }
        };
        let times: Vec<_> = history.steps.iter().map(middle).collect();
        let span = extent(times.iter().copied());
        let span = match present_ns {
            Some(_) => span.start.min(-MINUTE_NS / 2.0)..0.0,
            None => 0.0..span.end.max(history.step_ns as f64),
        };
        let (unit_ns, label): (_, fn(f64) -> String) = match span.end - span.start > 3.0 * MINUTE_NS {
            true => (MINUTE_NS, |minutes| {
                if minutes.abs() < 1e-9 {
                    "0".to_owned()
                } else {
                    format!("{} min", (minutes * 1e3).round() / 1e3)
                }
            }),
            false => (1.0, time),
        };
        let is_live = present_ns.is_some();
        let x = Axis {
            range: span.start / unit_ns..span.end / unit_ns,
            ticks: 5,
            label: Box::new(move |at| if is_live && at.abs() < 1e-3 { "now".to_owned() } else { label(at) }),
        };
        let stops: Vec<_> = times.iter().map(|ns| ns / unit_ns).collect();
        let series = |value: fn(&HistoryStep) -> Option<f64>| -> Vec<Option<Spot>> {
            stops.iter().zip(&history.steps).map(|(&at, step)| Some((at, value(step)?))).collect()
        };
        let draw = |y, layers: &[Layer]| Plot { size: (330, 160), x: &x, y, stops: &stops }.draw(layers);

        let goodput = [Layer(Shape::Area, Ink::Main, series(|step| Some(step.goodput_bps as f64)))];
        let fct = [
            Layer(Shape::Line, Ink::Tail, series(|step| step.fct_p99_ns.map(log))),
            Layer(Shape::Line, Ink::Main, series(|step| step.fct_p50_ns.map(log))),
        ];
        let fet = [
            Layer(Shape::Line, Ink::Tail, series(|step| step.fet_p1_bps.map(|bps| bps as f64))),
            Layer(Shape::Line, Ink::Main, series(|step| step.fet_p50_bps.map(|bps| bps as f64))),
        ];
        let has_naks = history.steps.iter().any(|step| step.naks > 0);
        let fnr = [Layer(Shape::Area, if has_naks { Ink::Bad } else { Ink::Main }, series(|step| step.fnr))];
        Self {
            goodput: draw(Axis::linear(heights(&goodput), 1e9, rate), &goodput),
            fct: draw(Axis::decades(heights(&fct), time), &fct),
            fet: draw(Axis::linear(heights(&fet), 1e9, rate), &fet),
            fnr: draw(
                Axis::linear(heights(&fnr), 0.01, |ratio| ((ratio * 1e9).round() / 1e9).to_string()),
                &fnr,
            ),
        }
    }
}

pub(super) fn sizes(rows: &[SizeRow]) -> Option<Chart> {
    let stops: Vec<_> = rows.iter().map(|row| (row.max_bytes as f64).log2()).collect();
    let series = |ink, value: fn(&SizeRow) -> Option<u64>| {
        let spots: Vec<_> = stops.iter().zip(rows).map(|(&at, row)| Some((at, log(value(row)?)))).collect();
        [Layer(Shape::Line, ink, spots.clone()), Layer(Shape::Dots(3), ink, spots)]
    };
    let both = [series(Ink::Tail, |row| row.fct.p99_ns), series(Ink::Main, |row| row.fct.p50_ns)];
    let layers = both.as_flattened();
    let span = extent(stops.iter().copied());
    let x = Axis {
        range: span.start - 0.5..span.end + 0.5,
        ticks: 7,
        label: whole(|power| BINARY_BYTES.tick(power.exp2())),
    };
    Plot { size: (480, 210), x: &x, y: Axis::decades(heights(layers), time), stops: &stops }.draw(layers)
}

fn heights(layers: &[Layer]) -> impl Iterator<Item = f64> {
    layers.iter().flat_map(|layer| &layer.2).flatten().map(|&(_, height)| height)
}

fn log(ns: u64) -> f64 {
    (ns.max(1) as f64).log10()
}

fn rate(bps: f64) -> String {
    RATE.tick(bps)
}

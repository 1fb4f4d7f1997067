//! Axes, lines and symbols, drawn as SVG by plotters.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;
use rocetap_stats::units::TIME;
use serde::Serialize;

pub(super) type Spot = (f64, f64);

/// A colour's part in a chart. It is drawn as `#00000N`, which style.css maps to the theme's colour.
#[derive(Clone, Copy)]
pub(super) enum Ink {
    Text = 1,
    Grid,
    Main,
    Tail,
    Bad,
    Quiet,
    Late,
    Strong,
}

impl Ink {
    fn color(self) -> RGBColor {
        RGBColor(0, 0, self as u8)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Line,
    /// A line that is filled down to zero.
    Area,
    Dots(u32),
    Crosses,
    Triangles,
}

/// A line breaks at each `None`.
pub(super) struct Layer(pub Shape, pub Ink, pub Vec<Option<Spot>>);

pub(super) struct Axis {
    pub range: Range<f64>,
    pub ticks: usize,
    pub label: Box<dyn Fn(f64) -> String>,
}

impl Axis {
    /// From zero to a little over the largest value, or to `empty` if that is zero.
    pub fn linear(values: impl Iterator<Item = f64>, empty: f64, label: fn(f64) -> String) -> Self {
        let top = values.fold(0.0, f64::max) * 1.15;
        Self { range: 0.0..if top > 0.0 { top } else { empty }, ticks: 5, label: Box::new(label) }
    }

    /// Whole decades around values that are given as their logarithms.
    pub fn decades(logs: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let Range { start, end } = extent(logs);
        let (start, end) = (start.floor(), end.floor() + 1.0);
        Self {
            range: start..end,
            ticks: ((end - start) as usize + 1).min(7),
            label: whole(move |log| label(10f64.powf(log))),
        }
    }
}

/// Labels only the ticks at whole numbers.
pub(super) fn whole(label: impl Fn(f64) -> String + 'static) -> Box<dyn Fn(f64) -> String> {
    Box::new(move |at| if (at - at.round()).abs() < 1e-6 { label(at.round()) } else { String::new() })
}

pub(super) fn extent(values: impl Iterator<Item = f64>) -> Range<f64> {
    let bounds = values.map(|value| value..value);
    bounds.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end)).unwrap_or(0.0..0.0)
}

pub(super) fn time(ns: f64) -> String {
    TIME.tick(ns)
}

#[derive(Serialize)]
pub(super) struct Chart {
    svg: String,
    /// Where each of the values that a reader can point at lies, in the SVG's own units from the left.
    stops: Vec<i32>,
}

pub(super) struct Plot<'a> {
    pub size: (u32, u32),
    pub x: &'a Axis,
    pub y: Axis,
    pub stops: &'a [f64],
}

impl Plot<'_> {
    /// `None` if there is nothing to draw.
    pub fn draw(&self, layers: &[Layer]) -> Option<Chart> {
        layers.iter().flat_map(|layer| &layer.2).flatten().next()?;
        let mut svg = String::new();
        let drawn = self.draw_into(&mut svg, layers);
        let stops = drawn.inspect_err(|error| tracing::warn!("a chart is left out: {error}")).ok()?;
        Some(Chart { svg, stops })
    }

    fn draw_into(&self, svg: &mut String, layers: &[Layer]) -> Result<Vec<i32>, Box<dyn Error>> {
        let Self { size, x, y, stops } = self;
        let area = SVGBackend::with_string(svg, *size).into_drawing_area();
        let mut chart = (ChartBuilder::on(&area).margin_top(8).margin_right(18))
            .x_label_area_size(22)
            .y_label_area_size(62)
            .build_cartesian_2d(x.range.clone(), y.range.clone())?;
        (chart.configure_mesh().disable_x_mesh().max_light_lines(0))
            .bold_line_style(Ink::Grid.color())
            .axis_style(Ink::Grid.color())
            .label_style(("sans-serif", 14).into_font().color(&Ink::Text.color()))
            .set_all_tick_mark_size(3)
            .x_labels(x.ticks)
            .y_labels(y.ticks)
            .x_label_formatter(&|at| (x.label)(*at))
            .y_label_formatter(&|at| (y.label)(*at))
            .draw()?;

        let plot = chart.plotting_area();
        for Layer(shape, ink, spots) in layers {
            let (stroke, fill) = (ink.color().stroke_width(2), ink.color().filled());
            for run in spots.split(Option::is_none) {
                let mut run: Vec<Spot> = run.iter().flatten().copied().collect();
                // A trace has many packets to a pixel.
                run.dedup_by_key(|spot| plot.map_coordinate(spot));
                let mut each = run.iter().copied();
                match (shape, &run[..]) {
                    (Shape::Dots(radius), _) => {
                        each.try_for_each(|at| plot.draw(&Circle::new(at, *radius, fill)))
                    }
                    (Shape::Crosses, _) => each.try_for_each(|at| plot.draw(&Cross::new(at, 4, stroke))),
                    (Shape::Triangles, _) => {
                        each.try_for_each(|at| plot.draw(&TriangleMarker::new(at, 6, fill)))
                    }
                    (_, []) => Ok(()),
                    (_, [alone]) => plot.draw(&Circle::new(*alone, 2, fill)),
                    (Shape::Line, _) => plot.draw(&PathElement::new(run, stroke)),
                    (Shape::Area, [first, .., last]) => {
                        let outline: Vec<_> = each.chain([(last.0, 0.0), (first.0, 0.0)]).collect();
                        plot.draw(&Polygon::new(outline, ink.color().mix(0.14)))?;
                        plot.draw(&PathElement::new(run, stroke))
                    }
                }?;
            }
        }
        area.present()?;
        Ok(stops.iter().map(|&at| plot.map_coordinate(&(at, y.range.start)).0).collect())
    }
}

//! Numbers as a person reads them. The text report, the findings, the charts and the page's script all
//! scale by the [`Scale`]s here.

use serde::Serialize;

/// Stands for a value that is absent.
pub const ABSENT: &str = "-";

pub const TIME: Scale = Scale { base: 1e3, units: &["ns", "µs", "ms", "s"] };
pub const BYTES: Scale = Scale { base: 1e3, units: &["B", "kB", "MB", "GB", "TB", "PB"] };
pub const BINARY_BYTES: Scale = Scale { base: 1024.0, units: &["B", "KiB", "MiB", "GiB"] };
pub const RATE: Scale = Scale { base: 1e3, units: &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"] };

/// Units that each hold `base` of the one before.
#[derive(Clone, Copy)]
pub struct Scale {
    base: f64,
    units: &'static [&'static str],
}

/// How to write the values from `from` up to the next range, with three digits.
#[derive(Clone, Copy, Serialize)]
pub struct Range {
    from: f64,
    divisor: f64,
    decimals: usize,
    unit: &'static str,
}

impl Scale {
    /// In rising order. Each starts where the one before would round up to a fourth digit.
    pub fn ranges(self) -> impl Iterator<Item = Range> {
        let larger = (1..).zip(&self.units[1..]).flat_map(move |(power, &unit)| {
            let divisor = self.base.powi(power);
            let starts =
                [(999.5 * divisor / self.base, 2), (9995.0 * divisor / 1e3, 1), (9995.0 * divisor / 1e2, 0)];
            starts.map(|(from, decimals)| Range { from, divisor, decimals, unit })
        });
        std::iter::once(self.smallest()).chain(larger)
    }

    /// As short as a chart's tick allows: `20 µs`, `1.5 ms`.
    pub fn tick(self, value: f64) -> String {
        if value.abs() < 1e-9 {
            return "0".to_owned();
        }
        let Range { divisor, unit, .. } = self.range_of(value.abs());
        format!("{} {unit}", (value / divisor * 1e3).round() / 1e3)
    }

    fn three_digits(self, value: Option<u64>) -> String {
        let Some(value) = value else { return ABSENT.to_owned() };
        let Range { divisor, decimals, unit, .. } = self.range_of(value as f64);
        format!("{:.decimals$} {unit}", value as f64 / divisor)
    }

    fn range_of(self, value: f64) -> Range {
        self.ranges().take_while(|range| range.from <= value).last().unwrap_or(self.smallest())
    }

    fn smallest(self) -> Range {
        Range { from: 0.0, divisor: 1.0, decimals: 0, unit: self.units[0] }
    }
}

pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

pub fn time(ns: Option<u64>) -> String {
    TIME.three_digits(ns)
}

pub fn bytes(bytes: u64) -> String {
    BYTES.three_digits(Some(bytes))
}

pub fn rate(bps: Option<u64>) -> String {
    RATE.three_digits(bps)
}

/// Two digits, however small: a rare NAK must not read as none.
pub fn ratio(value: Option<f64>) -> String {
    match value {
        None => ABSENT.to_owned(),
        Some(0.0) => "0".to_owned(),
        Some(value) => format!("{value:.*}", (1.0 - value.log10().floor()).max(1.0) as usize),
    }
}

/// Rounded down, so that only all of it reads as 100%.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4).floor() / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_short_and_exact() {
        let ticks = [0.0, 10f64.powf(3.0), 1.5e6, -2e4, 7.2e12].map(|ns| TIME.tick(ns));
        assert_eq!(ticks, ["0", "1 µs", "1.5 ms", "-20 µs", "7200 s"]);
        assert_eq!(
            [512.0, 1024.0, 1048576.0].map(|size| BINARY_BYTES.tick(size)),
            ["512 B", "1 KiB", "1 MiB"]
        );
    }

    #[test]
    fn rounding_never_misleads() {
        let times =
            [0, 999, 1000, 9_995, 9_996, 999_499, 999_500, 7_200_000_000_000].map(|ns| time(Some(ns)));
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "10.0 µs", "999 µs", "1.00 ms", "7200 s"]);
        assert_eq!([count(999), count(1_002_030)], ["999", "1,002,030"]);
        assert_eq!([ratio(Some(0.0)), ratio(Some(0.19))], ["0", "0.19"]);
        assert_eq!([ratio(Some(1.2e-6)), ratio(Some(12.34))], ["0.0000012", "12.3"]);
        assert_eq!([percent(1.0), percent(0.999_999)], ["100%", "99.99%"]);
    }
}

//! Numbers as a person reads them.

/// Stands for a value that is absent.
pub const ABSENT: &str = "-";

pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

pub fn time(ns: Option<u64>) -> String {
    scaled(ns, &["ns", "µs", "ms", "s"])
}

pub fn bytes(bytes: u64) -> String {
    scaled(Some(bytes), &["B", "kB", "MB", "GB", "TB", "PB"])
}

pub fn rate(bps: Option<u64>) -> String {
    scaled(bps, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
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

/// Three digits, in steps of a thousand.
fn scaled(value: Option<u64>, units: &[&str]) -> String {
    let Some(value) = value else { return ABSENT.to_owned() };
    let (mut value, mut step) = (value as f64, 0);
    while value >= 999.5 && step + 1 < units.len() {
        (value, step) = (value / 1000.0, step + 1);
    }
    let decimals = if step == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[step])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_never_misleads() {
        let times = [0, 999, 1000, 9_996, 999_499, 999_500, 7_200_000_000_000].map(|ns| time(Some(ns)));
        assert_eq!(times, ["0 ns", "999 ns", "1.00 µs", "10.0 µs", "999 µs", "1.00 ms", "7200 s"]);
        assert_eq!([count(999), count(1_002_030)], ["999", "1,002,030"]);
        assert_eq!([ratio(Some(0.0)), ratio(Some(0.19))], ["0", "0.19"]);
        assert_eq!([ratio(Some(1.2e-6)), ratio(Some(12.34))], ["0.0000012", "12.3"]);
        assert_eq!([percent(1.0), percent(0.999_999)], ["100%", "99.99%"]);
    }
}

//! Draws one to four of the mirror's faults, each with a value of its own.

use std::ops::Range;

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::MirrorFaults;
use crate::load::Wrapping;

/// The options after these only vary the late copies, change the link, or are for several taps.
const MIXED: usize = 23;

impl MirrorFaults {
    /// A random mix, as `rocetap simulate --mirror` takes it.
    pub fn mix(seed: u64) -> String {
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let count = rng.random_range(1..=4);
        let forms: Vec<_> = Self::OPTIONS[..MIXED].choose_multiple(&mut rng, count).collect();
        let with_value = |&(form, _): &(&str, _)| match form.split_once('=') {
            Some((name, _)) => format!("{name}={}", value(name, &mut rng)),
            None => form.to_owned(),
        };
        forms.into_iter().map(with_value).collect::<Vec<_>>().join(",")
    }
}

fn value(name: &str, rng: &mut Pcg64Mcg) -> String {
    let sign = if rng.random() { "-" } else { "" };
    // Each order of magnitude is as likely as the next.
    let mut within = |range: Range<f64>| rng.random_range(range.start.ln()..range.end.ln()).exp();
    match name {
        "late-copies" => format!("{:.0}us", within(1.0..1e3)),
        "marked-copies" => format!("{:.1}%", within(0.1..3.0)),
        "batches" => format!("{:.0}us", within(10.0..1e6)),
        "skew" => format!("{sign}{:.0}us", within(1.0..5e4)),
        "coarse" => format!("{}us", 10_u64.pow(within(1.0..15.0).log2() as u32)),
        "clock-step" => format!("{sign}{:.0}ms", within(1.0..1e5)),
        "bad-timestamp" if within(1.0..4.0) < 2.0 => "0s".into(),
        "bad-timestamp" => format!("{sign}{:.0}ms", within(1.0..1e9)),
        "drops" => format!("{:.1}%", within(0.1..30.0)),
        "sampling" | "every" => format!("{:.0}", within(2.0..1024.0)),
        "lag" | "replies-elsewhere" => format!("{:.0}%", within(25.0..100.0)),
        "wrapping" => Wrapping::NAMED.choose(rng).unwrap().0.into(),
        "bad-psn" => format!("{sign}{:.0}", within(1.0..8e6)),
        "zeros" => format!("{:.0}", within(1.0..1e5)),
        _ => panic!("no values are known for {name}"),
    }
}

//! The few I/Os that take many times longer than the rest, and in which part.

use std::collections::BTreeMap;

use rocetap_stats::{IoStall, IoStalls, Part};

use crate::Thresholds;

const MIN_STALLS: u64 = 5;
/// So many I/Os are judged together, if a window has fewer.
const ENOUGH_IOS: u64 = 1000;
/// Sound drives hold up a read now and then, behind a write or garbage collection.
const STORAGE_ALLOWANCE: f64 = 2.0;

/// Of one pair and class.
#[derive(Default)]
pub(super) struct Tail {
    ios: u64,
    stalls: BTreeMap<(Part, u8), IoStalls>,
}

/// The I/Os that stalled in one part.
pub(super) struct Stalled {
    pub part: Part,
    pub stalls: IoStalls,
    pub share: f64,
}

impl Tail {
    pub fn add(&mut self, key: &IoStall, stalls: &IoStalls) {
        self.stalls.entry((key.part, key.log2)).or_default().add(stalls);
    }

    /// Ends a window with so many I/Os, of which most took about `usual_ns` in each part.
    pub fn judge(&mut self, ios: u64, usual_ns: [f64; 3], thresholds: &Thresholds) -> Option<Stalled> {
        self.ios += ios;
        // From one point, a delay in the network also lengthens what looks like the target's or the host's time.
        let found = [Part::Network, Part::Storage, Part::Compute].into_iter().find_map(|part| {
            let whole_ns: f64 = usual_ns.iter().sum();
            let least_ns = match part {
                Part::Storage => whole_ns * thresholds.tail_factor * STORAGE_ALLOWANCE,
                _ => (usual_ns[part as usize] * thresholds.tail_factor)
                    .max(whole_ns * thresholds.tail_factor / 2.0),
            };
            let mut stalls = IoStalls::default();
            let steps = self.stalls.range((part, 0)..=(part, u8::MAX)).map(|(_, step)| step);
            steps
                .filter(|step| step.sum_ns as f64 >= least_ns * step.seen.count as f64)
                .for_each(|step| stalls.add(step));
            let count = stalls.seen.count;
            // One hiccup holds up all that are in flight, and is no tail.
            let recurs =
                count >= MIN_STALLS && stalls.seen.span.length_ns() / MIN_STALLS >= stalls.sum_ns / count;
            let is_frequent = count as f64 - (count as f64).sqrt() >= thresholds.tail_share * self.ios as f64;
            (recurs && is_frequent).then(|| Stalled {
                part,
                stalls,
                share: count as f64 / self.ios.max(count) as f64,
            })
        });
        if found.is_some() || self.ios >= ENOUGH_IOS {
            *self = Self::default();
        }
        found
    }
}

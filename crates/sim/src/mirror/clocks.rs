//! Wrong timestamps, and frames stored out of order.

use rand::Rng;
use rand::seq::IndexedMutRandom;
use rand_pcg::Pcg64Mcg;

use super::{MirrorFaults, Recorded};

pub(super) fn distort(frames: &mut [Recorded], faults: &MirrorFaults, rng: &mut Pcg64Mcg) {
    let shift = |frame: &mut Recorded, by_ns| frame.time_ns = frame.time_ns.saturating_add_signed(by_ns);
    frames.iter_mut().filter(|frame| frame.inbound).for_each(|frame| shift(frame, faults.skew_ns));
    frames.sort_by_key(|frame| frame.time_ns);
    if let Some(jitter_ns) = faults.jitter_ns {
        let mut latest_ns = 0;
        for frame in frames.iter_mut() {
            latest_ns = frame.time_ns.saturating_add(rng.random_range(0..=jitter_ns)).max(latest_ns);
            frame.time_ns = latest_ns;
        }
    }
    let step_index = rng.random_range(frames.len() / 4..=frames.len() * 3 / 4);
    let step_at_ns = frames.get(step_index).map_or(0, |frame| frame.time_ns);
    if let Some(batch_ns) = faults.batches_ns {
        frames.sort_by_key(|frame| (frame.time_ns / batch_ns, frame.inbound));
    }
    for frame in frames.iter_mut() {
        if frame.time_ns >= step_at_ns {
            shift(frame, faults.clock_step_ns);
        }
        frame.time_ns -= frame.time_ns % faults.tick_ns.unwrap_or(1);
    }
    match (faults.bad_timestamp_ns, frames.choose_mut(rng)) {
        (Some(0), Some(frame)) => frame.time_ns = 0,
        (Some(by_ns), Some(frame)) => shift(frame, by_ns),
        _ => {}
    }
}

//! The wording of warnings about a capture's wrappings, frames and clock.

use std::cmp::Reverse;

use rocetap_track::{MEASURABLE_TICKS, Tally, Unread};

use crate::units;

/// Beside RoCE, a wrapping is named once it holds one frame in this many, and more than a stray few.
const NAMED_ONE_IN: u64 = 100;
const STRAY_FRAMES: u64 = 4;
const MOST_NAMED: usize = 3;

pub(super) fn unread_wrappings(tally: &Tally, any_roce: bool) -> Option<String> {
    let is_real_share = |count: u64| count > STRAY_FRAMES && count >= tally.frames.frames / NAMED_ONE_IN;
    let mut kinds: Vec<_> =
        tally.unread.iter().filter(|&(_, count)| !any_roce || is_real_share(count)).collect();
    kinds.sort_by_key(|&(_, count)| Reverse(count));
    kinds.truncate(MOST_NAMED);
    let remedy = match kinds.first()?.0 {
        Unread::SFlow => {
            "sFlow samples a few packets and keeps no time for them, while measuring needs every packet; \
             use a port mirror, ERSPAN or a tap"
        }
        _ => "any RoCE inside is not measured; have the switch mirror without it, or in ERSPAN",
    };
    let named: Vec<_> = kinds.iter().map(|(kind, count)| format!("{count} frames of {kind}")).collect();
    Some(format!("rocetap cannot read {}: {remedy}", named.join(", ")))
}

pub(super) fn corrupt_frames(tally: &Tally) -> Option<String> {
    let count = Some(tally.frames.corrupt_frames).filter(|&count| count > 0)?;
    Some(format!(
        "{count} frames had a bad CRC or another link error, and were skipped: check the optics and cables of the \
         tapped link and of the capturing port"
    ))
}

pub(super) fn coarse_clock(tally: &Tally) -> Option<String> {
    let tick_ns = tally.tick_ns?;
    let remedy = match tally.frames.infiniband_frames {
        0 => "capture in nanoseconds (tcpdump --time-stamp-precision=nano)",
        _ => "ibdump has no finer ones, so shorter times need a hardware analyser",
    };
    Some(format!(
        "the timestamps are too coarse, with a resolution of {}, so times under {} are left out and the rest are the \
         slowest: {remedy}",
        units::time(Some(tick_ns)),
        units::time(Some(tick_ns.saturating_mul(MEASURABLE_TICKS)))
    ))
}

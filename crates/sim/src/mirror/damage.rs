//! Single frames that arrive wrong.

use rand::seq::IteratorRandom;
use rand_pcg::Pcg64Mcg;

use super::{MirrorFaults, Recorded};
use crate::Kind;

const PSN: std::ops::Range<usize> = 8..12;
const SYNDROME: usize = 12;
const REMOTE_ACCESS_NAK: u8 = 0x62;

pub(super) fn spoil_frames(frames: &mut [Recorded], faults: &MirrorFaults, rng: &mut Pcg64Mcg) {
    let has_psn = |kind| matches!(kind, Kind::Request { .. } | Kind::Response { .. } | Kind::Ack { .. });
    if faults.bad_psn != 0
        && let Some(frame) = pick(frames, has_psn, rng)
        && let Some(word) = frame.transport().get_mut(PSN)
    {
        let psn = u32::from_be_bytes([0, word[1], word[2], word[3]]).wrapping_add_signed(faults.bad_psn);
        word[1..].copy_from_slice(&psn.to_be_bytes()[1..]);
    }
    if faults.bad_crc
        && let Some(frame) = pick(frames, |kind| matches!(kind, Kind::Ack { .. }), rng)
        && let Some(syndrome) = frame.transport().get_mut(SYNDROME)
    {
        *syndrome = REMOTE_ACCESS_NAK;
        frame.bad_crc = true;
    }
}

fn pick<'a>(
    frames: &'a mut [Recorded],
    fits: fn(Kind) -> bool,
    rng: &mut Pcg64Mcg,
) -> Option<&'a mut Recorded> {
    frames.iter_mut().filter(|frame| frame.label.is_some_and(|label| fits(label.kind))).choose(rng)
}

//! The wording of warnings about hops.

use super::WarningKind;
use crate::Hop;

/// A few packets go unverified on any hop that has a mirror with gaps.
const UNVERIFIED_ONE_IN: u64 = 100;

pub(super) fn about(hops: &[Hop]) -> impl Iterator<Item = (WarningKind, String)> {
    let unordered = hops.iter().find(|hop| 2 * hop.counts.unordered_packets > hop.counts.packets).map(|hop| {
        format!(
            "nothing shows whether packets cross {} or {} first, so the direction of that hop is a guess: capture both \
             directions at both points",
            hop.from, hop.to
        )
    });
    let doubtful =
        hops.iter().filter(|hop| UNVERIFIED_ONE_IN * hop.counts.unverified_packets > hop.counts.packets);
    let unverified = doubtful.max_by_key(|hop| hop.counts.unverified_packets).map(|Hop { from, to, counts, .. }| {
        format!(
            "{} packets from {from} were not seen at {to}, and may have been lost or missed by its mirror: check \
             that mirror for drops",
            counts.unverified_packets
        )
    });
    unordered.into_iter().chain(unverified).map(|message| (WarningKind::HopInDoubt, message))
}

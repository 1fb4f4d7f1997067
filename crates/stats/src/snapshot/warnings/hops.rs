//! The wording of warnings about hops.

use super::WarningKind;
use crate::Hop;

/// A few packets go unverified on any hop that has a mirror with gaps.
const UNVERIFIED_ONE_IN: u64 = 100;

pub(super) fn about(hops: &[Hop]) -> impl Iterator<Item = (WarningKind, String)> {
    let is_unordered = |Hop { counts, .. }: &&Hop| {
        let one_in = if counts.unverified_packets > 0 { UNVERIFIED_ONE_IN } else { 2 };
        one_in * counts.unordered_packets > counts.packets
    };
    let worst = hops.iter().rev().filter(is_unordered).max_by_key(|hop| hop.counts.unverified_packets);
    let unordered = worst.map(|Hop { from, to, counts, .. }| {
        let missing = match counts.unverified_packets {
            0 => String::new(),
            packets => format!(", and its loss is not known ({packets} unverified)"),
        };
        format!(
            "nothing shows whether packets cross {from} or {to} first, so the direction of that hop is a \
             guess{missing}: capture both directions at both points, with timestamps that vary by less than the \
             delay between them"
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

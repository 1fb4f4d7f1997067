//! `in_network_congestion`: the congested pairs share no receiver.

use crate::Kind;
use crate::affected::Extent;
use crate::text::pairs_as;

/// The kind, the summary and the advice.
pub(super) fn words(extent: &Extent, counts: &str) -> (Kind, String, &'static str) {
    let (summary, advice) = if extent.pair_count() == 1 {
        (
            format!("This pair meets a full queue, and no other pair in view shares it: {counts}."),
            "Check for a slower link on its path, and for traffic that the tap does not see.",
        )
    } else {
        (
            format!("{} with different receivers meet full queues: {counts}.", pairs_as(extent, "pair")),
            "The bottleneck is between switches. Check the uplinks that these pairs share for ECMP collisions, \
             failed members and oversubscription.",
        )
    };
    (Kind::InNetworkCongestion, summary, advice)
}

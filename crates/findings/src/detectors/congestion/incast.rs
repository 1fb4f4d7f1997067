//! `incast`: several senders fill the queue to one receiver.

use crate::Kind;
use crate::affected::Extent;
use crate::text::pairs_as;

/// The kind, the summary and the advice.
pub(super) fn words(extent: &Extent, counts: &str) -> (Kind, String, &'static str) {
    (
        Kind::Incast,
        format!("{} fill the queue to this receiver: {counts}.", pairs_as(extent, "sender")),
        "Its own link is the bottleneck. Stagger or limit the senders, or check its link rate and its port's ECN \
         thresholds.",
    )
}

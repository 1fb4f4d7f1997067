//! `packet_loss`: packets are lost, and NAKs say so.

use super::Phrases;
use crate::Kind;
use crate::detector::Description;

pub(super) fn describe(phrases: &Phrases) -> Description {
    let Phrases { place, spread, counts, check, .. } = phrases;
    phrases.description(
        Kind::PacketLoss,
        format!("Packets are lost{place}{spread}: {counts}."),
        check.clone(),
    )
}

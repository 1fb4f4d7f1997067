//! `silent_loss`: nearly every loss takes a timeout to notice.

use super::{Loss, Phrases};
use crate::Kind;
use crate::detector::Description;

impl Loss {
    /// An unexplained retry may have been a timeout.
    pub(super) fn may_be_silent(&self) -> bool {
        self.timeouts + self.unexplained > 4 * (self.sequence_naks() + self.implied_naks)
    }

    fn is_silent(&self) -> bool {
        self.timeouts > 4 * (self.sequence_naks() + self.implied_naks + self.unexplained)
    }
}

pub(super) fn describe(loss: &Loss, phrases: &Phrases) -> Option<Description> {
    let Phrases { spread, counts, check, .. } = phrases;
    loss.is_silent().then(|| {
        phrases.description(
            Kind::SilentLoss,
            format!("Packets are lost{spread} with no NAK to tell: {counts}."),
            format!("Each loss stalls its QP for a whole ACK timeout, and FNR does not show it. {check}"),
        )
    })
}

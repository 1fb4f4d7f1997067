//! `slow_network`: an I/O spends longer between the host and the target.

use super::SlowPart;
use crate::Kind;
use crate::blame::Blame;

#[derive(Clone)]
pub(super) struct Network;

impl SlowPart for Network {
    const KIND: Kind = Kind::SlowNetwork;
    const BLAME: Blame = Blame::SharedHost;
    const PLACE: &str = "in the network";
    const ADVICE: &str = "Check the path for a changed route, full queues and pauses.";
}

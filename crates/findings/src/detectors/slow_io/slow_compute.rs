//! `slow_compute`: the host takes longer to deliver a write's data.

use super::SlowPart;
use crate::Kind;
use crate::blame::Blame;

#[derive(Clone)]
pub(super) struct Compute;

impl SlowPart for Compute {
    const KIND: Kind = Kind::SlowCompute;
    const BLAME: Blame = Blame::Sender;
    const PLACE: &str = "waiting for the host's data";
    const ADVICE: &str = "Check the host's PCIe link, memory pressure, IOMMU and on-demand paging.";
}

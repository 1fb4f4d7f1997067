//! `slow_storage`: the target takes longer over an I/O.

use super::SlowPart;
use crate::Kind;
use crate::blame::Blame;

#[derive(Clone)]
pub(super) struct Storage;

impl SlowPart for Storage {
    const KIND: Kind = Kind::SlowStorage;
    const BLAME: Blame = Blame::Receiver;
    const PLACE: &str = "in the target";
    const ADVICE: &str =
        "Check the target's drives, queue depth and CPU, and for a rebuild or garbage collection.";
}

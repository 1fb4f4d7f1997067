//! What crosses of NCCL's connections.

use rocetap_track::{Memory, NcclKey, Spell, Standing, reserved};

#[derive(Clone, Copy, Debug)]
pub enum NcclEvent {
    Spell(Spell),
    Standing(Standing),
}

/// In the order in which one tracker reported them.
pub type NcclEvents = Vec<(NcclKey, NcclEvent)>;

pub(crate) const NCCL_EVENTS: usize = 8192;

pub(crate) fn nccl_events(memory: Memory) -> NcclEvents {
    reserved(NCCL_EVENTS, memory)
}

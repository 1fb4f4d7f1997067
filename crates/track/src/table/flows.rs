//! The flow table: an entry for each QP, found by its host pair and number.

use std::io;
use std::ops::{Index, IndexMut};

use rocetap_wire::Qpn;

use super::{Epoch, Flags, Flow, HostPairId, Id, Slab};
use crate::Memory;

pub struct Flows {
    entries: Slab<Flow>,
    index: super::Index,
    unpaired: usize,
    pub epoch: Epoch,
}

impl Flows {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        let (entries, index) = (Slab::new(capacity, memory)?, super::Index::new(capacity, memory)?);
        Ok(Self { entries, index, unpaired: 0, epoch: Epoch::default() })
    }

    #[inline]
    pub fn find(&self, hash: u32, host_pair: HostPairId, qpn: Qpn) -> Option<Id> {
        self.index.find(hash, |id| (self[id].host_pair, self[id].qpn) == (host_pair, qpn))
    }

    /// `None` if the table is full.
    #[inline]
    pub fn add(&mut self, hash: u32, host_pair: HostPairId, qpn: Qpn, time_ns: u64) -> Option<Id> {
        self.index.insert_with(hash, || self.entries.insert(Flow::new(host_pair, qpn, self.epoch, time_ns)))
    }

    pub fn remove(&mut self, hash: u32, id: Id) {
        self[id].flags = Flags::empty();
        self.index.remove(hash, id);
        self.entries.release(id);
    }

    /// For any change that can start, stop, pair or unpair a flow, so that the unpaired ones stay counted.
    #[inline(always)]
    pub fn update(&mut self, id: Id, change: impl FnOnce(&mut Flow)) {
        let flow = &mut self.entries[id];
        self.unpaired -= usize::from(flow.is_unpaired());
        change(flow);
        self.unpaired += usize::from(flow.is_unpaired());
    }

    pub fn unpaired(&self) -> usize {
        self.unpaired
    }

    #[inline(always)]
    pub fn index(&self) -> &super::Index {
        &self.index
    }

    #[inline(always)]
    pub fn slab(&self) -> &Slab<Flow> {
        &self.entries
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: Option<Id>) -> Option<&mut Flow> {
        self.entries.get_mut(id)
    }
}

impl Index<Id> for Flows {
    type Output = Flow;

    #[inline(always)]
    fn index(&self, id: Id) -> &Flow {
        &self.entries[id]
    }
}

impl IndexMut<Id> for Flows {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut Flow {
        &mut self.entries[id]
    }
}

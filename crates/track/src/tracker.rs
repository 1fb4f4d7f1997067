//! The tracker's parts, and the calls that steer it between bursts.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::ageing::Sweeps;
use crate::capture_quality::Mirror;
use crate::connection::{Connections, Handshakes};
use crate::context::Context;
use crate::crossing::Noted;
use crate::fast_path::Prefetcher;
use crate::link_sampler::LinkSampler;
use crate::look_ahead::LookAhead;
use crate::pairing::Pairing;
use crate::rc::Rc;
use crate::{Notice, Occupancy, Settings, Tally, Watch};

/// Follows the traffic of one point, or one worker's share of it. Both directions of a host pair must
/// reach the same tracker.
pub struct Tracker {
    pub(crate) cx: Context,
    pub(crate) rc: Rc,
    pub(crate) pairing: Pairing,
    pub(crate) handshakes: Handshakes,
    pub(crate) mirror: Mirror,
    pub(crate) look_ahead: LookAhead,
    /// Those that are not due yet, by time.
    pub(crate) notices: VecDeque<Notice>,
    pub(crate) link_sampler: LinkSampler,
    pub(crate) noted: Noted,
    pub(crate) prefetcher: Prefetcher,
    pub(crate) sweeps: Sweeps,
    /// When the sink next wants a [`crate::Mark`].
    pub(crate) mark_ns: u64,
}

impl Tracker {
    /// The number of frames that [`Tracker::process`] works on at once. Any number may be passed.
    pub const BURST: usize = 64;

    /// Fails only if the memory cannot be had.
    pub fn new(settings: &Settings) -> io::Result<Self> {
        Ok(Self {
            cx: Context::new(settings)?,
            rc: Rc::new(settings)?,
            pairing: Pairing::new(settings)?,
            handshakes: Handshakes::new(settings.memory)?,
            mirror: Mirror::new(settings)?,
            look_ahead: LookAhead::new(settings)?,
            notices: VecDeque::new(),
            link_sampler: LinkSampler::default(),
            noted: Noted::default(),
            prefetcher: Prefetcher::default(),
            sweeps: Sweeps::default(),
            mark_ns: 0,
        })
    }

    #[inline(always)]
    pub(crate) fn connections(&mut self) -> Connections<'_> {
        Connections::new(&mut self.cx, &mut self.rc, &mut self.pairing)
    }

    /// Says that frames went by unseen on purpose, as between two time slices. Each flow starts afresh at
    /// its next packet, so the gap is not read as loss.
    pub fn interrupt(&mut self) {
        if self.look_ahead.defer_interruption() {
            return;
        }
        self.cx.flows.epoch.slice = self.cx.flows.epoch.slice.wrapping_add(1);
        self.cx.capture.note_interruption();
    }

    /// Says that the port has dropped frames within so long before now, so a retry's trigger may have been missed.
    pub fn note_drops(&mut self, within_ns: u64) {
        let now_ns = self.cx.now_ns.max(self.look_ahead.latest_ns());
        self.cx.capture.note_port_drops(now_ns.saturating_sub(within_ns), now_ns);
    }

    /// Says whether packets can share one reading of the clock. An FCT or ACK latency of 0 is then no
    /// measurement, and is left out.
    pub fn set_coarse_clock(&mut self, is_coarse: bool) {
        self.cx.clock.set_shared(is_coarse);
    }

    /// Returns the old list, so that it can be freed off the packet path.
    pub fn set_watch(&mut self, watch: Arc<Watch>) -> Arc<Watch> {
        self.cx.flows.epoch.watch = self.cx.flows.epoch.watch.wrapping_add(1);
        std::mem::replace(&mut self.cx.watch, watch)
    }

    /// What was counted since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.cx.tally)
    }

    pub fn occupancy(&self) -> Occupancy {
        let (flows, host_pairs) = (self.cx.flows.slab(), self.cx.host_pairs.slab());
        let (pool_entries, pool_capacity) = self.rc.pool_use();
        Occupancy {
            flow_entries: flows.len() as u64,
            flow_capacity: flows.capacity() as u64,
            host_pairs: host_pairs.len() as u64,
            host_pair_capacity: host_pairs.capacity() as u64,
            unpaired_flows: self.cx.flows.unpaired() as u64,
            pool_entries: pool_entries as u64,
            pool_capacity: pool_capacity as u64,
        }
    }
}

//! The tracker's state and its entry points.

use std::io;
use std::sync::Arc;

use crate::ageing::{Sweep, Unsettled};
use crate::connection::Handshakes;
use crate::duplicates::Recent;
use crate::flow::{Epoch, Flow};
use crate::inbox::{Gap, Reply};
use crate::mirror_clock::MirrorClock;
use crate::path::{Paths, Window};
use crate::recovery::Recovery;
use crate::retries::CaptureHealth;
use crate::segment::Segment;
use crate::storage::Storage;
use crate::table::{HashKeys, Index, Pool, Slab};
use crate::trail::Trail;
use crate::{Occupancy, Settings, Tally, Watch};

/// Follows the traffic of one point, or one worker's share of it. Both directions of a host pair must
/// reach the same tracker.
pub struct Tracker {
    pub(crate) settings: Settings,
    pub(crate) keys: HashKeys,
    /// The millisecond that the latest packet fell in.
    pub(crate) window: Window,
    /// Of the last burst: those of known flows that were not orderly.
    pub(crate) chained_packets: u8,
    pub(crate) paths: Paths,
    pub(crate) flows: Slab<Flow>,
    pub(crate) flow_index: Index,
    pub(crate) trail: Trail,
    pub(crate) segments: Pool<Segment>,
    pub(crate) backlogs: Pool<Reply>,
    pub(crate) gaps: Pool<Gap>,
    pub(crate) recoveries: Slab<Recovery>,
    pub(crate) handshakes: Handshakes,
    pub(crate) storage: Storage,
    pub(crate) recent: Recent,
    pub(crate) mirror_clock: Option<MirrorClock>,
    pub(crate) capture: CaptureHealth,
    pub(crate) watch: Arc<Watch>,
    /// The current second, and how many traces were started in it.
    pub(crate) traces: (u64, u32),
    pub(crate) epoch: Epoch,
    pub(crate) flow_sweep: Sweep,
    pub(crate) path_sweep: Sweep,
    pub(crate) unsettled: Unsettled,
    pub(crate) tally: Tally,
    pub(crate) unpaired_flows: u64,
    /// The time of the latest packet. Captures step back, so this can too.
    pub(crate) now_ns: u64,
}

impl Tracker {
    /// The number of frames that [`Tracker::process`] works on at once. Any number may be passed.
    pub const BURST: usize = 64;

    /// Fails only if the memory cannot be had.
    pub fn new(settings: &Settings) -> io::Result<Self> {
        let memory = settings.memory;
        let qp_pairs = settings.qp_pairs.clamp(1, Settings::MAX_QP_PAIRS) as usize;
        // A few busy flows need deep queues however small the table is.
        let shared = |per_16_qp_pairs: usize| (qp_pairs.min(1 << 21) * per_16_qp_pairs / 16).max(1 << 13);
        Ok(Self {
            settings: settings.clone(),
            keys: HashKeys::new(settings.seed),
            window: Window::around(0),
            chained_packets: 0,
            paths: Paths::new(qp_pairs.min(Settings::MAX_HOST_PAIRS as usize), memory)?,
            flows: Slab::new(2 * qp_pairs, memory)?,
            flow_index: Index::new(2 * qp_pairs, memory)?,
            trail: Trail::new(qp_pairs, memory)?,
            segments: Pool::new(shared(16), memory)?,
            backlogs: Pool::new(shared(4), memory)?,
            gaps: Pool::new(shared(16), memory)?,
            recoveries: Slab::new(shared(2), memory)?,
            handshakes: Handshakes::new()?,
            storage: Storage::new(shared(8), shared(4), memory)?,
            recent: Recent::new(settings.duplicate_window_ns)?,
            mirror_clock: settings.erspan_tick_ps.map(MirrorClock::new),
            capture: CaptureHealth::default(),
            watch: Arc::default(),
            traces: (0, 0),
            epoch: Epoch::default(),
            flow_sweep: Sweep::default(),
            path_sweep: Sweep::default(),
            unsettled: Unsettled::default(),
            tally: Tally::default(),
            unpaired_flows: 0,
            now_ns: 0,
        })
    }

    /// Says that frames went by unseen on purpose, as between two time slices. Each flow starts afresh at
    /// its next packet, so the gap is not read as loss.
    pub fn interrupt(&mut self) {
        self.epoch.slice = self.epoch.slice.wrapping_add(1);
        self.capture.note_interruption();
    }

    /// Says that the capture dropped frames around now, so a retry's prompt may have been missed.
    pub fn note_drops(&mut self) {
        self.capture.note_drops(self.now_ns);
    }

    /// Returns the old list, so that it can be freed off the packet path.
    pub fn set_watch(&mut self, watch: Arc<Watch>) -> Arc<Watch> {
        self.epoch.watch = self.epoch.watch.wrapping_add(1);
        std::mem::replace(&mut self.watch, watch)
    }

    /// What was counted since the last call.
    pub fn take_tally(&mut self) -> Tally {
        std::mem::take(&mut self.tally)
    }

    pub fn occupancy(&self) -> Occupancy {
        let commands = &self.storage.commands;
        Occupancy {
            flow_entries: self.flows.len() as u64,
            flow_capacity: self.flows.capacity() as u64,
            host_pairs: self.paths.slab().len() as u64,
            host_pair_capacity: self.paths.slab().capacity() as u64,
            unpaired_flows: self.unpaired_flows,
            pool_entries: (self.segments.len() + self.gaps.len() + commands.len()) as u64,
            pool_capacity: (self.segments.capacity() + self.gaps.capacity() + commands.capacity()) as u64,
        }
    }
}

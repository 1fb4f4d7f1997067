//! A port that this process feeds itself.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use dpdk_sys as sys;

use super::Kind;
use crate::eal::c_string;
use crate::pool::{ANY_SOCKET, HELD_PER_THREAD, Pool};
use crate::{Eal, Error, Port, PortOptions};

const CREATE: &str = "create a ring port";
/// Longer frames of a recording are cut to this.
pub(super) const REPLAY_FRAME_LEN: u16 = 2048;
/// In each ring's pool, beyond the ring's depth.
pub(super) const SPARE_BUFFERS: u32 = 4 * HELD_PER_THREAD;

/// The sending end of one queue of a ring port. Dropping it ends the queue, once that is drained.
pub struct Feeder<'eal> {
    ring: NonNull<sys::rte_ring>,
    pool: *mut sys::rte_mempool,
    stamp_field: sys::shim_stamp_field,
    closed: Arc<AtomicBool>,
    _eal: PhantomData<&'eal ()>,
}

// SAFETY: the ring has one producer, which is this value, and pools are thread-safe.
unsafe impl Send for Feeder<'_> {}

impl Feeder<'_> {
    /// Copies the frame. Returns `false`, and sends nothing, if there is no room.
    #[must_use]
    pub fn push(&mut self, time_ns: u64, frame: &[u8]) -> bool {
        let (ring, pool) = (self.ring.as_ptr(), self.pool);
        // SAFETY: the ring and the pool last as long as the EAL, and the length is the frame's.
        unsafe { sys::shim_feed(ring, pool, self.stamp_field, time_ns, frame.as_ptr(), frame.len()) }
    }

    /// Whether every frame has been received.
    pub fn is_drained(&self) -> bool {
        // SAFETY: the ring lasts as long as the EAL, and any thread may count it.
        unsafe { sys::shim_ring_count(self.ring.as_ptr()) == 0 }
    }
}

impl Drop for Feeder<'_> {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::Release);
    }
}

/// Frames that the thread which polls a port puts into it, so that none is ever dropped.
pub trait Recording: Send {
    /// Pushes from one frame to a burst of them. At the end it breaks, with what was wrong with it.
    fn play(&mut self, feeder: &mut Feeder<'_>) -> ControlFlow<Vec<String>>;
}

/// It lives in a port or its queue, which borrow the EAL for it.
pub(crate) struct Replay {
    recording: Box<dyn Recording>,
    feeder: Feeder<'static>,
    faults: Arc<OnceLock<Vec<String>>>,
}

impl Replay {
    /// Says whether the recording goes on.
    pub fn feed(&mut self) -> bool {
        self.recording.play(&mut self.feeder).map_break(|faults| self.faults.set(faults)).is_continue()
    }
}

impl<'eal> Port<'eal> {
    /// Makes a port of one queue, to be started with the same options.
    pub fn replay(
        eal: &'eal Eal,
        recording: Box<dyn Recording>,
        options: &PortOptions,
    ) -> Result<Self, Error> {
        let (mut port, feeders) = Self::ring(eal, 1, options.spare_buffers(), REPLAY_FRAME_LEN)?;
        let Feeder { ring, pool, stamp_field, .. } = feeders[0];
        let feeder = Feeder { ring, pool, stamp_field, closed: Arc::default(), _eal: PhantomData };
        port.replay = Some(Replay { recording, feeder, faults: port.recording_faults.clone() });
        Ok(port)
    }

    /// What was wrong with a recording, once it has ended.
    pub fn recording_faults(&self) -> &[String] {
        self.recording_faults.get().map_or(&[], Vec::as_slice)
    }

    /// Makes a port of up to 16 queues, each holding `depth` frames cut to `frame_len`. As with RSS, both
    /// directions of a host pair belong in one queue.
    pub fn ring(
        eal: &'eal Eal,
        queues: u16,
        depth: u32,
        frame_len: u16,
    ) -> Result<(Self, Vec<Feeder<'eal>>), Error> {
        let feeder = |_| {
            // Here a worker frees buffers and takes none, so workers would contend for a common pool.
            let pool = Pool::new(eal, depth.saturating_add(SPARE_BUFFERS), frame_len, ANY_SOCKET, false)?;
            let name = c_string(eal.unique_name("ring"))?;
            let flags = sys::RING_F_SP_ENQ | sys::RING_F_SC_DEQ | sys::RING_F_EXACT_SZ;
            // SAFETY: the EAL is up, and the name is copied.
            let ring = unsafe { sys::rte_ring_create(name.as_ptr(), depth, ANY_SOCKET, flags) };
            let ring = NonNull::new(ring).ok_or_else(|| Error::from_errno(CREATE))?;
            let (stamp_field, closed) = (eal.stamp_field, Arc::default());
            Ok((Feeder { ring, pool: pool.raw(), stamp_field, closed, _eal: PhantomData }, pool))
        };
        let (feeders, pools): (Vec<_>, Vec<_>) = (0..queues).map(feeder).collect::<Result<_, Error>>()?;

        let name = c_string(eal.unique_name("fed"))?;
        let rings: Vec<_> = feeders.iter().map(|feeder| feeder.ring.as_ptr()).collect();
        let (rings, count) = (rings.as_ptr(), queues.into());
        // SAFETY: the array holds `count` rings and is copied. The driver insists on transmit rings too,
        // which nothing uses.
        let id = unsafe { sys::rte_eth_from_rings(name.as_ptr(), rings, count, rings, count, 0) };
        let id = u16::try_from(id).map_err(|_| Error::from_errno(CREATE))?;
        // The driver wants a pool too, and never uses it.
        let pool = *pools.first().ok_or_else(|| Error::from_errno(CREATE))?;
        let closed = feeders.iter().map(|feeder| feeder.closed.clone()).collect();
        Ok((Self::adopt(eal, id, Kind::Ring { pool, depth, closed })?, feeders))
    }
}

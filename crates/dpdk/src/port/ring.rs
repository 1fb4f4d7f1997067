//! A port that this process feeds itself.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use dpdk_sys as sys;

use super::Kind;
use crate::eal::c_string;
use crate::pool::{ANY_SOCKET, HELD_PER_THREAD, Pool};
use crate::{Eal, Error, Port};

const CREATE: &str = "create a ring port";

/// The sending end of one queue of a ring port. Dropping it ends the queue, once that is drained.
pub struct Feeder<'eal> {
    ring: NonNull<sys::rte_ring>,
    pool: Pool<'eal>,
    stamp_field: sys::shim_stamp_field,
    closed: Arc<AtomicBool>,
}

// SAFETY: the ring has one producer, which is this value, and pools are thread-safe.
unsafe impl Send for Feeder<'_> {}

impl Feeder<'_> {
    /// Copies the frame. Returns `false`, and sends nothing, if there is no room.
    #[must_use]
    pub fn push(&mut self, time_ns: u64, frame: &[u8]) -> bool {
        let (ring, pool) = (self.ring.as_ptr(), self.pool.raw());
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

impl<'eal> Port<'eal> {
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
            let pool =
                Pool::new(eal, depth.saturating_add(4 * HELD_PER_THREAD), frame_len, ANY_SOCKET, false)?;
            let name = c_string(eal.unique_name("ring"))?;
            let flags = sys::RING_F_SP_ENQ | sys::RING_F_SC_DEQ | sys::RING_F_EXACT_SZ;
            // SAFETY: the EAL is up, and the name is copied.
            let ring = unsafe { sys::rte_ring_create(name.as_ptr(), depth, ANY_SOCKET, flags) };
            let ring = NonNull::new(ring).ok_or_else(|| Error::from_errno(CREATE))?;
            Ok(Feeder { ring, pool, stamp_field: eal.stamp_field, closed: Arc::default() })
        };
        let feeders = (0..queues).map(feeder).collect::<Result<Vec<_>, Error>>()?;

        let name = c_string(eal.unique_name("fed"))?;
        let rings: Vec<_> = feeders.iter().map(|feeder| feeder.ring.as_ptr()).collect();
        let (rings, count) = (rings.as_ptr(), queues.into());
        // SAFETY: the array holds `count` rings and is copied. The driver insists on transmit rings too,
        // which nothing uses.
        let id = unsafe { sys::rte_eth_from_rings(name.as_ptr(), rings, count, rings, count, 0) };
        let id = u16::try_from(id).map_err(|_| Error::from_errno(CREATE))?;
        // The driver wants a pool too, and never uses it.
        let pool = feeders.first().ok_or_else(|| Error::from_errno(CREATE))?.pool;
        let closed = feeders.iter().map(|feeder| feeder.closed.clone()).collect();
        Ok((Self::adopt(eal, id, Kind::Ring { pool, depth, closed })?, feeders))
    }
}

//! Received packets.

use std::marker::PhantomData;
use std::ops::Deref;

use dpdk_sys as sys;

/// Owns one buffer, which goes back to its pool when this is dropped.
#[repr(transparent)]
pub struct Packet<'eal> {
    pub(crate) raw: sys::shim_packet,
    _pool: PhantomData<&'eal ()>,
}

// SAFETY: a packet is the only reference to its buffer, and any thread may return one to a pool.
unsafe impl Send for Packet<'_> {}

impl Packet<'_> {
    /// The start of the frame: all of it, or as much as one buffer holds.
    #[inline]
    pub fn data(&self) -> &[u8] {
        // SAFETY: the shim took both from the mbuf that `self` owns.
        unsafe { std::slice::from_raw_parts(self.raw.data, self.raw.len as usize) }
    }

    /// DPDK's number for the port that received it.
    #[inline(always)]
    pub fn port(&self) -> u16 {
        self.raw.port
    }

    /// Nanoseconds since 1970.
    #[inline]
    pub fn time_ns(&self) -> u64 {
        self.raw.time
    }
}

impl Drop for Packet<'_> {
    fn drop(&mut self) {
        // SAFETY: the buffer is owned, and not used again.
        unsafe { sys::shim_free(&self.raw, 1) };
    }
}

/// Up to [`Burst::CAPACITY`] packets. It allocates only when it is made.
pub struct Burst<'eal>(pub(crate) Vec<Packet<'eal>>);

impl Default for Burst<'_> {
    fn default() -> Self {
        Self(Vec::with_capacity(Self::CAPACITY))
    }
}

impl<'eal> Burst<'eal> {
    pub const CAPACITY: usize = sys::SHIM_BURST as usize;

    #[inline]
    pub fn is_full(&self) -> bool {
        self.0.len() == Self::CAPACITY
    }

    /// Panics if the burst is full.
    #[inline]
    pub fn push(&mut self, packet: Packet<'eal>) {
        assert!(!self.is_full());
        self.0.push(packet);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Packet<'eal>> {
        self.0.pop()
    }

    pub fn reverse(&mut self) {
        self.0.reverse();
    }

    #[inline]
    pub fn drain(&mut self) -> impl Iterator<Item = Packet<'eal>> {
        self.0.drain(..)
    }

    /// Starts to load the packets' headers. Receiving does so too, but for its own core.
    #[inline]
    pub fn prefetch(&self) {
        // SAFETY: the packets are laid out as the shim's, and the count is theirs.
        unsafe { sys::shim_prefetch(self.0.as_ptr().cast(), self.0.len() as u16) };
    }

    /// Frees all the packets in one call.
    #[inline]
    pub fn clear(&mut self) {
        let count = self.0.len() as u16;
        // SAFETY: there are at most `SHIM_BURST` packets, laid out as the shim's. They are forgotten here,
        // so each is freed once.
        unsafe {
            self.0.set_len(0);
            sys::shim_free(self.0.as_ptr().cast(), count);
        }
    }
}

impl<'eal> Deref for Burst<'eal> {
    type Target = [Packet<'eal>];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

//! The 24-bit numbers of the transport header.

const MASK: u32 = 0x00ff_ffff;

/// A packet sequence number. It wraps at 2^24, so it has distances and no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(u32);

impl Psn {
    /// Keeps the low 24 bits.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub const fn plus(self, packets: u32) -> Self {
        Self::new(self.0.wrapping_add(packets))
    }

    /// How far `self` is ahead of `other`, the short way round; negative if it is behind.
    #[inline]
    pub const fn since(self, other: Self) -> i32 {
        (self.0.wrapping_sub(other.0) << 8).cast_signed() >> 8
    }
}

/// A queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// The QP that takes management datagrams, CM among them.
    pub const MANAGEMENT: Self = Self::new(1);

    /// Keeps the low 24 bits.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(value & MASK)
    }

    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_crosses_the_wrap() {
        let before = Psn::new(0xff_fffe);
        assert_eq!(before.plus(5), Psn::new(3));
        assert_eq!(Psn::new(3).since(before), 5);
        assert_eq!(before.since(Psn::new(3)), -5);
    }
}

//! The two forms in which a packet goes through the stages of a burst.

use rocetap_wire::{HostPair, Packet, Plain};

use crate::table::HostsKey;

pub trait Headers<'a>: Copy {
    fn packet(&self) -> Packet<'a>;
    fn key(&self) -> HostsKey;
    /// `Some` if the key alone does not say which they are.
    fn hashed_hosts(&self) -> Option<&HostPair>;
    /// An acknowledgement's syndrome; 0 if it was not captured.
    fn byte_after_bth(&self) -> u8;
}

impl<'a> Headers<'a> for Plain<'a> {
    #[inline(always)]
    fn packet(&self) -> Packet<'a> {
        self.packet()
    }

    #[inline(always)]
    fn key(&self) -> HostsKey {
        HostsKey::of_ipv4(self.addresses())
    }

    #[inline(always)]
    fn hashed_hosts(&self) -> Option<&HostPair> {
        None
    }

    #[inline(always)]
    fn byte_after_bth(&self) -> u8 {
        self.byte_after_bth()
    }
}

/// A packet of any frame: IPv6, RoCEv1, tunnelled or otherwise not [`Plain`].
#[derive(Clone, Copy)]
pub struct Decoded<'a> {
    pub packet: Packet<'a>,
    pub key: HostsKey,
}

impl<'a> Headers<'a> for Decoded<'a> {
    #[inline(always)]
    fn packet(&self) -> Packet<'a> {
        self.packet
    }

    #[inline(always)]
    fn key(&self) -> HostsKey {
        self.key
    }

    #[inline(always)]
    fn hashed_hosts(&self) -> Option<&HostPair> {
        self.key.is_hashed().then_some(&self.packet.hosts)
    }

    #[inline(always)]
    fn byte_after_bth(&self) -> u8 {
        self.packet.after_bth.first().copied().unwrap_or(0)
    }
}

//! Keyed hashing: folded multiplications, with a secret in both factors of each.

use std::hint::cold_path;

use crate::{Endpoint, HostPair, Packet, Qpn, Vni};

/// Both addresses begin with 224, which is multicast and so no real packet's source.
const HASHED: u64 = 0x0000_00e0_0000_00e0;
const HASHED_MASK: u64 = 0x0000_00ff_0000_00ff;

/// A host pair in one word: the addresses themselves for IPv4 outside an overlay, and otherwise their hashes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HostsKey(u64);

impl HostsKey {
    #[inline(always)]
    fn of_halves(src: u32, dst: u32) -> Self {
        Self(u64::from(dst) << 32 | u64::from(src))
    }

    /// The hosts, unless they have been hashed. Equal keys of such hosts prove nothing.
    #[inline(always)]
    pub fn hosts(self) -> Option<HostPair> {
        let [src, dst] = [self.0 as u32, (self.0 >> 32) as u32].map(|half| Endpoint::v4(half.to_le_bytes()));
        (!self.is_hashed()).then(|| HostPair::between(src, dst))
    }

    #[inline(always)]
    pub fn is_hashed(self) -> bool {
        self.0 as u8 == HASHED as u8
    }

    #[inline(always)]
    pub fn reversed(self) -> Self {
        Self(self.0.rotate_left(32))
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.0
    }
}

#[derive(Clone, Copy)]
pub struct HashKeys([u64; 6]);

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl HashKeys {
    pub fn new(seed: u64) -> Self {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut state = seed;
        Self(std::array::from_fn(|_| {
            state = state.wrapping_add(GOLDEN);
            fold(fold(state, GOLDEN) ^ state, GOLDEN)
        }))
    }

    /// [`Self::hosts`] of the packet's hosts.
    #[inline(always)]
    pub fn hosts_of(&self, packet: &Packet<'_>) -> HostsKey {
        match packet.ipv4_addresses() {
            Some(both) => HostsKey(u64::from_le_bytes(both)),
            None => self.hosts(&packet.hosts()),
        }
    }

    #[inline(always)]
    pub fn hosts(&self, hosts: &HostPair) -> HostsKey {
        // The first half tells nearly every IPv6 address from a mapped one.
        if u128::from_le_bytes(hosts.src.gid()) as u64 == 0 && hosts.vni == Vni::NONE {
            cold_path();
            if let (Some(src), Some(dst)) = (hosts.src.as_v4(), hosts.dst.as_v4()) {
                return HostsKey::of_halves(u32::from_le_bytes(src), u32::from_le_bytes(dst));
            }
        }
        let network_key = self.0[3] ^ self.0[5].wrapping_mul(hosts.vni.bits().into());
        let hash = |endpoint: Endpoint| {
            let bits = u128::from_le_bytes(endpoint.gid());
            fold(bits as u64 ^ network_key, (bits >> 64) as u64 ^ self.0[4]) as u32
        };
        HostsKey(HostsKey::of_halves(hash(hosts.src), hash(hosts.dst)).0 & !HASHED_MASK | HASHED)
    }

    #[inline(always)]
    pub fn flow(&self, hosts: HostsKey, qpn: Qpn) -> u64 {
        self.within(hosts.bits(), qpn.get().to_be().into())
    }

    /// The same for both directions.
    #[inline(always)]
    pub fn either_way(&self, hosts: HostsKey) -> u64 {
        self.within(hosts.bits().min(hosts.reversed().bits()), 0)
    }

    /// Hashes `value` within a scope, such as a pair of hosts.
    #[inline(always)]
    pub fn within(&self, scope: u64, value: u64) -> u64 {
        // One fold leaves consecutive values in a lattice, which some keys turn into long probe runs.
        fold(fold(scope ^ self.0[0], value ^ self.0[1]), self.0[2])
    }
}

impl HostPair {
    /// The same for both directions.
    #[inline(always)]
    pub fn symmetric_hash(&self, keys: &HashKeys) -> u64 {
        keys.either_way(keys.hosts(self))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn addr() -> impl Strategy<Value = Endpoint> {
        prop_oneof![any::<[u8; 4]>().prop_map(Endpoint::v4), any::<[u8; 16]>().prop_map(Endpoint::from_gid)]
    }

    proptest! {
        #[test]
        fn a_key_reverses_with_its_hosts_and_never_names_others(src in addr(), dst in addr(), vni: Option<u32>) {
            let hosts = HostPair { src, dst, vni: vni.map_or(Vni::NONE, Vni::new) };
            let (keys, key) = (HashKeys::new(1), HashKeys::new(1).hosts(&hosts));
            prop_assert_eq!(key.reversed(), keys.hosts(&hosts.reversed()));
            prop_assert_eq!(key.hosts().unwrap_or(hosts), hosts);
        }
    }
}

//! Keyed hashing: folded multiplications, with a secret in both factors of each.

use rocetap_wire::{Addr, HostPair};

pub struct Keys([u64; 8]);

#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn halves(addr: Addr) -> (u64, u64) {
    let bits = u128::from_ne_bytes(addr.0);
    (bits as u64, (bits >> 64) as u64)
}

impl Keys {
    pub fn new(seed: u64) -> Self {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        let mut state = seed;
        Self(std::array::from_fn(|_| {
            state = state.wrapping_add(GOLDEN);
            fold(fold(state, GOLDEN) ^ state, GOLDEN)
        }))
    }

    /// Only for use with [`Keys::within`], which finishes the mixing.
    #[inline(always)]
    pub fn hosts(&self, hosts: &HostPair) -> u64 {
        let (src, dst, key) = (halves(hosts.src), halves(hosts.dst), &self.0);
        let vni = u64::from(hosts.vni.bits()).wrapping_mul(key[6]);
        fold(src.0 ^ key[0], dst.0 ^ key[1]) ^ fold(src.1 ^ key[2], dst.1 ^ key[3]) ^ vni
    }

    /// Hashes `value` within a scope, such as a pair of hosts.
    #[inline(always)]
    pub fn within(&self, scope: u64, value: u64) -> u64 {
        // One fold leaves consecutive values in a lattice, which some keys turn into long probe runs.
        fold(fold(scope ^ self.0[4], value ^ self.0[5]), self.0[7])
    }
}

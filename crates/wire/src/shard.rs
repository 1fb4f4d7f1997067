//! Spreads host pairs over workers.

use crate::{Endpoint, HostPair, LinkType, Parsed, usual};

/// Gives both directions between two hosts one shard, inside any wrapping. It reads every frame of a point, so it
/// is little more than a multiplication, which does not care which host comes first.
#[derive(Clone, Copy)]
pub struct Sharding {
    key: u64,
    shards: u64,
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

impl Sharding {
    #[inline(always)]
    pub const fn new(shards: usize, seed: u64) -> Self {
        Self { key: (seed | 1).wrapping_mul(GOLDEN), shards: shards as u64 }
    }

    /// Frames that are not RoCE go to the first shard.
    #[inline(always)]
    pub fn of_frame(self, link: LinkType, frame: &[u8]) -> usize {
        match (link == LinkType::Ethernet).then(|| usual::ipv4_hosts(frame)).flatten() {
            Some(hosts) => self.of_words(hosts.map(|host| u32::from_be_bytes(host).into())),
            None => self.of_other_frame(link, frame),
        }
    }

    #[inline(never)]
    fn of_other_frame(self, link: LinkType, frame: &[u8]) -> usize {
        let usual = || usual::ipv6(frame).or_else(|| usual::mirrored(frame, usual::ipv4));
        if let Some(packet) = (link == LinkType::Ethernet).then(usual).flatten() {
            return self.of_hosts(&packet.hosts());
        }
        match crate::parse(link, frame).0 {
            Ok(Parsed::Roce(packet)) => self.of_hosts(&packet.hosts()),
            _ => 0,
        }
    }

    #[inline(always)]
    pub fn of_hosts(self, hosts: &HostPair) -> usize {
        let word = |host: Endpoint| match (host.as_v4(), u128::from_be_bytes(host.gid())) {
            (Some(address), _) => u32::from_be_bytes(address).into(),
            (None, bits) => ((bits >> 64) as u64).wrapping_mul(self.key) ^ bits as u64,
        };
        self.of_words([word(hosts.src), word(hosts.dst)])
    }

    #[inline(always)]
    fn of_words(self, hosts: [u64; 2]) -> usize {
        let [src, dst] = hosts.map(|host| host.wrapping_add(self.key));
        let product = src.wrapping_mul(dst);
        // One host's products with consecutive peers lie evenly spaced, which some keys would turn into a pile.
        let mixed = (product ^ product >> 32).wrapping_mul(GOLDEN);
        (((mixed >> 32) * self.shards) >> 32) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An acknowledgement from 10.0.0.`src` to 10.0.0.`dst`.
    fn frame(src: u8, dst: u8) -> Vec<u8> {
        let ip = [0x45, 0, 0, 48, 0, 0, 0x40, 0, 64, 17, 0, 0, 10, 0, 0, src, 10, 0, 0, dst];
        [&[0; 12][..], &[8, 0], &ip, &[0xc0, src, 0x12, 0xb7, 0, 28, 0, 0], &[0x11], &[0; 19]].concat()
    }

    #[test]
    fn pairs_spread_evenly_and_both_directions_meet_tagged_or_not() {
        let (mut shares, sharding) = ([0; 3], Sharding::new(3, 0x1234_5678_9abc_def0));
        for (src, dst) in (0..100).flat_map(|src| (100..130).map(move |dst| (src, dst))) {
            let shard = sharding.of_frame(LinkType::Ethernet, &frame(src, dst));
            let mut tagged_reply = frame(dst, src);
            for _ in 0..2 {
                tagged_reply.splice(12..12, [0x81, 0, 0, 5]);
                assert_eq!(sharding.of_frame(LinkType::Ethernet, &tagged_reply), shard);
            }
            shares[shard] += 1;
        }
        assert!(shares.iter().all(|share| (900..1100).contains(share)), "{shares:?}");
    }

    #[test]
    fn no_seed_piles_up_an_incast() {
        let host = |number: u32| Endpoint::v4((0x0a00_0000 + number).to_be_bytes());
        for seed in 0..400 {
            let (mut shares, sharding) = ([0; 32], Sharding::new(32, seed));
            for sender in 1..=4096 {
                shares[sharding.of_hosts(&HostPair {
                    src: host(sender),
                    dst: host(0),
                    ..HostPair::default()
                })] += 1;
            }
            assert!(shares.iter().all(|&share| share < 200), "seed {seed}: {shares:?}");
        }
    }
}

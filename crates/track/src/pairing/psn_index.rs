//! Which unpaired flows have lately sent which PSNs, so that a reply finds its candidates in one cache line.
//!
//! A flow adds an entry each time it enters a block of PSNs. Entries are only hints, checked against the
//! flow, and old ones are overwritten. What must never happen is that one of several rivals is left looking
//! unique, so a bucket that cannot hold them all says that it is crowded.

use std::io;

use rocetap_wire::{HashKeys, HostsKey, Psn};

use crate::Memory;
use crate::table::{Id, Region, filled, prefetch};

pub const BLOCK: u32 = 16;
pub const WAYS: usize = 7;
const FEWEST_BUCKETS: usize = 1 << 8;
/// Enough for the entries of the packets in flight, however few flows they belong to.
const FIRST_BUCKETS: usize = 1 << 14;
const FLOWS_PER_BUCKET: usize = 2;
/// By then the replies to the flows that did not fit have come and gone.
const CROWDED_FOR_S: u32 = 4;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    hashes: [u32; WAYS],
    flows: [Option<Id>; WAYS],
    crowded_until_s: u32,
    oldest: u8,
}

pub struct PsnIndex {
    buckets: Region<Bucket>,
    shift: u32,
    memory: Memory,
}

#[inline(always)]
pub fn hash(keys: &HashKeys, requests: HostsKey, psn: Psn, udp_port: Option<u16>) -> u32 {
    let port = udp_port.map_or(0, |port| u64::from(port) + 1);
    keys.within(requests.bits(), port << 32 | u64::from(psn.get() / BLOCK)) as u32
}

fn seconds(time_ns: u64) -> u32 {
    (time_ns >> 30) as u32
}

impl Bucket {
    fn is_crowded(&self, time_ns: u64) -> bool {
        (1..=2 * CROWDED_FOR_S).contains(&self.crowded_until_s.wrapping_sub(seconds(time_ns)))
    }

    /// An empty way, else the oldest entry that has no rival, else one that is out of date.
    fn vacancy(&self, hash: u32, is_stale: impl Fn(Id) -> bool) -> Option<usize> {
        let has_no_rival = |way: usize| {
            self.hashes[way] != hash
                && self.hashes.iter().filter(|&&other| other == self.hashes[way]).count() == 1
        };
        (self.flows.iter().position(Option::is_none))
            .or_else(|| {
                (0..WAYS).map(|age| (usize::from(self.oldest) + age) % WAYS).find(|&way| has_no_rival(way))
            })
            .or_else(|| self.flows.iter().position(|flow| flow.is_some_and(&is_stale)))
    }
}

impl PsnIndex {
    pub fn new(flows: usize, memory: Memory) -> io::Result<Self> {
        let buckets = flows.div_ceil(FLOWS_PER_BUCKET).next_power_of_two().max(FEWEST_BUCKETS);
        Self::with_buckets(if memory == Memory::Fixed { buckets } else { buckets.min(FIRST_BUCKETS) }, memory)
    }

    fn with_buckets(buckets: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { buckets: filled(buckets, Bucket::default())?, shift: 32 - buckets.ilog2(), memory })
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        (hash >> self.shift) as usize
    }

    /// Grows to suit this many unpaired flows, unless it is fixed, and if the memory can be had.
    #[inline]
    pub fn fit(&mut self, flows: usize) {
        if flows > FLOWS_PER_BUCKET * self.buckets.len()
            && self.memory == Memory::Growing
            && let Ok(mut larger) = Self::with_buckets(2 * self.buckets.len(), self.memory)
        {
            for (old, halves) in self.buckets.iter().zip(larger.buckets.as_chunks_mut::<2>().0) {
                *halves = [*old; 2];
                for (way, hash) in old.hashes.iter().enumerate() {
                    halves[(!hash >> larger.shift & 1) as usize].flows[way] = None;
                }
            }
            *self = larger;
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(self.buckets.as_ptr().wrapping_add(self.home(hash)));
    }

    /// Returns `false`, and adds nothing, if the bucket is crowded.
    pub fn insert(&mut self, hash: u32, flow: Id, time_ns: u64, is_stale: impl Fn(Id) -> bool) -> bool {
        if self.flows_under(hash).any(|other| other == flow) {
            return true;
        }
        let home = self.home(hash);
        let bucket = &mut self.buckets[home];
        match (!bucket.is_crowded(time_ns)).then(|| bucket.vacancy(hash, is_stale)).flatten() {
            Some(way) => {
                (bucket.hashes[way], bucket.flows[way], bucket.oldest) = (hash, Some(flow), way as u8 + 1)
            }
            None => bucket.crowded_until_s = seconds(time_ns).wrapping_add(CROWDED_FOR_S),
        }
        !bucket.is_crowded(time_ns)
    }

    pub fn remove(&mut self, hash: u32, flow: Id) {
        let home = self.home(hash);
        self.buckets[home]
            .flows
            .iter_mut()
            .filter(|entry| **entry == Some(flow))
            .for_each(|entry| *entry = None);
    }

    pub fn flows_under(&self, hash: u32) -> impl Iterator<Item = Id> {
        let bucket = &self.buckets[self.home(hash)];
        bucket
            .hashes
            .iter()
            .zip(&bucket.flows)
            .filter(move |(other, _)| **other == hash)
            .filter_map(|(_, flow)| *flow)
    }

    pub fn is_crowded(&self, hash: u32, time_ns: u64) -> bool {
        self.buckets[self.home(hash)].is_crowded(time_ns)
    }
}

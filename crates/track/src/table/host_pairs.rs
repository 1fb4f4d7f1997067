//! The host-pair table. Each direction between two hosts has its own state, and the two live side by side.

use std::hint::select_unpredictable;
use std::io;
use std::mem::offset_of;
use std::ops::{Index, IndexMut};

use rocetap_wire::{HashKeys, HostPair, HostsKey};

use super::{Id, Slab, Stamp};
use crate::arrival::Arrival;
use crate::capture_quality::Duplication;
use crate::counts::CompactPacketCounts;
use crate::{Memory, PacketCounts, Tally, Traffic};

const MILLISECOND_NS: u64 = 1_000_000;

/// One of the milliseconds that peak goodput is measured over.
#[derive(Clone, Copy)]
pub struct Millisecond {
    start_ns: u64,
    number: u32,
}

impl Millisecond {
    pub fn around(time_ns: u64) -> Self {
        Self { start_ns: time_ns - time_ns % MILLISECOND_NS, number: (time_ns / MILLISECOND_NS) as u32 }
    }

    #[inline(always)]
    pub fn holds(self, time_ns: u64) -> bool {
        time_ns.wrapping_sub(self.start_ns) < MILLISECOND_NS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostPairId(u32);

impl HostPairId {
    pub fn new(pair: Id, side: usize) -> Self {
        Self((2 * pair.position() + side) as u32)
    }

    #[inline(always)]
    fn position(self) -> usize {
        self.0 as usize
    }

    /// The other direction, unless the host talks to itself.
    #[inline(always)]
    pub fn other_side(self) -> Self {
        Self(self.0 ^ 1)
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

/// A count less one, so that adding to it also tells of the first.
#[derive(Clone, Copy)]
struct Packets(u32);

impl Default for Packets {
    fn default() -> Self {
        Self(u32::MAX)
    }
}

impl Packets {
    /// Says whether it was the first.
    #[inline(always)]
    fn add_one(&mut self) -> bool {
        self.0 = self.0.wrapping_add(1);
        self.0 == 0
    }

    fn get(self) -> u32 {
        self.0.wrapping_add(1)
    }
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine;

/// The last cache line is all that an ordinary packet or a new flow touches. A flow's is its first, so
/// the two tables do not compete for the same sets of the cache.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct HostPairState {
    pub hosts: HostPair,
    pub marked_dscp: Option<u8>,
    /// Its own VLAN, where tenants reuse its addresses.
    pub shared_vlan: Option<u16>,
    /// As in [`Traffic`].
    pub priorities: u8,
    in_use: bool,
    /// Several of its QPs have fitted one reply, so an unpaired flow's replies may well cross the tap.
    pub has_lookalikes: bool,
    /// When the capture was last found to have missed one of these packets.
    pub capture_gap: Stamp<20>,
    pub rare: CompactPacketCounts,

    last_line: [CacheLine; 0],
    pub key: HostsKey,
    pub last_ns: u64,
    first_ns: u64,
    goodput_bytes: u64,
    packets: Packets,
    /// The number of the latest packet's millisecond, and the goodput in it.
    millisecond: u32,
    millisecond_bytes: u32,
    peak_bytes: u32,
    /// When a packet last showed that its flow began before the tap was looking.
    joined: Stamp<20>,
    /// When a NAK last came for one of its flows, and which flow was not known.
    pub unpaired_nak: Stamp<10>,
    /// Flow entries that belong to it.
    pub flows: u32,
    /// Above 0, replies have tended to carry their flow's UDP source port.
    pub port_symmetry: i8,
    pub duplication: Duplication,
    /// The host talks to itself, and this state serves both directions.
    is_loop: bool,
}

impl HostPairState {
    #[inline(always)]
    pub fn carries(&self, arrival: &Arrival<'_>) -> bool {
        self.key == arrival.key && (!arrival.key.is_hashed() || arrival.packet.is_between(&self.hosts))
    }

    /// The field, without loading its cache line if that can be helped.
    #[inline(always)]
    pub fn hosts(&self) -> HostPair {
        self.key.hosts().unwrap_or(self.hosts)
    }

    /// `millisecond` holds `time_ns`.
    #[inline(always)]
    pub fn count(&mut self, millisecond: Millisecond, time_ns: u64, goodput_bytes: u16) {
        if self.packets.add_one() {
            self.first_ns = time_ns;
        }
        let so_far = select_unpredictable(self.millisecond == millisecond.number, self.millisecond_bytes, 0);
        (self.millisecond, self.millisecond_bytes) =
            (millisecond.number, so_far.wrapping_add(goodput_bytes.into()));
        if self.millisecond_bytes > self.peak_bytes {
            std::hint::cold_path();
            self.peak_bytes = self.millisecond_bytes;
        }
        self.goodput_bytes += u64::from(goodput_bytes);
        self.last_ns = time_ns;
    }

    #[inline(always)]
    pub fn count_ecn_mark(&mut self, dscp: u8, tally: &mut Tally) {
        self.rare.ecn_marked_packets = self.rare.ecn_marked_packets.saturating_add(1);
        self.marked_dscp = Some(dscp);
        tally.packets.ecn_marked_packets += 1;
        tally.by_dscp[usize::from(dscp)].ecn_marked_packets += 1;
    }

    pub fn note_joined(&mut self, time_ns: u64) {
        self.joined = Stamp::at(time_ns);
    }

    /// Whether replies to requests that the tap never saw may still be on their way.
    pub fn was_just_joined(&self, time_ns: u64) -> bool {
        self.joined.is_within(20 << 20, time_ns)
    }

    pub fn expire_stamps(&mut self, now_ns: u64) {
        self.joined.expire(now_ns);
        self.capture_gap.expire(now_ns);
        self.unpaired_nak.expire(now_ns);
    }

    /// What has not been reported yet, if anything.
    pub fn traffic(&self, id: HostPairId, vlan: Option<u16>, now_ns: u64) -> Option<Traffic> {
        let (start_ns, end_ns) = match self.packets.get() {
            0 if self.rare == CompactPacketCounts::default() => return None,
            0 => (now_ns, now_ns),
            _ => (self.first_ns.min(self.last_ns), self.last_ns),
        };
        let (roce_packets, goodput_bytes) = (self.packets.get().into(), self.goodput_bytes);
        let counts = PacketCounts { roce_packets, goodput_bytes, ..self.rare.into() };
        let (hosts, priorities, peak_bytes_per_ms) = (self.hosts, self.priorities, self.peak_bytes);
        Some(Traffic {
            hosts,
            pair_number: id.bits(),
            vlan,
            priorities,
            start_ns,
            end_ns,
            counts,
            peak_bytes_per_ms,
        })
    }

    pub fn clear_peak(&mut self) {
        self.peak_bytes = 0;
    }

    pub fn clear_traffic(&mut self) {
        (self.packets, self.goodput_bytes, self.peak_bytes, self.rare) = Default::default();
    }
}

pub struct HostPairs {
    pairs: Slab<[HostPairState; 2]>,
    index: super::Index,
}

/// The same for both directions.
#[inline(always)]
fn hash(keys: &HashKeys, key: HostsKey) -> u32 {
    keys.either_way(key) as u32
}

impl HostPairs {
    pub fn new(host_pairs: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { pairs: Slab::new(host_pairs, memory)?, index: super::Index::new(host_pairs, memory)? })
    }

    /// `None` if the table is full.
    #[inline]
    pub fn find_or_add(&mut self, keys: &HashKeys, arrival: &Arrival<'_>) -> Option<HostPairId> {
        let hash = hash(keys, arrival.key);
        let side = |both_ways: &[HostPairState; 2]| usize::from(!both_ways[0].carries(arrival));
        let holds_them = |pair: Id| self.pairs[pair][side(&self.pairs[pair])].carries(arrival);
        let pair = (self.index.find(hash, holds_them))
            .or_else(|| self.add(hash, arrival.key, &arrival.packet.hosts()))?;
        Some(HostPairId::new(pair, side(&self.pairs[pair])))
    }

    #[inline(never)]
    fn add(&mut self, hash: u32, key: HostsKey, hosts: &HostPair) -> Option<Id> {
        let is_loop = hosts.src == hosts.dst;
        let mut both_ways = [(key, *hosts), (key.reversed(), hosts.reversed())].map(|(key, hosts)| {
            HostPairState { key, hosts, is_loop, in_use: true, ..HostPairState::default() }
        });
        // The busier direction tends to come first, and would crowd a quarter of the cache's sets.
        both_ways.swap(0, hash as usize & 1);
        self.index.insert_with(hash, || self.pairs.insert(both_ways))
    }

    #[inline]
    pub fn reverse(&self, id: HostPairId) -> HostPairId {
        HostPairId(id.0 ^ u32::from(!self[id].is_loop))
    }

    /// Whether no packet has gone this way.
    pub fn is_silent(&self, id: HostPairId) -> bool {
        self[id].last_ns == 0
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: HostPairId) -> Option<&mut HostPairState> {
        self.pairs.all_mut().as_flattened_mut().get_mut(id.position())
    }

    #[inline(always)]
    pub fn prefetch(&self, id: HostPairId, with_hosts: bool) {
        let state = self.pairs.all().as_ptr().cast::<HostPairState>().wrapping_add(id.position());
        super::prefetch(state.wrapping_byte_add(offset_of!(HostPairState, key)));
        if with_hosts {
            super::prefetch(state);
        }
    }

    #[inline(always)]
    pub fn prefetch_index(&self, keys: &HashKeys, key: HostsKey) {
        self.index.prefetch(hash(keys, key));
    }

    /// Loads all that a new flow between these hosts will touch, once the index has been loaded.
    #[inline(always)]
    pub fn prefetch_pair(&self, keys: &HashKeys, key: HostsKey) {
        if let Some(pair) = self.index.guess(hash(keys, key), || ()) {
            (0..2).for_each(|side| self.prefetch(HostPairId::new(pair, side), key.is_hashed()));
        }
    }

    /// Both directions of the pair at `position`, if one is there.
    pub fn both_ways_at(&mut self, position: usize) -> Option<&mut [HostPairState; 2]> {
        Some(&mut self.pairs[Id::at(position)]).filter(|pair| pair[0].in_use)
    }

    pub fn remove_at(&mut self, keys: &HashKeys, position: usize) {
        let pair = Id::at(position);
        self.pairs[pair][0].in_use = false;
        self.index.remove(hash(keys, self.pairs[pair][0].key), pair);
        self.pairs.release(pair);
    }

    pub fn slab(&self) -> &Slab<[HostPairState; 2]> {
        &self.pairs
    }
}

impl Index<HostPairId> for HostPairs {
    type Output = HostPairState;

    #[inline(always)]
    fn index(&self, id: HostPairId) -> &HostPairState {
        &self.pairs.all().as_flattened()[id.position()]
    }
}

impl IndexMut<HostPairId> for HostPairs {
    #[inline(always)]
    fn index_mut(&mut self, id: HostPairId) -> &mut HostPairState {
        &mut self.pairs.all_mut().as_flattened_mut()[id.position()]
    }
}

const _: () = assert!(size_of::<HostPairState>() - offset_of!(HostPairState, key) == 64);

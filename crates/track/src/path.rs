//! The host-pair table. A path is one direction between two hosts; the two directions live side by side.

use std::io;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use rocetap_wire::HostPair;

use crate::copies::Doubling;
use crate::table::{self, Id, Keys, Slab};
use crate::{Memory, PacketCounts, Traffic};

const WINDOW_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathId(u32);

impl PathId {
    fn new(pair: Id, direction: u32) -> Self {
        Self((pair.position() as u32) << 1 | direction)
    }

    #[inline(always)]
    fn pair(self) -> Id {
        Id::at(self.0 as usize >> 1)
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

/// The first cache line is all that an ordinary packet touches.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Path {
    pub hosts: HostPair,
    packets: u32,
    window_bytes: u32,
    peak_bytes: u32,
    goodput_bytes: u64,
    pub last_ns: u64,

    first_ns: u64,
    /// When the capture was last found to have missed one of this path's packets.
    pub capture_loss_ns: u64,
    /// When a NAK last came for one of its flows, and which flow was not known.
    pub unpaired_nak_ns: u64,
    pub rare: RareCounts,
    /// When, in units of 2^20 ns, a packet last showed that its flow began before the tap was looking.
    joined: Option<NonZeroU32>,
    /// Flow entries that name this path.
    pub flows: u32,
    pub marked_dscp: Option<u8>,
    /// Above 0, replies have tended to carry their flow's UDP source port.
    pub port_symmetry: i8,
    pub doubling: Doubling,
    in_use: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RareCounts {
    pub retransmitted: u32,
    pub late: u32,
    pub capture_lost: u32,
    pub duplicates: u32,
    pub ecn_marked: u32,
    pub cnps: u32,
}

impl Path {
    #[inline(always)]
    pub fn count(&mut self, time_ns: u64, goodput_bytes: u16) {
        if self.packets == 0 {
            self.first_ns = time_ns;
        }
        let same_window = time_ns / WINDOW_NS == self.last_ns / WINDOW_NS;
        self.window_bytes = (self.window_bytes * u32::from(same_window)).saturating_add(goodput_bytes.into());
        self.peak_bytes = self.peak_bytes.max(self.window_bytes);
        self.goodput_bytes += u64::from(goodput_bytes);
        self.packets = self.packets.saturating_add(1);
        self.last_ns = time_ns;
    }

    pub fn note_joined(&mut self, time_ns: u64) {
        self.joined = Some(NonZeroU32::MIN | (time_ns >> 20) as u32);
    }

    /// Whether replies to requests that the tap never saw may still be on their way.
    pub fn was_just_joined(&self, time_ns: u64) -> bool {
        const ABOUT_20_MS: u32 = 20;
        self.joined.is_some_and(|joined| ((time_ns >> 20) as u32 | 1).abs_diff(joined.get()) <= ABOUT_20_MS)
    }

    /// What has not been reported yet, if anything.
    pub fn traffic(&self, now_ns: u64) -> Option<Traffic> {
        let (start_ns, end_ns) = match self.packets {
            0 if self.rare == RareCounts::default() => return None,
            0 => (now_ns, now_ns),
            _ => (self.first_ns.min(self.last_ns), self.last_ns),
        };
        let counts = PacketCounts {
            roce_packets: self.packets.into(),
            goodput_bytes: self.goodput_bytes,
            retransmitted_packets: self.rare.retransmitted.into(),
            late_packets: self.rare.late.into(),
            capture_lost_packets: self.rare.capture_lost.into(),
            duplicate_packets: self.rare.duplicates.into(),
            ecn_marked_packets: self.rare.ecn_marked.into(),
            cnps: self.rare.cnps.into(),
        };
        Some(Traffic { hosts: self.hosts, start_ns, end_ns, counts, peak_bytes_per_ms: self.peak_bytes })
    }

    pub fn mark_reported(&mut self) {
        (self.packets, self.goodput_bytes, self.peak_bytes, self.rare) = Default::default();
    }
}

/// Five cache lines long, so that the first lines of all pairs spread over every set of the cache.
#[repr(C)]
pub struct Pair {
    paths: [Path; 2],
    _padding: [u8; 64],
}

pub struct Paths {
    pairs: Slab<Pair>,
    index: table::Index,
}

fn ordered(hosts: &HostPair) -> (HostPair, u32) {
    if u128::from_ne_bytes(hosts.src.0) <= u128::from_ne_bytes(hosts.dst.0) {
        (*hosts, 0)
    } else {
        (hosts.reversed(), 1)
    }
}

fn hash(keys: &Keys, ordered: &HostPair) -> u32 {
    keys.within(keys.hosts(ordered), 0) as u32
}

impl Paths {
    pub fn new(host_pairs: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { pairs: Slab::new(host_pairs, memory)?, index: table::Index::new(host_pairs, memory)? })
    }

    /// `None` if the table is full.
    pub fn find_or_add(&mut self, keys: &Keys, hosts: &HostPair) -> Option<PathId> {
        let (ordered, direction) = ordered(hosts);
        let hash = hash(keys, &ordered);
        if let Some(pair) = self.index.find(hash, |pair| self.pairs[pair].paths[0].hosts == ordered) {
            return Some(PathId::new(pair, direction));
        }
        let paths =
            [ordered, ordered.reversed()].map(|hosts| Path { hosts, in_use: true, ..Path::default() });
        let pair = self.index.insert_with(hash, || self.pairs.insert(Pair { paths, _padding: [0; 64] }))?;
        Some(PathId::new(pair, direction))
    }

    /// A host that talks to itself has one path for both directions.
    pub fn reverse(&self, id: PathId) -> PathId {
        let hosts = &self[id].hosts;
        PathId(id.0 ^ u32::from(hosts.src != hosts.dst))
    }

    #[inline(always)]
    pub fn prefetch(&self, id: PathId) {
        table::prefetch(&self[id]);
    }

    #[inline(never)]
    pub fn prefetch_index(&self, keys: &Keys, hosts: &HostPair) {
        self.index.prefetch(hash(keys, &ordered(hosts).0));
    }

    /// Loads all that a new flow between these hosts will touch, once the index has been loaded.
    #[inline(never)]
    pub fn prefetch_pair(&self, keys: &Keys, hosts: &HostPair) {
        if let Some(pair) = self.index.find(hash(keys, &ordered(hosts).0), |_| true) {
            for path in &self.pairs[pair].paths {
                table::prefetch(path);
                table::prefetch(&path.first_ns);
            }
        }
    }

    /// Both directions of the pair at `position`, if one is there.
    pub fn pair_at(&mut self, position: usize) -> Option<&mut [Path; 2]> {
        Some(&mut self.pairs[Id::at(position)].paths).filter(|pair| pair[0].in_use)
    }

    pub fn remove_at(&mut self, keys: &Keys, position: usize) {
        let pair = Id::at(position);
        self.pairs[pair].paths[0].in_use = false;
        self.index.remove(hash(keys, &self.pairs[pair].paths[0].hosts), pair);
        self.pairs.release(pair);
    }

    pub fn slab(&self) -> &Slab<Pair> {
        &self.pairs
    }
}

impl Index<PathId> for Paths {
    type Output = Path;

    #[inline(always)]
    fn index(&self, id: PathId) -> &Path {
        &self.pairs[id.pair()].paths[id.0 as usize & 1]
    }
}

impl IndexMut<PathId> for Paths {
    #[inline(always)]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.pairs[id.pair()].paths[id.0 as usize & 1]
    }
}

const _: () = assert!(size_of::<Path>() == 128 && std::mem::offset_of!(Path, first_ns) == 64);

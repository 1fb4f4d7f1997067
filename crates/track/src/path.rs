//! The host-pair table. A path is one direction between two hosts; the two directions live side by side.

use std::hint::select_unpredictable;
use std::io;
use std::mem::offset_of;
use std::ops::{Index, IndexMut};

use rocetap_wire::HostPair;

use crate::copies::Doubling;
use crate::stamp::Stamp;
use crate::table::{self, HashKeys, HostsKey, Id, Slab};
use crate::{Memory, PacketCounts, Traffic};

const WINDOW_NS: u64 = 1_000_000;

/// One of the milliseconds that peak goodput is measured over.
#[derive(Clone, Copy)]
pub struct Window {
    start_ns: u64,
}

impl Window {
    pub fn around(time_ns: u64) -> Self {
        Self { start_ns: time_ns - time_ns % WINDOW_NS }
    }

    #[inline(always)]
    pub fn holds(self, time_ns: u64) -> bool {
        time_ns.wrapping_sub(self.start_ns) < WINDOW_NS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PathId(u32);

impl PathId {
    pub fn new(pair: Id, side: usize) -> Self {
        Self((2 * pair.position() + side) as u32)
    }

    #[inline(always)]
    pub fn position(self) -> usize {
        self.0 as usize
    }

    pub fn bits(self) -> u32 {
        self.0
    }
}

/// The second cache line is all that an ordinary packet or a new flow touches. A flow's is its first, so
/// the two tables do not compete for the same sets of the cache.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Path {
    pub hosts: HostPair,
    pub marked_dscp: Option<u8>,
    in_use: bool,
    pub rare: RareCounts,

    pub key: HostsKey,
    pub last_ns: u64,
    first_ns: u64,
    goodput_bytes: u64,
    packets: u32,
    window_bytes: u32,
    peak_bytes: u32,
    /// When a packet last showed that its flow began before the tap was looking.
    joined: Stamp<20>,
    /// When the capture was last found to have missed one of this path's packets.
    pub capture_loss: Stamp<20>,
    /// When a NAK last came for one of its flows, and which flow was not known.
    pub unpaired_nak: Stamp<10>,
    /// Flow entries that name this path.
    pub flows: u32,
    /// Above 0, replies have tended to carry their flow's UDP source port.
    pub port_symmetry: i8,
    pub doubling: Doubling,
    /// The host talks to itself, and this path serves both directions.
    is_loop: bool,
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
    pub fn joins(&self, key: HostsKey, hosts_if_hashed: &HostPair) -> bool {
        self.key == key && (!key.is_hashed() || self.hosts == *hosts_if_hashed)
    }

    /// The field, without loading its cache line if that can be helped.
    #[inline(always)]
    pub fn hosts(&self) -> HostPair {
        self.key.hosts().unwrap_or(self.hosts)
    }

    /// `window` holds `time_ns`.
    #[inline(always)]
    pub fn count(&mut self, window: Window, time_ns: u64, goodput_bytes: u16) {
        if self.packets == 0 {
            self.first_ns = time_ns;
        }
        let so_far = select_unpredictable(window.holds(self.last_ns), self.window_bytes, 0);
        self.window_bytes = so_far.saturating_add(goodput_bytes.into());
        self.peak_bytes = self.peak_bytes.max(self.window_bytes);
        self.goodput_bytes += u64::from(goodput_bytes);
        self.packets = self.packets.wrapping_add(1);
        self.last_ns = time_ns;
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
        self.capture_loss.expire(now_ns);
        self.unpaired_nak.expire(now_ns);
    }

    /// What has not been reported yet, if anything.
    pub fn traffic(&self, id: PathId, now_ns: u64) -> Option<Traffic> {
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
        let (hosts, peak_bytes_per_ms) = (self.hosts, self.peak_bytes);
        Some(Traffic { hosts, pair_number: id.bits(), start_ns, end_ns, counts, peak_bytes_per_ms })
    }

    pub fn mark_reported(&mut self) {
        (self.packets, self.goodput_bytes, self.peak_bytes, self.rare) = Default::default();
    }
}

pub struct Paths {
    pairs: Slab<[Path; 2]>,
    index: table::Index,
}

/// The same for both directions.
#[inline(always)]
fn hash(keys: &HashKeys, key: HostsKey) -> u32 {
    keys.either_way(key) as u32
}

impl Paths {
    pub fn new(host_pairs: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { pairs: Slab::new(host_pairs, memory)?, index: table::Index::new(host_pairs, memory)? })
    }

    /// `None` if the table is full.
    #[inline]
    pub fn find_or_add(&mut self, keys: &HashKeys, key: HostsKey, hosts: &HostPair) -> Option<PathId> {
        let hash = hash(keys, key);
        let side = |paths: &[Path; 2]| usize::from(!paths[0].joins(key, hosts));
        let holds_them = |pair: Id| self.pairs[pair][side(&self.pairs[pair])].joins(key, hosts);
        let pair = self.index.find(hash, holds_them).or_else(|| self.add(hash, key, hosts))?;
        Some(PathId::new(pair, side(&self.pairs[pair])))
    }

    #[inline(never)]
    fn add(&mut self, hash: u32, key: HostsKey, hosts: &HostPair) -> Option<Id> {
        let is_loop = hosts.src == hosts.dst;
        let mut paths = [(key, *hosts), (key.reversed(), hosts.reversed())].map(|(key, hosts)| Path {
            key,
            hosts,
            is_loop,
            in_use: true,
            ..Path::default()
        });
        // The busier direction tends to come first, and would crowd a quarter of the cache's sets.
        paths.swap(0, hash as usize & 1);
        self.index.insert_with(hash, || self.pairs.insert(paths))
    }

    #[inline]
    pub fn reverse(&self, id: PathId) -> PathId {
        PathId(id.0 ^ u32::from(!self[id].is_loop))
    }

    /// By [`PathId::position`].
    #[inline(always)]
    pub fn all_mut(&mut self) -> &mut [Path] {
        self.pairs.all_mut().as_flattened_mut()
    }

    #[inline(always)]
    pub fn prefetch(&self, id: PathId, with_hosts: bool) {
        let path = self.pairs.all().as_ptr().cast::<Path>().wrapping_add(id.position());
        table::prefetch(path.wrapping_byte_add(offset_of!(Path, key)));
        if with_hosts {
            table::prefetch(path);
        }
    }

    #[inline(always)]
    pub fn prefetch_index(&self, keys: &HashKeys, key: HostsKey) {
        self.index.prefetch(hash(keys, key));
    }

    /// Loads all that a new flow between these hosts will touch, once the index has been loaded.
    #[inline(always)]
    pub fn prefetch_pair(&self, keys: &HashKeys, key: HostsKey) {
        if let Some(pair) = self.index.guess(hash(keys, key)) {
            (0..2).for_each(|side| self.prefetch(PathId::new(pair, side), key.is_hashed()));
        }
    }

    /// Both directions of the pair at `position`, if one is there.
    pub fn pair_at(&mut self, position: usize) -> Option<&mut [Path; 2]> {
        Some(&mut self.pairs[Id::at(position)]).filter(|pair| pair[0].in_use)
    }

    pub fn remove_at(&mut self, keys: &HashKeys, position: usize) {
        let pair = Id::at(position);
        self.pairs[pair][0].in_use = false;
        self.index.remove(hash(keys, self.pairs[pair][0].key), pair);
        self.pairs.release(pair);
    }

    pub fn slab(&self) -> &Slab<[Path; 2]> {
        &self.pairs
    }
}

impl Index<PathId> for Paths {
    type Output = Path;

    #[inline(always)]
    fn index(&self, id: PathId) -> &Path {
        &self.pairs.all().as_flattened()[id.position()]
    }
}

impl IndexMut<PathId> for Paths {
    #[inline(always)]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.all_mut()[id.position()]
    }
}

const _: () = assert!(size_of::<Path>() == 128 && offset_of!(Path, key) == 64);

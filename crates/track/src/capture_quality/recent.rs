//! The latest packets, among which a mirror's copy finds its original.
//!
//! Every packet is appended to a log, which costs three stores. The index over the log is brought up to date only
//! when a packet that does not advance its flow is looked up, and on a healthy mirror few are.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use arrayvec::ArrayVec;
use rocetap_wire::{IpFields, Packet};

use crate::Memory;
use crate::arrival::Arrival;
use crate::table::{Region, prefetch};

/// The log holds a millisecond at 130 Mpps. Only the chunks that the window needs are in use, so they stay cached.
const POSITION_BITS: u32 = 17;
const CAPACITY: usize = 1 << POSITION_BITS;
const CHUNK: usize = 1024;
const BUCKETS: usize = CAPACITY / 4;
const WAYS: usize = 8;
/// Lookups that will probably find nothing may index one packet in this many.
const INDEXED_ONE_IN: usize = 16;
const NEIGHBOURS: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Logged {
    /// 0 once it has turned out to be a copy.
    pub print: u64,
    pub time_ns: u64,
    pub ip: IpFields,
}

/// What the copies of a logged packet have shown.
#[derive(Clone, Copy, Default)]
pub struct CopiesSeen {
    /// Those with its own TTL.
    pub identical: u8,
    pub has_later_hop: bool,
    pub is_marked: bool,
}

/// Positions in the log, oldest first.
pub type Twins = ArrayVec<usize, WAYS>;

/// Slots of a tag and a position, newest first.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Bucket([u32; WAYS]);

struct Chunk {
    start: usize,
    unindexed: Range<usize>,
    latest_ns: u64,
}

pub struct Recent {
    log: Region<Logged>,
    copies: Region<CopiesSeen>,
    buckets: Region<Bucket>,
    /// Oldest first. The last `stale_chunks` are not indexed.
    closed: VecDeque<Chunk>,
    stale_chunks: usize,
    spare: Vec<usize>,
    open: Chunk,
    burst: Range<usize>,
    is_burst_prefetched: bool,
    /// The packet that is being tracked. Those after it in its burst have not come yet.
    current: usize,
    closed_packets: u64,
    index_credit: usize,
    keep_ns: u64,
}

/// What two copies of a packet share, less the IP header's identity and what [`with_syndrome`] adds.
#[inline(always)]
pub fn fingerprint(arrival: &Arrival<'_>) -> u64 {
    let packet = &arrival.packet;
    // The PSN goes back to the wire's order, which cancels its decoding.
    let sequence = packet.psn().get().swap_bytes() | u32::from(packet.opcode().0);
    arrival.hash ^ u64::from(sequence)
}

/// An ACK and a NAK differ only in this.
#[inline(always)]
pub fn with_syndrome(print: u64, acknowledgement: &Packet<'_>) -> u64 {
    print ^ u64::from(acknowledgement.byte_after_bth().unwrap_or(0)) << 32
}

/// The bucket, and the tag in its place in a slot. No tag is 0.
#[inline(always)]
fn locate(print: u64, ip: IpFields) -> (usize, u32) {
    let hash = (print ^ u64::from(ip.identity()) << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let hash = (hash ^ hash >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> (64 - BUCKETS.ilog2())) as usize, ((hash >> 32) as u32 | 1) << POSITION_BITS)
}

impl Recent {
    pub fn new(keep_ns: u64, memory: Memory) -> io::Result<Self> {
        let mut recent = Self {
            log: Region::new(CAPACITY, memory)?,
            copies: Region::new(CAPACITY, memory)?,
            buckets: Region::new(BUCKETS, memory)?,
            closed: VecDeque::with_capacity(CAPACITY / CHUNK),
            stale_chunks: 0,
            spare: Vec::with_capacity(CAPACITY / CHUNK),
            open: Chunk { start: 0, unindexed: 0..0, latest_ns: 0 },
            burst: 0..0,
            is_burst_prefetched: false,
            current: 0,
            closed_packets: 0,
            index_credit: CAPACITY,
            keep_ns,
        };
        recent.grow();
        Ok(recent)
    }

    pub fn keep_at_least(&mut self, keep_ns: u64) {
        self.keep_ns = self.keep_ns.max(keep_ns);
    }

    /// How many have been logged, ever.
    pub fn packets(&self) -> u64 {
        self.closed_packets + (self.burst.end - self.open.start) as u64
    }

    #[inline(always)]
    pub fn is_at_start(&self) -> bool {
        self.closed_packets == 0
    }

    fn grow(&mut self) -> Option<usize> {
        let start = self.log.len();
        (0..CHUNK).try_for_each(|_| {
            self.log.push(Logged::default()).and(self.copies.push(CopiesSeen::default()))
        })?;
        Some(start)
    }

    /// Gives the place for each packet.
    #[inline(always)]
    pub fn begin_burst(&mut self, packets: usize) -> &mut [Logged] {
        if self.burst.end + packets > self.open.start + CHUNK {
            self.next_chunk();
        }
        (self.burst, self.is_burst_prefetched) = (self.burst.end..self.burst.end + packets, false);
        &mut self.log[self.burst.clone()]
    }

    /// Nothing is dropped until the log has been full once, so a second tap is found however far its clock is off.
    #[inline(never)]
    fn next_chunk(&mut self) {
        let Chunk { start, latest_ns, .. } = self.open;
        self.closed.push_back(Chunk {
            start,
            unindexed: self.open.unindexed.start..self.burst.end,
            latest_ns,
        });
        self.stale_chunks += 1;
        self.closed_packets += (self.burst.end - start) as u64;
        self.index_credit = (self.index_credit + CHUNK / INDEXED_ONE_IN).min(CAPACITY);
        let start = self.grow().unwrap_or_else(|| {
            while let Some(old) =
                self.closed.pop_front_if(|old| old.latest_ns.abs_diff(latest_ns) > self.keep_ns)
            {
                self.spare.push(old.start);
            }
            self.spare.pop().or_else(|| Some(self.closed.pop_front()?.start)).unwrap_or(start)
        });
        self.stale_chunks = self.stale_chunks.min(self.closed.len());
        (self.open, self.burst) = (Chunk { start, unindexed: start..start, latest_ns }, start..start);
    }

    /// Takes the latest time of the burst, once its places are filled, and gives that of the burst before.
    #[inline(always)]
    pub fn seal_burst(&mut self, latest_ns: u64) -> u64 {
        std::mem::replace(&mut self.open.latest_ns, latest_ns)
    }

    /// Takes back the packets of the burst from this one on, which will be logged again.
    pub fn cut_burst(&mut self, nth: usize) {
        let end = self.burst.start + nth;
        self.log[end..self.burst.end].fill(Logged::default());
        self.open.unindexed.start = self.open.unindexed.start.min(end);
        (self.burst.end, self.current) = (end, end);
        self.open.latest_ns = end.checked_sub(1).map_or(0, |last| self.log[last].time_ns);
    }

    /// Says which packet is being tracked, before it is looked up.
    #[inline(always)]
    pub fn move_to(&mut self, nth_of_burst: usize) {
        self.current = self.burst.start + nth_of_burst;
    }

    pub fn nth_of_burst(&self) -> usize {
        self.current - self.burst.start
    }

    #[inline(always)]
    pub fn add_syndrome(&mut self, nth_of_burst: usize, acknowledgement: &Packet<'_>) {
        let logged = &mut self.log[self.burst.start + nth_of_burst];
        logged.print = with_syndrome(logged.print, acknowledgement);
    }

    #[inline(always)]
    pub fn current(&self) -> Logged {
        self.log[self.current]
    }

    #[inline(always)]
    pub fn at(&self, position: usize) -> (Logged, CopiesSeen) {
        (self.log[position], self.copies[position])
    }

    #[inline(always)]
    pub fn copies_of(&mut self, position: usize) -> &mut CopiesSeen {
        &mut self.copies[position]
    }

    pub fn restamp(&mut self, position: usize, time_ns: u64) {
        self.log[position].time_ns = time_ns;
    }

    /// A copy must not prolong the window of its original.
    #[inline(always)]
    pub fn forget_current(&mut self) {
        self.log[self.current].print = 0;
    }

    /// Lets later lookups find the current packet even if they cannot afford to catch up.
    pub fn index_current(&mut self) {
        self.index(self.current..self.current + 1);
        if self.open.unindexed.start == self.current {
            self.open.unindexed.start += 1;
        }
    }

    /// Indexes all before the current packet, if that is cheap enough.
    #[inline]
    pub fn catch_up_if_affordable(&mut self) {
        let stale = self.stale_chunks * CHUNK + self.current.saturating_sub(self.open.unindexed.start);
        if let Some(credit) = self.index_credit.checked_sub(stale) {
            self.index_credit = credit;
            self.catch_up();
        }
    }

    #[inline]
    pub fn catch_up(&mut self) {
        for nth in self.closed.len() - std::mem::take(&mut self.stale_chunks)..self.closed.len() {
            let unindexed = std::mem::take(&mut self.closed[nth].unindexed);
            self.index(unindexed);
        }
        if !std::mem::replace(&mut self.is_burst_prefetched, true) {
            for logged in &self.log[self.open.unindexed.start.min(self.burst.end)..self.burst.end] {
                prefetch(self.buckets.as_ptr().wrapping_add(locate(logged.print, logged.ip).0));
            }
        }
        if self.open.unindexed.start < self.current {
            self.index(self.open.unindexed.start..self.current);
            self.open.unindexed.start = self.current;
        }
    }

    /// The same between two bursts.
    pub fn catch_up_to_end(&mut self) {
        self.current = self.burst.end;
        self.catch_up();
    }

    fn index(&mut self, positions: Range<usize>) {
        if self.buckets.is_empty() {
            while self.buckets.push(Bucket::default()).is_some() {}
        }
        for position in positions {
            let Logged { print, ip, .. } = self.log[position];
            if print == 0 {
                continue;
            }
            let (bucket, tag) = locate(print, ip);
            let (Bucket(slots), slot) = (&mut self.buckets[bucket], tag | position as u32);
            if !slots.iter().fold(false, |any, &other| any | (other == slot)) {
                *slots = std::array::from_fn(|way| if way == 0 { slot } else { slots[way - 1] });
                self.copies[position] = CopiesSeen { is_marked: ip.is_marked(), ..CopiesSeen::default() };
            }
        }
    }

    /// The indexed packets before the current one that have this fingerprint and IP identity, however old.
    #[inline]
    pub fn twins(&self, print: u64, ip: IpFields) -> Twins {
        let ((bucket, tag), mut twins) = (locate(print, ip), Twins::new());
        for slot in self.buckets.get(bucket).iter().flat_map(|bucket| bucket.0.iter().rev()) {
            let position = (slot ^ tag) as usize;
            if position < CAPACITY
                && (self.log[position].print, self.log[position].ip.identity()) == (print, ip.identity())
                && !(self.current..self.burst.end).contains(&position)
            {
                twins.push(position);
            }
        }
        twins
    }

    /// Whether another packet close to this one has its IPv4 identification, as where that never changes.
    pub fn shares_id(&self, position: usize) -> bool {
        let (own, around) = (self.log[position], position.saturating_sub(NEIGHBOURS)..position + NEIGHBOURS);
        let has_it =
            |other: &Logged| other.ip.id() == own.ip.id() && other.print ^ own.print != 0 && other.print != 0;
        // Acknowledgements that are yet to be tracked lack their syndrome.
        let mut known = around.filter(|at| !(self.current..self.burst.end).contains(at));
        known.any(|at| self.log.get(at).is_some_and(has_it))
    }
}

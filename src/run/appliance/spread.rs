//! Deals host pairs out to workers in software, where the device cannot.
//!
//! The worker that polls the ports keeps a share and passes the rest on in bursts. Those come back with
//! their packets for it to free, so that the mbufs' own fields never leave its cache. It receives only while
//! every other worker has room, so nothing is lost on the way: under overload the port's own queue
//! overflows, and its counter shows it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::queue::ArrayQueue;
use rocetap_dpdk::Burst;
use rocetap_wire::{Endpoint, LinkType, Parsed};

const BURSTS_PER_LINK: usize = 32;
/// The most packets on their way to one worker, or in its hands.
pub const PACKETS_PER_LINK: usize = (BURSTS_PER_LINK + 2) * Burst::CAPACITY;

struct Link<'a> {
    full: ArrayQueue<Burst<'a>>,
    spare: ArrayQueue<Burst<'a>>,
    /// Nothing more will be sent.
    closed: AtomicBool,
}

struct Outbox<'a> {
    link: Arc<Link<'a>>,
    filling: Burst<'a>,
}

impl Outbox<'_> {
    fn has_room(&self) -> bool {
        !self.link.spare.is_empty()
    }

    fn send(&mut self) {
        if let Some(mut spare) = self.link.spare.pop() {
            spare.clear();
            // Either queue can hold every burst.
            let _ = self.link.full.push(mem::replace(&mut self.filling, spare));
        }
    }
}

impl Drop for Outbox<'_> {
    fn drop(&mut self) {
        let _ = self.link.full.push(mem::take(&mut self.filling));
        self.link.closed.store(true, Ordering::Release);
    }
}

/// Dropping it sends what is left, and ends the inboxes.
pub struct Spreader<'a> {
    outboxes: Vec<Outbox<'a>>,
    kept: Burst<'a>,
    seed: u64,
}

pub struct Inbox<'a>(Arc<Link<'a>>);

impl<'a> Spreader<'a> {
    pub fn new(other_workers: usize, seed: u64) -> (Self, Vec<Inbox<'a>>) {
        let connect = |_| {
            let queue = || ArrayQueue::new(BURSTS_PER_LINK + 2);
            let link = Arc::new(Link { full: queue(), spare: queue(), closed: AtomicBool::new(false) });
            (0..BURSTS_PER_LINK).for_each(|_| drop(link.spare.push(Burst::default())));
            (Outbox { link: link.clone(), filling: Burst::default() }, Inbox(link))
        };
        let (outboxes, inboxes) = (0..other_workers).map(connect).unzip();
        (Self { outboxes, kept: Burst::default(), seed }, inboxes)
    }

    /// Whether another burst can be dealt out, whoever its packets are for.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.outboxes.iter().all(Outbox::has_room)
    }

    /// Leaves this worker's share in `burst`.
    pub fn deal(&mut self, burst: &mut Burst<'a>) {
        let workers = self.outboxes.len() + 1;
        let is_busy = burst.is_full();
        for packet in burst.drain() {
            let Some(other) = worker_for(packet.data(), workers, self.seed).checked_sub(1) else {
                self.kept.push(packet);
                continue;
            };
            let outbox = &mut self.outboxes[other];
            outbox.filling.push(packet);
            if outbox.filling.is_full() {
                outbox.send();
            }
        }
        mem::swap(burst, &mut self.kept);
        if !is_busy {
            self.send_partial_bursts();
        }
    }

    /// Only to workers that have run out, or a trickle would use up the bursts one packet at a time.
    pub fn send_partial_bursts(&mut self) {
        let starved = |outbox: &&mut Outbox| !outbox.filling.is_empty() && outbox.link.full.is_empty();
        self.outboxes.iter_mut().filter(starved).for_each(Outbox::send);
    }
}

impl<'a> Inbox<'a> {
    /// Lends the next burst to `work`, if one is waiting.
    #[inline]
    pub fn receive<T>(&mut self, work: impl FnOnce(&Burst<'a>) -> T) -> Option<T> {
        let burst = self.0.full.pop()?;
        burst.prefetch();
        let result = work(&burst);
        let _ = self.0.spare.push(burst);
        Some(result)
    }

    pub fn has_ended(&self) -> bool {
        self.0.closed.load(Ordering::Acquire) && self.0.full.is_empty()
    }
}

/// The same for both directions between two hosts, inside any tunnel. Other frames go to the first worker.
#[inline]
fn worker_for(frame: &[u8], workers: usize, seed: u64) -> usize {
    let hosts = match rocetap_wire::Plain::new(frame).map(|plain| plain.packet()) {
        Some(packet) => packet.hosts,
        None => match rocetap_wire::parse(LinkType::Ethernet, frame).0 {
            Ok(Parsed::Roce(packet)) => packet.hosts,
            _ => return 0,
        },
    };
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = |host: Endpoint| {
        let bits = u128::from_be_bytes(host.gid());
        fold(bits as u64 ^ seed, (bits >> 64) as u64 ^ ODD)
    };
    let pair = fold(hash(hosts.src).wrapping_add(hash(hosts.dst)) ^ u64::from(hosts.vni.bits()), ODD);
    ((u128::from(pair) * workers as u128) >> 64) as usize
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
        let mut shares = [0; 3];
        for (src, dst) in (0..100).flat_map(|src| (100..130).map(move |dst| (src, dst))) {
            let worker = worker_for(&frame(src, dst), 3, 0x1234_5678_9abc_def0);
            let mut tagged_reply = frame(dst, src);
            tagged_reply.splice(12..12, [0x81, 0, 0, 5]);
            assert_eq!(worker_for(&tagged_reply, 3, 0x1234_5678_9abc_def0), worker);
            shares[worker] += 1;
        }
        assert!(shares.iter().all(|share| (900..1100).contains(share)), "{shares:?}");
    }
}

//! Spreads host pairs over a group's workers in software.
//!
//! A worker that polls the ports keeps its share and passes the rest on in bursts. Those come back with their
//! packets for it to free, so that the mbufs' own fields never leave its cache. It receives only while it has
//! bursts to spare, so nothing is lost on the way: under overload the port's own queue overflows, and its
//! counter shows it.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crossbeam::queue::ArrayQueue;
use rocetap_dpdk::Burst;
use rocetap_wire::{HashKeys, HostPair, LinkType, Parsed};

/// The senders are the first workers of the group, so one index serves for both.
struct Exchange<'a> {
    /// For each worker: bursts with the index of their sender.
    inboxes: Vec<ArrayQueue<(usize, Burst<'a>)>>,
    /// For each sender.
    spares: Vec<ArrayQueue<Burst<'a>>>,
    open_senders: AtomicUsize,
}

/// A distributor for each of the first `senders` workers, with so many `bursts`, and an inbox for every worker.
pub fn connect_workers<'a>(
    workers: usize,
    senders: usize,
    bursts: usize,
    seed: u64,
) -> (Vec<Distributor<'a>>, Vec<Inbox<'a>>) {
    // Each queue can hold every burst that may come to it, so no push fails.
    let spares = |_| {
        let spares = ArrayQueue::new(bursts + 1);
        (workers - 1..bursts).for_each(|_| drop(spares.push(Burst::default())));
        spares
    };
    let exchange = Arc::new(Exchange {
        inboxes: (0..workers).map(|_| ArrayQueue::new(senders * bursts + 1)).collect(),
        spares: (0..senders).map(spares).collect(),
        open_senders: AtomicUsize::new(senders),
    });
    let distributor = |own| Distributor {
        exchange: exchange.clone(),
        own,
        filling: (0..workers).map(|_| Burst::default()).collect(),
        keys: HashKeys::new(seed),
    };
    let inbox = |own| Inbox { exchange: exchange.clone(), own };
    ((0..senders).map(distributor).collect(), (0..workers).map(inbox).collect())
}

/// Dropping it sends what is left. The inboxes end when every distributor has been dropped.
pub struct Distributor<'a> {
    exchange: Arc<Exchange<'a>>,
    own: usize,
    /// For each worker, this one included.
    filling: Vec<Burst<'a>>,
    keys: HashKeys,
}

impl<'a> Distributor<'a> {
    /// Whether another burst can be distributed, whoever its packets are for.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.exchange.spares[self.own].len() >= self.filling.len() - 1
    }

    /// Leaves this worker's share in `burst`.
    pub fn distribute(&mut self, burst: &mut Burst<'a>) {
        let is_busy = burst.is_full();
        for packet in burst.drain() {
            let worker = worker_for(packet.data(), self.filling.len(), &self.keys);
            self.filling[worker].push(packet);
            if worker != self.own && self.filling[worker].is_full() {
                self.send(worker);
            }
        }
        mem::swap(burst, &mut self.filling[self.own]);
        if !is_busy {
            self.send_partial_bursts();
        }
    }

    /// Only to workers that have run out, or a trickle would use up the bursts one packet at a time.
    pub fn send_partial_bursts(&mut self) {
        for worker in 0..self.filling.len() {
            if !self.filling[worker].is_empty() && self.exchange.inboxes[worker].is_empty() {
                self.send(worker);
            }
        }
    }

    fn send(&mut self, worker: usize) {
        if let Some(mut spare) = self.exchange.spares[self.own].pop() {
            spare.clear();
            let _ = self.exchange.inboxes[worker]
                .push((self.own, mem::replace(&mut self.filling[worker], spare)));
        }
    }
}

impl Drop for Distributor<'_> {
    fn drop(&mut self) {
        for (inbox, rest) in self.exchange.inboxes.iter().zip(self.filling.drain(..)) {
            if !rest.is_empty() {
                let _ = inbox.push((self.own, rest));
            }
        }
        self.exchange.open_senders.fetch_sub(1, Ordering::Release);
    }
}

/// What other workers have passed on to this one.
pub struct Inbox<'a> {
    exchange: Arc<Exchange<'a>>,
    own: usize,
}

impl<'a> Inbox<'a> {
    /// Lends the next burst to `work`, if one is waiting.
    #[inline]
    pub fn receive(&mut self, work: impl FnOnce(&Burst<'a>)) {
        if let Some((sender, burst)) = self.exchange.inboxes[self.own].pop() {
            burst.prefetch();
            work(&burst);
            let _ = self.exchange.spares[sender].push(burst);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.exchange.open_senders.load(Ordering::Acquire) == 0 && self.exchange.inboxes[self.own].is_empty()
    }
}

/// The same for both directions between two hosts, inside any tunnel. Other frames go to the first worker.
#[inline]
fn worker_for(frame: &[u8], workers: usize, keys: &HashKeys) -> usize {
    let hosts = match rocetap_wire::usual::ipv4(frame) {
        Some(packet) => packet.hosts(),
        None => match rocetap_wire::parse(LinkType::Ethernet, frame).0 {
            Ok(Parsed::Roce(packet)) => packet.hosts(),
            _ => return 0,
        },
    };
    worker_of(&hosts, workers, keys)
}

#[inline]
pub fn worker_of(hosts: &HostPair, workers: usize, keys: &HashKeys) -> usize {
    ((u128::from(hosts.symmetric_hash(keys)) * workers as u128) >> 64) as usize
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
        let (mut shares, keys) = ([0; 3], HashKeys::new(0x1234_5678_9abc_def0));
        for (src, dst) in (0..100).flat_map(|src| (100..130).map(move |dst| (src, dst))) {
            let worker = worker_for(&frame(src, dst), 3, &keys);
            let mut tagged_reply = frame(dst, src);
            tagged_reply.splice(12..12, [0x81, 0, 0, 5]);
            assert_eq!(worker_for(&tagged_reply, 3, &keys), worker);
            shares[worker] += 1;
        }
        assert!(shares.iter().all(|share| (900..1100).contains(share)), "{shares:?}");
    }
}

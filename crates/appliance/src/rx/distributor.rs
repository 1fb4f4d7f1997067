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
use rocetap_wire::{LinkType, Sharding};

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
        sharding: Sharding::new(workers, seed),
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
    sharding: Sharding,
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
            let worker = self.sharding.of_frame(LinkType::Ethernet, packet.data());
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

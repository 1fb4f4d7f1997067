//! The frames that have come and are not tracked yet: first in the order of arrival, then, those of a direction
//! whose clock is behind, until their time.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;

use rocetap_wire::{HostsKey, LinkType};

use crate::arrival::Arrival;
use crate::table::{Id, Slab, reserved};
use crate::{Frame, Memory};

/// Holds a storage command or a CM request inside two tunnels.
const KEPT_BYTES: usize = 488;

pub struct Held {
    time_ns: u64,
    /// With its tenant, as far as that was known when it came.
    hosts: HostsKey,
    len: u16,
    link: LinkType,
    pub follows_interruption: bool,
    data: [u8; KEPT_BYTES],
}

impl Held {
    pub fn frame(&self) -> Frame<'_> {
        Frame { time_ns: self.time_ns, link: self.link, port: 0, data: &self.data[..self.len.into()] }
    }
}

pub struct Queue {
    frames: Slab<Held>,
    arrived: VecDeque<Id>,
    /// By corrected time, then by order of arrival.
    delayed: BinaryHeap<Reverse<(u64, u64, usize)>>,
    serial: u64,
}

impl Queue {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self {
            frames: Slab::new(capacity, memory)?,
            arrived: reserved(capacity, memory).into(),
            delayed: reserved(capacity, memory).into(),
            serial: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.frames.len()
    }

    pub fn room(&self) -> usize {
        self.frames.capacity() - self.frames.len()
    }

    pub fn arrived_len(&self) -> usize {
        self.arrived.len()
    }

    pub fn arrived(&self) -> impl Iterator<Item = &Held> {
        self.arrived.iter().map(|&id| &self.frames[id])
    }

    /// The caller has made room.
    pub fn push(&mut self, arrival: &Arrival<'_>, follows_interruption: bool) {
        let (Frame { link, data: captured, .. }, mut data) = (*arrival.frame, [0; KEPT_BYTES]);
        let len = captured.len().min(KEPT_BYTES);
        data[..len].copy_from_slice(&captured[..len]);
        let (time_ns, hosts, len) = (arrival.time_ns, arrival.key, len as u16);
        self.arrived.extend(self.frames.insert(Held {
            time_ns,
            hosts,
            len,
            link,
            follows_interruption,
            data,
        }));
    }

    /// The next frame to track, given how far each direction's clock is behind. Once no more have arrived, those
    /// that are delayed until `due_ns` follow.
    pub fn pop(&mut self, lag_of: impl Fn(HostsKey) -> u64, due_ns: u64) -> Option<Id> {
        loop {
            let next = self.arrived.front().copied();
            let now_ns = next.map_or(due_ns, |id| self.frames[id].time_ns);
            if let Some(&Reverse((_, _, position))) = self.delayed.peek().filter(|first| first.0.0 <= now_ns)
            {
                self.delayed.pop();
                return Some(Id::at(position));
            }
            let id = self.arrived.pop_front()?;
            let held = &mut self.frames[id];
            let lag_ns @ 1.. = lag_of(held.hosts) else { return Some(id) };
            (held.time_ns, self.serial) = (held.time_ns.saturating_add(lag_ns), self.serial + 1);
            self.delayed.push(Reverse((held.time_ns, self.serial, id.position())));
        }
    }

    pub fn get(&self, id: Id) -> &Held {
        &self.frames[id]
    }

    pub fn release(&mut self, id: Id) {
        self.frames.release(id);
    }
}

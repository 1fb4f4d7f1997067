//! The two CPU proxies of a connection, and the counters that they share with the GPUs.

use std::collections::VecDeque;

use super::net_ib::{self, Element};
use super::plan::{NetConnection, Plan};
use crate::{End, Message};

/// A pipe's transfers, counted at each stage of their way.
#[derive(Clone, Default)]
pub(super) struct PipeState {
    /// The receiver has entered the collectives of so many.
    pub expected: u32,
    pub produced: u32,
    pub arrived: u32,
    pub consumed: u32,
    /// The sender may use their slots again.
    pub freed: u32,
    /// Of those produced for the network.
    pub sizes: Vec<u32>,
    /// The lanes that last sent into it and received from it.
    pub lanes: [usize; 2],
}

/// Transfers end in order, each once all of its QPs have reported it.
#[derive(Clone, Default)]
pub(super) struct Completions {
    pub done: u32,
    reports: VecDeque<u32>,
}

impl Completions {
    pub fn report(&mut self, transfer: u32, qps: u32) {
        let index = (transfer - self.done) as usize;
        self.reports.resize(self.reports.len().max(index + 1), 0);
        self.reports[index] += 1;
        while self.reports.front() == Some(&qps) {
            self.reports.pop_front();
            self.done += 1;
        }
    }
}

/// As [`super::ConnectionTruth`] defines them.
#[derive(Clone, Copy, Default)]
pub(super) enum Phase {
    #[default]
    Idle,
    WaitingForSender,
    WaitingForReceiver,
    Transferring,
}

#[derive(Clone, Default)]
pub(super) struct Proxies {
    pub cts_posted: u32,
    pub cts_arrived: u32,
    pub sent: u32,
    pub bytes: u64,
    pub received: Completions,
    pub acknowledged: Completions,
    pub is_poll_due: bool,
    /// By phase, without the one that still lasts.
    pub spent_ns: [u64; 4],
    phase: Phase,
    phase_began_ns: u64,
}

fn least(connection: &NetConnection, pipes: &[PipeState], count: impl Fn(&PipeState) -> u32) -> u32 {
    connection.pipes.iter().map(|&pipe| count(&pipes[pipe])).min().unwrap_or(0)
}

impl Proxies {
    /// What either proxy can post now, each with its QP's place in the connection.
    pub fn poll(
        &mut self,
        plan: &Plan,
        connection: &NetConnection,
        pipes: &[PipeState],
    ) -> Vec<(u32, End, Message)> {
        let (layout, mut posts) = (plan.job.layout, Vec::new());
        let slots = connection.buffering.slots;
        while self.cts_posted < least(connection, pipes, |pipe| pipe.expected.min(pipe.consumed + slots)) {
            let len = connection.pipes.len() * layout.element_len();
            let cts = connection.fifo.at(layout.slot_offset(self.cts_posted)).write(len as u32);
            posts.push((0, End::Passive, Message { transfer: Some(self.cts_posted), ..cts }));
            self.cts_posted += 1;
        }
        while self.sent < least(connection, pipes, |pipe| pipe.produced).min(self.cts_arrived) {
            let part = |(element, &pipe): (usize, &usize)| {
                (connection.slot(element, self.sent), pipes[pipe].sizes[self.sent as usize])
            };
            let parts: Vec<_> = connection.pipes.iter().enumerate().map(part).collect();
            let writes = net_ib::writes(&plan.job, self.sent, &parts, connection.sizes);
            posts.extend(writes.into_iter().map(|(qp, write)| (qp, End::Active, write)));
            self.bytes += parts.iter().map(|&(_, bytes)| u64::from(bytes)).sum::<u64>();
            self.sent += 1;
        }
        posts
    }

    /// After every change of the counts.
    pub fn note_phase(&mut self, connection: &NetConnection, pipes: &[PipeState], now: u64) {
        let has_data = least(connection, pipes, |pipe| pipe.produced) > self.sent;
        let phase = match (self.cts_arrived > self.sent, has_data) {
            _ if self.acknowledged.done < self.sent => Phase::Transferring,
            (true, _) => Phase::WaitingForSender,
            (false, true) => Phase::WaitingForReceiver,
            (false, false) => Phase::Idle,
        };
        if phase as usize != self.phase as usize {
            self.spent_ns[self.phase as usize] += now - self.phase_began_ns;
            (self.phase, self.phase_began_ns) = (phase, now);
        }
    }
}

/// The payload of a transfer's CTS, or of the write that ends a group.
pub(super) fn write_payload(
    plan: &Plan,
    connection: &NetConnection,
    pipes: &[PipeState],
    (from, transfer): (End, u32),
    out: &mut [u8],
) {
    let (layout, count) = (plan.job.layout, connection.pipes.len() as u32);
    for (nth, &pipe) in connection.pipes.iter().enumerate() {
        if from == End::Passive {
            let net_ib::Region { address, key } = connection.slot(nth, transfer);
            let (room, tag) = (connection.buffering.room, plan.placement.ranks[plan.pipes[pipe].from]);
            let element = Element { address, room, key, count, tag, index: u64::from(transfer) + 1 };
            layout.write(&element, &mut out[nth * layout.element_len()..]);
        } else if count > 1 {
            out[4 * nth..][..4].copy_from_slice(&pipes[pipe].sizes[transfer as usize].to_le_bytes());
        }
    }
}

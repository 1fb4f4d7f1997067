//! The host and the target of one storage connection.

use rand::Rng;
use rand::seq::IndexedRandom;
use rocetap_wire::ulp::nvme;

use super::{BUFFERS, Context, MAX_DEPTH, Step};
use crate::label::{Flavor, Io, Part, Route};
use crate::{IoOp, Message, Op, Protocol, Queue, capsule};

const CONNECT: u32 = 0x01;
const PROPERTY_GET: u32 = 0x04;
const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const ASYNC_EVENT_REQUEST: u8 = 0x0c;
const KEEP_ALIVE: u8 = 0x18;
/// Persistent loss, inaccessible, and in transition.
const ANA_STATUSES: std::ops::RangeInclusive<u16> = 0x0301..=0x0303;
/// A target's time to find a buffer for a write.
const ALLOCATION_NS: std::ops::Range<u64> = 2_000..6_000;

const DATA_OUT_BYTES: u32 = 4096;

fn error_statuses(protocol: Protocol) -> [u16; 3] {
    match protocol {
        // Unrecovered read error, write fault, and block out of range.
        Protocol::Nvme => [0x0281, 0x0280, 0x0080],
        // Check condition for a medium error, a hardware error and an illegal request.
        Protocol::Iser | Protocol::Srp => [0x0302, 0x0402, 0x0502],
        // I/O error, no space, and a stale handle.
        Protocol::Nfs3 | Protocol::Nfs4 => [5, 28, 70],
    }
}

/// One part of `io`; its data begins `offset` bytes into the host's buffer.
fn message(op: Op, bytes: u32, offset: u32, io: Io, part: Part) -> Message {
    let address = BUFFERS + (u64::from(io.command_id) << 24) + u64::from(offset);
    let key = u32::from(io.queue) << 24 ^ (u32::from(io.command_id) + 0x100) << 8 | io.serial as u32 & 0xff;
    let key = key ^ (offset / io.piece_bytes()) << 28;
    Message { io: Some((io, part)), ..Message::new(op, bytes, address, key) }
}

/// A SEND of the protocol's headers and so much data.
fn send(io: Io, part: Part, data_bytes: u32) -> Message {
    let bare = message(Op::Send, 0, 0, io, part);
    Message { bytes: capsule::headers(&bare).len() as u32 + data_bytes, ..bare }
}

pub(crate) struct Host {
    queue: Queue,
    submitted: u64,
    awaited: u32,
    /// The last one freed is the next one used.
    free_ids: Vec<u16>,
    next_id: u16,
}

impl Host {
    pub fn new(queue: Queue) -> Self {
        Self { queue, submitted: 0, awaited: 0, free_ids: Vec::new(), next_id: 0 }
    }

    pub fn start(&mut self, context: &mut Context) {
        if self.queue.connect && self.queue.protocol == Protocol::Nvme {
            let route = if self.queue.queue == 0 { Route::Fetched } else { Route::InCapsule };
            let io = Io {
                serial: u64::MAX,
                immediate_bytes: if route == Route::InCapsule { 1024 } else { 0 },
                status: Some(self.queue.connect_status),
                ..self.command(nvme::FABRICS, CONNECT, 1024, route)
            };
            self.send(io, context);
        } else {
            self.fill_queue(context);
        }
    }

    pub fn is_done(&self) -> bool {
        self.submitted == self.queue.commands && self.awaited == 0
    }

    pub fn submit(&mut self, context: &mut Context) {
        if self.submitted == self.queue.commands {
            return;
        }
        let mut io = if self.queue.queue == 0 { self.admin_command() } else { self.io_command(context) };
        self.submitted += 1;
        if self.queue.fuses && io.op == Some(IoOp::Write) {
            let compare = Io {
                fused: 1,
                immediate_bytes: io.immediate_bytes,
                ..self.command(nvme::COMPARE, io.namespace, io.bytes, io.route)
            };
            self.send(compare, context);
            io.fused = 2;
        }
        self.send(io, context);
        if io.status.is_none() {
            self.think(context);
        }
    }

    pub fn on_delivered(&mut self, message: &Message, context: &mut Context) {
        let io = match message.io {
            Some((io, Part::Completion)) => io,
            Some((io, Part::Callback)) => return context.posts.push(send(io, Part::CallbackReply, 0)),
            _ => return,
        };
        self.awaited -= 1;
        self.free_ids.push(io.command_id);
        if (io.opcode, io.namespace) == (nvme::FABRICS, CONNECT) {
            self.submitted = if io.status == Some(0) { 0 } else { self.queue.commands };
            self.fill_queue(context);
        } else if io.fused != 1 {
            self.think(context);
        }
    }

    fn fill_queue(&mut self, context: &mut Context) {
        for _ in 0..self.queue.depth.min(MAX_DEPTH) {
            self.submit(context);
        }
    }

    fn think(&self, context: &mut Context) {
        context.steps.push((context.rng.random_range(self.queue.think_ns.clone()), Step::Next));
    }

    fn send(&mut self, io: Io, context: &mut Context) {
        self.awaited += u32::from(io.status.is_some());
        context.posts.push(send(io, Part::Command, io.immediate_bytes));
        for offset in (io.immediate_bytes..io.unasked_bytes()).step_by(DATA_OUT_BYTES as usize) {
            let bytes = DATA_OUT_BYTES.min(io.unasked_bytes() - offset);
            context.posts.push(send(io, Part::Unsolicited { offset, bytes }, bytes));
        }
    }

    fn command(&mut self, opcode: u8, namespace: u32, bytes: u32, route: Route) -> Io {
        let command_id = self.free_ids.pop().unwrap_or_else(|| {
            self.next_id = self.next_id.wrapping_add(1);
            self.next_id
        });
        let (serial, protocol, queue) = (self.submitted, self.queue.protocol, self.queue.queue);
        let (pieces, status) = (
            if protocol == Protocol::Iser { 1 } else { self.queue.pieces },
            (opcode != KEEP_ALIVE || !self.queue.ignores_keep_alives).then_some(0),
        );
        Io {
            protocol,
            serial,
            queue,
            command_id,
            opcode,
            op: None,
            namespace,
            bytes,
            route,
            immediate_bytes: 0,
            unsolicited_bytes: 0,
            names_whole_buffer: self.queue.names_whole_buffer,
            pieces,
            fused: 0,
            status,
        }
    }

    fn admin_command(&mut self) -> Io {
        match self.submitted {
            0 if self.queue.connect => self.command(nvme::FABRICS, PROPERTY_GET, 0, Route::NoData),
            1 if self.queue.connect => self.command(IDENTIFY, 1, 4096, Route::ToHost),
            2 if self.queue.connect => {
                Io { status: None, ..self.command(ASYNC_EVENT_REQUEST, 0, 0, Route::NoData) }
            }
            turn if turn % 4 == 3 => self.command(GET_LOG_PAGE, u32::MAX, 512, Route::ToHost),
            _ => self.command(KEEP_ALIVE, 0, 0, Route::NoData),
        }
    }

    fn io_command(&mut self, context: &mut Context) -> Io {
        let rng = &mut *context.rng;
        let op = self.queue.ops.choose(rng).copied().unwrap_or(IoOp::Read);
        let bytes = rng.random_range(self.queue.blocks.clone()) * 512;
        let Queue { protocol, in_capsule_bytes, .. } = self.queue;
        let unasked_limit =
            in_capsule_bytes + if protocol == Protocol::Iser { self.queue.unsolicited_bytes } else { 0 };
        let (opcode, bytes, route) = match op {
            IoOp::Read if protocol.is_nfs() && bytes <= in_capsule_bytes => {
                (nvme::READ, bytes, Route::InReply)
            }
            IoOp::Read => (nvme::READ, bytes, Route::ToHost),
            IoOp::Write if self.queue.writes_zeroes => (nvme::WRITE_ZEROES, 0, Route::NoData),
            IoOp::Write if bytes <= unasked_limit => (nvme::WRITE, bytes, Route::InCapsule),
            IoOp::Write => (nvme::WRITE, bytes, Route::Fetched),
            IoOp::Flush => (nvme::FLUSH, 0, Route::NoData),
        };
        let sends_unasked =
            route == Route::InCapsule || (route, protocol) == (Route::Fetched, Protocol::Iser);
        let unasked_bytes = if sends_unasked { bytes.min(unasked_limit) } else { 0 };
        let immediate_bytes = unasked_bytes.min(in_capsule_bytes);
        let status = if rng.random_bool(self.queue.errors) {
            error_statuses(protocol)[rng.random_range(0..3)]
        } else {
            0
        };
        let fails_over = self.queue.failovers > 0.0 && rng.random_bool(self.queue.failovers);
        let status = if fails_over { rng.random_range(ANA_STATUSES) } else { status };
        let status = (!rng.random_bool(self.queue.abandoned)).then_some(status);
        let namespace = rng.random_range(1..=self.queue.namespaces);
        let namespace = match protocol {
            Protocol::Nvme => namespace,
            Protocol::Iser | Protocol::Srp => namespace - 1,
            Protocol::Nfs3 | Protocol::Nfs4 => 0,
        };
        Io {
            immediate_bytes,
            unsolicited_bytes: unasked_bytes - immediate_bytes,
            op: (opcode != nvme::WRITE_ZEROES).then_some(op),
            status,
            ..self.command(opcode, namespace, bytes, route)
        }
    }
}

pub(crate) struct Target(pub Queue);

impl Target {
    pub fn on_delivered(&self, message: &Message, context: &mut Context) {
        let io = match message.io {
            Some((io, Part::Command)) if io.unsolicited_bytes == 0 => io,
            Some((io, Part::Unsolicited { offset, bytes })) if offset + bytes == io.unasked_bytes() => io,
            _ => return,
        };
        if io.protocol == Protocol::Nfs4 && context.rng.random_bool(self.0.callbacks) {
            context.posts.push(send(io, Part::Callback, 0));
        }
        if io.protocol == Protocol::Nvme && io.status.is_some_and(|status| ANA_STATUSES.contains(&status)) {
            context.steps.push((context.rng.random_range(ALLOCATION_NS), Step::Finish(io)));
        } else if io.route == Route::Fetched {
            context.steps.push((context.rng.random_range(ALLOCATION_NS), Step::Fetch(io)));
        } else {
            self.use_disk(io, context);
        }
    }

    pub fn on_finished(&self, message: &Message, context: &mut Context) {
        if let (Op::Read, Some((io, Part::Data { last: true }))) = (message.op, message.io) {
            self.use_disk(io, context);
        }
    }

    pub fn transfer(&self, io: Io, context: &mut Context) {
        let op = if io.route == Route::Fetched { Op::Read } else { Op::Write };
        let most = if io.pieces > 1 { io.piece_bytes() } else { self.0.transfer_bytes };
        for offset in (io.unasked_bytes()..io.bytes).step_by(most as usize) {
            let bytes = most.min(io.bytes - offset);
            context.posts.push(message(
                op,
                bytes,
                offset,
                io,
                Part::Data { last: offset + bytes == io.bytes },
            ));
        }
    }

    pub fn finish(&self, io: Io, context: &mut Context) {
        if io.route == Route::ToHost && io.status == Some(0) {
            self.transfer(io, context);
        }
        let invalidates = matches!(io.route, Route::ToHost | Route::Fetched) && io.queue % 2 == 1;
        let flavor = if invalidates { Flavor::Invalidate } else { Flavor::Plain };
        let data_bytes = if io.route == Route::InReply && io.status == Some(0) { io.bytes } else { 0 };
        context.posts.push(Message { flavor, ..send(io, Part::Completion, data_bytes) });
    }

    fn use_disk(&self, io: Io, context: &mut Context) {
        if io.status.is_some() {
            let delay = context.rng.random_range(self.0.disk_ns.clone()) + context.disk_delay_ns;
            context.steps.push((delay, Step::Finish(io)));
        }
    }
}

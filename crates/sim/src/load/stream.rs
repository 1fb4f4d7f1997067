//! The state behind a benchmark stream.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rocetap_wire::ulp::nvme::{self, COMMAND_LEN, COMPLETION_LEN, Data};

use super::{Expected, Load, Traffic, ring};
use crate::build::{ACK, Extension, Headers, ROCE_CLASS, SEQUENCE_NAK, opcode};
use crate::capsule;
use crate::fabric::EPOCH_NS;

/// 12 Mpps, which is 400 GbE at 4096-byte payloads.
const FRAME_GAP_NS: u64 = 83;
const DRAWN_AT_ONCE: usize = 64;
const CHURN_LIFE: u32 = 4;
/// The two ends take their QPNs from separate ranges of this size.
const QPN_RANGE: u32 = 0x7f_0000;
const BUFFER: u64 = 0x7f00_0000_0000;
const NOTHING_LOST: u16 = u16::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filled {
    pub time_ns: u64,
    pub captured_len: usize,
    pub wire_len: usize,
}

#[derive(Clone, Copy)]
#[repr(align(32))]
struct Qp {
    /// Gives the QPNs, the UDP port and the memory key.
    serial: u32,
    hosts: (u16, u16),
    /// The PSN at which the current message begins.
    psn: u32,
    /// The same for the requests of an NVMe target.
    target_psn: u32,
    finished: u32,
    /// The next frame of the current message.
    step: u16,
    /// Packets of the current message that have been sent at least once.
    sent: u16,
    lost: u16,
    /// The packet that the last NAK asked for. Losing it again would draw no second NAK.
    asked_for: u16,
    ip_id: u16,
    seen: bool,
    /// Inside a message.
    open: bool,
}

pub struct Stream {
    load: Load,
    qps: Vec<Qp>,
    rng: Pcg64Mcg,
    /// The QPs of the next frames.
    drawn: Vec<usize>,
    /// Frames not yet promised to a message.
    budget: u64,
    open_messages: u32,
    /// Once the budget is spent, the QP that was last asked to go on with its message.
    sweep: usize,
    next_serial: u32,
    expected: Expected,
}

impl Qp {
    fn new(serial: u32, hosts: (u16, u16), traffic: Traffic, rng: &mut Pcg64Mcg) -> Self {
        Self {
            serial: serial % QPN_RANGE,
            hosts,
            psn: if matches!(traffic, Traffic::ZeroPsn | Traffic::Nccl) { 0 } else { rng.random() },
            target_psn: rng.random(),
            finished: 0,
            step: 0,
            sent: 0,
            lost: NOTHING_LOST,
            asked_for: NOTHING_LOST,
            ip_id: rng.random(),
            seen: false,
            open: false,
        }
    }

    /// Turns the headers of a request round.
    #[inline(always)]
    fn backward(&self, forward: Headers) -> Headers {
        Headers { src: forward.dst, dst: forward.src, qpn: 0x80_0000 + self.serial, ..forward }
    }
}

impl Stream {
    pub(super) fn new(load: Load, frames: u64, seed: u64) -> Self {
        let packets_per_message = load.packets_per_message.clamp(1, 4095);
        let load = Load { qps: load.qps.max(1), packets_per_message, ..load };
        let mut rng = Pcg64Mcg::seed_from_u64(seed);
        let qps = (0..load.qps)
            .map(|serial| Qp::new(serial, load.hosts.of_qp(serial), load.traffic, &mut rng))
            .collect();
        let expected = Expected::default();
        Self {
            load,
            qps,
            rng,
            drawn: Vec::with_capacity(DRAWN_AT_ONCE),
            budget: frames,
            open_messages: 0,
            sweep: 0,
            next_serial: load.qps,
            expected,
        }
    }

    pub fn expected(&self) -> &Expected {
        &self.expected
    }

    /// Writes the next frame, cut to the snap length and to `out`, which must hold its wrapping. `None` at the end of the stream.
    #[inline]
    pub fn fill(&mut self, out: &mut [u8]) -> Option<Filled> {
        let index = self.draw()?;
        let mut qp = self.qps[index];
        if !qp.open {
            self.begin(&mut qp);
        }
        qp.ip_id = qp.ip_id.wrapping_add(1);
        // The top bits: the low ones repeat with the hosts, and a pair's QPs would share a few ports.
        let port = match self.load.traffic {
            Traffic::ZeroPsn => 0,
            Traffic::Sprayed => self.rng.random::<u32>() >> 18,
            _ => qp.serial.wrapping_mul(0x9e37_79b9) >> 18,
        };
        let forward = Headers {
            src: qp.hosts.0.into(),
            dst: qp.hosts.1.into(),
            ipv6: self.load.ipv6,
            traffic_class: ROCE_CLASS,
            ip_id: qp.ip_id,
            udp_port: 0xc000 | port as u16,
            qpn: 0x100 + qp.serial,
            ..Headers::default()
        };
        let mut content = [0; COMMAND_LEN];
        let (headers, content_len) = match self.load.traffic {
            Traffic::Nvme => (self.io_step(&mut qp, forward, &mut content), COMMAND_LEN),
            Traffic::Nccl => (self.ring_step(&mut qp, forward, &mut content), ring::CTS_LEN.into()),
            Traffic::Reads => (self.read_step(&mut qp, forward), 0),
            _ => (self.write_step(&mut qp, forward), 0),
        };
        self.qps[index] = qp;
        let time_ns = EPOCH_NS + self.expected.frames * FRAME_GAP_NS;
        self.expected.frames += 1;
        let overhead = self.load.wrapping.overhead();
        let room = out.len().min(overhead + self.load.snap_len);
        let captured_len = overhead + headers.write(&content[..content_len], &mut out[overhead..room]);
        self.load.wrapping.write(headers.wire_len(), self.expected.frames as u32, time_ns, out);
        Some(Filled { time_ns, captured_len, wire_len: overhead + headers.wire_len() })
    }

    #[inline]
    fn draw(&mut self) -> Option<usize> {
        if self.budget > 0 {
            if self.drawn.is_empty() {
                self.draw_ahead();
            }
            return self.drawn.pop();
        }
        while self.open_messages > 0 {
            self.sweep = (self.sweep + 1) % self.qps.len();
            if self.qps[self.sweep].open {
                return Some(self.sweep);
            }
        }
        None
    }

    /// Touching many QPs in a row lets their cache misses overlap.
    fn draw_ahead(&mut self) {
        let count = self.qps.len() as u64;
        self.drawn
            .resize_with(DRAWN_AT_ONCE, || ((u64::from(self.rng.random::<u32>()) * count) >> 32) as usize);
        std::hint::black_box(self.drawn.iter().fold(0, |all, &index| all ^ self.qps[index].step));
    }

    #[inline]
    fn message_len(&self) -> u32 {
        u32::from(self.load.packets_per_message) * u32::from(self.load.mtu)
    }

    /// Counts the message or I/O that `qp` starts now.
    fn begin(&mut self, qp: &mut Qp) {
        let (packets, bytes) = (self.load.packets_per_message, u64::from(self.message_len()));
        if !qp.seen && self.load.traffic == Traffic::MidMessage {
            qp.step = self.rng.random_range(0..packets);
        }
        let expected = &mut self.expected;
        expected.qps += u64::from(!std::mem::replace(&mut qp.seen, true));
        expected.goodput_bytes += bytes - u64::from(qp.step) * u64::from(self.load.mtu);
        let is_nvme = self.load.traffic == Traffic::Nvme;
        let fetches = is_nvme && qp.finished % 2 == 1;
        if qp.step > 0 {
            expected.incomplete_messages += 1;
        } else if fetches || self.load.traffic == Traffic::Reads {
            expected.messages.read += 1;
            expected.message_bytes.read += bytes;
        } else {
            expected.messages.write += 1;
            expected.message_bytes.write += bytes;
        }
        let mut frames = packets - qp.step + u16::from(self.load.traffic != Traffic::Unacknowledged);
        if is_nvme {
            let capsules = (COMMAND_LEN + COMPLETION_LEN) as u64;
            expected.messages.send += 2;
            expected.message_bytes.send += capsules;
            expected.goodput_bytes += capsules;
            expected.write_ios += u64::from(fetches);
            expected.read_ios += u64::from(!fetches);
            frames += 3 + u16::from(fetches);
        }
        if self.load.traffic == Traffic::Nccl {
            let cleared = ring::cleared_before(qp.finished).len() as u16;
            let cts_bytes = u64::from(cleared * ring::CTS_LEN);
            expected.messages.write += u64::from(cleared);
            expected.message_bytes.write += cts_bytes;
            expected.goodput_bytes += cts_bytes;
            frames += 2 * cleared;
        }
        self.budget = self.budget.saturating_sub(frames.into());
        self.open_messages += 1;
        qp.open = true;
    }

    fn end(&mut self, qp: &mut Qp, psns: u16) {
        self.open_messages -= 1;
        qp.open = false;
        qp.psn = qp.psn.wrapping_add(psns.into());
        qp.finished = qp.finished.wrapping_add(1);
        (qp.step, qp.sent, qp.asked_for) = (0, 0, NOTHING_LOST);
        if self.load.traffic == Traffic::Churn && qp.finished == CHURN_LIFE {
            *qp = Qp::new(self.next_serial, qp.hosts, Traffic::Churn, &mut self.rng);
            self.next_serial = self.next_serial.wrapping_add(1);
        }
    }

    /// Packet `index` of a write that begins at `psn`.
    #[inline(always)]
    fn write_packet(&self, index: u16, psn: u32, key: u32, headers: Headers) -> Headers {
        let (first, last) = (index == 0, index + 1 == self.load.packets_per_message);
        let none = Extension::default();
        Headers {
            opcode: opcode::segment(opcode::WRITE_FIRST, first, last),
            ack_request: last,
            psn: psn.wrapping_add(index.into()),
            extension: if first { none.reth(BUFFER, key, self.message_len()) } else { none },
            payload_len: self.load.mtu,
            ..headers
        }
    }

    #[inline(always)]
    fn write_step(&mut self, qp: &mut Qp, forward: Headers) -> Headers {
        let packets = self.load.packets_per_message;
        if qp.step < packets {
            let mut headers = self.write_packet(qp.step, qp.psn, qp.serial, forward);
            if self.load.traffic == Traffic::Congested && self.rng.random_ratio(1, 4) {
                headers.traffic_class |= 3;
            }
            if self.load.traffic == Traffic::Lossy {
                self.expected.retransmitted_packets += u64::from(qp.step < qp.sent);
                let draws_nak = qp.lost == NOTHING_LOST && qp.step != qp.asked_for && qp.step + 1 < packets;
                if draws_nak && self.rng.random_ratio(1, 100) {
                    qp.lost = qp.step;
                }
            }
            qp.step += 1;
            qp.sent = qp.sent.max(qp.step);
            if qp.step == packets && self.load.traffic == Traffic::Unacknowledged {
                self.end(qp, packets);
            }
            return headers;
        }
        let backward = qp.backward(forward);
        if qp.lost == NOTHING_LOST {
            let ack = match (self.load.traffic, qp.finished) {
                (Traffic::Pipelined, 0) => reply(ACK, qp.psn, 0, backward),
                (Traffic::Pipelined, finished) => reply(ACK, qp.psn.wrapping_sub(1), finished, backward),
                (_, finished) => reply(
                    ACK,
                    qp.psn.wrapping_add(u32::from(packets) - 1),
                    finished.wrapping_add(1),
                    backward,
                ),
            };
            self.end(qp, packets);
            return ack;
        }
        self.expected.sequence_naks += 1;
        self.budget = self.budget.saturating_sub(u64::from(packets - qp.lost) + 1);
        (qp.step, qp.asked_for, qp.lost) = (qp.lost, qp.lost, NOTHING_LOST);
        reply(SEQUENCE_NAK, qp.psn.wrapping_add(qp.step.into()), qp.finished, backward)
    }

    /// Each CTS that is due and its ACK, the data, its ACK.
    #[inline(always)]
    fn ring_step(&mut self, qp: &mut Qp, forward: Headers, content: &mut [u8; COMMAND_LEN]) -> Headers {
        let (packets, cleared, step) =
            (self.load.packets_per_message, ring::cleared_before(qp.finished), qp.step);
        let key = qp.serial << 8 | 0x33;
        qp.step += 1;
        let Some(index) = step.checked_sub(2 * cleared.len() as u16) else {
            let transfer = cleared.start + u32::from(step / 2);
            return match step % 2 {
                0 => ring::cts(transfer, key, qp.backward(forward), content),
                _ => reply(ACK, transfer, transfer + 1, forward),
            };
        };
        if index == packets {
            self.end(qp, packets);
            return reply(ACK, qp.psn.wrapping_sub(1), qp.finished, qp.backward(forward));
        }
        let mut headers = self.write_packet(index, qp.psn, key, forward);
        if index == 0 {
            headers.extension = Extension::default().reth(ring::buffer(qp.finished), key, self.message_len());
        }
        if index + 1 == packets {
            headers.opcode += 1;
            headers.extension = headers.extension.and(self.message_len().to_le_bytes());
        }
        headers
    }

    /// Response `index` to a read that begins at `psn`.
    #[inline(always)]
    fn response(&self, index: u16, psn: u32, msn: u32, headers: Headers) -> Headers {
        let (first, last) = (index == 0, index + 1 == self.load.packets_per_message);
        Headers {
            opcode: opcode::read_response(first, last),
            psn: psn.wrapping_add(index.into()),
            extension: if first || last { Extension::aeth(ACK, msn) } else { Extension::default() },
            payload_len: self.load.mtu,
            ..headers
        }
    }

    #[inline(always)]
    fn read_request(&self, psn: u32, key: u32, headers: Headers) -> Headers {
        let extension = Extension::default().reth(BUFFER, key, self.message_len());
        Headers { opcode: opcode::READ_REQUEST, psn, extension, ..headers }
    }

    #[inline(always)]
    fn read_step(&mut self, qp: &mut Qp, forward: Headers) -> Headers {
        let headers = match qp.step.checked_sub(1) {
            None => self.read_request(qp.psn, qp.serial, forward),
            Some(index) => self.response(index, qp.psn, qp.finished.wrapping_add(1), qp.backward(forward)),
        };
        qp.step += 1;
        if qp.step > self.load.packets_per_message {
            self.end(qp, self.load.packets_per_message);
        }
        headers
    }

    /// Command, its ACK, for a write the READ request, the data, the completion, its ACK.
    #[inline(always)]
    fn io_step(&mut self, qp: &mut Qp, forward: Headers, content: &mut [u8; COMMAND_LEN]) -> Headers {
        let (packets, len, backward) =
            (self.load.packets_per_message, self.message_len(), qp.backward(forward));
        let fetches = qp.finished % 2 == 1;
        let (id, key) = (qp.finished as u16 % 128, qp.serial << 8 | qp.finished & 0xff);
        let (data_at, target_msn) = (2 + u16::from(fetches), qp.finished.wrapping_mul(2));
        let completion_psn = qp.target_psn.wrapping_add(packets.into());
        let send = |psn, len: usize, headers| Headers {
            opcode: opcode::SEND_ONLY,
            ack_request: true,
            psn,
            payload_len: len as u16,
            ..headers
        };
        let step = qp.step;
        qp.step += 1;
        if step == 0 {
            let op = if fetches { nvme::WRITE } else { nvme::READ };
            *content = capsule::nvme::command(op, id, 1, Data::Keyed { address: BUFFER, key, len });
            send(qp.psn, COMMAND_LEN, forward)
        } else if step == 1 {
            reply(ACK, qp.psn, qp.finished.wrapping_add(1), backward)
        } else if step < data_at {
            self.read_request(qp.target_psn, key, backward)
        } else if step < data_at + packets && fetches {
            self.response(step - data_at, qp.target_psn, target_msn + 1, forward)
        } else if step < data_at + packets {
            self.write_packet(step - data_at, qp.target_psn, key, backward)
        } else if step == data_at + packets {
            content[..COMPLETION_LEN].copy_from_slice(&capsule::nvme::completion(1, id, 0));
            send(completion_psn, COMPLETION_LEN, backward)
        } else {
            qp.target_psn = completion_psn.wrapping_add(1);
            self.end(qp, 1);
            reply(ACK, completion_psn, target_msn.wrapping_add(2), forward)
        }
    }
}

#[inline]
fn reply(syndrome: u8, psn: u32, msn: u32, headers: Headers) -> Headers {
    Headers { opcode: opcode::ACKNOWLEDGE, psn, extension: Extension::aeth(syndrome, msn), ..headers }
}

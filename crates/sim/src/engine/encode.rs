//! From a label to the bytes on the wire.

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rocetap_wire::{Endpoint, Nak};

use crate::build::{ACK, Extension, Headers, ROCE_CLASS, SEQUENCE_NAK, mac, opcode};
use crate::endpoint::{Identity, RNR_CODE};
use crate::label::Flavor;
use crate::{
    Answer, Cm, End, Fabric, Kind, Label, Message, Op, Rules, Transport, Workload, capsule, host_address,
};

/// The most payload that is not zero: an NFS call with many chunks, or a CTS of eight elements.
pub(super) const CONTENT_LEN: usize = 512;
const MAD_LEN: u16 = 256;
const NOISE_LEN: usize = 64;
pub(super) const PAUSE_FRAME_LEN: usize = 60;
const CNP_CLASS: u8 = 48 << 2 | 2;
const ROCE_PRIORITY: usize = 3;
const UC: u8 = 0x20;
const UD: u8 = 0x60;

/// `ends` are the active and the passive one. The IP identification is left to the NIC.
pub(super) fn headers(label: &Label, ends: &[Identity; 2], fabric: &Fabric) -> Headers {
    let (own, peer) = (ends[label.from as usize], ends[label.from.other() as usize]);
    let requester = if matches!(label.kind, Kind::Request { .. }) { label.from } else { label.from.other() };
    let rules = fabric.connections[label.connection].rules_of(requester);
    let base = Headers {
        src: own.host,
        dst: peer.host,
        ipv6: fabric.ipv6,
        traffic_class: ROCE_CLASS,
        udp_port: own.udp_port,
        qpn: peer.qpn,
        ..Headers::default()
    };
    let acknowledge = |syndrome, psn: u64, msn| Headers {
        opcode: opcode::ACKNOWLEDGE,
        psn: psn as u32,
        extension: Extension::aeth(syndrome, msn),
        ..base
    };
    match label.kind {
        Kind::Request { message, psn, ack_request, .. } => {
            let (opcode, extension, payload_len) = request(&message, psn, rules, own.qpn);
            Headers { opcode, extension, payload_len, psn: psn as u32, ack_request, ..base }
        }
        Kind::Response { message, psn, msn, .. } if is_acknowledged_atomic(&message) => {
            let extension = Extension::aeth(ACK, msn).and(psn.to_be_bytes());
            Headers { opcode: 0x12, extension, psn: psn as u32, ..base }
        }
        Kind::Response { message, psn, first, msn, .. } => {
            let last = psn + 1 == message.end_psn();
            Headers {
                opcode: opcode::read_response(first, last),
                extension: if first || last { Extension::aeth(ACK, msn) } else { Extension::default() },
                payload_len: if message.op == Op::Read { segment_len(&message, psn, rules) } else { 0 },
                psn: psn as u32,
                ..base
            }
        }
        Kind::Ack { psn, msn } => acknowledge(ACK, psn, msn),
        Kind::Nak { nak, psn, msn } => acknowledge(syndrome(nak), psn, msn),
        Kind::Cnp => Headers { opcode: 0x81, traffic_class: CNP_CLASS, payload_len: 16, ..base },
        Kind::Cm(step) => Headers {
            opcode: UD | opcode::SEND_ONLY,
            qpn: 1,
            psn: (label.connection as u32) << 3 | step as u32,
            extension: deth(0x8001_0000, 1),
            payload_len: MAD_LEN,
            ..base
        },
    }
}

/// An atomic write is answered by an empty read response instead.
fn is_acknowledged_atomic(message: &Message) -> bool {
    message.op == Op::Atomic && message.flavor != Flavor::AtomicWrite
}

fn syndrome(nak: Nak) -> u8 {
    match nak {
        Nak::Rnr => 0x20 | RNR_CODE,
        Nak::Sequence => SEQUENCE_NAK,
        Nak::InvalidRequest => 0x61,
        Nak::RemoteAccess => 0x62,
        Nak::RemoteOperation => 0x63,
    }
}

fn deth(key: u32, source_qpn: u32) -> Extension {
    Extension::default().and(key.to_be_bytes()).and(source_qpn.to_be_bytes())
}

fn segment_len(message: &Message, psn: u64, rules: Rules) -> u16 {
    message.bytes_from(psn, rules.mtu).min(rules.mtu.into()) as u16
}

/// Opcode, extension headers and payload length.
fn request(message: &Message, psn: u64, rules: Rules, source_qpn: u32) -> (u8, Extension, u16) {
    let Message { address, key, .. } = *message;
    let none = Extension::default();
    match (message.op, message.flavor) {
        (Op::Read, _) => {
            let rest = message.bytes_from(psn, rules.mtu);
            (opcode::READ_REQUEST, none.reth(address + u64::from(message.bytes - rest), key, rest), 0)
        }
        (Op::Flush, _) => (0x1c, none.and([0, 0, 0, 1]).reth(address, key, 4096), 0),
        (Op::Atomic, Flavor::AtomicWrite) => (0x1d, none.reth(address, key, 8), 8),
        (Op::Atomic, flavor) => {
            let operands =
                none.and(address.to_be_bytes()).and(key.to_be_bytes()).and((1_u128 << 64).to_be_bytes());
            (if flavor == Flavor::FetchAndAdd { 0x14 } else { 0x13 }, operands, 0)
        }
        (op, flavor) => {
            let (first, last) = (psn == message.first_psn, psn + 1 == message.end_psn());
            let base = if op == Op::Write { opcode::WRITE_FIRST } else { opcode::SEND_FIRST };
            let plain = opcode::segment(base, first, last);
            let (transport, mut extension) = match rules.transport {
                Transport::Rc => (0, none),
                Transport::Uc => (UC, none),
                Transport::Ud => (UD, deth(0x1111_1111, source_qpn)),
            };
            if op == Op::Write && first {
                extension = extension.reth(address, key, message.bytes);
            }
            let (operation, extension) = match flavor {
                Flavor::Immediate if last => {
                    (plain + 1, extension.and(message.immediate.unwrap_or((psn as u32).to_be_bytes())))
                }
                Flavor::Invalidate if last => (0x16 + u8::from(first), extension.and(key.to_be_bytes())),
                _ => (plain, extension),
            };
            (transport | operation, extension, segment_len(message, psn, rules))
        }
    }
}

/// The start of the payload.
pub(super) fn content(label: &Label, ends: &[Identity; 2], fabric: &Fabric) -> [u8; CONTENT_LEN] {
    let mut content = [0; CONTENT_LEN];
    match label.kind {
        Kind::Cm(step) => management(step, label, ends, fabric, &mut content),
        Kind::Request { message, psn, .. } if message.op == Op::Send => match message.io {
            Some(_) if psn == message.first_psn => put(&mut content, 0, &capsule::headers(&message)),
            // Users' data is noise, the same each time that it is sent.
            _ => Pcg64Mcg::seed_from_u64(psn).fill_bytes(&mut content[..NOISE_LEN]),
        },
        _ => {}
    }
    content
}

fn put(out: &mut [u8], at: usize, field: &[u8]) {
    out[at..at + field.len()].copy_from_slice(field);
}

fn management(step: Cm, label: &Label, ends: &[Identity; 2], fabric: &Fabric, mad: &mut [u8]) {
    let connection = &fabric.connections[label.connection];
    let (own, peer) = (ends[label.from as usize], ends[label.from.other() as usize]);
    let id = |end: End| {
        ((fabric.seed as u32) << 20 ^ (label.connection as u32 + 1) << 1 | end as u32).to_be_bytes()
    };
    let three_bytes = |value: u32| [(value >> 16) as u8, (value >> 8) as u8, value as u8];
    let service = match &connection.workload {
        Workload::Storage(queue) => Some(capsule::service(queue)),
        Workload::Verbs(_) => None,
    };
    put(mad, 0, &[1, 0x07, 2, 0x03]);
    put(mad, 12, &id(End::Active));
    mad[17] = [0x10, 0x13, 0x14, 0x15, 0x16, 0x12][step as usize];
    let body = &mut mad[24..];
    put(body, 0, &id(label.from));
    if step != Cm::Request {
        put(body, 4, &id(label.from.other()));
    }
    match step {
        Cm::Request => {
            let rules = connection.rules;
            put(body, 12, &[0x01, 0x06]);
            put(body, 14, &service.as_ref().map_or(18_515, |(port, _)| *port).to_be_bytes());
            put(body, 32, &three_bytes(own.qpn));
            body[43] = u8::from(rules.transport == Transport::Uc) << 1;
            put(body, 44, &three_bytes(peer.start_psn));
            let mtu_code = (rules.mtu.ilog2() - 7) as u8;
            put(body, 47, &[rules.retry_limit & 7, 0xff, 0xff, mtu_code << 4 | rules.rnr_retry_limit & 7]);
            body[95] = rules.timeout_exponent << 3;
            body[141] = if fabric.ipv6 { 0x60 } else { 0x40 };
            put(body, 142, &own.udp_port.to_be_bytes());
            for (at, end) in [(0, own), (16, peer)] {
                let gid = Endpoint::from(host_address(end.host, fabric.ipv6)).gid();
                let skipped = if fabric.ipv6 { 0 } else { 12 };
                put(body, 56 + at, &gid);
                put(body, 144 + at + skipped, &gid[skipped..]);
            }
            if let Some((_, private)) = &service {
                put(body, 176, private);
            }
        }
        Cm::Reply => {
            put(body, 12, &three_bytes(own.qpn));
            put(body, 20, &three_bytes(peer.start_psn));
            body[39] = if service.is_some() { 4 } else { 0 };
        }
        Cm::Disconnect => put(body, 8, &three_bytes(peer.qpn)),
        Cm::Reject => {
            if let Answer::Reject(reason) = connection.answer {
                put(body, 10, &reason.to_be_bytes());
            }
        }
        Cm::Ready | Cm::Disconnected => {}
    }
}

/// A PFC frame for RoCE's priority from the port numbered `sender`.
pub(super) fn pause(sender: u32, quanta: u16) -> [u8; PAUSE_FRAME_LEN] {
    let mut frame = [0; PAUSE_FRAME_LEN];
    put(&mut frame, 0, &[0x01, 0x80, 0xc2, 0, 0, 1]);
    put(&mut frame, 6, &mac(sender));
    put(&mut frame, 12, &[0x88, 0x08, 0x01, 0x01, 0, 1 << ROCE_PRIORITY]);
    put(&mut frame, 18 + 2 * ROCE_PRIORITY, &quanta.to_be_bytes());
    frame
}

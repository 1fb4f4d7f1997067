//! The parser against one known frame, and against damage to it.

use proptest::prelude::*;
use rocetap_wire::{Fault, LinkType, Packet, Parsed, Verb, is_tunnelled, parse, usual};

/// A WRITE Only of 1,021 bytes from 192.0.2.1 to QP 0x11 of 192.0.2.2, cut after its RETH.
const WRITE: [u8; 70] = [
    2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 0x08, 0x00, // Ethernet
    0x45, 0x6b, 0x04, 0x3c, 0x12, 0x34, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2, // IPv4
    0xc0, 0x01, 0x12, 0xb7, 0x04, 0x28, 0, 0, // UDP
    0x0a, 0x30, 0xff, 0xff, 0, 0, 0, 0x11, 0x80, 0xab, 0xcd, 0xef, // BTH
    0, 0, 0, 0, 0, 0, 0x10, 0, 0, 0, 0, 7, 0, 0, 0x03, 0xfd, // RETH
];

#[test]
fn lengths_come_from_the_headers() {
    let (Ok(Parsed::Roce(packet)), None) = parse(LinkType::Ethernet, &WRITE) else { panic!("not RoCE") };
    assert_eq!(
        (packet.opcode().verb(), packet.qpn().get(), packet.psn().get()),
        (Verb::Write, 0x11, 0xab_cdef)
    );
    assert_eq!((packet.payload_len, packet.reth().map(|reth| reth.len)), (1021, Some(1021)));
    assert_eq!((packet.dscp(), packet.congestion_experienced(), packet.ip_id()), (26, true, 0x1234));
    assert_eq!(packet.hosts().src.to_string(), "192.0.2.1");
}

#[test]
fn a_cut_header_and_a_contradiction_are_told_apart() {
    assert_eq!(parse(LinkType::Ethernet, &WRITE[..50]).0.err(), Some(Fault::Truncated));
    let mut longer_than_its_ip_packet = WRITE;
    longer_than_its_ip_packet[38] = 0x05;
    assert_eq!(parse(LinkType::Ethernet, &longer_than_its_ip_packet).0.err(), Some(Fault::Malformed));
}

#[test]
fn a_tunnel_changes_nothing_about_its_packet() {
    let outer = [&WRITE[..23], &[47], &WRITE[24..34], &[0, 0, 0x65, 0x58], &WRITE].concat();
    assert_eq!(
        format!("{:?}", parse(LinkType::Ethernet, &outer)),
        format!("{:?}", parse(LinkType::Ethernet, &WRITE))
    );
    assert_eq!([&outer[..], &WRITE].map(|frame| is_tunnelled(LinkType::Ethernet, frame)), [true, false]);
}

fn by_usual_form(frame: &[u8]) -> Option<Packet<'_>> {
    let untunnelled = |frame| usual::ipv4(frame).or(usual::ipv6(frame));
    untunnelled(frame).or(usual::tunnelled(frame, untunnelled))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10_000))]
    #[test]
    fn the_usual_forms_agree_with_the_full_parser(
        damage in prop::collection::vec((0..150usize, any::<u8>()), 0..3),
        cut in 0..=40usize,
        tagged: bool,
        ipv6: bool,
        tunnel in 0..3usize,
    ) {
        let over_ipv6 = [&[0x86, 0xdd, 0x66, 0xb0, 0, 0, 0x04, 0x28, 17, 64][..], &[0xfd; 32], &WRITE[34..]].concat();
        let tag: &[u8] = if tagged { &[0x81, 0, 0x60, 5] } else { &[] };
        let mut frame = [&WRITE[..12], tag, if ipv6 { &over_ipv6 } else { &WRITE[12..] }].concat();
        prop_assert_eq!([usual::ipv4(&frame).is_some(), usual::ipv6(&frame).is_some()], [!ipv6, ipv6]);
        let outer = |protocol: u8| [&WRITE[..23], &[protocol], &WRITE[24..34]].concat();
        let erspan = [outer(47), vec![0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]].concat();
        let vxlan = [outer(17), vec![0xc0, 0, 0x12, 0xb5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 7, 0]].concat();
        frame.splice(..0, [vec![], erspan, vxlan][tunnel].clone());
        prop_assert!(by_usual_form(&frame).is_some());
        let len = frame.len();
        damage.into_iter().for_each(|(at, byte)| frame[at % len] = byte);
        frame.truncate(frame.len() - cut);
        let full = parse(LinkType::Ethernet, &frame).0;
        if let Some(packet) = by_usual_form(&frame) {
            prop_assert_eq!(format!("{full:?}"), format!("{:?}", Ok::<_, Fault>(Parsed::Roce(packet))));
        }
    }
}

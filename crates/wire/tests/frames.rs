//! The parser against one known frame, and against damage to it.

use proptest::prelude::*;
use rocetap_wire::{
    Fault, LinkType, Packet, Parsed, SwitchTime, TickUnit, Unread, Verb, is_tunnelled, parse, usual,
};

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
    let (Ok(Parsed::Roce(packet)), _) = parse(LinkType::Ethernet, &WRITE) else { panic!("not RoCE") };
    assert_eq!(
        (packet.opcode().verb(), packet.qpn().get(), packet.psn().get()),
        (Verb::Write, 0x11, 0xab_cdef)
    );
    assert_eq!((packet.payload_len, packet.reth().map(|reth| reth.len)), (1021, Some(1021)));
    assert_eq!((packet.dscp(), packet.congestion_experienced(), packet.ip_fields().id()), (26, true, 0x1234));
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
        format!("{:?}", parse(LinkType::Ethernet, &outer).0),
        format!("{:?}", parse(LinkType::Ethernet, &WRITE).0)
    );
    assert_eq!([&outer[..], &WRITE].map(|frame| is_tunnelled(LinkType::Ethernet, frame)), [true, false]);
}

fn over_ipv4(protocol: u8, header: &[u8], frame: &[u8]) -> Vec<u8> {
    [&WRITE[..23], &[protocol], &WRITE[24..34], header, frame].concat()
}

fn shimmed(shim: &[u8], frame: &[u8]) -> Vec<u8> {
    [&frame[..12], shim, &frame[12..]].concat()
}

/// The `nth` wrapping that is read, around an Ethernet frame.
fn wrapped(nth: usize, frame: &[u8]) -> Vec<u8> {
    const LABELS: [u8; 10] = [0x88, 0x47, 0, 6, 0x40, 64, 0, 7, 0x41, 64];
    let first_of_ipv6_fragments =
        [&[0x86, 0xdd, 0x60, 0, 0, 0, 2, 0, 44, 64][..], &[0xfd; 32], &[47, 0, 0, 1, 0, 0, 0, 9]];
    match nth {
        0 => shimmed(&[0x81, 0, 0x60, 5], frame),
        1 => shimmed(&[0x89, 0x26, 0x80, 1, 0, 2], frame),
        2 => shimmed(&[0xd2, 0x8b, 0, 1, 1, 0x11, 0, 1, 0, 2, 0, 0, 0, 3], frame),
        3 => shimmed(&[0xd2, 0x8b, 0, 1, 0, 0x20, 0, 2, 0, 0, 0, 3], frame),
        4 => over_ipv4(47, &[&[0, 0, 0x89, 0x49][..], &[0; 22]].concat(), frame),
        5 => [&WRITE[..12], &first_of_ipv6_fragments.concat(), &[0, 0, 0x88, 0xbe], frame].concat(),
        6 if frame[12..14] == [8, 0] => [&WRITE[..12], &LABELS, &frame[14..]].concat(),
        6 | 7 => [&WRITE[..12], &LABELS, frame].concat(),
        _ => [&WRITE[..12], &LABELS, &[0, 0, 0, 1], frame].concat(),
    }
}

#[test]
fn outer_headers_give_the_tunnels_source_and_the_switchs_time() {
    let outer = |frame: &[u8]| parse(LinkType::Ethernet, frame).1;
    for nth in [2, 3] {
        assert_eq!(outer(&wrapped(nth, &WRITE)).time, Some(SwitchTime::Clock { seconds: 2, ns: 3 }));
    }
    let erspan = outer(&over_ipv4(47, &[0, 0, 0x22, 0xeb, 0x20, 0, 0, 5, 0, 0, 0, 9, 0, 0, 0, 2], &WRITE));
    assert_eq!(erspan.time, Some(SwitchTime::Counter { ticks: 9, unit: TickUnit::HundredNanoseconds }));
    assert_eq!((erspan.erspan_session, erspan.source), (Some(5), "192.0.2.1".parse().ok()));
    let twice = outer(&wrapped(5, &wrapped(4, &WRITE)));
    assert_eq!(twice.source, "fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd".parse().ok());
    assert_eq!(outer(&WRITE).source, None);
}

#[test]
fn unknown_wrappings_are_named_and_everyday_traffic_is_not() {
    let udp = |port: u16, payload: &[u8]| {
        over_ipv4(17, &[[0xc0, 0], port.to_be_bytes(), [0, 99], [0, 0]].concat(), payload)
    };
    let mut later_fragment = over_ipv4(47, &[0, 0, 0x12, 0x34], &WRITE);
    later_fragment[21] = 185;
    for (frame, expected) in [
        (shimmed(&[0x88, 0xe5], &WRITE), Some(Unread::EtherType(0x88e5))),
        (over_ipv4(47, &[0, 0, 0x12, 0x34], &WRITE), Some(Unread::GreProtocol(0x1234))),
        (wrapped(4, &shimmed(&[0x12, 0x34], &WRITE)), Some(Unread::EtherType(0x1234))),
        (over_ipv4(50, &[], &WRITE), Some(Unread::IpProtocol(50))),
        (udp(6343, &WRITE), Some(Unread::SFlow)),
        (udp(9999, &WRITE), Some(Unread::UdpPort(9999))),
        (udp(53, &[0x45; 80]), None),
        (over_ipv4(6, &[], &WRITE), None),
        (shimmed(&[0x08, 0x06], &WRITE), None),
        (later_fragment, None),
    ] {
        let parsed = parse(LinkType::Ethernet, &frame).0;
        assert!(
            matches!(parsed, Ok(Parsed::Other(unread)) if unread == expected),
            "{parsed:?}, not {expected:?}"
        );
    }
}

fn by_usual_form(frame: &[u8]) -> Option<Packet<'_>> {
    let untunnelled = |frame| usual::ipv4(frame).or(usual::ipv6(frame));
    untunnelled(frame).or(usual::mirrored(frame, untunnelled)).or(usual::overlaid(frame, untunnelled))
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(10_000))]
    #[test]
    fn wrappings_combine_and_no_damage_to_them_panics(
        wrappings in prop::collection::vec(0..9usize, 1..5),
        unicast_mac_start in (0..128u8).prop_map(|half| 2 * half),
        damage: (usize, u8, usize),
    ) {
        let plain = [&[unicast_mac_start], &WRITE[1..]].concat();
        let mut frame = wrappings.iter().fold(plain, |frame, &nth| wrapped(nth, &frame));
        let Ok(Parsed::Roce(packet)) = parse(LinkType::Ethernet, &frame).0 else { panic!("not RoCE") };
        prop_assert_eq!((packet.psn().get(), packet.payload_len), (0xab_cdef, 1021));
        prop_assert_eq!(is_tunnelled(LinkType::Ethernet, &frame), wrappings.iter().any(|&nth| nth > 0));
        let len = frame.len();
        frame[damage.0 % len] = damage.1;
        if let Ok(Parsed::Roce(packet)) = parse(LinkType::Ethernet, &frame[..damage.2 % len]).0 {
            prop_assert!(packet.payload().len() <= packet.payload_len.into());
        }
    }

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

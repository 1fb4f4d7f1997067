//! Any bytes, as a frame of every link type and as a payload of every kind.

#![no_main]

use std::hint::black_box;

use rocetap_wire::ulp::nvme;
use rocetap_wire::{LinkType, Parsed, cm, parse, usual};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for link in [LinkType::Ethernet, LinkType::RawIp, LinkType::LinuxCooked, LinkType::LinuxCooked2] {
        if let (Ok(Parsed::Roce(packet)), _) = parse(link, data) {
            assert!(packet.payload().len() <= packet.payload_len.into());
            black_box((packet.syndrome(), packet.msn(), packet.reth()));
        }
    }
    let tunnelled =
        [usual::ipv4, usual::ipv6].map(|inner| usual::mirrored(data, inner).or(usual::overlaid(data, inner)));
    for packet in [usual::ipv4(data), usual::ipv6(data)].into_iter().chain(tunnelled).flatten() {
        let (Ok(Parsed::Roce(full)), _) = parse(LinkType::Ethernet, data) else {
            panic!("the full parser refuses it")
        };
        assert_eq!(format!("{packet:?}"), format!("{full:?}"));
    }
    let command = nvme::Command::parse(data)
        .map(|command| (command.blocks(), command.log_page_len(), command.connects_queue()));
    black_box((command, nvme::Completion::parse(data), cm::Message::parse(data)));
});

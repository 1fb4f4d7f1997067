//! Any bytes as InfiniBand frames: first for their ties, then under the names that those give.

#![no_main]

use std::hint::black_box;

use rocetap_wire::infiniband::{Subnet, Ties, is_ipoib};
use rocetap_wire::{LinkType, Parsed, parse};

/// Holds a connection request after a GRH.
const FRAME_LEN: usize = 272;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let addressed = |subnet: &Subnet, frame: &[u8]| [&subnet.pseudo_header(frame)[..], frame].concat();
    let mut ties = Ties::default();
    data.chunks(FRAME_LEN).for_each(|frame| ties.learn(&addressed(&Subnet::default(), frame)));
    let subnet = Subnet::from(ties);
    for frame in data.chunks(FRAME_LEN).map(|frame| addressed(&subnet, frame)) {
        if let (Ok(Parsed::Roce(packet)), _) = parse(LinkType::InfiniBand, &frame) {
            let hosts = packet.hosts();
            assert!(!subnet.lids(hosts.src).is_empty() && !subnet.lids(hosts.dst).is_empty());
            assert!(packet.payload().len() <= packet.payload_len.into());
            black_box((is_ipoib(&packet), packet.cm_message(), packet.reth(), packet.has_becn()));
        }
    }
});

//! InfiniBand frames that are put together here, field by field.

use proptest::prelude::*;
use rocetap_wire::infiniband::{Subnet, Ties, is_ipoib};
use rocetap_wire::{Endpoint, Fault, HostPair, LinkType, Parsed, Sharding, parse};

const SEND_FIRST: u8 = 0x00;
const SEND_ONLY: u8 = 0x04;
const DATAGRAM: u8 = 0x64;

#[derive(Clone, Debug, Default)]
struct Sent {
    lids: [u16; 2],
    guids: Option<[u64; 2]>,
    service_level: u8,
    opcode: u8,
    congestion: u8,
    qpn: u8,
    payload: Vec<u8>,
}

fn gid(guid: u64) -> [u8; 16] {
    (0xfe80 << 112 | u128::from(guid)).to_be_bytes()
}

impl Sent {
    fn datagram(lids: [u16; 2], qpn: u8, payload: Vec<u8>) -> Self {
        Self { lids, opcode: DATAGRAM, qpn, payload, ..Self::default() }
    }

    fn bytes(&self) -> Vec<u8> {
        let pad = self.payload.len().wrapping_neg() % 4;
        let bth = [self.opcode, (pad as u8) << 4, 0xff, 0xff, self.congestion, 0, 0, self.qpn, 0, 0, 0, 9];
        let deth = vec![0; if self.opcode == DATAGRAM { 8 } else { 0 }];
        let grh =
            self.guids.map(|[src, dst]| [&[0x60, 0, 0, 0, 0, 0, 0x1b, 1][..], &gid(src), &gid(dst)].concat());
        let next = if grh.is_some() { 3 } else { 2 };
        let rest = [&grh.unwrap_or_default()[..], &bth, &deth, &self.payload, &vec![0; pad + 4]].concat();
        let fields = [self.lids[1], 2 + rest.len() as u16 / 4, self.lids[0]].map(u16::to_be_bytes);
        [&[0, self.service_level << 4 | next][..], fields.as_flattened(), &rest, &[0; 2]].concat()
    }
}

fn addressed(subnet: &Subnet, frame: &[u8]) -> Vec<u8> {
    [&subnet.pseudo_header(frame)[..], frame].concat()
}

fn subnet_of<'a>(sent: impl IntoIterator<Item = &'a Sent>) -> Subnet {
    let mut ties = Ties::default();
    sent.into_iter().for_each(|sent| ties.learn(&addressed(&Subnet::default(), &sent.bytes())));
    ties.into()
}

fn hosts(subnet: &Subnet, lids: [u16; 2], guids: Option<[u64; 2]>) -> String {
    let frame = addressed(subnet, &Sent { lids, guids, opcode: SEND_ONLY, ..Sent::default() }.bytes());
    let Ok(Parsed::Roce(packet)) = parse(LinkType::InfiniBand, &frame).0 else { panic!("not read") };
    format!("{} {}", packet.hosts().src, packet.hosts().dst)
}

fn filled(len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fields.iter().for_each(|&(at, field)| bytes[at..at + field.len()].copy_from_slice(field));
    bytes
}

fn arp(lid: u16, guid: u64, last: u8) -> Sent {
    let fields =
        [(0, &[8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1][..]), (16, &gid(guid)), (32, &[10, 0, 0, last])];
    Sent::datagram([lid, 0xc000], 0xff, filled(60, &fields))
}

/// From LID 4 with GUID 0xa to LID 7 with GUID 0xb.
fn request(service: [u8; 2]) -> Sent {
    let addresses = filled(36, &[(1, &[0x40]), (16, &[10, 0, 0, 4]), (32, &[10, 0, 0, 7])]);
    let path = [&[0, 4, 0, 7][..], &gid(0xa), &gid(0xb)].concat();
    let fields = [(0, &[1, 7, 2, 3][..]), (17, &[0x10]), (36, &service), (76, &path), (164, &addresses)];
    Sent::datagram([4, 7], 1, filled(256, &fields))
}

/// From the administrator at LID 1, about the same two ports.
fn path_record(method: u8, status: u8) -> Sent {
    let record = [&gid(0xb)[..], &gid(0xa), &[0, 7, 0, 4]].concat();
    Sent::datagram([1, 4], 1, filled(256, &[(0, &[1, 3, 2, method, status]), (17, &[0x35]), (64, &record)]))
}

#[test]
fn each_kind_of_tie_names_its_hosts() {
    let address = "2001:db8::4".parse::<Endpoint>().unwrap().gid();
    let discovery = |message: u8, option: u8, address_at: usize| {
        let start = [0x86, 0xdd, 0, 0, 0x60, 0, 0, 0, 0, 48, 58];
        let fields =
            [(0, &start[..]), (address_at, &address), (44, &[message]), (68, &[option, 3]), (76, &gid(0xa))];
        Sent::datagram([4, 0xc001], 0xff, filled(92, &fields))
    };
    for (tie, expected) in [
        (request([1, 6]), "10.0.0.4 10.0.0.7"),
        (request([0, 0]), "fe80::a fe80::b"),
        (path_record(0x81, 0), "fe80::a fe80::b"),
        (path_record(0x01, 0), "lid:4 lid:7"),
        (path_record(0x81, 3), "lid:4 lid:7"),
        (arp(4, 0xa, 4), "10.0.0.4 lid:7"),
        (discovery(135, 1, 12), "2001:db8::4 lid:7"),
        (discovery(136, 2, 52), "2001:db8::4 lid:7"),
        (Sent { lids: [7, 4], guids: Some([0xb, 0xa]), ..Sent::default() }, "fe80::a fe80::b"),
    ] {
        let subnet = subnet_of([&tie]);
        assert_eq!(hosts(&subnet, [4, 7], None), expected, "{tie:?}");
        assert_eq!(hosts(&subnet, [4, 7], Some([0xa, 0xb])), expected, "{tie:?}");
    }
}

#[test]
fn a_port_has_one_name_and_what_two_ports_share_names_neither() {
    let several_lids = subnet_of(&[arp(4, 0xa, 9), arp(5, 0xa, 3)]);
    assert_eq!(hosts(&several_lids, [4, 5], None), "10.0.0.3 10.0.0.3");
    assert_eq!(several_lids.lids("10.0.0.3".parse().unwrap()), [4, 5]);
    assert_eq!(hosts(&subnet_of(&[arp(4, 0xa, 1), arp(7, 0xb, 1)]), [4, 7], None), "fe80::a fe80::b");
    let one_lid = subnet_of(&[arp(4, 0xa, 1), arp(4, 0xb, 2)]);
    assert_eq!(hosts(&one_lid, [4, 7], None), "lid:4 lid:7");
    assert_eq!(hosts(&one_lid, [4, 7], Some([0xb, 0xc])), "10.0.0.2 lid:7");
}

#[test]
fn management_is_apart_but_for_the_connection_manager_and_a_mirrors_header_is_passed() {
    let kind = |frame: &[u8]| match parse(LinkType::InfiniBand, &addressed(&Subnet::default(), frame)).0 {
        Ok(Parsed::Roce(packet)) => Ok(packet.hosts().src.to_string()),
        Ok(Parsed::Management) => Ok("management".to_owned()),
        other => other.map(|_| "other".to_owned()),
    };
    let connect = request([1, 6]).bytes();
    assert_eq!(kind(&Sent::datagram([0xffff; 2], 0, vec![0; 256]).bytes()).unwrap(), "management");
    assert_eq!(kind(&path_record(0x81, 0).bytes()).unwrap(), "management");
    assert_eq!(kind(&connect).unwrap(), "lid:4");
    assert_eq!(kind(&[&filled(16, &[(10, &[0x11, 0x23])])[..], &connect].concat()).unwrap(), "lid:4");
    assert_eq!(kind(&[0; 40]).unwrap(), "other");
    assert_eq!(kind(&connect[..15]), Err(Fault::Truncated));
    assert_eq!(kind(&[&connect[..5], &[5], &connect[6..]].concat()), Err(Fault::Malformed));
}

#[test]
fn lids_and_guids_are_read_as_tools_print_them() {
    let read = |text: &str| text.parse::<Endpoint>().ok().map(|host| host.to_string());
    for text in ["lid:26", "LID:0x1A", "lid: 26"] {
        assert_eq!(read(text).unwrap(), "lid:26");
    }
    for text in ["0x0002c90300001f2d", "0002:C903:0000:1f2d", "guid:0002c90300001f2d"] {
        assert_eq!(read(text).unwrap(), "fe80::2:c903:0:1f2d");
    }
    for text in ["26", "lid:65536", "lid:", "0x2c90300001f2d", "002:0c903:0000:1f2d", "é", ""] {
        assert_eq!(read(text), None, "{text}");
    }
}

fn any_send() -> impl Strategy<Value = Sent> {
    (any::<([u16; 2], Option<[u64; 2]>, Vec<u8>)>(), 0..16_u8, 0..4_u8, 2..=255_u8).prop_map(
        |((lids, guids, payload), service_level, bits, qpn)| Sent {
            lids,
            guids,
            service_level,
            opcode: SEND_ONLY,
            congestion: bits << 6,
            qpn,
            payload,
        },
    )
}

fn any_tie() -> impl Strategy<Value = Sent> {
    let arps = (1..8_u16, 0xa..0xf_u64, 1..8_u8).prop_map(|(lid, guid, last)| arp(lid, guid, last));
    prop_oneof![3 => arps, 1 => Just(request([1, 6])), 1 => Just(path_record(0x81, 0)), 1 => any_send()]
}

proptest! {
    #[test]
    fn every_field_comes_back_however_much_payload_is_cut(sent in any_send(), cut in 0..200_usize) {
        let (bytes, headers_len) = (sent.bytes(), if sent.guids.is_some() { 60 } else { 20 });
        let frame = addressed(&Subnet::default(), &bytes[..bytes.len().min(headers_len + cut)]);
        let Ok(Parsed::Roce(packet)) = parse(LinkType::InfiniBand, &frame).0 else { panic!("not read") };
        let hosts = HostPair::between(Endpoint::of_lid(sent.lids[0]), Endpoint::of_lid(sent.lids[1]));
        prop_assert_eq!((packet.hosts(), packet.qpn().get(), packet.psn().get()), (hosts, sent.qpn.into(), 9));
        prop_assert_eq!(usize::from(packet.payload_len), sent.payload.len());
        prop_assert_eq!(packet.payload(), &sent.payload[..cut.min(sent.payload.len())]);
        prop_assert_eq!(packet.dscp(), sent.service_level);
        prop_assert_eq!([packet.congestion_experienced(), packet.has_becn()], [0x80, 0x40].map(|bit| sent.congestion & bit != 0));
        prop_assert_eq!(hosts.src.to_string().parse(), Ok(hosts.src));
        let sharding = Sharding::new(4, 0);
        prop_assert_eq!(sharding.of_frame(LinkType::InfiniBand, &frame), sharding.of_hosts(&hosts.reversed()));
    }

    #[test]
    fn the_order_of_ties_does_not_matter_and_every_host_leads_back_to_its_lid(
        ties in prop::collection::vec(any_tie(), 0..8),
        lid in 1..8_u16,
    ) {
        let subnet = subnet_of(&ties);
        prop_assert_eq!(&subnet, &subnet_of(ties.iter().rev()));
        let name = hosts(&subnet, [lid, lid], None);
        prop_assert!(subnet.lids(name.split(' ').next().unwrap().parse().unwrap()).contains(&lid));
    }

    #[test]
    fn a_send_is_ipoib_only_if_its_ip_header_states_its_length(stated in 24..60_u8, len in 24..60_u8, is_whole: bool) {
        let opcode = if is_whole { SEND_ONLY } else { SEND_FIRST };
        let payload = filled(4 + usize::from(len), &[(0, &[8, 0, 0, 0, 0x45, 0, 0, stated])]);
        let frame = addressed(&Subnet::default(), &Sent { opcode, qpn: 9, payload, ..Sent::default() }.bytes());
        let Ok(Parsed::Roce(packet)) = parse(LinkType::InfiniBand, &frame).0 else { panic!("not read") };
        prop_assert_eq!(is_ipoib(&packet), if is_whole { stated == len } else { stated > len });
    }

    #[test]
    fn damage_never_panics_or_gives_a_host_without_a_lid(tie in any_tie(), damage: [(u8, u8); 3], cut in 0..400_usize) {
        let mut bytes = tie.bytes();
        for (at, byte) in damage {
            let at = usize::from(at) % bytes.len();
            bytes[at] = byte;
        }
        bytes.truncate(cut);
        let mut ties = Ties::default();
        ties.learn(&addressed(&Subnet::default(), &bytes));
        let subnet = Subnet::from(ties);
        if let Ok(Parsed::Roce(packet)) = parse(LinkType::InfiniBand, &addressed(&subnet, &bytes)).0 {
            prop_assert!(!subnet.lids(packet.hosts().src).is_empty() && !subnet.lids(packet.hosts().dst).is_empty());
        }
    }
}

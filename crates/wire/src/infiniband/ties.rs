//! Gathers what packets say about who has a LID.

use std::collections::BTreeSet;

use super::route::FIRST_MULTICAST_LID;
use super::{frame, ipoib};
use crate::{Endpoint, Packet, Qpn, Transport, bytes_at, cm};

/// Several for each LID of a full subnet. Beyond that, hosts stay LIDs.
const MOST_TIES: usize = 1 << 18;
const SUBNET_ADMINISTRATION: u8 = 0x03;
const PATH_RECORD: u16 = 0x35;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tie {
    pub lid: u16,
    pub gid: Option<Endpoint>,
    pub address: Option<Endpoint>,
}

/// The order in which frames are shown makes no difference.
#[derive(Debug, Default)]
pub struct Ties(pub(super) BTreeSet<Tie>);

fn is_unicast(lid: u16) -> bool {
    (1..FIRST_MULTICAST_LID).contains(&lid)
}

fn names_a_host(endpoint: &Endpoint) -> bool {
    !endpoint.ip().is_unspecified() && !endpoint.ip().is_multicast() && endpoint.lid().is_none()
}

fn gid_at(data: &[u8], at: usize) -> Option<Endpoint> {
    bytes_at(data, at).map(Endpoint::from_gid)
}

fn short_at(data: &[u8], at: usize) -> Option<u16> {
    bytes_at(data, at).map(u16::from_be_bytes)
}

impl Ties {
    /// `frame` has its pseudo-header, whatever hosts that names.
    pub fn learn(&mut self, frame: &[u8]) {
        let Ok(Some((route, packet))) = frame::packet(frame) else { return };
        for (lid, gid) in route.lids.into_iter().zip(route.gids.into_iter().flatten()) {
            self.add(lid, gid, None);
        }
        if let Some((gid, address)) = ipoib::announced(&packet) {
            self.add(route.lids[0], gid, Some(address));
        }
        self.learn_from_management(&packet, route.lids);
    }

    fn learn_from_management(&mut self, packet: &Packet<'_>, lids: [u16; 2]) -> Option<()> {
        let is_datagram = packet.opcode().transport() == Transport::Datagram;
        let mad = (is_datagram && packet.qpn() == Qpn::MANAGEMENT).then(|| packet.payload())?;
        match (*mad.get(1)?, short_at(mad, 16)?) {
            (cm::CLASS, cm::REQ) => self.learn_from_request(mad.get(cm::MAD_HEADER_LEN..)?, lids),
            (SUBNET_ADMINISTRATION, PATH_RECORD) => self.learn_from_path_record(mad),
            _ => None,
        }
    }

    /// A request that leaves its LIDs open means those that it travels between.
    fn learn_from_request(&mut self, request: &[u8], own_lids: [u16; 2]) -> Option<()> {
        let is_rdma_cm = request.get(8..14)? == [0, 0, 0, 0, 0x01, 0x06];
        for (end, own_lid) in own_lids.into_iter().enumerate() {
            let lid = short_at(request, 52 + 2 * end).filter(|&lid| is_unicast(lid)).unwrap_or(own_lid);
            let address = match request.get(141).filter(|_| is_rdma_cm).map(|version| version >> 4) {
                Some(4) => bytes_at(request, 156 + 16 * end).map(Endpoint::v4),
                Some(6) => gid_at(request, 144 + 16 * end),
                _ => None,
            };
            self.add(lid, gid_at(request, 56 + 16 * end)?, address);
        }
        Some(())
    }

    /// Only an answer counts, and of a long one the first segment: later ones begin inside a record.
    fn learn_from_path_record(&mut self, mad: &[u8]) -> Option<()> {
        const GET_RESPONSE: u8 = 0x81;
        const GET_TABLE_RESPONSE: u8 = 0x92;
        let is_answer = matches!(bytes_at(mad, 3)?, [GET_RESPONSE | GET_TABLE_RESPONSE, 0, 0]);
        let is_first_segment = matches!(bytes_at::<7>(mad, 25)?, [0, ..] | [1, _, _, 0, 0, 0, 1]);
        let record = mad.get(56..).filter(|_| is_answer && is_first_segment)?;
        for end in 0..2 {
            self.add(short_at(record, 40 + 2 * end)?, gid_at(record, 8 + 16 * end)?, None);
        }
        Some(())
    }

    fn add(&mut self, lid: u16, gid: Endpoint, address: Option<Endpoint>) {
        if is_unicast(lid) && names_a_host(&gid) && self.0.len() < MOST_TIES {
            // A GID that is a mapped IPv4 address holds no GUID.
            let (gid, mapped) = if gid.as_v4().is_some() { (None, Some(gid)) } else { (Some(gid), None) };
            self.0.insert(Tie { lid, gid, address: address.filter(names_a_host).or(mapped) });
        }
    }
}

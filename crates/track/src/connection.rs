//! The CM exchange, which names both QPs of a connection and where their PSNs start.

use std::io;

use rocetap_wire::{Psn, Qpn, cm};

use crate::flow::Flags;
use crate::path::PathId;
use crate::seq::Seq;
use crate::table::{Region, filled};
use crate::{Sink, Tracker};

/// Requests that wait for their reply. One that is overwritten leaves its QPs to be paired by PSN.
const SLOTS: usize = 1 << 14;

#[derive(Clone, Copy)]
struct Handshake {
    path: PathId,
    id: u32,
    qpn: Qpn,
    starting_psn: Psn,
    mtu: Option<u16>,
    port: Option<u16>,
    private: Option<[u8; 8]>,
}

pub struct Handshakes(Region<Option<Handshake>>);

impl Handshakes {
    pub fn new() -> io::Result<Self> {
        filled(SLOTS, None).map(Self)
    }
}

impl Tracker {
    fn handshake(&mut self, path: PathId, id: u32) -> &mut Option<Handshake> {
        &mut self.handshakes.0[self.keys.within(path.bits().into(), id.into()) as usize % SLOTS]
    }

    pub(crate) fn manage_connection(
        &mut self,
        path: PathId,
        message: cm::Message,
        time_ns: u64,
        sink: &mut impl Sink,
    ) {
        match message {
            cm::Message::Request { id, qpn, starting_psn, mtu, port, private } => {
                *self.handshake(path, id) =
                    Some(Handshake { path, id, qpn, starting_psn, mtu, port, private });
            }
            cm::Message::Reply { request_id, qpn, starting_psn } => {
                let outward = self.paths.reverse(path);
                let slot = self.handshake(outward, request_id);
                if let Some(request) =
                    slot.take_if(|request| (request.path, request.id) == (outward, request_id))
                {
                    self.connect(&request, qpn, starting_psn, time_ns, sink);
                }
            }
            cm::Message::Disconnect { receiver_qpn } => {
                let entry = self.find(path, receiver_qpn);
                for id in [entry, entry.and_then(|id| self.flows[id].peer)].into_iter().flatten() {
                    self.flows[id].flags |= Flags::CLOSED;
                }
            }
        }
    }

    fn connect(
        &mut self,
        request: &Handshake,
        listener_qpn: Qpn,
        listener_psn: Psn,
        time_ns: u64,
        sink: &mut impl Sink,
    ) {
        let to_listener = self.find_or_add(request.path, listener_qpn, time_ns, sink);
        let to_connector = self.find_or_add(self.paths.reverse(request.path), request.qpn, time_ns, sink);
        let (Some(to_listener), Some(to_connector)) = (to_listener, to_connector) else { return };
        let ends = [(to_listener, listener_psn), (to_connector, request.starting_psn)];
        for (id, _) in ends {
            self.disconnect(id, sink);
        }
        self.pair(to_listener, to_connector, sink);
        for (id, psn) in ends {
            let flow = &mut self.flows[id];
            flow.start_at(Seq::first(psn));
            flow.flags |= Flags::PAIRED_BY_CM | Flags::CONFIRMED;
            (flow.last_ns, flow.mtu_log2) =
                (time_ns, request.mtu.map_or(0, |mtu| mtu.trailing_zeros() as u8));
        }
        self.storage_connected(to_listener, request.port, request.private);
    }
}

//! What only InfiniBand packets say: BECN outside a CNP, and IPoIB. It is counted after tracking, at no cost to RoCE.

use rocetap_wire::infiniband::is_ipoib;
use rocetap_wire::{LinkType, Transport, Verb};

use crate::Tracker;
use crate::arrival::Arrival;
use crate::connection::count_cnp;
use crate::crossing::Noted;

impl Tracker {
    /// These are the packets of `burst` from the `first` on, and have been tracked.
    #[cold]
    pub(crate) fn count_infiniband(&mut self, burst: &[Arrival<'_>], first: usize, noted: Noted) {
        let cx = &mut self.cx;
        for (nth, arrival) in burst.iter().enumerate().skip(first) {
            if arrival.frame.link != LinkType::InfiniBand || noted.copies >> nth & 1 == 1 {
                continue;
            }
            let (packet, opcode) = (&arrival.packet, arrival.packet.opcode());
            if packet.has_becn()
                && opcode.verb() != Verb::Cnp
                && let Some(host_pair) = cx.host_pairs.find_or_add(&cx.keys, arrival)
            {
                count_cnp(cx, host_pair, arrival);
            }
            if is_ipoib(packet) && noted.retransmissions >> nth & 1 == 0 {
                match opcode.transport() {
                    Transport::Datagram => cx.tally.frames.ipoib_datagram_packets += 1,
                    _ => cx.tally.frames.ipoib_connected_packets += 1,
                }
            }
        }
    }
}

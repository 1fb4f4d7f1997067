//! Finds the replies whose requests take a link that the mirror does not see. Where QPs use the same PSNs, they would
//! seem to answer another QP, at any time before or after it asks.

use arrayvec::ArrayVec;
use rocetap_wire::Verb;

use super::survey::{Role, Surveyed};

/// Of each direction. The replies to further QPs are believed.
const MOST_QPS: usize = 64;
const FEW: usize = 4;

/// How the replies to one QP compare with the requests that have their PSNs.
#[derive(Default)]
struct Replies {
    qpn: u32,
    compared: usize,
    same_port: usize,
    /// No request asks for such a reply.
    misfits: usize,
    /// Other QPs' replies, which came later, are enough for all the requests.
    surplus: usize,
}

impl Replies {
    fn mirrors_port(&self) -> bool {
        self.same_port >= FEW && 2 * self.same_port >= self.compared
    }

    fn are_orphans(&self, ports_are_mirrored: bool) -> bool {
        let is_unlike = 4 * self.misfits > self.compared || 2 * self.surplus > self.compared;
        self.same_port == 0 && (is_unlike || ports_are_mirrored && self.compared > 0)
    }
}

fn is_reply(packet: &Surveyed) -> bool {
    matches!(packet.role, Role::Ack | Role::Response { .. })
}

fn fits(request: &Surveyed, reply: &Surveyed) -> bool {
    match reply.role {
        Role::Response { first, .. } => first && !matches!(request.verb, Verb::Send | Verb::Write),
        _ => request.verb != Verb::ReadRequest,
    }
}

/// Takes their role from the orphans that `side` sent. `pair` is sorted by PSN and order, and its retries are marked.
pub fn set_aside(pair: &mut [Surveyed], side: usize) {
    let mut qps = ArrayVec::<Replies, MOST_QPS>::new();
    for same_psn in pair.chunk_by(|one, other| one.psn == other.psn) {
        let originals = same_psn.iter().filter(|packet| !packet.is_copy && !packet.is_retry);
        let requests =
            originals.clone().filter(|packet| packet.side() != side && packet.role == Role::Request);
        let replies = originals.filter(|packet| packet.side() == side && is_reply(packet));
        let asked @ 1.. = requests.clone().count() else { continue };
        for (nth, reply) in replies.clone().enumerate().take(MOST_QPS) {
            if qps.iter().all(|qp| qp.qpn != reply.qpn) {
                let _ = qps.try_push(Replies { qpn: reply.qpn, ..Replies::default() });
            }
            let Some(qp) = qps.iter_mut().find(|qp| qp.qpn == reply.qpn) else { continue };
            qp.compared += 1;
            qp.same_port += usize::from(requests.clone().any(|request| request.udp_port == reply.udp_port));
            qp.misfits += usize::from(!requests.clone().any(|request| fits(request, reply)));
            let later = replies.clone().skip(nth).filter(|other| other.qpn != reply.qpn);
            qp.surplus += usize::from(later.count() >= asked);
        }
    }
    let ports_are_mirrored = qps.iter().any(Replies::mirrors_port);
    qps.retain(|qp| qp.are_orphans(ports_are_mirrored));
    for packet in pair.iter_mut().filter(|packet| packet.side() == side) {
        if (is_reply(packet) || packet.role == Role::Trigger) && qps.iter().any(|qp| qp.qpn == packet.qpn) {
            packet.role = Role::Other;
        }
    }
}

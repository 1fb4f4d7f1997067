//! Estimates how far the clock of one direction is behind the other's, from effects stamped before their causes.
//!
//! ```text
//! request -> its reply      NAK or gap -> the retry      CM request -> reply -> ready to use
//! ```
//! A *lead* is how much earlier an effect is stamped than its cause: the lag of the effect's clock, less the true time
//! between the two. So each direction's longest lead bounds the skew from one side. In a capture that keeps the true
//! order, each packet is also the effect of the one before.

use std::cmp::Reverse;

use arrayvec::ArrayVec;
use rocetap_wire::Psn;

use super::orphans;
use super::survey::{Role, Surveyed};
use crate::capture_quality::SKEW_NS;

/// The fewest leads that prove skew, unless all are.
const FEW: usize = 4;
/// Of each direction. Further QPs give leads for replies, and none for retries.
const MOST_QPS: usize = 64;
/// How many packets a QP is taken to have had unanswered when the survey began.
const IN_FLIGHT: i32 = 1024;

/// A retry that comes sooner may be an adaptive one, which does not wait for the reply.
const SHORTEST_TIMEOUT_NS: i64 = 1_000_000;

#[derive(Default)]
pub struct Clocks {
    /// How far each side is behind: one of the two is 0. `None` if the packets do not say.
    pub lags_ns: Option<[u64; 2]>,
    /// How far out that can be.
    pub error_ns: u64,
    pub replies: usize,
    /// The replies whose request was there.
    pub answered: usize,
}

/// What the leads of one kind say about one side.
#[derive(Clone, Copy, Default)]
struct Leads {
    count: usize,
    positive: usize,
    /// The very longest are left out: where the mirror drops a cause, its repeat is taken for it.
    longest_ns: Option<i64>,
}

impl Leads {
    fn of(leads_ns: impl Iterator<Item = i64>, scratch: &mut Vec<i64>) -> Self {
        scratch.clear();
        scratch.extend(leads_ns);
        let (count, positive) = (scratch.len(), scratch.iter().filter(|&&ns| ns > 0).count());
        let longest_ns = count.checked_sub(1 + count / 32).map(|rank| *scratch.select_nth_unstable(rank).1);
        Self { count, positive, longest_ns }
    }
}

fn lead_ns(cause: &Surveyed, effect: &Surveyed) -> i64 {
    cause.time_ns.wrapping_sub(effect.time_ns).cast_signed()
}

/// The PSNs that one QP was sent: its first request's, and the next that a request and a response should have.
struct Qp {
    number: u32,
    origin: Option<Psn>,
    next_request: Option<Psn>,
    next_response: Option<Psn>,
}

type Qps = [ArrayVec<Qp, MOST_QPS>; 2];

/// Marks the retries, and makes each gap inside a read a trigger for the first PSN that is missing.
fn follow_qps(in_order: &mut [Surveyed]) -> Qps {
    let mut qps = Qps::default();
    for packet in in_order.iter_mut().filter(|packet| !packet.is_copy) {
        let (qps, psn) = (&mut qps[packet.side()], Psn::new(packet.psn));
        if qps.iter().all(|qp| qp.number != packet.qpn) {
            let _ = qps.try_push(Qp {
                number: packet.qpn,
                origin: None,
                next_request: None,
                next_response: None,
            });
        }
        let Some(qp) = qps.iter_mut().find(|qp| qp.number == packet.qpn) else { continue };
        match packet.role {
            Role::Request => {
                qp.origin.get_or_insert(psn);
                packet.is_retry = packet.was_sent || qp.next_request.is_some_and(|next| psn.since(next) < 0);
                if !packet.is_retry {
                    qp.next_request = Some(psn.plus(1));
                }
            }
            Role::Response { last, .. } => {
                let expected = std::mem::replace(&mut qp.next_response, (!last).then_some(psn.plus(1)));
                if let Some(missing) = expected.filter(|&expected| psn.since(expected) > 0) {
                    (packet.role, packet.psn) = (Role::Trigger, missing.get());
                }
            }
            _ => {}
        }
    }
    qps
}

/// The longest leads that the order of the packets shows, if it is the true one. That of ports which are stored in batches
/// contradicts itself.
fn leads_by_order(in_order: &[Surveyed]) -> Option<[i64; 2]> {
    let (mut longest_ns, mut steps_back) = ([i64::MIN; 2], 0);
    let packets = in_order.iter().filter(|packet| !packet.is_copy);
    for (one, next) in packets.clone().zip(packets.skip(1)).filter(|(one, next)| one.side() != next.side()) {
        longest_ns[next.side()] = longest_ns[next.side()].max(lead_ns(one, next));
        steps_back += usize::from(lead_ns(one, next) > 0);
    }
    let [first_ns, second_ns] = longest_ns;
    (steps_back >= FEW && first_ns.saturating_add(second_ns) <= 0).then_some(longest_ns)
}

/// The two packets, by their order, between which a side's clock first steps back. Sorts `pair` by that order.
pub fn clock_steps(pair: &mut [Surveyed]) -> impl Iterator<Item = [u32; 2]> + use<> {
    pair.sort_unstable_by_key(|packet| packet.order);
    let of_side = |side| {
        let sent = pair.iter().filter(move |packet| packet.side() == side);
        let mut steps = sent.clone().zip(sent.skip(1));
        steps
            .find(|(one, next)| one.time_ns.saturating_sub(next.time_ns) >= SKEW_NS)
            .map(|(one, next)| [one.order, next.order])
    };
    [0, 1].map(of_side).into_iter().flatten()
}

/// The packets of one PSN that one side sent in a role, in order.
fn sent(
    same_psn: &[Surveyed],
    side: usize,
    role: fn(&Surveyed) -> bool,
) -> impl DoubleEndedIterator<Item = &Surveyed> {
    same_psn.iter().filter(move |packet| packet.side() == side && !packet.is_copy && role(packet))
}

fn is_reply(packet: &Surveyed) -> bool {
    matches!(packet.role, Role::Ack | Role::Response { first: true, .. })
}

/// The first reply of a PSN, and the request that it answers. Where QPs run in step, that is the earliest that fits.
fn exchange<'p>(same_psn: &'p [Surveyed], side: usize, qps: &Qps) -> Option<(&'p Surveyed, &'p Surveyed)> {
    let reply = sent(same_psn, side, is_reply).next()?;

    let was_in_flight = |origin: Psn| (1..=IN_FLIGHT).contains(&origin.since(Psn::new(reply.psn)));
    let requests = || {
        sent(same_psn, 1 - side, |packet| packet.role == Role::Request)
            .filter(|request| reply.answers.is_none_or(|qpn| qpn == request.qpn))
    };
    let request =
        requests().find(|request| request.udp_port == reply.udp_port).or_else(|| requests().next())?;
    let is_known = !reply.was_sent
        && !request.is_retry
        && request.earlier_ns.is_none()
        && (lead_ns(request, reply) <= 0
            || reply.answers.is_some()
            || !qps[1 - side].iter().filter_map(|qp| qp.origin).any(was_in_flight));
    is_known.then_some((request, reply))
}

/// The longest that a side waited before it sent a request again, if no NAK can have asked for that and most of the
/// requests with `replies` were sent once.
fn timeout_ns(by_psn: &[Surveyed], side: usize, replies: Leads) -> Option<i64> {
    let (answered, usual_lead_ns) = (replies.count, replies.longest_ns?);
    let (mut longest_ns, mut resent) = (None, 0);
    for same in by_psn.chunk_by(|one, other| one.psn == other.psn) {
        if sent(same, 1 - side, |packet| packet.role == Role::Trigger).next().is_some() {
            return None;
        }
        let Some(retry) = sent(same, side, |packet| packet.is_retry).next() else { continue };
        let original =
            sent(same, side, |packet| packet.role == Role::Request).find(|sent| sent.qpn == retry.qpn)?;
        let reply = sent(same, 1 - side, is_reply).next();
        resent += usize::from(reply.is_some());
        // If the original got its reply, a timer that ran from an earlier packet may have fired.
        let is_off = |cause: &Surveyed, reply| lead_ns(cause, reply).abs_diff(usual_lead_ns);
        if reply.is_some_and(|reply| is_off(original, reply) < is_off(retry, reply)) {
            return None;
        }
        longest_ns = longest_ns.max(Some(lead_ns(retry, original)));
    }
    longest_ns.filter(|&ns| ns >= SHORTEST_TIMEOUT_NS && answered >= FEW && 2 * resent < answered)
}

/// Reorders `pair`, whose copies are marked, and reads it up to the order `last`. Skew `is_likely` if other pairs have it.
pub fn of_pair(pair: &mut [Surveyed], last: u32, is_likely: bool, scratch: &mut Vec<i64>) -> Clocks {
    pair.sort_unstable_by_key(|packet| packet.order);
    let even = pair.partition_point(|packet| packet.order <= last);
    let pair = &mut pair[..even];
    // Those on a second VLAN are copies, or a tenant's that has not been found yet.
    for side in 0..2 {
        let sent = pair.iter().filter(|packet| packet.side() == side);
        let vlan = sent
            .min_by_key(|packet| (!packet.is_on_own_vlan, Reverse(packet.ip.ttl())))
            .map(|packet| packet.vlan);
        pair.iter_mut()
            .for_each(|packet| packet.is_copy |= packet.side() == side && Some(packet.vlan) != vlan);
    }
    let (by_order, qps) = (leads_by_order(pair), follow_qps(pair));
    pair.sort_unstable_by_key(|packet| (packet.psn, packet.order));
    (0..2).for_each(|side| orphans::set_aside(pair, side));
    let by_psn = || pair.chunk_by(|one, other| one.psn == other.psn);
    let (mut clocks, mut longest_ns, mut is_skewed) = (Clocks::default(), [None; 2], false);
    for side in 0..2 {
        let exchanges = || by_psn().filter_map(|same| exchange(same, side, &qps));
        let replies = Leads::of(exchanges().map(|(request, reply)| lead_ns(request, reply)), scratch);
        let retries = by_psn().filter_map(|same| {
            let trigger = sent(same, 1 - side, |packet| packet.role == Role::Trigger).next_back()?;
            let retry = sent(same, side, |packet| packet.is_retry)
                .rfind(|retry| trigger.answers.is_none_or(|qpn| qpn == retry.qpn))?;
            let has_rivals = trigger.answers.is_none()
                && sent(same, side, |packet| packet.role == Role::Request)
                    .any(|other| other.qpn != retry.qpn);
            (!has_rivals).then(|| lead_ns(trigger, retry))
        });
        let retries = Leads::of(retries, scratch);
        let set_ups = by_psn().filter_map(|same| {
            let effect =
                sent(same, side, |packet| matches!(packet.role, Role::ConnectReply | Role::ReadyToUse))
                    .next()?;
            let cause = sent(same, 1 - side, |packet| {
                matches!(packet.role, Role::ConnectRequest | Role::ConnectReply)
            })
            .next()?;
            Some(lead_ns(cause, effect))
        });
        let set_ups = Leads::of(set_ups, scratch);

        // In a thin sample, replies meet the requests of other QPs by chance.
        let last_answered = exchanges().map(|(_, reply)| reply.order).max();
        let first_replies = || by_psn().filter_map(|same| sent(same, side, is_reply).next());
        let is_dense =
            2 * replies.count >= first_replies().filter(|reply| Some(reply.order) <= last_answered).count();
        let all_lead = |leads: Leads, fewest| leads.count >= fewest && 4 * leads.positive >= 3 * leads.count;
        let many_lead = replies.positive >= FEW && 4 * replies.positive >= replies.count;
        let proofs = [
            (replies, is_dense && (all_lead(replies, if is_likely { 1 } else { 2 }) || many_lead)),
            (retries, all_lead(retries, FEW - 1)),
            (set_ups, all_lead(set_ups, 1)),
        ];
        for (leads, is_proof) in proofs {
            is_skewed |= is_proof;
            longest_ns[side] = longest_ns[side].max(leads.longest_ns.filter(|&ns| is_proof || ns <= 0));
        }
        // A requester that waits longer for its replies than its timer runs would send everything again.
        if let (Some(timeout_ns), Some(lead_ns)) = (timeout_ns(pair, 1 - side, replies), replies.longest_ns)
            && lead_ns.saturating_neg() > timeout_ns
        {
            is_skewed = true;
            longest_ns[1 - side] = longest_ns[1 - side].max(Some(lead_ns.saturating_neg() - 1));
        }
        clocks.replies += first_replies().count();
        clocks.answered += replies.count;
    }
    if let Some(leads_ns) = by_order {
        (is_skewed, longest_ns) = (true, leads_ns.map(Some));
    }
    clocks.error_ns = match longest_ns {
        [Some(first_ns), Some(second_ns)] => first_ns.saturating_add(second_ns).unsigned_abs() / 2,
        _ => u64::MAX,
    };
    let lag_ns = match longest_ns {
        _ if !is_skewed => (clocks.answered >= FEW).then_some(0),
        // Bounds that contradict each other come from mismatched packets.
        [Some(first_ns), Some(second_ns)]
            if first_ns.saturating_add(second_ns) > first_ns.max(second_ns) / 4 =>
        {
            None
        }
        [None, None] => None,
        [Some(first_ns), Some(second_ns)] => Some(first_ns.midpoint(second_ns.saturating_neg())),
        [Some(first_ns), None] => Some(first_ns.saturating_add(1)),
        [None, Some(second_ns)] => Some(second_ns.saturating_add(1).saturating_neg()),
    };
    let lags_ns = lag_ns.map(|ns| [ns.max(0).unsigned_abs(), ns.min(0).unsigned_abs()]);
    Clocks { lags_ns, ..clocks }
}

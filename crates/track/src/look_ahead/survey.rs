//! Sorts the held frames by host pair, and applies what each pair shows.

use rocetap_wire::{HashKeys, HostsKey, IpFields, Nak, Parsed, Syndrome, Verb, cm};

use super::queue::Queue;
use super::{LookAhead, lag_hash, skew, twins};
use crate::arrival::Arrival;
use crate::capture_quality::{Candidate, UNTAGGED};
use crate::context::Context;
use crate::fast_path::arrive;
use crate::table::Stamp;
use crate::{Frame, Tracker};

/// A pair with fewer packets may ask for another survey.
const CONCLUSIVE: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Request,
    Ack,
    Response {
        first: bool,
        last: bool,
    },
    /// A NAK, or a gap in read responses, that asks for its PSN again.
    Trigger,
    ConnectRequest,
    ConnectReply,
    ReadyToUse,
    Other,
}

/// A held packet, as far as a survey needs it.
#[derive(Clone, Copy)]
pub struct Surveyed {
    pub hosts: HostsKey,
    /// Its pair's rank and its side. They come from the addresses alone, so that no result depends on the hash's seed.
    place: (u64, bool),
    /// Equal for the copies of one packet on one VLAN.
    pub identity: u64,
    pub order: u32,
    pub time_ns: u64,
    /// When a packet like it first crossed, if that was before the survey.
    pub earlier_ns: Option<u64>,
    earlier_position: u32,
    /// The TTL that it had then, or else its own.
    pub first_ttl: u8,
    pub vlan: u16,
    /// That is the tag which the tracker knows its direction by.
    pub is_on_own_vlan: bool,
    /// The QP of the flow that it belongs to or answers, if the tracker knows that flow.
    pub answers: Option<u32>,
    /// The tracker has had a request with its PSN, on its flow or on the one that it answers.
    pub was_sent: bool,
    /// It has the PSN that its flow began with.
    pub is_origin: bool,
    pub ip: IpFields,
    pub qpn: u32,
    /// For the CM, the low bits of the ID that the connecting end chose.
    pub psn: u32,
    pub udp_port: u16,
    pub role: Role,
    pub verb: Verb,
    pub is_copy: bool,
    /// A request with a PSN that its QP had passed.
    pub is_retry: bool,
}

impl Surveyed {
    /// 0 or 1, for the two directions of its pair.
    pub fn side(&self) -> usize {
        self.place.1.into()
    }

    fn pair(&self) -> (u64, u64) {
        (self.place.0, self.hosts.bits().min(self.hosts.reversed().bits()))
    }
}

#[derive(Default)]
pub struct Found {
    /// Something that was not known, or not expected.
    pub is_news: bool,
    /// Replies came, and none of their requests.
    pub lacks_requests: bool,
}

pub fn arrival_of<'a>(cx: &Context, frame: &'a Frame<'a>) -> Option<Arrival<'a>> {
    match rocetap_wire::parse(frame.link, frame.data).0 {
        Ok(Parsed::Roce(packet)) => Some(arrive(cx, packet, frame)),
        _ => None,
    }
}

fn role_and_psn(arrival: &Arrival<'_>) -> (Role, u32) {
    let (packet, opcode) = (&arrival.packet, arrival.packet.opcode());
    let role = match (opcode.verb(), packet.cm_message()) {
        (_, Some(cm::Message::Request { id, .. })) => return (Role::ConnectRequest, id),
        (_, Some(cm::Message::Reply { request_id, .. })) => return (Role::ConnectReply, request_id),
        (_, Some(cm::Message::ReadyToUse { id })) => return (Role::ReadyToUse, id),
        _ if opcode.transport() != rocetap_wire::Transport::Reliable => Role::Other,
        (Verb::ReadResponse, _) => Role::Response { first: opcode.is_first(), last: opcode.is_last() },
        (Verb::AtomicAcknowledge, _) => Role::Ack,
        (Verb::Acknowledge, _) => match packet.syndrome() {
            Syndrome::Ack => Role::Ack,
            Syndrome::Nak(Nak::Sequence | Nak::Rnr) => Role::Trigger,
            _ => Role::Other,
        },
        _ => Role::Request,
    };
    (role, packet.psn().get())
}

/// An order in which the first packets are a fair sample.
fn scattered(packet: &Surveyed) -> u32 {
    (packet.psn ^ packet.qpn << 8).wrapping_mul(0x9e37_79b9)
}

fn pairs(surveyed: &mut [Surveyed]) -> impl Iterator<Item = &mut [Surveyed]> {
    surveyed.chunk_by_mut(|one, other| one.pair() == other.pair())
}

/// The keys of a pair's two sides.
fn sides(pair: &[Surveyed]) -> [HostsKey; 2] {
    let mut sides = [pair[0].hosts; 2];
    sides[1 - pair[0].side()] = pair[0].hosts.reversed();
    sides
}

impl Tracker {
    pub(super) fn survey(&mut self, queue: &Queue) -> Found {
        self.gather(queue);
        let found_copies = self.apply_twins();
        let knew_of_skew = !self.look_ahead.lags_ns.is_empty();
        let mut found = self.apply_skew();
        if found.is_news && !knew_of_skew {
            // Now the pairs with little to show are believed too.
            self.apply_skew();
        }
        found.is_news |= found_copies;
        found
    }

    /// Returns whether it found anything new.
    fn apply_twins(&mut self) -> bool {
        let (cx, mirror) = (&mut self.cx, &mut self.mirror);
        let LookAhead { surveyed, sightings, .. } = &mut self.look_ahead;
        let latest_ns = |packets: &[Surveyed]| packets.iter().map(|packet| packet.time_ns).max().unwrap_or(0);
        let (end_ns, mut is_news) = (latest_ns(surveyed), false);
        surveyed.sort_unstable_by_key(|packet| {
            (packet.pair(), packet.side(), scattered(packet), packet.identity, packet.order)
        });
        for pair in pairs(surveyed) {
            let copied = twins::of_pair(pair, cx.settings.duplicate_window_ns, end_ns, sightings);
            for (hosts, way) in sides(pair).into_iter().zip(&copied.ways) {
                let direction = mirror.directions.entry(cx, hosts);
                direction.copying.note_survey();
                if pair.len() >= CONCLUSIVE {
                    direction.surveyed = Stamp::at(latest_ns(pair));
                }
                way.is_numbered.inspect(|&is_numbered| direction.copying.set_numbered(is_numbered));
                if let Some(pattern) = way.identical {
                    is_news |= !direction.copying.is_copied();
                    direction.copying.expect(pattern);
                    mirror.usual = Some(direction.copying);
                } else if way.is_uncopied {
                    direction.copying.expect_none();
                }
            }
            if let Some(lag_ns) = copied.second_tap_ns {
                is_news |= !mirror.has_two_taps();
                mirror.expect_second_tap(lag_ns);
                cx.tally.second_tap_ns = cx.tally.second_tap_ns.max(Some(lag_ns));
                cx.clock.part_directions(u64::MAX);
            }
        }
        is_news
    }

    fn apply_skew(&mut self) -> Found {
        let (cx, recent) = (&mut self.cx, &mut self.mirror.recent);
        let LookAhead { surveyed, scratch, lags_ns: known_lags_ns, .. } = &mut self.look_ahead;
        let (mut is_news, mut replies, mut answered) = (false, 0, 0);
        // A step of the point's clock would look like skew to a pair that has only a request before it.
        let stepped = pairs(surveyed).flat_map(skew::clock_steps).map(|[_, after]| after).min();
        let before = pairs(surveyed).flat_map(skew::clock_steps).map(|[before, _]| before);
        let last = before.filter(|&before| Some(before) < stepped).max().unwrap_or(u32::MAX);
        for pair in pairs(surveyed) {
            let hashes = sides(pair).map(|hosts| lag_hash(cx, hosts));
            let clocks = skew::of_pair(pair, last, !known_lags_ns.is_empty(), scratch);
            (replies, answered) = (replies + clocks.replies, answered + clocks.answered);
            let is_new = known_lags_ns.get(hashes[0]).is_none();
            let Some(lags_ns) = clocks.lags_ns.filter(|&lags_ns| !is_new || lags_ns != [0; 2]) else {
                continue;
            };
            hashes.into_iter().zip(lags_ns).for_each(|(hash, lag_ns)| *known_lags_ns.entry(hash) = lag_ns);
            cx.tally.skew_ns = cx.tally.skew_ns.max(lags_ns.into_iter().max());
            let blur_ns = lags_ns[0].max(lags_ns[1]).saturating_add(clocks.error_ns);
            cx.clock.part_directions(blur_ns.clamp(1, u64::MAX - 1));
            let since_ns = pair.iter().map(|packet| packet.time_ns).min().unwrap_or(0);
            cx.clock.note_correction(
                pair[0].hosts,
                clocks.error_ns,
                since_ns.saturating_add(lags_ns[0].max(lags_ns[1])),
            );
            is_news |= is_new;
            if !is_new {
                continue;
            }
            // What has been tracked had the uncorrected times: its copies must still find it, and no FCT span the change.
            let corrected = |packet: &Surveyed, time_ns: u64| time_ns.saturating_add(lags_ns[packet.side()]);
            for (packet, earlier_ns) in pair.iter().filter_map(|packet| Some((packet, packet.earlier_ns?))) {
                recent.restamp(packet.earlier_position as usize, corrected(packet, earlier_ns));
            }
            let resumed = pair.iter().filter(|packet| packet.answers.is_some() && lags_ns[packet.side()] > 0);
            if let Some(time_ns) = resumed.map(|packet| corrected(packet, packet.time_ns)).min() {
                cx.clock.note_step(time_ns);
            }
        }
        Found { is_news, lacks_requests: replies > 0 && answered == 0 }
    }

    fn gather(&mut self, queue: &Queue) {
        let (cx, mirror, surveyed) = (&self.cx, &mut self.mirror, &mut self.look_ahead.surveyed);
        mirror.recent.catch_up_to_end();
        surveyed.clear();
        let unseeded = HashKeys::new(0);
        for (order, held) in (0..).zip(queue.arrived()) {
            let frame = held.frame();
            let Some(mut arrival) = arrival_of(cx, &frame) else { continue };
            if mirror.tenants.exist() {
                mirror.tenants.separate(cx, std::slice::from_mut(&mut arrival));
            }
            let (print, ip, vlan) = (arrival.print(), arrival.packet.ip_fields(), arrival.vlan());
            // On another VLAN it may be a tenant's that has not been found yet.
            let tagging = || mirror.directions.get(cx, arrival.key)?.tagging;
            let is_on_own_vlan = !mirror.tenants.any_tag() && vlan == UNTAGGED
                || arrival.packet.network().vlan().is_some()
                || tagging().is_some_and(|tagging| tagging.vlan() == vlan);
            let earlier = mirror.recent.twins(print, ip).first().copied().filter(|_| is_on_own_vlan);
            let (hosts, (role, psn)) = (arrival.packet.hosts(), role_and_psn(&arrival));
            arrival.guess = cx.flows.index().guess(arrival.hash as u32, || ());
            let flow = Candidate::new(cx, &self.rc, cx.guessed_entry(&arrival), &arrival).flow();
            let was_sent = flow.is_some_and(|flow| flow.next.nearest(arrival.packet.psn()) < flow.next);
            surveyed.push(Surveyed {
                hosts: arrival.key,
                place: (unseeded.either_way(unseeded.hosts(&hosts)), hosts.src > hosts.dst),
                identity: cx.keys.within(print, u64::from(vlan) << 32 | u64::from(ip.identity())),
                order,
                time_ns: arrival.time_ns,
                earlier_ns: earlier.map(|position| mirror.recent.at(position).0.time_ns),
                earlier_position: earlier.unwrap_or(0) as u32,
                first_ttl: earlier.map_or(ip, |position| mirror.recent.at(position).0.ip).ttl(),
                vlan,
                is_on_own_vlan,
                answers: flow.map(|flow| flow.qpn.get()),
                was_sent,
                is_origin: flow.is_some_and(|flow| flow.origin.psn() == arrival.packet.psn()),
                ip,
                qpn: arrival.packet.qpn().get(),
                psn,
                udp_port: arrival.packet.udp_port,
                role,
                verb: arrival.packet.opcode().verb(),
                is_copy: false,
                is_retry: false,
            });
        }
    }
}

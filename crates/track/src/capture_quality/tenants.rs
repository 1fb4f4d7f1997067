//! Keeps apart the VLANs that reuse two hosts' addresses.
//!
//! A VLAN is no part of a packet's key until it has to be. The traffic that shows first keeps the plain key, whatever
//! tag each of its directions has. Another tag is either the same traffic beyond a router, or a tenant, whose packets
//! get its VLAN as their network before they are looked up.

use rocetap_wire::{HostsKey, Verb, Vni};

use super::copies::Candidate;
use super::directions::{Directions, Learnt};
use super::recent::{Recent, fingerprint, with_syndrome};
use crate::Settings;
use crate::arrival::Arrival;
use crate::context::Context;
use crate::table::{MAX_JUMP, Stamp};

pub const UNTAGGED: u16 = 0;
/// Of one host pair, those whose copies and replies are recognised on another VLAN than their own.
const LATEST_TENANTS: usize = 3;

/// The tags of one direction.
#[derive(Clone, Copy)]
pub struct Tagging {
    /// Of the traffic that keeps the plain key, and its TTL if that was seen.
    vlan: u16,
    ttl: Option<u8>,
    since: Stamp<10>,
    /// The tenants that this direction has shown, latest first.
    tenants: [Option<u16>; LATEST_TENANTS],
}

impl Tagging {
    pub fn vlan(&self) -> u16 {
        self.vlan
    }

    pub fn has_tenants(&self) -> bool {
        self.tenants[0].is_some()
    }
}

/// Whose packets those with another tag are: a tenant's, or with `None` those of the plain key.
type Owner = Option<u16>;

pub struct Tenants {
    /// By direction and tag.
    owners: Learnt<Owner>,
    any_tag: bool,
    any_tenant: bool,
}

fn tag_hash(cx: &Context, hosts: HostsKey, vlan: u16) -> u64 {
    cx.keys.within(hosts.bits(), 1 << 16 | u64::from(vlan))
}

impl<'a> Arrival<'a> {
    #[inline(always)]
    pub fn vlan(&self) -> u16 {
        self.packet.vlan_in(self.frame.link, self.frame.data)
    }

    fn of_tenant(&self, cx: &Context, vlan: u16) -> Self {
        let packet = self.packet.in_network(Vni::of_vlan(vlan));
        let key = cx.keys.hosts_of(&packet);
        Self { packet, key, hash: cx.keys.flow(key, packet.qpn()), guess: None, ..*self }
    }

    /// Its fingerprint as it is logged once it has been tracked.
    pub fn print(&self) -> u64 {
        match self.packet.opcode().verb() {
            Verb::Acknowledge => with_syndrome(fingerprint(self), &self.packet),
            _ => fingerprint(self),
        }
    }
}

impl Tenants {
    pub fn new(settings: &Settings) -> Self {
        let owners = Learnt::new(settings.table_qp_pairs().clamp(1 << 10, 1 << 20), settings.memory);
        Self { owners, any_tag: false, any_tenant: false }
    }

    #[inline(always)]
    pub fn exist(&self) -> bool {
        self.any_tenant
    }

    #[inline(always)]
    pub fn any_tag(&self) -> bool {
        self.any_tag
    }

    /// Gives the packets of tenants their own keys.
    #[inline(never)]
    pub fn separate(&self, cx: &Context, burst: &mut [Arrival<'_>]) {
        for arrival in burst {
            if let Some(&Some(vlan)) = self.owners.get(tag_hash(cx, arrival.key, arrival.vlan())) {
                *arrival = arrival.of_tenant(cx, vlan);
            }
        }
    }

    /// Looks at a packet's tag. Returns whether it belongs to a tenant that it has not been separated for.
    /// `is_first` says that no packet has gone its way before.
    #[inline(never)]
    pub fn finds_new(
        &mut self,
        cx: &Context,
        directions: &mut Directions,
        recent: &mut Recent,
        (arrival, candidate): (&Arrival<'_>, &Candidate<'_>),
        is_first: bool,
    ) -> bool {
        let (vlan, ttl) = (arrival.vlan(), arrival.packet.ip_fields().ttl());
        if arrival.packet.network() != Vni::NONE {
            return false;
        }
        self.any_tag |= vlan != UNTAGGED;
        let fresh = Tagging { vlan, ttl: Some(ttl), since: Stamp::at(arrival.time_ns), tenants: [None; _] };
        let opposite = |directions: &Directions| directions.get(cx, arrival.key.reversed())?.tagging;
        let tagging = match directions.get(cx, arrival.key).and_then(|direction| direction.tagging) {
            Some(tagging) if tagging.vlan == vlan => return false,
            Some(tagging) => tagging,
            // Until the point's first tag, no direction was noted.
            None if !is_first && vlan != UNTAGGED => Tagging { vlan: UNTAGGED, ttl: None, ..fresh },
            None => match opposite(directions).filter(|_| self.tenant_facing(cx, arrival, vlan).is_some()) {
                Some(opposite) => Tagging { vlan: opposite.vlan, ..fresh },
                None => fresh,
            },
        };
        let direction = directions.entry(cx, arrival.key);
        direction.tagging = Some(tagging);
        if tagging.vlan == vlan || self.owners.get(tag_hash(cx, arrival.key, vlan)).is_some() {
            return false;
        }
        // A bridge adds or strips a tag, and only a router changes one.
        let is_bridged = vlan == UNTAGGED || tagging.vlan == UNTAGGED;
        let owner = match owner_of_original(cx, recent, arrival, &tagging, is_bridged) {
            Some(owner) => {
                if is_bridged && owner.is_none() {
                    direction.copying.expect_any();
                }
                owner
            }
            None => {
                // Its original may have been dropped, or have crossed before the capture began.
                let is_early =
                    tagging.since.is_within(cx.settings.duplicate_window_ns + 2048, arrival.time_ns);
                let may_be_copy = (is_bridged || tagging.ttl != Some(ttl))
                    && (is_early || direction.copying.is_copied())
                    && candidate.flow().is_none_or(|flow| {
                        arrival.packet.psn().since(flow.next.psn()).unsigned_abs() <= MAX_JUMP
                    });
                if may_be_copy {
                    return false;
                }
                Some(self.add_tenant(cx, directions, arrival, tagging))
            }
        };
        *self.owners.entry(tag_hash(cx, arrival.key, vlan)) = owner;
        owner.is_some()
    }

    /// The tenant that has this tag in the other direction.
    fn tenant_facing(&self, cx: &Context, arrival: &Arrival<'_>, vlan: u16) -> Option<u16> {
        *self.owners.get(tag_hash(cx, arrival.key.reversed(), vlan))?
    }

    /// Returns the VLAN that names the tenant: the first that either of its directions showed.
    fn add_tenant(
        &mut self,
        cx: &Context,
        directions: &mut Directions,
        arrival: &Arrival<'_>,
        mut tagging: Tagging,
    ) -> u16 {
        let vlan = arrival.vlan();
        let mut unanswered = None;
        if let Some(opposite) = &mut directions.entry(cx, arrival.key.reversed()).tagging {
            if opposite.vlan == vlan {
                // Each direction showed another tenant first, which looked like one routed connection.
                opposite.vlan = tagging.vlan;
            } else if opposite.vlan != tagging.vlan {
                unanswered = opposite
                    .tenants
                    .into_iter()
                    .rev()
                    .flatten()
                    .find(|&other| !tagging.tenants.contains(&Some(other)));
            }
        }
        let tenant = self.tenant_facing(cx, arrival, vlan).or(unanswered).unwrap_or(vlan);
        tagging.tenants.rotate_right(1);
        tagging.tenants[0] = Some(tenant);
        directions.entry(cx, arrival.key).tagging = Some(tagging);
        self.any_tenant = true;
        tenant
    }
}

/// Whose packet this one is a copy of, if it is one. Where tenants run in step, copies keep their originals' order.
fn owner_of_original(
    cx: &Context,
    recent: &mut Recent,
    arrival: &Arrival<'_>,
    tagging: &Tagging,
    is_bridged: bool,
) -> Option<Owner> {
    recent.catch_up();
    let (recent, ip) = (&*recent, arrival.packet.ip_fields());
    let originals =
        [None].into_iter().chain(tagging.tenants.into_iter().filter(Option::is_some)).flat_map(|owner| {
            let print = owner.map_or_else(|| arrival.print(), |vlan| arrival.of_tenant(cx, vlan).print());
            recent.twins(print, ip).into_iter().map(move |twin| (owner, recent.at(twin)))
        });
    let fitting = originals.filter(|(_, (original, _))| {
        original.time_ns.abs_diff(arrival.time_ns) <= cx.settings.duplicate_window_ns
            && (is_bridged || original.ip.ttl() != ip.ttl())
    });
    fitting.min_by_key(|(_, (original, seen))| (seen.has_later_hop, original.time_ns)).map(|(owner, _)| owner)
}

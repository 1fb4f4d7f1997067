//! Mirrors that deliver each packet more than once, and traffic that only looks so.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use rand::Rng;
use rand_pcg::Pcg64Mcg;

use super::{MirrorFaults, Recorded, VLANS};
use crate::{Kind, TapTruth};

/// The longest queue of a switch for which none is given.
const SHORT_QUEUE_NS: u64 = 2_000;
const BOND_DELAY_NS: Range<u64> = 0..400;
const REMIRROR_DELAY_NS: u64 = 12_000;

/// Packets by hosts and VLAN, since the truth is slow to find one pair among thousands.
type Tally = BTreeMap<((IpAddr, IpAddr), Option<u16>), u64>;

/// `frames` are in the order of time, before and after.
pub(super) fn add(
    frames: &mut Vec<Recorded>,
    faults: &MirrorFaults,
    truth: &mut TapTruth,
    rng: &mut Pcg64Mcg,
) {
    if faults.has_late_copies() {
        let longest_ns = faults.late_copies_ns.unwrap_or(SHORT_QUEUE_NS);
        // Each port's queue: how long it is, and when its last packet left.
        let mut queues = BTreeMap::new();
        let mut marked = Tally::new();
        let time_at = |share: f64| {
            frames.get((share * frames.len() as f64) as usize).map_or(u64::MAX, |frame| frame.time_ns)
        };
        let during_ns = faults.copies_from.map_or(0, time_at)..faults.copies_until.map_or(u64::MAX, time_at);
        copy_each(frames, truth, |ingress, egress| {
            if !during_ns.contains(&ingress.time_ns) {
                return false;
            }
            let (delay_ns, left_ns) =
                queues.entry(ingress.hosts().map(|(_, dst)| dst)).or_insert((longest_ns, 0));
            let drifted_ns =
                (*delay_ns + rng.random_range(0..=longest_ns / 50)).saturating_sub(longest_ns / 100);
            *delay_ns = drifted_ns.clamp(longest_ns / 2, longest_ns);
            *left_ns = (ingress.time_ns + *delay_ns).max(*left_ns);
            egress.time_ns = *left_ns;
            if !faults.bridged_copies {
                egress.route();
            }
            // The taps have hidden the packets that lose both.
            if faults.copy_drops > 0.0 && rng.random_bool(2.0 * faults.copy_drops / (1.0 + faults.copy_drops))
            {
                if rng.random() {
                    *ingress = Recorded { is_copy: ingress.is_copy, ..egress.clone() };
                }
                return false;
            }
            // The queue makes the marks, so only what leaves it has them.
            ingress.set_mark(false);
            let is_data = |kind| matches!(kind, Kind::Request { .. } | Kind::Response { .. });
            let may_mark = egress.label.is_some_and(|label| is_data(label.kind)) && !ingress.is_copy;
            if may_mark && !egress.is_marked() && rng.random_bool(faults.marked_copies) {
                egress.set_mark(true);
                if let Some(hosts) = egress.hosts() {
                    *marked.entry((hosts, egress.vlan)).or_default() += 1;
                }
            }
            if faults.routed_copies {
                let vlan = *ingress.vlan.get_or_insert(VLANS[0]);
                egress.vlan = Some(vlan + 1);
            }
            true
        });
        for ((hosts, vlan), packets) in marked {
            truth.count(hosts, vlan, |counts| counts.ecn_marked_packets += packets);
        }
    }
    if faults.remirrored {
        copy_each(frames, truth, |_, copy| {
            copy.time_ns += REMIRROR_DELAY_NS;
            copy.remirrored = true;
            true
        });
    }
    if faults.bond {
        let delay_ns = rng.random_range(BOND_DELAY_NS);
        copy_each(frames, truth, |first, copy| {
            copy.time_ns += delay_ns;
            (first.on_bond, copy.on_bond) = (!first.inbound, first.inbound);
            true
        });
    }
}

/// `change` is given each packet and its copy, and says whether to keep that. Pause frames end at the port, so they have none.
fn copy_each(
    frames: &mut Vec<Recorded>,
    truth: &mut TapTruth,
    mut change: impl FnMut(&mut Recorded, &mut Recorded) -> bool,
) {
    let (mut copies, mut copied) = (Vec::new(), Tally::new());
    for frame in frames.iter_mut() {
        let Some(hosts) = frame.hosts() else { continue };
        let (vlan, mut copy) =
            (frame.vlan.map(|vlan| vlan & !1), Recorded { is_copy: true, ..frame.clone() });
        if change(frame, &mut copy) {
            *copied.entry((hosts, vlan)).or_default() += 1;
            copies.push(copy);
        }
    }
    for ((hosts, vlan), packets) in copied {
        truth.count(hosts, vlan, |counts| counts.duplicate_packets += packets);
    }
    frames.append(&mut copies);
    frames.sort_by_key(|frame| frame.time_ns);
}

/// Its hosts are other machines, so they count their IPv4 identifications apart.
pub(super) fn of_second_tenant(mut frame: Recorded) -> Recorded {
    frame.edit_ip(|ip, ipv6| ip[4] ^= if ipv6 { 0 } else { 0x80 });
    Recorded { vlan: Some(VLANS[1]), ..frame }
}

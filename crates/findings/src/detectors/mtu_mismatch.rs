//! `mtu_mismatch`: small packets pass and large ones vanish, or the two ends of a QP use different path MTUs.

use std::collections::BTreeSet;

use rocetap_stats::{Flow, PointStats, Span, Symptoms, units};
use rocetap_track::{HostPair, MtuFault, MtuSign, Qpn, StuckPacket};

use crate::affected::{Affected, Extent, HashMap, MAX_AFFECTED};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, Trace, WindowEnd};
use crate::text::spread;
use crate::{Kind, Severity};

/// The largest path MTU that a frame of 1,500 bytes holds.
const PLAIN_BYTES: u16 = 1024;
/// IPv6, UDP and the longest RoCE headers.
const HEADER_BYTES: u16 = 104;

/// Of payloads.
#[derive(Clone, Copy, Default)]
struct Sizes {
    small: u16,
    /// `None` where the large packets never reach the tap, and nothing else shows their size.
    large: Option<u16>,
    /// If not, the ends differ.
    vanish: bool,
    is_fatal: bool,
}

pub(super) struct Search {
    affected: Affected<Sizes>,
    /// They wait for the end of the window, when it is known what has passed.
    signs: HashMap<(HostPair, Qpn), MtuSign>,
}

/// `None` if packets of about the stuck one's size have passed, or none at all.
fn sizes(sign: &MtuSign, stats: &PointStats, loses_small: bool) -> Option<Sizes> {
    let (large, packet) = match sign.fault {
        MtuFault::Differs { own, peer, is_refused } => {
            return Some(Sizes { small: peer, large: Some(own), vanish: false, is_fatal: is_refused });
        }
        MtuFault::Stuck { bytes, packet } if !loses_small => (bytes, packet),
        _ => return None,
    };
    let largest = |hosts| stats.largest_packets(hosts).into_iter().max().unwrap_or(0);
    let passed = match packet {
        StuckPacket::Request | StuckPacket::Overtaken { .. } => largest(&sign.hosts),
        StuckPacket::Response => stats.largest_packets(&sign.hosts.reversed())[1],
        StuckPacket::CrossingResponse => stats.largest_packets(&sign.hosts.reversed())[0],
    };
    let is_narrow = |passed: u16| {
        passed <= large.map_or(PLAIN_BYTES, |large| PLAIN_BYTES.max(large.next_power_of_two() / 2))
    };
    let small = match packet {
        StuckPacket::Overtaken { by_bytes } => by_bytes.max(if is_narrow(passed) { passed } else { 0 }),
        // A peer that has died looks the same, and few paths are narrow one way only.
        _ if packet != StuckPacket::CrossingResponse
            && !is_narrow(largest(&sign.hosts).max(largest(&sign.hosts.reversed()))) =>
        {
            return None;
        }
        _ => Some(passed).filter(|&passed| passed > 0 && is_narrow(passed))?,
    };
    Some(Sizes { small, large, vanish: true, is_fatal: true })
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self { affected: Affected::new(setting), signs: HashMap::default() }
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for &(key, sign) in &symptoms.signs.mtu {
            match sign {
                Some(sign) if self.signs.len() < MAX_AFFECTED => {
                    _ = self.signs.insert(key, sign.after(self.signs.get(&key).copied()));
                }
                _ => self.affected.unattributed += 1,
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let mut signs: Vec<_> = self.signs.drain().collect();
        signs.sort_unstable_by_key(|&(key, _)| key);
        let small = signs.iter().filter(|(_, sign)| sign.fault == MtuFault::SmallOneStuck);
        let dead: BTreeSet<_> = small.map(|(_, sign)| Subject::pair(sign.hosts)).collect();
        for ((hosts, qpn), sign) in signs {
            if let Some(sizes) = sizes(&sign, end.stats, dead.contains(&Subject::pair(hosts))) {
                let span = Span { start_ns: sign.start_ns, end_ns: sign.time_ns };
                self.affected
                    .add(Flow { qpn: Some(qpn), ..Flow::any_of(hosts) }, 1, span)
                    .evidence
                    .merge(sizes);
            }
        }
        self.affected.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Evidence for Sizes {
    const KIND: Kind = Kind::MtuMismatch;
    const BLAME: Blame = Blame::SharedHost;
    const TRACE: Option<Trace> = Some(Trace::Losses);
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        let weight = |sizes: &Self| (sizes.is_fatal, sizes.large, sizes.small);
        *self = std::cmp::max_by_key(*self, later, weight);
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let (Self { small, large, vanish, is_fatal }, spread) = (*self, spread(subject, extent));
        let bytes = |size: u16| format!("{} bytes", units::count(size.into()));
        let (summary, advice) = match (vanish, large) {
            (false, Some(large)) => (
                format!(
                    "The two ends of a QP use different path MTUs{spread}, of {large} and {small}{}.",
                    if is_fatal { ", and a request was refused for it" } else { "" }
                ),
                "The network is not at fault. Give both hosts' interfaces one MTU (ibv_devinfo shows active_mtu), or \
                 have the application agree on the smaller path MTU."
                    .to_owned(),
            ),
            _ => (
                format!(
                    "Packets with up to {} of payload pass{spread}, and {} vanish each time that they are sent.",
                    bytes(small),
                    large.map_or("larger ones".to_owned(), |large| format!("those with {}", bytes(large)))
                ),
                format!(
                    "Raise the MTU of every switch port and tunnel on the path to at least {}, or lower both hosts' to \
                     1500. ping -M do with that size shows where it fails.",
                    large.map_or(4096, u16::next_power_of_two) + HEADER_BYTES
                ),
            ),
        };
        let mut numbers = vec![("small_bytes", small.into()), ("pairs", extent.pair_count() as f64)];
        numbers.extend(large.map(|large| ("large_bytes", large.into())));
        let severity = if is_fatal { Severity::Critical } else { Severity::Warning };
        Description::new(Self::KIND, severity, summary, numbers, advice)
    }
}

//! Lost packets. The evidence decides between three kinds, and can change its mind as it grows.

mod bad_path;
mod culprits;
mod loads;
mod packet_loss;
mod silent_loss;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use rocetap_stats::{Fault, FaultKey, Marking, PointStats, Symptoms};
use rocetap_track::{Endpoint, HostPair, IncidentKind, NakCause};

use self::bad_path::Ports;
use self::loads::Loads;
use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::chance::Sample;
use crate::detector::{Description, Detector, Evidence, Setting, Trace, WindowEnd};
use crate::open::CLOSE_NS;
use crate::text::{counted, graded, listed, share, spread};
use crate::{Kind, Severity, Thresholds};

/// The pairs of one finding whose ports are compared.
const MAX_PORT_TABLES: usize = 16;
/// Fewer are never critical.
const CRITICAL_LOSSES: u64 = 10;
/// Fewer can fall on one class by chance.
const LOSSES_OF_A_CLASS: u64 = 5;

#[derive(Clone, Default)]
struct Loss {
    /// Sequence NAKs for packets lost between the requester and the tap.
    upstream: u64,
    /// Likewise, between the tap and the responder.
    downstream: u64,
    /// Sequence NAKs that do not say which.
    unplaced: u64,
    implied_naks: u64,
    timeouts: u64,
    /// Retries that prove a loss, though the capture missed what triggered them.
    unexplained: u64,
    /// Of the pairs that lost some.
    packets: u64,
    /// Of all pairs of the host, or of the fabric, while that was the one to blame.
    host_packets: u64,
    fabric_packets: u64,
    ports: BTreeMap<HostPair, Ports>,
    /// A bit for each DSCP that lost packets, and for each that these hosts send with.
    lossy_dscps: u64,
    used_dscps: u64,
    /// The costs from which it is a warning, and critical.
    grades: [f64; 2],
}

#[derive(Default)]
struct PairNotes {
    /// The pair's packets when its evidence began.
    packets: Option<u64>,
    /// Of about the last minute, but not from before its first loss.
    recent: Sample,
}

pub(super) struct Search {
    affected: Affected<Loss, PairNotes>,
    loads: Loads,
    is_first_window: bool,
    grades: [f64; 2],
}

/// Of the direction that carries the data.
fn packets_of(stats: &PointStats, hosts: &HostPair) -> u64 {
    stats.pair_packets(hosts).max(stats.pair_packets(&hosts.reversed()))
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            affected: Affected::new(setting),
            loads: Loads::default(),
            is_first_window: true,
            grades: [0.0; 2],
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        let warning = thresholds.loss_warning_share;
        self.grades = [warning, thresholds.loss_critical_share.max(warning)];
    }

    fn observe(&mut self, symptoms: &Symptoms, stats: &PointStats) {
        for (FaultKey { flow, fault }, faults) in
            symptoms.faults.iter().filter(|(key, _)| key.fault.is_loss())
        {
            let pair = self.affected.add(*flow, faults.seen.count, faults.seen.span);
            pair.notes.recent.events += faults.seen.count as f64;
            let settled =
                || stats.settled_packets(&flow.hosts).max(stats.settled_packets(&flow.hosts.reversed()));
            pair.notes.packets.get_or_insert_with(|| if self.is_first_window { 0 } else { settled() });
            let loss = &mut pair.evidence;
            // A read's responses have the class of its responder.
            loss.lossy_dscps |=
                if *fault == Fault::Incident(IncidentKind::ImpliedNak) { u64::MAX } else { faults.dscps };
            *match fault {
                Fault::Incident(IncidentKind::Nak { cause: NakCause::LostUpstream, .. }) => {
                    &mut loss.upstream
                }
                Fault::Incident(IncidentKind::Nak { cause: NakCause::LostDownstream, .. }) => {
                    &mut loss.downstream
                }
                Fault::Incident(IncidentKind::ImpliedNak) => &mut loss.implied_naks,
                Fault::Incident(IncidentKind::Timeout) => &mut loss.timeouts,
                Fault::Incident(IncidentKind::UnexplainedLoss) => &mut loss.unexplained,
                _ => &mut loss.unplaced,
            } += faults.seen.count;
            // Pairs that found no room share an entry, which compares the ports of only one.
            if let Some(port) =
                flow.udp_port.filter(|_| loss.ports.is_empty() || loss.ports.contains_key(&flow.hosts))
            {
                loss.ports.entry(flow.hosts).or_default().lose(port, faults.seen.count);
            }
        }
        for &((hosts, port), load) in &symptoms.port_loads {
            if let Some(pair) = self.affected.get_mut(&hosts) {
                pair.evidence.ports.entry(hosts).or_default().carry(port, load);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let mirror_loses = end.signs.is_at_point(Kind::CaptureLoss);
        let mut losing = BTreeSet::new();
        for (hosts, pair) in self.affected.iter_mut() {
            let (loss, packets) = (&mut pair.evidence, packets_of(end.stats, hosts));
            let more = packets.saturating_sub(pair.notes.packets.replace(packets).unwrap_or(0));
            loss.packets += more;
            loss.grades = self.grades;
            loss.used_dscps = end.stats.markings(hosts.src).of(Marking::Dscp)
                | end.stats.markings(hosts.dst).of(Marking::Dscp);
            pair.notes.recent.load += more as f64;
            losing.extend([hosts.src, hosts.dst]);
            if mirror_loses {
                // A packet that the tap never saw may have been the mirror's loss first.
                loss.unplaced += take(&mut loss.upstream);
            }
        }
        self.loads.update(end.stats, &losing);
        let (affected, kept) =
            (self.affected.unexplained(end), (-(end.window.elapsed_ns as f64) / CLOSE_NS as f64).exp());
        let sample = |(hosts, _): &(HostPair, u64)| {
            let recent = &mut self.affected.get_mut(hosts)?.notes.recent;
            let load = recent.load.max(self.loads.estimate(hosts, packets_of(end.stats, hosts)));
            let sample = Sample { load, ..*recent };
            *recent = Sample { events: recent.events * kept, load: recent.load * kept };
            Some((*hosts, sample))
        };
        let samples: Vec<_> = affected.iter().filter_map(sample).collect();
        let groups = culprits::groups(&affected, &samples, &self.loads, end);
        self.affected.report_groups(end, groups, |group, loss| {
            let packets = self.loads.take_unreported(group.subject);
            match group.subject {
                // Pairs that lose all the time share a fault that the others do not have.
                Subject::Fabric if group.events >= Loss::THRESHOLD * group.pairs.len() as u64 => {
                    loss.fabric_packets = loss.packets;
                }
                Subject::Fabric => loss.fabric_packets = packets,
                _ => loss.host_packets = packets,
            }
            true
        });
        self.loads.fade(kept);
        self.is_first_window = false;
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Loss {
    fn sequence_naks(&self) -> u64 {
        self.upstream + self.downstream + self.unplaced
    }

    /// Whether most losses are known to be ahead of the tap or behind it.
    fn has_sides(&self) -> bool {
        2 * (self.upstream + self.downstream) > self.sequence_naks() + self.implied_naks + self.unexplained
    }

    /// Says so if all of it falls on one of several classes.
    fn with_class(&self, mut description: Description, extent: &Extent) -> Description {
        let spared = self.used_dscps & !self.lossy_dscps;
        if self.lossy_dscps.is_power_of_two() && spared != 0 && extent.events >= LOSSES_OF_A_CLASS {
            let [lossy, spared] = [self.lossy_dscps, spared].map(|dscps| Marking::Dscp.in_words(dscps));
            description.summary +=
                &format!(" All of it falls on {lossy}; these hosts also send with {spared}.");
            description.advice = format!(
                "Check first whether {lossy} is meant, and is a lossless class. {}",
                description.advice
            );
            description.numbers.push(("lossy_dscp", self.lossy_dscps.trailing_zeros().into()));
        }
        description
    }
}

impl Evidence for Loss {
    const KIND: Kind = Kind::PacketLoss;
    const BLAME: Blame = Blame::SharedHost;
    const TRACE: Option<Trace> = Some(Trace::Losses);
    const THRESHOLD: u64 = 3;
    const ADDS_UP: bool = true;
    const TENTATIVE: u64 = CRITICAL_LOSSES;
    const IS_PER_PACKET: bool = true;

    fn merge(&mut self, later: Self) {
        self.upstream += later.upstream;
        self.downstream += later.downstream;
        self.unplaced += later.unplaced;
        self.implied_naks += later.implied_naks;
        self.timeouts += later.timeouts;
        self.unexplained += later.unexplained;
        self.packets += later.packets;
        self.lossy_dscps |= later.lossy_dscps;
        self.used_dscps |= later.used_dscps;
        self.grades = later.grades;
        self.host_packets += later.host_packets;
        self.fabric_packets += later.fabric_packets;
        for (hosts, ports) in later.ports {
            if self.ports.len() < MAX_PORT_TABLES || self.ports.contains_key(&hosts) {
                self.ports.entry(hosts).or_default().merge(&ports);
            }
        }
    }

    fn kind(&self) -> Kind {
        if self.may_be_silent() { Kind::SilentLoss } else { Self::KIND }
    }

    fn suspected_end(&self) -> Option<fn(&HostPair) -> Endpoint> {
        match (self.upstream, self.downstream) {
            _ if !self.has_sides() => None,
            (upstream, downstream) if upstream >= 9 * downstream => Some(|hosts| hosts.src),
            (upstream, downstream) if downstream >= 9 * upstream => Some(|hosts| hosts.dst),
            _ => None,
        }
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let phrases = Phrases::new(self, subject, extent);
        let description = bad_path::describe(self, &phrases)
            .or_else(|| silent_loss::describe(self, &phrases))
            .unwrap_or_else(|| packet_loss::describe(&phrases));
        // An adaptive timer retries with nothing lost, and only the replies would show that.
        let is_doubtful = self.unexplained == extent.events && extent.events < CRITICAL_LOSSES;
        Description {
            severity: if is_doubtful { Severity::Info } else { description.severity },
            resembles: self.may_be_silent().then_some(Kind::SilentLoss),
            ..self.with_class(description, extent)
        }
    }
}

/// What the three kinds say alike.
struct Phrases {
    /// As in " between 10.0.0.1 and the tap".
    place: String,
    spread: String,
    counts: String,
    check: String,
    severity: Severity,
    numbers: Vec<(&'static str, f64)>,
}

impl Phrases {
    fn new(loss: &Loss, subject: Subject, extent: &Extent) -> Self {
        let Loss { upstream, downstream, implied_naks, timeouts, unexplained, .. } = *loss;
        // Packets that were merged together with a pair's first losses are not among these, but each loss was one.
        let packets = loss.packets.max(extent.events).max(match subject {
            Subject::Pair(_) => 0,
            Subject::Host(_) | Subject::Part => loss.host_packets,
            Subject::Port(_) | Subject::Fabric => loss.fabric_packets,
        });
        let naks = loss.sequence_naks();
        let between = |end: fn(&HostPair) -> Endpoint, several: &str| {
            let hosts: BTreeSet<_> = extent.pairs.keys().map(end).collect();
            let only = hosts.first().filter(|_| hosts.len() == 1 && !extent.has_more_pairs());
            format!(" between {} and the tap", only.map_or(several.to_owned(), Endpoint::to_string))
        };
        let (place, is_one_side) = match loss.suspected_end() {
            // A named place says more, and "the tap" may be one of several.
            _ if !loss.has_sides() || extent.is_placed || subject == Subject::Part => (String::new(), false),
            Some(end) => {
                (between(end, if upstream > downstream { "the requesters" } else { "the responders" }), true)
            }
            None => (" on both sides of the tap".to_owned(), false),
        };
        let check = match subject {
            _ if extent.is_placed || subject == Subject::Part => {
                "Check for FCS errors and discards, and that PFC covers this priority.".into()
            }
            Subject::Pair(_) => format!(
                "Check FCS errors and discards on the ports{}, and that PFC covers this priority.",
                if is_one_side { &place } else { " between the hosts" }
            ),
            Subject::Host(_) => {
                "Check this host's cable, optics and switch port for FCS errors and discards.".into()
            }
            _ => "Check the switches that these pairs share for discards, their PFC settings, and \
                                whether adaptive routing reorders packets."
                .into(),
        };
        let counts = listed(&[
            (naks, "sequence NAK"),
            (implied_naks, "implied NAK"),
            (timeouts, "timeout"),
            (unexplained, "unexplained retransmission"),
        ]);
        // A timeout costs far more than a NAK.
        let cost = share(naks + implied_naks + unexplained + 10 * timeouts, packets);
        let worst = if extent.events >= CRITICAL_LOSSES { Severity::Critical } else { Severity::Warning };
        Self {
            place,
            spread: spread(subject, extent),
            counts: format!("{counts} in {}", counted(packets, "packet")),
            check,
            severity: graded(cost, loss.grades[0], loss.grades[1]).min(worst),
            numbers: vec![
                ("sequence_naks", naks as f64),
                ("lost_ahead_of_tap", upstream as f64),
                ("lost_behind_tap", downstream as f64),
                ("implied_naks", implied_naks as f64),
                ("timeouts", timeouts as f64),
                ("unexplained_retries", unexplained as f64),
                ("packets", packets as f64),
                ("loss_share", share(extent.events, packets)),
                ("pairs", extent.pair_count() as f64),
            ],
        }
    }

    fn description(&self, kind: Kind, summary: String, advice: String) -> Description {
        Description::new(kind, self.severity, summary, self.numbers.clone(), advice)
    }
}

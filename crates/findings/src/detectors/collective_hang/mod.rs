//! `collective_hang`: a job has stood still, with clear-to-sends open, for far longer than its own rhythm allows.

mod culprit;

use std::collections::BTreeSet;

use rocetap_stats::{Flow, SECOND_NS, Source, Span, units};
use rocetap_track::{Delivery, NcclKey};

use self::culprit::{Nic, Standstill, Verdict};
use super::ranks::{Suspects, parts};
use crate::affected::Extent;
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Evidence};
use crate::nccl::{Study, Timing};
use crate::open::OpenFindings;
use crate::place::{Part, PartKind};
use crate::text::counted;
use crate::{Kind, Severity, Thresholds};

/// A stall is far beyond the rhythm after so many steps.
const STEPS: u64 = 3;
/// A few collectives in quick succession are a job's start, and no rhythm.
const FIRST_STEPS: usize = 5;
const FIRST_STEPS_NS: u64 = SECOND_NS / 10;
/// A connection that has been idle for so many steps longer than its job has no part in the stall.
const STALE_STEPS: u64 = 8;
/// Stalls that began this close together are taken for one.
const TOGETHER_NS: u64 = 5 * SECOND_NS;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Cause {
    /// No one is blamed.
    #[default]
    OutOfView,
    /// Nor here: the tap has seen no frame of any kind since.
    SilentTap,
    Stopped {
        has_entered: bool,
        nic: Nic,
    },
    Unreachable,
}

impl Cause {
    /// A host that stopped inside a collective may wait for another of its server's GPUs.
    fn certainty(self) -> u8 {
        match self {
            Self::OutOfView | Self::SilentTap => 0,
            Self::Stopped { has_entered: true, .. } => 1,
            Self::Stopped { has_entered: false, .. } => 2,
            Self::Unreachable => 3,
        }
    }
}

#[derive(Clone, Default)]
struct Hang {
    suspects: Suspects,
    cause: Cause,
    stalled_ns: u64,
    step_ns: u64,
    waiting_hosts: usize,
    has_resumed: bool,
}

/// A hang as it was last reported.
struct Stall {
    point: usize,
    subject: Subject,
    hang: Hang,
    extent: Extent,
    /// The point of each connection that waits, and when its last transfer began.
    waiting: Vec<(usize, NcclKey, u64)>,
}

pub(crate) struct Search {
    least_ns: u64,
    is_live: bool,
    /// Those of the round before.
    stalls: Vec<Stall>,
}

/// The longest time without data that a job has lately shown by itself. Hosts come back from a checkpoint as far
/// apart as it was long.
fn pause_ns(timing: &Timing) -> Option<u64> {
    let rhythm = timing.rhythm.as_ref()?;
    Some(rhythm.pause_ns.max(timing.active_ns.saturating_sub(rhythm.steps.last()?.end_ns)))
}

/// Half again the longest wait that a job has come back from, as when one rank writes the checkpoints. Its start is none.
fn outlived_ns(timing: &Timing) -> u64 {
    let rounds = timing.rounds.iter().skip(1).filter(|_| timing.is_collective);
    rounds.map(|round| (round.span.length_ns() / 2).saturating_mul(3)).max().unwrap_or(0)
}

impl Search {
    pub fn new(source: Source) -> Self {
        Self { least_ns: 0, is_live: source == Source::Live, stalls: Vec::new() }
    }

    pub fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.least_ns = (thresholds.collective_hang_seconds * 1e9) as u64;
    }

    fn hang_of(&self, study: &Study) -> Option<(Hang, Extent)> {
        let timed = study.timings.iter().find(|timing| timing.rhythm.is_some())?;
        let (rhythm, pause_ns) = (timed.rhythm.as_ref()?, pause_ns(timed)?);
        let (step_ns, steps) = (rhythm.step_ns, &rhythm.steps);
        if steps.len() < FIRST_STEPS && step_ns.saturating_mul(steps.len() as u64) < FIRST_STEPS_NS {
            return None;
        }
        let stalled_ns =
            study.timings.iter().map(|it| it.view.watermark_ns.saturating_sub(it.active_ns)).min()?;
        if stalled_ns < self.least_ns.max(step_ns.saturating_mul(STEPS)).max(pause_ns).max(outlived_ns(timed))
        {
            return None;
        }
        let active_ns =
            |point: usize| study.timings.iter().find(|it| it.view.point == point).unwrap_or(timed).active_ns;
        let in_use = study.connections().filter(|(edge, it)| {
            it.is_followed()
                && active_ns(edge.point).saturating_sub(it.active_ns())
                    <= pause_ns.saturating_add(step_ns.saturating_mul(STALE_STEPS))
        });
        let standstill = Standstill { study, connections: in_use.collect() };
        let waiting_hosts = BTreeSet::from_iter(standstill.waiting().map(|(edge, _)| edge.receiver)).len();
        let open: usize = standstill.waiting().map(|(_, it)| usize::from(it.standing.open)).sum();
        let ledgers = || study.timings.iter().map(|timing| (&study.ledgers[timing.view.point], timing));
        // A last transfer that the mirror dropped leaves its clear-to-send open for good.
        let is_beyond_chance = match ledgers().any(|(ledger, _)| ledger.has_gaps()) {
            true => {
                let is_matched = standstill.waiting().all(|(_, it)| it.standing.shows_addresses);
                is_matched && open >= 3 && 4 * waiting_hosts >= study.graph.hosts.len()
            }
            false => {
                open >= 2 || standstill.waiting().any(|(_, it)| it.standing.data == Delivery::Acknowledged)
            }
        };
        // A mirror that fails cuts messages off, where a hang lets them all finish.
        let is_silent = self.is_live
            && ledgers().any(|(ledger, it)| ledger.last_frame_ns < it.active_ns.saturating_add(SECOND_NS));
        let mut deliveries =
            standstill.connections.iter().flat_map(|(_, it)| [it.standing.data, it.standing.clear_to_sends]);
        if !is_beyond_chance || is_silent && deliveries.any(|it| it == Delivery::Unacknowledged) {
            return None;
        }
        let (suspects, cause) = match standstill.verdict()? {
            // A pipeline is all waits and finished messages at any moment.
            _ if is_silent && !timed.is_collective => (unnamed(study, BTreeSet::new()), Cause::SilentTap),
            verdict => suspects(&standstill, verdict),
        };
        let span = Span {
            start_ns: study.main().active_ns,
            end_ns: study.main().active_ns.saturating_add(stalled_ns),
        };
        let mut extent = Extent::at_point(0, span);
        let is_direct = |address| suspects.addresses.is_empty() || suspects.addresses.contains(&address);
        for (edge, connection) in standstill.waiting().filter(|(edge, _)| is_direct(edge.hosts.src)) {
            extent.add(Flow::any_of(edge.hosts), connection.standing.open.into());
        }
        Some((Hang { suspects, cause, stalled_ns, step_ns, waiting_hosts, has_resumed: false }, extent))
    }

    pub fn judge(&mut self, studies: &[Study], open: &mut OpenFindings) {
        for Stall { point, subject, hang, extent, waiting } in std::mem::take(&mut self.stalls) {
            // A job that is started anew has other connections.
            let has_moved = |(point, key, sent_ns): &(usize, NcclKey, u64)| {
                let mut connections =
                    studies.iter().take(1).flat_map(|study| study.ledgers[*point].connections_of(key.hosts));
                connections.any(|it| it.qpn == key.qpn && it.standing.sent_ns > *sent_ns)
            };
            if 2 * waiting.iter().filter(|it| has_moved(it)).count() > waiting.len() {
                open.add(point, subject, extent, Hang { has_resumed: true, ..hang });
            }
        }
        let hangs = Vec::from_iter(studies.iter().filter_map(|study| Some((study, self.hang_of(study)?))));
        // Without names, the pieces of one job look like several.
        let may_be_piece = |study: &Study| study.graph.name.is_none() && !study.graph.has_all_hosts;
        let pieces =
            Vec::from_iter(hangs.iter().filter(|(study, _)| may_be_piece(study)).map(|(_, (hang, _))| hang));
        for &(study, (ref hang, ref extent)) in &hangs {
            let (point, mut hang) = (study.main().view.point, hang.clone());
            let together = pieces.iter().filter(|other| {
                may_be_piece(study) && other.stalled_ns.abs_diff(hang.stalled_ns) < TOGETHER_NS
            });
            if together.clone().any(|other| other.cause.certainty() > hang.cause.certainty()) {
                continue;
            }
            let subject =
                hang.suspects.addresses.first().map_or(Subject::Fabric, |&first| Subject::Host(first));
            if subject == Subject::Fabric {
                hang.waiting_hosts =
                    together.map(|piece| piece.waiting_hosts).sum::<usize>().max(hang.waiting_hosts);
            } else {
                // Another point, or the names file, may have brought the culprit into view.
                let pairs = study.graph.edges.iter().map(|edge| edge.hosts).collect();
                open.retract_unplaced::<Hang>(point, &pairs, extent.span);
            }
            open.add(point, subject, extent.clone(), hang.clone());
            let waiting = study.connections().filter(|(.., it)| it.is_followed() && it.standing.open > 0);
            let waiting =
                waiting.map(|(edge, it)| (edge.point, edge.key_of(it), it.standing.sent_ns)).collect();
            self.stalls.push(Stall { point, subject, hang, extent: extent.clone(), waiting });
        }
    }
}

fn unnamed(study: &Study, awaited: BTreeSet<usize>) -> Suspects {
    let mut suspects = Suspects::named(&study.graph, [].into_iter());
    suspects.place.waiting_on = parts(&study.graph, awaited.into_iter());
    suspects
}

fn suspects(standstill: &Standstill, verdict: Verdict) -> (Suspects, Cause) {
    let graph = &standstill.study.graph;
    match verdict {
        Verdict::WaitingOn(hosts) => (unnamed(standstill.study, hosts), Cause::OutOfView),
        Verdict::Stopped { hosts, has_entered } => {
            let nic = standstill.nic_of(&hosts);
            (Suspects::named(graph, hosts.iter().copied()), Cause::Stopped { has_entered, nic })
        }
        Verdict::Unreachable(host, address) => {
            let mut suspects = Suspects::named(graph, [host].into_iter());
            let name = graph.hosts[host].server.clone().unwrap_or(address.to_string());
            suspects.place.parts =
                vec![Part { kind: PartKind::Nic, name, address: Some(address), affected_nics: 1, nics: 1 }];
            (suspects.addresses, suspects.place.is_in_host) = ([address].into(), false);
            (suspects, Cause::Unreachable)
        }
    }
}

impl Evidence for Hang {
    const KIND: Kind = Kind::CollectiveHang;
    const BLAME: Blame = Blame::Named;
    const IS_SILENCE: bool = true;

    fn merge(&mut self, mut later: Self) {
        let (earlier, place) = (&mut self.suspects.place, &mut later.suspects.place);
        let is_new = |part: &&Part| !earlier.waiting_on.contains(part);
        let more = Vec::from_iter(place.waiting_on.iter().filter(is_new).cloned());
        place.waiting_on = earlier.waiting_on.drain(..).chain(more).take(super::ranks::MAX_PARTS).collect();
        place.job = place.job.take().filter(|job| earlier.job.as_ref() == Some(job));
        *self = later;
    }

    fn describe(&self, _: Subject, _: &Extent) -> Description {
        let who = self.suspects.in_words();
        let (why, advice) = match self.cause {
            Cause::Stopped { has_entered, nic } => (
                format!(
                    "{who} {}. {}",
                    if has_entered {
                        "stopped first, and the others wait for it"
                    } else {
                        "has not entered the collective that the others wait in"
                    },
                    match nic {
                        Nic::Answers => "Its NIC still answers, so the cause is in the host",
                        Nic::Answered =>
                            "Its NIC has answered all that was sent to it, though nothing has been since",
                        Nic::Unknown => "The capture does not show whether its NIC answers",
                    },
                ),
                "On that host, dump the stack of each rank (py-spy dump) and look for Xid errors in dmesg, before the job is ended.",
            ),
            Cause::Unreachable => (
                format!("{who} holds it up: its NIC does not answer"),
                "Check that NIC's link, and whether its host is up.",
            ),
            Cause::OutOfView => (
                "The tap does not show who is at fault: a host that is waited on may be waiting for another"
                    .to_owned(),
                "Follow the chain from there. To name the host, tap all of the job's links, and group each server's NICs in the names file.",
            ),
            Cause::SilentTap => (
                "The tap has seen no frame of any kind since, so its mirror may have failed instead"
                    .to_owned(),
                "Check the mirror first, and then the job.",
            ),
        };
        let summary = format!(
            "An NCCL job with a step of {} has stood still for {}, with {} waiting. {why}.{}",
            units::time(Some(self.step_ns)),
            units::time(Some(self.stalled_ns)),
            counted(self.waiting_hosts as u64, "host"),
            if self.has_resumed { " The job has since gone on." } else { "" },
        );
        let mut numbers = vec![
            ("stalled_ns", self.stalled_ns as f64),
            ("step_ns", self.step_ns as f64),
            ("waiting_hosts", self.waiting_hosts as f64),
        ];
        match self.cause {
            Cause::Stopped { nic: Nic::Answers, .. } => numbers.push(("nic_answers", 1.0)),
            Cause::Unreachable => numbers.push(("nic_answers", 0.0)),
            _ => {}
        }
        let advice = match self.has_resumed {
            true => {
                "See what that host did then. A checkpoint or an evaluation on one rank holds up all others."
            }
            false => advice,
        };
        let severity = if self.has_resumed || self.cause == Cause::SilentTap {
            Severity::Warning
        } else {
            Severity::Critical
        };
        self.suspects.blamed_in(Description::new(Self::KIND, severity, summary, numbers, advice))
    }
}

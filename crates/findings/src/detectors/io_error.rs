//! `io_error`: a target completes commands with an error.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_stats::{Flow, IoError, IoErrors, Occurrences, PointStats, SECOND_NS, Symptoms};
use rocetap_track::{CommandKind, IoKey, IoOp};

use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::open::CLOSE_NS;
use crate::text::{counted, spread};
use crate::{Kind, Severity, Thresholds};

/// Busy and the like are a fault too, once nine in ten I/Os have met them so often and for so long.
const LASTING_REFUSALS: u64 = 16;
const LASTING_NS: u64 = 2 * SECOND_NS;
const MAX_STATUSES: usize = 32;
const TOLD_STATUSES: usize = 3;

#[derive(Clone, Default)]
struct Errors {
    /// By command, status and namespace.
    counts: BTreeMap<(CommandKind, u16, u32), u64>,
    /// A read, a write or a flush is among them.
    hits_data: bool,
}

/// The errors of one series that hosts retry as a matter of course, since it last served many I/Os.
struct Refusals {
    /// The I/Os that had succeeded by then.
    served: u64,
    seen: Occurrences,
    unreported: BTreeMap<(CommandKind, u16), IoErrors>,
}

pub(super) struct Search {
    affected: Affected<Errors>,
    refusals: BTreeMap<IoKey, Refusals>,
}

fn served(stats: &PointStats, series: &IoKey) -> Option<u64> {
    stats.io(series).map(|detail| detail.ios.saturating_sub(detail.errors))
}

fn add(affected: &mut Affected<Errors>, IoError { series, command, status }: IoError, errors: IoErrors) {
    let flow = Flow { qpn: errors.qpn, ..Flow::any_of(series.hosts) };
    let counts = BTreeMap::from([((command, status, series.namespace), errors.seen.count)]);
    let pair = affected.add(flow, errors.seen.count, errors.seen.span);
    pair.evidence.merge(Errors { counts, hits_data: series.op != IoOp::Other && command.fails_with(status) });
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self { affected: Affected::new(setting), refusals: BTreeMap::new() }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.affected.set_threshold(thresholds.io_errors);
    }

    fn observe(&mut self, symptoms: &Symptoms, stats: &PointStats) {
        for &(error @ IoError { series, command, status }, errors) in &symptoms.signs.io_errors {
            if command.fails_with(status) && !command.is_connect() {
                add(&mut self.affected, error, errors);
            } else if series.op != IoOp::Other {
                let new = || Refusals {
                    served: served(stats, &series).unwrap_or(0),
                    seen: Occurrences::default(),
                    unreported: BTreeMap::new(),
                };
                let refusals = self.refusals.entry(series).or_insert_with(new);
                refusals.seen.add(errors.seen.count, errors.seen.span);
                let known = refusals
                    .unreported
                    .entry((command, status))
                    .or_insert(IoErrors { seen: Occurrences::default(), ..errors });
                known.seen.add(errors.seen.count, errors.seen.span);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.refusals.retain(|&series, Refusals { served: before, seen, unreported }| {
            let is_refusing =
                served(end.stats, &series).is_some_and(|now| now.saturating_sub(*before) <= seen.count / 9);
            if is_refusing && seen.count >= LASTING_REFUSALS && seen.span.length_ns() >= LASTING_NS {
                for ((command, status), errors) in std::mem::take(unreported) {
                    add(&mut self.affected, IoError { series, command, status }, errors);
                }
            }
            is_refusing && seen.span.end_ns.abs_diff(end.window.end_ns) <= CLOSE_NS
        });
        self.affected.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Evidence for Errors {
    const KIND: Kind = Kind::IoError;
    const BLAME: Blame = Blame::Receiver;
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        for (key, count) in later.counts {
            if self.counts.len() < MAX_STATUSES || self.counts.contains_key(&key) {
                *self.counts.entry(key).or_default() += count;
            }
        }
        self.hits_data |= later.hits_data;
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_by_key(|&(_, &count)| Reverse(count));
        let told = counts.iter().take(TOLD_STATUSES).map(|&(&(command, status, namespace), &count)| {
            let place = command.volume(namespace).map_or(String::new(), |volume| format!(" on {volume}"));
            let commands = counted(count, &format!("{} command", command.name()));
            format!("{commands}{place} with status {status:#06x}, {}", command.status_in_words(status))
        });
        let more = if counts.len() > TOLD_STATUSES { "; and others" } else { "" };
        let commonest = counts.first().map(|&(&(command, status, _), _)| (command, status));
        let mut numbers = vec![("errors", extent.events as f64), ("pairs", extent.pair_count() as f64)];
        numbers.extend(commonest.map(|(_, status)| ("status", status.into())));
        Description::new(
            Self::KIND,
            if self.hits_data { Severity::Critical } else { Severity::Warning },
            format!(
                "The target fails commands{}: {}{more}.",
                spread(subject, extent),
                Vec::from_iter(told).join("; ")
            ),
            numbers,
            format!(
                "The network delivered them. Check {}.",
                commonest.map_or("the target's log", |(command, status)| command.what_to_check(status))
            ),
        )
    }
}

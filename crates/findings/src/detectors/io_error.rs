//! `io_error`: a target completes commands with an error.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_stats::{Flow, IoError, PointStats, Symptoms};
use rocetap_track::{CommandKind, IoOp};

use crate::affected::{Affected, Extent};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::text::{counted, spread};
use crate::{Kind, Severity};

const MAX_STATUSES: usize = 32;
const TOLD_STATUSES: usize = 3;

#[derive(Clone, Default)]
struct Errors {
    /// By command, status and namespace.
    counts: BTreeMap<(CommandKind, u16, u32), u64>,
    /// A read, a write or a flush is among them.
    hits_data: bool,
}

pub(super) struct Search(Affected<Errors>);

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self(Affected::new(setting).with_threshold(setting.thresholds.io_errors))
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for &(IoError { series, command, status }, errors) in &symptoms.signs.io_errors {
            if command.fails_with(status) && !command.is_connect() {
                let flow = Flow { qpn: errors.qpn, ..Flow::any_of(series.hosts) };
                let counts = BTreeMap::from([((command, status, series.namespace), errors.seen.count)]);
                let pair = self.0.add(flow, errors.seen.count, errors.seen.span);
                pair.evidence.merge(Errors { counts, hits_data: series.op != IoOp::Other });
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.0.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.0.unattributed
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

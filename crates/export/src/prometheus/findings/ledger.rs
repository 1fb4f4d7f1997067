//! Decides which findings have an alert, and with which labels. To Prometheus, other labels are another alert.
//!
//! ```text
//! above info, and new to the scrapes -> raised, even if it has ended since
//! changes its kind, culprit or job   -> keeps the labels that it was raised with
//! turns critical                     -> takes that severity and its present kind, and never falls back
//! ends, or drops to info             -> stays for `HOLD`
//! is withdrawn                       -> goes at once: another finding holds its evidence
//! finds no room                      -> is counted, and waits; no alert is ever displaced
//! ```

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use rocetap_control::Names;
use rocetap_findings::{Finding, Findings, Kind, Severity};

use super::blamed;

/// Longer than a finding stays open for its fault to return, and than the slowest scrape interval, a minute.
pub(super) const HOLD: Duration = Duration::from_secs(65);
pub(super) const MOST_ALERTS: usize = 200;
/// Of those, the places that no warning takes.
pub(super) const KEPT_FOR_CRITICAL: usize = 100;
const MOST_POINTS: usize = 8;

/// What a finding says at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Statement {
    pub kind: Kind,
    pub severity: Severity,
    pub culprit: String,
    pub jobs: String,
    pub point: String,
}

impl Statement {
    fn of(finding: &Finding, names: &Names) -> Self {
        Self {
            kind: finding.kind,
            severity: finding.severity,
            culprit: blamed::culprit(finding, names),
            jobs: blamed::jobs(finding),
            point: finding.point.clone(),
        }
    }
}

pub(super) struct Alert {
    pub raised: Statement,
    pub latest: Statement,
    /// Those that saw it, its own first.
    pub points: Vec<String>,
}

impl Alert {
    fn follow(&mut self, finding: &Finding, names: &Names) {
        self.latest = Statement::of(finding, names);
        let others = finding.place.points.iter().filter(|point| **point != finding.point);
        self.points = [&finding.point].into_iter().chain(others).take(MOST_POINTS).cloned().collect();
        // The culprit stays, because Alertmanager groups by it.
        if finding.severity > self.raised.severity {
            (self.raised.kind, self.raised.severity) = (finding.kind, finding.severity);
        }
    }
}

/// It outlasts its alert, so that a finding that has ended is not raised again.
struct Entry {
    end_ns: u64,
    held_until: Duration,
    alert: Option<Alert>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// By id.
    entries: BTreeMap<String, Entry>,
}

impl Ledger {
    /// Returns the severity of each finding that has no room.
    pub fn follow(&mut self, findings: &Findings, names: &Names, now: Duration) -> Vec<Severity> {
        let listed = HashSet::<_>::from_iter(findings.list.iter().map(|finding| &finding.id));
        // One that the list had no room for is not withdrawn, and its alert runs out as usual.
        self.entries.retain(|id, entry| {
            listed.contains(id) || now < entry.held_until && !findings.withdrawn.contains(id)
        });
        let mut alarms = Vec::from_iter(findings.list.iter().filter(|it| it.severity > Severity::Info));
        for finding in &alarms {
            let fresh = || Entry { end_ns: finding.end_ns, held_until: now + HOLD, alert: None };
            let entry = self.entries.entry(finding.id.clone()).or_insert_with(fresh);
            if finding.ongoing || finding.end_ns != entry.end_ns {
                (entry.end_ns, entry.held_until) = (finding.end_ns, now + HOLD);
            }
        }
        self.entries
            .values_mut()
            .filter(|entry| entry.held_until <= now)
            .for_each(|entry| entry.alert = None);
        for finding in &findings.list {
            if let Some(Entry { alert: Some(alert), .. }) = self.entries.get_mut(&finding.id) {
                alert.follow(finding, names);
            }
        }
        alarms.sort_by_key(|finding| finding.severity < Severity::Critical);
        self.raise(&alarms, names, now)
    }

    fn raise(&mut self, alarms: &[&Finding], names: &Names, now: Duration) -> Vec<Severity> {
        let mut all = self.alerts().count();
        let mut warnings = self.alerts().filter(|(_, it)| it.raised.severity == Severity::Warning).count();
        let mut omitted = Vec::new();
        for finding in alarms {
            let is_waiting = |entry: &&mut Entry| entry.alert.is_none() && now < entry.held_until;
            let Some(entry) = self.entries.get_mut(&finding.id).filter(is_waiting) else { continue };
            let is_warning = finding.severity == Severity::Warning;
            if all >= MOST_ALERTS || is_warning && warnings >= MOST_ALERTS - KEPT_FOR_CRITICAL {
                omitted.push(finding.severity);
                continue;
            }
            (all, warnings) = (all + 1, warnings + usize::from(is_warning));
            let raised = Statement::of(finding, names);
            entry
                .alert
                .insert(Alert { latest: raised.clone(), raised, points: Vec::new() })
                .follow(finding, names);
            entry.held_until = now + HOLD;
        }
        omitted
    }

    /// With their findings' ids.
    pub fn alerts(&self) -> impl Iterator<Item = (&str, &Alert)> {
        self.entries.iter().filter_map(|(id, entry)| Some((id.as_str(), entry.alert.as_ref()?)))
    }
}

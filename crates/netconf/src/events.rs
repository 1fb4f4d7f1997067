//! Turns the successive lists of findings into events, and keeps the latest for subscribers.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;

use rocetap_control::{Names, Time};
use rocetap_export::blamed;
use rocetap_findings::{Finding, Findings};

use crate::module::OURS;
use crate::state;
use crate::xml::Element;

pub const MAX_EVENTS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Raised,
    Changed,
    Ended,
    Withdrawn,
}

pub struct Event {
    change: Change,
    finding: Finding,
    culprit: String,
}

impl Event {
    pub fn content(&self) -> Element {
        let change = match self.change {
            Change::Raised => "raised",
            Change::Changed => "changed",
            Change::Ended => "ended",
            Change::Withdrawn => "withdrawn",
        };
        let finding = state::finding(&self.finding, self.culprit.clone());
        Element::new("finding-event", [Element::leaf("change", change)]).with(finding.children).within(OURS)
    }
}

/// By id, each finding of the last list, with its culprit.
#[derive(Default)]
pub struct Follower(BTreeMap<String, (Finding, String)>);

impl Follower {
    pub fn follow(&mut self, findings: &Findings, names: &Names) -> Vec<Event> {
        let (listed, mut events) =
            (HashSet::<_>::from_iter(findings.list.iter().map(|it| &it.id)), Vec::new());
        for (id, (finding, culprit)) in self.0.extract_if(.., |id, _| !listed.contains(id)) {
            let change = if findings.withdrawn.contains(&id) { Change::Withdrawn } else { Change::Ended };
            if finding.ongoing || change == Change::Withdrawn {
                events.push(Event { change, finding: Finding { ongoing: false, ..finding }, culprit });
            }
        }
        for new in &findings.list {
            let old = self.0.get(&new.id);
            if old.is_some_and(|(old, _)| {
                !old.ongoing && !new.ongoing && gist(old) == gist(new) && old.end_ns == new.end_ns
            }) {
                continue;
            }
            let culprit = blamed::culprit(new, names);
            let first = match old {
                None => Some(Change::Raised),
                Some((old, _)) if !old.ongoing && new.ongoing => Some(Change::Raised),
                Some((old, blamed)) => {
                    (gist(old) != gist(new) || *blamed != culprit).then_some(Change::Changed)
                }
            };
            let has_ended = !new.ongoing && old.is_none_or(|(old, _)| old.ongoing);
            let changes = first.into_iter().chain(has_ended.then_some(Change::Ended));
            events.extend(changes.map(|change| Event {
                change,
                finding: new.clone(),
                culprit: culprit.clone(),
            }));
            self.0.insert(new.id.clone(), (new.clone(), culprit));
        }
        events
    }
}

fn gist(finding: &Finding) -> impl PartialEq + use<> {
    (finding.kind, finding.severity)
}

/// Events are numbered from 0.
#[derive(Default)]
pub struct Log {
    kept: VecDeque<(Time, Arc<Event>)>,
    forgotten: usize,
    /// The time of the last that was forgotten.
    pub aged: Option<Time>,
}

impl Log {
    pub fn add(&mut self, events: Vec<Event>) {
        self.kept.extend(events.into_iter().map(|event| (Time::now(), Arc::new(event))));
        for (time, _) in self.kept.drain(..self.kept.len().saturating_sub(MAX_EVENTS)) {
            (self.forgotten, self.aged) = (self.forgotten + 1, Some(time));
        }
    }

    /// The number of the first at or after that time, or of the next to come.
    pub fn first_since(&self, start: Option<Time>) -> usize {
        let found = start.and_then(|start| self.kept.iter().position(|(time, _)| *time >= start));
        self.forgotten + found.unwrap_or(self.kept.len())
    }

    /// `None` if some of them are forgotten.
    pub fn from(&self, number: usize) -> Option<Vec<(Time, Arc<Event>)>> {
        Some(self.kept.iter().skip(number.checked_sub(self.forgotten)?).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Change::*;
    use super::*;

    fn finding(severity: &str, ongoing: bool) -> Finding {
        let stored = json!({"id": "a", "kind": "packet_loss", "severity": severity, "point": "p", "hosts": [],
            "start_ns": 1, "end_ns": 2, "summary": "", "evidence": {}, "qps": [], "advice": ""});
        Finding { ongoing, ..serde_json::from_value(stored).unwrap() }
    }

    #[test]
    fn each_step_in_a_findings_life_is_told_once() {
        let mut follower = Follower::default();
        for (listed, is_withdrawn, expected) in [
            (Some(("warning", true)), false, &[Raised][..]),
            (Some(("warning", true)), false, &[]),
            (Some(("critical", true)), false, &[Changed]),
            (Some(("critical", false)), false, &[Ended]),
            (Some(("critical", false)), false, &[]),
            (Some(("critical", true)), false, &[Raised]),
            (None, true, &[Withdrawn]),
            (Some(("warning", false)), false, &[Raised, Ended]),
            (None, false, &[]),
            (Some(("warning", true)), false, &[Raised]),
            (None, false, &[Ended]),
        ] {
            let mut findings = Findings::of_list(
                Vec::from_iter(listed.map(|(severity, ongoing)| finding(severity, ongoing))),
                0,
            );
            findings.withdrawn.extend(is_withdrawn.then(|| "a".into()));
            let events = follower.follow(&findings, &Names::default());
            assert_eq!(Vec::from_iter(events.iter().map(|event| event.change)), expected, "{listed:?}");
        }
    }

    #[test]
    fn a_reader_that_falls_behind_the_log_learns_of_it() {
        let event = |_| Event { change: Raised, finding: finding("info", true), culprit: String::new() };
        let mut log = Log::default();
        log.add((0..=MAX_EVENTS).map(event).collect());
        assert_eq!(
            [0, 1, MAX_EVENTS + 1].map(|from| Some(log.from(from)?.len())),
            [None, Some(MAX_EVENTS), Some(0)]
        );
        assert_eq!([log.first_since(Some(Time(0))), log.first_since(None)], [1, MAX_EVENTS + 1]);
    }
}

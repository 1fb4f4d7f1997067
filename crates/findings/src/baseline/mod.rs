//! Compares a report with that of a good day.
//!
//! Both are read from their JSON, so like is compared with like, whichever release wrote the baseline.

mod readings;
mod report;
mod verdict;

use rocetap_track::{Endpoint, HostPair};
use serde::Serialize;

pub use self::readings::Measure;
use self::readings::{Reading, Readings, Subject};
use self::report::Flows;
pub use self::report::Profile;
use crate::slowness::{MIN_SAMPLES, factor_between};
use crate::{Finding, Thresholds};

/// Less is not listed.
const LEAST_FACTOR: f64 = 1.25;
const MOST_CHANGES: usize = 1000;

/// With neither `host` nor `target`, it is the whole point's.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub point: String,
    pub host: Option<Endpoint>,
    pub target: Option<Endpoint>,
    pub op: Option<&'static str>,
    pub measure: Measure,
    pub baseline: f64,
    pub value: f64,
    /// `None` for the load, which is neither.
    pub worse: Option<bool>,
}

impl Change {
    pub fn factor(&self) -> f64 {
        factor_between(self.value, self.baseline)
    }
}

/// One point in both reports.
struct Compared<'a> {
    point: &'a report::Point,
    before: Readings,
    now: Readings,
    /// The report has some hosts' traffic alone, and the baseline all.
    is_narrower: bool,
}

impl Profile {
    fn flows(&self) -> Flows {
        self.selection.clone().unwrap_or_default()
    }

    /// Whether it has as much of the subject's traffic as the baseline has.
    fn covers(&self, subject: Subject, baseline: &Self) -> bool {
        let picks = |src, dst| self.pairs.as_ref().is_some_and(|it| it.picks(&HostPair::between(src, dst)));
        match subject {
            _ if self.flows() == baseline.flows() => true,
            Subject::Point => false,
            Subject::Host(host) => picks(host, host),
            Subject::Path(host, target, _) => picks(host, target),
        }
    }

    /// Points go by their names, unless each report has one.
    fn beside<'a>(&'a self, baseline: &'a Self) -> impl Iterator<Item = Compared<'a>> {
        let are_single = self.points.len() == 1 && baseline.points.len() == 1;
        self.points.iter().filter_map(move |point| {
            let earlier = baseline.points.iter().find(|earlier| are_single || earlier.name == point.name)?;
            let [before, mut now] = Readings::of([(baseline, earlier), (self, point)]);
            now.retain(|subject| self.covers(subject, baseline));
            Some(Compared { point, before, now, is_narrower: self.flows() != baseline.flows() })
        })
    }

    /// Says why the two cannot be compared, if they cannot.
    pub fn check_against(&self, baseline: &Self) -> Result<(), String> {
        let names =
            |profile: &Self| Vec::from_iter(profile.points.iter().map(|point| &*point.name)).join(", ");
        let (own, theirs) = (self.flows(), baseline.flows());
        match self.beside(baseline).next() {
            None => Err(format!("it has the points {}, and this report {}", names(baseline), names(self))),
            Some(_) if baseline.points.iter().all(|point| point.totals.all_messages() == 0.0) => {
                Err("it holds no messages".to_owned())
            }
            Some(_) if own != theirs && (theirs != Flows::default() || own.qpn.is_some()) => {
                Err("it is of other traffic than this report: make it with the same --host, --job and --qpn"
                    .to_owned())
            }
            Some(_) => Ok(()),
        }
    }

    /// What has got worse comes first, and then the largest.
    pub fn changes_from(&self, baseline: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for Compared { point, mut before, now, .. } in self.beside(baseline) {
            before.retain(|subject| self.covers(subject, baseline));
            let gone = before.all().filter(|(key, _)| key.1.is_load() && now.get(key.0, key.1).is_none());
            let gone =
                Vec::from_iter(gone.filter(|_| now.is_whole).map(|(&key, _)| (key, Reading::default())));
            for ((subject, measure), reading) in now.all().map(|(&key, &reading)| (key, reading)).chain(gone)
            {
                let new = (measure.is_load() && before.is_whole).then(Reading::default);
                let Some(usual) =
                    before.get(subject, measure).or(new).filter(|usual| differs(measure, usual, &reading))
                else {
                    continue;
                };
                let (host, target, op) = match subject {
                    Subject::Point => (None, None, None),
                    Subject::Host(host) => (Some(host), None, None),
                    Subject::Path(host, target, op) => (Some(host), Some(target), Some(op)),
                };
                let (baseline, value, point) = (usual.value, reading.value, point.name.clone());
                let worse = measure.is_worse_if_higher().map(|if_higher| if_higher == (value > baseline));
                changes.push(Change { point, host, target, op, measure, baseline, value, worse });
            }
        }
        changes.sort_by(|a, b| {
            let rank = |change: &Change| (change.worse == Some(true), change.worse.is_none());
            rank(b).cmp(&rank(a)).then(b.factor().total_cmp(&a.factor()))
        });
        changes.truncate(MOST_CHANGES);
        changes
    }

    /// Takes the baseline for the usual: what is slower than there is a finding, and what is only as slow is no fault.
    pub fn judge_against(&self, baseline: &Self, findings: &mut Vec<Finding>, thresholds: &Thresholds) {
        self.beside(baseline).for_each(|compared| compared.judge(findings, thresholds));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    }
}

fn differs(measure: Measure, usual: &Reading, now: &Reading) -> bool {
    let factor = factor_between(now.value, usual.value);
    let [fewer, more] = [usual.samples.min(now.samples), usual.samples.max(now.samples)];
    if measure.counts_events() {
        // Against how the events would fall on the two by chance, at three standard deviations.
        let (events, share) =
            (usual.value * usual.samples + now.value * now.samples, now.samples / (fewer + more));
        let excess = now.value * now.samples - events * share;
        return fewer > 0.0
            && events >= 3.0
            && factor >= LEAST_FACTOR
            && excess.powi(2) >= 9.0 * events * share * (1.0 - share);
    }
    factor >= LEAST_FACTOR && if measure.is_load() { more } else { fewer } >= MIN_SAMPLES as f64
}

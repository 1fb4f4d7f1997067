//! The findings that a baseline makes, and those that it excuses.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rocetap_stats::{Span, units};
use rocetap_track::HostPair;

use super::readings::{Measure, Reading, Subject};
use super::{Compared, LEAST_FACTOR};
use crate::Kind::{self, *};
use crate::affected::Extent;
use crate::blame::{self, MAX_CAUSES};
use crate::detector::{Culprit, Description};
use crate::slowness::{MIN_SAMPLES, SHARING_FACTOR, factor_between, typical};
use crate::text::{counted, split_caveat};
use crate::{Finding, Severity, Thresholds};

/// Messages whose mean sizes differ by more are another workload.
const LIKE_SIZE: f64 = 2.0;
/// The whole I/O must have grown by so much.
const IO_GROWTH: f64 = 1.5;
/// These slow any traffic that they touch.
const DELAYING: &[Kind] = &[
    BadPath,
    PacketLoss,
    SilentLoss,
    Incast,
    InNetworkCongestion,
    PfcStorm,
    ReceiverNotReady,
    BlackHole,
    MtuMismatch,
];

/// A reading that is worse than the baseline's.
#[derive(Clone, Copy)]
struct Worse {
    now: Reading,
    usual: f64,
    hosts: HostPair,
}

impl Worse {
    fn factor(&self) -> f64 {
        factor_between(self.now.value, self.usual)
    }
}

fn is_told(findings: &[Finding], kinds: &[Kind], hosts: &HostPair) -> bool {
    let mut alarms =
        findings.iter().filter(|finding| finding.severity > Severity::Info && kinds.contains(&finding.kind));
    alarms.any(|finding| finding.frames().holds_pair(hosts))
}

impl Compared<'_> {
    pub fn judge(&self, findings: &mut Vec<Finding>, thresholds: &Thresholds) {
        for finding in findings.iter_mut().filter(|finding| finding.point == self.point.name) {
            if self.excuses(finding) {
                finding.severity = Severity::Info;
                finding.summary += " It was as slow in the baseline.";
            }
        }
        self.judge_senders(findings, thresholds);
        self.judge_ios(findings, thresholds);
    }

    /// Whether it lags only its peers, as it did in the baseline.
    fn excuses(&self, finding: &Finding) -> bool {
        let (measure, subjects): (_, Vec<_>) = match finding.kind {
            _ if finding.evidence.get("against_own_past") != Some(&0.0)
                || finding.evidence.contains_key("tail_share") =>
            {
                return false;
            }
            Straggler if finding.dst.is_some() => {
                (Measure::ReceivedFetBps, finding.dst.map(Subject::Host).into_iter().collect())
            }
            Straggler => (Measure::FetBps, finding.hosts.iter().copied().map(Subject::Host).collect()),
            _ => {
                let frames = finding.frames();
                let is_own = |subject: &Subject| matches!(*subject, Subject::Path(host, target, _) if frames.holds_pair(&HostPair::between(host, target)));
                (
                    Measure::IolNs,
                    self.now
                        .all()
                        .filter(|(key, _)| key.1 == Measure::IolNs)
                        .map(|(key, _)| key.0)
                        .filter(is_own)
                        .collect(),
                )
            }
        };
        let is_as_before = |&subject: &Subject| {
            let both = self.now.get(subject, measure).zip(self.before.get(subject, measure));
            both.is_some_and(|(now, usual)| factor_between(now.value, usual.value) < LEAST_FACTOR)
        };
        !subjects.is_empty() && subjects.iter().all(is_as_before)
    }

    /// Each reading that can be judged, with its usual value: its own in the baseline, or else that of its like there.
    fn beside_usual(&self, measure: Measure) -> Vec<(Subject, Reading, f64)> {
        let is_enough = |reading: &Reading| reading.samples >= MIN_SAMPLES as f64;
        let [before, now] = [&self.before, &self.now].map(|readings| {
            let own = readings
                .all()
                .filter(|(key, reading)| key.1 == measure && key.0 != Subject::Point && is_enough(reading));
            Vec::from_iter(own.map(|(key, &reading)| (key.0, reading)))
        });
        let op = |subject| if let Subject::Path(.., op) = subject { op } else { "" };
        let with_usual = |(subject, reading): (Subject, Reading)| {
            let is_alike = |other: &Reading| {
                other.bytes.max(reading.bytes) <= LIKE_SIZE * other.bytes.min(reading.bytes)
            };
            let usual = match self.before.get(subject, measure) {
                Some(own) => (is_enough(&own) && is_alike(&own)).then_some(own.value),
                None => typical(
                    before
                        .iter()
                        .filter(|(of, it)| op(*of) == op(subject) && is_alike(it))
                        .map(|(_, it)| it.value),
                    1,
                ),
            };
            Some((subject, reading, usual?))
        };
        now.into_iter().filter_map(with_usual).collect()
    }

    fn judge_senders(&self, findings: &mut Vec<Finding>, thresholds: &Thresholds) {
        let [(mut senders, compared), (receivers, _)] =
            [Measure::FetBps, Measure::ReceivedFetBps].map(|measure| {
                let all = self.beside_usual(measure);
                let slow = all.iter().filter_map(|&(subject, now, usual)| {
                    let Subject::Host(host) = subject else { return None };
                    let worse =
                        Worse { now, usual, hosts: HostPair::between(host, now.peer.unwrap_or(host)) };
                    let is_slow =
                        usual >= now.value * thresholds.straggler_factor.min(thresholds.slowdown_factor);
                    (is_slow && !is_told(findings, DELAYING, &worse.hosts)).then_some((host, worse))
                });
                (BTreeMap::from_iter(slow), all.len())
            });
        let is_job = 2 * senders.len() > compared;
        let (kind, factor) = if is_job {
            (Slowdown, thresholds.slowdown_factor)
        } else {
            (Straggler, thresholds.straggler_factor)
        };
        // A host that is slow both ways holds up those that send to it.
        let both_ways =
            BTreeSet::from_iter(senders.keys().copied().filter(|host| receivers.contains_key(host)));
        senders.retain(|host, worse| {
            is_job || both_ways.contains(host) || !both_ways.contains(&worse.hosts.dst)
        });
        let receives = senders.is_empty() && receivers.len() <= MAX_CAUSES;
        let mut slow = Vec::from_iter(if receives { receivers } else { senders }.into_values());
        let measure = if receives { Measure::ReceivedFetBps } else { Measure::FetBps };
        slow.retain(|worse| {
            let fastest_bps = self.now.fastest_bps.get(&(worse.hosts.src, measure));
            let is_capped = fastest_bps.is_some_and(|bps| LEAST_FACTOR * bps < worse.usual);
            (is_job || is_capped || worse.factor() >= SHARING_FACTOR)
                && worse.factor() >= factor
                && !is_told(findings, &[Straggler, Slowdown], &worse.hosts)
        });
        let groups = if is_job || slow.len() > MAX_CAUSES { slow.len().max(1) } else { 1 };
        for group in slow.chunks(groups) {
            let (Worse { now, usual, .. }, factor) = middle(group);
            let hosts = Vec::from_iter(group.iter().map(|worse| worse.hosts.src));
            let verb = if receives { "receive" } else { "send" };
            let who = match hosts.len() {
                _ if is_job && self.is_narrower => "The selected hosts send".to_owned(),
                _ if is_job => "The job sends".to_owned(),
                1 => format!("This host {verb}s"),
                count => format!("These {count} NICs {verb}"),
            };
            let [rate, usual_rate] = [now.value, usual].map(|bps| units::rate(Some(bps as u64)));
            let summary = format!(
                "{who} {factor:.1} times slower: FET is {rate}, against {usual_rate} in the baseline."
            );
            let advice = "Check what has changed since: link rates, PCIe width and speed, firmware, rate limits, congestion \
                          control, and the job's settings and placement.";
            let culprit = (!is_job)
                .then(|| if receives { Culprit::Receiver(hosts[0]) } else { Culprit::Senders(hosts) });
            let description = Description {
                culprit,
                ..describe(kind, summary, advice, ["fet_bps", "usual_fet_bps", "messages"], group)
            };
            findings.push(self.finding(blame::Subject::Fabric, group, description));
        }
    }

    fn judge_ios(&self, findings: &mut Vec<Finding>, thresholds: &Thresholds) {
        const PARTS: [(Measure, Kind, &str, &str); 3] = [
            (
                Measure::StorageNs,
                SlowStorage,
                "in the target",
                "the target's drives, their queue depth and its CPU",
            ),
            (
                Measure::ComputeNs,
                SlowCompute,
                "waiting for the host's data",
                "the host's PCIe link, memory and IOMMU",
            ),
            (Measure::NetworkNs, SlowNetwork, "in the network", "the route, its queues and pauses"),
        ];
        let parts = PARTS.map(|(measure, ..)| {
            BTreeMap::from_iter(
                self.beside_usual(measure).into_iter().map(|(of, now, usual)| (of, (now, usual))),
            )
        });
        let mut slow: [Vec<Worse>; 3] = Default::default();
        for (subject, iol, usual_iol) in self.beside_usual(Measure::IolNs) {
            let Subject::Path(host, target, _) = subject else { continue };
            let grown = (0..PARTS.len()).filter_map(|part| Some((part, *parts[part].get(&subject)?)));
            let most = grown.max_by(|(_, a), (_, b)| (a.0.value - a.1).total_cmp(&(b.0.value - b.1)));
            let Some((part, (now, usual))) = most.filter(|_| iol.value >= IO_GROWTH * usual_iol) else {
                continue;
            };
            let (worse, kind) =
                (Worse { now, usual: usual.max(1.0), hosts: HostPair::between(host, target) }, PARTS[part].1);
            let is_explained = is_told(findings, &[SlowStorage, SlowCompute, SlowNetwork], &worse.hosts)
                || kind == SlowNetwork && is_told(findings, DELAYING, &worse.hosts);
            if now.value >= thresholds.slow_io_factor * usual
                && 3.0 * (now.value - usual) >= iol.value
                && !is_explained
            {
                slow[part].push(worse);
            }
        }
        for ((_, kind, place, suspects), slow) in PARTS.into_iter().zip(slow) {
            for (subject, group) in by_culprit(kind, slow) {
                let (Worse { now, usual, .. }, _) = middle(&group);
                let [time, usual_time] = [now.value, usual].map(|ns| units::time(Some(ns as u64)));
                let paths =
                    counted(BTreeSet::from_iter(group.iter().map(|worse| worse.hosts)).len() as u64, "path");
                let summary = format!(
                    "I/O is slow on {paths}: it spends {time} {place}, against {usual_time} in the baseline."
                );
                let caveat = split_caveat(self.now.is_estimate);
                let advice = format!("Check what has changed since in {suspects}.{caveat}");
                findings.push(self.finding(
                    subject,
                    &group,
                    describe(kind, summary, &advice, ["part_ns", "usual_part_ns", "ios"], &group),
                ));
            }
        }
    }

    fn finding(&self, subject: blame::Subject, group: &[Worse], description: Description) -> Finding {
        let span =
            Span { start_ns: self.point.start_ns.unwrap_or(0), end_ns: self.point.end_ns.unwrap_or(0) };
        let extent =
            Extent { span, pairs: group.iter().map(|worse| (worse.hosts, 1)).collect(), ..Extent::default() };
        let id = FixedState::with_seed(0).hash_one((
            &self.point.name,
            description.kind,
            group[0].hosts,
            span.start_ns,
        ));
        Finding::new(id, &self.point.name, subject, &extent, description)
    }
}

/// Storage is the target's and compute the host's. The network is that of an end that all share, or else the pair's.
fn by_culprit(kind: Kind, slow: Vec<Worse>) -> BTreeMap<blame::Subject, Vec<Worse>> {
    let ends = slow.first().into_iter().flat_map(|first| [first.hosts.src, first.hosts.dst]);
    let shared =
        Vec::from_iter(ends.filter(|&end| slow.iter().all(|it| end == it.hosts.src || end == it.hosts.dst)));
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &worse in &slow {
        let subject = match (kind, &shared[..]) {
            (SlowStorage, _) => blame::Subject::Host(worse.hosts.dst),
            (SlowCompute, _) => blame::Subject::Host(worse.hosts.src),
            (_, &[end]) => blame::Subject::Host(end),
            _ => blame::Subject::pair(worse.hosts),
        };
        groups.entry(subject).or_default().push(worse);
    }
    if groups.len() > MAX_CAUSES { [(blame::Subject::Fabric, slow)].into() } else { groups }
}

/// The one with the median factor. There must be one.
fn middle(group: &[Worse]) -> (Worse, f64) {
    let mut sorted = group.to_vec();
    sorted.sort_by(|a, b| a.factor().total_cmp(&b.factor()));
    (sorted[sorted.len() / 2], sorted[sorted.len() / 2].factor())
}

fn describe(
    kind: Kind,
    summary: String,
    advice: &str,
    [value, usual, samples]: [&'static str; 3],
    group: &[Worse],
) -> Description {
    let (middle, factor) = middle(group);
    let numbers = vec![
        (value, middle.now.value.round()),
        (usual, middle.usual.round()),
        (samples, group.iter().map(|worse| worse.now.samples).sum()),
        ("slowdown", (factor * 10.0).round() / 10.0),
        ("against_baseline", 1.0),
    ];
    Description::new(kind, Severity::Warning, summary, numbers, advice)
}

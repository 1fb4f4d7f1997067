//! The period that a request asks about, and the statistics and findings of that time.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rocetap_findings::{Finding, Findings, Snapshot};
use rocetap_stats::{PointStats, SECOND_NS, Warning, WarningKind, units};
use rocetap_track::Endpoint;

use super::Shared;
use super::error::ApiError;
use super::scope::Scope;
use crate::report::Groups;
use crate::{Report, Selected, lock};

pub(super) const MOST_FINDINGS: usize = 1000;
/// As nanoseconds these are moments after 1970 began, so they are what `date +%s` prints.
const SECONDS: Range<u64> = 1_000_000_000..10_000_000_000;
/// A page asks for one period several times in a row, and for the one that it compares with.
const CACHED: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Bound {
    At(u64),
    Ago(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Period {
    /// The recent past; or all of a file.
    Default,
    /// Since the process started, with every row.
    Run,
    Between(Option<Bound>, Option<Bound>),
}

impl Bound {
    /// `None` if it is absent or empty.
    fn parse(name: &str, text: Option<&str>) -> Result<Option<Self>, ApiError> {
        let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
        if let Ok(number) = text.parse::<u64>() {
            return Ok(Some(Self::At(if SECONDS.contains(&number) { number * SECOND_NS } else { number })));
        }
        let days = jiff::SpanRelativeTo::days_are_24_hours();
        if let Some(ago) = text.parse::<jiff::Span>().ok().and_then(|span| span.to_duration(days).ok()) {
            return Ok(Some(Self::Ago(ago.as_nanos().unsigned_abs().try_into().unwrap_or(u64::MAX))));
        }
        // In a query string, the plus of an offset arrives as a space.
        let time = text.parse::<jiff::Timestamp>().or_else(|_| text.replace(' ', "+").parse()).map_err(|_| {
            ApiError::bad_request(format!(
                "{name} is not a time: give nanoseconds or seconds since 1970, a time with its zone such as \
                 2026-01-31T03:00:00Z, or a time before now such as -15m"
            ))
        })?;
        Ok(Some(Self::At(time.as_nanosecond().clamp(0, u64::MAX.into()) as u64)))
    }
}

impl Period {
    /// `prefix` begins the names of the two parameters.
    pub fn parse(prefix: &str, since: Option<&str>, until: Option<&str>) -> Result<Self, ApiError> {
        let until = Bound::parse(&format!("{prefix}until"), until)?;
        match (since, until) {
            (Some("start"), None) => Ok(Self::Run),
            (Some("start"), _) => {
                Err(ApiError::bad_request("since=start runs up to now: leave out until, or give a time"))
            }
            _ => Ok(match (Bound::parse(&format!("{prefix}since"), since)?, until) {
                (None, None) => Self::Default,
                (since, until) => Self::Between(since, until),
            }),
        }
    }

    /// A finding, with as much time again around it.
    pub fn around(finding: &Finding) -> Self {
        let margin_ns = (finding.end_ns.saturating_sub(finding.start_ns) / 2).max(5 * SECOND_NS);
        let ends = [finding.start_ns.saturating_sub(margin_ns), finding.end_ns.saturating_add(margin_ns)];
        Self::Between(Some(Bound::At(ends[0])), Some(Bound::At(ends[1])))
    }
}

/// Where a period's statistics come from, with each point's time.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Source {
    Run,
    Recent,
    Store,
}

pub(super) struct During {
    pub snapshot: Snapshot,
    pub source: Source,
    /// By point.
    pub times_ns: Vec<Range<u64>>,
}

/// What was asked, and how far the history had come.
type Key = (Source, Vec<Range<u64>>, Vec<Option<u64>>);

/// Each point's statistics, with the time that they cover.
type Sums = Arc<[(Range<u64>, PointStats)]>;

#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<(Key, Sums)>>);

impl Shared {
    /// Each point's time, as it is asked for.
    pub(super) fn times_ns(
        &self,
        period: Period,
        latest: &Snapshot,
    ) -> Result<(Source, Vec<Range<u64>>), ApiError> {
        let points = || latest.stats.points().iter().enumerate();
        let is_recent_a_part = |(index, point): (usize, &PointStats)| {
            let both = point.present_ns().and(point.run_ns()).zip(self.history.recent_ns(index));
            both.is_some_and(|((started_ns, _), recent_ns)| started_ns < recent_ns.start)
        };
        match period {
            Period::Default if points().any(is_recent_a_part) => Ok((
                Source::Recent,
                points().map(|(index, _)| self.history.recent_ns(index).unwrap_or_default()).collect(),
            )),
            Period::Default | Period::Run => {
                let of_run = |(_, point): (_, &PointStats)| {
                    let span_ns = if point.present_ns().is_some() {
                        point.run_ns()
                    } else {
                        point.totals().tally.span_ns
                    };
                    span_ns.map_or(0..0, |(start_ns, end_ns)| start_ns.min(end_ns)..end_ns.saturating_add(1))
                };
                Ok((Source::Run, points().map(of_run).collect()))
            }
            Period::Between(since, until) => {
                let between = |(index, _): (usize, _)| {
                    let present_ns = self.history.present_ns(index)?.unwrap_or(0);
                    let at = |bound| match bound {
                        Bound::At(time_ns) => time_ns,
                        Bound::Ago(ns) => present_ns.saturating_sub(ns),
                    };
                    match since.map_or(0, at)..until.map_or(u64::MAX, at) {
                        time_ns if time_ns.start > time_ns.end => {
                            Err(ApiError::bad_request("since is after until: swap them"))
                        }
                        time_ns => Ok(time_ns),
                    }
                };
                Ok((Source::Store, points().map(between).collect::<Result<_, _>>()?))
            }
        }
    }

    /// Of this run and earlier ones, worst and then latest first. A point that is gone goes by the first one's time.
    pub(super) fn findings_during(
        &self,
        latest: &Snapshot,
        times_ns: &[Range<u64>],
        is_wanted: impl Fn(&Finding) -> bool,
    ) -> (Vec<Finding>, usize) {
        self.history.findings.follow(&latest.findings);
        let overlaps = |finding: &Finding| {
            let point = latest.stats.point_named(&finding.point);
            times_ns.get(point.unwrap_or(0)).is_some_and(|time_ns| finding.overlaps(time_ns))
        };
        self.history.findings.find(|finding| overlaps(finding) && is_wanted(finding), MOST_FINDINGS)
    }

    pub(super) fn during(&self, period: Period) -> Result<During, ApiError> {
        let latest = self.stats.latest();
        let (source, asked_ns) = self.times_ns(period, &latest)?;
        if source == Source::Run {
            return Ok(During { snapshot: Snapshot::clone(&latest), source, times_ns: asked_ns });
        }
        let (times_ns, points): (Vec<_>, Vec<_>) = self.sum_up(&source, asked_ns)?.iter().cloned().unzip();
        let (list, omitted) = self.findings_during(&latest, &times_ns, |_| true);
        let mut findings = Findings::of_list(list, omitted as u64);
        if source == Source::Recent {
            findings.list.sort_by_key(|finding| !finding.ongoing);
            (findings.jobs, findings.jobs_omitted) =
                (latest.findings.jobs.clone(), latest.findings.jobs_omitted);
        }
        let findings = Arc::new(findings);
        let stats = latest.stats.of_period(points, source == Source::Recent);
        Ok(During { snapshot: Snapshot { stats, findings }, source, times_ns })
    }

    fn sum_up(&self, source: &Source, asked_ns: Vec<Range<u64>>) -> Result<Sums, ApiError> {
        let reached =
            (0..asked_ns.len()).map(|point| self.history.present_ns(point)).collect::<Result<_, _>>()?;
        let key = (source.clone(), asked_ns, reached);
        if let Some((_, points)) = lock(&self.periods.0).iter().find(|(known, _)| *known == key) {
            return Ok(points.clone());
        }
        let sum = |(point, time_ns): (usize, &Range<u64>)| match source {
            Source::Recent => Ok(self.history.recent(point)),
            _ => self.history.stats(point, time_ns.clone()),
        };
        let points: Arc<[_]> = key.1.iter().enumerate().map(sum).collect::<Result<_, _>>()?;
        let mut cache = lock(&self.periods.0);
        cache.truncate(CACHED - 1);
        cache.push_front((key, points.clone()));
        Ok(points)
    }
}

impl During {
    /// Of all points together.
    pub fn time_ns(&self) -> Range<u64> {
        let all = self.times_ns.iter().filter(|time_ns| time_ns.end > 0).cloned();
        all.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    /// Those with traffic that `picks` chooses, given their point's time.
    pub fn hosts(&self, picks: impl Fn(Endpoint, &Range<u64>) -> bool) -> HashSet<Endpoint> {
        let points = self.snapshot.stats.points().iter().zip(&self.times_ns);
        points.flat_map(|(point, time_ns)| point.addresses().filter(|&host| picks(host, time_ns))).collect()
    }

    /// Of one point's hosts that the scope picks.
    pub fn groups(&self, shared: &Shared, index: usize, scope: &Scope) -> Result<Groups, ApiError> {
        let (point, time_ns) = ((index, &self.snapshot.stats.points()[index]), &self.times_ns[index]);
        let picks = |host, time_ns: &_| scope.picks(host, time_ns);
        Ok(Groups::of_period(point, time_ns, &shared.names(), &shared.history, picks)?)
    }

    pub fn whole_report(&self, shared: &Shared) -> Result<Report, ApiError> {
        let report = self.report(shared, Report::new);
        Ok(report.with_groups_of_period(
            &self.snapshot.stats,
            &self.times_ns,
            &shared.names(),
            &shared.history,
        )?)
    }

    /// It has no groups. `make` is [`Report::new`] or [`Report::overview`].
    pub fn report(&self, shared: &Shared, make: fn(&Snapshot) -> Report) -> Report {
        let mut report = make(&self.snapshot);
        if self.source != Source::Run {
            let Range { start, end } = self.time_ns();
            report =
                report.of(Selected { since_ns: Some(start), until_ns: Some(end), ..Selected::default() });
        }
        report.add_warnings(
            self.snapshot
                .stats
                .points()
                .iter()
                .zip(&self.times_ns)
                .filter_map(|(point, time_ns)| gap(point, time_ns)),
        );
        report.add_warnings((self.source == Source::Store && shared.history.health().has_skipped).then(|| {
            let message = "the history already had some of this replay's time, and shows the earlier traffic for it: give each capture a history of its own";
            Warning { kind: WarningKind::Input, point: None, message: message.to_owned() }
        }));
        shared.appliance().with_warnings(report)
    }
}

fn gap(point: &PointStats, time_ns: &Range<u64>) -> Option<Warning> {
    let (measured_ns, length_ns) = (point.measured_ns()?, time_ns.end - time_ns.start);
    let part = match length_ns.saturating_sub(measured_ns) {
        _ if measured_ns == 0 => "none".to_owned(),
        // A run begins and ends within a second.
        missing_ns if missing_ns < 2 * SECOND_NS => return None,
        _ => format!("only {}", units::percent(measured_ns as f64 / length_ns as f64)),
    };
    let message = format!(
        "{part} of this period was measured and kept: for the rest rocetap was not running, a link was down, or its \
         history had no room"
    );
    Some(Warning { kind: WarningKind::Gap, point: Some(point.point().name.clone()), message })
}

//! `/api/v1/history`: traffic over time, of a point, of some hosts, or between two.

use std::ops::Range;
use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use rocetap_history::Scope as Whose;
use rocetap_stats::{PointStats, StepRow, Steps};
use rocetap_track::Endpoint;
use serde::Serialize;

use super::error::ApiError;
use super::hosts::one_address;
use super::period::Source;
use super::scope::{Parsed, Scope, params};
use super::{App, Shared, json};

/// With fewer steps, a replayed file's own timeline says more.
const FEWEST_STEPS: usize = 8;
/// A finding with more is charted for its whole point.
const MOST_HOSTS: usize = 16;

params! {
    struct Params {
        src: Option<String>,
        dst: Option<String>,
        step: Option<u64>,
    }
}

#[derive(Serialize)]
pub(crate) struct Series {
    point: String,
    /// `point`, `hosts` or `pair`.
    of: &'static str,
    step_ns: u64,
    steps: Vec<StepRow>,
    /// What the hosts received, or what came back.
    reverse_steps: Option<Vec<StepRow>>,
}

impl Series {
    fn new(point: &PointStats, of: &'static str, lists: Vec<Steps>) -> Self {
        let mut lists = lists.into_iter();
        let Steps { step_ns, steps } = lists.next().unwrap_or_default();
        Self {
            point: point.point().name.clone(),
            of,
            step_ns,
            steps,
            reverse_steps: lists.next().map(|list| list.steps),
        }
    }

    /// That of a file.
    pub(crate) fn of_timeline(point: &PointStats, time_ns: &Range<u64>) -> Self {
        let mut timeline = point.timeline();
        timeline.steps.retain(|step| step.start_ns < time_ns.end && time_ns.start < step.end_ns);
        Self::new(point, "point", vec![timeline])
    }

    pub(super) fn of_history(
        shared: &Shared,
        (index, point): (usize, &PointStats),
        time_ns: Range<u64>,
        scope: &Scope,
        pair: Option<(Endpoint, Endpoint)>,
        step_seconds: Option<u64>,
    ) -> Result<Self, ApiError> {
        let finding = scope.finding.as_ref();
        let own_hosts =
            finding.map(|finding| &finding.hosts).filter(|hosts| (1..=MOST_HOSTS).contains(&hosts.len()));
        let picks = |host, time_ns: &_| {
            scope.picks(host, time_ns) && own_hosts.is_none_or(|hosts| hosts.contains(&host))
        };
        let (of, whose) = match pair.or(finding.and_then(|finding| finding.src.zip(finding.dst))) {
            Some((src, dst)) => ("pair", Whose::Pair(src, dst)),
            None if scope.names_hosts() || own_hosts.is_some() => ("hosts", Whose::Hosts(&picks)),
            None => ("point", Whose::Point),
        };
        Ok(Self::new(point, of, shared.history.steps(index, time_ns, step_seconds, &whose)?))
    }

    /// A replayed file's timeline, where that is the finer and the history has too little to draw.
    pub(super) fn or_timeline(self, point: &PointStats, time_ns: &Range<u64>, source: &Source) -> Self {
        let timeline = Self::of_timeline(point, time_ns);
        let is_replayed = *source == Source::Run
            || point.totals().tally.span_ns.is_some_and(|(start_ns, end_ns)| {
                self.steps.iter().all(|step| {
                    step.measured_share == 0.0 || step.start_ns <= end_ns && start_ns < step.end_ns
                })
            });
        let is_wanted = self.of == "point" || self.steps.len() < FEWEST_STEPS;
        if is_replayed && is_wanted && timeline.steps.len() > self.steps.len() { timeline } else { self }
    }

    /// Its pause frames belong to the whole point.
    pub(super) fn take_pauses_of(&mut self, whole: Self) {
        self.steps.iter_mut().zip(whole.steps).for_each(|(own, whole)| own.pause_frames = whole.pause_frames);
    }

    pub(super) fn is_of_point(&self) -> bool {
        self.of == "point"
    }
}

pub(super) async fn get(State(app): State<Arc<App>>, params: Parsed<Params>) -> Result<Response, ApiError> {
    let params = params?.0;
    if params.src.is_some() != params.dst.is_some() {
        return Err(ApiError::bad_request("a pair takes both src and dst; for one host, give host"));
    }
    let answer = move |shared: &Shared| {
        let (scope, latest) = (params.scope(shared)?, shared.stats.latest());
        let [src, dst] = [&params.src, &params.dst].map(|end| Some(one_address(end.as_ref()?, shared)));
        let pair = src.transpose()?.zip(dst.transpose()?);
        let points = latest.stats.points().iter().enumerate().zip(shared.times_ns(scope.period, &latest)?.1);
        let series = points
            .filter(|((index, _), _)| scope.point.is_none_or(|wanted| wanted == *index))
            .map(|(point, time_ns)| Series::of_history(shared, point, time_ns, &scope, pair, params.step));
        Ok(json(&serde_json::json!({ "points": series.collect::<Result<Vec<_>, _>>()? })))
    };
    app.query(answer).await
}

//! The parameters that routes share: when, at which point, and whose traffic.

use std::ops::Range;
use std::sync::Arc;

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use rocetap_findings::Finding;
use rocetap_stats::{PairFilter, Snapshot};
use rocetap_track::Endpoint;

use super::Shared;
use super::error::ApiError;
use super::hosts::Hosts;
use super::period::{During, Period};

pub(super) type Parsed<Params> = Result<Query<Params>, QueryRejection>;

/// Declares a route's parameters, beside those of [`Asked`]. `#[serde(flatten)]` would let unknown ones pass.
macro_rules! params {
    (struct $name:ident { $($field:ident: $type:ty,)* }) => {
        #[derive(Default, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub(super) struct $name {
            since: Option<String>,
            until: Option<String>,
            point: Option<String>,
            host: Option<String>,
            job: Option<String>,
            search: Option<String>,
            finding: Option<String>,
            $($field: $type,)*
        }

        impl $name {
            fn scope(&self, shared: &$crate::api::Shared) -> Result<$crate::api::scope::Scope, $crate::api::ApiError> {
                let [since, until, point, host, job, search, finding] =
                    [&self.since, &self.until, &self.point, &self.host, &self.job, &self.search, &self.finding]
                        .map(|text| text.as_deref().filter(|text| !text.trim().is_empty()));
                $crate::api::scope::Asked { since, until, point, host, job, search, finding }.scope(shared)
            }
        }
    };
}
pub(super) use params;

pub(super) struct Asked<'a> {
    pub since: Option<&'a str>,
    pub until: Option<&'a str>,
    pub point: Option<&'a str>,
    pub host: Option<&'a str>,
    pub job: Option<&'a str>,
    pub search: Option<&'a str>,
    pub finding: Option<&'a str>,
}

pub(super) struct Scope {
    pub period: Period,
    /// `None` for all.
    pub point: Option<usize>,
    filters: Vec<Hosts>,
    pub finding: Option<Arc<Finding>>,
}

fn point_named(stats: &Snapshot, name: &str) -> Result<usize, ApiError> {
    stats.point_named(name).ok_or_else(|| {
        let known: Vec<_> = stats.points().iter().map(|point| &point.point().name).collect();
        ApiError::new(StatusCode::NOT_FOUND, format!("no such point: choose one of {known:?}"))
    })
}

impl Asked<'_> {
    pub fn scope(self, shared: &Shared) -> Result<Scope, ApiError> {
        let latest = shared.stats.latest();
        let finding = self.finding.map(|id| {
            shared.history.findings.follow(&latest.findings);
            let unknown =
                || ApiError::new(StatusCode::NOT_FOUND, "no such finding: take an id from /api/v1/findings");
            shared.history.findings.get(id).ok_or_else(unknown)
        });
        let filters = [
            self.host.map(|text| Hosts::named(text, shared)),
            self.job.map(|name| Hosts::job(name, shared)),
            self.search.map(|text| Hosts::search(text, shared)),
        ];
        let filters = filters.into_iter().flatten().collect::<Result<_, _>>()?;
        let finding = finding.transpose()?;
        Ok(Scope {
            period: match (Period::parse("", self.since, self.until)?, &finding) {
                (Period::Default, Some(finding)) => Period::around(finding),
                (period, _) => period,
            },
            point: self.point.map(|name| point_named(&latest.stats, name)).transpose()?,
            filters,
            finding,
        })
    }
}

impl Scope {
    pub fn whole(period: Period) -> Self {
        Self { period, point: None, filters: Vec::new(), finding: None }
    }

    /// Whether `host`, `job` or `search` is given.
    pub fn names_hosts(&self) -> bool {
        !self.filters.is_empty()
    }

    /// By those three.
    pub fn picks(&self, host: Endpoint, time_ns: &Range<u64>) -> bool {
        self.filters.iter().all(|filter| filter.picks(host, time_ns))
    }

    pub fn picks_finding(&self, finding: &Finding) -> bool {
        let tests = Vec::from_iter(self.filters.iter().map(|filter| filter.of_finding(finding)));
        tests.is_empty() || finding.addresses().any(|host| tests.iter().all(|picks| picks(host)))
    }

    /// By `point` and `finding` as well.
    pub fn asks_for(&self, finding: &Finding, stats: &Snapshot) -> bool {
        // The first releases stored no place.
        let saw_it = |name: &String| *name == finding.point || finding.place.points.contains(name);
        self.point.is_none_or(|point| saw_it(&stats.points()[point].point().name))
            && self.finding.as_ref().is_none_or(|only| only.id == finding.id)
            && self.picks_finding(finding)
    }

    /// The pairs of the finding that have a picked host at either end. `None` for all.
    pub fn pairs(&self, during: &During) -> Option<PairFilter> {
        let hosts = self.names_hosts().then(|| during.hosts(|host, time_ns| self.picks(host, time_ns)));
        let frames = self.finding.as_ref().map(|it| it.frames());
        (hosts.is_some() || frames.is_some()).then(|| {
            PairFilter::new(move |pair| {
                hosts.as_ref().is_none_or(|hosts| hosts.contains(&pair.src) || hosts.contains(&pair.dst))
                    && frames.as_ref().is_none_or(|frames| frames.holds_pair(pair))
            })
        })
    }
}

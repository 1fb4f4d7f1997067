//! The parameters that routes share: when, at which point, and whose traffic.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::http::StatusCode;
use rocetap_control::HostFilter;
use rocetap_findings::Finding;
use rocetap_history::Membership;
use rocetap_stats::{PairFilter, Snapshot};
use rocetap_track::Endpoint;

use super::Shared;
use super::error::ApiError;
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
    filters: Vec<HostFilter>,
    /// As it was recorded, and as the names file has it now.
    job: Option<(Membership, Option<HostFilter>)>,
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
        let (latest, names) = (shared.stats.latest(), shared.names());
        let finding = self.finding.map(|id| {
            shared.history.findings.update(&latest.findings.list);
            let unknown =
                || ApiError::new(StatusCode::NOT_FOUND, "no such finding: take an id from /api/v1/findings");
            shared.history.findings.get(id).ok_or_else(unknown)
        });
        let job = self.job.map(|job| match (shared.history.membership(job)?, HostFilter::job(job, &names)) {
            (recorded, Err(unknown)) if recorded.is_empty() => Err(ApiError::bad_request(unknown)),
            (recorded, now) => Ok((recorded, now.ok())),
        });
        let host = self
            .host
            .map(|host| HostFilter::host(host, &names).map_err(ApiError::bad_request))
            .transpose()?;
        let finding = finding.transpose()?;
        Ok(Scope {
            period: match (Period::parse("", self.since, self.until)?, &finding) {
                (Period::Default, Some(finding)) => Period::around(finding),
                (period, _) => period,
            },
            point: self.point.map(|name| point_named(&latest.stats, name)).transpose()?,
            filters: host
                .into_iter()
                .chain(self.search.map(|text| HostFilter::search(text, &names)))
                .collect(),
            job: job.transpose()?,
            finding,
        })
    }
}

impl Scope {
    pub fn whole(period: Period) -> Self {
        Self { period, point: None, filters: Vec::new(), job: None, finding: None }
    }

    /// Whether `host`, `job` or `search` is given.
    pub fn names_hosts(&self) -> bool {
        !self.filters.is_empty() || self.job.is_some()
    }

    /// By those three.
    pub fn picks(&self, host: Endpoint, time_ns: &Range<u64>) -> bool {
        let is_in = |(recorded, now): &(Membership, Option<HostFilter>)| {
            recorded.during(host, time_ns).unwrap_or_else(|| now.as_ref().is_some_and(|now| now.picks(host)))
        };
        self.filters.iter().all(|filter| filter.picks(host)) && self.job.as_ref().is_none_or(is_in)
    }

    pub fn picks_finding(&self, finding: &Finding) -> bool {
        let time_ns = finding.start_ns..finding.end_ns.saturating_add(1);
        !self.names_hosts() || finding.addresses().any(|host| self.picks(host, &time_ns))
    }

    /// By `point` and `finding` as well.
    pub fn asks_for(&self, finding: &Finding, stats: &Snapshot) -> bool {
        self.point.is_none_or(|point| stats.points()[point].point().name == finding.point)
            && self.finding.as_ref().is_none_or(|only| only.id == finding.id)
            && self.picks_finding(finding)
    }

    /// The pairs of the finding that have a picked host at either end. `None` for all.
    pub fn pairs(&self, during: &During) -> Option<PairFilter> {
        let points = during.snapshot.stats.points().iter().zip(&during.times_ns);
        let picked =
            points.flat_map(|(point, time_ns)| point.addresses().filter(|&host| self.picks(host, time_ns)));
        let (hosts, frames) = (
            self.names_hosts().then(|| HashSet::<_>::from_iter(picked)),
            self.finding.as_ref().map(|it| it.frames()),
        );
        (hosts.is_some() || frames.is_some()).then(|| {
            PairFilter::new(move |pair| {
                hosts.as_ref().is_none_or(|hosts| hosts.contains(&pair.src) || hosts.contains(&pair.dst))
                    && frames.as_ref().is_none_or(|frames| frames.holds_pair(pair))
            })
        })
    }
}

//! The hosts that a parameter names. A job's are those that it had at the time.

use std::ops::Range;

use rocetap_control::{Group, HostFilter};
use rocetap_history::Membership;
use rocetap_track::Endpoint;

use super::Shared;
use super::error::ApiError;

pub(super) struct Hosts {
    /// As the names file has them. Absent for a job that has ended.
    pub now: Option<HostFilter>,
    /// It knows of no host unless they are a job.
    recorded: Membership,
}

impl Hosts {
    /// An address, a prefix or any name.
    pub fn named(text: &str, shared: &Shared) -> Result<Self, ApiError> {
        let now = HostFilter::host(text, &shared.names());
        let job = match (&now, Group::split(text)) {
            (Ok(filter), _) => filter.job_name(),
            (_, Some((kind, name))) => Some(name).filter(|_| kind == Group::Job),
            (_, None) => Some(text),
        };
        Self::new(job.map(str::to_owned).as_deref(), now, shared)
    }

    pub fn job(name: &str, shared: &Shared) -> Result<Self, ApiError> {
        Self::new(Some(name), HostFilter::job(name, &shared.names()), shared)
    }

    pub fn search(text: &str, shared: &Shared) -> Result<Self, ApiError> {
        let now = HostFilter::search(text, &shared.names());
        Self::new(now.job_name(), Ok(now.clone()), shared)
    }

    fn new(job: Option<&str>, now: Result<HostFilter, String>, shared: &Shared) -> Result<Self, ApiError> {
        let recorded = job.map(|job| shared.history.jobs().map(|jobs| jobs.membership(job)));
        match (now, recorded.transpose()?.unwrap_or_default()) {
            (Err(unknown), recorded) if recorded.is_empty() => Err(ApiError::bad_request(unknown)),
            (now, recorded) => Ok(Self { now: now.ok(), recorded }),
        }
    }

    pub fn picks(&self, host: Endpoint, time_ns: &Range<u64>) -> bool {
        self.recorded
            .during(host, time_ns)
            .unwrap_or_else(|| self.now.as_ref().is_some_and(|now| now.picks(host)))
    }
}

/// For a parameter that takes one end of one pair.
pub(super) fn one_address(text: &str, shared: &Shared) -> Result<Endpoint, ApiError> {
    let names = shared.names();
    match &names.spans().of(&HostFilter::host(text, &names).map_err(ApiError::bad_request)?)[..] {
        [only] if only.start() == only.end() => Ok((*only.start()).into()),
        _ => Err(ApiError::bad_request(format!(
            "{text:?} is several addresses: name one NIC or address, or give it as host"
        ))),
    }
}

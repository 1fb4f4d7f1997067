//! The hosts that a parameter names. A job's are those that it had at the time.

use std::ops::Range;
use std::sync::Arc;

use rocetap_control::{Group, HostFilter, Names};
use rocetap_findings::Finding;
use rocetap_history::Membership;
use rocetap_track::Endpoint;

use super::Shared;
use super::error::ApiError;
use crate::report::names_then;

/// Reads a parameter by some names.
type Reading = fn(&str, &Arc<Names>) -> Result<HostFilter, String>;

pub(super) struct Hosts {
    /// As the names file has them. Absent for a name that it no longer has.
    pub now: Option<HostFilter>,
    /// It knows of no host unless they are a job.
    recorded: Membership,
    text: String,
    read: Reading,
}

impl Hosts {
    /// An address, a prefix or any name.
    pub fn named(text: &str, shared: &Shared) -> Result<Self, ApiError> {
        Self::new(text, HostFilter::host, shared)
    }

    pub fn job(name: &str, shared: &Shared) -> Result<Self, ApiError> {
        Self::new(name, HostFilter::job, shared)
    }

    pub fn search(text: &str, shared: &Shared) -> Result<Self, ApiError> {
        Self::new(text, |text, names| Ok(HostFilter::search(text, names)), shared)
    }

    fn new(text: &str, read: Reading, shared: &Shared) -> Result<Self, ApiError> {
        let now = read(text, &shared.names());
        let job = match (&now, Group::split(text)) {
            (Ok(filter), _) => filter.job_name(),
            (_, Some((Group::Job, name))) => Some(name),
            _ => Some(text),
        };
        let recorded = job.map(|job| shared.history.jobs().membership(job)).unwrap_or_default();
        let hosts = Self { now: now.clone().ok(), recorded, text: text.to_owned(), read };
        let is_in_a_finding = || !shared.history.findings.find(|it| hosts.then(it).is_some(), 1).0.is_empty();
        match now {
            Err(unknown) if hosts.recorded.is_empty() && !is_in_a_finding() => {
                Err(ApiError::bad_request(unknown))
            }
            _ => Ok(hosts),
        }
    }

    fn then(&self, finding: &Finding) -> Option<HostFilter> {
        (self.read)(&self.text, &Arc::new(names_then(finding))).ok()
    }

    /// Picks a finding's hosts by the names of its time too.
    pub fn of_finding(&self, finding: &Finding) -> impl Fn(Endpoint) -> bool {
        let (then, time_ns) = (self.then(finding), finding.start_ns..finding.end_ns.saturating_add(1));
        move |host| self.picks(host, &time_ns) || then.as_ref().is_some_and(|then| then.picks(host))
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

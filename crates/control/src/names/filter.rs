//! Hosts as a user asks for them. Letter case never matters.

use std::sync::Arc;

use ipnet::IpNet;
use rocetap_wire::Endpoint;

use super::{Column, Name, Names};
use crate::Prefix;

#[derive(Clone)]
enum Test {
    Within(IpNet),
    /// These are in lower case.
    Host(String),
    Job(String),
    Part(String),
}

#[derive(Clone)]
pub struct HostFilter(Test, Arc<Names>);

impl HostFilter {
    /// A host's name, an address or a prefix.
    pub fn host(text: &str, names: &Arc<Names>) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        match text.parse::<Prefix>() {
            Ok(Prefix(net)) => Ok(Self(Test::Within(net), names.clone())),
            Err(_) if names.has(Column::Host, &name) => Ok(Self(Test::Host(name), names.clone())),
            Err(_) => {
                Err(format!("{text:?} is no address, prefix such as 10.0.0.0/24, or host in the names file"))
            }
        }
    }

    pub fn job(text: &str, names: &Arc<Names>) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        match names.has(Column::Job, &name) {
            true => Ok(Self(Test::Job(name), names.clone())),
            false => Err(format!("there is no job {text:?} in the names file")),
        }
    }

    /// A prefix, or any part of an address or of the name of a host, a rack or a job. A whole address is that alone.
    pub fn search(text: &str, names: &Arc<Names>) -> Self {
        let test = text
            .parse()
            .map_or_else(|_| Test::Part(text.trim().to_lowercase()), |Prefix(net)| Test::Within(net));
        Self(test, names.clone())
    }

    pub fn picks(&self, address: Endpoint) -> bool {
        let name = || self.1.get(address).unwrap_or_default();
        match &self.0 {
            Test::Within(net) => net.contains(&address.ip()),
            Test::Host(wanted) => name().host.is_some_and(|host| host.to_lowercase() == *wanted),
            Test::Job(wanted) => name().job.is_some_and(|job| job.to_lowercase() == *wanted),
            Test::Part(part) => {
                let (Name { host, rack, job, .. }, address) = (name(), address.to_string());
                [host, rack, job, Some(&address)]
                    .into_iter()
                    .flatten()
                    .any(|text| text.to_lowercase().contains(part))
            }
        }
    }
}

impl Names {
    fn has(&self, column: Column, name: &str) -> bool {
        self.by_prefix
            .values()
            .filter_map(|fields| fields[column as usize].as_deref())
            .any(|known| known.to_lowercase() == name)
    }
}

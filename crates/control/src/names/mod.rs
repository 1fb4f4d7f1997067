//! The operator's names for addresses: host, rack and job.

mod file;
mod filter;
mod table;

use std::collections::{BTreeSet, HashMap};

use ipnet::IpNet;
use rocetap_wire::Endpoint;
use serde::Serialize;

pub use self::filter::HostFilter;
use crate::printable;

/// Host, rack and job, in that order.
type Fields = [Option<Box<str>>; 3];

/// The default names nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    by_prefix: HashMap<IpNet, Fields>,
    prefix_lens: BTreeSet<u8>,
}

/// What one address is called. No part holds a control character.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Name<'a> {
    pub host: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub job: Option<&'a str>,
}

impl Names {
    /// Names that the program itself made up: each address's host, rack and job.
    pub fn made_up(hosts: impl IntoIterator<Item = (Endpoint, [Option<String>; 3])>) -> Self {
        let entry = |(host, parts): (Endpoint, [Option<String>; 3])| {
            (host.ip().into(), parts.map(|part| part.map(|name| printable(&name).into())))
        };
        let by_prefix: HashMap<IpNet, Fields> = hosts.into_iter().map(entry).collect();
        Self { prefix_lens: by_prefix.keys().map(IpNet::prefix_len).collect(), by_prefix }
    }

    /// Each part comes from the longest prefix that gives it, so a subnet can name the rack of its hosts.
    pub fn get(&self, host: Endpoint) -> Option<Name<'_>> {
        let address = host.ip();
        let mut found = [None; 3];
        let prefixes = self.prefix_lens.iter().rev().filter_map(|&len| IpNet::new(address, len).ok());
        for fields in prefixes.filter_map(|prefix| self.by_prefix.get(&prefix.trunc())) {
            for (part, field) in found.iter_mut().zip(fields) {
                *part = part.or(field.as_deref());
            }
        }
        let [host, rack, job] = found;
        found.iter().any(Option::is_some).then_some(Name { host, rack, job })
    }

    pub fn is_empty(&self) -> bool {
        self.by_prefix.is_empty()
    }
}

//! The operator's names for addresses: host, rack and job.

mod file;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;
use rocetap_stats::{Finding, Report};
use serde::Serialize;

pub use file::NamesError;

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
    /// Names hosts that the program itself made up.
    pub fn from_hosts(hosts: impl IntoIterator<Item = (IpAddr, String)>) -> Self {
        let entry =
            |(address, host): (IpAddr, String)| (address.into(), [Some(printable(&host).into()), None, None]);
        let by_prefix: HashMap<IpNet, Fields> = hosts.into_iter().map(entry).collect();
        Self { prefix_lens: by_prefix.keys().map(IpNet::prefix_len).collect(), by_prefix }
    }

    /// Each part comes from the longest prefix that gives it, so a subnet can name the rack of its hosts.
    pub fn get(&self, address: IpAddr) -> Option<Name<'_>> {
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

    /// The report for JSON. With a names file, its key `names` gives the name of each address in it.
    pub fn annotate<'a>(&'a self, report: &'a Report) -> impl Serialize + 'a {
        #[derive(Serialize)]
        struct Annotated<'a> {
            #[serde(flatten)]
            report: &'a Report,
            #[serde(skip_serializing_if = "Option::is_none")]
            names: Option<BTreeMap<IpAddr, Name<'a>>>,
        }

        let pairs = report.points.iter().flat_map(|point| &point.pairs).flat_map(|pair| [pair.src, pair.dst]);
        let ios = report.points.iter().flat_map(|point| &point.io).flat_map(|io| [io.host, io.target]);
        let findings = report.findings.iter().flat_map(Finding::addresses);
        let named =
            pairs.chain(ios).chain(findings).filter_map(|address| Some((address, self.get(address)?)));
        Annotated { report, names: (!self.is_empty()).then(|| named.collect()) }
    }

    pub fn is_empty(&self) -> bool {
        self.by_prefix.is_empty()
    }
}

/// Text that cannot move a terminal's cursor, break a line or reverse what follows it.
pub(crate) fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        _ if c.is_whitespace() => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

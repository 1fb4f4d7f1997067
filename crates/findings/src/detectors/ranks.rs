//! The hosts of a job that a finding names.

use std::collections::BTreeSet;

use rocetap_track::Endpoint;

use crate::detector::{Culprit, Description};
use crate::nccl::Graph;
use crate::place::{Part, PartKind, Place};

/// More are only counted.
pub(super) const MAX_PARTS: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Suspects {
    pub addresses: BTreeSet<Endpoint>,
    /// Their parts, and their job.
    pub place: Place,
    /// Where there is one host, and one rank that sends from it.
    rank: Option<u32>,
    pub hosts: usize,
    pub others: usize,
}

pub(super) fn parts(graph: &Graph, hosts: impl Iterator<Item = usize>) -> Vec<Part> {
    let part = |host: usize| {
        let (server, addresses) = (&graph.hosts[host].server, &graph.hosts[host].addresses);
        let (first, nics) = (*addresses.first()?, addresses.len());
        let (kind, address) = if nics > 1 { (PartKind::Server, None) } else { (PartKind::Nic, Some(first)) };
        Some(Part {
            kind,
            name: server.clone().unwrap_or(first.to_string()),
            address,
            affected_nics: nics,
            nics,
        })
    };
    hosts.take(MAX_PARTS).filter_map(part).collect()
}

impl Suspects {
    pub fn named(graph: &Graph, hosts: impl Iterator<Item = usize> + Clone) -> Self {
        let named = Vec::from_iter(hosts.clone().map(|host| &graph.hosts[host]));
        let rank = match named[..] {
            [only] if only.ranks.len() == 1 && only.addresses.len() == 1 => only.ranks.first().copied(),
            _ => None,
        };
        Self {
            addresses: named.iter().flat_map(|host| &host.addresses).copied().collect(),
            place: Place {
                parts: parts(graph, hosts),
                job: graph.name.clone(),
                is_in_host: true,
                ..Place::default()
            },
            rank,
            hosts: named.len(),
            others: graph.hosts.len() - named.len(),
        }
    }

    /// The subject of a sentence. A tag gives the rank that sends, and other ranks may share its host.
    pub fn in_words(&self) -> String {
        match (self.rank, self.hosts) {
            (Some(rank), _) => format!("The host of rank {rank}"),
            (None, 1) => "This host".to_owned(),
            (None, hosts) => format!("A group of {hosts} hosts or NICs"),
        }
    }

    pub fn blamed_in(&self, mut description: Description) -> Description {
        description.numbers.extend(self.rank.map(|rank| ("rank", rank.into())));
        description.culprit = Some(Culprit::Senders(self.addresses.iter().copied().collect()));
        Description { place: Some(self.place.clone()), ..description }
    }
}

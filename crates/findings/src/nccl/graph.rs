//! Sorts the connections of all points into jobs: who sends to whom.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_control::Names;
use rocetap_stats::SECOND_NS;
use rocetap_track::{Endpoint, HostPair, NcclKey, Vni};

use super::ledger::{Connection, Ledger, keys_of};

/// A link that has been idle this long while another of its hosts' went on is left from set-up, or from an earlier job.
const DORMANT_NS: u64 = 60 * SECOND_NS;

/// A server where the names file groups NICs, and else one NIC. Hops inside it are out of view.
#[derive(Default)]
pub(crate) struct Host {
    pub server: Option<String>,
    pub addresses: BTreeSet<Endpoint>,
    /// Those that send to other hosts.
    pub ranks: BTreeSet<u32>,
}

/// What one NIC sends to another, as the point with most of it has it. Hosts are places in [`Graph::hosts`].
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub hosts: HostPair,
    pub sender: usize,
    pub receiver: usize,
    pub point: usize,
    pub bytes: u64,
}

#[derive(Default)]
pub(crate) struct Graph {
    pub name: Option<String>,
    pub hosts: Vec<Host>,
    pub edges: Vec<Edge>,
    /// Whether the names file, or else the ranks, show that all of its hosts are here.
    pub has_all_hosts: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Identity<'a> {
    /// Jobs can share a server, each with some of its NICs.
    Server(&'a str, Option<&'a str>),
    Nic(Endpoint),
    Job(&'a str),
}

/// Disjoint sets of hosts and job names.
#[derive(Default)]
struct Sets<'a> {
    places: BTreeMap<(Vni, Identity<'a>), usize>,
    parents: Vec<usize>,
}

impl<'a> Sets<'a> {
    fn place(&mut self, vni: Vni, identity: Identity<'a>) -> usize {
        *self.places.entry((vni, identity)).or_insert_with(|| {
            self.parents.push(self.parents.len());
            self.parents.len() - 1
        })
    }

    fn root(&mut self, mut place: usize) -> usize {
        while self.parents[place] != place {
            self.parents[place] = self.parents[self.parents[place]];
            place = self.parents[place];
        }
        place
    }

    fn join(&mut self, one: usize, other: usize) {
        let [one, other] = [one, other].map(|place| self.root(place));
        self.parents[one.max(other)] = one.min(other);
    }
}

fn identity(names: &Names, address: Endpoint) -> Identity<'_> {
    let name = names.get(address).unwrap_or_default();
    name.host.map_or(Identity::Nic(address), |host| Identity::Server(host, name.job))
}

/// The links that are in use. Their ends are places in `sets`.
fn edges<'a>(ledgers: &[Ledger], names: &'a Names, sets: &mut Sets<'a>) -> Vec<Edge> {
    let (mut best, mut known) = (BTreeMap::<HostPair, Edge>::new(), BTreeMap::new());
    for (point, ledger) in ledgers.iter().enumerate() {
        let (mut seen, mut latest_ns) = (Vec::new(), BTreeMap::<usize, u64>::new());
        for &hosts in ledger.links.keys() {
            let [sender, receiver] = [hosts.src, hosts.dst].map(|address| {
                *known
                    .entry((hosts.vni, address))
                    .or_insert_with(|| sets.place(hosts.vni, identity(names, address)))
            });
            let connections = || ledger.connections.range(keys_of(hosts)).map(|(_, it)| it);
            let active_ns = connections().map(Connection::active_ns).max().unwrap_or(0);
            let bytes = connections().fold(0, |bytes: u64, it| bytes.saturating_add(it.sums.bytes));
            for host in [sender, receiver] {
                latest_ns.entry(host).and_modify(|ns| *ns = active_ns.max(*ns)).or_insert(active_ns);
            }
            seen.push((Edge { hosts, sender, receiver, point, bytes }, active_ns));
        }
        for (edge, active_ns) in seen {
            let is_dormant = latest_ns[&edge.sender].max(latest_ns[&edge.receiver]) - active_ns > DORMANT_NS;
            // Points that see the same link differ by a few packets.
            let is_best = best.get(&edge.hosts).is_none_or(|other| edge.bytes / 10 * 9 > other.bytes);
            if is_best && !is_dormant && edge.sender != edge.receiver {
                best.insert(edge.hosts, edge);
            }
        }
    }
    best.into_values().collect()
}

/// Hosts are of one job if they talk to each other, or if the names file says so.
pub(super) fn graphs(ledgers: &[Ledger], names: &Names) -> Vec<Graph> {
    let mut sets = Sets::default();
    let edges = edges(ledgers, names, &mut sets);
    for edge in &edges {
        sets.join(edge.sender, edge.receiver);
        if let Some(job) = names.get(edge.hosts.src).and_then(|name| name.job) {
            let job = sets.place(edge.hosts.vni, Identity::Job(job));
            sets.join(edge.sender, job);
        }
    }
    let (mut graphs, mut places) = (BTreeMap::<usize, Graph>::new(), BTreeMap::new());
    for edge in edges {
        let graph = graphs.entry(sets.root(edge.sender)).or_default();
        let ends = [(edge.sender, edge.hosts.src), (edge.receiver, edge.hosts.dst)];
        let [sender, receiver] = ends.map(|(host, address)| {
            let place = *places.entry(host).or_insert_with(|| {
                let server = names.get(address).and_then(|name| name.host).map(str::to_owned);
                graph.hosts.push(Host { server, ..Host::default() });
                graph.hosts.len() - 1
            });
            graph.hosts[place].addresses.insert(address);
            place
        });
        let edge = Edge { sender, receiver, ..edge };
        graph.hosts[sender].ranks.extend(edge.connections(ledgers).filter_map(|(_, it)| it.standing.rank));
        graph.edges.push(edge);
    }
    let roster = Roster::of(names);
    graphs.into_values().map(|graph| graph.checked(names, &roster)).collect()
}

/// What the names file says there is.
#[derive(Default)]
struct Roster<'a> {
    nics: BTreeMap<Identity<'a>, usize>,
    jobs: BTreeMap<&'a str, BTreeSet<Identity<'a>>>,
}

impl<'a> Roster<'a> {
    fn of(names: &'a Names) -> Self {
        let mut roster = Self::default();
        for (prefix, name) in
            names.rows().filter(|(prefix, _)| prefix.prefix_len() == prefix.max_prefix_len())
        {
            let host = identity(names, prefix.addr().into());
            *roster.nics.entry(host).or_default() += 1;
            name.job.into_iter().for_each(|job| _ = roster.jobs.entry(job).or_default().insert(host));
        }
        roster
    }
}

impl Edge {
    pub fn connections<'l>(
        &self,
        ledgers: &'l [Ledger],
    ) -> impl Iterator<Item = (&'l NcclKey, &'l Connection)> + use<'l> {
        ledgers[self.point].connections.range(keys_of(self.hosts))
    }
}

impl Graph {
    fn checked(mut self, names: &Names, roster: &Roster) -> Self {
        let addresses = Vec::from_iter(self.hosts.iter().filter_map(|host| host.addresses.first().copied()));
        let jobs = BTreeSet::from_iter(addresses.iter().map(|&address| names.get(address)?.job));
        let job = jobs.first().copied().flatten().filter(|_| jobs.len() == 1);
        let room: usize =
            addresses.iter().map(|&it| roster.nics.get(&identity(names, it)).unwrap_or(&1)).sum();
        let has_room_for = |host: &Host| host.ranks.last().is_some_and(|&rank| (rank as usize) < room);
        self.has_all_hosts = match job.and_then(|job| roster.jobs.get(job)) {
            Some(listed) => listed.len() <= self.hosts.len(),
            None => self.hosts.iter().all(has_room_for),
        };
        Self { name: job.map(str::to_owned), ..self }
    }

    /// The point that sees most of it, whose clock times it.
    pub fn main_point(&self, ledgers: &[Ledger]) -> usize {
        let seen = |point: &usize| {
            self.edges.iter().filter(|edge| ledgers[*point].links.contains_key(&edge.hosts)).count()
        };
        (0..ledgers.len()).rev().max_by_key(seen).unwrap_or(0)
    }
}

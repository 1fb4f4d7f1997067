//! A job as readers see it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rocetap_track::{Endpoint, Spell};
use serde::Serialize;

use super::ReceiverWaits;
use super::legs::Stretch;
use super::rhythm::RECENT_STEPS;
use super::rounds::{Round, median};
use super::study::{Pattern, Study, Timing};

const MAX_CONNECTIONS: usize = 4096;
const SHOWN_STEPS: usize = 4;
/// A shorter collective is mostly what a tap cannot time: its first and last hop, and waits inside a server.
const SHORTEST_TIMED_NS: u64 = 2 * Spell::BREAK_NS;

/// The hosts that NCCL's connections, or the names file, tie together.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Job {
    pub name: Option<String>,
    /// The one that sees most of it, whose clock gives its times.
    pub point: String,
    pub pattern: Pattern,
    pub is_whole: bool,
    /// Its latest clear-to-send or transfer.
    pub end_ns: u64,
    /// Those that the next figures are taken over.
    pub steps: usize,
    pub step_ns: Option<u64>,
    pub communicating_share: Option<f64>,
    pub waiting_share: Option<f64>,
    pub bus_bandwidth_bps: Option<u64>,
    /// Whether the hosts stand in the order of its ring.
    pub is_in_order: bool,
    pub hosts: Vec<JobHost>,
    /// Those that are waiting, and then those that have waited longest.
    pub connections: Vec<JobConnection>,
    pub connections_omitted: usize,
    /// Those of the latest steps, by their start.
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobHost {
    pub server: Option<String>,
    pub addresses: Vec<Endpoint>,
    pub ranks: Vec<u32>,
    /// In a step, or in a collective if there are no steps.
    pub lateness_ns: Option<u64>,
    /// In a tree: places in [`Job::hosts`].
    pub parents: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobConnection {
    pub src: Endpoint,
    pub dst: Endpoint,
    pub qpn: u32,
    pub rank: Option<u32>,
    pub transfers: u64,
    pub bytes: u64,
    pub sender_wait_ns: u64,
    pub receiver_wait_ns: u64,
    pub transfer_ns: u64,
    pub longest_wait_ns: u64,
    pub open: u8,
    /// How long those have had no data.
    pub open_ns: Option<u64>,
}

/// Hosts are places in [`Job::hosts`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Wait {
    pub sender: usize,
    pub receiver: usize,
    pub start_ns: u64,
    /// When the data began. Absent while the wait goes on.
    pub data_ns: Option<u64>,
    pub end_ns: u64,
    pub longest_wait_ns: u64,
}

impl Job {
    pub const MAX_WAITS: usize = 4096;

    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        self.hosts.iter().flat_map(|host| host.addresses.iter().copied())
    }

    /// `rename` is given each of the user's words, with the heading of its column, or `point`.
    pub fn rename(&mut self, mut rename: impl FnMut(&'static str, &str) -> String) {
        self.point = rename("point", &self.point);
        self.name.iter_mut().for_each(|name| *name = rename("job", name));
        self.hosts.iter_mut().flat_map(|host| &mut host.server).for_each(|name| *name = rename("host", name));
    }

    pub(super) fn of(study: &Study, point: &str, receiver_waits: &ReceiverWaits) -> Self {
        let (main, order) = (study.main(), order(study));
        let places = BTreeMap::from_iter(order.iter().enumerate().map(|(place, &host)| (host, place)));
        let steps =
            Vec::from_iter(main.rhythm.iter().flat_map(|it| it.steps.iter().rev().take(RECENT_STEPS)));
        let figure = |of_step: &dyn Fn(&[Round]) -> Option<u64>| {
            median(steps.iter().filter_map(|&&step| of_step(main.rounds_of(step))))
                .filter(|_| main.is_collective)
        };
        let step_ns = main.rhythm.as_ref().map(|rhythm| rhythm.step_ns);
        let share = |ns: Option<u64>| Some((ns? as f64 / step_ns? as f64).min(1.0));
        let has_all_edges = study.is_whole_in(main);
        let (lateness_ns, parents) = (lateness_ns(study), study.parents());
        let host = |&host: &usize| JobHost {
            server: study.graph.hosts[host].server.clone(),
            addresses: study.graph.hosts[host].addresses.iter().copied().collect(),
            ranks: study.graph.hosts[host].ranks.iter().copied().collect(),
            lateness_ns: lateness_ns.get(&host).copied(),
            parents: parents.range((host, 0)..(host + 1, 0)).map(|(_, parent)| places[parent]).collect(),
        };
        let mut connections = connections(study, receiver_waits);
        let connections_omitted = connections.drain(connections.len().min(MAX_CONNECTIONS)..).count();
        Self {
            name: study.graph.name.clone(),
            point: point.to_owned(),
            pattern: study.pattern,
            is_whole: study.is_whole,
            end_ns: main.active_ns,
            steps: steps.len(),
            step_ns,
            communicating_share: share(
                figure(&|rounds| {
                    Some(waiting_ns(rounds) + rounds.iter().map(|it| it.together().length_ns()).sum::<u64>())
                })
                .filter(|_| has_all_edges),
            ),
            waiting_share: share(figure(&|rounds| Some(waiting_ns(rounds))).filter(|_| has_all_edges)),
            bus_bandwidth_bps: bus_bandwidth_bps(study)
                .filter(|_| has_all_edges && study.pattern == Pattern::Ring),
            is_in_order: study.shape.only_ring().is_some()
                || study.pattern == Pattern::Ring && order.len() == 2,
            hosts: order.iter().map(host).collect(),
            connections,
            connections_omitted,
            waits: waits(study, &places),
        }
    }
}

/// That of the ring, from its lowest rank if it is closed; or else that of the ranks.
fn order(study: &Study) -> Vec<usize> {
    let lowest_rank =
        |host: &usize| (study.graph.hosts[*host].ranks.first().copied().unwrap_or(u32::MAX), *host);
    let Some((mut ring, is_closed)) = study.shape.only_ring().cloned() else {
        let mut hosts = Vec::from_iter(0..study.graph.hosts.len());
        hosts.sort_by_key(lowest_rank);
        return hosts;
    };
    let first = (0..ring.len()).min_by_key(|&place| lowest_rank(&ring[place])).filter(|_| is_closed);
    ring.rotate_left(first.unwrap_or(0));
    ring
}

/// From the mean host's arrival to the last one's.
fn waiting_ns(rounds: &[Round]) -> u64 {
    let mean = |round: &Round| {
        let waits = round.attendance.values().map(|own| u128::from(round.last_arrival_ns - own.arrival_ns));
        (waits.sum::<u128>() / round.attendance.len().max(1) as u128) as u64
    };
    rounds.iter().map(mean).sum()
}

/// The rounds that a job's figures are taken over, and into how many steps or collectives they fall.
fn recent<'t, 'a>(timing: &'t Timing<'a>) -> Vec<&'t [Round<'a>]> {
    match &timing.rhythm {
        Some(rhythm) => {
            rhythm.steps.iter().rev().take(RECENT_STEPS).map(|&step| timing.rounds_of(step)).collect()
        }
        None => timing.rounds.rchunks(1).take(RECENT_STEPS).collect(),
    }
}

/// On n ranks a link carries 2(n - 1)/n of an all-reduce's bytes, which is just nccl-tests' factor. So it is the rate
/// of one link, summed over the channels.
fn bus_bandwidth_bps(study: &Study) -> Option<u64> {
    let rate = |rounds: &[Round]| {
        let bytes: f64 = rounds.iter().map(|round| round.bytes as f64).sum();
        let ns = Some(rounds.iter().map(|round| round.flowing_ns(round.together())).sum::<u64>())
            .filter(|&ns| ns >= SHORTEST_TIMED_NS && rounds.iter().all(|it| it.is_collective))?;
        Some((8e9 * bytes / study.graph.hosts.len() as f64 / ns as f64) as u64)
    };
    median(recent(study.main()).into_iter().filter_map(rate))
}

/// How long after the median host each arrives: the mean, by the first point that sees it receive.
fn lateness_ns(study: &Study) -> BTreeMap<usize, u64> {
    let mut all = BTreeMap::new();
    for timing in
        study.timings.iter().rev().filter(|timing| timing.is_collective && timing.view.receivers > 1)
    {
        let is_whole = study.is_whole_in(timing);
        let (steps, mut sums) = (recent(timing), BTreeMap::<usize, u64>::new());
        for round in steps.iter().copied().flatten().filter(|round| round.is_collective) {
            let arrivals = || round.attendance.iter().map(|(&host, own)| (host, own.time_ns(is_whole)));
            let usual_ns = median(arrivals().map(|(_, ns)| ns)).unwrap_or(0);
            arrivals().for_each(|(host, ns)| *sums.entry(host).or_default() += ns.saturating_sub(usual_ns));
        }
        all.extend(sums.into_iter().map(|(host, ns)| (host, ns / steps.len() as u64)));
    }
    all
}

fn connections(study: &Study, receiver_waits: &ReceiverWaits) -> Vec<JobConnection> {
    let mut all = Vec::from_iter(study.connections().map(|(edge, connection)| {
        let key = edge.key_of(connection);
        let (sums, standing) = (connection.sums, connection.standing);
        let open = if connection.is_followed() { standing.open } else { 0 };
        JobConnection {
            src: key.hosts.src,
            dst: key.hosts.dst,
            qpn: key.qpn.get(),
            rank: standing.rank,
            transfers: sums.transfers,
            bytes: sums.bytes,
            sender_wait_ns: sums.sender_wait_ns,
            receiver_wait_ns: sums.receiver_wait_ns
                + receiver_waits.get(&(edge.point, key)).map_or(0, |it| it.1),
            transfer_ns: sums.transfer_ns,
            longest_wait_ns: sums.longest_wait_ns,
            open,
            open_ns: (open > 0).then(|| standing.time_ns.saturating_sub(standing.waiting_since_ns)),
        }
    }));
    all.sort_by_key(|it| Reverse((it.open_ns, it.sender_wait_ns)));
    all
}

fn waits(study: &Study, places: &BTreeMap<usize, usize>) -> Vec<Wait> {
    let main = study.main();
    let first_step = main.rhythm.as_ref().and_then(|it| it.steps.iter().rev().take(SHOWN_STEPS).next_back());
    let ended = main
        .view
        .stretches
        .iter()
        .flat_map(Stretch::legs)
        .filter(|leg| leg.spell.end_ns > first_step.map_or(0, |step| step.start_ns));
    let mut ended = Vec::from_iter(ended);
    if ended.len() > Job::MAX_WAITS {
        ended.select_nth_unstable_by_key(Job::MAX_WAITS, |leg| Reverse(leg.spell.end_ns));
    }
    let ended = ended.into_iter().take(Job::MAX_WAITS).map(|leg| Wait {
        sender: places[&leg.sender],
        receiver: places[&leg.receiver],
        start_ns: leg.spell.start_ns,
        data_ns: Some(leg.spell.data_ns),
        end_ns: leg.spell.end_ns,
        longest_wait_ns: leg.spell.longest_wait_ns,
    });
    let open = study
        .connections()
        .filter(|(edge, it)| edge.point == main.view.point && it.is_followed() && it.standing.open > 0);
    let open = open.map(|(edge, connection)| Wait {
        sender: places[&edge.sender],
        receiver: places[&edge.receiver],
        start_ns: connection.standing.waiting_since_ns,
        data_ns: None,
        end_ns: connection.standing.time_ns.max(connection.standing.waiting_since_ns),
        longest_wait_ns: connection.standing.time_ns.saturating_sub(connection.standing.waiting_since_ns),
    });
    let mut all = Vec::from_iter(ended.chain(open));
    all.sort_by_key(|wait| wait.end_ns);
    all.drain(..all.len().saturating_sub(Job::MAX_WAITS));
    all.sort_by_key(|wait| wait.start_ns);
    all
}

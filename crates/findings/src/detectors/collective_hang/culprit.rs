//! Who holds up a job that stands still. Most hosts that others wait for are waiting themselves.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_track::{Delivery, Endpoint};

use crate::nccl::{Connection, Edge, Study};

pub(super) enum Verdict {
    /// It leaves others' clear-to-sends unanswered, and waits for nothing itself.
    Stopped { hosts: BTreeSet<usize>, has_entered: bool },
    /// Requests to this NIC of a host are retried in vain.
    Unreachable(usize, Endpoint),
    /// The chain of waiting ends at these, as far as it is in view.
    WaitingOn(BTreeSet<usize>),
}

/// What the NIC of a host that has stopped does with requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Nic {
    /// It has acknowledged one since the host stopped.
    Answers,
    Answered,
    Unknown,
}

/// The connections that a job had in use when it stopped.
pub(super) struct Standstill<'s> {
    pub study: &'s Study<'s>,
    pub connections: Vec<(&'s Edge, &'s Connection)>,
}

/// The key with the least value, unless another has it too.
fn least<K: Copy>(values: impl IntoIterator<Item = (K, u64)>) -> Option<K> {
    let mut values = Vec::from_iter(values);
    values.sort_by_key(|&(_, value)| value);
    values.first().filter(|first| values.get(1).is_none_or(|next| next.1 > first.1)).map(|first| first.0)
}

impl<'s> Standstill<'s> {
    /// Those with a clear-to-send that no data has answered, seen or missed.
    pub fn waiting(&self) -> impl Iterator<Item = (&'s Edge, &'s Connection)> + Clone {
        self.connections
            .iter()
            .copied()
            .filter(|(_, it)| it.standing.open > 0 && it.standing.data != Delivery::Missed)
    }

    fn unreachable(&self) -> Option<Verdict> {
        let mut retries = Vec::new();
        for &(edge, connection) in &self.connections {
            let [sender, receiver] = [(edge.sender, edge.hosts.src), (edge.receiver, edge.hosts.dst)];
            retries.extend((connection.standing.data == Delivery::Retried).then_some([receiver, sender]));
            retries.extend(
                (connection.standing.clear_to_sends == Delivery::Retried).then_some([sender, receiver]),
            );
        }
        // The tap may be on either side of the break, so the NIC's own requests may go unanswered too.
        let is_in_all =
            |&(host, _): &(usize, Endpoint)| retries.iter().all(|ends| ends.iter().any(|end| end.0 == host));
        let not_asked = |nic: (usize, Endpoint)| {
            (nic, retries.iter().filter(|[asked, _]| asked.0 != nic.0).count() as u64)
        };
        let suspect = least(retries.first()?.iter().copied().filter(is_in_all).map(not_asked));
        Some(suspect.map_or_else(
            || Verdict::WaitingOn(retries.iter().map(|[asked, _]| asked.0).collect()),
            |(host, address)| Verdict::Unreachable(host, address),
        ))
    }

    /// Whether a host has announced no buffer since the last whole round, at every point that sees it receive.
    fn has_stayed_out(&self, host: usize) -> bool {
        let is_before_stall = |&&(edge, connection): &&(&Edge, &Connection)| {
            let timing = self
                .study
                .timings
                .iter()
                .find(|timing| timing.view.point == edge.point && timing.is_collective);
            let last_round = timing.and_then(|timing| timing.rounds.last());
            last_round.is_some_and(|round| connection.standing.cleared_ns <= round.span.end_ns)
        };
        let own = Vec::from_iter(self.connections.iter().filter(|(edge, _)| edge.receiver == host));
        !own.is_empty() && own.iter().all(is_before_stall)
    }

    /// When each host last announced a buffer or began to send.
    fn last_acts_ns(&self) -> BTreeMap<usize, u64> {
        let mut acts_ns = BTreeMap::new();
        for (edge, connection) in &self.connections {
            for (host, ns) in
                [(edge.sender, connection.standing.sent_ns), (edge.receiver, connection.standing.cleared_ns)]
            {
                acts_ns.entry(host).and_modify(|own: &mut u64| *own = ns.max(*own)).or_insert(ns);
            }
        }
        acts_ns
    }

    pub fn nic_of(&self, hosts: &BTreeSet<usize>) -> Nic {
        let (acts_ns, mut requests) = (self.last_acts_ns(), Vec::new());
        for (edge, Connection { standing, .. }) in &self.connections {
            let both = [
                (edge.sender, standing.clear_to_sends, standing.cleared_ns),
                (edge.receiver, standing.data, standing.sent_ns),
            ];
            let own = both.into_iter().filter(|(host, ..)| hosts.contains(host));
            requests.extend(own.map(|(host, delivery, ns)| (delivery, ns > acts_ns[&host])));
        }
        // Requests on an unpaired QP would be retried too.
        let any = |wanted: Delivery| requests.iter().any(|&(delivery, _)| delivery == wanted);
        if requests.contains(&(Delivery::Acknowledged, true)) {
            Nic::Answers
        } else if any(Delivery::Acknowledged) && !any(Delivery::Unacknowledged) && !any(Delivery::Retried) {
            Nic::Answered
        } else {
            Nic::Unknown
        }
    }

    /// A pipeline's stage that cannot pass on what it last received is as silent as the one that has stopped.
    fn behind_blocked_stages(&self, mut stage: usize, is_silent: impl Fn(usize) -> bool) -> Option<usize> {
        let mut passed = BTreeSet::new();
        loop {
            passed.insert(stage);
            let own =
                self.connections.iter().filter(|(edge, _)| [edge.sender, edge.receiver].contains(&stage));
            let (last, _) = own.max_by_key(|(_, it)| it.standing.sent_ns)?;
            let onward =
                self.study.graph.edges.iter().filter(|edge| edge.sender == stage && last.receiver == stage);
            let blocks = |next: &usize| *next != last.sender && !passed.contains(next) && is_silent(*next);
            match Vec::from_iter(BTreeSet::from_iter(onward.map(|edge| edge.receiver).filter(blocks)))[..] {
                [] => return Some(stage),
                [next] => stage = next,
                _ => return None,
            }
        }
    }

    /// Each GPU of a stage has its own NIC, and those beside the one that has stopped may wait for their neighbours.
    fn host_of_idle_nics(&self) -> Option<usize> {
        let receivers = BTreeSet::from_iter(self.connections.iter().map(|(edge, _)| edge.hosts.dst));
        let waiters = BTreeSet::from_iter(self.waiting().map(|(edge, _)| edge.hosts.dst));
        let is_idle = |nic: &Endpoint| receivers.contains(nic) && !waiters.contains(nic);
        let hosts = BTreeSet::from_iter(
            self.waiting().filter(|(edge, _)| is_idle(&edge.hosts.src)).map(|(edge, _)| edge.sender),
        );
        hosts.first().copied().filter(|_| hosts.len() == 1)
    }

    /// In a tree all hosts wait, the culprit too. What the others last sent had passed through it first.
    fn first_to_run_dry(&self) -> Option<usize> {
        let mut sent_ns = BTreeMap::new();
        for (edge, connection) in self.waiting().filter(|(_, it)| it.standing.sent_ns > 0) {
            let ns = connection.standing.sent_ns;
            sent_ns.entry(edge.sender).and_modify(|own: &mut u64| *own = ns.min(*own)).or_insert(ns);
        }
        least(sent_ns)
    }

    /// `None` if most hosts are away, as at a checkpoint.
    pub fn verdict(&self) -> Option<Verdict> {
        if let Some(verdict) = self.unreachable() {
            return Some(verdict);
        }
        let study = self.study;
        let may_wait =
            |it: &Connection| it.standing.open > 0 || it.standing.clear_to_sends == Delivery::Missed;
        let waiters = BTreeSet::from_iter(
            self.connections.iter().filter(|(_, it)| may_wait(it)).map(|(edge, _)| edge.receiver),
        );
        let ends = BTreeSet::from_iter(
            self.waiting().map(|(edge, _)| edge.sender).filter(|host| !waiters.contains(host)),
        );
        let absent = BTreeSet::from_iter(
            (0..study.graph.hosts.len()).filter(|host| !waiters.contains(host) && self.has_stayed_out(*host)),
        );
        if 2 * absent.len() > study.graph.hosts.len() {
            return None;
        }
        // In a ring, a host that is seen to receive and to send has no other neighbour to wait for.
        let sees_neighbours = study.is_whole || study.shape.only_ring().is_some() && !study.is_crowded();
        if !absent.is_disjoint(&ends) && sees_neighbours {
            return Some(Verdict::Stopped { hosts: absent, has_entered: false });
        }
        let has_one_clock =
            self.connections.iter().all(|(edge, _)| edge.point == self.connections[0].0.point);
        let culprit = match (ends.len(), study.main().is_collective) {
            _ if !study.is_whole => None,
            (1, true) => ends.first().copied(),
            (0, true) if has_one_clock => self.first_to_run_dry(),
            (1.., false) if has_one_clock => {
                let stopped = |&end: &usize| self.behind_blocked_stages(end, |host| !waiters.contains(&host));
                let all = BTreeSet::from_iter(ends.iter().map(stopped));
                all.first().copied().flatten().filter(|_| all.len() == 1)
            }
            (0, false) => self.host_of_idle_nics(),
            _ => None,
        };
        Some(culprit.map_or(Verdict::WaitingOn(ends), |host| Verdict::Stopped {
            hosts: [host].into(),
            has_entered: true,
        }))
    }
}

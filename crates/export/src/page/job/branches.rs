//! Who waits for whom, as trees that hold each host once: the chains of a hang, or a job's own tree.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rocetap_findings::{Job, Pattern};
use serde::Serialize;

use super::Host;
use super::marks::{Mark, Marks};

/// Of the hosts nearest to the roots, so many are drawn. The others are counted.
const NEAREST: usize = 12;
const CHILDREN: usize = 4;
const DEPTH: usize = 5;
/// A marked host is drawn with the way to it, if that is no longer.
const MARKED_DEPTH: usize = 16;

#[derive(Serialize)]
pub(super) struct Branches<'a> {
    roots: Vec<Branch<'a>>,
    /// The hosts under no root that is drawn.
    others: usize,
}

#[derive(Serialize)]
struct Branch<'a> {
    host: Host<'a>,
    /// How long it has waited for the host above it.
    open_ns: Option<u64>,
    children: Vec<Branch<'a>>,
    /// The hosts below it that are under none of those.
    others: usize,
}

/// By upper and lower host, with how long the lower has waited.
type Links = BTreeMap<(usize, usize), Option<u64>>;

/// Breadth first, so each host is reached by its shortest chain.
#[derive(Default)]
struct Forest {
    order: Vec<usize>,
    /// With its depth.
    above: HashMap<usize, (Option<usize>, usize)>,
}

impl Forest {
    fn grow(&mut self, roots: impl IntoIterator<Item = usize>, links: &Links) {
        let mut next = self.order.len();
        roots.into_iter().for_each(|root| self.reach(root, None, 0));
        while let Some(&upper) = self.order.get(next) {
            let depth = self.above[&upper].1 + 1;
            links
                .range((upper, 0)..(upper + 1, 0))
                .for_each(|(&(_, lower), _)| self.reach(lower, Some(upper), depth));
            next += 1;
        }
    }

    fn reach(&mut self, host: usize, upper: Option<usize>, depth: usize) {
        self.above.entry(host).or_insert_with(|| {
            self.order.push(host);
            (upper, depth)
        });
    }

    fn drawn(&self, wanted: impl Iterator<Item = usize>) -> BTreeSet<usize> {
        let (mut drawn, mut children) = (BTreeSet::new(), HashMap::<_, usize>::new());
        for host in &self.order {
            let (upper, depth) = self.above[host];
            let siblings = children.entry(upper).or_default();
            let is_near = depth < DEPTH && upper.is_none_or(|upper| drawn.contains(&upper));
            if is_near && *siblings < CHILDREN && drawn.len() < NEAREST {
                *siblings += 1;
                drawn.insert(*host);
            }
        }
        for host in wanted.filter(|host| self.above.get(host).is_some_and(|it| it.1 < MARKED_DEPTH)) {
            drawn.extend(std::iter::successors(Some(host), |host| self.above[host].0));
        }
        drawn
    }

    fn branches<'a>(&self, job: &'a Job, marks: &Marks, links: &Links) -> Branches<'a> {
        let drawn = self.drawn(marks.of_hosts.keys().copied().take(NEAREST));
        let mut below = HashMap::<Option<usize>, (Vec<Branch>, usize)>::new();
        for &place in self.order.iter().rev() {
            let ((children, others), upper) =
                (below.remove(&Some(place)).unwrap_or_default(), self.above[&place].0);
            let (siblings, hidden) = below.entry(upper).or_default();
            match job.hosts.get(place).filter(|_| drawn.contains(&place)) {
                Some(host) => {
                    let open_ns = upper.and_then(|upper| links[&(upper, place)]);
                    siblings.insert(
                        0,
                        Branch { host: Host::new(host, marks.of(place)), open_ns, children, others },
                    );
                }
                None => *hidden += 1 + others,
            }
        }
        let (roots, others) = below.remove(&None).unwrap_or_default();
        Branches { roots, others }
    }
}

impl<'a> Branches<'a> {
    /// From the hosts that a hang names. Its `others` are those that wait for none of them.
    pub fn of_waiting(job: &'a Job, marks: &Marks) -> Option<Self> {
        let places = job
            .hosts
            .iter()
            .enumerate()
            .flat_map(|(place, host)| host.addresses.iter().map(move |it| (it, place)));
        let (places, mut links) = (HashMap::<_, _>::from_iter(places), Links::new());
        for connection in job.connections.iter().filter(|it| marks.is_hanging && it.open > 0) {
            if let (Some(&sender), Some(&receiver)) =
                (places.get(&connection.src), places.get(&connection.dst))
            {
                let open_ns = links.entry((sender, receiver)).or_default();
                *open_ns = connection.open_ns.max(*open_ns);
            }
        }
        let mut forest = Forest::default();
        forest.grow(
            marks.of_hosts.iter().filter(|(_, mark)| **mark != Mark::Late).map(|(&place, _)| place),
            &links,
        );
        let waiting = BTreeSet::from_iter(links.keys().map(|&(_, receiver)| receiver));
        let mut chains = forest.branches(job, marks, &links);
        chains.others += waiting.iter().filter(|host| !forest.above.contains_key(host)).count();
        (!chains.roots.is_empty()).then_some(chains)
    }

    /// NCCL lays two trees over the hosts, and the root of one is a leaf of the other: so roots have the fewest parents.
    pub fn of_tree(job: &'a Job, marks: &Marks) -> Option<Self> {
        let links = job
            .hosts
            .iter()
            .enumerate()
            .flat_map(|(child, host)| host.parents.iter().map(move |&it| ((it, child), None)));
        let links = Links::from_iter(links.filter(|((parent, _), _)| *parent < job.hosts.len()));
        if job.pattern != Pattern::Tree || links.is_empty() {
            return None;
        }
        let children = |host: usize| links.range((host, 0)..(host + 1, 0)).count();
        let mut hosts = Vec::from_iter(0..job.hosts.len());
        hosts.sort_by_cached_key(|&host| {
            (children(host) == 0, job.hosts[host].parents.len(), Reverse(children(host)))
        });
        let mut forest = Forest::default();
        hosts.into_iter().for_each(|root| forest.grow([root], &links));
        Some(forest.branches(job, marks, &links))
    }
}

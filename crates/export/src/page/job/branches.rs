//! Who waits for whom, as trees that hold each host once: the chains that end at a marked host, or a job's own tree.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use rocetap_findings::{Job, Pattern, Wait};
use serde::Serialize;

use super::Host;
use crate::text::jobs::marks::{Mark, Marks};

/// Of the hosts nearest to the roots, so many are drawn. The others are counted.
const NEAREST: usize = 12;
const CHILDREN: usize = 4;
const DEPTH: usize = 5;

#[derive(Serialize)]
pub(super) struct Branches<'a> {
    roots: Vec<Branch<'a>>,
    /// The hosts under no root that is drawn.
    others: usize,
}

#[derive(Serialize)]
struct Branch<'a> {
    host: Host<'a>,
    /// For the host above it: so far in a hang, or else at the most.
    wait_ns: Option<u64>,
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

    fn drawn(&self, marks: &Marks) -> BTreeSet<usize> {
        let (mut drawn, mut children) = (BTreeSet::new(), HashMap::<_, usize>::new());
        for host in &self.order {
            let (upper, depth) = self.above[host];
            let siblings = children.entry(upper).or_default();
            let is_near = depth < DEPTH && upper.is_none_or(|upper| drawn.contains(&upper));
            let is_marked = marks.of(*host).is_some();
            if is_near && (is_marked || *siblings < CHILDREN && drawn.len() < NEAREST) {
                *siblings += 1;
                drawn.insert(*host);
            }
        }
        drawn
    }

    fn branches<'a>(&self, job: &'a Job, marks: &Marks, links: &Links) -> Branches<'a> {
        let drawn = self.drawn(marks);
        let mut below = HashMap::<Option<usize>, (Vec<Branch>, usize)>::new();
        for &place in self.order.iter().rev() {
            let ((children, others), upper) =
                (below.remove(&Some(place)).unwrap_or_default(), self.above[&place].0);
            let (siblings, hidden) = below.entry(upper).or_default();
            match job.hosts.get(place).filter(|_| drawn.contains(&place)) {
                Some(host) => {
                    let wait_ns = upper.and_then(|upper| links[&(upper, place)]);
                    siblings.insert(
                        0,
                        Branch { host: Host::new(host, marks.of(place)), wait_ns, children, others },
                    );
                }
                None => *hidden += 1 + others,
            }
        }
        let (roots, others) = below.remove(&None).unwrap_or_default();
        Branches { roots, others }
    }
}

fn longest(waits: impl Iterator<Item = ((usize, usize), Option<u64>)>) -> Links {
    let mut links = Links::new();
    for (hosts, ns) in waits {
        let known = links.entry(hosts).or_default();
        *known = ns.max(*known);
    }
    links
}

fn open_waits(job: &Job) -> Links {
    let places = job.hosts.iter().enumerate();
    let places = HashMap::<_, _>::from_iter(
        places.flat_map(|(place, host)| host.addresses.iter().map(move |it| (it, place))),
    );
    let open = job.connections.iter().filter(|it| it.open > 0);
    longest(open.filter_map(|it| Some(((*places.get(&it.src)?, *places.get(&it.dst)?), it.open_ns))))
}

/// Those that are about as long as the waits for a late host, whose delay they pass on.
fn long_waits(job: &Job, marks: &Marks) -> Links {
    let for_late = job.waits.iter().filter(|wait| marks.of(wait.sender) == Some(Mark::Late));
    let least_ns = for_late.map(|wait| wait.longest_wait_ns / 2).max().unwrap_or(u64::MAX);
    let link = |wait: &Wait| ((wait.sender, wait.receiver), Some(wait.longest_wait_ns));
    longest(job.waits.iter().filter(|wait| wait.longest_wait_ns >= least_ns).map(link))
}

impl<'a> Branches<'a> {
    /// From the hosts that a hang names, or else from the late ones. Its `others` wait for none of them.
    pub fn of_waiting(job: &'a Job, marks: &Marks) -> Option<Self> {
        let links = if marks.is_hanging { open_waits(job) } else { long_waits(job, marks) };
        let is_root = |&place: &usize| (marks.of(place) == Some(Mark::Late)) != marks.is_hanging;
        let mut forest = Forest::default();
        forest.grow(marks.of_hosts.keys().copied().filter(is_root), &links);
        let waiting = BTreeSet::from_iter(links.keys().map(|&(_, receiver)| receiver));
        let mut chains = forest.branches(job, marks, &links);
        chains.others += waiting.iter().filter(|host| !forest.above.contains_key(host)).count();
        (!chains.roots.is_empty() && !links.is_empty()).then_some(chains)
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

//! Which point lies nearest to each host of the pairs that have lately sent packets again.

use std::collections::BTreeMap;

use rocetap_stats::HopDelta;
use rocetap_track::Endpoint;

use super::faults::Fault;
use crate::open::CLOSE_NS;
use crate::sighting::{Ends, ends_of};

const MAX_ROUTES: usize = 1 << 16;

#[derive(Default)]
struct Route {
    /// By end: a bit for each point that has another on the way to that end.
    inner: [u64; 2],
    quiet_ns: u64,
}

#[derive(Default)]
pub(super) struct Routes {
    routes: BTreeMap<Ends, Route>,
    pub has_news: bool,
}

impl Route {
    fn points(&self) -> u64 {
        self.inner[0] | self.inner[1]
    }
}

impl Routes {
    pub fn add(&mut self, &HopDelta { from, to, ref repeats, .. }: &HopDelta) {
        for hosts in repeats.pairs.keys() {
            let ends = ends_of(hosts);
            if self.routes.len() < MAX_ROUTES || self.routes.contains_key(&ends) {
                let (route, sender) =
                    (self.routes.entry(ends).or_default(), usize::from(hosts.src != ends.0));
                let before = route.inner;
                route.inner[sender] |= 1 << to;
                route.inner[1 - sender] |= 1 << from;
                route.quiet_ns = 0;
                self.has_news |= route.inner != before;
            }
        }
    }

    pub fn age(&mut self, point: usize, elapsed_ns: u64) {
        self.routes.retain(|_, route| {
            if route.points().trailing_zeros() as usize == point {
                route.quiet_ns = route.quiet_ns.saturating_add(elapsed_ns);
            }
            route.quiet_ns <= CLOSE_NS
        });
    }

    fn is_nearest(&self, point: usize, host: Endpoint, ends: Ends) -> bool {
        let outer = |route: &Route| route.points() & !route.inner[usize::from(host != ends.0)];
        self.routes.get(&ends).is_some_and(|route| outer(route).unbounded_shr(point as u32) & 1 == 1)
    }

    /// The point that sees nine in ten of a fault's events on the side where the pairs cross no other.
    pub fn beyond(&self, fault: &Fault) -> Option<usize> {
        let mut by_point = BTreeMap::<usize, [u64; 2]>::new();
        for sighting in fault.leads.iter().chain(&fault.others) {
            let ([outside, all], suspect) =
                (by_point.entry(sighting.point).or_default(), sighting.evidence.suspect());
            for (hosts, &events) in &sighting.extent.pairs {
                let is_outside =
                    suspect.is_some_and(|end| self.is_nearest(sighting.point, end(hosts), ends_of(hosts)));
                *outside += if is_outside { events } else { 0 };
                *all += events;
            }
        }
        let most = by_point.values().map(|&[_, all]| all).max()?;
        by_point.retain(|_, &mut [outside, _]| 10 * outside > 9 * most);
        by_point.keys().next().copied().filter(|_| by_point.len() == 1)
    }
}

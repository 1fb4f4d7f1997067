//! Senders by receivers. Several addresses can share a row or a column, so every pair counts and none is picked.

use std::collections::{BTreeMap, HashMap};

use rocetap_track::{Endpoint, HostPair};

use crate::{Activity, PointStats, Step};

pub struct HeatCell {
    pub row: usize,
    pub column: usize,
    /// The one with the most faults, or else the busiest.
    pub worst: HostPair,
    pub activity: Activity,
    pub fct_mean_ns: Option<u64>,
}

pub struct Heat {
    groups: HashMap<Endpoint, usize>,
    pub cells: Vec<HeatCell>,
    /// What its pairs hold, and what the hosts have sent. They differ if pairs were left out.
    pub kept: Activity,
    pub all: Activity,
}

impl Heat {
    pub fn group_of(&self, host: Endpoint) -> Option<usize> {
        self.groups.get(&host).copied()
    }
}

impl PointStats {
    /// `groups` gives each host's row, which is also its column.
    pub fn heat(&self, groups: HashMap<Endpoint, usize>) -> Heat {
        let mut all = Activity::default();
        self.hosts_by_address().values().for_each(|([sent, _], _)| all += &sent.activity.0);
        let mut heat = Heat { groups, cells: Vec::new(), kept: Activity::default(), all };
        let by_place = Vec::from_iter(self.pairs.hosts().addresses().map(|host| heat.group_of(host)));
        let mut sums = BTreeMap::<_, (Step, ([u64; 2], HostPair))>::new();
        for (hosts, pair) in self.pairs.iter() {
            let [Some(row), Some(column)] = pair.hosts.map(|place| *by_place.get(place as usize)?) else {
                continue;
            };
            let ((step, worst), own) = (sums.entry((row, column)).or_default(), pair.plain_step());
            *worst = (*worst).max(([own.activity.0.faults(), own.activity.0.goodput_bytes], *hosts));
            step.add(&own);
        }
        for ((row, column), (step, (_, worst))) in sums {
            heat.kept += &step.activity.0;
            heat.cells.push(HeatCell {
                row,
                column,
                worst,
                activity: step.activity.0,
                fct_mean_ns: step.fct.mean(),
            });
        }
        heat
    }
}

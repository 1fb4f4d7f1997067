//! Senders by receivers. In a fabric too large to draw, neighbouring addresses share a row or a column, so every
//! pair counts and none is picked.

use std::collections::BTreeMap;

use rocetap_track::{Endpoint, HostPair};

use crate::{Activity, PointStats, Step};

const SIDE: usize = 64;

pub struct HeatCell {
    pub row: usize,
    pub column: usize,
    /// The one with the most faults, or else the busiest.
    pub worst: HostPair,
    pub activity: Activity,
    pub fct_mean_ns: Option<u64>,
}

pub struct Heat {
    /// In order of address. Rows and columns are the same groups of them.
    pub hosts: Vec<Endpoint>,
    pub group_len: usize,
    pub cells: Vec<HeatCell>,
    /// What its pairs hold, and what the hosts have sent. They differ if pairs were left out.
    pub kept: Activity,
    pub all: Activity,
}

impl Heat {
    pub fn group_of(&self, host: Endpoint) -> Option<usize> {
        Some(self.hosts.binary_search(&host).ok()? / self.group_len)
    }
}

impl PointStats {
    pub fn heat(&self) -> Heat {
        let (rows, mut all) = (self.hosts_by_address(), Activity::default());
        rows.values().for_each(|([sent, _], _)| all += &sent.activity.0);
        let (hosts, group_len) = (rows.keys().copied().collect(), rows.len().div_ceil(SIDE).max(1));
        let mut heat = Heat { hosts, group_len, cells: Vec::new(), kept: Activity::default(), all };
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

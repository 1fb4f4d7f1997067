//! What a group of hosts has sent. Who is in which group is for the caller to say.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use rocetap_track::Endpoint;
use serde::Serialize;

use crate::counts::ratio;
use crate::distribution::Pool;
use crate::{Activity, Fet, PointStats, Step, Times};

/// Of one host, or added up over several hosts or stretches of time.
#[derive(Clone, Default)]
pub struct Sent {
    /// From the hosts' own counts, which stay whole when pairs are left out.
    step: Step,
    /// From the pairs that were kept.
    fct: Pool,
    fet: Pool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupRow {
    /// The kind of group.
    pub by: &'static str,
    pub name: String,
    /// Its members that had traffic.
    pub addresses: usize,
    #[serde(flatten)]
    pub activity: Activity,
    pub fnr: Option<f64>,
    pub fct_mean_ns: Option<u64>,
    pub fet_mean_bps: Option<u64>,
    /// Absent where its pairs were not all kept: the worst and busiest alone would give other quantiles.
    pub fct: Option<Times>,
    pub fet: Option<Fet>,
}

impl Sent {
    pub fn add(&mut self, other: &Self) {
        self.step.add(&other.step);
        self.fct.merge(&other.fct);
        self.fet.merge(&other.fet);
    }

    pub fn row(&self, by: &'static str, name: &str, addresses: usize) -> GroupRow {
        let (activity, timed, fet) = (self.step.activity.0, self.step.fet.count, self.fet.distribution());
        let is_whole = fet.count() >= timed - timed / 1000;
        GroupRow {
            by,
            name: name.to_owned(),
            addresses,
            activity,
            fnr: ratio(activity.naks, activity.messages),
            fct_mean_ns: self.step.fct.mean(),
            fet_mean_bps: self.step.fet.mean(),
            fct: is_whole.then(|| self.fct.distribution().times()),
            fet: is_whole.then(|| fet.fet()),
        }
    }
}

impl GroupRow {
    /// The larger is the worse: failures, then faults per message, so that size is no blame, then slowness.
    pub fn badness(&self) -> [u64; 4] {
        let Activity { failures, io_errors, messages, goodput_bytes, .. } = self.activity;
        let fault_rate = self.activity.faults() as f64 / messages.max(1) as f64;
        [failures + io_errors, fault_rate.to_bits(), self.fet_mean_bps.map_or(0, |bps| !bps), goodput_bytes]
    }
}

impl PointStats {
    /// For each wanted host, the sum of the pairs whose `src` it is. No two hosts share any traffic.
    pub fn senders(&self, is_wanted: impl Fn(Endpoint) -> bool) -> impl Iterator<Item = (Endpoint, Sent)> {
        let wanted = self.addresses().filter(|&host| is_wanted(host));
        let mut pairs_of = HashMap::<_, _, RandomState>::from_iter(wanted.map(|host| (host, Vec::new())));
        for (hosts, _) in self.pairs.iter() {
            pairs_of.get_mut(&hosts.src).into_iter().for_each(|own| own.push(hosts));
        }
        self.hosts_by_address().iter().filter_map(move |(&host, ([step, _], _))| {
            let mut sent = Sent { step: step.clone(), ..Sent::default() };
            for pair in pairs_of.remove(&host)?.into_iter().filter_map(|hosts| self.pair(hosts)) {
                for (_, fct, fet) in &pair.by_op {
                    sent.fct.add(fct);
                    sent.fet.add(fet);
                }
            }
            Some((host, sent))
        })
    }
}

//! The fabric under a job: its QPs, the network's faults, and what the tap sees.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::seq::{IteratorRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use super::{JobFault, Plan, View};
use crate::fabric::US;
use crate::{Connection, Effect, Fabric, Fault, Finding, Route, Rules, Workload, host_address};

const FIRST_QPN: u32 = 0x22;

pub(super) fn fabric(plan: Plan, ipv6: bool) -> Fabric {
    let job = &plan.job;
    let rng = &mut Pcg64Mcg::seed_from_u64(job.seed.rotate_left(16) ^ 0xfab);
    let mut fabric =
        Fabric { ipv6, follow_flows: job.follow_flows, taps: vec![job.tap.clone()], ..Fabric::new(job.seed) };
    fabric.network.link_gbps = job.link_gbps;
    fabric.network.delay_ns = rng.random_range(2 * US..8 * US);
    if job.view != View::Whole {
        fabric.taps[0].hosts = 0..0;
    }
    let idle = |[active, passive]: [u32; 2], in_view: bool| Connection {
        route: Route {
            taps: Vec::from_iter((in_view && job.view != View::Whole).then_some(0)),
            routers: vec![],
        },
        ..Connection::new(active, passive, Workload::Verbs([None, None]))
    };
    let rules = Rules {
        mtu: job.mtu,
        timeout_exponent: job.layout.timeout_exponent(),
        first_timeout_ns: job.first_timeout_ns,
        ..Rules::default()
    };
    for connection in &plan.connections {
        fabric.connections.extend((0..job.qps).map(|qp| Connection {
            rules,
            start_psns: Some([0; 2]),
            qpns: job.hosts_are_alike.then(|| connection.ordinals.map(|nth| FIRST_QPN + nth * job.qps + qp)),
            udp_ports: job.port_per_direction.then(|| rng.random::<[u16; 2]>().map(|port| port | 0xc000)),
            ..idle(connection.nics.map(|nic| plan.placement.host(nic)), plan.is_in_view(connection))
        }));
    }
    if job.trickle {
        fabric.connections.push(idle([0, 1].map(|nth| plan.placement.first_other_host() + nth), true));
    }
    if let Some(fault) = job.fault {
        let (kind, effects) = match fault {
            JobFault::LateRank { .. } | JobFault::LateServer { .. } => ("late_rank", vec![]),
            JobFault::HungRank { .. } | JobFault::DeadNic { .. } => ("collective_hang", vec![]),
            JobFault::SlowLink { gbps } => {
                ("straggler", vec![Effect::Throttle(gbps), Effect::Backpressure(gbps)])
            }
            JobFault::LossyLink { share } => ("packet_loss", vec![Effect::Loss(share)]),
        };
        let host = Some(plan.placement.host(plan.culprit));
        fabric.faults.extend(effects.into_iter().map(|effect| Fault { effect, host, during: 0..u64::MAX }));
        let hosts = plan.culprits().map(|gpu| host_address(plan.placement.host(gpu), ipv6)).collect();
        fabric.finding = Some(Finding { kind, hosts });
    }
    Fabric { job: Some(Arc::new(plan)), ..fabric }
}

pub(super) fn watched_servers(plan: &Plan, rng: &mut Pcg64Mcg) -> BTreeSet<usize> {
    let (servers, hidden) = (0..plan.placement.servers(), plan.placement.server_of(plan.culprit));
    if plan.job.view == View::Whole {
        return servers.collect();
    }
    let ends =
        plan.connections.iter().map(|connection| connection.nics.map(|nic| plan.placement.server_of(nic)));
    let near: BTreeSet<_> = ends.filter(|ends| ends.contains(&hidden)).flatten().collect();
    let mut watched: Vec<_> = servers.filter(|server| !near.contains(server)).collect();
    watched.shuffle(rng);
    watched.truncate((watched.len() as f64 * rng.random_range(0.3..1.0)).ceil() as usize);
    if plan.job.view == View::BesideCulprit {
        watched.extend(near.into_iter().filter(|&server| server != hidden).choose(rng));
    }
    watched.into_iter().collect()
}

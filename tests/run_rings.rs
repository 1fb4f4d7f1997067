//! The real workers in this process, on ring ports. A process can start DPDK only once, so there is one test.
#![cfg(feature = "dpdk")]

mod common;
#[path = "common/traffic.rs"]
mod traffic;

use std::thread;

use common::*;
use rocetap_appliance::config::{Config, Point};
use rocetap_appliance::worker::{Setup, SharedState};
use rocetap_dpdk::{Eal, EalOptions, Memory, Port, PortOptions};
use rocetap_export::Report;
use rocetap_stats::Source;

#[test]
fn two_workers_each_merge_their_own_queue_of_two_ports() {
    let (frames, truth) = traffic::generate("loss", 20_000);
    let eal =
        Eal::start(&EalOptions { memory: Memory::Ordinary { mebibytes: 128 }, pci_devices: Vec::new() })
            .unwrap();
    let filled_port = |up: bool| {
        let (mut port, mut feeders) = Port::ring(&eal, 2, frames.len() as u32, 128).unwrap();
        for frame in frames.iter().filter(|frame| traffic::goes_up(frame) == up) {
            let symmetric_hash = frame.data[29].min(frame.data[33]) / 2;
            assert!(feeders[usize::from(symmetric_hash % 2)].push(frame.time_ns, &frame.data));
        }
        port.start(
            &PortOptions { queues: 2, descriptors: 128, mtu: 1500, threads: 2, held_packets: 0 },
            None,
        )
        .unwrap();
        port
    };
    let ports = [vec![filled_port(true), filled_port(false)]];

    let devices = vec!["net_ring0".into(), "net_ring1".into()];
    let points = vec![Point { name: "tap".into(), devices, ..Point::default() }];
    let config = Config { workers: Some(2), qp_pairs: 4096, points, ..Config::default() };
    let plan = config.plan().unwrap();
    let setup = Setup { config: &config, plan: &plan, pace: Source::File, eal: &eal, ports: &ports };
    let (shared, mut publisher) = (SharedState::new(&plan, &config.monitoring), setup.publisher());
    let workers = setup.workers(&shared, &mut publisher).unwrap();
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(|| worker.run());
        }
        while !publisher.is_done() {
            publisher.poll(&mut ());
            thread::yield_now();
        }
    });

    let report = serde_json::to_value(Report::new(&publisher.reader().latest())).unwrap();
    assert_none(&differences("totals", &truth, &report["points"][0]["totals"]));
    assert!(shared.workers().all(|worker| !worker.busy().is_zero()));
}

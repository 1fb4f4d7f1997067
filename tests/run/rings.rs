//! The real workers in this process, on ring ports that stand in for a NIC's RSS queues.
//! A process can start DPDK only once, so one test runs all the cases.
#![cfg(feature = "dpdk")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/traffic.rs"]
mod traffic;

use std::thread;

use common::*;
use rocetap_appliance::config::{Config, Point};
use rocetap_appliance::worker::{Setup, SharedState};
use rocetap_dpdk::{Eal, EalOptions, Feeder, Memory, Port, PortOptions};
use rocetap_export::Report;
use rocetap_stats::Source;
use serde_json::{Value, json};

const FRAMES: u64 = 20_000;

#[test]
fn workers_on_rings() {
    let options = EalOptions { memory: Memory::Ordinary { mebibytes: 512 }, pci_devices: Vec::new() };
    let eal = Eal::start(&options).unwrap();
    each_worker_merges_its_own_queue_of_two_ports(&eal);
    tunnelled_traffic_is_noticed_and_spread(&eal);
    every_worker_can_distribute_at_once(&eal);
    flows_that_move_to_another_worker_show_no_fault(&eal);
}

/// Gives the totals, and the packets that each worker received from its queues or from other workers.
/// `before` fills the queues, by port; `meanwhile` runs beside the workers.
fn measure(
    eal: &Eal,
    (ports, workers): (usize, u16),
    before: impl FnOnce(&mut [Vec<Feeder>], &SharedState),
    meanwhile: impl FnOnce(&mut [Vec<Feeder>], &SharedState) + Send,
) -> (Value, Vec<u64>) {
    let start_port = |_| {
        let (mut port, feeders) = Port::ring(eal, workers, 2 * FRAMES as u32, 192).unwrap();
        let options =
            PortOptions { queues: workers, descriptors: 128, mtu: 1500, threads: 1, held_packets: 0 };
        port.start(&options, None).unwrap();
        (port, feeders)
    };
    let devices = (0..ports).map(|port| format!("net_ring{port}")).collect();
    let (ports, mut feeders): (Vec<_>, Vec<_>) = (0..ports).map(start_port).unzip();
    let points = vec![Point { name: "tap".into(), devices, ..Point::default() }];
    let config = Config { workers: Some(workers.into()), qp_pairs: 4096, points, ..Config::default() };
    let plan = config.plan().unwrap();
    let setup =
        Setup { config: &config, plan: &plan, pace: Source::File, eal, ports: &[ports], notices: &[] };
    let (shared, mut publisher) =
        (SharedState::new(&plan, &config.monitoring.resolve(&Default::default())), setup.publisher());
    let workers = setup.workers(&shared, &mut publisher).unwrap();
    before(&mut feeders, &shared);
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(|| worker.run());
        }
        scope.spawn(|| meanwhile(&mut { feeders }, &shared));
        while !publisher.is_done() {
            publisher.poll(&mut ());
            thread::yield_now();
        }
    });
    let mut report = serde_json::to_value(Report::new(&publisher.reader().latest())).unwrap();
    (report["points"][0]["totals"].take(), shared.workers().map(|worker| worker.work().packets).collect())
}

fn push(feeder: &mut Feeder, frame: &Frame) {
    assert!(feeder.push(frame.time_ns, &frame.data));
}

fn symmetric_queue(frame: &Frame, queues: u8) -> usize {
    usize::from((frame.data[29] ^ frame.data[33]) % queues)
}

/// The first queue's worker receives them all, and each of the other three a good part.
#[track_caller]
fn assert_spread_from_the_first(packets: &[u64], frames: usize) {
    assert!(
        packets[0] == frames as u64 && packets[1..].iter().all(|&share| share > FRAMES / 16),
        "{packets:?}"
    );
}

fn each_worker_merges_its_own_queue_of_two_ports(eal: &Eal) {
    let (frames, truth) = traffic::generate("loss", FRAMES);
    let fill = |ports: &mut [Vec<Feeder>], _: &SharedState| {
        for frame in &frames {
            push(&mut ports[usize::from(traffic::goes_up(frame))][symmetric_queue(frame, 2)], frame);
        }
    };
    let (totals, packets) = measure(eal, (2, 2), fill, |_, _| ());
    assert_none(&differences("totals", &truth, &totals));
    let own = |queue| frames.iter().filter(|frame| symmetric_queue(frame, 2) == queue).count() as u64;
    assert!(own(0).min(own(1)) > 0);
    assert_eq!(packets, [own(0), own(1)], "none is passed on");
}

fn tunnelled_traffic_is_noticed_and_spread(eal: &Eal) {
    let (frames, truth) = traffic::generate("loss", FRAMES);
    let fill = |ports: &mut [Vec<Feeder>], _: &SharedState| {
        for frame in &frames {
            push(&mut ports[0][0], &Frame { time_ns: frame.time_ns, ..traffic::mirrored(frame, 1) });
        }
    };
    let (totals, packets) = measure(eal, (1, 4), fill, |_, _| ());
    assert_none(&differences("totals", &truth, &totals));
    assert_spread_from_the_first(&packets, frames.len());
}

fn every_worker_can_distribute_at_once(eal: &Eal) {
    let (frames, truth) = traffic::generate("loss", FRAMES);
    let fill = |ports: &mut [Vec<Feeder>], shared: &SharedState| {
        shared.workers().for_each(|worker| worker.start_distributing());
        frames.iter().for_each(|frame| push(&mut ports[0][symmetric_queue(frame, 4)], frame));
    };
    let (totals, packets) = measure(eal, (1, 4), fill, |_, _| ());
    assert_none(&differences("totals", &truth, &totals));
    assert!(packets.iter().sum::<u64>() > frames.len() as u64 * 3 / 2, "{packets:?}");
}

/// As when RSS has put all of rail-to-rail traffic in one queue, and the supervisor steps in.
fn flows_that_move_to_another_worker_show_no_fault(eal: &Eal) {
    let (frames, truth) = traffic::generate("10k-qps", FRAMES);
    let (early, late) = frames.split_at(frames.len() / 3);
    let fill = |ports: &mut [Vec<Feeder>], _: &SharedState| {
        early.iter().for_each(|frame| push(&mut ports[0][0], frame))
    };
    let step_in = |ports: &mut [Vec<Feeder>], shared: &SharedState| {
        let first = shared.workers().next().unwrap();
        while first.work().packets < early.len() as u64 {
            thread::yield_now();
        }
        first.start_distributing();
        // A worker takes both at the same point of its loop.
        shared.replace_runtime_config(&Default::default());
        while !shared.workers_have_runtime_config() {
            thread::yield_now();
        }
        late.iter().for_each(|frame| push(&mut ports[0][0], frame));
    };
    let (totals, packets) = measure(eal, (1, 4), fill, step_in);
    let faultless = json!({
        "frames": frames.len(), "goodput_bytes": truth["goodput_bytes"], "capture_lost_packets": 0, "late_packets": 0,
        "retransmitted_packets": 0, "timeouts": 0, "unexplained_retries": 0, "failed_messages": 0,
    });
    assert_none(&differences("totals", &faultless, &totals));
    let complete = [&totals, &truth].map(|of| of["messages"]["write"].as_u64().unwrap());
    assert!(
        complete[0] <= complete[1] && complete[1] - complete[0] <= 600,
        "at most one for each QP: {complete:?}"
    );
    assert_spread_from_the_first(&packets, frames.len());
}

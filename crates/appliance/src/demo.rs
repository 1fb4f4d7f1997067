//! `rocetap run --demo`: the simulator feeds the workers through ring ports, in real time.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use rocetap_control::{Column, Names};
use rocetap_dpdk::{Eal, EalOptions, Feeder, Memory, Port, PortOptions};
use rocetap_sim::Demo;
use rocetap_stats::Source as Pace;
use rocetap_track::Endpoint;
use rocetap_watchdog::Heartbeat;

use crate::Outcome;
use crate::config::{Config, Plan};
use crate::supervisor::Service;
use crate::worker::{Setup, SharedState};

const SEED: u64 = 1;
const MEBIBYTES: usize = 64;
const RING_FRAMES: u32 = 8192;
/// As a mirror that cuts frames would deliver them.
const FRAME_LEN: u16 = 256;
/// Frames that are due within this time go at once: a sleep is no more exact.
const NAP: Duration = Duration::from_millis(1);

pub fn run(service: Service, config: &Config, plan: &Plan) -> Result<Outcome> {
    let eal = Eal::start(&EalOptions {
        memory: Memory::Ordinary { mebibytes: MEBIBYTES },
        pci_devices: Vec::new(),
    })?;
    let (mut ports, mut feeders) = (Vec::new(), Vec::new());
    for group in &plan.groups {
        let (mut port, feeder) = Port::ring(&eal, 1, RING_FRAMES, FRAME_LEN)?;
        let threads = group.workers.len() as u32 + 1;
        port.start(&PortOptions { queues: 1, descriptors: 128, mtu: 1500, threads, held_packets: 0 }, None)?;
        ports.push(vec![port]);
        feeders.extend(feeder);
    }
    eal.take_log();
    let named = |(host, name): (_, String)| {
        let job = if name.starts_with("gpu") { "training" } else { "storage" };
        [(Column::Host, name), (Column::Job, job.to_owned())]
            .map(|(column, name)| (Endpoint::from(host), column, name))
    };
    service.control().set_names(Names::made_up(Demo::hosts().flat_map(named)));
    tracing::info!("to watch a host from the page, give it the token {}", service.control().make_token());
    tracing::info!("the traffic is simulated, with a fault every half minute");
    let setup = Setup { config, plan, pace: Pace::Live, eal: &eal, ports: &ports, notices: &[] };
    service.run_beside(setup, Some(|shared: &SharedState| feed(feeders, shared)))
}

/// Each tap has the feeder at its own position. When the machine is too slow, the traffic lags and none is lost.
fn feed(mut feeders: Vec<Feeder>, shared: &SharedState) {
    let heartbeat = Heartbeat::start("the simulator");
    let started = Instant::now();
    let start_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let mut demo = Demo::new(SEED, start_ns);
    while !shared.is_stopping() {
        heartbeat.beat();
        let frame = demo.next_frame();
        let early =
            Duration::from_nanos(frame.time_ns.saturating_sub(start_ns)).saturating_sub(started.elapsed());
        if early > NAP {
            thread::sleep(early);
        }
        while !feeders[frame.tap].push(frame.time_ns, frame.data) && !shared.is_stopping() {
            heartbeat.beat();
            thread::sleep(NAP);
        }
    }
}

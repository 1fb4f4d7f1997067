//! A job's ranks, order, transfers and times.

use std::collections::BTreeMap;

use rocetap_findings::{Kind, Pattern, Snapshot};
use rocetap_sim::{Collective, Job, JobRecording, JobScenario, Layout, MirrorFaults, Recorded};

use crate::{alarms, describe, job, measure};

fn measured(job: &Job) -> (Snapshot, JobRecording) {
    let recorded = job.record(&MirrorFaults::default());
    (measure(&[&recorded.recording.frames], &recorded.names_csv), recorded)
}

fn is_near(value: f64, truth: f64, share: f64) -> bool {
    (value - truth).abs() <= share * truth
}

#[test]
fn every_connection_has_its_transfers_bytes_and_rank() {
    let (mut layouts, mut wrong) = (Vec::<Layout>::new(), Vec::new());
    for job in (0..60).map(|seed| job("nccl-steady", seed)) {
        let (snapshot, recorded) = measured(&job);
        let [found] = &snapshot.findings.jobs[..] else { panic!("{}", describe(&job)) };
        if found.connections_omitted > 0 {
            continue;
        }
        let mut truth = Vec::from_iter(recorded.job.connections.iter().map(|it| {
            (it.sender, it.receiver, u64::from(it.transfers), it.bytes, it.sender_ranks.first().copied())
        }));
        let mut own = Vec::from_iter(
            found.connections.iter().map(|it| (it.src.ip(), it.dst.ip(), it.transfers, it.bytes, it.rank)),
        );
        truth.sort();
        own.sort();
        let announced: u64 = recorded.job.connections.iter().map(|it| u64::from(it.cts)).sum();
        let counted = snapshot.stats.points()[0].totals().tally.packets.clear_to_sends;
        if own != truth || counted != announced {
            let first = own.iter().zip(&truth).find(|(own, truth)| own != truth);
            wrong.push(format!("{}: {counted} of {announced}, {first:?}", describe(&job)));
        }
        layouts.extend(Some(job.layout).filter(|layout| !layouts.contains(layout)));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(layouts.len(), 5);
}

#[test]
fn seventy_bytes_give_the_transfers_and_no_rank() {
    for seed in 0..12 {
        let mut job = Job { qps: 1, port_per_direction: false, ..job("nccl-ring", seed) };
        job.tap.snap_len = 70;
        let (snapshot, recorded) = measured(&job);
        let own = &snapshot.findings.jobs[0].connections;
        let truth = &recorded.job.connections;
        assert!(own.len() == truth.len() && own.iter().all(|it| it.rank.is_none()), "{}", describe(&job));
        let transfers = truth.iter().map(|it| u64::from(it.transfers)).sum::<u64>();
        assert_eq!(snapshot.stats.points()[0].totals().tally.packets.clear_to_sends, transfers);
        // Data belongs to no connection until an ACK has paired its QP, and a ring has four transfers under way.
        let unpaired = transfers - own.iter().map(|it| it.transfers).sum::<u64>();
        assert!(unpaired <= 4 * own.len() as u64, "{}: {unpaired}", describe(&job));
    }
}

#[test]
fn buffers_pair_the_qps_that_psns_and_ports_cannot() {
    for seed in 0..12 {
        let usual = JobScenario::named("nccl-ring").unwrap().job_of(seed, 4);
        let job = Job {
            gpus_per_server: 1,
            channels: 8,
            qps: 1,
            port_per_direction: true,
            follow_flows: true,
            ..usual
        };
        let (snapshot, recorded) = measured(&job);
        let point = &snapshot.stats.reports(|_| Vec::new()).0[0];
        let writes = recorded.truth.taps[0].totals.messages[&rocetap_sim::Op::Write];
        assert_eq!(point.totals.counts.events.messages.total(), writes, "{}", describe(&job));
        assert_eq!(point.totals.counts.ack_latency.count, writes, "{}", describe(&job));
    }
}

#[test]
fn the_pattern_and_the_step_are_found() {
    let patterns = [
        ("nccl-ring", Pattern::Ring),
        ("nccl-tree", Pattern::Tree),
        ("nccl-all-to-all", Pattern::AllToAll),
        ("nccl-pipeline", Pattern::Pipeline),
    ];
    let mut wrong = Vec::new();
    for (scenario, pattern) in patterns {
        for job in (0..25).map(|seed| job(scenario, seed)) {
            let (snapshot, recorded) = measured(&job);
            let found = &snapshot.findings.jobs[0];
            let has_step = found
                .step_ns
                .is_some_and(|ns| is_near(ns as f64, recorded.job.step_ns.unwrap() as f64, 0.03));
            // With fewer hosts, several patterns have the same connections.
            if !has_step || found.hosts.len() > 3 && found.pattern != pattern || !found.is_whole {
                wrong.push(format!(
                    "{}: {:?} {:?} {}",
                    describe(&job),
                    found.pattern,
                    found.step_ns,
                    found.is_whole
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_ring_is_in_the_order_of_its_servers() {
    for job in (0..25).map(|seed| job("nccl-ring", seed)) {
        let (snapshot, recorded) = measured(&job);
        let mut truth = Vec::from_iter(
            recorded.job.rings[0].iter().map(|&rank| &recorded.job.ranks[rank as usize].server),
        );
        truth.dedup();
        truth.truncate((job.ranks / job.gpus_per_server) as usize);
        let found = &snapshot.findings.jobs[0];
        let own = Vec::from_iter(found.hosts.iter().map(|host| host.server.as_ref().unwrap()));
        let start = truth.iter().position(|server| *server == own[0]).unwrap();
        truth.rotate_left(start);
        assert!(
            own == truth && (found.is_in_order || own.len() == 2),
            "{}: {own:?} {truth:?}",
            describe(&job)
        );
    }
}

#[test]
fn a_tree_has_one_root_and_two_children_at_most() {
    let usual = JobScenario::named("nccl-tree").unwrap().job_of(1, 32);
    let (snapshot, _) = measured(&Job { gpus_per_server: 1, channels: 1, ..usual });
    let hosts = &snapshot.findings.jobs[0].hosts;
    assert_eq!(hosts.iter().filter(|host| host.parents.len() == 1).count(), 31);
    assert!((0..32).all(|parent| hosts.iter().filter(|host| host.parents.contains(&parent)).count() <= 2));
    assert_eq!(hosts.iter().filter(|host| host.parents.is_empty()).count(), 1);
}

/// One GPU to a server, whose rank's doings the wire shows exactly, and transfers that take some time.
fn heavy_ring(scenario: &str, seed: u64) -> Job {
    Job {
        pattern: rocetap_sim::Pattern::Ring,
        gpus_per_server: 1,
        channels: 2,
        link_gbps: 10,
        mtu: 4096,
        compute_ns: 50_000_000,
        collectives: vec![Collective { after: 1.0, bytes: 4 << 20 }],
        follow_flows: false,
        ..JobScenario::named(scenario).unwrap().job_of(seed, 4)
    }
}

#[test]
fn bandwidth_shares_and_lateness_are_those_of_the_hosts() {
    for job in (0..4).flat_map(|seed| [heavy_ring("nccl-ring", seed), heavy_ring("nccl-late-rank", seed)]) {
        let (snapshot, recorded) = measured(&job);
        let (found, truth, about) = (&snapshot.findings.jobs[0], &recorded.job, describe(&job));
        let bus_bps = 8.0 * truth.bus_bandwidth.unwrap();
        assert!(
            is_near(found.bus_bandwidth_bps.unwrap() as f64, bus_bps, 0.05),
            "{about}: {found:?} {bus_bps}"
        );
        if matches!(job.fault, None | Some(rocetap_sim::JobFault::LateRank { from_step: 0, .. })) {
            let (share, true_share) =
                (found.communicating_share.unwrap(), truth.communicating_share.unwrap());
            assert!(is_near(share, true_share, 0.1), "{about}: {share} {true_share}");
            for host in &found.hosts {
                let true_ns = truth.ranks[host.ranks[0] as usize].lateness_ns;
                // The truth counts from the first rank, and the report from the median.
                assert!(
                    host.lateness_ns.unwrap().abs_diff(true_ns) < job.compute_ns / 25,
                    "{about}: {host:?} {true_ns}"
                );
            }
        }
    }
}

#[test]
fn a_late_rank_is_waited_for_as_sender_and_as_receiver() {
    for job in (0..4).map(|seed| heavy_ring("nccl-late-rank", seed)) {
        let (snapshot, recorded) = measured(&job);
        let (mut own, mut truth) = (BTreeMap::<_, [u64; 3]>::new(), BTreeMap::<_, [u64; 3]>::new());
        let add = |sums: &mut [u64; 3], times: [u64; 3]| (0..3).for_each(|nth| sums[nth] += times[nth]);
        for it in &snapshot.findings.jobs[0].connections {
            add(
                own.entry(it.src.ip()).or_default(),
                [it.sender_wait_ns, it.receiver_wait_ns, it.transfer_ns],
            );
        }
        for it in &recorded.job.connections {
            add(
                truth.entry(it.sender).or_default(),
                [it.waiting_for_sender_ns, it.waiting_for_receiver_ns, it.transferring_ns],
            );
        }
        for (sender, true_ns) in truth {
            let (own_ns, whole_ns) = (own[&sender], true_ns.iter().sum::<u64>());
            let is_right = |nth: usize| own_ns[nth].abs_diff(true_ns[nth]) <= whole_ns / 5;
            assert!((0..3).all(is_right), "{}: {sender} {own_ns:?} {true_ns:?}", describe(&job));
        }
    }
}

#[test]
fn a_tap_at_each_host_shows_one_ring_and_one_culprit() {
    for (scenario, kind) in [("nccl-late-rank", Kind::LateRank), ("nccl-hung-rank", Kind::CollectiveHang)] {
        for job in (0..3).map(|seed| Job {
            collectives: vec![Collective { after: 1.0, bytes: 1 << 16 }],
            ..heavy_ring(scenario, seed)
        }) {
            let recorded = job.record(&MirrorFaults::default());
            let addresses = Vec::from_iter(recorded.job.ranks.iter().map(|rank| rank.address));
            let taps = Vec::from_iter(addresses.iter().zip(0..).map(|(address, nth): (_, u64)| {
                let ends = |frame: &Recorded| {
                    [26, 30].map(|at| <[u8; 4]>::try_from(&frame.data[at..at + 4]).unwrap().into())
                };
                let is_seen =
                    |frame: &&Recorded| ends(frame).contains(address) || !addresses.contains(&ends(frame)[0]);
                let mut seen = Vec::from_iter(recorded.recording.frames.iter().filter(is_seen).cloned());
                seen.iter_mut().for_each(|frame| frame.time_ns += nth * 777_000_000);
                seen
            }));
            let snapshot = measure(&Vec::from_iter(taps.iter().map(Vec::as_slice)), "");
            let [found] = &snapshot.findings.jobs[..] else { panic!() };
            assert_eq!(Vec::from_iter(found.hosts.iter().map(|host| host.ranks[0])), recorded.job.rings[0]);
            let blamed = Vec::from_iter(
                alarms(&snapshot)
                    .iter()
                    .map(|it| (it.kind, Vec::from_iter(it.hosts.iter().map(|host| host.ip())))),
            );
            assert_eq!(blamed, [(kind, recorded.job.culprit.unwrap().addresses)], "{}", describe(&job));
        }
    }
}

#[test]
fn a_bus_bandwidth_is_near_the_truth_or_absent() {
    let mut given = 0;
    for (seed, kib) in [16, 256, 2048, 8192].into_iter().flat_map(|kib| (0..4).map(move |seed| (seed, kib))) {
        let collectives = vec![Collective { after: 1.0, bytes: kib << 10 }];
        let job =
            Job { gpus_per_server: 2, ranks: 6, steps: 6, collectives, ..heavy_ring("nccl-ring", seed) };
        let (snapshot, recorded) = measured(&job);
        let (found, true_bps) =
            (snapshot.findings.jobs[0].bus_bandwidth_bps, 8.0 * recorded.job.bus_bandwidth.unwrap());
        assert!(
            found.is_none_or(|bps| is_near(bps as f64, true_bps, 0.15)),
            "{seed} {kib}: {found:?} {true_bps}"
        );
        given += usize::from(found.is_some());
    }
    assert!((6..16).contains(&given), "{given}");
}

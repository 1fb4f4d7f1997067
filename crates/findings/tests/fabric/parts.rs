//! A fault somewhere among 1,024 NICs is named as its part.

use std::collections::BTreeSet;
use std::ops::Range;

use rocetap_findings::{Kind, PartKind, Snapshot};
use rocetap_sim::{
    Cluster, ClusterRecording, ClusterScenario, Connection, Fabric, MirrorFaults, Op, RouteFault, Verbs,
    host_address,
};

use crate::{measure, measured_hops, seeds, summaries, true_hops};

const FAULTS: [&str; 5] =
    ["fabric-bad-nic", "fabric-bad-server", "fabric-bad-leaf", "fabric-bad-rail", "fabric-bad-hop"];

fn cluster(name: &str, seed: u64) -> Cluster {
    ClusterScenario::named(name).unwrap().cluster(seed)
}

/// With all taps, or with the one that is named.
fn analyze(recording: &ClusterRecording, only: Option<&str>, names: &str) -> Snapshot {
    let taps = recording.taps.iter().filter(|(name, _)| only.is_none_or(|only| only == name));
    measure(taps.map(|(name, frames)| (name.as_str(), frames)), names)
}

/// What each finding blames, as the simulator would call it.
fn blamed(snapshot: &Snapshot) -> Vec<String> {
    let words = snapshot.findings.list.iter().filter(|it| it.kind != Kind::CaptureLoss).map(|finding| {
        let place = &finding.place;
        let parts =
            place.parts.iter().map(|part| match part.address.and_then(|address| place.names.get(&address)) {
                Some(name) => format!("Nic {} {}", part.name, name["nic"]),
                None => format!("{:?} {}", part.kind, part.name),
            });
        let hop = place.hop.iter().map(|hop| format!("Hop {} -> {}", hop.from, hop.to));
        Vec::from_iter(parts.chain(hop)).join(", ")
    });
    words.collect()
}

fn culprit(recording: &ClusterRecording) -> Vec<String> {
    recording.part.iter().map(|part| format!("{:?} {}", part.kind, part.name)).collect()
}

/// Each seed draws one of the five faults.
fn misses(half: u64) -> Vec<String> {
    let miss = |seed: u64| {
        let recording = cluster(FAULTS[seed as usize % FAULTS.len()], seed).record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!(measured_hops(&snapshot), true_hops(&recording.truth.hops), "seed {seed}");
        let part = recording.part.as_ref().unwrap();
        let is_said =
            summaries(&snapshot).iter().all(|it| part.name.split(" -> ").all(|name| it.contains(name)));
        let is_right = is_said && blamed(&snapshot) == culprit(&recording);
        (!is_right).then(|| format!("seed {seed}: {}, but {:?}", part.name, summaries(&snapshot)))
    };
    seeds(100).filter(|seed| seed % 2 == half).filter_map(miss).collect()
}

#[test]
fn a_random_fault_is_named_as_its_part_and_no_larger_one_in_99_of_100_seeds() {
    let misses = std::thread::scope(|scope| {
        [0, 1].map(|half| scope.spawn(move || misses(half))).map(|it| it.join().unwrap()).concat()
    });
    misses.iter().for_each(|miss| println!("{miss}"));
    assert!(misses.len() <= seeds(100).count() / 100);
}

#[test]
fn a_sound_fabric_has_no_finding_and_no_warning_and_its_delays_do_not_grow() {
    for seed in [1, 6] {
        let recording = cluster("fabric-healthy", seed).record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!((summaries(&snapshot), snapshot.stats.warnings()), (vec![], vec![]));
        // The clocks drift by up to 50 µs over the capture.
        let growths = Vec::from_iter(snapshot.stats.hops().iter().map(|hop| hop.delay_growth.max_ns));
        assert!(growths.len() == 8 && growths.iter().all(|ns| ns.is_some_and(|ns| ns < 50)), "{growths:?}");
    }
}

#[test]
fn a_congested_hop_is_named_with_its_marks_and_its_queue() {
    for seed in 0..3 {
        let recording = cluster("fabric-congested-hop", seed).record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!(measured_hops(&snapshot), true_hops(&recording.truth.hops));
        assert_eq!(blamed(&snapshot), culprit(&recording), "{:?}", summaries(&snapshot));
        for hop in snapshot.stats.hops() {
            let truth =
                recording.truth.hops.iter().find(|it| (&it.from, &it.to) == (&hop.from, &hop.to)).unwrap();
            let (most_ns, mean_ns) = (hop.delay_growth.max_ns.unwrap(), hop.delay_growth.mean_ns().unwrap());
            assert!(
                most_ns.abs_diff(truth.max_queue_ns) <= 50 + truth.max_queue_ns / 20,
                "{hop:?} {truth:?}"
            );
            assert!(
                mean_ns.abs_diff(truth.mean_queue_ns) <= 50 + truth.mean_queue_ns / 4,
                "{mean_ns} {truth:?}"
            );
        }
    }
}

#[test]
fn a_mirror_that_drops_makes_no_hop_lossy_and_hides_no_fault() {
    for (seed, name) in (200..).zip(FAULTS) {
        let mut cluster = cluster(name, seed);
        cluster.fabric.taps[4 - seed as usize % 2].drops = 0.02;
        let recording = cluster.record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!(blamed(&snapshot), culprit(&recording), "{:?}", summaries(&snapshot));
        for (measured, truth) in measured_hops(&snapshot).iter().zip(true_hops(&recording.truth.hops)) {
            assert!(
                measured.2[1] <= truth.2[1] * 11 / 10 && measured.2[1] >= truth.2[1] / 2,
                "{measured:?} {truth:?}"
            );
        }
    }
}

#[test]
fn one_tap_names_the_part_too_and_with_no_names_its_subnet() {
    for (seed, name, subnet) in
        [(301, FAULTS[1], None), (302, FAULTS[2], Some(24)), (303, FAULTS[3], Some(16))]
    {
        let recording = cluster(name, seed).record(&MirrorFaults::default());
        assert_eq!(blamed(&analyze(&recording, Some("spine"), &recording.names_csv)), culprit(&recording));
        let Some(len) = subnet else { continue };
        let subnet = ipnet::IpNet::new(recording.part.as_ref().unwrap().addresses[0], len).unwrap().trunc();
        assert_eq!(blamed(&analyze(&recording, None, "")), [format!("Subnet {subnet}")]);
    }
}

#[test]
fn two_bad_nics_do_not_blame_what_they_share() {
    // One server's, one leaf's and one rail's.
    for (seed, other) in [(1, 1 << 16), (2, 1), (3, 1 << 8)] {
        let (mut cluster, hosts) = (cluster("fabric-healthy", seed), [1 << 8 | 5, (1 << 8 | 5) + other]);
        cluster.fabric.route_faults.push(RouteFault::EdgeLoss { hosts: hosts.into(), share: 0.06 });
        let recording = cluster.record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        let parts = snapshot.findings.list.iter().flat_map(|finding| &finding.place.parts);
        let named = BTreeSet::from_iter(parts.map(|part| part.address.map(|address| address.ip())));
        assert_eq!(
            named,
            hosts.map(|host| Some(host_address(host, false))).into(),
            "{:?}",
            summaries(&snapshot)
        );
    }
}

#[test]
fn loss_all_over_the_fabric_blames_no_part() {
    for seed in 0..3 {
        let mut cluster = cluster("fabric-healthy", seed);
        let hosts = cluster.fabric.connections.iter().flat_map(|it| [it.active, it.passive]).collect();
        cluster
            .fabric
            .route_faults
            .push(RouteFault::EdgeLoss { hosts, share: 0.001 * (1 + 2 * seed) as f64 });
        let recording = cluster.record(&MirrorFaults::default());
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!(blamed(&snapshot), [""], "{:?}", summaries(&snapshot));
    }
}

/// Servers of eight NICs, each of which writes to the next server's, behind one tap.
fn servers(count: u32, bad_hosts: Range<u32>) -> (Fabric, String) {
    let mut fabric = Fabric::new(5);
    let senders = (0..8 * count).filter(|host| host / 8 % 2 == 0);
    fabric.connections =
        senders.map(|host| Connection::new(host, host + 8, Verbs::new(Op::Write, 60, 64 << 10))).collect();
    fabric.chain_taps(&["capture"]);
    fabric.route_faults.push(RouteFault::EdgeLoss { hosts: bad_hosts.collect(), share: 0.01 });
    let row = |host: u32| {
        format!(
            "{},gpu-{:03},mlx5_{2},{2},leaf-{2},swp{1}\n",
            host_address(host, false),
            7 + host / 8,
            host % 8
        )
    };
    (fabric, "address,host,nic,rail,switch,port\n".to_owned() + &String::from_iter((0..8 * count).map(row)))
}

#[test]
fn eight_pairs_with_no_address_in_common_are_one_servers() {
    for (count, bad_hosts, server) in [(2, 0..8, "gpu-007"), (2, 8..16, "gpu-008"), (8, 16..24, "gpu-009")] {
        let (fabric, names) = servers(count, bad_hosts.clone());
        let snapshot = measure([("capture", &fabric.record(&MirrorFaults::default()).0[0])], &names);
        assert_eq!(blamed(&snapshot), [format!("Server {server}")], "{:?}", summaries(&snapshot));
        let finding = &snapshot.findings.list[0];
        assert!(
            finding
                .summary
                .starts_with(&format!("At server {server} (all 8 NICs): Packets are lost on 8 pairs"))
        );
        assert!(
            finding.hosts.iter().map(|host| host.ip()).eq(bad_hosts.map(|host| host_address(host, false)))
        );
    }
}

#[test]
fn a_nic_comes_with_its_address_and_its_switch_port() {
    let (mut fabric, names) = servers(8, 3..4);
    fabric.connections = (1..8)
        .map(|server| Connection::new(3, 3 + 8 * server, Verbs::new(Op::Write, 60, 64 << 10)))
        .chain(fabric.connections)
        .collect();
    fabric.chain_taps(&["capture"]);
    let snapshot = measure([("capture", &fabric.record(&MirrorFaults::default()).0[0])], &names);
    let [finding] = &snapshot.findings.list[..] else { panic!("{:?}", summaries(&snapshot)) };
    assert!(
        finding.summary.starts_with(&format!("At gpu-007 mlx5_3 ({}): ", host_address(3, false))),
        "{finding:?}"
    );
    assert!(finding.advice.starts_with("Look at leaf-3 port swp7. "), "{finding:?}");
}

#[test]
fn with_no_names_hosts_behind_one_mac_address_are_one_part() {
    let mut fabric = Fabric::new(9);
    let to_others = |host: u32| {
        [1, 2, 3]
            .map(|step| Connection::new(host, 32 + (host + step) % 32, Verbs::new(Op::Write, 20, 64 << 10)))
    };
    fabric.connections = (0..32).flat_map(to_others).collect();
    fabric.chain_taps(&["capture"]);
    // One subnet, whose senders take turns among four routers.
    fabric.connections.iter_mut().for_each(|it| it.route.routers[0] = 100 + it.active % 4);
    fabric.route_faults.push(RouteFault::EdgeLoss { hosts: (0..32).step_by(4).collect(), share: 0.01 });
    let recording = &fabric.record(&MirrorFaults::default()).0[0];
    let snapshot = measure([("capture", recording)], "");
    let [finding] = &snapshot.findings.list[..] else { panic!("{:?}", summaries(&snapshot)) };
    let is_first_host = |data: &&Vec<u8>| {
        host_address(0, false) == std::net::IpAddr::from(<[u8; 4]>::try_from(&data[26..30]).unwrap())
    };
    let sent = recording.frames.iter().map(|frame| &frame.data).find(is_first_host).unwrap();
    let mac = rocetap_findings::mac_address(sent[6..12].try_into().unwrap());
    assert_eq!(
        Vec::from_iter(finding.place.parts.iter().map(|it| (it.kind, &it.name, it.nics))),
        [(PartKind::Mac, &mac, 8)]
    );
}

#[test]
fn a_dead_server_is_one_black_hole() {
    let (mut fabric, names) = servers(8, 0..0);
    fabric.route_faults = vec![RouteFault::EdgeLoss { hosts: (8..16).collect(), share: 1.0 }];
    let snapshot = measure([("capture", &fabric.record(&MirrorFaults::default()).0[0])], &names);
    assert_eq!(blamed(&snapshot), ["Server gpu-008"], "{:?}", summaries(&snapshot));
    assert_eq!(snapshot.findings.list[0].kind, Kind::BlackHole);
}

/// The cluster with every NIC dead that has this cell in a column of the names file.
fn with_dead(seed: u64, column: &str, nth_nic: usize) -> (ClusterRecording, String) {
    let mut cluster = cluster("fabric-healthy", seed);
    let mut idle = cluster.clone();
    idle.fabric.connections.clear();
    let names = idle.record(&MirrorFaults::default()).names_csv;
    let rows = Vec::from_iter(names.lines().map(|line| Vec::from_iter(line.split(','))));
    let column = rows[0].iter().position(|&heading| heading == column).unwrap();
    let cell_of = |host: u32| {
        let address = host_address(host, false).to_string();
        rows.iter().find(|row| row[0] == address).unwrap()[column]
    };
    let hosts = BTreeSet::from_iter(cluster.fabric.connections.iter().flat_map(|it| [it.active, it.passive]));
    let name = cell_of(*hosts.iter().cycle().nth(nth_nic).unwrap());
    let hosts = hosts.into_iter().filter(|&host| cell_of(host) == name).collect();
    cluster.fabric.route_faults.push(RouteFault::EdgeLoss { hosts, share: 1.0 });
    (cluster.record(&MirrorFaults::default()), name.to_owned())
}

fn assert_one_black_hole(column: &str, kind: &str) {
    for seed in seeds(3) {
        let (recording, name) = with_dead(seed, column, 389 * seed as usize);
        let snapshot = analyze(&recording, None, &recording.names_csv);
        assert_eq!(blamed(&snapshot), [format!("{kind} {name}")], "seed {seed}: {:?}", summaries(&snapshot));
        assert_eq!(snapshot.findings.list[0].kind, Kind::BlackHole);
        assert!(snapshot.stats.hops().iter().all(|hop| hop.counts.lost_packets == 0), "seed {seed}");
    }
}

#[test]
fn a_dead_leaf_is_one_black_hole() {
    assert_one_black_hole("switch", "Switch");
}

#[test]
fn a_dead_rack_is_one_black_hole() {
    assert_one_black_hole("rack", "Rack");
}

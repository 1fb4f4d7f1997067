//! Holds the truth about the fabric of 1,024 NICs to its frames and its names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use rocetap_sim::{ClusterRecording, ClusterScenario, MirrorFaults, PartKind, Recorded};

/// The cells of each address after the first.
type Names<'a> = HashMap<IpAddr, Vec<&'a str>>;
const HOST: usize = 0;
const NIC: usize = 1;
const RAIL: usize = 2;
const SWITCH: usize = 3;

fn record(name: &str, seed: u64, mirror: &str) -> ClusterRecording {
    let mut cluster = ClusterScenario::named(name).unwrap().cluster(seed);
    cluster.fabric.follow_flows = true;
    cluster.record(&mirror.parse().unwrap())
}

fn names(recording: &ClusterRecording) -> Names<'_> {
    let rows = recording.names_csv.lines().skip(1).map(|line| line.split(','));
    rows.map(|mut cells| (cells.next().unwrap().parse().unwrap(), cells.collect())).collect()
}

/// `leaf-2-3` is in `pod-2`.
fn pod(names: &Names, address: IpAddr) -> String {
    format!("pod-{}", &names[&address][SWITCH][5..6])
}

fn hosts(frame: &Recorded) -> [IpAddr; 2] {
    [26, 30].map(|at| IpAddr::from(*frame.data[at..].first_chunk::<4>().unwrap()))
}

/// Packets and marks by tap, source and destination.
fn sightings(recording: &ClusterRecording) -> HashMap<(&str, [IpAddr; 2]), [u64; 2]> {
    let mut counts = HashMap::<_, [u64; 2]>::new();
    for (tap, frame) in recording.taps.iter().flat_map(|(tap, it)| it.frames.iter().map(move |it| (tap, it)))
    {
        let [packets, marks] = counts.entry((tap.as_str(), hosts(frame))).or_default();
        *packets += 1;
        *marks += u64::from(frame.data[15] & 3 == 3);
    }
    counts
}

#[test]
fn the_names_give_each_nic_its_place_and_its_far_peers() {
    let recording = record("fabric-healthy", 1, "");
    let names = names(&recording);
    assert!(recording.names_csv.starts_with("address,host,nic,rail,switch,port,rack,job\n"));
    assert!(recording.names_csv.contains("\n10.3.2.7,gpu-039,mlx5_3,rail-3,leaf-2-3,swp7,rack-10,train-"));
    let distinct = |column: usize| BTreeSet::from_iter(names.values().map(|cells| cells[column])).len();
    assert_eq!((names.len(), std::array::from_fn(distinct)), (1024, [128, 8, 8, 32, 32, 32, 5]));
    let (_, spine) = recording.taps.iter().find(|(name, _)| name == "spine").unwrap();
    assert!((120_000..200_000).contains(&spine.frames.len()), "{}", spine.frames.len());
    let pairs = BTreeSet::from_iter(spine.frames.iter().filter(|frame| frame.wire_len > 4096).map(hosts));
    for role in 0..2 {
        let mut peers = BTreeMap::<_, u32>::new();
        pairs.iter().for_each(|pair| *peers.entry(pair[role]).or_default() += 1);
        assert!(peers.len() == 1024 && peers.values().all(|&peers| peers >= 3));
    }
    let across_rails = pairs.iter().filter(|[src, dst]| names[src][RAIL] != names[dst][RAIL]).count();
    assert!((1..pairs.len() / 10).contains(&across_rails));
    assert!(recording.part.is_none() && recording.truth.finding.is_none());
    for totals in recording.truth.taps.iter().map(|tap| &tap.totals) {
        assert_eq!(totals.retransmitted_packets + totals.ecn_marked_packets + totals.late_packets, 0);
    }
}

#[test]
fn the_hops_agree_with_the_frames_and_only_the_one_at_fault_shows_it() {
    for (seed, name) in (0..).zip(["fabric-bad-rail", "fabric-bad-hop", "fabric-congested-hop"]) {
        let recording = record(name, seed, "");
        let (names, sightings) = (names(&recording), sightings(&recording));
        assert_eq!(recording.truth.hops.len(), 8);
        for hop in &recording.truth.hops {
            let takes_hop =
                |[src, dst]: [IpAddr; 2]| pod(&names, src) == hop.from || pod(&names, dst) == hop.to;
            let [entered, left] = [&hop.from, &hop.to].map(|tap| {
                let counts = sightings.iter().filter(|((at, hosts), _)| at == tap && takes_hop(*hosts));
                counts.fold([0, 0], |sum, (_, counts)| [sum[0] + counts[0], sum[1] + counts[1]])
            });
            assert_eq!([entered[0], left[0]], [hop.packets, hop.packets - hop.lost_packets], "{name}");
            assert_eq!(left[1] - entered[1], hop.ecn_marks_added, "{name}");
            let is_at_fault = recording.part.as_ref().unwrap().name == format!("{} -> {}", hop.from, hop.to);
            let is_congested = is_at_fault && name == "fabric-congested-hop";
            assert_eq!(hop.lost_packets > 0, is_at_fault && !is_congested, "{name}: {hop:?}");
            assert_eq!(
                [hop.ecn_marks_added > 0, hop.mean_queue_ns > 0],
                [is_congested; 2],
                "{name}: {hop:?}"
            );
        }
    }
}

#[test]
fn only_the_pairs_of_the_part_at_fault_lose_packets() {
    for (seed, (name, kind, columns)) in (0..).zip([
        ("fabric-bad-nic", PartKind::Nic, &[HOST, NIC][..]),
        ("fabric-bad-server", PartKind::Server, &[HOST]),
        ("fabric-bad-leaf", PartKind::Switch, &[SWITCH]),
        ("fabric-bad-rail", PartKind::Rail, &[RAIL]),
    ]) {
        let recording = record(name, seed, "");
        let (names, part) = (names(&recording), recording.part.as_ref().unwrap());
        let name_of =
            |address| Vec::from_iter(columns.iter().map(|&column| names[address][column])).join(" ");
        let members = BTreeSet::from_iter(names.keys().filter(|&address| name_of(address) == part.name));
        assert_eq!((part.kind, Vec::from_iter(&part.addresses)), (kind, Vec::from_iter(members)));
        let is_hit = |ends: [IpAddr; 2]| ends.iter().any(|end| part.addresses.contains(end));
        let losses = recording.truth.endpoints.as_chunks().0.iter().map(|[active, passive]| {
            ([active.host, passive.host], active.counts.lost_packets + passive.counts.lost_packets)
        });
        let losses: Vec<_> = losses.filter(|&(_, lost)| lost > 0).collect();
        assert!(losses.len() >= 3 && losses.iter().map(|(_, lost)| lost).sum::<u64>() >= 10, "{name}");
        assert!(losses.iter().all(|&(ends, _)| is_hit(ends)), "{name}");
        let naks = recording.taps.iter().flat_map(|(_, tap)| &tap.frames);
        let naks: Vec<_> = naks.filter(|frame| frame.data[42] == 0x11 && frame.data[54] == 0x60).collect();
        assert!(!naks.is_empty() && naks.iter().all(|frame| is_hit(hosts(frame))), "{name}");
    }
}

#[test]
fn one_mirrors_drops_change_no_other_tap_and_no_hop() {
    let mut cluster = ClusterScenario::named("fabric-bad-hop").unwrap().cluster(3);
    let sound = cluster.clone().record(&MirrorFaults::default());
    cluster.fabric.taps[1].drops = 0.05;
    let holed = cluster.record(&MirrorFaults::default());
    assert_eq!(holed.truth.hops, sound.truth.hops);
    for (index, tap) in holed.truth.taps.iter().enumerate() {
        let frames = [&sound, &holed].map(|recording| recording.taps[index].1.frames.len() as u64);
        assert_eq!(frames[0] - frames[1], tap.dropped_by_mirror);
        assert_eq!(tap.dropped_by_mirror > 0, tap.name == "pod-2");
    }
}

#[test]
fn the_names_and_the_part_follow_the_fabric_to_ipv6() {
    let recording = record("fabric-bad-server", 4, "ipv6");
    let (names, addresses) = (names(&recording), &recording.part.as_ref().unwrap().addresses);
    assert_eq!(*addresses, recording.truth.finding.as_ref().unwrap().hosts);
    assert!(addresses.iter().all(|address| address.is_ipv6() && names.contains_key(address)));
    let pairs = &recording.truth.taps[0].pairs;
    assert!(!pairs.is_empty() && pairs.iter().all(|pair| names.contains_key(&pair.src)));
}

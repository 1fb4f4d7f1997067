//! Reads the frames of training jobs as bytes, and holds them to NCCL's protocol and to the job's truth.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;

use rocetap_sim::load::Load;
use rocetap_sim::{
    Collective, ConnectionTruth, End, Immediate, Job, JobFault, JobRecording, JobScenario, Kind, Layout,
    MAX_FRAME_LEN, MirrorFaults, Pattern, Recorded, View,
};

const SECOND: u64 = 1_000_000_000;
const BTH: usize = 42;

fn job(name: &str, seed: u64, ranks: u32) -> Job {
    let mut job = JobScenario::named(name).unwrap().job_of(seed, ranks);
    job.tap.snap_len = 600;
    Job { follow_flows: false, ..job }
}

fn record(job: &Job) -> JobRecording {
    job.record(&MirrorFaults::default())
}

fn big(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn little(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn source(frame: &Recorded) -> IpAddr {
    <[u8; 4]>::try_from(&frame.data[26..30]).unwrap().into()
}

#[derive(Clone, Debug, Default)]
struct Write {
    time_ns: u64,
    qp: usize,
    is_cts: bool,
    address: u64,
    key: u64,
    len: u64,
    immediate: Option<[u8; 4]>,
    /// The start of its last packet's.
    payload: Vec<u8>,
}

/// By connection, in the order in which they ended.
fn writes(run: &JobRecording) -> Vec<Vec<Write>> {
    let qps = run.job.connections[0].qps.len();
    let (mut open, mut writes) = (BTreeMap::new(), vec![Vec::new(); run.job.connections.len()]);
    for frame in &run.recording.frames {
        let (label, opcode, mut rest) = (frame.label.unwrap(), frame.data[BTH], &frame.data[BTH + 12..]);
        let (Kind::Request { transmission: 0, .. }, Some(writes)) =
            (label.kind, writes.get_mut(label.connection / qps))
        else {
            continue;
        };
        let write: &mut Write = open.entry((label.connection, label.from)).or_default();
        if matches!(opcode, 6 | 10 | 11) {
            (write.address, write.key, write.len) = (big(&rest[..8]), big(&rest[8..12]), big(&rest[12..16]));
            (write.time_ns, write.qp, write.is_cts) =
                (frame.time_ns, label.connection % qps, label.from == End::Passive);
            rest = &rest[16..];
        }
        write.immediate = matches!(opcode, 9 | 11).then(|| rest.split_off(..4).unwrap().try_into().unwrap());
        if opcode >= 8 {
            writes.push(Write { payload: rest.to_vec(), ..write.clone() });
        }
    }
    writes
}

/// Address, room, key, count, tag and index of each element.
fn elements(cts: &Write, layout: Layout) -> Vec<[u64; 6]> {
    let (len, [key, count, tag, index]) = match layout {
        Layout::V2_18 | Layout::V2_19 => (32, [12, 16, 20, 24]),
        Layout::V2_20 => (64, [12, 20, 24, 32]),
        Layout::V2_24 => (64, [16, 32, 36, 40]),
        Layout::V2_30 => (64, [16, 48, 52, 56]),
    };
    let fields = [(0, 8), (8, 4), (key, 4), (count, 4), (tag, 4), (index, 8)];
    let element = |bytes: &[u8]| fields.map(|(at, len)| little(&bytes[at..at + len]));
    cts.payload[..cts.len as usize].chunks(len).map(element).collect()
}

/// Gives the most CTSs that were open at once.
fn check_connection(job: &Job, truth: &ConnectionTruth, writes: &[Write]) -> usize {
    let (fifo_step, fifo_slots) = match job.layout {
        Layout::V2_18 => (256, 64),
        Layout::V2_19 => (256, 256),
        _ => (512, 256),
    };
    let sharing_qps = if job.splits { job.qps as usize } else { 1 };
    let (mut announced, mut most_open, mut bytes) = (Vec::new(), 0, 0);
    let mut open = vec![VecDeque::new(); job.qps as usize];
    let mut sizes = Vec::<Vec<u64>>::new();
    let mut immediates = Vec::new();
    for write in writes {
        if write.is_cts {
            let (transfer, elements) = (announced.len(), elements(write, job.layout));
            assert_eq!((write.qp, write.immediate), (0, None));
            assert_eq!(write.address, writes[0].address + transfer as u64 % fifo_slots * fifo_step);
            assert_eq!(Vec::from_iter(elements.iter().map(|e| e[4] as u32)), truth.sender_ranks);
            assert!(elements.iter().all(|e| (e[3], e[5]) == (elements.len() as u64, transfer as u64 + 1)));
            (0..sharing_qps).for_each(|nth| open[(transfer + nth) % job.qps as usize].push_back(transfer));
            most_open = most_open.max(open.iter().flatten().collect::<BTreeSet<_>>().len());
            sizes.push(vec![0; elements.len()]);
            announced.push(elements);
            continue;
        }
        let transfer = *open[write.qp].front().expect("data needs a CTS");
        let fits = |&[address, room, key, ..]: &[u64; 6]| {
            write.key == key && address <= write.address && write.address + write.len <= address + room
        };
        let element = announced[transfer].iter().rposition(fits);
        if let Some(element) = element {
            assert_eq!((write.address - announced[transfer][element][0]) % 128, 0);
            sizes[transfer][element] += write.len;
            bytes += write.len;
        }
        assert!(element.is_some() || write.immediate.is_some(), "{write:?}");
        if write.immediate.is_some() {
            immediates.push((transfer, write, element.is_some()));
            open[write.qp].pop_front();
        }
    }
    assert_eq!(immediates.len(), sharing_qps * truth.transfers as usize);
    for (transfer, write, has_data) in immediates {
        check_immediate(job, transfer as u32, &sizes[transfer], write, has_data);
    }
    assert_eq!((announced.len() as u32, bytes), (truth.cts, truth.bytes));
    most_open
}

fn check_immediate(job: &Job, transfer: u32, sizes: &[u64], write: &Write, has_data: bool) {
    let (is_group, is_old) = (sizes.len() > 1, job.layout <= Layout::V2_19);
    assert_eq!(has_data, !(is_group || job.adaptive_routing && sizes[0] > 8192));
    if is_group && !is_old {
        assert_eq!(Vec::from_iter(write.payload[..write.len as usize].chunks(4).map(little)), sizes);
    } else if !has_data {
        assert_eq!((write.address, write.key, write.len), (0, 0, 0));
    }
    let size = if is_group { u32::from(is_old) * ((1 << sizes.len()) - 1) } else { sizes[0] as u32 };
    let expected = match job.immediate {
        Immediate::SizeLittleEndian => size.to_le_bytes(),
        Immediate::SizeBigEndian => size.to_be_bytes(),
        Immediate::RequestNumber => transfer.to_be_bytes(),
    };
    assert_eq!(write.immediate, Some(expected));
}

#[test]
fn every_transfer_answers_the_oldest_open_cts_in_the_form_of_its_version() {
    let mut seen = BTreeSet::new();
    for (name, slots) in
        [("nccl-ring", 4), ("nccl-tree", 8), ("nccl-all-to-all", 8), ("nccl-pipeline-and-ring", 8)]
    {
        for seed in 0..30 {
            let job = Job { layout: Layout::ALL[seed as usize % 5], steps: 10, ..job(name, seed, 8) };
            let run = record(&job);
            assert_eq!(run.job.step_ends_ns.len(), job.steps as usize, "{job:?}");
            for (truth, writes) in run.job.connections.iter().zip(writes(&run)) {
                let most_open = check_connection(&job, truth, &writes);
                assert!(most_open <= slots && truth.cts == truth.transfers, "{most_open} open: {truth:?}");
                let cases = [
                    (most_open == slots, format!("{slots} open")),
                    (truth.cts > job.layout.slots(), format!("{:?} wraps", job.layout)),
                    (truth.sender_ranks.len() > 1, format!("old group: {}", job.layout < Layout::V2_20)),
                    (job.qps > 1, format!("splits: {}", job.splits)),
                    (writes.iter().any(|write| write.key == 0), format!("{:?}", job.immediate)),
                ];
                seen.extend(cases.into_iter().filter(|case| case.0).map(|case| case.1));
            }
        }
    }
    assert_eq!(seen.len(), 2 + Layout::ALL.len() + 2 + 2 + 3, "{seen:?}");
}

/// As NCCL 2.20.5 over Soft-RoCE does with 1 byte and with 24 KiB.
#[test]
fn a_ring_of_three_sends_what_a_real_one_does() {
    let collectives = [1, 24 << 10].map(|bytes| Collective { after: 0.5, bytes }).into();
    let plain =
        Job { gpus_per_server: 1, channels: 1, qps: 1, adaptive_routing: false, ..job("nccl-ring", 1, 3) };
    let run = record(&Job { steps: 1, collectives, ..plain });
    let mut single_bytes = 0;
    for writes in writes(&run) {
        assert!(writes.iter().all(|write| write.address != 0));
        let sizes: Vec<_> = writes.iter().filter(|write| !write.is_cts).map(|write| write.len).collect();
        assert_eq!(sizes[8..], [8192, 0].repeat(4));
        single_bytes += sizes[..8].iter().sum::<u64>();
    }
    assert_eq!(single_bytes, 4);
    let first = &run.recording.frames.iter().find(|frame| frame.label.unwrap().connection == 0).unwrap();
    assert_eq!(big(&first.data[BTH + 9..BTH + 12]), 0);
}

#[test]
fn a_ring_leaves_each_server_once_and_its_truth_agrees_with_the_names() {
    for (seed, pxn) in [(1, false), (2, true)] {
        let run =
            record(&Job { gpus_per_server: 4, channels: 2, steps: 2, pxn, ..job("nccl-ring", seed, 24) });
        let ranks = &run.job.ranks;
        assert!(!ranks.is_sorted_by_key(|rank| rank.address));
        for rank in ranks {
            assert!(run.names_csv.contains(&format!("\n{},{},", rank.address, rank.server)));
        }
        for (channel, ring) in run.job.rings.iter().enumerate() {
            assert_eq!(BTreeSet::from_iter(ring.iter().copied()), (0..24).collect());
            let hops = (0..24).map(|at| (ring[at], ring[(at + 1) % 24]));
            let leaving = hops.filter(|&(from, to)| ranks[from as usize].server != ranks[to as usize].server);
            let connections: Vec<_> = run.job.connections.iter().filter(|c| c.channel == channel).collect();
            let ends = connections.iter().map(|c| (c.sender_ranks[0], c.receiver_rank));
            assert_eq!((connections.len(), BTreeSet::from_iter(ends)), (6, leaving.collect()));
            let nics: BTreeSet<_> = connections.iter().flat_map(|c| [c.sender, c.receiver]).collect();
            assert_eq!(nics.len(), if pxn { 6 } else { 12 });
        }
    }
}

#[test]
fn the_two_trees_span_the_servers_and_hardly_share_an_inner_one() {
    for servers in 4..=17 {
        let run = record(&Job { gpus_per_server: 1, channels: 2, steps: 1, ..job("nccl-tree", 3, servers) });
        let inner = [0, 1].map(|channel| {
            let edges: Vec<_> = run.job.connections.iter().filter(|c| c.channel == channel).collect();
            let degree = |rank| edges.iter().filter(|c| c.receiver_rank == rank).count();
            assert_eq!(edges.len() as u32, 2 * (servers - 1));
            assert!((0..servers).all(|rank| (1..=3).contains(&degree(rank))));
            BTreeSet::from_iter((0..servers).filter(|&rank| degree(rank) > 1))
        });
        assert!(inner[0].is_disjoint(&inner[1]), "{inner:?}");
        assert_eq!(run.job.step_ends_ns.len(), 1);
    }
}

#[test]
fn a_late_rank_costs_each_step_its_lateness_and_its_victims_keep_others_waiting_too() {
    let fault = Some(JobFault::LateRank { share: 0.5, from_step: 0 });
    let job = Job { gpus_per_server: 1, fault, culprit: Some(3), ..job("nccl-ring", 4, 6) };
    let (run, late_ns) = (record(&job), job.compute_ns / 2);
    let is_near = |ns: u64, wanted: u64| ns.abs_diff(wanted) < job.compute_ns / 10;
    assert!(is_near(run.job.step_ns.unwrap(), 3 * late_ns));
    assert!((0.25..0.35).contains(&run.job.communicating_share.unwrap()));
    for rank in &run.job.ranks {
        assert!(is_near(rank.lateness_ns, if rank.rank == 3 { late_ns } else { 0 }), "{rank:?}");
    }
    for c in &run.job.connections {
        let waits = [c.waiting_for_sender_ns, c.waiting_for_receiver_ns].map(|ns| ns / u64::from(job.steps));
        assert!(
            is_near(waits[usize::from(c.receiver_rank == 3)], late_ns)
                || c.sender_ranks != [3] && c.receiver_rank != 3
        );
    }
    let waited_for =
        run.job.connections.iter().filter(|c| c.waiting_for_sender_ns > late_ns * u64::from(job.steps) / 2);
    assert!(waited_for.count() >= 3);
    assert_eq!(run.truth.finding.unwrap().hosts, [run.job.ranks[3].address]);
}

#[test]
fn no_cts_goes_out_before_its_rank_has_entered_the_collective() {
    for seed in 0..10 {
        let run = record(&job("nccl-late-server", seed, 12));
        for (truth, writes) in run.job.connections.iter().zip(writes(&run)) {
            for cts in writes.iter().filter(|write| write.is_cts) {
                let is_inside = run.job.collectives.iter().any(|collective| {
                    let mut entered = collective.entries_ns.iter().take_while(|&&(_, ns)| ns <= cts.time_ns);
                    cts.time_ns < collective.end_ns && entered.any(|&(rank, _)| rank == truth.receiver_rank)
                });
                assert!(is_inside, "seed {seed}");
            }
        }
    }
}

#[test]
fn a_hang_leaves_cts_open_and_only_a_dead_nic_draws_retries() {
    for name in ["nccl-hung-rank", "nccl-hung-stage", "nccl-dead-nic"] {
        for seed in 0..15 {
            let run = record(&job(name, seed, 8));
            let (began_ns, frames) = (run.job.hang_began_ns.unwrap(), &run.recording.frames);
            let has_open_cts = run.job.connections.iter().any(|c| c.cts > c.transfers);
            assert!(has_open_cts || name == "nccl-dead-nic", "{name} {seed}");
            assert!(frames.last().unwrap().time_ns > began_ns + 39 * SECOND);
            let is_retry =
                |frame: &Recorded| matches!(frame.label.unwrap().kind, Kind::Request { transmission: 7, .. });
            assert_eq!(frames.iter().any(is_retry), name == "nccl-dead-nic", "{name} {seed}");
            let culprit = run.job.culprit.unwrap().addresses[0];
            let mut after = frames.iter().filter(|frame| frame.time_ns > began_ns + SECOND / 1000);
            assert!(name != "nccl-dead-nic" || after.all(|frame| source(frame) != culprit));
        }
    }
}

#[test]
fn a_hung_gpu_inside_a_server_backs_the_ring_up() {
    let fault = Some(JobFault::HungRank { step: 0, midway: false });
    let job = Job { gpus_per_server: 4, channels: 1, pxn: false, fault, ..job("nccl-ring", 1, 32) };
    let sound = record(&Job { fault: None, steps: 1, ..job.clone() }).job;
    let (entry, ring) = (sound.connections[0].receiver_rank, &sound.rings[0]);
    let next = ring[(ring.iter().position(|&rank| rank == entry).unwrap() + 1) % ring.len()];
    let hung = record(&Job { culprit: Some(next), ..job }).job;
    // The GPU before it fills their four slots with two slices of its own and two that it receives.
    assert_eq!((hung.connections[0].cts, hung.connections[0].transfers), (2 + 4, 2 + 4));
}

#[test]
fn a_partial_tap_sees_the_connections_that_the_truth_says() {
    for seed in 0..15 {
        let job = job("nccl-hung-unseen", seed, 16);
        let run = record(&job);
        let seen: Vec<_> = writes(&run).iter().map(|writes| !writes.is_empty()).collect();
        assert_eq!(seen, Vec::from_iter(run.job.connections.iter().map(|c| c.in_view)));
        assert!(seen.contains(&true) && seen.contains(&false));
        let culprit = run.job.culprit.unwrap();
        let shows =
            run.recording.frames.iter().any(|frame| culprit.server_addresses.contains(&source(frame)));
        assert_eq!([shows, culprit.in_view], [job.view == View::BesideCulprit; 2]);
    }
}

#[test]
fn a_bad_link_slows_the_collectives_by_more_than_it_holds_any_rank_back() {
    for (name, seed) in [("nccl-slow-link", 1), ("nccl-slow-link", 2), ("nccl-lossy-link", 1)] {
        let job = Job { pattern: Pattern::Ring, first_timeout_ns: Some(300_000), ..job(name, seed, 8) };
        let (bad, sound) = (record(&job).job, record(&Job { fault: None, ..job.clone() }).job);
        assert!(bad.bus_bandwidth.unwrap() < 0.7 * sound.bus_bandwidth.unwrap(), "{name}");
        // The ranks behind the link leave a collective last, and so enter the next one last.
        let cost_ns =
            (bad.step_ends_ns.last().unwrap() - sound.step_ends_ns.last().unwrap()) / u64::from(job.steps);
        for (rank, before) in bad.ranks.iter().zip(&sound.ranks) {
            assert!(rank.lateness_ns < before.lateness_ns + cost_ns, "{name}");
        }
    }
}

#[test]
fn bus_bandwidth_nears_the_link_rate_for_a_large_ring_all_reduce() {
    let collectives = vec![Collective { after: 1.0, bytes: 12 << 20 }];
    let plain = Job { gpus_per_server: 1, channels: 1, link_gbps: 100, mtu: 4096, ..job("nccl-ring", 1, 4) };
    let run = record(&Job { steps: 1, collectives, ..plain });
    assert!(run.job.connections.iter().all(|c| (c.transfers, c.bytes) == (2 * 12, 18 << 20)));
    let gbps = run.job.bus_bandwidth.unwrap() * 8e-9;
    assert!((85.0..100.0).contains(&gbps), "{gbps}");
}

#[test]
fn sound_jobs_finish_and_the_trickle_marks_the_end() {
    for scenario in JobScenario::ALL.into_iter().filter(JobScenario::is_sound) {
        let job = job(scenario.name, 5, 8);
        let (run, quiet) = (record(&job), record(&Job { trickle: false, ..job.clone() }));
        assert_eq!((run.job.step_ends_ns.len(), run.truth.finding), (job.steps as usize, None));
        let end_ns = |run: &[Recorded]| run.last().unwrap().time_ns;
        let (ended_ns, tailed_ns) = (end_ns(&quiet.recording.frames), end_ns(&run.recording.frames));
        assert!(tailed_ns.abs_diff(ended_ns + job.tail_ns) < SECOND, "{}", scenario.name);
        let longest_ns = run.job.step_ends_ns.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap();
        let pauses = ["nccl-start", "nccl-checkpoint", "nccl-hiccup"].contains(&scenario.name);
        assert_eq!(longest_ns > run.job.step_ns.unwrap() * 5 / 4, pauses, "{}", scenario.name);
    }
}

#[test]
fn draws_are_cheap_and_some_have_1024_ranks() {
    for scenario in JobScenario::ALL {
        let frames: Vec<_> = (0..300).map(|seed| scenario.job(seed).frames()).collect();
        assert!(frames.iter().sum::<u64>() < 300 * 55_000, "{}", scenario.name);
        assert!(frames.iter().all(|&frames| frames < 800_000), "{}", scenario.name);
    }
    let steady = JobScenario::named("nccl-steady").unwrap();
    let largest = (0..300).map(|seed| steady.job(seed)).find(|job| job.ranks == 1024).unwrap();
    let job = Job { steps: 1, ..largest };
    let run = record(&job);
    assert_eq!((run.job.ranks.len(), run.job.step_ends_ns.len()), (1024, 1));
    assert!(job.frames().abs_diff(run.truth.taps[0].frames) < job.frames() / 4);
}

#[test]
fn the_benchmark_stream_writes_where_its_cts_says() {
    let mut stream = Load { qps: 1, ..Load::named("nccl").unwrap() }.stream(6_000, 1);
    let (mut buffer, mut open, mut index) = ([0; MAX_FRAME_LEN], VecDeque::new(), 0);
    while stream.fill(&mut buffer).is_some() {
        let (reth, element) = (&buffer[BTH + 12..], &buffer[BTH + 28..]);
        match buffer[BTH] {
            10 => {
                index += 1;
                assert_eq!((big(&reth[12..16]), little(&element[32..40])), (64, index));
                open.push_back((little(&element[..8]), little(&element[12..16])));
            }
            6 => assert_eq!((open.len(), open.pop_front()), (4, Some((big(&reth[..8]), big(&reth[8..12]))))),
            9 => assert_eq!(little(&reth[..4]), 16 * 4096),
            opcode => assert!(opcode == 7 || opcode == 17),
        }
    }
    assert!(index > 256);
}

//! Whether a capture holds the evidence of its fabric's fault. This reads the simulator's truth and the mirror's
//! settings, and never a report.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rocetap_sim::{Counts, Finding, IoOp, MirrorFaults, PairTruth, TapTruth, Truth};

/// The like messages or I/Os that a comparison of speeds needs.
const SAMPLES: usize = 16;
/// A tenth of the least delay that a storage scenario adds.
const IO_PRECISION_NS: u64 = 50_000;

pub fn is_partial(faults: &MirrorFaults) -> bool {
    faults.drops > 0.0
        || faults.sampling.or(faults.every).is_some()
        || faults.lag_share.is_some()
        || faults.replies_elsewhere > 0.0
}

fn keeps_nearly_all(faults: &MirrorFaults) -> bool {
    !is_partial(&MirrorFaults {
        drops: if faults.drops < 0.01 { 0.0 } else { faults.drops },
        ..faults.clone()
    })
}

/// How far off a time from a request to its reply can be.
fn blur_ns(faults: &MirrorFaults) -> u64 {
    faults.tick_ns.unwrap_or(0) + faults.skew_ns.unsigned_abs()
}

/// Pause frames have no IP address, so only ACK latencies lead to their host.
pub fn shows_hosts(faults: &MirrorFaults, finding: &Finding) -> bool {
    finding.kind != "pfc_storm" || blur_ns(faults) == 0 && !faults.two_taps
}

pub fn shows_fault(truth: &Truth, faults: &MirrorFaults) -> bool {
    let (Finding { kind, hosts }, tap) = (truth.finding.as_ref().unwrap(), &truth.taps[0]);
    let is_hit = |host: &IpAddr| hosts.is_empty() || hosts.contains(host);
    let pairs =
        || tap.pairs.iter().filter(|pair| is_hit(&pair.src) || is_hit(&pair.dst)).map(|pair| &pair.counts);
    let sum = |count: fn(&Counts) -> u64| pairs().map(count).sum::<u64>();
    let congested = || {
        let is_marked =
            |pair: &&PairTruth| pair.counts.ecn_marked_packets >= (pair.counts.roce_packets / 10).max(10);
        tap.pairs.iter().filter(is_marked).map(|pair| pair.counts.ecn_marked_packets)
    };
    match *kind {
        "packet_loss" | "silent_loss" | "bad_path" => {
            sum(|counts| {
                counts.naks["sequence"] + counts.implied_naks + counts.timeouts + counts.unexplained_retries
            }) >= 10
        }
        "black_hole" => pairs().any(|counts| counts.failed_messages > 0 && counts.timeouts >= 5),
        "receiver_not_ready" => sum(|counts| counts.naks["rnr"]) >= 10,
        "fatal_nak" => {
            sum(|counts| counts.naks.values().sum::<u64>() - counts.naks["sequence"] - counts.naks["rnr"]) > 0
        }
        "incast" | "in_network_congestion" => congested().count() >= 3 && congested().sum::<u64>() >= 100,
        "pfc_storm" => tap.pause_frames > 100,
        // A message whose reply is out of view is settled too late to date a change by.
        "straggler" | "slowdown"
            if hosts.len() != 1 && (faults.lag_share.is_some() || faults.replies_elsewhere > 0.0) =>
        {
            false
        }
        "straggler" => shows_speeds(tap, hosts[0], faults),
        "slowdown" => {
            shows_speeds(tap, tap.messages.first().map_or(IpAddr::from([0; 4]), |it| it.src), faults)
        }
        // These rest on a few packets, or on a fair share of all.
        "connection_failed" | "mtu_mismatch" | "io_error" | "io_hang" | "misconfiguration" | "imbalance" => {
            keeps_nearly_all(faults)
                && !(*kind == "imbalance" && tap.totals.duplicate_packets > 0 || faults.two_taps)
        }
        "slow_storage" | "slow_compute" | "slow_network" => {
            blur_ns(faults) <= IO_PRECISION_NS && !faults.two_taps && shows_ios(truth, hosts[0])
        }
        _ => panic!("no evidence is known for {kind}"),
    }
}

/// The straggler and three peers have whole messages that last ten ticks of the clock.
fn shows_speeds(tap: &TapTruth, straggler: IpAddr, faults: &MirrorFaults) -> bool {
    let mut timed = BTreeMap::<_, usize>::new();
    for message in &tap.messages {
        *timed.entry(message.src).or_default() +=
            usize::from(message.fct_ns > Some(10 * faults.tick_ns.unwrap_or(0)));
    }
    timed.retain(|_, messages| *messages >= SAMPLES);
    timed.contains_key(&straggler) && timed.len() >= 4
}

/// Both taps saw whole writes of the culprit, and of three other pairs or else nearly all of the only pair's.
fn shows_ios(truth: &Truth, culprit: IpAddr) -> bool {
    let mut whole = BTreeMap::<_, usize>::new();
    for path in truth.io_paths.iter().filter(|path| path.op == IoOp::Write) {
        let is_whole = |tap: &TapTruth| {
            let mut ios =
                tap.ios.iter().filter(|io| (io.connection, io.serial) == (path.connection, path.serial));
            ios.any(|io| io.dal_ns.and(io.dpl_ns).is_some())
        };
        *whole.entry([path.host, path.target]).or_default() += usize::from(truth.taps.iter().all(is_whole));
    }
    whole.retain(|_, ios| *ios >= SAMPLES);
    let (hit, others): (Vec<_>, Vec<_>) = whole.iter().partition(|(hosts, _)| hosts.contains(&culprit));
    match truth.endpoints.len() {
        2 => hit.iter().any(|&(_, &ios)| ios >= 20 * SAMPLES),
        _ => !hit.is_empty() && others.len() >= hit.len().max(3),
    }
}

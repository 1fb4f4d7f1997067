//! Puts a case into words and numbers. Hosts stay out of the words, so that readers can show their names.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rocetap_track::Endpoint;

use super::blame::Subject;
use super::evidence::{Count, Evidence, Family, MAX_PAIRS};
use super::lag::{Against, Lag};
use super::ledger::Case;
use super::storms::Storm;
use super::{Finding, FindingQp, Severity};
use crate::{SECOND_NS, units};

const WORST_QPS: usize = 8;
const LISTED_PORTS: usize = 8;
/// A host that has lagged its peers this long, and never did better, is probably built that way.
const BY_DESIGN_NS: u64 = 600 * SECOND_NS;

struct Words {
    kind: &'static str,
    severity: Severity,
    summary: String,
    evidence: Vec<(&'static str, f64)>,
    advice: String,
}

pub(super) fn finding(case: &Case, point: &str) -> Finding {
    let evidence = &case.evidence;
    let words = match (case.family, &evidence.storm, &evidence.lag) {
        (_, Some(storm), _) => pfc_storm(storm),
        (Family::Straggler, _, Some(lag)) => straggler(evidence, lag),
        (_, _, Some(lag)) => slow_io(case, lag),
        (Family::Capture, ..) => capture_loss(evidence),
        (Family::Refusal, ..) => fatal_nak(evidence),
        (Family::BlackHole, ..) => black_hole(evidence),
        (Family::NotReady, ..) => receiver_not_ready(evidence),
        (Family::Congestion, ..) => congestion(case),
        _ => loss(case),
    };
    let (src, dst, hosts) = hosts(case);
    let mut flows: Vec<_> = evidence.flows.iter().collect();
    flows.sort_by_key(|&(_, &events)| Reverse(events));
    let qps = flows.into_iter().take(WORST_QPS).map(|(flow, &events)| FindingQp {
        src: flow.hosts.src.ip(),
        dst: flow.hosts.dst.ip(),
        vni: flow.hosts.vni.get(),
        qpn: flow.qpn.map(|qpn| qpn.get()),
        udp_port: flow.udp_port,
        events,
    });
    Finding {
        id: format!("{:012x}", case.id >> 16),
        kind: words.kind,
        severity: words.severity,
        point: point.to_owned(),
        src: src.map(Endpoint::ip),
        dst: dst.map(Endpoint::ip),
        hosts: hosts.into_iter().map(Endpoint::ip).collect(),
        start_ns: evidence.span.start_ns.min(evidence.span.end_ns),
        end_ns: evidence.span.end_ns,
        ongoing: false,
        summary: words.summary,
        evidence: words.evidence.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        qps: qps.collect(),
        advice: words.advice,
    }
}

fn hosts(case: &Case) -> (Option<Endpoint>, Option<Endpoint>, BTreeSet<Endpoint>) {
    let pairs = &case.evidence.pairs;
    let stalled = case.evidence.storm.and_then(|storm| storm.stalled);
    let only = pairs.first().filter(|_| pair_count(&case.evidence) == 1 && case.family != Family::Straggler);
    let at_fault = match stalled.map_or(case.subject, Subject::Host) {
        Subject::Host(host) => BTreeSet::from([host]),
        _ => pairs.iter().flat_map(|hosts| [hosts.src, hosts.dst]).collect(),
    };
    match (only, case.subject) {
        (Some(pair), _) => (Some(pair.src), Some(pair.dst), at_fault),
        (_, Subject::Host(host))
            if case.family == Family::Straggler || pairs.iter().all(|pair| pair.src == host) =>
        {
            (Some(host), None, at_fault)
        }
        (_, Subject::Host(host)) => (None, Some(host), at_fault),
        _ => (None, stalled, at_fault),
    }
}

fn pair_count(evidence: &Evidence) -> usize {
    evidence.pairs.iter().map(|&hosts| Subject::pair(hosts)).collect::<BTreeSet<_>>().len()
}

fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", units::count(count), if count == 1 { "" } else { "s" })
}

/// As in "4 peers" or "64 peers or more".
fn pairs_as(evidence: &Evidence, noun: &str) -> String {
    let more = if evidence.pairs.len() >= MAX_PAIRS { " or more" } else { "" };
    format!("{}{more}", counted(pair_count(evidence) as u64, noun))
}

fn extent(case: &Case) -> String {
    match case.subject {
        _ if pair_count(&case.evidence) == 1 => String::new(),
        Subject::Host(_) => format!(" with {}", pairs_as(&case.evidence, "peer")),
        _ => format!(" on {} with no host in common", pairs_as(&case.evidence, "pair")),
    }
}

/// The counts that are not zero, as in "3 timeouts, 1 implied NAK".
fn listed(counts: &[(u64, &str)]) -> String {
    let named: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|&(count, noun)| counted(count, noun)).collect();
    named.join(", ")
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(part).max(1) as f64
}

fn graded(value: f64, warning: f64, critical: f64) -> Severity {
    Severity::ALL[usize::from(value >= warning) + usize::from(value >= critical)]
}

/// The bad ports of the pairs that have some, and how many ports those pairs use, if they explain most losses.
fn bad_ports(evidence: &Evidence) -> Option<(Vec<u16>, usize)> {
    let (mut bad, mut all, mut explained, mut losses) = (Vec::new(), 0, 0, 0);
    for ports in evidence.ports.values() {
        losses += ports.losses();
        if let Some(numbers) = ports.bad() {
            bad.extend(numbers);
            (all, explained) = (all + ports.len(), explained + ports.losses());
        }
    }
    (2 * explained > losses).then_some((bad, all))
}

fn loss(case: &Case) -> Words {
    let evidence = &case.evidence;
    let (ahead, behind, packets) =
        (evidence[Count::LostAhead], evidence[Count::LostBehind], evidence[Count::Packets]);
    let (naks, implied, timeouts) =
        (evidence.sequence_naks(), evidence[Count::ImpliedNaks], evidence[Count::Timeouts]);
    let rate = share(evidence.events, packets);
    let signs = listed(&[(naks, "sequence NAK"), (implied, "implied NAK"), (timeouts, "timeout")]);
    let signs = format!("{signs} in {}", counted(packets, "packet"));
    let (side, stretch) = match (ahead, behind) {
        _ if 2 * (ahead + behind) <= naks + implied => ("", "between the hosts"),
        _ if ahead >= 9 * behind => (" ahead of the tap", "between the requester and the tap"),
        _ if behind >= 9 * ahead => (" behind the tap", "between the tap and the responder"),
        _ => (" on both sides of the tap", "between the hosts"),
    };
    let check = match case.subject {
        Subject::Pair(_) => format!(
            "Check FCS errors and discards on the ports {stretch}, and that PFC covers this priority."
        ),
        Subject::Host(_) => {
            "Check this host's cable, optics and switch port for FCS errors and discards.".into()
        }
        Subject::Fabric => {
            "Check the switches that these pairs share for discards, their PFC settings, and whether \
                            adaptive routing reorders packets."
                .into()
        }
    };
    let mut numbers = vec![
        ("sequence_naks", naks as f64),
        ("lost_ahead_of_tap", ahead as f64),
        ("lost_behind_tap", behind as f64),
        ("implied_naks", implied as f64),
        ("timeouts", timeouts as f64),
        ("packets", packets as f64),
        ("loss_share", rate),
        ("pairs", pair_count(evidence) as f64),
    ];
    let extent = extent(case);
    let (kind, summary, advice) = if let Some((bad, all)) = bad_ports(evidence) {
        numbers.extend([("bad_ports", bad.len() as f64), ("ports", all as f64)]);
        let named: Vec<_> = bad.iter().take(LISTED_PORTS).map(u16::to_string).collect();
        let named = named.join(", ") + if bad.len() > LISTED_PORTS { ", ..." } else { "" };
        (
            "bad_path",
            format!(
                "Packets are lost{side}{extent} on {} of {all} UDP source ports ({named}): {signs}.",
                bad.len()
            ),
            "Find the ECMP or LAG member that these ports hash to, check its error counters, and drain it."
                .into(),
        )
    } else if evidence.is_silent() {
        (
            "silent_loss",
            format!("Packets are lost{extent} with no NAK to tell: {signs}."),
            format!("Each loss stalls its QP for a whole ACK timeout, and FNR does not show it. {check}"),
        )
    } else {
        ("packet_loss", format!("Packets are lost{side}{extent}: {signs}."), check)
    };
    // A timeout costs far more than a NAK.
    let cost = share(naks + implied + 10 * timeouts, packets);
    let worst = if evidence.events >= 10 { Severity::Critical } else { Severity::Warning };
    Words { kind, severity: graded(cost, 1e-5, 1e-3).min(worst), summary, evidence: numbers, advice }
}

fn black_hole(evidence: &Evidence) -> Words {
    let (retries, interval_ns) = evidence.retries;
    Words {
        kind: "black_hole",
        severity: Severity::Critical,
        summary: format!(
            "Requests go unanswered on {}: up to {retries} retries, {} apart.",
            counted(evidence.events.max(1), "QP"),
            units::time(Some(interval_ns))
        ),
        evidence: vec![
            ("qps", evidence.events.max(1) as f64),
            ("retries", retries.into()),
            ("retry_interval_ns", interval_ns as f64),
            ("pairs", pair_count(evidence) as f64),
        ],
        advice: "Check that the host, its link and its process are up; then routes, ACLs and the MTU along the path. \
                 The application sees \"transport retry counter exceeded\"."
            .into(),
    }
}

fn fatal_nak(evidence: &Evidence) -> Words {
    let kinds = [
        (
            Count::RemoteAccess,
            "remote_access",
            "remote access error",
            "the rkey, bounds and access flags of the memory region, and whether it was deregistered early",
        ),
        (
            Count::InvalidRequest,
            "invalid_request",
            "invalid request",
            "the size of the receive buffers, the QP's access flags and its limit on outstanding reads",
        ),
        (
            Count::RemoteOperation,
            "remote_operation",
            "remote operation error",
            "the responder's receive requests and its kernel log",
        ),
    ];
    let checks: Vec<_> = kinds.iter().filter(|kind| evidence[kind.0] > 0).map(|kind| kind.3).collect();
    Words {
        kind: "fatal_nak",
        severity: Severity::Critical,
        summary: format!(
            "The responder refused a request, which ends the connection: {}.",
            listed(&kinds.map(|(count, _, noun, _)| (evidence[count], noun)))
        ),
        evidence: kinds.iter().map(|&(count, name, ..)| (name, evidence[count] as f64)).collect(),
        advice: format!("The network is not at fault. Check {}.", checks.join("; ")),
    }
}

fn receiver_not_ready(evidence: &Evidence) -> Words {
    Words {
        kind: "receiver_not_ready",
        severity: graded(evidence.events as f64, 10.0, f64::INFINITY),
        summary: format!(
            "The receiver had no buffer ready: {} to {}.",
            counted(evidence.events, "RNR NAK"),
            pairs_as(evidence, "sender")
        ),
        evidence: vec![("rnr_naks", evidence.events as f64), ("pairs", pair_count(evidence) as f64)],
        advice: "The network is not at fault. Post more receive buffers or deepen the shared receive queue, and check \
                 whether the receiving process is short of CPU."
            .into(),
    }
}

fn congestion(case: &Case) -> Words {
    let evidence = &case.evidence;
    let (marks, cnps, packets) = (evidence[Count::Marks], evidence[Count::Cnps], evidence[Count::Packets]);
    let signs = listed(&[(marks, "ECN mark"), (cnps, "CNP"), (evidence[Count::Overflows], "lost packet")]);
    let signs = format!("{signs} in {}", counted(packets, "packet"));
    let is_alone = pair_count(evidence) == 1;
    let (kind, summary, advice) = match case.subject {
        Subject::Host(_) => (
            "incast",
            format!("{} fill the queue to this receiver: {signs}.", pairs_as(evidence, "sender")),
            "Its own link is the bottleneck. Stagger or limit the senders, or check its link rate and its port's ECN thresholds.",
        ),
        _ if is_alone => (
            "in_network_congestion",
            format!("This pair meets a full queue, and no other pair in view shares it: {signs}."),
            "Check for a slower link on its path, and for traffic that the tap does not see.",
        ),
        _ => (
            "in_network_congestion",
            format!("{} with different receivers meet full queues: {signs}.", pairs_as(evidence, "pair")),
            "The bottleneck is between switches. Check the uplinks that these pairs share for ECMP collisions, \
             failed members and oversubscription.",
        ),
    };
    let is_mild = is_alone || share(marks.max(cnps * 5 / 2), packets) < 0.1;
    Words {
        kind,
        severity: match evidence[Count::Overflows] {
            10.. => Severity::Critical,
            0 if is_mild => Severity::Info,
            _ => Severity::Warning,
        },
        summary,
        evidence: vec![
            ("ecn_marked_packets", marks as f64),
            ("cnps", cnps as f64),
            ("packets", packets as f64),
            ("marked_share", share(marks, packets)),
            ("losses", evidence[Count::Overflows] as f64),
            ("pairs", pair_count(evidence) as f64),
        ],
        advice: advice.into(),
    }
}

fn pfc_storm(storm: &Storm) -> Words {
    let paused = share(storm.paused_ns, storm.length_ns);
    let mut evidence = vec![
        ("pause_frames", storm.frames as f64),
        ("paused_ns", storm.paused_ns as f64),
        ("paused_share", paused),
    ];
    evidence.extend(storm.priority.map(|priority| ("priority", priority.into())));
    Words {
        kind: "pfc_storm",
        severity: graded(storm.paused_ns as f64, 0.0, SECOND_NS as f64),
        summary: format!(
            "Port {} kept {} paused for {}{:.0}% of {}{}.",
            storm.source.map(|byte| format!("{byte:02x}")).join(":"),
            storm.priority.map_or("its link".into(), |priority| format!("priority {priority}")),
            if storm.estimated { "about " } else { "" },
            100.0 * paused,
            units::time(Some(storm.length_ns)),
            if storm.stalled.is_some() { ", and this host's messages waited longest" } else { "" },
        ),
        evidence,
        advice: "Find that MAC address. On a NIC, check for a stalled host or a slow PCIe link; on a switch, follow \
                 the pauses downstream. A PFC watchdog limits the damage."
            .into(),
    }
}

fn capture_loss(evidence: &Evidence) -> Words {
    let lost = share(evidence.events, evidence.events + evidence[Count::Packets]);
    Words {
        kind: "capture_loss",
        severity: graded(lost, 0.01, f64::INFINITY),
        summary: format!(
            "The capture missed {} that the network delivered ({}).",
            counted(evidence.events, "packet"),
            units::percent(lost)
        ),
        evidence: vec![("capture_lost_packets", evidence.events as f64), ("coverage", 1.0 - lost)],
        advice: "The network is not at fault, but counts here are low. Check the mirror port for oversubscription and \
                 the capturing NIC for drops; mirror fewer ports, or truncate frames."
            .into(),
    }
}

/// As in "reads of 32 KiB and up" and "for its peers".
fn compared(lag: &Lag) -> (String, &'static str) {
    let like = match lag.bytes {
        0 => format!("{} under 8 KiB", lag.what),
        bytes => format!("{} of {} KiB and up", lag.what, bytes >> 10),
    };
    (like, if lag.against == Against::Peers { "for its peers" } else { "before" })
}

fn slowness(kind: &'static str, evidence: &Evidence, lag: &Lag, names: [&'static str; 3]) -> Words {
    let is_by_design = lag.against == Against::Peers && evidence.span.length_ns() > BY_DESIGN_NS;
    Words {
        kind,
        severity: if is_by_design { Severity::Info } else { Severity::Warning },
        summary: String::new(),
        evidence: vec![
            (names[0], lag.value.round()),
            (names[1], lag.usual.round()),
            (names[2], evidence.events as f64),
            ("slowdown", (lag.factor() * 10.0).round() / 10.0),
            ("against_own_past", u8::from(lag.against == Against::Past).into()),
        ],
        advice: String::new(),
    }
}

fn straggler(evidence: &Evidence, lag: &Lag) -> Words {
    let ((like, reference), rate) = (compared(lag), |bps: f64| units::rate(Some(bps as u64)));
    Words {
        summary: format!(
            "This host sends {:.1} times slower: FET is {} on {like}, against {} {reference}.",
            lag.factor(),
            rate(lag.value),
            rate(lag.usual)
        ),
        advice: "Check its link rate, PCIe width and speed, NUMA placement, rate limits and thermal throttling; then \
                 whether its receivers pause it."
            .into(),
        ..slowness("straggler", evidence, lag, ["fet_bps", "usual_fet_bps", "messages"])
    }
}

fn slow_io(case: &Case, lag: &Lag) -> Words {
    let ((like, reference), time) = (compared(lag), |ns: f64| units::time(Some(ns as u64)));
    let (kind, part, advice) = match case.family {
        Family::SlowStorage => (
            "slow_storage",
            "in the target",
            "Check the target's drives, queue depth and CPU, and for a rebuild or garbage collection.",
        ),
        Family::SlowCompute => (
            "slow_compute",
            "waiting for the host's data",
            "Check the host's PCIe link, memory pressure, IOMMU and on-demand paging.",
        ),
        _ => {
            ("slow_network", "in the network", "Check the path for a changed route, full queues and pauses.")
        }
    };
    let caveat =
        if lag.estimated { " One point only estimates this split: tap both sides to be sure." } else { "" };
    Words {
        summary: format!(
            "I/O is slow{}: {like} spend {} {part}, against {} {reference}.",
            extent(case),
            time(lag.value),
            time(lag.usual)
        ),
        advice: format!("{advice}{caveat}"),
        ..slowness(kind, &case.evidence, lag, ["part_ns", "usual_part_ns", "ios"])
    }
}

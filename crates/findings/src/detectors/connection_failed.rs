//! `connection_failed`: connections are refused or get no answer, or are made again and again.

use std::collections::{BTreeMap, BTreeSet};

use rocetap_stats::{
    ConnectionKey, Connections, Fate, Flow, IoError, Occurrences, PointStats, SECOND_NS, Span, Symptoms,
};
use rocetap_track::{CommandKind, HostPair, cm};

use crate::affected::{Affected, Extent, HashMap};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, Trace, WindowEnd};
use crate::open::CLOSE_NS;
use crate::text::{counted, spread};
use crate::{Kind, Severity, Thresholds};

const MAX_PAIRS: usize = 1 << 16;
const MAX_REASONS: usize = 8;
const MAX_PORTS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Rejected(u16),
    /// The storage protocol's own log-in, with its status.
    Refused(u16, CommandKind),
    Unanswered,
    Reconnected,
}

#[derive(Clone, Default)]
struct Failures {
    by_reason: BTreeMap<Reason, u64>,
    /// Those that went unanswered.
    requests: u64,
    ports: BTreeSet<u16>,
    /// Some failure has not been followed by a connection.
    stands: bool,
    /// Refusals by an application of requests that the capture missed, as it may have missed one that crossed them.
    doubtful: u64,
}

/// The recent connections between two hosts, whichever asked.
#[derive(Default)]
struct History {
    /// The latest that the lower address asked for, and the higher.
    made: [Span; 2],
    ended_ns: u64,
    /// Connections made after others had ended, and not yet in a finding.
    reconnects: Occurrences,
    is_storm: bool,
}

pub(super) struct Search {
    affected: Affected<Failures>,
    histories: HashMap<HostPair, History>,
    /// They wait for the end of the window, when it is known what followed them.
    failures: HashMap<ConnectionKey, Connections>,
    storm_reconnects: u64,
}

/// The key of two hosts' history, and which of them `src` is.
fn either_way(hosts: HostPair) -> (HostPair, usize) {
    (hosts.min(hosts.reversed()), usize::from(hosts > hosts.reversed()))
}

impl History {
    /// Many QPs that end together and then come back are one reconnect.
    fn add(&mut self, made: Occurrences, ended: Occurrences, turns: u64) {
        let follows_end = self.ended_ns > self.made[0].end_ns.max(self.made[1].end_ns)
            || ended.count > 0 && ended.span.start_ns < made.span.start_ns;
        let reconnects = turns + u64::from(made.count > 0 && follows_end);
        if reconnects > 0 {
            if !self.is_storm && made.span.end_ns.saturating_sub(self.reconnects.span.start_ns) > CLOSE_NS {
                self.reconnects = Occurrences::default();
            }
            self.reconnects.add(reconnects, made.span);
        }
        self.ended_ns = self.ended_ns.max(ended.span.end_ns);
    }
}

impl Search {
    fn fail(&mut self, flow: Flow, reason: Reason, seen: Occurrences) -> &mut Failures {
        let failures = &mut self.affected.add(flow, seen.count, seen.span).evidence;
        *failures.by_reason.entry(reason).or_default() += seen.count;
        failures
    }

    fn take_failure(
        &mut self,
        ConnectionKey { hosts, port, fate }: ConnectionKey,
        Connections { seen, requests, .. }: Connections,
        stats: &PointStats,
    ) {
        let (key, asker) = either_way(hosts);
        let made = self.histories.get(&key).map(|history| history.made).unwrap_or_default();
        // Where two hosts ask each other at once, as MPI ranks do, one of them turns the other down.
        let has_crossed = made[1 - asker].start_ns <= seen.span.start_ns.saturating_add(SECOND_NS)
            && seen.span.end_ns <= made[1 - asker].end_ns.saturating_add(SECOND_NS);
        let may_have_crossed =
            !stats.is_seen_whole() && stats.pair_packets(&hosts.reversed()) > 2 * seen.count;
        let reason = match fate {
            Fate::Rejected { reason: cm::APPLICATION } if has_crossed || may_have_crossed => return,
            Fate::Rejected { reason } => Reason::Rejected(reason),
            _ => Reason::Unanswered,
        };
        let failures = self.fail(Flow::any_of(hosts), reason, seen);
        // Skew can put a refusal before its request.
        let has_request = port.is_some()
            || [hosts, hosts.reversed()].iter().all(|way| stats.pair_packets(way) == seen.count);
        if !has_request && reason == Reason::Rejected(cm::APPLICATION) {
            failures.doubtful += seen.count;
        }
        failures.requests += requests;
        failures.ports.extend(port.filter(|_| failures.ports.len() < MAX_PORTS));
        failures.stands |= made[asker].end_ns < seen.span.end_ns;
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            affected: Affected::new(setting),
            histories: HashMap::default(),
            failures: HashMap::default(),
            storm_reconnects: 0,
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.storm_reconnects = thresholds.reconnects as u64;
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        let mut changes = HashMap::<HostPair, ([Occurrences; 2], Occurrences, u64)>::default();
        for &(key, Connections { seen, requests, turns }) in &symptoms.signs.connections {
            let (pair, asker) = either_way(key.hosts);
            match key.fate {
                Fate::Made => {
                    let (made, _, all_turns) = changes.entry(pair).or_default();
                    made[asker].add(seen.count, seen.span);
                    *all_turns += turns;
                }
                Fate::Ended => changes.entry(pair).or_default().1.add(seen.count, seen.span),
                _ => {
                    let fits = self.failures.len() < MAX_PAIRS || self.failures.contains_key(&key);
                    let key = if fits {
                        key
                    } else {
                        ConnectionKey { hosts: HostPair::default(), port: None, ..key }
                    };
                    let failures = self.failures.entry(key).or_default();
                    failures.seen.add(seen.count, seen.span);
                    failures.requests += requests;
                }
            }
        }
        for (pair, (by_asker @ [mut made, other], ended, turns)) in changes {
            if self.histories.len() >= MAX_PAIRS && !self.histories.contains_key(&pair) {
                self.affected.unattributed += 1;
                continue;
            }
            made.add(other.count, other.span);
            let history = self.histories.entry(pair).or_default();
            history.add(made, ended, turns);
            for (latest, made) in history.made.iter_mut().zip(by_asker).filter(|(_, made)| made.count > 0) {
                *latest = made.span;
            }
        }
        for &(IoError { series, command, status }, errors) in &symptoms.signs.io_errors {
            if command.is_connect() {
                let flow = Flow { qpn: errors.qpn, ..Flow::any_of(series.hosts) };
                self.fail(flow, Reason::Refused(status, command), errors.seen).stands = true;
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        let mut failures: Vec<_> = self.failures.drain().collect();
        failures.sort_unstable_by_key(|(key, failures)| (failures.seen.span.start_ns, key.hosts, key.port));
        failures.into_iter().for_each(|(key, failures)| self.take_failure(key, failures, end.stats));
        let mut storms = Vec::new();
        self.histories.retain(|&pair, history| {
            history.is_storm |= history.reconnects.count >= self.storm_reconnects;
            if history.is_storm && history.reconnects.count > 0 {
                let hosts =
                    if history.made[0].end_ns >= history.made[1].end_ns { pair } else { pair.reversed() };
                storms.push((hosts, std::mem::take(&mut history.reconnects)));
            }
            history
                .ended_ns
                .max(history.made[0].end_ns)
                .max(history.made[1].end_ns)
                .abs_diff(end.window.end_ns)
                <= CLOSE_NS
        });
        storms.sort_unstable_by_key(|&(hosts, _)| hosts);
        storms
            .into_iter()
            .for_each(|(hosts, seen)| _ = self.fail(Flow::any_of(hosts), Reason::Reconnected, seen));
        self.affected.report(end);
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Reason {
    fn told(self, count: u64, requests: u64) -> String {
        let connections = counted(count.max(1), "connection");
        match self {
            Self::Rejected(code) => {
                format!("{connections} rejected for reason {code}: {}", cm::reason_in_words(code))
            }
            Self::Refused(status, command) => {
                let commands = counted(count, &format!("{} command", command.name()));
                format!("{commands} refused with status {status:#06x}: {}", command.status_in_words(status))
            }
            Self::Unanswered => {
                format!("{connections} never answered, after {}", counted(requests, "request"))
            }
            Self::Reconnected => format!("a storm of {}", counted(count, "reconnect")),
        }
    }

    fn advice(self) -> String {
        let advice = match self {
            Self::Rejected(cm::NO_LISTENER) => {
                "The host is reachable. Check that the service runs, and listens on this address and port."
            }
            Self::Rejected(cm::STALE_CONNECTION) => {
                "The listener still holds an older connection with this QP, as after a crash of its peer. If that lasts, restart the service."
            }
            Self::Rejected(cm::APPLICATION) => {
                "The network is not at fault. Look in the service's log; check its limits, and the queue sizes and version that are asked for."
            }
            Self::Rejected(cm::INVALID_MTU) => "Give both hosts' interfaces one MTU.",
            Self::Rejected(_) => "Check both hosts' kernel logs, GID tables and RDMA resource limits.",
            Self::Refused(status, command) => {
                return format!("The network is not at fault. Check {}.", command.what_to_check(status));
            }
            Self::Unanswered => {
                "Check that the host is up and has RDMA on that address, that both use one RoCE version, and routes and ACLs for UDP port 4791 in both directions."
            }
            Self::Reconnected => "Look in the connecting host's log for why it ends each connection.",
        };
        advice.to_owned()
    }
}

impl Evidence for Failures {
    const KIND: Kind = Kind::ConnectionFailed;
    const BLAME: Blame = Blame::SharedHost;
    const TRACE: Option<Trace> = Some(Trace::Losses);
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        for (reason, count) in later.by_reason {
            if self.by_reason.len() < MAX_REASONS || self.by_reason.contains_key(&reason) {
                *self.by_reason.entry(reason).or_default() += count;
            }
        }
        self.ports = self.ports.union(&later.ports).copied().take(MAX_PORTS).collect();
        self.requests += later.requests;
        self.stands |= later.stands;
        self.doubtful += later.doubtful;
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let told: Vec<_> =
            self.by_reason.iter().map(|(reason, &count)| reason.told(count, self.requests)).collect();
        let advice: Vec<_> = self.by_reason.keys().take(2).map(|reason| reason.advice()).collect();
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        let ports = if ports.is_empty() { String::new() } else { format!(" to port {}", ports.join(", ")) };
        let count = |is_wanted: fn(&Reason) -> bool| {
            self.by_reason
                .iter()
                .filter(|(reason, _)| is_wanted(reason))
                .map(|(_, &count)| count as f64)
                .sum::<f64>()
                .abs()
        };
        let numbers = vec![
            ("refused", count(|reason| matches!(reason, Reason::Rejected(_) | Reason::Refused(..)))),
            ("unanswered", count(|reason| *reason == Reason::Unanswered)),
            ("unanswered_requests", self.requests as f64),
            ("reconnects", count(|reason| *reason == Reason::Reconnected)),
            ("pairs", extent.pair_count() as f64),
        ];
        let (severity, caveat) = match self.stands {
            _ if self.doubtful == extent.events && extent.events <= extent.pair_count() as u64 => (
                Severity::Info,
                " No request for a port was seen, so the hosts may only have asked each other at once.",
            ),
            true => (Severity::Critical, ""),
            false => (Severity::Warning, ""),
        };
        Description::new(
            Self::KIND,
            severity,
            format!("Connections{ports} fail{}: {}.{caveat}", spread(subject, extent), told.join("; ")),
            numbers,
            advice.join(" "),
        )
    }
}

//! `pfc_storm`: a port keeps a link paused.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use rocetap_stats::{
    LogMoments, Party, PausePort, PauseRun, PointStats, SECOND_NS, Sending, Span, Symptoms, units,
};
use rocetap_track::Endpoint;

use crate::Kind;
use crate::affected::{Extent, HashMap};
use crate::blame::{Blame, Subject};
use crate::correlate::{Signs, Stall};
use crate::detector::{Culprit, Description, Detector, Evidence, Setting, WindowEnd};
use crate::slowness::{mean, typical};
use crate::text::{graded, mac_address, share};

const MAX_RUNS: usize = 4096;
/// Of all its runs, so that a lull or a step of the clock does not hide a storm.
const SHORTEST_STORM_NS: u64 = 2 * PauseRun::LONG_NS;
/// Without a link rate, and with no traffic to give a hint.
const ASSUMED_BPS: f64 = 100e9;
/// The host behind a storm waits at least twice as long as is typical. On a fast link, one pause is only a few
/// round trips long.
const STALLED_LOG: f64 = 1.0;

#[derive(Clone, Default)]
struct Storm {
    port: Option<PausePort>,
    paused_ns: u64,
    length_ns: u64,
    /// The link rate is not known.
    is_estimate: bool,
    stalled: Option<Endpoint>,
}

#[derive(Default)]
struct Host {
    fet: [LogMoments; Sending::CLASSES],
    waits: LogMoments,
    longest_wait_ns: u64,
}

pub(super) struct Search {
    link_bps: Option<f64>,
    max_hosts: usize,
    /// Of this window.
    runs: BTreeMap<(PausePort, u64), PauseRun>,
    hosts: HashMap<Party, Host>,
    found: Vec<(Storm, Extent)>,
    /// Those that were named in the window before.
    named: Vec<PausePort>,
    /// Of the window before, since timeouts are judged a little after they happen.
    earlier_stall: Option<Stall>,
    unattributed: u64,
}

impl Search {
    /// The FET of the fastest host, which its link's rate cannot be far below.
    fn fastest_bps(&self) -> Option<f64> {
        let means = self.hosts.values().flat_map(|host| &host.fet).filter_map(mean);
        means.max_by(f64::total_cmp).map(LogMoments::value_of)
    }

    /// The host whose messages waited far longer than the others'.
    fn stalled(&self) -> Option<Endpoint> {
        let waits = || self.hosts.iter().filter_map(|(party, host)| Some((mean(&host.waits)?, party.host)));
        let usual = typical(waits().map(|(log, _)| log), 3)?;
        let (longest, host) = waits().max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))?;
        // Where its own traffic is out of view, those that share its links wait about as long as each other.
        let next = waits().filter(|&(_, other)| other != host).map(|(log, _)| log).fold(usual, f64::max);
        (longest - usual >= STALLED_LOG && longest - next >= STALLED_LOG / 2.0).then_some(host)
    }

    fn stall(&self, storm: &Storm, extent: &Extent) -> Stall {
        let half_pause_ns = storm.paused_ns / extent.events.max(1) / 2;
        let addresses = |have_waited: bool| -> BTreeSet<_> {
            let fits =
                |host: &Host| host.waits.count > 0 && (host.longest_wait_ns >= half_pause_ns) == have_waited;
            self.hosts.iter().filter(|(_, host)| fits(host)).map(|(party, _)| party.host).collect()
        };
        let has_spread = self.runs.keys().any(|&(port, _)| Some(port) != storm.port);
        let mut span = Span::default();
        self.runs.values().for_each(|run| span.cover(run.span));
        Stall {
            span,
            only: storm.stalled.filter(|_| !has_spread),
            calm: &addresses(false) - &addresses(true),
        }
    }

    /// Pauses spread from port to port, so of those that pause at one time only the longest counts.
    fn storms(&self) -> Vec<(Storm, Extent)> {
        if self.runs.is_empty() {
            return Vec::new();
        }
        let seen_bps = || Some(self.fastest_bps()?.max(PauseRun::SLOWEST_BPS));
        let bps = self.link_bps.or_else(seen_bps).unwrap_or(ASSUMED_BPS);
        let mut storms = BTreeMap::<PausePort, (Storm, u64, Span)>::new();
        for (&(port, _), run) in &self.runs {
            let length_ns = run.span.length_ns();
            let paused_ns = run.held_ns.min((run.bits as f64 * 1e9 / bps) as u64).min(length_ns);
            if length_ns >= PauseRun::LONG_NS && 2 * paused_ns >= length_ns {
                let (storm, frames, span) = storms.entry(port).or_default();
                let is_estimate = self.link_bps.is_none();
                storm.merge(Storm { port: Some(port), paused_ns, length_ns, is_estimate, stalled: None });
                *frames += run.frames;
                span.cover(run.span);
            }
        }
        storms.retain(|_, (storm, ..)| storm.length_ns >= SHORTEST_STORM_NS);
        let mut longest_first = Vec::from_iter(storms);
        longest_first
            .sort_by_key(|(port, (storm, ..))| Reverse((self.named.contains(port), storm.paused_ns)));
        let mut found = Vec::<(Storm, Extent)>::new();
        for (_, (storm, frames, span)) in longest_first {
            let is_apart = |(_, other): &(_, Extent)| {
                other.span.end_ns < span.start_ns || span.end_ns < other.span.start_ns
            };
            if found.iter().all(is_apart) {
                found.push((storm, Extent::at_point(frames, span)));
            }
        }
        if let [(only, _)] = &mut found[..] {
            only.stalled = self.stalled();
        }
        found
    }
}

impl Detector for Search {
    fn new(Setting { config, point, .. }: &Setting) -> Self {
        Self {
            link_bps: config.points[*point].link_bps.filter(|&bps| bps > 0).map(|bps| bps as f64),
            max_hosts: config.limits.hosts,
            runs: BTreeMap::new(),
            hosts: HashMap::default(),
            found: Vec::new(),
            named: Vec::new(),
            earlier_stall: None,
            unattributed: 0,
        }
    }

    fn observe(&mut self, symptoms: &Symptoms, _: &PointStats) {
        for (key, part) in &symptoms.pause_runs {
            if self.runs.len() < MAX_RUNS || self.runs.contains_key(key) {
                self.runs.entry(*key).or_default().add(part);
            } else {
                self.unattributed += part.frames;
            }
        }
        for (party, sending) in symptoms.senders.iter().filter(|(party, _)| !party.receives) {
            if self.hosts.len() < self.max_hosts || self.hosts.contains_key(party) {
                let host = self.hosts.entry(*party).or_default();
                host.fet.iter_mut().zip(&sending.fet).for_each(|(all, (more, _))| *all += more);
                host.longest_wait_ns = host.longest_wait_ns.max(sending.longest_wait_ns);
                host.waits += &sending.waits;
            }
        }
    }

    fn show_signs(&mut self, signs: &mut Signs) {
        self.found = self.storms();
        self.named = self.found.iter().filter_map(|(storm, _)| storm.port).collect();
        let stall = self.found.first().map(|(storm, extent)| self.stall(storm, extent));
        let earlier = std::mem::replace(&mut self.earlier_stall, stall.clone());
        if let Some(mut stall) = stall.or_else(|| earlier.clone()) {
            stall.span.cover(earlier.map(|earlier| earlier.span).unwrap_or_default());
            signs.show_stall(Kind::PfcStorm, stall);
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        self.runs.clear();
        self.hosts.clear();
        for (storm, extent) in take(&mut self.found) {
            end.report(storm.port.map_or(Subject::Fabric, |port| Subject::Port(port.source)), extent, storm);
        }
    }

    fn unattributed(&self) -> u64 {
        self.unattributed
    }
}

impl Evidence for Storm {
    const KIND: Kind = Kind::PfcStorm;
    const BLAME: Blame = Blame::Fabric;

    fn merge(&mut self, later: Self) {
        self.port = self.port.or(later.port);
        self.paused_ns = self.paused_ns.saturating_add(later.paused_ns);
        self.length_ns = self.length_ns.saturating_add(later.length_ns);
        self.is_estimate |= later.is_estimate;
        self.stalled = self.stalled.or(later.stalled);
    }

    fn describe(&self, _: Subject, extent: &Extent) -> Description {
        let PausePort { source, priority } =
            self.port.unwrap_or(PausePort { source: [0; 6], priority: None });
        let paused = share(self.paused_ns, self.length_ns);
        let mut numbers = vec![
            ("pause_frames", extent.events as f64),
            ("paused_ns", self.paused_ns as f64),
            ("paused_share", paused),
        ];
        numbers.extend(priority.map(|priority| ("priority", priority.into())));
        let summary = format!(
            "Port {} kept {} paused for {}{:.0}% of {}{}.",
            mac_address(source),
            priority.map_or("its link".into(), |priority| format!("priority {priority}")),
            if self.is_estimate { "about " } else { "" },
            100.0 * paused,
            units::time(Some(self.length_ns)),
            if self.stalled.is_some() { ", and this host's messages waited longest" } else { "" },
        );
        let advice = "Find that MAC address. On a NIC, check for a stalled host or a slow PCIe link; on a switch, \
                      follow the pauses downstream. A PFC watchdog limits the damage.";
        let severity = graded(self.paused_ns as f64, 0.0, SECOND_NS as f64);
        Description {
            culprit: self.stalled.map(Culprit::Receiver),
            ..Description::new(Self::KIND, severity, summary, numbers, advice)
        }
    }
}

//! `io_hang`: commands stay open, though the network has delivered them.

use std::collections::BTreeMap;

use rocetap_stats::{Flow, Occurrences, PointStats, SECOND_NS, Source, Span, Symptoms, units};
use rocetap_track::{Hang, HostPair, Owed, Qpn};

use crate::affected::{Affected, Extent, HashMap, MAX_AFFECTED};
use crate::blame::{Blame, Subject};
use crate::detector::{Description, Detector, Evidence, Setting, WindowEnd};
use crate::open::CLOSE_NS;
use crate::text::{counted, spread};
use crate::{Kind, Severity, Thresholds};

const CRITICAL_NS: u64 = 10 * SECOND_NS;
const FORGET_GAPS_NS: u64 = 120 * SECOND_NS;

#[derive(Clone, Default)]
struct Hung {
    longest: Option<Hang>,
    resets: u64,
}

pub(super) struct Search {
    /// Its events are commands.
    affected: Affected<Hung>,
    /// What has been counted of each queue.
    queues: HashMap<(HostPair, Qpn), Hang>,
    /// The latest word of each queue whose completions the mirror can have missed, and its gaps of late.
    doubtful: HashMap<(HostPair, Qpn), Hang>,
    gaps: Occurrences,
    least_ns: u64,
    is_live: bool,
}

fn open_ns(hang: &Hang) -> u64 {
    hang.time_ns.saturating_sub(hang.start_ns)
}

impl Search {
    fn add(&mut self, hang: Hang) {
        let key = (hang.hosts, hang.qpn);
        let known = self
            .queues
            .get(&key)
            .filter(|known| hang.start_ns.saturating_add(Hang::AFTER_NS) <= known.time_ns);
        let commands = hang.commands.saturating_sub(known.map_or(0, |known| known.commands));
        if self.queues.len() < MAX_AFFECTED || self.queues.contains_key(&key) {
            self.queues.insert(key, hang);
        }
        let owing = if hang.owed == Owed::HostData { hang.hosts.reversed() } else { hang.hosts };
        let flow = Flow { qpn: Some(hang.qpn), ..Flow::any_of(hang.hosts) };
        let span = Span { start_ns: hang.start_ns, end_ns: hang.time_ns };
        let pair = self.affected.add_against(owing, flow, commands.into(), span);
        pair.evidence.merge(Hung { longest: Some(hang), resets: hang.is_reset.into() });
    }

    /// A mirror hides few exchanges on idle queues for each gap that shows, so it cannot be why more of one target's
    /// queues hang than it has left gaps.
    fn add_those_beyond_doubt(&mut self) {
        let mut by_target = BTreeMap::<_, Vec<_>>::new();
        for hang in self.doubtful.values() {
            by_target.entry((hang.hosts.dst, hang.hosts.vni)).or_default().push(*hang);
        }
        let fewest = u64::from(Hang::SURE_COMMANDS).max(self.gaps.count + 1);
        for mut hangs in by_target.into_values().filter(|hangs| hangs.len() as u64 >= fewest) {
            hangs.sort_unstable_by_key(|hang| (hang.hosts, hang.qpn));
            for hang in hangs {
                let known = self.queues.get(&(hang.hosts, hang.qpn));
                if known.is_none_or(|known| known.time_ns <= hang.time_ns && *known != hang) {
                    self.add(hang);
                }
            }
        }
    }
}

impl Detector for Search {
    fn new(setting: &Setting) -> Self {
        Self {
            affected: Affected::new(setting),
            queues: HashMap::default(),
            doubtful: HashMap::default(),
            gaps: Occurrences::default(),
            least_ns: 0,
            is_live: setting.config.source == Source::Live,
        }
    }

    fn set_thresholds(&mut self, thresholds: &Thresholds) {
        self.least_ns = (thresholds.io_hang_seconds * 1e9) as u64;
    }

    fn observe(&mut self, symptoms: &Symptoms, stats: &PointStats) {
        self.gaps.add(symptoms.capture_gaps.count, symptoms.capture_gaps.span);
        // When our own link goes down, every command that was in flight stays open.
        let last_frame_ns = stats.totals().tally.span_ns.map_or(0, |(_, end_ns)| end_ns);
        let (least_ns, is_live) = (self.least_ns, self.is_live);
        let is_hung = |hang: &Hang| {
            // Several pairs do not fall silent as one.
            open_ns(hang) >= least_ns
                && !(hang.is_in_silence && stats.pair_count() > 2)
                && (!is_live || last_frame_ns >= hang.start_ns.saturating_add(Hang::AFTER_NS))
        };
        for hang in symptoms.signs.hangs.iter().filter_map(|(_, hang)| hang.filter(is_hung)) {
            let key = (hang.hosts, hang.qpn);
            if !hang.is_doubtful {
                self.add(hang);
            } else if self.doubtful.len() < MAX_AFFECTED || self.doubtful.contains_key(&key) {
                self.doubtful.insert(key, hang);
            }
        }
    }

    fn judge(&mut self, end: &mut WindowEnd) {
        // Without a count of the gaps, as behind a port that drops, the doubt has no bound.
        if self.gaps.count > 0 {
            self.add_those_beyond_doubt();
        }
        self.affected.report(end);
        for hangs in [&mut self.queues, &mut self.doubtful] {
            hangs.retain(|_, hang| hang.time_ns.abs_diff(end.window.end_ns) <= CLOSE_NS);
        }
        if self.doubtful.is_empty() && self.gaps.span.end_ns.abs_diff(end.window.end_ns) > FORGET_GAPS_NS {
            self.gaps = Occurrences::default();
        }
    }

    fn unattributed(&self) -> u64 {
        self.affected.unattributed
    }
}

impl Evidence for Hung {
    const KIND: Kind = Kind::IoHang;
    const BLAME: Blame = Blame::Receiver;
    const ADDS_UP: bool = true;

    fn merge(&mut self, later: Self) {
        self.longest = self.longest.into_iter().chain(later.longest).max_by_key(open_ns);
        self.resets += later.resets;
    }

    fn describe(&self, subject: Subject, extent: &Extent) -> Description {
        let (open_ns, name, owed) = self
            .longest
            .map_or((0, "", Owed::Completion), |hang| (open_ns(&hang), hang.command.name(), hang.owed));
        let next_step = match owed {
            Owed::Fetch => "the target has acknowledged it and never fetched its data",
            Owed::HostData => "the target has asked for its data, and the host has not sent them",
            Owed::TargetData => "the target has acknowledged it and sent no data",
            Owed::Completion => "the target has acknowledged it and owes the completion",
        };
        let advice = match owed {
            Owed::Fetch => {
                "Check whether the target has run out of data buffers, or its polling thread is stuck."
            }
            Owed::HostData => "Check the host's PCIe link, IOMMU and on-demand paging.",
            _ => {
                "Check the target's drives and its log, and whether its process is stopped or starved of CPU."
            }
        };
        let resets = match self.resets {
            0 => String::new(),
            resets => format!(" {} ended with commands open.", counted(resets, "connection")),
        };
        Description::new(
            Self::KIND,
            if self.resets > 0 || open_ns >= CRITICAL_NS { Severity::Critical } else { Severity::Warning },
            format!(
                "{} hung{}. A {name} command has been open for {}: {next_step}.{resets}",
                counted(extent.events, "command"),
                spread(subject, extent),
                units::time(Some(open_ns))
            ),
            vec![
                ("commands", extent.events as f64),
                ("open_ns", open_ns as f64),
                ("resets", self.resets as f64),
                ("pairs", extent.pair_count() as f64),
            ],
            format!("The network is not at fault. {advice}"),
        )
    }
}

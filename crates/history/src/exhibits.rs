//! Holds the latest sightings until a finding claims those that belong to it.

use std::collections::{HashMap, VecDeque};

use rocetap_findings::Finding;
use rocetap_stats::{SECOND_NS, Sighting};

/// Of all points: about 50 MB.
const MAX_HELD: usize = 1 << 18;
/// A live finding is made or extended well within this time.
const HOLD_NS: u64 = 60 * SECOND_NS;
/// What one finding keeps, from its start on: of its QPs' traces, and of samples.
const MAX_KEPT: [usize; 2] = [2048, 64];

#[derive(Default)]
struct Claimed {
    /// Those before this time have been looked at.
    from_ns: u64,
    counts: [usize; 2],
    /// The finding's end when it last claimed any.
    end_ns: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Exhibits {
    /// Each with its point.
    held: VecDeque<(usize, Sighting)>,
    claimed: HashMap<String, Claimed>,
}

impl Exhibits {
    pub fn hold(&mut self, point: usize, sightings: impl Iterator<Item = Sighting>) {
        self.held.extend(sightings.map(|sighting| (point, sighting)));
        self.held.drain(..self.held.len().saturating_sub(MAX_HELD));
    }

    pub fn expire(&mut self, now_ns: u64) {
        while self.held.pop_front_if(|(_, oldest)| oldest.time_ns.abs_diff(now_ns) > HOLD_NS).is_some() {}
    }

    pub fn forget_all_but(&mut self, findings: &[Finding]) {
        self.claimed.retain(|id, _| findings.iter().any(|finding| finding.id == *id));
    }

    /// Those that it has not had yet.
    pub fn claim(&mut self, finding: &Finding, point: usize) -> Vec<Sighting> {
        let claimed = self.claimed.entry(finding.id.clone()).or_default();
        let is_news = claimed.end_ns.replace(finding.end_ns) != Some(finding.end_ns) || finding.ongoing;
        if !is_news || claimed.counts == MAX_KEPT {
            return Vec::new();
        }
        let (frames, from_ns) = (finding.frames(), claimed.from_ns);
        // A watched flow would fill the room before the fault begins.
        let is_due = |it: &Sighting| {
            it.time_ns >= from_ns
                && (it.is_sample || it.time_ns.saturating_add(SECOND_NS / 1000) >= finding.start_ns)
        };
        let own = self
            .held
            .iter()
            .filter(|(at, it)| *at == point && is_due(it) && frames.holds(it.time_ns, &it.hosts, it.qpn));
        let mut taken = Vec::new();
        for (_, sighting) in own {
            let share = usize::from(sighting.is_sample);
            if claimed.counts[share] < MAX_KEPT[share] {
                claimed.counts[share] += 1;
                claimed.from_ns = claimed.from_ns.max(sighting.time_ns.saturating_add(1));
                taken.push(sighting.clone());
            }
        }
        taken
    }
}

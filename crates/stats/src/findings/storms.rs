//! Ports that keep a link paused.

use rocetap_track::{Endpoint, Pause, PauseFrame};

use super::evidence::Span;
use crate::table::{Table, table};

const MAX_PORTS: usize = 4096;
/// A longer gap between pause frames ends a run of them.
const GAP_NS: u64 = 10_000_000;
/// A storm is a run at least this long, paused for at least half of it.
const STORM_NS: u64 = 50_000_000;
/// From this far into a run, it is worth noting who waits.
const BREWING_NS: u64 = 5_000_000;
const QUANTUM_BITS: u64 = 512;
/// Without a link rate: the slowest that is likely, and what to assume if no traffic gives a hint.
const SLOWEST_BPS: f64 = 10e9;
const ASSUMED_BPS: f64 = 100e9;

#[derive(Clone, Copy, Debug)]
pub(super) struct Storm {
    pub source: [u8; 6],
    /// `None` for link pause.
    pub priority: Option<u8>,
    pub frames: u64,
    pub paused_ns: u64,
    pub length_ns: u64,
    pub estimated: bool,
    pub stalled: Option<Endpoint>,
}

impl Storm {
    pub fn after(self, earlier: Option<Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        Self {
            frames: earlier.frames + self.frames,
            paused_ns: earlier.paused_ns.saturating_add(self.paused_ns),
            length_ns: earlier.length_ns.saturating_add(self.length_ns),
            stalled: earlier.stalled.or(self.stalled),
            ..earlier
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Run {
    span: Span,
    frames: u64,
    bits: u64,
    /// The pauses as the next frame cut them short, at the link rate or else the slowest.
    held_ns: u64,
    last_bits: u64,
}

type Port = ([u8; 6], Option<u8>);

pub(super) struct Storms {
    link_bps: Option<f64>,
    running: Table<Port, Run>,
    /// The long runs that ended in this window.
    ended: Vec<(Port, Run)>,
    pub is_brewing: bool,
    pub unlisted: u64,
}

impl Storms {
    pub fn new(link_bps: Option<u64>, seed: u64) -> Self {
        let link_bps = link_bps.filter(|&bps| bps > 0).map(|bps| bps as f64);
        Self { link_bps, running: table(seed), ended: Vec::new(), is_brewing: false, unlisted: 0 }
    }

    pub fn frame(&mut self, frame: &PauseFrame) {
        match frame.pause {
            Pause::Link { quanta } => self.extend((frame.source, None), quanta, frame.time_ns),
            Pause::Priority { quanta } => {
                for (priority, quanta) in (0..).zip(quanta).filter_map(|(n, quanta)| Some((n, quanta?))) {
                    self.extend((frame.source, Some(priority)), quanta, frame.time_ns);
                }
            }
        }
    }

    fn extend(&mut self, port: Port, quanta: u16, time_ns: u64) {
        if self.running.len() >= MAX_PORTS && !self.running.contains_key(&port) {
            self.unlisted += 1;
            return;
        }
        let run = self.running.entry(port).or_default();
        let gap_ns = time_ns.abs_diff(run.span.end_ns);
        if gap_ns > GAP_NS {
            let ended = std::mem::take(run);
            if ended.span.length_ns() >= STORM_NS && self.ended.len() < MAX_PORTS {
                self.ended.push((port, ended));
            }
        }
        run.held_ns += gap_ns.min((run.last_bits as f64 * 1e9 / self.link_bps.unwrap_or(SLOWEST_BPS)) as u64);
        run.last_bits = u64::from(quanta) * QUANTUM_BITS;
        run.bits += run.last_bits;
        run.frames += 1;
        run.span.cover(Span::at(time_ns));
        self.is_brewing |= run.span.length_ns() >= BREWING_NS && 2 * run.held_ns >= run.span.length_ns();
    }

    /// Ends a window, and gives the storm of the port that paused longest: pauses spread from port to port.
    pub fn judge(&mut self, seen_bps: impl FnOnce() -> Option<f64>) -> Option<(Storm, Span)> {
        self.is_brewing = false;
        self.ended.extend(self.running.drain(..).filter(|(_, run)| run.span.length_ns() >= STORM_NS));
        if self.ended.is_empty() {
            return None;
        }
        let bps = self.link_bps.or_else(|| Some(seen_bps()?.max(SLOWEST_BPS))).unwrap_or(ASSUMED_BPS);
        let mut storms = std::collections::BTreeMap::<Port, (Option<Storm>, Span)>::new();
        for (port @ (source, priority), run) in self.ended.drain(..) {
            let length_ns = run.span.length_ns();
            let paused_ns = run.held_ns.min((run.bits as f64 * 1e9 / bps) as u64).min(length_ns);
            if 2 * paused_ns >= length_ns {
                let (estimated, frames) = (self.link_bps.is_none(), run.frames);
                let storm =
                    Storm { source, priority, frames, paused_ns, length_ns, estimated, stalled: None };
                let (sum, span) = storms.entry(port).or_default();
                *sum = Some(storm.after(*sum));
                span.cover(run.span);
            }
        }
        storms
            .into_values()
            .filter_map(|(storm, span)| Some((storm?, span)))
            .max_by_key(|(storm, _)| storm.paused_ns)
    }
}

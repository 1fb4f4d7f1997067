//! The sweeps that report traffic, end waits and evict idle entries, a few entries at a time.

use std::ops::Range;

use crate::flow::{Flags, Newest};
use crate::pairing::Attempt;
use crate::path::PathId;
use crate::segment::Segment;
use crate::settle::Ending;
use crate::table::Id;
use crate::{Sink, Tracker};

const FLOW_LAP_NS: u64 = 1_000_000_000;
const PATH_LAP_NS: u64 = 250_000_000;
/// Entries visited in one call, which bounds the pause between two bursts.
const STEP: usize = 64;
/// The idle time of a closed connection, and of any once the table is nearly full.
const SHORT_IDLE_NS: u64 = 2_000_000_000;

/// Captures from several queues or ports step back by less than this all the time.
pub const CLOCK_STEP_NS: u64 = 1_000_000_000;

/// Spreads a lap of a table evenly over packet time.
#[derive(Default)]
pub struct Sweep {
    position: usize,
    lap_start_ns: u64,
    /// How far the last lap, which ends the input, has come.
    finished: usize,
}

/// The entries that may yet be paired when the input ends.
#[derive(Default)]
pub struct Unsettled {
    ids: Vec<Id>,
    sweep: Sweep,
}

impl Sweep {
    #[inline(always)]
    fn due(&mut self, extent: usize, lap_ns: u64, now_ns: u64) -> Range<usize> {
        let elapsed_ns = now_ns.abs_diff(self.lap_start_ns).min(lap_ns);
        if self.position >= extent && elapsed_ns == lap_ns {
            (self.position, self.lap_start_ns) = (0, now_ns);
            return 0..0;
        }
        let start = self.position;
        self.position = ((extent as u64 * elapsed_ns / lap_ns) as usize).clamp(start, start + STEP);
        start..self.position
    }

    fn last_lap(&mut self, extent: usize) -> Range<usize> {
        let start = self.finished;
        self.finished = extent.min(start + 16 * STEP);
        start..self.finished
    }
}

impl Tracker {
    /// Does a bounded share of the ageing that is due at `now_ns`, on the packets' clock. Call it on every
    /// empty poll of a live port.
    #[inline]
    pub fn idle(&mut self, now_ns: u64, sink: &mut impl Sink) {
        self.now_ns = now_ns;
        for position in self.flow_sweep.due(self.flows.extent(), FLOW_LAP_NS, now_ns) {
            self.age_flow(Id::at(position), sink);
        }
        for position in self.path_sweep.due(self.paths.slab().extent(), PATH_LAP_NS, now_ns) {
            self.age_path(position, sink);
        }
    }

    /// Settles a bounded share of what is open, at the end of the input. Call it, making room in the sink
    /// between calls, until it returns `true`.
    pub fn finish(&mut self, sink: &mut impl Sink) -> bool {
        let flows = self.flow_sweep.last_lap(self.flows.extent());
        for id in flows.clone().map(Id::at) {
            self.finish_or_keep(id, sink);
        }
        if !flows.is_empty() {
            return false;
        }
        // Two laps of what is left: the replies that still wait must find their flows before any is closed.
        let count = self.unsettled.ids.len();
        let steps = self.unsettled.sweep.last_lap(2 * count);
        for step in steps.clone() {
            let id = self.unsettled.ids[step % count];
            match step < count {
                true => self.pair_from_backlog(id, Attempt::Last, sink),
                false => self.stop(id, Ending::Finished, sink),
            }
        }
        if !steps.is_empty() {
            return false;
        }
        let paths = self.path_sweep.last_lap(self.paths.slab().extent());
        if let Some(refused) = paths.clone().find(|&position| !self.age_path(position, sink)) {
            self.path_sweep.finished = refused;
        }
        if paths.is_empty() {
            (self.flow_sweep, self.path_sweep, self.unsettled) = Default::default();
        }
        paths.is_empty()
    }

    fn finish_or_keep(&mut self, id: Id, sink: &mut impl Sink) {
        self.flows.prefetch_whole(Id::at(id.position() + 8));
        if !self.flows[id].is(Flags::IN_USE) {
            return;
        }
        if self.flows[id].epoch != self.epoch {
            self.catch_up(id, sink);
        }
        if self.flows[id].peer.is_none() && self.backlogs.len() > 0 {
            self.renew_mark(id);
            self.unsettled.ids.push(id);
        } else {
            self.stop(id, Ending::Finished, sink);
        }
    }

    fn age_flow(&mut self, id: Id, sink: &mut impl Sink) {
        let flow = &self.flows[id];
        if !flow.is(Flags::IN_USE) {
            return;
        }
        if flow.epoch != self.epoch {
            self.catch_up(id, sink);
        }
        self.notice_clock_step(id, sink);
        if self.backlogs.len() > 0 && self.now_ns.saturating_sub(self.flows[id].last_ns) > PATH_LAP_NS {
            self.renew_mark(id);
        }
        if let Some(latest) = self.flows[id].inbox.backlog.tail {
            let is_quiet = self.now_ns.saturating_sub(self.backlogs[latest].last_ns) > PATH_LAP_NS;
            self.pair_from_backlog(id, if is_quiet { Attempt::Last } else { Attempt::Again }, sink);
        }
        if Segment::of_newest(&self.flows[id]).is_some_and(|newest| self.is_overdue(id, &newest)) {
            self.queue_newest(id, sink);
        }
        if self.flows[id].is(Flags::BUSY) {
            self.settle(id, sink);
        }
        self.age_recovery(id, sink);
        self.age_commands(id, sink);
        let peer = self.flows[id].peer.filter(|&peer| peer != id);
        if self.is_idle(id) && peer.is_none_or(|peer| self.is_idle(peer)) {
            self.disconnect(id, sink);
            for id in [Some(id), peer].into_iter().flatten() {
                self.remove(id);
            }
            self.tally.frames.evicted_flows += 1;
        }
    }

    /// After the clock has stepped back, what a flow holds cannot be timed, and its waits start again.
    fn notice_clock_step(&mut self, id: Id, sink: &mut impl Sink) {
        if self.flows[id].last_ns.saturating_sub(self.now_ns) > CLOCK_STEP_NS {
            self.queue_newest(id, sink);
            self.flows[id].last_ns = self.now_ns;
            let mut cursor = self.flows[id].queue.list.head;
            while let Some(at) = cursor {
                self.segments[at].forget_times(self.now_ns);
                cursor = self.segments.next(at);
            }
        }
    }

    fn is_idle(&self, id: Id) -> bool {
        let flow = &self.flows[id];
        let quiet_ns = self.now_ns.saturating_sub(flow.last_ns);
        if quiet_ns <= SHORT_IDLE_NS.min(self.settings.idle_ns) {
            return false;
        }
        let waits = flow.is(Flags::BUSY) || flow.newest != Newest::None || self.has_commands(id);
        let nearly_full = self.flows.len() > self.flows.capacity() / 8 * 7;
        flow.is(Flags::CLOSED) || (!waits && (nearly_full || quiet_ns > self.settings.idle_ns))
    }

    /// Returns `false` if the sink had no room.
    fn age_path(&mut self, position: usize, sink: &mut impl Sink) -> bool {
        let now_ns = self.now_ns;
        let Some(pair) = self.paths.pair_at(position) else { return true };
        for (side, path) in pair.iter_mut().enumerate() {
            path.expire_stamps(now_ns);
            match path.traffic(PathId::new(Id::at(position), side), now_ns) {
                Some(traffic) if !sink.traffic(&traffic) => return false,
                Some(_) => path.mark_reported(),
                None => {}
            }
        }
        if pair.iter().all(|path| path.flows == 0 && now_ns.abs_diff(path.last_ns) > SHORT_IDLE_NS) {
            self.paths.remove_at(&self.keys, position);
        }
        true
    }
}

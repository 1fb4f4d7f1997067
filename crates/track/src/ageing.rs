//! The sweeps that report traffic, end waits and evict idle entries, a few entries at a time.

use std::ops::Range;

use crate::connection::{Ending, SHORT_IDLE_NS};
use crate::look_ahead::Due;
use crate::pairing::Attempt;
use crate::table::{Flags, HostPairId, Id};
use crate::{Frame, Sink, Tracker};

const FLOW_LAP_NS: u64 = 1_000_000_000;
const HOST_PAIR_LAP_NS: u64 = 250_000_000;
/// Entries visited in one call, which bounds the pause between two bursts.
const STEP: usize = 64;
/// Where a burst's frames lie far apart, as in a file of light traffic, a longer pause harms nothing, and only
/// longer steps keep up with the entries that each burst adds.
const LONGEST_STEP: usize = 16 * STEP;
const BURST_NS_PER_ENTRY: u64 = 1 << 14;
/// A lap that went on chasing the end of a growing table would never finish.
const MOST_ENDS_CHASED: u32 = 8;

/// A burst spans less packet time than this, however sparse its frames are.
const LEAP_NS: u64 = 1_000_000_000;
/// A leap ages flows by this much at most: enough to end every wait, but not to evict the flows that go on after it.
const LONGEST_LEAP_NS: u64 = 60 * LEAP_NS;

/// Spreads a lap of a table evenly over packet time.
#[derive(Default)]
struct Sweep {
    position: usize,
    lap_start_ns: u64,
    /// How often this lap has reached the end of the table.
    ends_reached: u32,
    /// How far the last lap, which ends the input, has come.
    finished: usize,
}

#[derive(Default)]
pub struct Sweeps {
    flows: Sweep,
    host_pairs: Sweep,
    /// The entries that may yet be paired when the input ends.
    unpaired: Vec<Id>,
    of_unpaired: Sweep,
    /// The time that the sweeps were last given.
    aged_ns: u64,
}

impl Sweep {
    #[inline(always)]
    fn due(&mut self, extent: usize, step: usize, lap_ns: u64, now_ns: u64) -> Range<usize> {
        let elapsed_ns = now_ns.abs_diff(self.lap_start_ns).min(lap_ns);
        if elapsed_ns == lap_ns && (self.position >= extent || self.ends_reached >= MOST_ENDS_CHASED) {
            (self.position, self.lap_start_ns, self.ends_reached) = (0, now_ns, 0);
            return 0..0;
        }
        let start = self.position;
        self.position = ((extent as u64 * elapsed_ns / lap_ns) as usize).clamp(start, start + step);
        self.ends_reached += u32::from(elapsed_ns == lap_ns && self.position >= extent);
        start..self.position
    }

    /// The next entries, up to a whole lap, whatever is due.
    fn next(&mut self, extent: usize, most: usize) -> impl Iterator<Item = usize> + use<> {
        let start = self.position;
        if most < extent {
            self.position = (start + most) % extent;
        }
        (start..start + most.min(extent)).map(move |position| position % extent)
    }

    fn last_lap(&mut self, extent: usize) -> Range<usize> {
        let start = self.finished;
        self.finished = extent.min(start + LONGEST_STEP);
        start..self.finished
    }
}

impl Tracker {
    /// Does a bounded share of the ageing that is due at `now_ns`, on the packets' clock. Call it on every
    /// empty poll of a live port.
    #[inline]
    pub fn idle(&mut self, now_ns: u64, sink: &mut impl Sink) {
        if self.look_ahead.is_engaged() {
            self.look_ahead.given_ns = now_ns;
            if self.track_held(Due::Idle(now_ns), sink) || self.look_ahead.is_surveying() {
                return;
            }
        }
        self.pass_time(now_ns, sink);
    }

    #[inline]
    pub(crate) fn pass_time(&mut self, now_ns: u64, sink: &mut impl Sink) {
        if self.is_leap(now_ns) {
            self.leap(now_ns, sink);
        }
        self.age(now_ns, 0, sink);
    }

    #[inline(always)]
    pub(crate) fn is_leap(&self, time_ns: u64) -> bool {
        time_ns.saturating_sub(self.sweeps.aged_ns) >= LEAP_NS
    }

    /// Lets the time before the first frame pass, and gives the frames up to the next leap.
    #[cold]
    pub(crate) fn until_leap<'a>(
        &mut self,
        frames: &'a [Frame<'a>],
        sink: &mut impl Sink,
    ) -> &'a [Frame<'a>] {
        if self.is_leap(frames[0].time_ns) {
            self.leap(frames[0].time_ns, sink);
        }
        &frames[..1 + frames[1..].iter().take_while(|frame| !self.is_leap(frame.time_ns)).count()]
    }

    /// Does the ageing of the time between, in which no frame came to do it.
    #[cold]
    fn leap(&mut self, to_ns: u64, sink: &mut impl Sink) {
        let from_ns = std::mem::replace(&mut self.sweeps.aged_ns, to_ns);
        let leap_ns = (to_ns - from_ns).min(LONGEST_LEAP_NS);
        let most = (leap_ns / LEAP_NS) as usize * LONGEST_STEP;
        (self.cx.now_ns, self.cx.silence_ns) = (from_ns + leap_ns, from_ns..to_ns);
        for position in self.sweeps.flows.next(self.cx.flows.slab().extent(), most) {
            self.age_flow(Id::at(position), sink);
        }
        for position in self.sweeps.host_pairs.next(self.cx.host_pairs.slab().extent(), most) {
            self.age_host_pair(position, sink);
        }
        sink.leap(from_ns, to_ns, &mut self.cx.tally);
    }

    /// The same after a burst whose frames span this long.
    #[inline]
    pub(crate) fn age(&mut self, now_ns: u64, burst_ns: u64, sink: &mut impl Sink) {
        (self.cx.now_ns, self.sweeps.aged_ns) = (now_ns, now_ns);
        let step = ((burst_ns / BURST_NS_PER_ENTRY) as usize).clamp(STEP, LONGEST_STEP);
        for position in self.sweeps.flows.due(self.cx.flows.slab().extent(), step, FLOW_LAP_NS, now_ns) {
            self.age_flow(Id::at(position), sink);
        }
        let host_pairs = self.cx.host_pairs.slab().extent();
        for position in self.sweeps.host_pairs.due(host_pairs, step, HOST_PAIR_LAP_NS, now_ns) {
            self.age_host_pair(position, sink);
        }
        self.handshakes.expire(&self.cx, sink);
    }

    /// Settles a bounded share of what is open, at the end of the input. Call it, making room in the sink
    /// between calls, until it returns `true`.
    pub fn finish(&mut self, sink: &mut impl Sink) -> bool {
        if self.drain(sink).is_some() {
            return false;
        }
        let flows = self.sweeps.flows.last_lap(self.cx.flows.slab().extent());
        for id in flows.clone().map(Id::at) {
            self.finish_or_keep(id, sink);
        }
        if !flows.is_empty() {
            return false;
        }
        // Two laps of what is left: the replies that still wait must find their flows before any is closed.
        let count = self.sweeps.unpaired.len();
        let steps = self.sweeps.of_unpaired.last_lap(2 * count);
        for step in steps.clone() {
            let id = self.sweeps.unpaired[step % count];
            match step < count {
                true => self.connections().pair_from_backlog(id, Attempt::Last, sink),
                false => self.connections().stop(id, Ending::Finished, sink),
            }
        }
        if !steps.is_empty() || self.handshakes.finish(LONGEST_STEP, &self.cx, sink) {
            return false;
        }
        let host_pairs = self.sweeps.host_pairs.last_lap(self.cx.host_pairs.slab().extent());
        if let Some(refused) = host_pairs.clone().find(|&position| !self.age_host_pair(position, sink)) {
            self.sweeps.host_pairs.finished = refused;
        }
        if host_pairs.is_empty() {
            self.sweeps = Sweeps::default();
        }
        host_pairs.is_empty()
    }

    fn finish_or_keep(&mut self, id: Id, sink: &mut impl Sink) {
        self.cx.flows.slab().prefetch_whole(Id::at(id.position() + 8));
        if !self.cx.flows[id].is(Flags::IN_USE) {
            return;
        }
        if self.cx.flows[id].epoch != self.cx.flows.epoch {
            self.connections().catch_up(id, sink);
        }
        if self.cx.flows[id].peer.is_none() && self.pairing.holds_replies() {
            self.pairing.index_again(&self.cx, id);
            self.sweeps.unpaired.push(id);
        } else {
            self.connections().stop(id, Ending::Finished, sink);
        }
    }

    fn age_flow(&mut self, id: Id, sink: &mut impl Sink) {
        if !self.cx.flows[id].is(Flags::IN_USE) {
            return;
        }
        if self.cx.flows[id].epoch != self.cx.flows.epoch {
            self.connections().catch_up(id, sink);
        }
        self.rc.notice_clock_step(&mut self.cx, id, sink);
        if let Some(attempt) = self.pairing.age(&self.cx, id) {
            self.connections().pair_from_backlog(id, attempt, sink);
        }
        self.connections().pair_by_buffer(id, sink);
        self.connections().age_jump(id, false, sink);
        self.rc.age(&mut self.cx, id, sink);
        self.connections().evict_if_idle(id, sink);
    }

    /// Returns `false` if the sink had no room.
    fn age_host_pair(&mut self, position: usize, sink: &mut impl Sink) -> bool {
        let now_ns = self.cx.now_ns;
        let Some(hosts) = self.cx.host_pairs.both_ways_at(position).map(|ways| ways[0].hosts) else {
            return true;
        };
        let vlans = [hosts, hosts.reversed()].map(|hosts| self.mirror.vlan_of(&self.cx, &hosts));
        let Some(both_ways) = self.cx.host_pairs.both_ways_at(position) else { return true };
        for (side, state) in both_ways.iter_mut().enumerate() {
            state.expire_stamps(now_ns);
            match state.traffic(HostPairId::new(Id::at(position), side), vlans[side], now_ns) {
                Some(traffic) if !sink.traffic(&traffic) => return false,
                Some(_) => state.clear_traffic(),
                None => {}
            }
        }
        if both_ways.iter().all(|state| state.flows == 0 && now_ns.abs_diff(state.last_ns) > SHORT_IDLE_NS) {
            self.cx.host_pairs.remove_at(&self.cx.keys, position);
        }
        true
    }
}

//! One worker's part in one group of ports: where its packets come from, and the trackers that they go to.

use std::mem;
use std::sync::Arc;

use rocetap_dpdk::Burst;
use rocetap_stats::Source as Pace;
use rocetap_track::{Tracker, Watch};

use super::shared::SharedGroup;
use super::trackers::Trackers;
use crate::rx::{Distributor, Inbox, MergedQueues, TimeSlices};

/// Where a worker's packets come from. In a group of one it has queues alone.
#[derive(Default)]
pub struct Inputs<'a> {
    /// Its own queue of each port, until those have ended.
    pub queues: Option<MergedQueues<'a>>,
    /// Passes on what the queues hold for other workers.
    pub distributor: Option<Distributor<'a>>,
    pub inbox: Option<Inbox<'a>>,
}

pub struct ReceiveContext<'a> {
    inputs: Inputs<'a>,
    trackers: Trackers,
    shared: &'a SharedGroup,
    time_slices: TimeSlices,
    is_live: bool,
    /// It is the one of its group that reports the edges of time slices.
    is_first: bool,
    is_watched: bool,
    known_losses: u64,
    /// Packets of no point, not yet reported.
    unclaimed: usize,
    /// The packets' clock less the host's.
    clock_offset_ns: u64,
    /// The last poll of the queues found packets, or no room to pass them on.
    is_behind: bool,
}

impl<'a> ReceiveContext<'a> {
    pub fn new(
        inputs: Inputs<'a>,
        trackers: Trackers,
        shared: &'a SharedGroup,
        time_slices: TimeSlices,
        pace: Pace,
        is_first: bool,
    ) -> Self {
        Self {
            inputs,
            trackers,
            shared,
            time_slices,
            is_live: pace == Pace::Live,
            is_first,
            is_watched: false,
            known_losses: 0,
            unclaimed: 0,
            clock_offset_ns: 0,
            is_behind: false,
        }
    }

    /// Tracks one burst from each input. Says whether there was one. `burst` is empty before and after.
    #[inline]
    pub fn poll(&mut self, burst: &mut Burst<'a>, now_ns: u64) -> bool {
        if !self.is_watched {
            return false;
        }
        let Inputs { queues, distributor, inbox } = &mut self.inputs;
        let mut latest_ns = None;
        let mut track = |burst: &Burst, upcoming: Option<&MergedQueues>| {
            let prefetch = |nth| _ = upcoming.inspect(|queues| queues.prefetch(nth));
            self.unclaimed += self.trackers.track(burst, prefetch);
        };
        self.is_behind = distributor.as_ref().is_some_and(|distributor| !distributor.has_room());
        if let Some(queues) = queues.as_mut().filter(|_| !self.is_behind) {
            queues.receive(burst);
            latest_ns = burst.last().map(|packet| packet.time_ns());
            if let Some(distributor) = distributor {
                distributor.distribute(burst);
            }
            if latest_ns.is_some() {
                self.is_behind = true;
                track(burst, Some(queues));
                burst.clear();
            }
        }
        if let Some(inbox) = inbox {
            inbox.receive(|burst| {
                latest_ns = latest_ns.max(burst.last().map(|packet| packet.time_ns()));
                track(burst, None);
            });
        }
        match latest_ns {
            Some(latest_ns) => self.clock_offset_ns = latest_ns.wrapping_sub(now_ns),
            None if !self.is_behind => self.idle(now_ns),
            None => {}
        }
        latest_ns.is_some()
    }

    /// A file's time stands still between its packets.
    fn idle(&mut self, now_ns: u64) {
        if self.is_live {
            self.trackers.idle(now_ns.wrapping_add(self.clock_offset_ns));
        }
    }

    pub fn set_watch(&mut self, watch: &Arc<Watch>) {
        self.trackers.set_watch(watch);
    }

    pub fn housekeeping(&mut self, now_ns: u64, takes_time_slices: bool) {
        let is_watched = !takes_time_slices || self.time_slices.is_watched_at(now_ns);
        if is_watched != self.is_watched {
            self.cross_slice_edge(is_watched);
        }
        let losses = self.shared.losses();
        if mem::replace(&mut self.known_losses, losses) != losses {
            self.trackers.iter_mut().for_each(Tracker::note_drops);
        }
        if let Some(distributor) = &mut self.inputs.distributor {
            distributor.send_partial_bursts();
        }
        self.report_unclaimed();
        // A point ages even between its time slices, or while its ports are busy with other points' packets.
        if !self.is_watched || self.trackers.has_several_points() {
            self.idle(now_ns);
        }
    }

    fn cross_slice_edge(&mut self, is_watched: bool) {
        self.is_watched = is_watched;
        if !is_watched {
            self.is_behind = false;
            self.trackers.iter_mut().for_each(Tracker::interrupt);
        } else if self.is_live
            && let Some(queues) = &mut self.inputs.queues
        {
            // The queues hold the start of the pause. The gap after that would look like loss.
            queues
                .discard_waiting()
                .enumerate()
                .for_each(|(port, count)| self.shared.count_skipped(port, count));
        }
        if self.is_first {
            self.shared.note_slice_edge();
        }
    }

    fn report_unclaimed(&mut self) {
        if self.unclaimed > 0 {
            self.shared.count_skipped(0, mem::take(&mut self.unclaimed));
        }
    }

    /// Lets go of the queues once no more is to be taken from them, and says whether the inbox has ended too.
    /// Once told to stop, it still takes what has been received.
    #[inline]
    pub fn end_if_done(&mut self, stopping: bool, has_drained_enough: bool) -> bool {
        let is_drained = !self.is_live || !self.is_behind || has_drained_enough;
        if self.inputs.queues.as_ref().is_some_and(|queues| queues.has_ended() || stopping && is_drained) {
            (self.inputs.queues, self.inputs.distributor) = (None, None);
        }
        self.inputs.queues.is_none() && self.inputs.inbox.as_ref().is_none_or(Inbox::has_ended)
    }

    pub fn close(mut self) {
        self.report_unclaimed();
        drop(self.inputs);
        self.trackers.close();
    }
}

//! One worker's part in one group of ports: where its packets come from, and the trackers that they go to.

use std::mem;
use std::sync::Arc;

use rocetap_dpdk::{Burst, Packet};
use rocetap_stats::Source as Pace;
use rocetap_track::{Tracker, Watch};
use rocetap_wire::{LinkType, is_tunnelled};

use super::shared::SharedGroup;
use super::trackers::Trackers;
use crate::rx::{Distributor, Inbox, MergedQueues, TimeSlices};

/// The supervisor has read a port's counters by then.
const DROPS_SHOW_NS: u64 = 100_000_000;

/// Where a worker's packets come from. In a group of one it has queues alone.
#[derive(Default)]
pub struct Inputs<'a> {
    /// Its own queue of each port, until those have ended.
    pub queues: Option<MergedQueues<'a>>,
    /// Passes on what the queues hold for other workers.
    pub distributor: Option<Distributor<'a>>,
    /// Takes that place once the NIC's own spreading will not do.
    pub standby_distributor: Option<Distributor<'a>>,
    pub inbox: Option<Inbox<'a>>,
}

pub struct ReceiveContext<'a> {
    inputs: Inputs<'a>,
    trackers: Trackers<'a>,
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
    has_tracked: bool,
}

impl<'a> ReceiveContext<'a> {
    pub fn new(
        inputs: Inputs<'a>,
        trackers: Trackers<'a>,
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
            has_tracked: false,
        }
    }

    /// Tracks one burst from each input, and says how many packets they gave. `burst` is empty before and after.
    #[inline]
    pub fn poll(&mut self, burst: &mut Burst<'a>, now_ns: u64) -> usize {
        if !self.is_watched {
            return 0;
        }
        let has_room = self.inputs.distributor.as_ref().is_none_or(Distributor::has_room);
        if let Some(queues) = self.inputs.queues.as_mut().filter(|_| has_room) {
            queues.receive(burst);
        }
        let (mut packets, mut latest_ns) = (burst.len(), burst.last().map(Packet::time_ns));
        self.is_behind = !has_room || packets > 0;
        if let Some(first) = burst.first() {
            // A NIC hashes a tunnel's addresses, and not those of the hosts inside.
            if self.inputs.standby_distributor.is_some() && is_tunnelled(LinkType::Ethernet, first.data()) {
                self.start_distributing();
            }
            self.has_tracked = true;
        }

        let Inputs { queues, distributor, inbox, .. } = &mut self.inputs;
        if let Some(distributor) = distributor.as_mut().filter(|_| has_room) {
            distributor.distribute(burst);
        }
        let mut track = |burst: &Burst, upcoming: Option<&MergedQueues>| {
            let prefetch = |nth| _ = upcoming.inspect(|queues| queues.prefetch(nth));
            self.unclaimed += self.trackers.track(burst, prefetch);
        };
        if packets > 0 {
            track(burst, queues.as_ref());
            burst.clear();
        }
        if let Some(inbox) = inbox {
            inbox.receive(|burst| {
                (packets, latest_ns) =
                    (packets + burst.len(), latest_ns.max(burst.last().map(Packet::time_ns)));
                track(burst, None);
            });
        }
        match latest_ns {
            Some(latest_ns) => self.clock_offset_ns = latest_ns.wrapping_sub(now_ns),
            None if has_room => self.idle(now_ns),
            None => {}
        }
        packets
    }

    /// Both directions of a host pair came through one queue, so they stay in order on their way to another
    /// worker. There they start afresh; here, their silence must not be read as loss.
    pub fn start_distributing(&mut self) {
        if let Some(distributor) = self.inputs.standby_distributor.take() {
            self.inputs.distributor = Some(distributor);
            if self.has_tracked {
                self.trackers.iter_mut().for_each(Tracker::interrupt);
            }
        }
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
            self.trackers.iter_mut().for_each(|tracker| tracker.note_drops(DROPS_SHOW_NS));
        }
        if let Some(distributor) = &mut self.inputs.distributor {
            distributor.send_partial_bursts();
        }
        self.report_unclaimed();
        // A point ages even between its time slices, or while its ports are busy with other points' packets.
        if !self.is_watched || self.trackers.has_several_points() {
            self.idle(now_ns);
        }
        if !self.is_watched {
            self.trackers.note_unwatched();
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
            self.inputs = Inputs { inbox: self.inputs.inbox.take(), ..Inputs::default() };
        }
        self.inputs.queues.is_none() && self.inputs.inbox.as_ref().is_none_or(Inbox::has_ended)
    }

    pub fn close(mut self) {
        self.report_unclaimed();
        drop(self.inputs);
        self.trackers.close();
    }
}

//! One worker's part in one group of ports.

use std::sync::atomic::Ordering::Relaxed;

use rocetap_dpdk::{Burst, Packet};
use rocetap_stats::Source;
use rocetap_track::Tracker;

use super::board::GroupBoard;
use super::merge::Merge;
use super::probe::Probes;
use super::spread::{Inbox, Spreader};
use super::turns::Turn;

/// Where a station's packets come from.
pub enum Intake<'a> {
    /// Its own queue of each port.
    Queues(Merge<'a>),
    /// The ports' only queues, which it shares out.
    Dealer(Merge<'a>, Spreader<'a>),
    /// The dealer.
    Inbox(Inbox<'a>),
}

pub struct Station<'a> {
    intake: Intake<'a>,
    pub probes: Probes,
    board: &'a GroupBoard,
    turn: Turn,
    is_live: bool,
    /// It is the one of its group that reports the edges of slices.
    is_first: bool,
    on_duty: bool,
    known_losses: u64,
    unclaimed: u64,
    /// The packets' clock less the host's.
    clock_offset_ns: u64,
    /// The last poll found packets, or no room to pass them on.
    is_behind: bool,
}

impl<'a> Station<'a> {
    pub fn new(
        intake: Intake<'a>,
        probes: Probes,
        board: &'a GroupBoard,
        turn: Turn,
        source: Source,
        is_first: bool,
    ) -> Self {
        Self {
            intake,
            probes,
            board,
            turn,
            is_live: source == Source::Live,
            is_first,
            on_duty: false,
            known_losses: 0,
            unclaimed: 0,
            clock_offset_ns: 0,
            is_behind: false,
        }
    }

    /// Takes one burst and tracks it. Says whether there was one. `burst` is empty before and after.
    #[inline]
    pub fn poll(&mut self, burst: &mut Burst<'a>, now_ns: u64) -> bool {
        if !self.on_duty {
            return false;
        }
        let latest = |burst: &Burst| burst.last().map(Packet::time_ns);
        let mut track = |burst: &Burst, source: Option<&Merge>| {
            let prefetch = |nth| _ = source.inspect(|merge| merge.prefetch(nth));
            self.unclaimed += self.probes.track(burst, prefetch) as u64;
        };
        let latest_ns = match &mut self.intake {
            Intake::Queues(merge) => {
                merge.receive(burst);
                latest(burst).inspect(|_| track(burst, Some(merge)))
            }
            Intake::Dealer(_, spreader) if !spreader.has_room() => {
                self.is_behind = true;
                return false;
            }
            Intake::Dealer(merge, spreader) => {
                merge.receive(burst);
                let latest_ns = latest(burst);
                spreader.deal(burst);
                latest_ns.inspect(|_| track(burst, Some(merge)))
            }
            Intake::Inbox(inbox) => {
                inbox.receive(|burst| latest(burst).inspect(|_| track(burst, None))).flatten()
            }
        };
        match latest_ns {
            Some(latest_ns) => {
                self.clock_offset_ns = latest_ns.wrapping_sub(now_ns);
                burst.clear();
            }
            None => self.idle(now_ns),
        }
        self.is_behind = latest_ns.is_some();
        self.is_behind
    }

    /// A file's time stands still between its packets.
    fn idle(&mut self, now_ns: u64) {
        if self.is_live {
            self.probes.idle(now_ns.wrapping_add(self.clock_offset_ns));
        }
    }

    /// What need not be done for every burst.
    pub fn do_chores(&mut self, now_ns: u64, take_turns: bool) {
        let on_duty = !take_turns || self.turn.is_now(now_ns);
        if on_duty != self.on_duty {
            self.change_duty(on_duty);
        }
        let losses = self.board.losses.load(Relaxed);
        if std::mem::replace(&mut self.known_losses, losses) != losses {
            self.probes.trackers().for_each(Tracker::note_drops);
        }
        if let Intake::Dealer(_, spreader) = &mut self.intake {
            spreader.send_partial_bursts();
        }
        self.report_unclaimed();
        // A point ages even while its ports rest, or are busy with other points' packets.
        if !self.on_duty || self.probes.0.len() > 1 {
            self.idle(now_ns);
        }
    }

    fn change_duty(&mut self, on_duty: bool) {
        self.on_duty = on_duty;
        if !on_duty {
            self.is_behind = false;
            self.probes.trackers().for_each(Tracker::interrupt);
        } else if self.is_live
            && let Intake::Queues(merge) | Intake::Dealer(merge, _) = &mut self.intake
        {
            // The queues hold the start of the pause. The gap after that would look like loss.
            for (discarded, skipped) in merge.discard_waiting().zip(&self.board.skipped) {
                skipped.fetch_add(discarded as u64, Relaxed);
            }
        }
        if self.is_first {
            self.board.edges.fetch_add(1, Relaxed);
        }
    }

    fn report_unclaimed(&mut self) {
        if self.unclaimed > 0 {
            self.board.skipped[0].fetch_add(std::mem::take(&mut self.unclaimed), Relaxed);
        }
    }

    /// Whether no more packets are to be taken. Once told to stop, it still takes what has been received.
    pub fn has_ended(&self, stopping: bool, out_of_time: bool) -> bool {
        match &self.intake {
            Intake::Inbox(inbox) => inbox.has_ended(),
            Intake::Queues(merge) | Intake::Dealer(merge, _) => {
                merge.has_ended() || stopping && (!self.is_live || !self.is_behind || out_of_time)
            }
        }
    }

    pub fn close(mut self) {
        self.report_unclaimed();
        drop(self.intake);
        self.probes.close();
    }
}

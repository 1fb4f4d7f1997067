//! The deltas of the I/O series: one for each host, target, protocol, namespace and op.

use rocetap_track::{Io, IoKey, IoOp, IoOutcome, Memory, reserved};

use super::containers::{Chain, Pending, Sketches, Standing};
use super::signs::PendingSigns;
use super::symptoms::PendingSymptoms;
use crate::distribution::bucket_of;
use crate::handoff::io_series::{COMMAND_ACK, DAL, DPL, IOL, RTT};
use crate::handoff::{IoDelta, IoSeriesKey, Rows, SplitSums, TailKey};
use crate::join::Matched;
use crate::tables::Present;
use crate::{Config, Losses, Side, Split, Tail};

/// Events wait until there are this many, so that their cache misses overlap.
const BATCH: usize = 32;

#[derive(Default)]
#[repr(C)]
struct Series {
    sketch: Chain,
    /// When it was last handed over.
    last_ns: u64,
    /// Where its latest I/O's class was found among the symptoms.
    class_hint: u32,
    delta: IoDelta,
}

impl Series {
    #[inline(always)]
    fn end(&mut self, io: &Io, signs: &mut PendingSigns, sketches: &mut Sketches, losses: &mut Losses) {
        let delta = &mut self.delta;
        delta.open -= 1;
        let status = match io.outcome {
            IoOutcome::Completed { status } => status,
            IoOutcome::Answered => 0,
            IoOutcome::FailedOver { .. } => return delta.failovers += 1,
            IoOutcome::Abandoned => return delta.abandoned += 1,
            IoOutcome::Unfinished => return delta.unfinished += 1,
        };
        if status != 0 {
            std::hint::cold_path();
            delta.errors += 1;
            signs.io_error(io, status, losses);
            if io.key.op == IoOp::Other {
                return;
            }
        } else {
            delta.bytes += u64::from(io.bytes);
        }
        delta.ios += 1;
        if let Some(side) = Side::nearer(io) {
            delta.nearer[side as usize] += 1;
        }
        let times = [(IOL, io.iol_ns), (DAL, io.dal_ns), (DPL, io.dpl_ns), (COMMAND_ACK, io.command_ack_ns)];
        losses.dropped_samples += u64::from(!self.record(times, sketches));
    }

    /// Returns whether they found room.
    #[inline(always)]
    fn record<const N: usize>(&mut self, times: [(usize, Option<u64>); N], sketches: &mut Sketches) -> bool {
        let Some(mut log) = sketches.log(&mut self.sketch, N as u8) else { return false };
        for (series, ns) in times {
            if let Some(ns) = ns {
                self.delta.times[series].record(ns);
                log.push(series, bucket_of(ns));
            }
        }
        true
    }
}

/// A series keeps its row while it is busy, so that a command's end is counted if its start was.
pub(super) struct Ios {
    table: Standing<IoSeriesKey, Series>,
    /// It grows, since no worker adds to it.
    tails: Pending<TailKey, SplitSums>,
    /// Each with its key's hash. Their order does not matter, since they only add up.
    started: Vec<(IoKey, u32)>,
    ended: Vec<(Io, u32)>,
    side: Option<Side>,
    /// No point of the other side will show its I/Os.
    is_alone: bool,
}

/// The key's row, made if need be.
#[inline(always)]
fn series<'a>(
    table: &'a mut Standing<IoSeriesKey, Series>,
    key: &IoKey,
    guess: usize,
) -> Option<&'a mut Series> {
    #[inline(never)]
    fn place(table: &mut Standing<IoSeriesKey, Series>, key: &IoSeriesKey) -> Option<usize> {
        table.find(key).or_else(|| table.insert(key, Series::default()))
    }
    let is_right = table.holds(guess, |found, _| *found == key.into());
    let place = if is_right { guess } else { place(table, &key.into())? };
    Some(table.change(place))
}

impl Ios {
    pub fn new(config: &Config, point: usize, memory: Memory) -> Self {
        Self {
            table: Standing::new(config.limits.io_series, memory, config.seed),
            tails: Pending::new(0, Memory::Growing, config.seed),
            started: reserved(BATCH, Memory::Fixed),
            ended: reserved(BATCH, Memory::Fixed),
            side: config.points[point].side,
            is_alone: !config.is_joined(point),
        }
    }

    pub fn has_changes(&self) -> bool {
        self.table.has_changes()
            || !(self.tails.is_empty() && self.started.is_empty() && self.ended.is_empty())
    }

    #[inline(always)]
    pub fn start(&mut self, key: &IoKey) {
        self.started.push((*key, self.table.prefetch_index(&key.into())));
        if self.started.len() >= BATCH {
            self.apply_starts();
        }
    }

    /// Returns whether it is time for [`Ios::apply`].
    #[inline(always)]
    pub fn end(&mut self, io: &Io) -> bool {
        self.ended.push((*io, self.table.prefetch_index(&(&io.key).into())));
        self.ended.len() >= BATCH
    }

    /// Turns each hash into a guessed place, and starts to load so many cache lines there.
    #[inline(always)]
    fn guess<T>(table: &Standing<IoSeriesKey, Series>, waiting: &mut [(T, u32)], lines: usize) {
        for (_, hash) in waiting {
            *hash = table.guess(*hash).map_or(u32::MAX, |place| place as u32);
            table.prefetch(*hash as usize, lines);
        }
    }

    #[inline(never)]
    fn apply_starts(&mut self) {
        Self::guess(&self.table, &mut self.started, 2);
        for (key, guess) in &self.started {
            if let Some(series) = series(&mut self.table, key, *guess as usize) {
                series.delta.open += 1;
            }
        }
        self.started.clear();
    }

    /// Adds up all that waits.
    #[inline(never)]
    pub fn apply(&mut self, sketches: &mut Sketches, symptoms: &mut PendingSymptoms, losses: &mut Losses) {
        self.apply_starts();
        Self::guess(&self.table, &mut self.ended, 4);
        for series in self.ended.iter().filter_map(|(_, guess)| self.table.peek(*guess as usize)) {
            sketches.prefetch(&series.sketch);
            symptoms.io_times.prefetch(series.class_hint);
        }
        for (io, guess) in &self.ended {
            let mut no_hint = 0;
            let hint = match series(&mut self.table, &io.key, *guess as usize) {
                Some(series) => {
                    series.end(io, &mut symptoms.signs, sketches, losses);
                    &mut series.class_hint
                }
                None => {
                    losses.unlisted_ios += 1;
                    &mut no_hint
                }
            };
            if let Some(split) = self.is_alone.then(|| Split::estimate(io, self.side)).flatten() {
                symptoms.io(io, &split, hint, losses);
            }
        }
        self.ended.clear();
    }

    pub fn matched(&mut self, matched: &Matched, sketches: &mut Sketches, losses: &mut Losses) {
        let Some(rtt_ns) = matched.rtt_ns else { return };
        let Some(series) = series(&mut self.table, &matched.io.key, usize::MAX) else { return };
        losses.dropped_samples += u64::from(!series.record([(RTT, Some(rtt_ns))], sketches));
        if let Some(split) = matched.split
            && let Some(sums) = self.tails.row(&((&matched.io.key).into(), Tail::step_of(&split)))
        {
            sums.add(&SplitSums { ios: 1, part_ns: split.parts().map(u128::from) });
        }
    }

    pub fn expire(&mut self, present: Present) {
        self.table.expire(|_, series| present.is_idle(series.last_ns));
    }

    /// Moves one delta to `rows`, and gives its weight.
    pub fn hand_over_one(&mut self, now_ns: u64, rows: &mut Rows, sketches: &mut Sketches) -> Option<usize> {
        self.table.hand_over_one(|key, series| {
            let sketch = sketches.hand_over(&mut series.sketch, &mut rows.io_sketches);
            rows.io_series.push((*key, std::mem::take(&mut series.delta), sketch));
            series.last_ns = now_ns;
            (sketch.weight(), false)
        })
    }

    pub fn hand_over_tail(&mut self, rows: &mut Rows) -> Option<()> {
        self.tails.hand_over_one(&mut rows.io_tails)
    }
}

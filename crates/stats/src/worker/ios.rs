//! The deltas of the I/O series: one for each host, target, namespace and op.

use rocetap_track::{Io, IoKey, IoOutcome, Memory};

use super::containers::{Chain, Pending, Sketches, Standing};
use crate::distribution::bucket_of;
use crate::handoff::io_series::{COMMAND_ACK, DAL, DPL, IOL, RTT};
use crate::handoff::{IoDelta, IoSeriesKey, Rows};
use crate::join::Matched;
use crate::tables::Present;
use crate::{Config, Losses};

/// Further errors count in their series, but not by status.
const MAX_ERROR_ROWS: usize = 1 << 14;

#[derive(Default)]
#[repr(C)]
struct Series {
    sketch: Chain,
    /// When it was last handed over.
    last_ns: u64,
    delta: IoDelta,
}

impl Series {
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
    errors: Pending<(IoSeriesKey, u16), u64>,
}

impl Ios {
    pub fn new(config: &Config, memory: Memory) -> Self {
        Self {
            table: Standing::new(config.limits.io_series, memory, config.seed),
            errors: Pending::new(MAX_ERROR_ROWS, memory, config.seed),
        }
    }

    pub fn has_changes(&self) -> bool {
        self.table.has_changes() || !self.errors.is_empty()
    }

    #[inline(always)]
    fn series(&mut self, key: &IoKey) -> Option<&mut Series> {
        let key = key.into();
        let place = self.table.find(&key).or_else(|| self.table.insert(&key, Series::default()))?;
        self.table.change_at(place)
    }

    #[inline(never)]
    pub fn started(&mut self, key: &IoKey) {
        if let Some(series) = self.series(key) {
            series.delta.open += 1;
        }
    }

    #[inline(always)]
    pub fn ended(&mut self, io: &Io, sketches: &mut Sketches, losses: &mut Losses) {
        let Some(series) = self.series(&io.key) else { return losses.unlisted_ios += 1 };
        let delta = &mut series.delta;
        delta.open -= 1;
        let status = match io.outcome {
            IoOutcome::Completed { status } => status,
            IoOutcome::Abandoned => return delta.abandoned += 1,
            IoOutcome::Unfinished => return delta.unfinished += 1,
        };
        delta.ios += 1;
        match status {
            0 => delta.bytes += u64::from(io.bytes),
            _ => delta.errors += 1,
        }
        let times = [(IOL, io.iol_ns), (DAL, io.dal_ns), (DPL, io.dpl_ns), (COMMAND_ACK, io.command_ack_ns)];
        losses.dropped_samples += u64::from(!series.record(times, sketches));
        if status != 0
            && let Some(errors) = self.errors.row(&((&io.key).into(), status))
        {
            *errors += 1;
        }
    }

    pub fn matched(&mut self, matched: &Matched, sketches: &mut Sketches, losses: &mut Losses) {
        let Some(series) = self.series(&matched.io.key) else { return };
        losses.dropped_samples += u64::from(!series.record([(RTT, Some(matched.rtt_ns))], sketches));
        if let Some(split) = matched.split {
            series.delta.split_ios += 1;
            series
                .delta
                .part_ns
                .iter_mut()
                .zip(split.parts())
                .for_each(|(sum, ns)| *sum = sum.saturating_add(ns));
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

    pub fn hand_over_error(&mut self, rows: &mut Rows) -> Option<()> {
        self.errors.hand_over_one(&mut rows.io_errors)
    }
}

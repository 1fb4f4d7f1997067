//! Sums up what trackers report, per point, host, pair, QP and I/O series.
//!
//! ```text
//! worker/ -> handoff/ -> tables/ -> snapshot/ -> readers
//!               |-> join/ ---^
//!               |-> over_time/ -> a history, or a selection's own tables
//!               `-> symptoms -> a Judge
//! ```
//!
//! # One thread: a capture file
//! ```
//! use rocetap_stats::{Config, Point, Stats};
//! use rocetap_track::{Frame, Settings, Tracker};
//!
//! # let (seed, bursts) = (1, Vec::<Vec<Frame>>::new());
//! let (judge, mut observer) = ((), ()); // or a `Judge` that finds faults, and an `Observer` that writes records
//! let mut stats = Stats::new(Config::file(vec![Point::named("capture")], seed), judge);
//! let mut tracker = Tracker::new(&Settings::offline(seed))?;
//! let mut recorder = stats.recorder(0, &tracker);
//! for frames in bursts {
//!     tracker.process(&frames, &mut recorder);
//!     let now_ns = frames.last().map_or(0, |frame| frame.time_ns);
//!     stats.absorb(&mut recorder, &mut tracker, now_ns, &mut observer);
//! }
//! stats.close(recorder, &mut tracker, &mut observer);
//! stats.finish();
//! assert_eq!(stats.snapshot().points()[0].pair_count(), 0);
//! # Ok::<(), std::io::Error>(())
//! ```
//! For the files of several points, see [`Stats::next_point`].
//!
//! # Workers and a statistics thread
//! ```
//! use rocetap_stats::{Config, Merger, Point};
//! use rocetap_track::{Frame, Settings, Tracker};
//!
//! # let (seed, bursts, now_ns) = (1, Vec::<Vec<Frame>>::new(), 0);
//! let mut merger = Merger::new(Config::live(vec![Point::named("leaf-1")], seed), ());
//! let mut tracker = Tracker::new(&Settings { qp_pairs: 1024, ..Settings::live(seed) })?;
//! let mut recorder = merger.recorder(0, &tracker);
//! let worker = std::thread::spawn(move || {
//!     for frames in bursts {
//!         tracker.process(&frames, &mut recorder);
//!         recorder.poll(&mut tracker, now_ns); // after `Tracker::idle` too
//!     }
//!     recorder.close(&mut tracker);
//! });
//! while !merger.is_done() {
//!     if !merger.poll(&mut ()) {
//!         std::thread::sleep(std::time::Duration::from_millis(1));
//!     }
//! }
//! assert!(merger.stats().snapshot().is_finished());
//! # worker.join().unwrap();
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod config;
mod counts;
mod coverage;
mod distribution;
mod handoff;
mod index;
mod join;
mod markings;
mod over_time;
mod snapshot;
mod stats;
mod tables;
pub mod units;
mod worker;

pub use config::{Config, Limits, Point, Side, Source};
pub use counts::{ByNak, ByOp, ConnectionCounts, Counts, EventCounts, JoinCounts, Losses, Rates};
pub use distribution::{Distribution, Fet, LogMoments, Times};
pub use handoff::{
    Congestion, ConnectionKey, Connections, Fate, Fault, FaultKey, Faults, Flow, IoClass, IoError, IoErrors,
    IoStall, IoStalls, IoTimes, Judge, LinkLoad, Merger, NcclEvent, NcclEvents, Observer, Occurrences, Party,
    PausePort, PauseRun, Sending, Signs, Span, Symptoms, Window,
};
pub use join::{Alignment, IoPath, IoSplit, JoinShard, Part, Split, Tail};
pub use markings::{Marking, Markings};
pub use over_time::{
    Activity, Breakdown, Cells, PairFilter, RowKey, Selection, Sighting, Slice, Slicer, Step, StepRow, Steps,
    StoredSlice, Update,
};
pub use snapshot::{
    DscpRow, HostActivity, HostReport, MarkingsRow, Measure, Page, PairRow, PointReport, Query, Snapshot,
    TotalsRow, Warning, WarningKind,
};
pub use stats::Stats;
pub use tables::{
    Class, GroupRow, Habits, Heat, HeatCell, HostCounts, HostRow, IoDetail, IoRow, PairDetail, PauseRow,
    PointStats, QpRow, Sent, SizeClass, SizeRow, Totals, TraceEntry, TraceKind,
};
pub use tables::{Hop, HopCounts, HopDelta, HopEvents};
pub use worker::Recorder;

pub const SECOND_NS: u64 = 1_000_000_000;

//! Takes what trackers report, merges it per point, host, pair and QP, and makes the report.
//!
//! # One thread: a capture file
//! ```
//! use rocetap_stats::{Config, Point, Recorder, Stats};
//! use rocetap_track::{Frame, Settings, Tracker};
//!
//! # let (seed, bursts) = (1, Vec::<Vec<Frame>>::new());
//! let mut stats = Stats::new(Config::file(vec![Point::named("capture")], seed));
//! let mut tracker = Tracker::new(&Settings::offline(seed))?;
//! let mut recorder = Recorder::inline(0);
//! let mut observer = (); // or an `Observer` that writes records
//! for frames in bursts {
//!     tracker.process(&frames, &mut recorder);
//!     let now_ns = frames.last().map_or(0, |frame| frame.time_ns);
//!     stats.absorb(&mut recorder, &mut tracker, now_ns, &mut observer);
//! }
//! stats.close(recorder, &mut tracker, &mut observer);
//! stats.finish();
//! assert_eq!(stats.report().points[0].name, "capture");
//! # Ok::<(), std::io::Error>(())
//! ```
//! For a compute-side and a storage-side file, see [`Stats::next_side`].
//!
//! # Workers, a stats thread and readers
//! ```
//! use rocetap_stats::{Config, Merger, Point};
//! use rocetap_track::{Frame, Settings, Tracker};
//!
//! # let (seed, bursts, now_ns) = (1, Vec::<Vec<Frame>>::new(), 0);
//! let mut merger = Merger::new(Config::live(vec![Point::named("leaf-1")], seed));
//! let reader = merger.reader(); // clone it for the HTTP threads
//! let mut recorder = merger.recorder(0); // one per tracker
//! let mut tracker = Tracker::new(&Settings::offline(seed))?;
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
//! assert_eq!(reader.report().schema, 1);
//! assert_eq!(reader.read(|stats| stats.points()[0].pair_count()), 0);
//! # worker.join().unwrap();
//! # Ok::<(), std::io::Error>(())
//! ```

#![forbid(unsafe_code)]

mod config;
mod counts;
mod distribution;
mod findings;
mod history;
mod hosts;
mod lookahead;
mod merger;
mod overview;
mod pair;
mod pairs;
mod pauses;
mod point;
mod qp;
mod qps;
mod query;
mod report;
mod sample;
mod sketch;
mod stats;
mod storage;
mod table;
#[doc(hidden)]
pub mod units;
mod worker;

pub use config::{Config, Limits, Point, Side, Source};
pub use counts::{ByNak, ByOp, Counts, EventCounts, JoinCounts, Losses, Rates};
pub use distribution::{Distribution, Fet, Times};
pub use findings::{Finding, FindingCount, FindingQp, Severity};
pub use history::{History, HistoryStep, SizeRow};
pub use hosts::{HostCounts, HostRow};
pub use merger::{Merger, Reader};
pub use pair::PairDetail;
pub use pauses::PauseRow;
pub use point::PointStats;
pub use qp::{Mark, MarkKind, QpRow};
pub use query::{Measure, Page, Query};
pub use report::{DscpRow, PairRow, PointReport, Report, TotalsRow, Warning, WarningKind};
pub use sample::Observer;
pub use stats::Stats;
pub use storage::{IoDetail, IoPath, IoRow, Part, Split};
pub use worker::{Class, Recorder, SizeClass, Totals};

const SECOND_NS: u64 = 1_000_000_000;

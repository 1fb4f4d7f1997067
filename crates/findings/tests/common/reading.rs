//! The simulator's frames, through trackers, statistics and detectors.

use std::sync::Arc;

use rocetap_control::Names;
use rocetap_findings::{Detectors, Snapshot};
use rocetap_sim::Recorded;
use rocetap_stats::{Config, Point, Stats};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

pub fn frame(recorded: &Recorded) -> Frame<'_> {
    Frame { time_ns: recorded.time_ns, link: LinkType::Ethernet, port: 0, data: &recorded.data }
}

pub fn names(csv: &str) -> Arc<Names> {
    Arc::new(if csv.is_empty() { Names::default() } else { Names::parse(csv).unwrap() })
}

/// Reads each point's frames as `analyze` does.
pub fn measure<'a>(taps: impl Iterator<Item = (String, &'a [Recorded])>, names_csv: &str) -> Snapshot {
    let (points, frames): (Vec<_>, Vec<_>) = taps.map(|(name, frames)| (Point::named(name), frames)).unzip();
    let config = Config::file(points, 1);
    let mut detectors = Detectors::new(&config);
    detectors.set_names(names(names_csv));
    let mut stats = Stats::new(config, detectors);
    let mut open = Vec::from_iter(frames.iter().enumerate().map(|(point, frames)| {
        let tracker = Tracker::new(&Settings::offline(1)).unwrap();
        Some((stats.recorder(point, &tracker), tracker, frames.chunks(Tracker::BURST)))
    }));
    while let Some(point) = stats.next_point() {
        let (recorder, tracker, bursts) = open[point].as_mut().unwrap();
        if let Some(burst) = bursts.next() {
            tracker.process(&Vec::from_iter(burst.iter().map(frame)), recorder);
            stats.absorb(recorder, tracker, burst[burst.len() - 1].time_ns, &mut ());
        } else if let Some((recorder, mut tracker, _)) = open[point].take() {
            stats.close(recorder, &mut tracker, &mut ());
        }
    }
    stats.finish();
    Snapshot::of(&stats)
}

//! Hops and parts against the simulator, which knows where it lost each packet.

mod clock_steps;
mod hops;
mod live;
mod order;
mod parts;
#[path = "../../../track/tests/common/seeds.rs"]
mod seeds;

use std::sync::Arc;

use rocetap_control::Names;
use rocetap_findings::{Detectors, Snapshot};
use rocetap_sim::{HopTruth, Recorded, Recording};
use rocetap_stats::{Config, Point, Stats};
use rocetap_track::{Frame, LinkType, Settings, Tracker};

use self::seeds::seeds;

fn frame(recorded: &Recorded) -> Frame<'_> {
    Frame { time_ns: recorded.time_ns, link: LinkType::Ethernet, port: 0, data: &recorded.data }
}

/// Reads each point's frames as `analyze` does.
fn measure<'a>(taps: impl IntoIterator<Item = (&'a str, &'a Recording)>, names: &str) -> Snapshot {
    let (points, recordings): (Vec<_>, Vec<_>) =
        taps.into_iter().map(|(name, it)| (Point::named(name), it)).unzip();
    let config = Config::file(points, 1);
    let mut detectors = Detectors::new(&config);
    detectors.set_names(Arc::new(if names.is_empty() {
        Names::default()
    } else {
        Names::parse(names).unwrap()
    }));
    let mut stats = Stats::new(config, detectors);
    let mut open = Vec::from_iter(recordings.iter().enumerate().map(|(point, recording)| {
        let tracker = Tracker::new(&Settings::offline(1)).unwrap();
        Some((stats.recorder(point, &tracker), tracker, recording.frames.chunks(Tracker::BURST)))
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

/// From, to; and the packets that entered, were lost and were marked.
type Counted = (String, String, [u64; 3]);

fn measured_hops(snapshot: &Snapshot) -> Vec<Counted> {
    let hops = snapshot.stats.hops().into_iter();
    let mut all = Vec::from_iter(hops.map(|hop| {
        (hop.from, hop.to, [hop.counts.packets, hop.counts.lost_packets, hop.counts.ecn_marks_added])
    }));
    all.sort();
    all
}

fn true_hops(hops: &[HopTruth]) -> Vec<Counted> {
    let counted = |hop: &HopTruth| {
        (hop.from.clone(), hop.to.clone(), [hop.packets, hop.lost_packets, hop.ecn_marks_added])
    };
    let mut all = Vec::from_iter(hops.iter().map(counted));
    all.sort();
    all
}

fn summaries(snapshot: &Snapshot) -> Vec<&str> {
    snapshot.findings.list.iter().map(|finding| finding.summary.as_str()).collect()
}

//! Hops and parts against the simulator, which knows where it lost each packet.

mod clock_steps;
mod hops;
mod live;
mod order;
mod parts;
#[path = "../common/reading.rs"]
mod reading;
#[path = "../../../track/tests/common/seeds.rs"]
mod seeds;

use rocetap_findings::Snapshot;
use rocetap_sim::{HopTruth, Recording};

use self::reading::frame;
use self::seeds::seeds;

fn measure<'a>(taps: impl IntoIterator<Item = (&'a str, &'a Recording)>, names: &str) -> Snapshot {
    reading::measure(taps.into_iter().map(|(name, it)| (name.to_owned(), &it.frames[..])), names)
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

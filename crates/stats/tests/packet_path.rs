//! From the frame to the hand-over, a live worker allocates nothing.

use rocetap_sim::{Frame, Scenario, Simulation};
use rocetap_stats::{Config, Merger, Point};
use rocetap_track::{LinkType, Settings, Tracker};

const BURST: usize = 32;
/// Long enough for every wait to end and every flow to be evicted.
const IDLE_SECONDS: u64 = 200;

#[test]
fn no_scenario_makes_the_packet_path_allocate() {
    for scenario in Scenario::ALL {
        let (mut simulation, mut captured) = (Simulation::new(scenario.fabric(1)), Vec::new());
        while let Some(Frame { tap, time_ns, data, .. }) = simulation.next_frame() {
            captured.extend((tap == 0).then(|| (time_ns, data.to_vec())));
        }
        let frames = Vec::from_iter(captured.iter().map(|(time_ns, data)| rocetap_track::Frame {
            time_ns: *time_ns,
            link: LinkType::Ethernet,
            port: 0,
            data,
        }));
        let mut merger = Merger::new(Config::live(vec![Point::named("leaf")], 1), ());
        let mut tracker = Tracker::new(&Settings { qp_pairs: 1024, ..Settings::live(1) }).unwrap();
        let mut recorder = merger.recorder(0, &tracker);

        let (mut now_ns, mut allocations) = (0, 0);
        for burst in frames.chunks(BURST) {
            now_ns = burst[burst.len() - 1].time_ns;
            let counted = allocation_counter::measure(|| {
                tracker.process(burst, &mut recorder);
                recorder.poll(&mut tracker, now_ns);
            });
            allocations += counted.count_total;
            merger.poll(&mut ());
        }
        for now_ns in (now_ns..).step_by(100_000_000).take(10 * IDLE_SECONDS as usize) {
            let counted = allocation_counter::measure(|| {
                tracker.idle(now_ns, &mut recorder);
                recorder.poll(&mut tracker, now_ns);
            });
            allocations += counted.count_total;
            merger.poll(&mut ());
        }

        assert_eq!(allocations, 0, "{}", scenario.name);
        let totals = merger.stats().snapshot().reports(|_| Vec::new()).0.remove(0).totals;
        assert_eq!(totals.frames.frames, frames.len() as u64, "{}", scenario.name);
        assert!(totals.counts.events.messages.total() > 0, "{}", scenario.name);
        assert!(totals.frames.evicted_flows > 0, "{}", scenario.name);
    }
}

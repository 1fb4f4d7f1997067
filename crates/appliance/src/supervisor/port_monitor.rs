//! Samples the ports' links and counters, and tells the workers when frames were lost.

use rocetap_dpdk::{Counters, Port};
use rocetap_export::PortState;

use crate::worker::{Setup, SharedGroup, SharedState};

struct PortMonitor<'a> {
    port: &'a Port<'a>,
    last: Counters,
    state: PortState,
    missed_between_slices: u64,
}

impl PortMonitor<'_> {
    /// Says whether frames were lost since the last call.
    fn sample(&mut self, counters: Option<Counters>, was_watched: bool, skipped: u64) -> bool {
        let (state, link) = (&mut self.state, self.port.link());
        if link.up != state.link_up {
            tracing::warn!("the link of {} is {}", state.name, if link.up { "up" } else { "down" });
        }
        let flapped = std::mem::replace(&mut state.link_up, link.up) != link.up;
        state.link_bps = link.bps;
        state.sees_pause_frames = self.port.sees_pause_frames();
        state.timestamp_source = self.port.timestamp_source().name();

        let now = counters.unwrap_or(self.last);
        let last = std::mem::replace(&mut self.last, now);
        // A counter that fell was reset with its device.
        let rise =
            |counter: fn(Counters) -> u64| counter(now).checked_sub(counter(last)).unwrap_or(counter(now));
        let (missed, errors) = (rise(|of| of.missed), rise(|of| of.errors));
        state.received_packets += rise(|of| of.received);
        state.error_packets += errors;
        state.pool_empty += rise(|of| of.empty_pool);
        if was_watched {
            state.missed_packets += missed;
        } else {
            // Between its time slices a queue overflows by design, which must not look like overload.
            state.received_packets += missed;
            self.missed_between_slices += missed;
        }
        state.skipped_packets = skipped + self.missed_between_slices;
        flapped || was_watched && missed + errors > 0
    }
}

struct GroupMonitor<'a> {
    shared: &'a SharedGroup,
    ports: Vec<PortMonitor<'a>>,
    slice_edges: u64,
}

impl GroupMonitor<'_> {
    fn sample(&mut self) {
        let edges_before = self.shared.slice_edges();
        let counters: Vec<_> = self.ports.iter().map(|monitor| monitor.port.counters()).collect();
        let edges_after = self.shared.slice_edges();
        let was_watched =
            std::mem::replace(&mut self.slice_edges, edges_before) == edges_after && edges_after % 2 == 1;
        for (index, (monitor, counters)) in self.ports.iter_mut().zip(counters).enumerate() {
            monitor.port.calibrate();
            if monitor.sample(counters, was_watched, self.shared.skipped_packets(index)) {
                self.shared.note_loss();
            }
        }
    }
}

pub struct PortMonitors<'a>(Vec<GroupMonitor<'a>>);

impl<'a> PortMonitors<'a> {
    pub fn new(setup: Setup<'a>, shared: &'a SharedState) -> Self {
        let groups =
            setup.plan.groups.iter().zip(setup.ports).zip(shared.groups()).map(|((group, ports), shared)| {
                let ports = group.sources.iter().zip(ports).map(|(source, port)| {
                    let point = setup.config.points[group.points[0]].name.clone();
                    let state =
                        PortState { name: source.to_string(), point, link_up: true, ..PortState::default() };
                    // A card's own counters may date from before the start.
                    let before = port.counters().filter(|_| source.is_device()).unwrap_or_default();
                    PortMonitor {
                        port,
                        last: Counters { received: 0, ..before },
                        state,
                        missed_between_slices: 0,
                    }
                });
                GroupMonitor { shared, ports: ports.collect(), slice_edges: 0 }
            });
        Self(groups.collect())
    }

    pub fn sample(&mut self) {
        self.0.iter_mut().for_each(GroupMonitor::sample);
    }

    pub fn states(&self) -> impl Iterator<Item = &PortState> {
        self.0.iter().flat_map(|group| &group.ports).map(|monitor| &monitor.state)
    }
}

//! Samples the ports' links and counters, tells the workers when frames were lost, and warns of
//! whatever a port cannot see.

use rocetap_dpdk::{Counters, Port, TimestampSource};
use rocetap_export::PortState;
use rocetap_stats::WarningKind;

use super::warnings::{Topic, Warnings};
use crate::config::{Config, Source};
use crate::host::Host;
use crate::worker::{Setup, SharedGroup, SharedState};

struct PortMonitor<'a> {
    port: &'a Port<'a>,
    source: &'a Source,
    /// The first, if several share the port.
    point: usize,
    last: Counters,
    state: PortState,
    missed_between_slices: u64,
    had_software_timestamps: bool,
}

impl<'a> PortMonitor<'a> {
    fn new(port: &'a Port<'a>, source: &'a Source, point: usize, config: &Config) -> Self {
        let name = source.to_string();
        let state = PortState {
            name,
            point: config.points[point].name.clone(),
            link_up: true,
            ..PortState::default()
        };
        // A card's own counters may date from before the start.
        let before = port.counters().filter(|_| source.is_device()).unwrap_or_default();
        Self {
            port,
            source,
            point,
            last: Counters { received: 0, ..before },
            state,
            missed_between_slices: 0,
            had_software_timestamps: false,
        }
    }

    fn warn_at_start(&self, warnings: &mut Warnings) {
        let name = &self.state.name;
        if self.port.sees_pause_frames() == Some(false) {
            tracing::warn!("{name} keeps pause frames to itself, so no PFC storm can be seen there");
        }
        if matches!(self.source, Source::Interface(_))
            && Host::from_env().interface(name).child("device").may_keep_roce()
        {
            let message = format!(
                "{name} has RoCE on, and may keep UDP port 4791 to itself: run `rocetap-setup-host --hugepages 0 {name}`"
            );
            warnings.raise(Topic::RoceOn(name.clone()), WarningKind::Port, self.point, message);
        }
    }

    fn warn(&self, wanted_mtu: u16, warnings: &mut Warnings) {
        let PortState { name, missed_packets: missed, error_packets: errors, .. } = &self.state;
        let mut raise = |topic: fn(String) -> Topic, message| {
            warnings.raise(topic(name.clone()), WarningKind::Port, self.point, format!("{name} {message}"));
        };
        let remedy = match self.source {
            Source::Interface(_) => Some(format!("run `ip link set {name} mtu {wanted_mtu}`")),
            Source::Pci { .. } => Some("have the mirror cut them".into()),
            Source::Virtual(_) | Source::File(_) => None,
        };
        if let Some((mtu, remedy)) = self.port.mtu().filter(|&mtu| mtu < wanted_mtu).zip(remedy) {
            raise(Topic::Mtu, format!("had an MTU of {mtu}, at which longer frames are dropped: {remedy}"));
        }
        if missed + errors > 0 {
            let counts = format!("{missed} frames for lack of room and {errors} as damaged or too long");
            raise(Topic::Drops, format!("dropped {counts}: see docs/configuration.md on overload"));
        }
        if self.had_software_timestamps {
            let message = match self.port.timestamp_source() {
                TimestampSource::Software => {
                    "has no hardware timestamps, so messages that arrive in one burst have no FCT: \
                     use a card whose clock DPDK can read"
                }
                _ => {
                    "had no hardware timestamps until its clock was calibrated, so some messages have no FCT"
                }
            };
            raise(Topic::Timestamps, message.into());
        }
        for (position, fault) in self.port.recording_faults().iter().enumerate() {
            warnings.raise(
                Topic::File(name.clone(), position),
                WarningKind::Input,
                self.point,
                fault.clone(),
            );
        }
    }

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
        self.had_software_timestamps |= self.port.timestamp_source() == TimestampSource::Software;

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

pub struct PortMonitors<'a> {
    groups: Vec<GroupMonitor<'a>>,
    wanted_mtu: u16,
}

impl<'a> PortMonitors<'a> {
    pub fn new(setup: Setup<'a>, shared: &'a SharedState, warnings: &mut Warnings) -> Self {
        let groups =
            setup.plan.groups.iter().zip(setup.ports).zip(shared.groups()).map(|((group, ports), shared)| {
                let monitor = |(port, source)| PortMonitor::new(port, source, group.points[0], setup.config);
                GroupMonitor {
                    shared,
                    ports: ports.iter().zip(&group.sources).map(monitor).collect(),
                    slice_edges: 0,
                }
            });
        let monitors = Self { groups: groups.collect(), wanted_mtu: setup.config.mtu };
        monitors.ports().for_each(|port| port.warn_at_start(warnings));
        monitors
    }

    pub fn sample(&mut self, warnings: &mut Warnings) {
        self.groups.iter_mut().for_each(GroupMonitor::sample);
        self.ports().for_each(|port| port.warn(self.wanted_mtu, warnings));
    }

    fn ports(&self) -> impl Iterator<Item = &PortMonitor<'a>> {
        self.groups.iter().flat_map(|group| &group.ports)
    }

    pub fn states(&self) -> impl Iterator<Item = &PortState> {
        self.ports().map(|monitor| &monitor.state)
    }
}

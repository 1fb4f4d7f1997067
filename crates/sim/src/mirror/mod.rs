//! What real mirrors and capture tools do to traffic. Any of it combines with any fabric.
//!
//! A fault that hides packets is set on the fabric's taps, so the truth knows of it. The others rewrite the
//! frames that a tap delivered, in the order in which a switch, a wire and a capture tool would.

mod clocks;
mod copies;
mod damage;
mod infiniband;
mod mix;
mod options;
mod recording;

use rand::SeedableRng;
use rand_pcg::Pcg64Mcg;

use crate::load::Wrapping;
use crate::{Fabric, Simulation, Tap, Truth, host_address};
pub use infiniband::InfiniBand;
pub use recording::{Recorded, Recording};

/// The VLANs of two tenants, or of the two sides of a router.
const VLANS: [u16; 2] = [100, 200];
/// The second tenant starts this much later.
const TENANT_LAG_NS: u64 = 700;

/// Parses from the text that `rocetap simulate --mirror` takes, such as `late-copies=50us,skew=-1us`.
/// [`Self::OPTIONS`] says what each field does. The default is a faultless mirror.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MirrorFaults {
    pub ipv6: bool,
    pub infiniband: Option<InfiniBand>,
    pub late_copies_ns: Option<u64>,
    pub marked_copies: f64,
    pub routed_copies: bool,
    pub bridged_copies: bool,
    pub copy_drops: f64,
    pub copies_from: Option<f64>,
    pub copies_until: Option<f64>,
    pub bond: bool,
    pub remirrored: bool,
    pub batches_ns: Option<u64>,
    pub skew_ns: i64,
    pub jitter_ns: Option<u64>,
    pub tick_ns: Option<u64>,
    pub drops: f64,
    pub sampling: Option<u32>,
    pub every: Option<u32>,
    pub lag_share: Option<f64>,
    pub replies_elsewhere: f64,
    pub two_taps: bool,
    pub tenants: bool,
    pub wrapping: Option<Wrapping>,
    pub trailing_zeros: usize,
    pub cut_short: bool,
    pub bad_crc: bool,
    pub bad_psn: i32,
    /// `Some(0)` stamps the frame 1970.
    pub bad_timestamp_ns: Option<i64>,
    pub clock_step_ns: i64,
}

impl Fabric {
    /// Runs to the end behind a faulty mirror, and gives what each tap recorded. The truth allows for hidden
    /// packets, copies and tenants; it is that of the true clock, the undamaged frames and the nearer tap.
    pub fn record(mut self, faults: &MirrorFaults) -> (Vec<Recording>, Truth) {
        let taps = self.taps.len();
        faults.set_up(&mut self);
        let mut rng = Pcg64Mcg::seed_from_u64(self.seed ^ 0x3177_0e5e);
        let mut tenant = faults.tenants.then(|| self.second_tenant().delivered(taps));
        let (frames, mut truth) = self.delivered(taps);
        truth.taps.truncate(taps);
        let mut recordings = Vec::new();
        for (tap, (mut recorded, truth)) in frames.into_iter().zip(&mut truth.taps).enumerate() {
            if let Some((frames, other)) = &mut tenant {
                recorded.iter_mut().for_each(|frame| frame.vlan = Some(VLANS[0]));
                let second = frames[tap].drain(..).filter(|frame| frame.label.is_some());
                recorded.extend(second.map(copies::of_second_tenant));
                truth.add_tenant(&other.taps[tap], VLANS);
            }
            recorded.sort_by_key(|frame| frame.time_ns);
            copies::add(&mut recorded, faults, truth, &mut rng);
            damage::spoil_frames(&mut recorded, faults, &mut rng);
            clocks::distort(&mut recorded, faults, &mut rng);
            if faults.infiniband.is_some() {
                recorded.retain(|frame| frame.label.is_some());
                (truth.pause_frames, truth.pause_quanta) = (0, 0);
            }
            truth.frames = recorded.len() as u64;
            recordings.push(Recording::new(recorded, faults));
        }
        (recordings, truth)
    }

    /// The frames of each of the first `taps` taps, and of the far tap that is mixed with it.
    fn delivered(&self, taps: usize) -> (Vec<Vec<Recorded>>, Truth) {
        let (mut simulation, mut by_tap) = (Simulation::new(self.clone()), vec![Vec::new(); taps]);
        while let Some(frame) = simulation.next_frame() {
            let (tap, is_far) = (frame.tap % taps, frame.tap >= taps);
            if is_far && frame.label.is_none() {
                continue;
            }
            let end_on_route =
                frame.label.and_then(|label| self.connections[label.connection].route.end_nearer_to(tap));
            let near_end = end_on_route.unwrap_or(self.taps[tap].end);
            let inbound = frame.label.is_some_and(|label| label.from != near_end);
            let mut recorded = Recorded::new(frame, inbound);
            if self.taps.len() > taps && end_on_route.is_none() && inbound != is_far {
                recorded.route();
            }
            by_tap[tap].push(recorded);
        }
        (by_tap, simulation.finish())
    }

    /// The same seed gives the same addresses, QPNs and PSNs.
    fn second_tenant(&self) -> Self {
        let mut tenant = Self { faults: Vec::new(), route_faults: Vec::new(), ..self.clone() };
        tenant.connections.iter_mut().for_each(|connection| connection.start_ns += TENANT_LAG_NS);
        tenant
    }
}

impl MirrorFaults {
    fn has_late_copies(&self) -> bool {
        self.late_copies_ns.is_some()
            || self.marked_copies > 0.0
            || self.routed_copies
            || self.bridged_copies
            || self.copy_drops > 0.0
            || self.copies_from.or(self.copies_until).is_some()
    }

    fn set_up(&self, fabric: &mut Fabric) {
        fabric.ipv6 |= self.ipv6;
        for address in fabric.finding.iter_mut().flat_map(|finding| &mut finding.hosts) {
            let host = fabric
                .connections
                .iter()
                .flat_map(|connection| [connection.active, connection.passive])
                .find(|&host| host_address(host, false) == *address);
            *address = host.map_or(*address, |host| host_address(host, fabric.ipv6));
        }
        for tap in &mut fabric.taps {
            // A packet is hidden if its copy is dropped too.
            let kept =
                (1.0 - self.drops) * (1.0 - self.copy_drops.powi(2)) / f64::from(self.sampling.unwrap_or(1));
            if kept < 1.0 {
                tap.drops = 1.0 - (1.0 - tap.drops) * kept;
            }
            tap.every = self.every.unwrap_or(tap.every);
            tap.lag_share = self.lag_share.unwrap_or(tap.lag_share);
            tap.replies_elsewhere = tap.replies_elsewhere.max(self.replies_elsewhere);
        }
        if self.two_taps {
            let far = fabric.taps.iter().map(|tap| Tap { end: tap.end.other(), ..tap.clone() });
            fabric.taps.extend(far.collect::<Vec<_>>());
        }
    }
}

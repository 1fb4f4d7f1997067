//! A rail-optimised leaf and spine fabric of 1,024 NICs and five taps, with one part at fault or none.

mod faults;
mod jobs;
mod layout;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

use crate::fabric::{MS, US};
use crate::scenario::ECN_BYTES;
use crate::{Fabric, Finding, InfiniBand, MirrorFaults, Recording, Tap, Truth, host_address};
use faults::Culprit;
pub use faults::{PartKind, PartTruth};
use jobs::Job;
use layout::{Nic, SPINE_TAP, tap_name};

const LARGEST_CLOCK_OFFSET_NS: i64 = 3 * 3_600_000 * MS as i64;
const LARGEST_DRIFT_PPM: f64 = 50.0;
/// Enough for every header, since no CM is in view.
const SNAP_LEN: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct ClusterScenario {
    pub name: &'static str,
    pub about: &'static str,
    culprit: Option<fn(&mut Pcg64Mcg) -> Culprit>,
}

const fn faulty(
    name: &'static str,
    about: &'static str,
    culprit: fn(&mut Pcg64Mcg) -> Culprit,
) -> ClusterScenario {
    ClusterScenario { name, about, culprit: Some(culprit) }
}

impl ClusterScenario {
    pub const ALL: [Self; 7] = [
        Self { name: "fabric-healthy", about: "1,024 NICs on eight rails, seen by five taps", culprit: None },
        faulty("fabric-bad-nic", "One NIC of 1,024 loses packets", faults::bad_nic),
        faulty("fabric-bad-server", "The eight NICs of one server lose packets", faults::bad_server),
        faulty("fabric-bad-leaf", "One leaf of 32 loses packets", faults::bad_leaf),
        faulty("fabric-bad-rail", "The four leaves of one rail lose packets", faults::bad_rail),
        faulty("fabric-bad-hop", "Packets are lost between a pod's tap and the spine's", faults::bad_hop),
        faulty(
            "fabric-congested-hop",
            "A queue fills between a pod's tap and the spine's",
            faults::congested_hop,
        ),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|scenario| scenario.name == name)
    }

    /// A seed gives every scenario the same jobs, connections and clocks.
    pub fn cluster(&self, seed: u64) -> Cluster {
        let rng = &mut Pcg64Mcg::seed_from_u64(seed.rotate_left(32) ^ 0xc1_057e);
        let mut fabric = Fabric { keep_records: false, follow_flows: false, ..Fabric::new(seed) };
        fabric.network.link_gbps = 400;
        fabric.network.delay_ns = rng.random_range(4 * US..8 * US);
        fabric.network.ecn_bytes = Some(ECN_BYTES);
        fabric.taps = (0..=SPINE_TAP).map(|index| tap(index, rng)).collect();
        let jobs = jobs::place(rng);
        fabric.connections = jobs.iter().flat_map(|job| job.connections(rng)).collect();
        let culprit = self.culprit.map(|draw| draw(rng));
        if let Some(culprit) = &culprit {
            fabric.route_faults.push(culprit.fault.clone());
            fabric.finding =
                Some(Finding { kind: culprit.finding_kind(), hosts: culprit.truth(false).addresses });
        }
        Cluster { fabric, jobs, culprit }
    }
}

fn tap(index: usize, rng: &mut Pcg64Mcg) -> Tap {
    Tap {
        snap_len: SNAP_LEN,
        clock_offset_ns: rng.random_range(-LARGEST_CLOCK_OFFSET_NS..=LARGEST_CLOCK_OFFSET_NS),
        clock_drift_ppm: rng.random_range(-LARGEST_DRIFT_PPM..=LARGEST_DRIFT_PPM),
        ..Tap::on_routes(&tap_name(index))
    }
}

#[derive(Clone, Debug)]
pub struct Cluster {
    /// Its taps are `pod-1` to `pod-4` and `spine`. Change one to give it faults of its own, and set
    /// `follow_flows` for the taps' totals and pairs.
    pub fabric: Fabric,
    jobs: Vec<Job>,
    culprit: Option<Culprit>,
}

#[derive(Clone, Debug)]
pub struct ClusterRecording {
    /// Each tap's name and frames, in the order of `truth.taps`.
    pub taps: Vec<(String, Recording)>,
    /// The text of a names file.
    pub names_csv: String,
    /// `None` for a healthy fabric.
    pub part: Option<PartTruth>,
    pub truth: Truth,
}

impl Cluster {
    /// Runs to the end with every tap behind such a mirror. Each draws its own drops.
    pub fn record(self, faults: &MirrorFaults) -> ClusterRecording {
        let ipv6 = self.fabric.ipv6 || faults.ipv6;
        let (names_csv, part) = (
            self.names_csv(ipv6, faults.infiniband.is_some()),
            self.culprit.map(|culprit| culprit.truth(ipv6)),
        );
        let (recordings, truth) = self.fabric.record(faults);
        let taps = truth.taps.iter().map(|tap| tap.name.clone()).zip(recordings).collect();
        ClusterRecording { taps, names_csv, part, truth }
    }

    fn names_csv(&self, ipv6: bool, by_lid: bool) -> String {
        let row = |nic: Nic| {
            let address = host_address(nic.host(), ipv6);
            let job = self.jobs.iter().find(|job| job.servers.contains(&nic.server));
            let cells = [
                if by_lid { format!("lid:{}", InfiniBand::lid(address)) } else { address.to_string() },
                nic.server_name(),
                nic.device_name(),
                nic.rail_name(),
                nic.leaf_name(),
                nic.port_name(),
                nic.rack_name(),
                job.map_or("", |job| job.name).into(),
            ];
            cells.join(",") + "\n"
        };
        "address,host,nic,rail,switch,port,rack,job\n".to_owned() + &Nic::all().map(row).collect::<String>()
    }
}

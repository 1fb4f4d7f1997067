//! Events made to order, and a way to feed them with no tracker behind them.

#![allow(dead_code, reason = "each test file uses its own part")]

use rocetap_stats::{Config, Judge, Merger, Point, PointReport, PointStats, Recorder, Snapshot, Stats};
use rocetap_track::{
    Endpoint, HostPair, Incident, IncidentKind, Message, Nak, NakCause, Op, Outcome, PacketCounts, Psn, Qpn,
    Settings, Tracker, Traffic, Vni,
};

pub const SECOND: u64 = 1_000_000_000;
pub const START: u64 = 1_700_000_000 * SECOND;

const HOST_PAIRS: u32 = 1024;

pub fn hosts(src: u32, dst: u32) -> HostPair {
    let addr = |host: u32| Endpoint::v4((0x0a00_0000 + host).to_be_bytes());
    HostPair { src: addr(src), dst: addr(dst), vni: Vni::NONE }
}

/// As a tracker with few numbers would give them: pairs that share one take its place from each other.
pub fn pair_number(hosts: HostPair) -> u32 {
    let [src, dst] = [hosts.src, hosts.dst].map(|host| u32::from_be_bytes(host.as_v4().unwrap()) & 0xff_ffff);
    2 * ((src.min(dst).wrapping_mul(61).wrapping_add(src.max(dst))) % HOST_PAIRS) + u32::from(src > dst)
}

pub fn message(hosts: HostPair, qpn: u32, start_ns: u64) -> Message {
    Message {
        hosts,
        qpn: Qpn::new(qpn),
        pair_number: pair_number(hosts),
        first_psn: Psn::new(0),
        udp_port: 50_000,
        traffic_class: 26 << 2 | 2,
        mtu_log2: 12,
        is_answered: true,
        op: Op::Write,
        outcome: Outcome::Complete,
        watched: false,
        bytes: 65_536,
        retransmitted_packets: 0,
        start_ns,
        fct_ns: Some(10_000),
        ack_latency_ns: Some(2_000),
    }
}

pub fn nak(hosts: HostPair, qpn: u32, time_ns: u64, nak: Nak) -> Incident {
    let kind = IncidentKind::Nak { nak, cause: NakCause::Unknown };
    Incident {
        hosts,
        pair_number: pair_number(hosts),
        qpn: Some(Qpn::new(qpn)),
        udp_port: None,
        dscp: None,
        psn: Psn::new(7),
        time_ns,
        watched: false,
        kind,
    }
}

pub fn traffic(hosts: HostPair, time_ns: u64, goodput_bytes: u64) -> Traffic {
    let counts = PacketCounts { roce_packets: 1, goodput_bytes, ..PacketCounts::default() };
    Traffic {
        hosts,
        pair_number: pair_number(hosts),
        start_ns: time_ns,
        end_ns: time_ns,
        counts,
        vlan: None,
        priorities: 0,
        peak_bytes_per_ms: goodput_bytes as u32,
    }
}

pub fn tracker() -> Tracker {
    Tracker::new(&Settings { qp_pairs: HOST_PAIRS, ..Settings::offline(1) }).unwrap()
}

pub fn file_config() -> Config {
    Config { has_timeline: true, ..Config::file(vec![Point::named("capture")], 1) }
}

pub fn live_config() -> Config {
    Config::live(vec![Point::named("leaf")], 1)
}

/// One point, fed in this thread.
pub struct Rig<J = ()> {
    pub stats: Stats<J>,
    pub sink: Recorder,
    tracker: Tracker,
}

impl Rig {
    pub fn new(config: Config) -> Self {
        Self::judged(config, ())
    }
}

impl<J: Judge> Rig<J> {
    pub fn judged(config: Config, judge: J) -> Self {
        let (stats, tracker) = (Stats::new(config, judge), tracker());
        Self { sink: stats.recorder(0, &tracker), stats, tracker }
    }

    pub fn reach(&mut self, now_ns: u64) {
        self.stats.absorb(&mut self.sink, &mut self.tracker, now_ns, &mut ());
    }

    pub fn finish(mut self) -> Snapshot {
        self.stats.close(self.sink, &mut self.tracker, &mut ());
        self.stats.finish();
        self.stats.snapshot()
    }
}

/// The first point's.
pub fn report(snapshot: &Snapshot) -> PointReport {
    snapshot.reports(PointStats::report_pairs).0.remove(0)
}

/// A seeded stream of numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((u128::from(mixed ^ mixed >> 31) * u128::from(bound)) >> 64) as u64
    }
}

pub fn merge_to_end(merger: &mut Merger<impl Judge>) {
    while !merger.is_done() {
        if !merger.poll(&mut ()) {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

pub fn io(index: u64, start_ns: u64, iol_ns: u64) -> rocetap_track::Io {
    use rocetap_track::{Io, IoKey, IoOp, IoOutcome};
    Io {
        key: IoKey {
            hosts: hosts(1, 2),
            protocol: rocetap_track::IoProtocol::Nvme,
            namespace: 1,
            op: IoOp::Read,
        },
        qpn: Qpn::new(9),
        psn: Psn::new(index as u32),
        tag: index % 32,
        watched: false,
        bytes: 4096,
        start_ns,
        outcome: IoOutcome::Completed { status: 0 },
        iol_ns: Some(iol_ns),
        dal_ns: Some(iol_ns / 2),
        dpl_ns: None,
        command: rocetap_track::CommandKind::NVME_READ,
        command_ack_ns: Some(900),
        shortest_ns: 0,
        shared_vlan: None,
        host_ack_ns: None,
    }
}

//! An appliance that watches 256 hosts, of which one has a link that loses packets on request.

use std::path::PathBuf;
use std::sync::Arc;

use rocetap_control::Names;
use rocetap_export::{Access, AccessSettings, Appliance, PortState, WorkerState};
use rocetap_stats::{Config, Point, Side};
use rocetap_track::{Incident, IncidentKind, Nak, NakCause, PacketCounts, Sink, Traffic};

use crate::common::{self, Scratch};
use crate::rig::{Rig, Scrape, hosts, write};

const HOSTS: u16 = 256;
const LOSSY_HOST: u16 = 7;
const PEER_DISTANCES: [u16; 2] = [1, 2];
const PACKETS_PER_PAIR: u64 = 500;

pub const LOSSY_ADDRESS: &str = "10.0.0.7";
/// Users' words, with what is special to a label, a template or a URL.
pub const CULPRIT: &str = r#"gpu "7" {{ 1 }}\"#;
pub const JOB: &str = "<b>train";
pub const LAST_POINT: &str = r#"pod 2&"b"#;

/// With a compute-side and a storage-side point, which have seen some NVMe traffic.
pub fn appliance() -> Rig {
    let points =
        vec![Point::at(Side::Compute), Point { name: LAST_POINT.into(), ..Point::at(Side::Storage) }];
    let mut rig = named(Rig::with(Config::live(points, 1), Arc::default()));
    rig.now_ns = common::frames("nvme.pcap")[0].time_ns;
    rig.merge();
    rig.replay_taps("nvme");
    rig.train(1, 3000);
    rig.settle();
    let port =
        PortState { name: "eth1".into(), point: LAST_POINT.into(), link_up: true, ..Default::default() };
    let worker = WorkerState { alive: true, ..Default::default() };
    rig.server.publish(Appliance {
        ports: vec![port],
        workers: vec![worker],
        input_ended: true,
        ..Default::default()
    });
    rig
}

pub fn named(rig: Rig) -> Rig {
    let csv = format!("address,host,job\n{LOSSY_ADDRESS},\"{}\",{JOB}\n", CULPRIT.replace('"', "\"\""));
    rig.control.set_names(Names::parse(&csv).unwrap());
    rig
}

/// With TLS, and the token "reader" in the file `read-token`. Returns its authority's certificate.
pub fn secure(rig: &Rig, scratch: &Scratch) -> PathBuf {
    let (files, ca) = crate::tls::issue(scratch, "ca");
    let read_token_file = Some(scratch.file("read-token", "reader"));
    let settings = AccessSettings { read_token_file, tls: Some(files), ..AccessSettings::default() };
    rig.gate.replace(Access::load(&settings, None).unwrap());
    ca
}

/// Some traffic between all neighbours at the last point, with so many losses on each of the lossy host's four
/// pairs. Every tenth shows as a timeout. Returns once that has been judged.
pub fn lose(rig: &mut Rig, losses: u32) {
    rig.merge();
    let (point, time_ns) = (rig.recorders.len() - 1, rig.now_ns);
    let nak = IncidentKind::Nak { nak: Nak::Sequence, cause: NakCause::LostDownstream };
    for (src, dst) in (0..HOSTS).flat_map(|src| PEER_DISTANCES.map(|by| (src, (src + by) % HOSTS))) {
        let message = write(hosts(src, dst));
        rig.send(point, message);
        assert!(rig.recorders[point].traffic(&Traffic {
            hosts: message.hosts,
            pair_number: message.pair_number,
            start_ns: time_ns,
            end_ns: time_ns,
            counts: PacketCounts { roce_packets: PACKETS_PER_PAIR, ..PacketCounts::default() },
            vlan: None,
            priorities: 0,
            peak_bytes_per_ms: 0,
        }));
        for nth in (1..=losses).filter(|_| [src, dst].contains(&LOSSY_HOST)) {
            rig.recorders[point].incident(&Incident {
                hosts: message.hosts,
                pair_number: message.pair_number,
                qpn: Some(message.qpn),
                udp_port: Some(message.udp_port),
                dscp: None,
                psn: message.first_psn,
                time_ns,
                watched: false,
                kind: if nth % 10 == 0 { IncidentKind::Timeout } else { nak },
            });
        }
    }
    rig.merge();
    rig.settle();
}

/// A scrape of an [`appliance`] with one critical finding.
pub fn faulty_scrape() -> Scrape {
    let mut rig = appliance();
    lose(&mut rig, 10);
    // Coverage is known only while real frames arrive.
    let mut frames = common::frames("write.pcap");
    let first_ns = frames[0].time_ns;
    frames.iter_mut().for_each(|frame| frame.time_ns = frame.time_ns - first_ns + rig.now_ns);
    rig.replay(0, &frames);
    rig.scrape()
}

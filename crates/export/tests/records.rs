//! Record files, and the journal of maintenance mode on a disk that works, fails and hangs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rocetap_control::{Names, Store};
use rocetap_export::records::{IoRow, Journal, JournalSettings, MessageRow, RecordFile, Row};
use rocetap_stats::Observer;
use rocetap_track::{
    Endpoint, HostPair, Incident, IncidentKind, Io, IoKey, IoOp, IoOutcome, LinkType, Message, Nak, Op,
    Outcome, PacketKind, Psn, Qpn, TracedPacket, Vni,
};
use serde_json::Value;
use tempfile::TempDir;

const HOSTS: HostPair =
    HostPair { src: Endpoint::v4([192, 0, 2, 1]), dst: Endpoint::v4([192, 0, 2, 2]), vni: Vni::NONE };
const QPN: Qpn = Qpn::new(7);

fn message(start_ns: u64) -> Message {
    Message {
        hosts: HOSTS,
        qpn: QPN,
        pair_number: 0,
        first_psn: Psn::new(0),
        udp_port: 50000,
        traffic_class: 26 << 2 | 2,
        mtu_log2: 12,
        is_answered: true,
        op: Op::Write,
        outcome: Outcome::Complete,
        watched: true,
        bytes: 4096,
        retransmitted_packets: 0,
        start_ns,
        fct_ns: Some(1000),
        ack_latency_ns: None,
    }
}

fn io() -> Io {
    Io {
        key: IoKey { hosts: HOSTS, protocol: rocetap_track::IoProtocol::Nvme, namespace: 1, op: IoOp::Read },
        qpn: QPN,
        psn: Psn::new(0),
        tag: 3,
        watched: true,
        bytes: 512,
        start_ns: 1,
        outcome: IoOutcome::Completed { status: 0x0281 },
        iol_ns: Some(9),
        dal_ns: None,
        dpl_ns: None,
        command: rocetap_track::CommandKind::NVME_READ,
        command_ack_ns: None,
        shortest_ns: 0,
        shared_vlan: None,
        host_ack_ns: None,
    }
}

/// A middle packet of a write, one microsecond after the PSN before it.
fn sight(journal: &mut Journal, psn: u32, kind: PacketKind) {
    let ethernet = [2, 0, 0, 0, 0, 2, 2, 0, 0, 0, 0, 1, 8, 0];
    let ip = [0x45, 0, 4, 44, 0, 0, 0x40, 0, 64, 17, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2];
    let udp_and_bth = [0xc0, 0, 0x12, 0xb7, 4, 24, 0, 0, 7, 0, 0xff, 0xff, 0, 0, 0, 7];
    let headers = [&ethernet[..], &ip, &udp_and_bth, &psn.to_be_bytes()].concat();
    let (time_ns, psn, link) = (u64::from(psn) * 1000, Psn::new(psn), LinkType::Ethernet);
    let traced = TracedPacket {
        hosts: HOSTS,
        qpn: QPN,
        psn,
        time_ns,
        kind,
        watched: true,
        link,
        frame_len: 1082,
        payload_len: 1024,
        is_reply: false,
        is_marked: false,
    };
    journal.traced_packet(0, &traced, &headers);
}

fn start(directory: &Path) -> Journal {
    let settings = JournalSettings {
        directory: directory.to_owned(),
        file_bytes: JournalSettings::MIN_FILE_BYTES,
        files: 3,
    };
    Journal::start(&settings, vec!["leaf".to_owned()], Arc::default()).unwrap()
}

fn files(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn starts(directory: &Path) -> Vec<u64> {
    let text: String = files(directory).iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    text.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["start_ns"].as_u64().unwrap())
        .collect()
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn written<R: Row>(name: &str, names: &Names, row: R) -> String {
    let dir = TempDir::new().unwrap();
    let mut file = RecordFile::create::<R>(&dir.path().join(name), names).unwrap();
    file.write(row).and_then(|()| file.flush()).unwrap();
    fs::read_to_string(dir.path().join(name)).unwrap()
}

#[test]
fn the_journal_follows_the_names() {
    let (dir, control) = (TempDir::new().unwrap(), Arc::<Store>::default());
    let settings = JournalSettings::new(dir.path().to_owned());
    let mut journal = Journal::start(&settings, vec!["leaf".to_owned()], control.clone()).unwrap();
    for (written, host) in [(1, "before"), (2, "after")] {
        control.set_names(Names::parse(&format!("address,host\n192.0.2.1,{host}")).unwrap());
        journal.message(0, &message(written));
        wait_until(|| journal.counts()[0].written == written);
    }
    let text = fs::read_to_string(&files(dir.path())[0]).unwrap();
    let names = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["src_name"].take());
    assert_eq!(Vec::from_iter(names), ["before", "after"]);
}

#[test]
fn csv_has_the_keys_of_json_and_no_formulas() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("names"), "address,host\n192.0.2.1,\"=SUM(1,2)\"").unwrap();
    let names = Names::load(&dir.path().join("names")).unwrap();
    let message = |name| written(name, &names, MessageRow::new("@leaf", &message(1), &names));
    let io = |name| written(name, &names, IoRow::new("@leaf", &io(), None, &names));
    for (csv, json) in [(message("a.CSV"), message("a.jsonl")), (io("a.csv"), io("a"))] {
        let json: serde_json::Map<_, _> = serde_json::from_str(&json).unwrap();
        let mut csv = csv::Reader::from_reader(csv.as_bytes());
        let row = csv.records().next().unwrap().unwrap();
        assert_eq!(row.len(), json.len());
        for (heading, cell) in csv.headers().unwrap().iter().zip(&row) {
            match &json[heading] {
                Value::Null => assert_eq!(cell, ""),
                Value::String(text) if ["@leaf", "=SUM(1,2)"].contains(&&**text) => {
                    assert_eq!(cell, format!("'{text}"))
                }
                Value::String(text) => assert_eq!(cell, text),
                number => assert_eq!(cell, number.to_string()),
            }
        }
        assert!(row.iter().any(|cell| cell == "'=SUM(1,2)"));
    }
}

#[test]
fn files_rotate_within_their_bounds_and_a_restart_carries_on() {
    let dir = TempDir::new().unwrap();
    for range in [0..9000, 9000..9010] {
        let mut journal = start(dir.path());
        journal.message(0, &Message { watched: false, ..message(0) });
        range.clone().for_each(|n| journal.message(0, &message(n)));
        wait_until(|| journal.counts()[0].written == range.end - range.start);
    }
    let sizes: Vec<_> = files(dir.path()).iter().map(|path| path.metadata().unwrap().len()).collect();
    assert!(sizes.len() == 3 && sizes.iter().all(|&len| len <= JournalSettings::MIN_FILE_BYTES), "{sizes:?}");
    let starts = starts(dir.path());
    assert!(starts.len() > 500 && starts.iter().copied().eq(starts[0]..9010));
}

#[test]
fn a_full_disk_is_counted_and_records_resume_when_there_is_room() {
    let dir = TempDir::new().unwrap();
    let mut journal = start(dir.path());
    let first = dir.path().join("messages-v1-00000001.jsonl");
    std::os::unix::fs::symlink("/dev/full", &first).unwrap();
    journal.message(0, &message(1));
    journal.io(0, &io(), None);
    wait_until(|| journal.counts()[0].dropped == 1 && journal.counts()[1].written == 1);
    files(dir.path()).iter().for_each(|path| fs::remove_file(path).unwrap());
    journal.message(0, &message(2));
    let [messages, ..] = journal.close();
    assert_eq!((messages.written, messages.dropped, starts(dir.path())), (1, 1, vec![2]));
}

#[test]
fn a_disk_that_hangs_never_holds_up_the_caller() {
    let dir = TempDir::new().unwrap();
    let mut journal = start(dir.path());
    // Opening a pipe that nobody reads blocks for ever.
    assert!(
        Command::new("mkfifo").arg(dir.path().join("messages-v1-00000001.jsonl")).status().unwrap().success()
    );
    (0..100_000).for_each(|n| journal.message(0, &message(n)));
    let [messages, ..] = journal.counts();
    assert!(messages.written == 0 && messages.dropped > 30_000, "{messages:?}");
}

/// Its first write of messages blocks until the pipe is read.
fn start_on_a_pipe(directory: &Path) -> (Journal, PathBuf) {
    let journal = Journal::start(&JournalSettings::new(directory.to_owned()), Vec::new(), Arc::default());
    let pipe = directory.join("messages-v1-00000001.jsonl");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    (journal.unwrap(), pipe)
}

#[test]
fn the_dropped_are_those_records_that_were_due_and_are_not_written() {
    let dir = TempDir::new().unwrap();
    let (mut journal, _) = start_on_a_pipe(dir.path());
    (0..100_000).for_each(|n| journal.message(0, &message(n)));
    // Of these, 193 are to be saved.
    for psn in 0..5000 {
        sight(&mut journal, psn, if psn == 1000 { PacketKind::Nak(Nak::Sequence) } else { PacketKind::Data });
    }
    assert_eq!(
        journal.close().map(|counts| (counts.written, counts.dropped)),
        [(0, 100_000), (0, 0), (0, 193)]
    );
}

#[test]
fn a_replay_waits_for_a_disk_that_stalls_until_it_is_interrupted() {
    for interrupts in [false, true] {
        let (dir, is_interrupted) = (TempDir::new().unwrap(), Arc::<AtomicBool>::default());
        let (journal, pipe) = start_on_a_pipe(dir.path());
        let mut journal = journal.waiting_until(is_interrupted.clone());
        let offered = Arc::new(std::sync::atomic::AtomicU64::new(0));
        let progress = offered.clone();
        let replay = std::thread::spawn(move || {
            for n in 0..70_000 {
                journal.message(0, &message(n));
                progress.store(n, Ordering::Relaxed);
            }
            journal.close()[0]
        });
        wait_until(|| offered.load(Ordering::Relaxed) >= 65_535);
        if interrupts {
            is_interrupted.store(true, Ordering::Relaxed);
        } else {
            // Open for writing too, it stays open between the journal's pieces.
            let mut pipe = fs::File::options().read(true).write(true).open(pipe).unwrap();
            std::thread::spawn(move || std::io::copy(&mut pipe, &mut std::io::sink()));
        }
        let counts = replay.join().unwrap();
        assert_eq!((counts.written, counts.dropped), if interrupts { (0, 70_000) } else { (70_000, 0) });
    }
}

#[test]
fn tshark_reads_the_packets_around_each_nak_and_timeout() {
    let dir = TempDir::new().unwrap();
    let mut journal = start(dir.path());
    let timeout = |journal: &mut Journal, psn: u32| {
        let (time_ns, psn, kind) = (u64::from(psn) * 1000, Psn::new(psn), IncidentKind::Timeout);
        let incident = Incident {
            hosts: HOSTS,
            pair_number: 0,
            qpn: Some(QPN),
            udp_port: None,
            dscp: None,
            psn,
            time_ns,
            watched: true,
            kind,
        };
        journal.incident(0, &incident);
    };
    for psn in 0..5000 {
        match psn {
            1000 => sight(&mut journal, psn, PacketKind::Nak(Nak::Sequence)),
            2000..2010 => sight(&mut journal, psn, PacketKind::Retransmission),
            _ => sight(&mut journal, psn, PacketKind::Data),
        }
        match psn {
            2500 => timeout(&mut journal, 3000),
            4000 => timeout(&mut journal, 4000),
            _ => {}
        }
    }
    wait_until(|| journal.counts()[2].written == 3 * 193 + 192);
    let fields =
        ["infiniband.bth.psn", "frame.cap_len", "frame.len", "frame.interface_name", "frame.comment"];
    let mut tshark = Command::new("tshark");
    tshark
        .arg("-r")
        .arg(&files(dir.path())[0])
        .arg("-Tfields")
        .args(fields.map(|field| format!("-e{field}")));
    let output = tshark.output().expect("this test needs tshark");
    let expected = [872..=1064, 1872..=2064, 2872..=3064, 3873..=4064].into_iter().flatten().map(|psn| {
        let comment = match psn {
            1000 => "NAK",
            2000 | 3000 => "retry",
            _ => "",
        };
        format!("{psn}\t54\t1082\tleaf\t{comment}\n")
    });
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected.collect::<String>());
}

#[test]
fn the_packets_around_a_slow_message_or_io_are_saved() {
    let dir = TempDir::new().unwrap();
    let mut journal = start(dir.path());
    for psn in 0..3000 {
        // A second apart, since a flow is saved no oftener.
        let (psn, is_slow) = (psn + psn / 1500 * 2_000_000, psn % 1500 == 1000);
        sight(&mut journal, psn, PacketKind::Data);
        let (start_ns, took_ns) = (u64::from(psn) * 1000, Some(if is_slow { 500_000 } else { 1000 }));
        match psn < 1500 {
            true => journal.message(0, &Message { fct_ns: took_ns, ..message(start_ns) }),
            false => journal.io(0, &Io { start_ns, iol_ns: took_ns, ..io() }, None),
        }
    }
    wait_until(|| journal.counts()[2].written >= 2 * 192);
    let file = files(dir.path()).into_iter().find(|path| path.extension().unwrap() == "pcapng").unwrap();
    let fields = ["-Yframe.comment", "-Tfields", "-einfiniband.bth.psn", "-eframe.comment"];
    let output = Command::new("tshark").arg("-r").arg(file).args(fields).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "1000\tslow message\n2002500\tslow I/O\n");
}

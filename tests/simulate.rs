//! `rocetap simulate`, with tshark as the judge of what it writes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::process::{Command, Output};

use rocetap_capture::PcapWriter;
use rocetap_sim::{End, Fabric, Kind, Knobs, MirrorFaults, Tap};
use serde_json::Value;

fn simulate(arguments: &[&str], out: &Path) -> Output {
    Command::new(env!("CARGO_BIN_EXE_rocetap"))
        .arg("simulate")
        .args(arguments)
        .arg("--out")
        .arg(out)
        .output()
        .unwrap()
}

fn answers(capture: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(capture.with_extension("json")).unwrap()).unwrap()
}

/// One row per frame.
fn tshark<const N: usize>(capture: &Path, fields: [&str; N]) -> Vec<[String; N]> {
    let output = Command::new("tshark")
        .args(["-n", "-o", "ip.check_checksum:TRUE", "-T", "fields", "-E", "occurrence=f", "-r"])
        .arg(capture)
        .args(fields.iter().flat_map(|field| ["-e", field]))
        .output()
        .expect("tshark is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // Newer releases print a flag as a word.
    let cell = |text: &str| text.replace("True", "1");
    let row = |line: &str| line.split('\t').map(cell).collect::<Vec<_>>().try_into().unwrap();
    String::from_utf8(output.stdout).unwrap().lines().map(row).collect()
}

fn count<Row>(rows: &[Row], wanted: impl Fn(&Row) -> bool) -> usize {
    rows.iter().filter(|row| wanted(row)).count()
}

#[test]
fn tshark_counts_what_the_answers_say() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    for scenario in ["lossy-link", "incast", "pfc-storm"] {
        assert!(simulate(&[scenario], &capture).status.success());
        let (opcode, syndrome) = ("infiniband.bth.opcode", "infiniband.aeth.syndrome");
        let rows =
            tshark(&capture, ["ip.checksum.status", opcode, syndrome, "ip.dsfield.ecn", "macc.cbfc.enbv"]);
        let answers = answers(&capture);
        let totals = &answers["totals"];
        assert_eq!(answers["frames"], rows.len());
        assert_eq!(totals["roce_packets"], count(&rows, |row| row[0] == "1" && !row[1].is_empty()));
        assert_eq!(totals["cnps"], count(&rows, |row| row[1] == "129"));
        assert_eq!(totals["naks"]["sequence"], count(&rows, |row| row[2] == "96"));
        assert_eq!(totals["ecn_marked_packets"], count(&rows, |row| row[3] == "3"));
        assert_eq!(answers["pause_frames"], count(&rows, |row| row[4] == "0x0008"));
    }
}

#[test]
fn tshark_reads_the_labelled_psns_from_every_opcode() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    let mut writer = PcapWriter::new(File::create(&capture).unwrap(), 1).unwrap();
    let mut labels = Vec::new();
    for seed in 0..30 {
        let taps = vec![Tap::at(End::Active)];
        let knobs = Knobs { loss: 0.01, unreliable: seed > 9, ipv6: seed % 3 == 0, taps, ..Knobs::default() };
        for frame in Fabric::random(seed, &knobs).run().0 {
            writer.write(frame.time_ns, &frame.data, frame.wire_len as u32).unwrap();
            labels.push(frame.label.unwrap().kind);
        }
    }
    writer.finish().unwrap();
    let rows =
        tshark(&capture, ["infiniband.bth.opcode", "infiniband.bth.psn", "infiniband.mad.attributeid"]);
    assert_eq!(rows.len(), labels.len());
    for ([_, decoded_psn, attribute], kind) in rows.iter().zip(labels) {
        match kind {
            Kind::Request { psn, .. }
            | Kind::Response { psn, .. }
            | Kind::Ack { psn, .. }
            | Kind::Nak { psn, .. } => {
                assert_eq!(*decoded_psn, (psn & 0xff_ffff).to_string());
            }
            _ => assert!(attribute.starts_with("0x001"), "{kind:?}"),
        }
    }
    let opcodes: BTreeSet<u8> = rows.iter().map(|row| row[0].parse().unwrap()).collect();
    let defined = (0x00..=0x14).chain([0x16, 0x17, 0x1c, 0x1d]).chain(0x20..=0x2b).chain([0x64, 0x65]);
    assert_eq!(opcodes, defined.collect());
}

#[test]
fn tshark_follows_the_nvme_commands_at_both_taps() {
    let directory = tempfile::tempdir().unwrap();
    let connected =
        |&seed: &u64| rocetap_sim::Scenario::named("slow-disk").unwrap().fabric(seed).connections[0].cm;
    let seed = (0..).find(connected).unwrap().to_string();
    assert!(simulate(&["slow-disk", "--seed", &seed], &directory.path().join("a.pcap")).status.success());
    for name in ["a.pcap", "a.storage-side.pcap"] {
        let capture = directory.path().join(name);
        let (rows, answers) = (tshark(&capture, ["nvme.cmd.opc", "nvme.cmd.nsid"]), answers(&capture));
        assert_eq!(answers["finding"]["kind"], "slow_storage");
        for (op, opcode) in [("write", "0x01"), ("read", "0x02")] {
            let ios = count(answers["ios"].as_array().unwrap(), |io| io["op"] == op);
            assert!(ios > 0);
            assert_eq!(count(&rows, |row| *row == [opcode, "0x00000001"]), ios);
        }
    }
}

#[test]
fn tshark_reads_the_nfs_calls() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    for (name, field, numbers) in [
        ("nfs3-slow-disk", "nfs.procedure_v3", ["6", "21"]),
        ("nfs4-slow-disk", "nfs.main_opcode", ["25", "5"]),
    ] {
        // tshark names neither the calls of a connection whose CM exchange it has seen, nor these writes.
        let is_older =
            |&seed: &u64| !rocetap_sim::Scenario::named(name).unwrap().fabric(seed).connections[0].cm;
        assert!(
            simulate(&[name, "--seed", &(0..).find(is_older).unwrap().to_string()], &capture)
                .status
                .success()
        );
        let (rows, answers) = (tshark(&capture, ["rpc.msgtyp", field]), answers(&capture));
        for (op, number) in ["read", "flush"].into_iter().zip(numbers) {
            let ios = count(answers["ios"].as_array().unwrap(), |io| io["op"] == op);
            assert!(ios > 0);
            assert_eq!(count(&rows, |row| *row == ["0", number]), ios, "{name} {op}");
        }
    }
}

#[test]
fn tshark_sees_each_packet_and_its_copies_through_a_faulty_mirror() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    for (faults, sightings) in [
        ("late-copies=1ms,marked-copies,routed-copies,batches,skew", 2),
        ("bond,remirrored,tenants,sampling=4,coarse", 4),
        ("ipv6,marked-copies,wrapping=erspan,lag,replies-elsewhere,bad-timestamp,clock-step", 2),
    ] {
        assert!(simulate(&["incast", "--mirror", faults], &capture).status.success());
        let fields = ["infiniband.bth.opcode", "ip.dsfield.ecn", "ipv6.tclass.ecn", "ip.checksum.status"];
        let (rows, answers) = (tshark(&capture, fields), answers(&capture));
        let total = |name: &str| answers["totals"][name].as_u64().unwrap() as usize;
        assert_eq!(answers["frames"], count(&rows, |row| !row[0].is_empty() && row[3] == "1"), "{faults}");
        assert_eq!(rows.len(), sightings * total("roce_packets"), "{faults}");
        assert_eq!(rows.len(), total("roce_packets") + total("duplicate_packets"), "{faults}");
        if faults.contains("marked") {
            assert_eq!(count(&rows, |row| row[1] == "3" || row[2] == "3"), total("ecn_marked_packets"));
        }
    }
    assert!(simulate(&["healthy", "--mirror", "bad-crc"], &capture).status.success());
    let rows = tshark(&capture, ["frame.packet_flags_crc_error", "infiniband.aeth.syndrome"]);
    assert_eq!(rows.iter().filter(|row| !row[0].is_empty()).collect::<Vec<_>>(), [&["1", "98"]]);
}

#[test]
fn each_fault_of_the_mirror_changes_the_capture_and_is_in_the_manual() {
    let capture = |faults: &str| {
        let mut file = Vec::new();
        let fabric = rocetap_sim::Scenario::named("healthy").unwrap().fabric(1);
        fabric.record(&faults.parse().unwrap()).0[0].write(&mut file).unwrap();
        file
    };
    let mut captures = BTreeSet::from([capture("")]);
    for (form, _) in MirrorFaults::OPTIONS {
        assert!(captures.insert(capture(form)), "{form}");
        assert!(include_str!("../docs/simulator.md").contains(&format!("`{form}`")), "{form}");
    }
    for mistake in
        ["late", "bond=2", "skew=5", "coarse=0us", "lag=101%", "drops=nan%", "every=0", "wrapping=x"]
    {
        assert!(mistake.parse::<MirrorFaults>().unwrap_err().starts_with(mistake));
    }
}

#[test]
fn a_cluster_gives_a_capture_for_each_tap_with_names_and_answers() {
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().join("a.pcap");
    let output = simulate(&["fabric-bad-leaf", "--mirror", "drops=95%"], &out);
    assert!(output.status.success(), "{output:?}");
    let (answers, log) = (answers(&out), String::from_utf8_lossy(&output.stderr));
    for (index, tap) in ["pod-1", "pod-2", "pod-3", "pod-4", "spine"].into_iter().enumerate() {
        let capture = out.with_extension(format!("{tap}.pcap"));
        let rows = tshark(&capture, ["ip.checksum.status", "ip.ttl", "infiniband.bth.opcode"]);
        assert_eq!(answers["taps"][index]["name"], tap);
        assert_eq!(answers["taps"][index]["frames"], count(&rows, |row| row[0] == "1" && !row[2].is_empty()));
        let ttls: BTreeSet<_> = rows.iter().map(|row| row[1].as_str()).collect();
        assert_eq!(Vec::from_iter(ttls), if tap == "spine" { &["62"][..] } else { &["61", "63"] });
        assert!(log.contains(&format!("--point {tap}={}", capture.display())), "{log}");
    }
    assert_eq!(answers["hops"].as_array().unwrap().len(), 8);
    assert_eq!(answers["part"]["kind"], "switch");
    let names = std::fs::read_to_string(out.with_extension("names.csv")).unwrap();
    let on_leaf = names.lines().filter(|line| line.contains(answers["part"]["name"].as_str().unwrap()));
    let addresses: Value = on_leaf.map(|line| line.split(',').next()).collect();
    assert_eq!(answers["part"]["addresses"], addresses);
}

#[test]
fn tshark_counts_a_cts_for_each_that_a_hung_job_posted() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    assert!(simulate(&["nccl-hung-rank", "--ranks", "4"], &capture).status.success());
    let rows = tshark(&capture, ["ip.checksum.status", "infiniband.bth.opcode", "infiniband.reth.dmalen"]);
    let answers = answers(&capture);
    assert_eq!(answers["frames"], count(&rows, |row| row[0] == "1"));
    let connections = answers["job"]["connections"].as_array().unwrap();
    let posted: u64 = connections.iter().map(|connection| connection["cts"].as_u64().unwrap()).sum();
    let is_cts = |row: &[String; 3]| row[1] == "10" && ["32", "64", "128"].contains(&row[2].as_str());
    assert_eq!(count(&rows, is_cts) as u64, posted);
    let names = std::fs::read_to_string(capture.with_extension("names.csv")).unwrap();
    assert_eq!(names.lines().count(), 1 + 4);
    assert!(names.contains(answers["finding"]["hosts"][0].as_str().unwrap()));
    for (scenario, cause) in [("nccl-ring", "take fewer"), ("healthy", "nccl-*")] {
        let output = simulate(&[scenario, "--ranks", "1024"], &capture);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

#[test]
fn a_benchmark_stream_comes_with_its_counts() {
    let directory = tempfile::tempdir().unwrap();
    let capture = directory.path().join("a.pcap");
    assert!(simulate(&["10k-qps", "--qps", "10", "--frames", "1700"], &capture).status.success());
    let rows = tshark(&capture, ["ip.checksum.status", "infiniband.bth.opcode"]);
    assert_eq!(count(&rows, |row| row[0] == "1"), 1700);
    assert_eq!(count(&rows, |row| row[1] == "8"), 100);
    assert_eq!(answers(&capture)["messages"]["write"], 100);
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    let directory = tempfile::tempdir().unwrap();
    for (scenario, out, status, cause) in [
        ("lossy", "a.pcap", 2, "lossy-link"),
        ("healthy", "missing/a.pcap", 1, "cannot write"),
        ("fabric-healthy", "missing/a.pcap", 1, "cannot write"),
        ("healthy", "a.json", 1, "ends in .pcap"),
    ] {
        let output = simulate(&[scenario], &directory.path().join(out));
        assert_eq!(output.status.code(), Some(status));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

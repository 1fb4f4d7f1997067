//! InfiniBand: the lab's recordings rewritten for that link, the simulator's, and frames made by hand.

#[path = "../common/mod.rs"]
mod common;

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use common::*;
use rocetap_capture::{ERF_LINK_TYPE, PcapngWriter, infiniband_in_erf};
use rocetap_sim::InfiniBand::{self, Global, Local};
use rocetap_sim::Scenario;
use serde_json::{Value, json};

const INFINIBAND: u32 = 247;
/// Of the lab's two hosts.
const LIDS: [&str; 2] = ["lid:513", "lid:514"];
const GUID: &str = "0x0002c903c0000201";
const BTH_AT: usize = 8;

fn rewritten(name: &str, link_of: impl Fn(usize) -> InfiniBand) -> Vec<Frame> {
    let rewrite = |(nth, frame): (usize, Frame)| {
        let (data, wire_len) = link_of(nth).rewrite(&frame.data)?;
        Some(Frame { data, wire_len, ..frame })
    };
    frames(name).into_iter().enumerate().filter_map(rewrite).collect()
}

fn in_erf(frames: &[Frame]) -> Vec<Frame> {
    let record = |it: &Frame| Frame { data: infiniband_in_erf(it.time_ns, &it.data, it.wire_len), ..*it };
    frames.iter().map(record).collect()
}

fn ibdump(scratch: &Scratch, name: &str, frames: &[Frame]) -> PathBuf {
    scratch.file(name, pcap(&in_erf(frames), ERF_LINK_TYPE))
}

/// With nothing for its CRCs.
fn by_hand(time_ns: u64, [src, dst]: [u16; 2], opcode: u8, [qpn, psn]: [u32; 2], rest: &[u8]) -> Frame {
    let lrh = [2, dst, (24 + rest.len() as u16) / 4, src].map(u16::to_be_bytes);
    let bth = [u32::from(opcode) << 24 | 0xffff, qpn, psn].map(u32::to_be_bytes);
    let data = [lrh.as_flattened(), bth.as_flattened(), rest, &[0; 6]].concat();
    Frame { time_ns, wire_len: data.len() as u32, data }
}

fn arp(time_ns: u64, address: [u8; 4]) -> Frame {
    let start = [0, 0, 0x0b, 0x1b, 0, 0, 0, 0x48, 8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1, 0x80, 0, 0, 0x48];
    let rest = [&start[..], &InfiniBand::gid(address.into()), &address, &[0; 24]].concat();
    by_hand(time_ns, [InfiniBand::lid(address.into()), 0xc000], 0x64, [0xff_ffff, 1], &rest)
}

/// The first host is tied by the last frame, and the second never.
fn tied_late(name: &str) -> Vec<Frame> {
    let mut frames = rewritten(name, |_| Local);
    frames.push(arp(frames.last().unwrap().time_ns + 1000, [192, 0, 2, 1]));
    frames
}

fn hosts_in(report: &Value) -> BTreeSet<&str> {
    let pairs = rows(&report["points"]).iter().flat_map(|point| rows(&point["pairs"]));
    pairs.flat_map(|pair| ["src", "dst"].map(|end| pair[end].as_str().unwrap())).collect()
}

fn kinds(report: &Value) -> Vec<&str> {
    rows(&report["findings"]).iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[test]
fn the_labs_recordings_give_the_same_counts_and_times_with_a_grh_or_without() {
    let (scratch, mut wrong) = (Scratch::new(), Vec::new());
    let (messages, links) = (scratch.path("messages.jsonl"), [[Local; 2], [Global; 2], [Local, Global]]);
    for (name, mut expected) in expected() {
        let expected_io = expected.as_object_mut().unwrap().remove("io");
        let roce = report(&[&capture(&name)]);
        for links in links {
            let frames = rewritten(&name, |nth| links[nth / 3 % 2]);
            expected["frames"] = frames.len().into();
            let found = report(&[&ibdump(&scratch, &name, &frames), &"--messages", &messages]);
            let mut totals = found["points"][0]["totals"].clone();
            let times: Vec<_> = json_lines(&messages)
                .iter()
                .filter(|row| row["outcome"] == "complete" && (row["op"] == "send" || row["op"] == "write"))
                .filter_map(|row| row["fct_ns"].as_u64())
                .collect();
            let (sum, max) = (times.iter().sum::<u64>(), times.iter().max().unwrap_or(&0));
            totals["send_and_write_fct"] = json!({ "count": times.len(), "sum_ns": sum, "max_ns": max });
            wrong.extend(differences(&format!("{name} {links:?}"), &expected, &totals));
            assert_eq!((hosts_in(&found).len(), kinds(&found)), (2, kinds(&roce)), "{name} {links:?}");
            for (op, io) in expected_io.iter().flat_map(|io| io.as_object().unwrap()) {
                let row = rows(&found["points"][0]["io"]).iter().find(|row| row["op"] == **op).unwrap();
                assert_eq!([&row["ios"], &row["bytes"]], [&io["ios"], &io["bytes"]], "{name} {op}");
            }
        }
    }
    assert_none(&wrong);
}

#[test]
fn every_container_gives_one_report_from_a_file_or_a_pipe() {
    let (scratch, frames) = (Scratch::new(), tied_late("write-loss.pcap"));
    let pcapng = |frames: &[Frame], link_type| {
        let mut writer = PcapngWriter::new(Vec::new()).unwrap();
        let port = writer.interface("mlx5_0", link_type).unwrap();
        frames.iter().for_each(|it| writer.write(port, it.time_ns, &it.data, it.wire_len, None).unwrap());
        writer.finish().unwrap()
    };
    let (records, plain) = (in_erf(&frames), pcap(&frames, INFINIBAND));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&plain).unwrap();
    let expected = report(&[&scratch.file("plain", &plain)]);
    assert_eq!(hosts_in(&expected), ["192.0.2.1", LIDS[1], "lid:49152"].into());
    for (name, bytes) in [
        ("ERF in pcap", pcap(&records, ERF_LINK_TYPE)),
        ("ERF in pcapng", pcapng(&records, ERF_LINK_TYPE)),
        ("ERF", records.iter().flat_map(|record| record.data.clone()).collect()),
        ("pcapng", pcapng(&frames, INFINIBAND)),
        ("gzip", gzip.finish().unwrap()),
        ("zstd", zstd::encode_all(&plain[..], 1).unwrap()),
    ] {
        let (file, mut command) = (scratch.file(name, &bytes), rocetap());
        assert!(report(&[&file]) == expected, "{name}");
        command.args(["analyze", "-", "--json"]).stdout(Stdio::piped());
        let redirected = command.stdin(fs::File::open(file).unwrap()).output().unwrap();
        let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        for output in [redirected, child.wait_with_output().unwrap()] {
            assert!(serde_json::from_str::<Value>(&stdout(output)).unwrap() == expected, "{name} as input");
        }
    }
}

#[test]
fn ibdumps_own_time_gives_way_to_the_files() {
    let (scratch, mut records) = (Scratch::new(), in_erf(&rewritten("atomic.pcap", |_| Local)[..2]));
    for (record, microseconds) in records.iter_mut().zip([100_u64, 999_000]) {
        record.time_ns = 1_700_000_000_000_000_000 + 1000 * microseconds;
        record.data[..8].copy_from_slice(&((1_700_000_000 << 32) + 4295 * microseconds).to_le_bytes());
    }
    let found = report(&[&scratch.file("ibdump", pcap(&records, ERF_LINK_TYPE))]);
    assert_eq!([&found["start_ns"], &found["end_ns"]], [records[0].time_ns, records[1].time_ns]);
}

#[test]
fn a_tie_at_the_end_of_one_point_holds_everywhere_and_hops_are_found() {
    let scratch = Scratch::new();
    let near = ibdump(&scratch, "near", &tied_late("write-loss.pcap"));
    let far = ibdump(&scratch, "far", &rewritten("write-loss.storage-side.pcap", |_| Local));
    let messages = scratch.path("messages.jsonl");
    let found = report(&[&"--compute", &near, &"--storage", &far, &"--messages", &messages]);
    assert_eq!(hosts_in(&found), ["192.0.2.1", LIDS[1], "lid:49152"].into());
    assert!(json_lines(&messages).iter().all(|message| message["src"] == "192.0.2.1"));
    let port = json!({ "host": "192.0.2.1", "lids": [LIDS[0]], "gids": ["fe80::2:c903:c000:201"], "addresses": ["192.0.2.1"] });
    assert_eq!(found["infiniband_ports"], json!([port]));

    let sent = |file: &Path| tshark(file, "infiniband.lrh.dlid == 514", &["frame.number"]).len();
    let hop = rows(&found["hops"]).iter().find(|hop| hop["from"] == "compute").unwrap();
    assert_eq!([&hop["packets"], &hop["lost_packets"]], [sent(&near), sent(&near) - sent(&far)]);
    assert_eq!(kinds(&found), ["packet_loss"]);
}

#[test]
fn names_and_filters_take_any_name_of_a_port() {
    let scratch = Scratch::new();
    let file = ibdump(&scratch, "ib", &tied_late("write.pcap"));
    for text in [
        format!("address,host\n{GUID},gpu\nlid:0x202,disk\n"),
        format!("address,host\n{GUID},gpu\nlid:513,gpu\n192.0.2.1,gpu\nlid:514,disk\n"),
        "LID,node\n513,gpu\n514,disk\n".to_owned(),
    ] {
        let names = &report(&[&file, &"--names", &scratch.file("names", &text), &"--host", &"gpu"])["names"];
        assert_eq!([&names["192.0.2.1"]["label"], &names[LIDS[1]]["label"]], ["gpu", "disk"], "{text}");
    }
    let writes = &expected()["write.pcap"]["messages"]["write"];
    let picked = |option: &str, value: &str| {
        report(&[&file, &option, &value])["points"][0]["totals"]["messages"]["write"].take()
    };
    for host in [LIDS[0], LIDS[1], GUID, "0002:c903:c000:0201", "fe80::2:c903:c000:201", "192.0.2.0/24"] {
        assert_eq!(picked("--host", host), *writes, "{host}");
    }
    assert_eq!(picked("--host", "lid:51"), 0);
    assert_eq!(picked("--qpn", &tshark(&file, "infiniband.reth", &["infiniband.bth.destqp"])[0][0]), *writes);

    let baseline = scratch.file("baseline.json", report(&[&file]).to_string());
    assert_eq!(kinds(&report(&[&file, &"--baseline", &baseline])), [""; 0]);
    let page = stdout(analyze(&[&file, &"--html", &"-"]));
    assert!(page.contains(LIDS[1]) && page.contains("192.0.2.1"));
}

#[test]
fn fecn_and_becn_count_by_service_level_against_the_sender() {
    let (scratch, mut frames) = (Scratch::new(), rewritten("write.pcap", |_| Local));
    frames.iter_mut().for_each(|frame| frame.data[1] |= 5 << 4);
    for (opcode, bit, packets) in [(0x07, 0x80, 7), (0x11, 0x40, 3)] {
        let chosen = frames.iter_mut().filter(|frame| frame.data[BTH_AT] == opcode).skip(2).take(packets);
        chosen.for_each(|frame| frame.data[BTH_AT + 4] |= bit);
    }
    let file = ibdump(&scratch, "ib", &frames);
    let point = report(&[&file])["points"][0].take();
    let sender = rows(&point["pairs"]).iter().find(|pair| pair["src"] == LIDS[0]).unwrap();
    assert_eq!([&sender["ecn_marked_packets"], &sender["cnps"]], [7, 3]);
    assert_eq!(point["congestion"], json!([{ "dscp": 5, "ecn_marked_packets": 7, "cnps": 3 }]));
    let text = stdout(analyze(&[&file]));
    assert!(text.contains("service level 5: 7 FECNs, 3 BECNs"), "{text}");
    assert!(["PFC", "DSCP", " ECN", "RoCE"].iter().all(|word| !text.contains(word)), "{text}");
}

#[test]
fn management_and_ipoib_are_counted_as_such() {
    let mad = |class: u8| [&[0; 8][..], &[1, class], &[0; 254]].concat();
    let ip =
        |len: u16, sent: usize| [&[8, 0, 0, 0, 0x45, 0][..], &len.to_be_bytes(), &vec![0; sent - 4]].concat();
    let frames = [
        by_hand(1_000, [0xffff; 2], 0x64, [0, 1], &mad(0x81)),
        by_hand(2_000, [1, 9], 0x64, [1, 1], &mad(0x04)),
        arp(3_000, [10, 0, 0, 4]),
        by_hand(4_000, [4, 7], 0x64, [0x48, 2], &[&[0; 8][..], &ip(84, 84)].concat()),
        by_hand(5_000, [4, 7], 0x04, [0x50, 1], &ip(84, 84)),
        by_hand(6_000, [4, 7], 0x00, [0x50, 2], &ip(504, 252)),
        by_hand(7_000, [4, 7], 0x02, [0x50, 3], &ip(248, 248)),
        by_hand(8_000, [4, 7], 0x04, [0x50, 4], &ip(85, 84)),
    ];
    let scratch = Scratch::new();
    let found = report(&[&ibdump(&scratch, "ib", &frames)]);
    let truth = json!({
        "frames": 8, "infiniband_frames": 8, "management_packets": 2, "roce_packets": 6, "messages": { "send": 5 },
        "ipoib_datagram_packets": 2, "ipoib_connected_packets": 2, "malformed_packets": 0,
    });
    assert_none(&differences("totals", &truth, &found["points"][0]["totals"]));
    assert_eq!(hosts_in(&found), ["10.0.0.4", "lid:7", "lid:49152"].into());
    let idle = report(&[&ibdump(&scratch, "idle", &frames[..2])]);
    assert!(warning(&idle, "no_roce").unwrap().contains("2 are management"));
}

#[test]
fn a_findings_filter_and_bundle_hold_its_frames_and_an_anonymous_one_no_identity() {
    let scratch = Scratch::new();
    let (file, _) = scratch.simulate("lossy-link", 1, &["--mirror", "infiniband-grh"]);
    let mut late = tied_late("write-loss.pcap");
    let (time_ns, set_up) = (late[0].time_ns, rewritten("write-cm-4qp.pcap", |_| Global));
    late.extend(set_up.into_iter().take(8).map(|frame| Frame { time_ns, ..frame }));
    late.sort_by_key(|frame| frame.time_ns);
    let untied = ibdump(&scratch, "untied", &rewritten("write-loss.pcap", |_| Local));
    for file in [file, ibdump(&scratch, "late", &late), untied] {
        let naks = |file: &Path, filter: &str| {
            tshark(file, &format!("({filter}) && infiniband.aeth.syndrome.opcode == 3"), &["frame.number"])
                .len()
        };
        let real = tshark(&file, "infiniband", &["infiniband.lrh.slid", "infiniband.grh.sgid"]).concat();
        let real = BTreeSet::from_iter(real.into_iter().filter(|name| !name.is_empty()));
        for options in [&["--json"][..], &["--anonymize"]] {
            let zip = scratch.path("bundle.zip");
            stdout(analyze(&[&file, &"--bundle", &zip, &options[0]]));
            let files = unzip(fs::read(zip).unwrap());
            let finding =
                serde_json::from_slice::<Value>(&files["report.json"]).unwrap()["findings"][0].take();
            let headers = scratch.file("headers.pcapng", &files["headers.pcapng"]);
            let shown = naks(&headers, finding["filter"].as_str().unwrap());
            assert!(shown > 0 && finding["evidence"]["sequence_naks"] == shown as f64, "{shown} {finding}");
            assert_eq!(report(&[&headers])["points"][0]["totals"]["naks"]["sequence"], shown);
            assert!(
                String::from_utf8_lossy(&files["flows.csv"])
                    .lines()
                    .skip(1)
                    .all(|row| row.contains(",infiniband,"))
            );

            let seen = tshark(
                &headers,
                "infiniband",
                &["infiniband.lrh.slid", "infiniband.lrh.dlid", "infiniband.grh.sgid", "infiniband.grh.dgid"],
            );
            let texts = ["report.json", "report.txt", "flows.csv"]
                .map(|name| String::from_utf8_lossy(&files[name]))
                .concat();
            let lids = ["lid:", "lid=="].into_iter().flat_map(|lead| texts.split(lead).skip(1));
            let lids = lids.map(|rest| String::from_iter(rest.chars().take_while(char::is_ascii_digit)));
            let leaks = [
                seen.concat().iter().any(|name| real.contains(name)),
                lids.into_iter().any(|lid| real.contains(&lid)),
            ];
            assert_eq!(leaks, [options[0] == "--json"; 2]);
            let has_guid = files["headers.pcapng"].windows(4).any(|bytes| bytes == [0, 2, 0xc9, 3]);
            assert!(
                options[0] == "--json" || !has_guid && !texts.contains("c903") && !texts.contains("192.0.2.")
            );
        }
    }
}

#[test]
fn a_bad_leaf_is_found_by_the_lids_in_a_names_file() {
    let scratch = Scratch::new();
    let (out, truth) = scratch.simulate("fabric-bad-leaf", 1, &["--mirror", "infiniband"]);
    let mut command = rocetap();
    command.args(["analyze", "--json", "--names"]).arg(out.with_extension("names.csv"));
    for tap in rows(&truth["taps"]).iter().map(|tap| tap["name"].as_str().unwrap()) {
        command.arg(format!("--point={tap}={}", out.with_extension(format!("{tap}.pcap")).display()));
    }
    let found: Value = serde_json::from_str(&stdout(command.output().unwrap())).unwrap();
    assert_eq!(kinds(&found), ["packet_loss"]);
    assert_eq!(found["findings"][0]["parts"][0]["name"], truth["part"]["name"].as_str().unwrap());
}

#[test]
fn simulated_faults_are_named_in_infinibands_terms() {
    let (scratch, mut wrong) = (Scratch::new(), Vec::new());
    for (nth, scenario) in Scenario::ALL.iter().enumerate() {
        let (file, truth) =
            scratch.simulate(scenario.name, 1, &["--mirror", ["infiniband", "infiniband-grh"][nth % 2]]);
        let far = file.with_extension("storage-side.pcap");
        let found =
            if far.exists() { report(&[&"--compute", &file, &"--storage", &far]) } else { report(&[&file]) };
        let keys = ["roce_packets", "goodput_bytes", "messages", "naks", "ecn_marked_packets", "cnps"];
        // The simulator cannot tell how a message ends that no reply ever follows.
        let is_known = |key: &&str| *key != "messages" || truth["doubts"]["retries_with_no_reply"] == 0;
        for key in keys.into_iter().filter(is_known) {
            let name = format!("{} {key}", scenario.name);
            wrong.extend(differences(&name, &truth["totals"][key], &found["points"][0]["totals"][key]));
        }
        let alarms = Vec::from_iter(
            rows(&found["findings"])
                .iter()
                .filter(|it| it["severity"] != "info" || it["kind"] == truth["finding"]["kind"]),
        );
        let expected = match truth["finding"]["kind"].as_str() {
            Some("bad_path") => Some("packet_loss"),
            // These show in pause frames and in MAC addresses.
            Some("pfc_storm") => continue,
            Some("imbalance") => None,
            kind => kind,
        };
        if Vec::from_iter(alarms.iter().map(|it| it["kind"].as_str().unwrap())) != Vec::from_iter(expected) {
            wrong.push(format!("{}: {:?} for {expected:?}", scenario.name, kinds(&found)));
        }
        for finding in alarms {
            let words = format!("{} {} {}", finding["summary"], finding["advice"], finding["filter"]);
            let ethernets = [
                "PFC",
                "FCS",
                "ECMP",
                "UDP",
                "DSCP",
                "GID index",
                " ECN",
                "CNP",
                "RoCE",
                "VLAN",
                "pause",
                "ACL",
                "ip.",
            ];
            wrong.extend(
                ethernets
                    .iter()
                    .filter(|word| words.contains(**word))
                    .map(|word| format!("{word} in {words}")),
            );
            for host in rows(&truth["finding"]["hosts"]).iter().filter(|_| expected != Some("capture_loss")) {
                let lid = InfiniBand::lid(host.as_str().unwrap().parse::<IpAddr>().unwrap());
                if !words.contains(&format!("slid=={lid} ")) {
                    wrong.push(format!("{}: no {host} in {words}", scenario.name));
                }
            }
        }
    }
    assert_none(&wrong);
}

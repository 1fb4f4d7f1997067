//! However a mirror or a capture tool delivers the lab's traffic, it gives the clean capture's figures.

#[path = "../common/mod.rs"]
mod common;

use std::io::Write;
use std::process::Stdio;

use common::*;
use rocetap_capture::PcapngWriter;
use serde_json::{Value, json};

const RAW_IP: u32 = 101;
const COOKED: u32 = 113;
const COOKED_2: u32 = 276;
const SECOND_NS: u64 = 1_000_000_000;
const UDP: u8 = 17;
const GRE: u8 = 47;
const VLAN_TAG: [u8; 4] = [0x81, 0, 0x60, 0x64];

/// Between them: every verb, IPv6, CM, NVMe, each kind of retry, and failure.
const CAPTURES: [&str; 8] = [
    "mix-loss.pcap",
    "read-loss.storage-side.pcap",
    "send-ipv6.pcap",
    "nvme.pcap",
    "black-hole.pcap",
    "receiver-not-ready.pcap",
    "remote-access-error.pcap",
    "ud-send.pcap",
];

/// The totals and I/Os of a report, less the frames that are not RoCE, which some forms cannot carry.
fn figures(mut report: Value) -> Value {
    let mut figures = report["points"][0]["totals"].take();
    figures.as_object_mut().unwrap().retain(|key, _| !key.ends_with("frames"));
    for (n, row) in report["points"][0]["io"].as_array().unwrap().iter().enumerate() {
        figures[format!("io {n}")] = row.clone();
        figures[format!("io {n}")].as_object_mut().unwrap().remove("vni");
    }
    figures
}

/// `adjust` changes the clean capture's figures to those that the form should give.
fn check_each(captures: &[&str], adjust: impl Fn(&mut Value), measure: impl Fn(&Scratch, &[Frame]) -> Value) {
    let mut wrong = Vec::new();
    for &name in captures {
        let mut clean = figures(report(&[&capture(name)]));
        assert_eq!(clean["messages"]["send"], expected()[name]["messages"]["send"]);
        adjust(&mut clean);
        wrong.extend(differences(name, &clean, &figures(measure(&Scratch::new(), &frames(name)))));
    }
    assert_none(&wrong);
}

fn measure_file(form: impl Fn(&[Frame]) -> Vec<u8>) -> impl Fn(&Scratch, &[Frame]) -> Value {
    move |scratch, frames| report(&[&scratch.file("form", form(frames))])
}

fn check_file(form: impl Fn(&[Frame]) -> Vec<u8>) {
    check_each(&CAPTURES, |_| (), measure_file(form));
}

fn check_frames(link_type: u32, change: impl Fn(&Frame) -> Frame) {
    check_file(|frames| pcap(&frames.iter().map(&change).collect::<Vec<_>>(), link_type));
}

fn without(keys: &[&str]) -> impl Fn(&mut Value) {
    |figures| figures.as_object_mut().unwrap().retain(|key, _| !keys.iter().any(|gone| key.starts_with(gone)))
}

/// The frame with its first `len` bytes replaced.
fn reheaded(frame: &Frame, len: usize, parts: &[&[u8]]) -> Frame {
    let data = [&parts.concat(), &frame.data[len..]].concat();
    Frame { wire_len: frame.wire_len + data.len() as u32 - frame.data.len() as u32, data, ..*frame }
}

fn tagged(frame: &Frame, tags: &[u8]) -> Frame {
    reheaded(frame, 12, &[&frame.data[..12], tags])
}

fn tunnelled(frame: &Frame, protocol: u8, header: &[u8]) -> Frame {
    let ethernet = [2, 0, 0, 0, 0, 0xfe, 2, 0, 0, 0, 0, 0xfd, 8, 0];
    let [high, low] = (20 + header.len() as u16 + frame.wire_len as u16).to_be_bytes();
    let ip = [0x45, 0, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0, 198, 51, 100, 1, 198, 51, 100, 2];
    reheaded(frame, 0, &[&ethernet, &ip, header])
}

fn over_udp(frame: &Frame, port: u16, header: &[u8]) -> Frame {
    let udp = [50000, port, 8 + header.len() as u16 + frame.wire_len as u16, 0].map(u16::to_be_bytes);
    tunnelled(frame, UDP, &[udp.as_flattened(), header].concat())
}

fn vxlan(frame: &Frame, vni: u8) -> Frame {
    over_udp(frame, 4789, &[8, 0, 0, 0, 0, 0, vni, 0])
}

fn erspan_3(frame: &Frame, timestamp: u32) -> Frame {
    let header = [0x1000_22eb, 1, 0x2000_0001, timestamp, 0].map(u32::to_be_bytes);
    tunnelled(frame, GRE, header.as_flattened())
}

fn cooked(frame: &Frame) -> Frame {
    reheaded(frame, 12, &[&[0, 3, 0, 1, 0, 6], &frame.data[6..12], &[0, 0]])
}

#[test]
fn vlan_and_qinq() {
    check_frames(ETHERNET, |frame| tagged(frame, &VLAN_TAG));
    check_frames(ETHERNET, |frame| tagged(&tagged(frame, &VLAN_TAG), &[0x88, 0xa8, 0, 10]));
}

#[test]
fn vxlan_and_geneve_with_an_option() {
    check_frames(ETHERNET, |frame| vxlan(frame, 42));
    check_frames(ETHERNET, |frame| over_udp(frame, 6081, &[1, 0, 0x65, 0x58, 0, 0, 42, 0, 1, 2, 3, 0]));
}

#[test]
fn erspan_of_each_type() {
    check_frames(ETHERNET, |frame| tunnelled(frame, GRE, &[0, 0, 0x88, 0xbe]));
    let type_2 = [0x1000_88be, 1, 0x1000_0001, 0].map(u32::to_be_bytes);
    check_frames(ETHERNET, |frame| tunnelled(frame, GRE, type_2.as_flattened()));
    check_frames(ETHERNET, |frame| erspan_3(frame, 0));
}

#[test]
fn gre_around_frames_and_around_packets() {
    check_frames(ETHERNET, |frame| tunnelled(frame, GRE, &[0x20, 0, 0x65, 0x58, 0, 0, 0, 9]));
    check_frames(ETHERNET, |f| tunnelled(&reheaded(f, 14, &[]), GRE, &[0, 0, f.data[12], f.data[13]]));
}

type Form = fn(&Frame) -> Frame;

fn spectrum(frame: &Frame) -> Frame {
    tunnelled(frame, GRE, &[&[0, 0, 0x89, 0x49][..], &[0; 22]].concat())
}

fn arista(frame: &Frame, version: u16, time_ns: u64) -> Frame {
    let (seconds, ns) =
        (((time_ns / SECOND_NS) as u32).to_be_bytes(), ((time_ns % SECOND_NS) as u32).to_be_bytes());
    let seconds = &seconds[if version & 0x20 == 0 { 0 } else { 2 }..];
    tagged(frame, &[&[0xd2, 0x8b, 0, 1][..], &version.to_be_bytes(), seconds, &ns].concat())
}

/// ERSPAN III from 198.51.100.`switch`, whose header states its unit.
fn stamped(frame: &Frame, switch: u8, granularity: u8, ticks: u64) -> Frame {
    let mut frame = erspan_3(frame, ticks as u32);
    (frame.data[29], frame.data[53]) = (switch, granularity << 1);
    frame
}

#[test]
fn spectrum_arista_mpls_and_vn_tag_alone_and_together() {
    const LABELS: [u8; 10] = [0x88, 0x47, 0, 6, 0x40, 64, 0, 7, 0x41, 64];
    let pseudowire = |f: &Frame, control_word: &[u8]| reheaded(f, 0, &[&f.data[..12], &LABELS, control_word]);
    check_frames(ETHERNET, |f| match f.time_ns % 4 {
        0 => spectrum(f),
        1 => tagged(f, &[0x89, 0x26, 0x80, 1, 0, 2]),
        2 => reheaded(f, 14, &[&f.data[..12], &LABELS]),
        _ => pseudowire(f, &[]),
    });
    // Apart from those, since another VLAN is another tenant.
    check_frames(ETHERNET, |f| match f.time_ns % 2 {
        0 => pseudowire(&tagged(f, &VLAN_TAG), &[0; 4]),
        _ => spectrum(&arista(&tagged(f, &VLAN_TAG), 0x0111, f.time_ns)),
    });
    check_frames(ETHERNET, |f| tagged(&arista(f, 0x0020, f.time_ns), &VLAN_TAG));
}

#[test]
fn a_fragmented_tunnel() {
    const FIRST_LEN: usize = 20 + 576;
    let fragments = |frame: &Frame| {
        let mut first = erspan_3(frame, 0);
        if first.wire_len as usize <= 14 + FIRST_LEN {
            return vec![first];
        }
        let mut later = Frame { data: [&first.data[..34], &[0x55; 64]].concat(), ..first.clone() };
        later.data[20..22].copy_from_slice(&[0, 576_u16.div_ceil(8) as u8]);
        first.data[16..22].copy_from_slice(&[(FIRST_LEN as u16).to_be_bytes(), [0, 0], [0x20, 0]].concat());
        vec![first, later]
    };
    check_file(|frames| pcap(&frames.iter().flat_map(fragments).collect::<Vec<_>>(), ETHERNET));
}

#[test]
fn a_switchs_stamps_replace_unsteady_arrivals_where_their_unit_is_stated() {
    let forms: [Form; 4] = [
        |f| arista(f, 0x0010, f.time_ns + 37 * SECOND_NS),
        |f| arista(f, 0x0121, f.time_ns),
        |f| stamped(f, 1, 2, f.time_ns % SECOND_NS),
        |f| stamped(f, 1, 2, f.time_ns),
    ];
    for form in forms {
        let late = |f: &Frame| Frame { time_ns: f.time_ns.next_multiple_of(1_000_000), ..form(f) };
        let measure = measure_file(|frames| pcap(&frames.iter().map(late).collect::<Vec<_>>(), ETHERNET));
        check_each(&["write.pcap", "small-write-loss.pcap"], |_| (), measure);
    }
}

#[test]
fn a_switchs_stamps_never_make_times_worse() {
    fn side(frame: &Frame) -> u64 {
        frame.data[11].into()
    }
    let forms: [Form; 7] = [
        |f| stamped(f, 1, 0, f.time_ns / 100_000),
        |f| stamped(f, 1, 1, f.time_ns / 100),
        |f| stamped(f, 1, 1, f.time_ns),
        |f| arista(f, 0x0010, 5 * SECOND_NS),
        |f| arista(f, 0x0010, f.time_ns / 1_000_000 * 1_000_000),
        |f| arista(f, 0x0010, f.time_ns + side(f) * 20_000),
        |f| stamped(f, side(f) as u8, 2, f.time_ns + side(f) * (f.time_ns / 20_000)),
    ];
    for form in forms {
        let measure = measure_file(|frames| pcap(&frames.iter().map(form).collect::<Vec<_>>(), ETHERNET));
        check_each(&["write.pcap", "nvme.pcap"], |_| (), measure);
    }
}

#[test]
fn a_wrapping_that_is_not_read_is_named_alone_or_beside_roce() {
    let forms: [(Form, &str); 4] = [
        (|f| over_udp(f, 6343, &[0, 0, 0, 5]), "sFlow samples"),
        (|f| tagged(f, &[0x88, 0xb5, 0, 0]), "EtherType 0x88b5"),
        (|f| tunnelled(f, GRE, &[0, 0, 0x12, 0x34]), "GRE protocol 0x1234"),
        (|f| over_udp(f, 37008, &[1, 0, 0, 1, 1]), "UDP port 37008"),
    ];
    let (scratch, plain) = (Scratch::new(), frames("atomic.pcap"));
    for (form, name) in forms {
        let measure = |one_in: usize| {
            let frames =
                plain.iter().enumerate().map(|(n, f)| if n % one_in == 0 { form(f) } else { f.clone() });
            report(&[&scratch.pcap("wrapped", &frames.collect::<Vec<_>>())])
        };
        assert!(warning(&measure(1), "no_roce").unwrap().contains(name));
        assert!(warning(&measure(9), "unread_wrapping").unwrap().contains(name));
        assert_eq!(warning(&measure(99), "unread_wrapping"), None);
    }
}

#[test]
fn linux_cooked_and_raw_ip() {
    check_frames(COOKED, cooked);
    check_frames(COOKED_2, |f| {
        reheaded(f, 14, &[&f.data[12..14], &[0, 0, 0, 0, 0, 2, 0, 1, 3, 6], &f.data[6..12], &[0, 0]])
    });
    check_file(|frames| {
        let packets =
            frames.iter().filter(|frame| frame.bth_at().is_some()).map(|frame| reheaded(frame, 14, &[]));
        pcap(&packets.collect::<Vec<_>>(), RAW_IP)
    });
}

#[test]
fn roce_v1() {
    check_frames(ETHERNET, |frame| {
        let (Some(bth_at), data) = (frame.bth_at(), &frame.data) else { return frame.clone() };
        let mapped = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
        let gids = match bth_at {
            42 => [&mapped, &data[26..30], &mapped, &data[30..34]].concat(),
            _ => data[22..54].to_vec(),
        };
        let len = u16::from_be_bytes([data[bth_at - 4], data[bth_at - 3]]) - 8;
        reheaded(
            frame,
            bth_at,
            &[&data[..12], &[0x89, 0x15, 0x60, 0, 0, 0], &len.to_be_bytes(), &[0x1b, 64], &gids],
        )
    });
}

#[test]
fn trailers_and_cutting_by_the_mirror() {
    check_frames(ETHERNET, |frame| {
        let trailer = vec![0xa5; if frame.data.len() == frame.wire_len as usize { 12 } else { 0 }];
        Frame { data: [&frame.data[..], &trailer].concat(), wire_len: frame.wire_len + 12, ..*frame }
    });
    check_frames(ETHERNET, |frame| Frame { wire_len: frame.data.len() as u32, ..frame.clone() });
}

#[test]
fn doubled_packets_count_once() {
    let doubled = |frames: &[Frame]| {
        let copies = |f: &Frame| [f.clone(), Frame { time_ns: f.time_ns + 300, ..tagged(f, &VLAN_TAG) }];
        pcap(&frames.iter().flat_map(copies).collect::<Vec<_>>(), ETHERNET)
    };
    let adjust = |clean: &mut Value| {
        clean["duplicate_packets"] = clean["roce_packets"].clone();
        clean["queueing_delay"] = json!({ "count": clean["roce_packets"], "min_ns": 300, "max_ns": 300 });
        // The last copy lengthens the capture, and so changes each rate.
        clean
            .as_object_mut()
            .unwrap()
            .values_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|row| _ = row.remove("iops"));
    };
    check_each(&CAPTURES, adjust, measure_file(doubled));

    let scratch = Scratch::new();
    let unchecked =
        report(&[&scratch.file("doubled", doubled(&frames("write.pcap"))), &"--duplicate-window-ns", &"0"]);
    assert_none(&differences(
        "",
        &json!({ "duplicate_packets": 0, "roce_packets": 6500 }),
        &figures(unchecked),
    ));
}

#[test]
fn sprayed_source_ports() {
    let expected = expected();
    let lossless = expected.iter().filter(|(_, totals)| totals["retransmitted_packets"] == 0);
    let lossless: Vec<_> = lossless.map(|(name, _)| name.as_str()).collect();
    let spray = |frames: &[Frame]| {
        let mut frames = frames.to_vec();
        for (n, frame) in frames.iter_mut().enumerate() {
            if let Some(bth_at) = frame.bth_at() {
                let port = 0xc000 | ((n as u32).wrapping_mul(0x9e37_79b9) >> 18) as u16;
                frame.data[bth_at - 8..bth_at - 6].copy_from_slice(&port.to_be_bytes());
            }
        }
        pcap(&frames, ETHERNET)
    };
    // With no hint from the port, pairing may take longer, and replies go unused until it is done.
    check_each(&lossless, without(&["ack_latency", "unpaired"]), measure_file(spray));
}

#[test]
fn big_endian_microseconds() {
    let whole_microseconds = |f: &Frame| Frame { time_ns: f.time_ns / 1000 * 1000, ..f.clone() };
    for name in CAPTURES {
        let (scratch, frames) = (Scratch::new(), frames(name));
        let mut file = [0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, ETHERNET].map(u32::to_be_bytes).concat();
        for Frame { time_ns, data, wire_len } in &frames {
            let (seconds, micros) = ((time_ns / 1_000_000_000) as u32, (time_ns / 1000 % 1_000_000) as u32);
            file.extend([seconds, micros, data.len() as u32, *wire_len].map(u32::to_be_bytes).concat());
            file.extend(data);
        }
        let native = scratch.pcap("native", &frames.iter().map(whole_microseconds).collect::<Vec<_>>());
        assert_eq!(report(&[&scratch.file("big", file)]), report(&[&native]));
    }
}

#[test]
fn pcapng_with_two_link_types() {
    check_file(|frames| {
        let mut writer = PcapngWriter::new(Vec::new()).unwrap();
        for (n, frame) in frames.iter().enumerate() {
            let (link_type, frame) =
                if n % 3 == 0 { (COOKED, cooked(frame)) } else { (ETHERNET, frame.clone()) };
            let interface = writer.interface("tap", link_type).unwrap();
            writer.write(interface, frame.time_ns, &frame.data, frame.wire_len, None).unwrap();
        }
        writer.finish().unwrap()
    });
}

fn gzip(frames: &[Frame]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(&pcap(frames, ETHERNET)).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_and_zstd() {
    check_file(gzip);
    check_file(|frames| zstd::encode_all(&pcap(frames, ETHERNET)[..], 1).unwrap());
}

#[test]
fn standard_input() {
    for form in [gzip, |frames: &[Frame]| pcap(frames, ETHERNET)] {
        let piped = |_: &Scratch, frames: &[Frame]| {
            let mut command = rocetap();
            let mut child = command
                .args(["analyze", "-", "--json"])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap();
            child.stdin.take().unwrap().write_all(&form(frames)).unwrap();
            serde_json::from_str(&stdout(child.wait_with_output().unwrap())).unwrap()
        };
        check_each(&CAPTURES, |_| (), piped);
    }
}

#[test]
fn files_split_by_direction_and_by_time() {
    let split = |scratch: &Scratch, frames: &[Frame]| {
        let (out, back): (Vec<_>, Vec<_>) =
            frames.iter().cloned().partition(|f| f.data[6..12] == frames[0].data[6..12]);
        let (early, late) = out.split_at(out.len() / 2);
        report(&[
            &scratch.pcap("late", late),
            &scratch.file("back", gzip(&back)),
            &scratch.pcap("early", early),
        ])
    };
    check_each(&CAPTURES, |_| (), split);
}

#[test]
fn overlapping_addresses_in_two_vnis_stay_apart() {
    let both: Vec<_> =
        frames("mix-loss.pcap").iter().flat_map(|frame| [vxlan(frame, 0), vxlan(frame, 7)]).collect();
    let pairs = |mut report: Value| {
        serde_json::from_value::<Vec<Value>>(report["points"][0]["pairs"].take()).unwrap()
    };
    let (clean, overlaid) =
        (pairs(report(&[&capture("mix-loss.pcap")])), pairs(report(&[&Scratch::new().pcap("both", &both)])));
    assert_eq!((clean.len(), overlaid.len()), (2, 4));
    for (mut pair, vni) in clean.into_iter().flat_map(|pair| [(pair.clone(), 0), (pair, 7)]) {
        pair["vni"] = json!(vni);
        let found = overlaid.iter().find(|other| other["src"] == pair["src"] && other["vni"] == vni).unwrap();
        assert_none(&differences("", &pair, found));
    }
}

#[test]
fn erspan_timestamps_replace_the_collectors() {
    let delayed = |scratch: &Scratch, frames: &[Frame]| {
        // The collector sees the frames in batches, once a millisecond.
        let late = |f: &Frame| Frame {
            time_ns: f.time_ns.next_multiple_of(1_000_000),
            ..erspan_3(f, f.time_ns as u32)
        };
        report(&[
            &scratch.pcap("late", &frames.iter().map(late).collect::<Vec<_>>()),
            &"--erspan-tick-ns",
            &"1",
        ])
    };
    check_each(&["write.pcap", "write-loss.pcap", "small-write-loss.pcap"], without(&["peak"]), delayed);
}

#[test]
fn tunnels_nest_four_deep_and_no_deeper() {
    let nested = |frame: &Frame, depth| (0..depth).fold(frame.clone(), |frame, _| vxlan(&frame, 1));
    check_frames(ETHERNET, |frame| nested(frame, 4));
    let too_deep: Vec<_> = frames("atomic.pcap").iter().map(|frame| nested(frame, 5)).collect();
    let truth = json!({ "malformed_packets": too_deep.len(), "roce_packets": 0 });
    assert_none(&differences("", &truth, &figures(report(&[&Scratch::new().pcap("deep", &too_deep)]))));
}

//! `rocetap run` on live ports. Whatever sends packets runs in a network namespace of its own.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;
#[path = "../common/traffic.rs"]
mod traffic;

use std::process::{Command, ExitCode};
use std::{fs, thread};

use appliance::{Appliance, Metrics, wait_for};
use common::*;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use privileged::{Requirement, ip, send, tcpreplay, tests};
use serde_json::{Value, json};

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

fn main() -> ExitCode {
    privileged::main([
        tests![in_own_network:
            a_capture_sent_to_an_interface_gives_its_totals_even_after_the_link_flaps,
            packets_that_wait_keep_their_times_and_a_signal_loses_none,
            under_overload_every_packet_is_measured_or_counted_and_the_network_is_not_blamed,
            frames_over_the_mtu_of_an_interface_are_counted_and_warned_of,
            by_default_ports_that_share_a_worker_are_watched_all_the_time,
            a_message_within_one_reading_of_the_clock_has_no_fct,
            the_edges_of_time_slices_are_not_loss,
            two_interfaces_give_the_loss_between_them_unless_they_are_watched_in_turn,
            maintenance_mode_never_pauses_and_no_change_of_its_list_loses_a_packet,
            sighup_starts_the_records_and_a_faulty_edit_changes_nothing,
        ],
        tests![anywhere:
            a_pinned_worker_with_no_end_of_packets_shows_its_load_and_still_stops,
            a_worker_that_is_the_limit_warns_and_takes_time_slices_unless_forbidden,
        ],
    ])
}

fn totals_on_exit(appliance: &mut Appliance, point: usize) -> Value {
    serde_json::from_str::<Value>(&appliance.stop(Signal::SIGTERM)).unwrap()["points"][point]["totals"].take()
}

/// The scrape in which each of the packets is measured, dropped or skipped.
fn wait_until_accounted(appliance: &Appliance, point: &str, offered: usize) -> Metrics {
    wait_for(|| {
        let metrics = appliance.metrics();
        let fates = ["frames", "port_dropped_packets", "port_skipped_packets"]
            .map(|fate| metrics.sum(&format!("rocetap_{fate}_total point=\"{point}\"")) as usize);
        if fates.iter().sum::<usize>() == offered {
            Ok(metrics)
        } else {
            Err(format!("{fates:?} of {offered}"))
        }
    })
}

fn a_capture_sent_to_an_interface_gives_its_totals_even_after_the_link_flaps(_: Scratch) {
    let mut appliance = Appliance::start(&[&"--interface", &"tap0", &"--json"]);
    for end in ["send0", "tap0"] {
        ip(&format!("link set {end} down"));
        appliance.wait_for_metric("rocetap_port_link_up", 0.0);
        ip(&format!("link set {end} up"));
        appliance.wait_for_metric("rocetap_port_link_up", 1.0);
    }
    send("send0", 10_000, &capture("mix-loss.pcap"));
    let mut truth = expected()["mix-loss.pcap"].clone();
    truth.as_object_mut().unwrap().remove("send_and_write_fct");
    let metrics =
        appliance.wait_for_metric("rocetap_roce_packets_total", truth["roce_packets"].as_f64().unwrap());
    assert_eq!(metrics.sum("rocetap_port_info timestamp_source=\"kernel\""), 1.0);
    assert_none(&differences("totals", &truth, &totals_on_exit(&mut appliance, 0)));
}

fn packets_that_wait_keep_their_times_and_a_signal_loses_none(scratch: Scratch) {
    let (frames, truth) = traffic::generate("loss", 100);
    let frames_sent = frames.len() as u64;
    let config = "descriptors = 7168\nworkers = 2\npoint = [{ name = 'a', interfaces = ['tap0'] }]";
    let mut appliance = Appliance::start(&[&"--config", &scratch.file("config.toml", config), &"--json"]);
    assert!(frames.len() < 7168);
    appliance.signal(Signal::SIGSTOP);
    send("send0", 1000, &scratch.pcap("sent", &frames));
    appliance.signal(Signal::SIGINT);
    let report: Value = serde_json::from_str(&appliance.stop(Signal::SIGCONT)).unwrap();
    assert_none(&differences("totals", &truth, &report["points"][0]["totals"]));
    let span_ns = report["end_ns"].as_u64().unwrap() - report["start_ns"].as_u64().unwrap();
    assert!(span_ns > frames_sent * 1_000_000 / 4, "{span_ns} ns for {frames_sent} frames");
}

fn under_overload_every_packet_is_measured_or_counted_and_the_network_is_not_blamed(scratch: Scratch) {
    let (frames, _) = traffic::generate("10k-qps", 12_000);
    let config = "descriptors = 1024\nworkers = 2\npoint = [{ name = 'a', interfaces = ['tap0'] }]";
    let mut appliance = Appliance::start(&[&"--config", &scratch.file("config.toml", config), &"--json"]);
    let (first, rest) = frames.split_at(500);
    let (flood, last) = rest.split_at(6000);
    send("send0", 20_000, &scratch.pcap("first", first));
    wait_until_accounted(&appliance, "a", first.len());
    appliance.signal(Signal::SIGSTOP);
    waitpid(appliance.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    send("send0", 100_000, &scratch.pcap("flood", flood));
    appliance.signal(Signal::SIGCONT);
    send("send0", 20_000, &scratch.pcap("last", last));

    let metrics = wait_until_accounted(&appliance, "a", frames.len());
    assert!(
        metrics.sum("rocetap_port_dropped_packets_total reason=\"missed\"") >= (flood.len() - 1024) as f64
    );
    let totals = totals_on_exit(&mut appliance, 0);
    let blameless = json!({ "fnr": 0.0, "retransmitted_packets": 0, "timeouts": 0, "failed_messages": 0 });
    assert_none(&differences("totals", &blameless, &totals));
    assert!(totals["capture_lost_packets"].as_u64().unwrap() > 0);
}

fn frames_over_the_mtu_of_an_interface_are_counted_and_warned_of(scratch: Scratch) {
    let (mut frames, _) = traffic::generate("one-pair", 300);
    frames.iter_mut().for_each(|frame| frame.data.resize(frame.wire_len as usize, 0));
    let too_long = frames.iter().filter(|frame| frame.wire_len > 1518).count();
    assert!(too_long > 0 && too_long < frames.len());
    ip("link set tap0 mtu 1500");
    let appliance = Appliance::start(&[&"--interface", &"tap0"]);
    appliance.wait_for_log("ip link set tap0 mtu 4400");
    // A veth tells the sender that the other end dropped a frame, and tcpreplay would try again for ever.
    stdout(
        Command::new("tc").args("qdisc add dev send0 root pfifo limit 10000".split(' ')).output().unwrap(),
    );
    send("send0", 10_000, &scratch.pcap("sent", &frames));

    let metrics = wait_until_accounted(&appliance, "capture", frames.len());
    assert_eq!(metrics.sum("rocetap_port_dropped_packets_total reason=\"error\""), too_long as f64);
    let warnings = appliance.json("/api/v1/report")["warnings"].to_string();
    assert!(
        warnings.contains("MTU of 1500") && warnings.contains(&format!("{too_long} as damaged")),
        "{warnings}"
    );
}

/// As a device, the interface has no kernel timestamps. Its packets wait, and so come in whole bursts.
fn a_message_within_one_reading_of_the_clock_has_no_fct(scratch: Scratch) {
    let config =
        "mtu = 1500\npoint = [{ name = 'a', devices = ['net_af_packet0,iface=tap0,framecnt=4096'] }]";
    let mut appliance = Appliance::start(&[&"--config", &scratch.file("config.toml", config), &"--json"]);
    appliance.signal(Signal::SIGSTOP);
    waitpid(appliance.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    send("send0", 10_000, &capture("mix.pcap"));
    appliance.signal(Signal::SIGCONT);
    let totals = totals_on_exit(&mut appliance, 0);
    assert_none(&differences("totals", &expected_counts("mix.pcap"), &totals));
    let of_several_packets = expected()["mix.pcap"]["send_and_write_fct"]["count"].as_u64();
    assert!(totals["fct"]["count"].as_u64() < of_several_packets, "{totals}");
    assert_ne!(totals["fct"]["min_ns"], 0);
    assert_eq!(totals["fet"]["count"], totals["fct"]["count"]);
}

const TWO_POINTS_ON_ONE_WORKER: &str = "
    workers = 1\nslice_seconds = 0.1\ndescriptors = 3584\nqp_pairs = 4096\ntoken_file = 'token'
    point = [{ name = 'a', interfaces = ['tap0'] }, { name = 'b', interfaces = ['tap1'] }]\n";

fn start_two_points(scratch: &Scratch, more_settings: &str) -> Appliance {
    scratch.file("token", TOKEN);
    let config = scratch.file("config.toml", format!("{more_settings}{TWO_POINTS_ON_ONE_WORKER}"));
    Appliance::start(&[&"--config", &config, &"--json"])
}

fn by_default_ports_that_share_a_worker_are_watched_all_the_time(scratch: Scratch) {
    // One recording that is sent twice, in turn, has crossed no hop.
    let config = "workers = 1\nqp_pairs = 4096\nhops = false
        point = [{ name = 'a', interfaces = ['tap0'] }, { name = 'b', interfaces = ['tap1'] }]";
    let mut appliance = Appliance::start(&[&"--config", &scratch.file("config.toml", config), &"--json"]);
    assert_eq!(appliance.metrics().sum("rocetap_point_watched_ratio"), 2.0);
    ["send0", "send1"].into_iter().for_each(|end| send(end, 10_000, &capture("write.pcap")));
    let report: Value = serde_json::from_str(&appliance.stop(Signal::SIGTERM)).unwrap();
    for point in 0..2 {
        assert_none(&differences(
            "totals",
            &expected_counts("write.pcap"),
            &report["points"][point]["totals"],
        ));
    }
    assert_eq!(report["warnings"], json!([]));
}

fn the_edges_of_time_slices_are_not_loss(scratch: Scratch) {
    let (frames, _) = traffic::generate("10k-qps", 100_000);
    let mut appliance = start_two_points(&scratch, "");
    assert_eq!(appliance.metrics().values("rocetap_point_watched_ratio").collect::<Vec<_>>(), [0.5, 0.5]);
    // Each piece lasts a whole round, and fits the queue.
    let (mut sent, mut measured, mut skipped, mut pieces_with_edges) = (0, 0.0, 0.0, 0);
    for piece in frames.chunks(1000) {
        send("send1", 4000, &scratch.pcap("sent", piece));
        sent += piece.len();
        let metrics = wait_until_accounted(&appliance, "b", sent);
        let now = (metrics.sum("rocetap_frames_total"), metrics.sum("rocetap_port_skipped_packets_total"));
        pieces_with_edges += u32::from(now.0 > measured && now.1 > skipped);
        (measured, skipped) = now;
        if pieces_with_edges == 3 {
            break;
        }
    }
    assert_eq!(pieces_with_edges, 3);
    let faultless = json!({
        "capture_lost_packets": 0, "late_packets": 0, "retransmitted_packets": 0, "timeouts": 0,
        "unexplained_retries": 0, "failed_messages": 0,
    });
    assert_none(&differences("totals", &faultless, &totals_on_exit(&mut appliance, 1)));
}

fn two_interfaces_give_the_loss_between_them_unless_they_are_watched_in_turn(scratch: Scratch) {
    // A replay keeps no round trip, and no router lies between these: only the losses give their order.
    let [at_a, at_b] = ["write-loss.pcap", "write-loss.storage-side.pcap"].map(capture);
    let measure = |slice_seconds: &str| {
        scratch.file("token", TOKEN);
        let config = scratch.file("config.toml", TWO_POINTS_ON_ONE_WORKER.replace("0.1", slice_seconds));
        let mut appliance = Appliance::start(&[&"--config", &config, &"--json"]);
        appliance.signal(Signal::SIGSTOP);
        waitpid(appliance.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
        send("send0", 10_000, &at_a);
        send("send1", 10_000, &at_b);
        appliance.signal(Signal::SIGCONT);
        wait_until_accounted(&appliance, "b", frames("write-loss.storage-side.pcap").len());
        serde_json::from_str::<Value>(&appliance.stop(Signal::SIGTERM)).unwrap()
    };
    let hops = measure("0")["hops"].take();
    let lost = Vec::from_iter(rows(&hops).iter().map(|hop| json!([hop["from"], hop["lost_packets"]])));
    assert_eq!(lost, [json!(["a", 25]), json!(["b", 1])], "{hops}");
    let sliced = measure("0.1");
    assert_eq!(sliced["hops"], json!([]));
    assert!(warning(&sliced, "time_slices").unwrap().contains("hops"));
}

fn maintenance_mode_never_pauses_and_no_change_of_its_list_loses_a_packet(scratch: Scratch) {
    let (frames, truth) = traffic::generate("loss", 1000);
    let mut appliance = start_two_points(&scratch, "monitoring.mode = 'maintenance'");
    assert!(frames.len() < 3584, "the queue holds them all, however slow the worker");
    assert_eq!(appliance.metrics().sum("rocetap_point_watched_ratio"), 2.0);
    let mut sender = tcpreplay("send1", 3000, &scratch.pcap("sent", &frames)).spawn().unwrap();
    for watch in ["0.0.0.0/0", "192.0.2.99"].iter().cycle() {
        assert_eq!(appliance.put_mode(TOKEN, &json!({ "mode": "maintenance", "watch": [watch] })).0, 200);
        if sender.try_wait().unwrap().is_some() {
            break;
        }
        thread::sleep(std::time::Duration::from_millis(50));
    }
    assert!(sender.wait().unwrap().success());
    assert_none(&differences("totals", &truth, &totals_on_exit(&mut appliance, 1)));
}

fn sighup_starts_the_records_and_a_faulty_edit_changes_nothing(scratch: Scratch) {
    let mut appliance = start_two_points(&scratch, "records.directory = 'records'");
    let edit = |watch: &str| {
        let mode = format!("monitoring = {{ mode = 'maintenance', watch = ['{watch}'] }}");
        scratch
            .file("config.toml", format!("records.directory = 'records'\n{mode}{TWO_POINTS_ON_ONE_WORKER}"));
        appliance.signal(Signal::SIGHUP);
    };
    edit("192.0.2.256");
    appliance.wait_for_log("nothing is changed");
    assert_eq!(appliance.json("/api/v1/mode")["mode"], "routine");
    edit("192.0.2.2");
    appliance.wait_for_metric("rocetap_point_watched_ratio", 2.0);

    send("send0", 10_000, &capture("write-loss.pcap"));
    let messages = expected()["write-loss.pcap"]["messages"]["write"].as_f64().unwrap();
    appliance.wait_for_metric("rocetap_written_records_total kind=\"messages\"", messages);
    appliance.stop(Signal::SIGTERM);
    let files = fs::read_dir(scratch.path("records")).unwrap().map(|entry| entry.unwrap().path());
    let excerpts: Vec<_> = files.filter(|path| path.extension().is_some_and(|end| end == "pcapng")).collect();
    assert!(report(&[&excerpts[0]])["points"][0]["totals"]["naks"]["sequence"].as_u64().unwrap() > 0);
}

/// DPDK's null device makes up empty frames as fast as they are taken.
fn start_on_null_device(scratch: &Scratch, settings: &str) -> Appliance {
    let config = format!("{settings}\nqp_pairs = 1024\npoint = [{{ name = 'a', devices = ['net_null0'] }}]");
    Appliance::start(&[&"--config", &scratch.file("config.toml", config)])
}

fn a_pinned_worker_with_no_end_of_packets_shows_its_load_and_still_stops(scratch: Scratch) -> Requirement {
    let core = *rocetap_dpdk::allowed_cpus().unwrap().last().unwrap();
    let mut appliance = start_on_null_device(&scratch, &format!("cores = [{core}]"));
    let status = fs::read_to_string(format!("/proc/{}/status", appliance.thread("worker-0"))).unwrap();
    assert!(status.contains(&format!("Cpus_allowed_list:\t{core}\n")), "{status}");
    assert_eq!(appliance.metrics().sum("rocetap_port_info timestamp_source=\"software\""), 1.0);
    wait_for(|| match appliance.metrics().sum("rocetap_worker_load_ratio") {
        load if load > 0.9 => Ok(()),
        load => Err(format!("the load is {load}")),
    });
    appliance.stop(Signal::SIGINT);
    Ok(())
}

/// A null device always has a burst waiting, on a machine of any speed.
fn a_worker_that_is_the_limit_warns_and_takes_time_slices_unless_forbidden(scratch: Scratch) -> Requirement {
    for (settings, watched_ratio) in [("", 0.5), ("slice_seconds = 0", 1.0)] {
        let points =
            "point = [{ name = 'a', devices = ['net_null0'] }, { name = 'b', devices = ['net_null1'] }]";
        let config =
            scratch.file("config.toml", format!("workers = 1\nqp_pairs = 1024\n{settings}\n{points}"));
        let mut appliance = Appliance::start(&[&"--config", &config, &"--json"]);
        appliance.wait_for_log("worker 0 could not keep up");
        wait_for(|| {
            warning(&appliance.json("/api/v1/report"), "worker_limit").map(drop).ok_or("no warning".into())
        });
        assert_eq!(appliance.metrics().sum("rocetap_point_watched_ratio"), 2.0 * watched_ratio);
        let report: Value = serde_json::from_str(&appliance.stop(Signal::SIGTERM)).unwrap();
        assert!(warning(&report, "worker_limit").unwrap().contains("host pair"));
        assert_eq!(warning(&report, "time_slices").is_some(), watched_ratio < 1.0);
        assert!(warning(&report, "port").unwrap().contains("no hardware timestamps"));
    }
    Ok(())
}

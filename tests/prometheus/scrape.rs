//! What a scrape holds: its families, its form and its size.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::process::Command;
use std::sync::Arc;

use common::Scratch;
use rig::{Rig, Scrape, hosts, project_text, write};
use rocetap_control::Names;
use rocetap_export::{Appliance, PointState, PortState, RecordState, WorkerState};
use rocetap_stats::{Config, Point, Side};
use rocetap_track::{
    Crossing, Io, IoKey, IoOp, IoOutcome, Message, Op, Pause, PauseFrame, Psn, Qpn, Sink, Stream,
};

const MAX_SERIES: usize = 50_000;
const ODD_POINT: &str = "leaf \"1\"\\\n";

fn two_sides() -> Rig {
    let compute =
        Point { name: ODD_POINT.into(), link_bps: Some(100_000_000_000), ..Point::at(Side::Compute) };
    Rig::with(Config::live(vec![compute, Point::at(Side::Storage)], 1), Arc::default())
}

/// A write that takes 300 µs at the compute side and 200 µs at the storage side.
fn store(rig: &mut Rig, host: u16, target: u16) {
    for (point, iol_ns) in [(0, 300_000), (1, 200_000)] {
        let key = IoKey {
            hosts: hosts(host, target),
            protocol: rocetap_track::IoProtocol::Nvme,
            namespace: 1,
            op: IoOp::Write,
        };
        rig.recorders[point].io_started(&key);
        rig.recorders[point].io(&Io {
            key,
            qpn: Qpn::new(9),
            psn: Psn::new(0),
            tag: 1,
            watched: false,
            bytes: 4096,
            start_ns: rig.now_ns,
            outcome: IoOutcome::Completed { status: 0 },
            iol_ns: Some(iol_ns),
            dal_ns: Some(150_000),
            dpl_ns: Some(10_000),
            command: rocetap_track::CommandKind::NVME_READ,
            command_ack_ns: Some(90_000),
            shortest_ns: 0,
            shared_vlan: None,
            host_ack_ns: None,
        });
    }
}

fn name_hosts(rig: &Rig, csv: &str) {
    rig.control.set_names(Names::load(&Scratch::new().file("names.csv", csv)).unwrap());
}

/// A scrape in which every family has a series.
fn scrape_of_everything() -> Scrape {
    let mut rig = two_sides();
    let frames = common::frames("write.pcap");
    rig.now_ns = frames[0].time_ns;
    rig.merge();
    rig.replay(0, &frames);
    rig.replay(1, &frames);
    rig.send(0, Message { watched: true, ..write(hosts(1, 2)) });
    store(&mut rig, 1, 2);
    let mut quanta = [None; 8];
    quanta[3] = Some(1000);
    let pause = PauseFrame { time_ns: rig.now_ns, source: [2; 6], pause: Pause::Priority { quanta } };
    rig.recorders[0].pause(&pause);
    (0..3).for_each(|_| rig.nak(write(hosts(3, 4))));
    rig.train(1, 3000);
    rig.settle();
    name_hosts(&rig, "address,host,rack,job\n10.0.0.1,\"<b>\"\"x\"\"\\\",r1,train\n");
    rig.server.publish(Appliance {
        ports: vec![PortState {
            link_bps: Some(8000),
            sees_pause_frames: Some(false),
            missed_packets: 7,
            ..Default::default()
        }],
        workers: vec![WorkerState::default()],
        points: vec![PointState { name: "storage".into(), watched_ratio: 0.5 }],
        records: vec![RecordState { kind: "messages", written: 5, dropped: 2 }],
        ..Default::default()
    });
    rig.scrape()
}

#[test]
fn promtool_finds_nothing_wrong() {
    let scratch = Scratch::new();
    let scrape = File::open(scratch.file("scrape", scrape_of_everything().text)).unwrap();
    let output = Command::new("promtool").args(["check", "metrics"]).stdin(scrape).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert_eq!(common::stdout(output), "");
}

#[test]
fn values_are_in_base_units_and_names_stay_text() {
    let scrape = scrape_of_everything();
    for (name, labels, expected) in [
        ("rocetap_host_info", r#"host="10.0.0.1",name="<b>\"x\"\\",rack="r1",job_name="train""#, 1.0),
        ("rocetap_point_info", r#"point="leaf \"1\"\\\n",side="compute""#, 1.0),
        ("rocetap_host_goodput_bytes_total", r#"host="10.0.0.2",direction="received""#, 16384.0),
        ("rocetap_pair_fet_bytes_per_second_sum", r#"src="10.0.0.1""#, 16384.0 / 40e-6),
        ("rocetap_pair_peak_goodput_bytes_per_second", r#"src="10.0.0.1""#, 16384.0 / 1e-3),
        ("rocetap_pair_fct_seconds_bucket", r#"dst="10.0.0.2",op="write",le="0.00003""#, 0.0),
        ("rocetap_pair_fct_seconds_bucket", r#"dst="10.0.0.2",op="write",le="0.0001""#, 1.0),
        ("rocetap_flow_fct_seconds_total", r#"qpn="17""#, 40e-6),
        ("rocetap_io_latency_seconds_sum", r#"segment="rtt""#, 100e-6),
        ("rocetap_io_part_seconds_total", r#"part="storage""#, 150e-6),
        // 1,000 quanta of 512 bits at 100 Gbit/s.
        ("rocetap_pfc_paused_seconds_total", r#"priority="3""#, 5.12e-6),
        ("rocetap_port_dropped_packets_total", r#"reason="missed""#, 7.0),
        ("rocetap_port_speed_bytes_per_second", "", 1000.0),
        ("rocetap_dropped_records_total", "", 2.0),
        ("rocetap_nccl_job_hosts", r#"point="storage",job_name="",first_host="10.0.11.184""#, 3.0),
        ("rocetap_nccl_job_step_seconds", "", 0.1),
        ("rocetap_nccl_job_lateness_seconds", "", 0.003),
        ("rocetap_nccl_job_waiting_ratio", "", 0.02),
        ("rocetap_nccl_job_communicating_ratio", "", 0.12),
        ("rocetap_nccl_job_bus_bandwidth_bytes_per_second", "", 1e8),
    ] {
        let values = scrape.select(name, labels);
        assert!(
            matches!(values[..], [value] if (value - expected).abs() <= expected * 1e-9),
            "{name}: {values:?}"
        );
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_:".contains(c));
    words.filter(|word| word.starts_with("rocetap_") && !word.ends_with('_')).collect()
}

/// By name: the type and the help.
fn families(scrape: &Scrape) -> BTreeMap<&str, (&str, &str)> {
    let after =
        |prefix| scrape.text.lines().filter_map(move |line| line.strip_prefix(prefix)?.split_once(' '));
    after("# TYPE ").zip(after("# HELP ")).map(|((name, kind), (_, help))| (name, (kind, help))).collect()
}

#[test]
fn no_two_families_share_a_help_text() {
    let (scrape, mut seen) = (scrape_of_everything(), BTreeMap::new());
    for (name, (_, help)) in families(&scrape) {
        assert_eq!(seen.insert(help, name), None, "{name} has the same help");
    }
}

#[test]
fn the_generated_tables_of_metrics_are_fresh() {
    // Each family goes in the first table that has its prefix and its labels. The table's text names those.
    let tables: [(&str, &str, &[&str]); 9] = [
        ("finding", "rocetap_finding_", &["finding", "point"]),
        ("job", "rocetap_nccl_job_", &["point", "job_name", "first_host"]),
        ("hop", "rocetap_hop_", &["from", "to"]),
        ("host", "rocetap_host_", &[]),
        ("pair", "rocetap_pair_", &["point", "vni", "src", "dst"]),
        ("flow", "rocetap_flow_", &["point", "vni", "src", "dst", "qpn"]),
        ("storage", "rocetap_io_", &["point", "vni", "host", "target", "namespace", "op", "protocol"]),
        ("point", "", &["point"]),
        ("appliance", "", &[]),
    ];
    let scrape = scrape_of_everything();
    let mut blocks =
        tables.map(|(table, ..)| (table, "| Metric | Labels | Meaning |\n|---|---|---|\n".to_owned()));
    for (name, (kind, help)) in families(&scrape) {
        let kind = match kind {
            "histogram" => "Histogram. ",
            "summary" => "Summary. ",
            _ => "",
        };
        let series = if !kind.is_empty() { format!("{name}_count") } else { name.to_owned() };
        let line = scrape.values.keys().find(|line| line.split('{').next() == Some(&series)).unwrap();
        let before_values = line.split("=\"").collect::<Vec<_>>();
        let labels: Vec<_> = before_values[..before_values.len() - 1]
            .iter()
            .filter_map(|text| text.rsplit(['{', ',']).next())
            .collect();
        let fits = |(table, prefix, common): &(&str, &str, &[&str])| {
            name.starts_with(prefix)
                && common.iter().all(|label| labels.contains(label))
                && (*table == "appliance" || !labels.contains(&"port"))
        };
        let table = tables.iter().position(fits).unwrap();
        let own = labels.iter().filter(|label| !tables[table].2.contains(label));
        let own = own.map(|label| format!("`{label}`")).collect::<Vec<_>>().join(", ");
        let (meaning, _tier) = help.rsplit_once(" Per ").unwrap_or((help, ""));
        blocks[table].1 += &format!("| `{name}` | {own} | {kind}{meaning} |\n");
    }
    rig::generated::check("docs/metrics.md", &blocks);
}

#[test]
fn every_host_counter_sums_to_that_of_the_point() {
    let mut rig = Rig::new();
    for capture in ["mix-loss.pcap", "remote-access-error.pcap"] {
        rig.replay(0, &common::frames(capture));
    }
    rig.finish(0);
    let (scrape, mut above_zero) = (rig.scrape(), 0);
    for name in families(&scrape).keys().filter(|name| name.starts_with("rocetap_host_")) {
        let total: f64 = scrape.select(&name.replace("_host_", "_"), "").iter().sum();
        for direction in ["sent", "received"] {
            assert_eq!(scrape.select(name, direction).iter().sum::<f64>(), total, "{name}");
        }
        above_zero += usize::from(total > 0.0);
    }
    assert!(above_zero >= 4, "{above_zero}");
    for series in ["fct_seconds_sum", "fet_bytes_per_second_sum", "fet_bytes_per_second_count"] {
        let sum = |tier: &str, labels| {
            scrape.select(&format!("rocetap_{tier}{series}"), labels).iter().sum::<f64>()
        };
        assert!((sum("host_", "sent") / sum("", "") - 1.0).abs() < 1e-9, "{series}");
    }
}

#[test]
fn the_rules_and_the_docs_name_only_families_that_exist() {
    let scrape = scrape_of_everything();
    let exported = families(&scrape);
    for file in [
        "monitoring/alerts.yml",
        "monitoring/grafana-dashboard.json",
        "monitoring/recording-rules.yml",
        "docs/alerts.md",
        "docs/metrics.md",
    ] {
        for name in metric_names(&project_text(file)) {
            let family = ["_bucket", "_sum", "_count"].iter().find_map(|suffix| name.strip_suffix(suffix));
            assert!(exported.contains_key(family.unwrap_or(name)), "{file} names {name}");
        }
    }
}

#[test]
fn a_million_pairs_keep_to_the_budget_with_every_host_and_the_pairs_that_matter() {
    const HOSTS: u16 = 1024;
    let mut rig = two_sides();
    name_hosts(&rig, "prefix,rack\n10.0.0.0/16,r1\n");
    for (src, dst) in (0..HOSTS).flat_map(|src| (0..HOSTS).map(move |dst| (src, dst))) {
        if src != dst {
            rig.send(0, write(hosts(src, dst)));
        }
    }
    for host in 0..HOSTS {
        rig.send(1, write(hosts(host, (host + 1) % HOSTS)));
        store(&mut rig, host, 0);
    }
    for qpn in 0..5000 {
        rig.send(0, Message { watched: true, qpn: Qpn::new(qpn), bytes: 0, ..write(hosts(1001, 1002)) });
    }
    rig.nak(write(hosts(1003, 1004)));
    rig.send(0, Message { op: Op::Read, bytes: 1 << 30, ..write(hosts(1005, 1006)) });
    rig.merge();

    // The second scrape ranks nothing, and must still hold the same series.
    let (scrape, second) = (rig.scrape(), rig.scrape());
    assert!(scrape.values.keys().eq(second.values.keys()));
    assert!((MAX_SERIES - 200..=MAX_SERIES).contains(&scrape.values.len()), "{}", scrape.values.len());
    assert_eq!(scrape.select("rocetap_series_omitted", ""), [0.0]);
    assert_eq!(scrape.select("rocetap_hosts_omitted", ""), [0.0, 0.0]);
    assert_eq!(scrape.select("rocetap_host_messages_total", r#"direction="sent""#).len(), 2 * 1024);
    assert_eq!(scrape.select("rocetap_host_info", "").len(), 1024);
    for (src, dst) in [("3.233", "3.234"), ("3.235", "3.236"), ("3.237", "3.238")] {
        let labels = format!(r#"src="10.0.{src}",dst="10.0.{dst}""#);
        assert_eq!(scrape.select("rocetap_pair_goodput_bytes_total", &labels).len(), 1, "{labels}");
    }
    for (family, omitted, all) in [
        ("rocetap_pair_goodput_bytes_total", "rocetap_pairs_omitted", 1024 * 1023 + 1024),
        ("rocetap_flow_timeouts_total", "rocetap_flows_omitted", 5000),
        ("rocetap_io_bytes_total", "rocetap_io_series_omitted", 2 * 1024),
    ] {
        let (listed, omitted) =
            (scrape.select(family, "").len(), scrape.select(omitted, "").iter().sum::<f64>());
        assert!(listed > 30, "{family}: {listed}");
        assert_eq!(listed + omitted as usize, all, "{family}");
    }
}

#[test]
fn a_hop_between_every_two_of_64_points_keeps_to_the_budget_with_the_lossy_one() {
    let points = (0..64).map(|point| Point::named(format!("p{point}"))).collect();
    let mut rig = Rig::with(Config::live(points, 1), Arc::default());
    for (from, to) in
        (0..64).flat_map(|from| (0..64).map(move |to| (from, to))).filter(|(from, to)| from != to)
    {
        let is_lossy = (from, to) == (62, 63);
        let first_try = is_lossy.then_some((from, 64, false));
        for (point, ttl, is_retransmission) in
            first_try.into_iter().chain([(from, 64, is_lossy), (to, 63, is_lossy)])
        {
            rig.recorders[usize::from(point)].crossing(&Crossing {
                hosts: hosts(from, 100 + to),
                stream: Stream::Requests,
                flow: u64::from(from) * 64 + u64::from(to),
                qpn: Qpn::new(17),
                psn: Psn::new(0),
                time_ns: rig.now_ns,
                ttl,
                is_marked: false,
                is_retransmission,
                acknowledges: None,
            });
        }
    }
    rig.settle();
    let scrape = rig.scrape();
    assert!(scrape.values.len() <= MAX_SERIES);
    assert_eq!(scrape.select("rocetap_series_omitted", ""), [0.0]);
    assert_eq!(scrape.select("rocetap_hop_lost_packets_total", r#"{from="p62",to="p63"}"#), [1.0]);
    let listed = scrape.select("rocetap_hop_delay_growth_seconds_count", "").len();
    assert!(listed >= 2 * 63, "{listed} do not hold a chain");
    assert_eq!(listed + scrape.select("rocetap_hops_omitted", "").iter().sum::<f64>() as usize, 64 * 63);
}

#[test]
fn of_more_io_series_than_fit_the_busiest_are_scraped_and_all_are_reported() {
    let mut rig = two_sides();
    (0..2000).for_each(|host| store(&mut rig, host, 3000));
    rig.now_ns += 1_000_000;
    store(&mut rig, 1999, 3000);
    rig.merge();

    let scrape = rig.scrape();
    assert_eq!(scrape.select("rocetap_io_bytes_total", r#"host="10.0.7.207""#), [8192.0, 8192.0]);
    assert!(scrape.select("rocetap_io_series_omitted", "").iter().all(|&omitted| omitted > 0.0));
    let report = rig.json("/api/v1/report");
    for rows in [&report["points"][0]["io"], &report["points"][1]["io"], &report["io_paths"]] {
        assert_eq!(rows.as_array().unwrap().len(), 2000);
    }
}

#[test]
fn a_flow_has_series_only_while_watched_and_they_leave_out_its_past() {
    let mut rig = Rig::new();
    let flow_messages = |rig: &Rig| rig.scrape().select("rocetap_flow_messages_total", "");
    (0..50).for_each(|_| rig.send(0, write(hosts(1, 2))));
    rig.now_ns += rig::SECOND_NS;
    let mut later = common::frames("write.pcap").swap_remove(0);
    later.time_ns = rig.now_ns;
    rig.replay(0, &[later]);
    assert_eq!(flow_messages(&rig), [0.0; 0]);
    for expected in [0.0, 1.0] {
        rig.send(0, Message { watched: true, ..write(hosts(1, 2)) });
        rig.merge();
        assert_eq!(flow_messages(&rig), [expected]);
    }
}

#[test]
fn of_more_jobs_than_fit_the_rest_are_counted_and_the_last_minute_has_them() {
    let mut rig = Rig::live();
    rig.merge();
    rig.send(0, write(hosts(1, 2)));
    (0..8).for_each(|_| rig.settle());
    (0..300).for_each(|job| rig.train(0, 3 * job));
    rig.settle();
    let (scrape, report) = (rig.scrape(), rig.json("/api/v1/report"));
    assert_eq!(scrape.select("rocetap_nccl_job_step_seconds", ""), [0.1; 256]);
    assert_eq!(scrape.select("rocetap_nccl_jobs_omitted", ""), [44.0]);
    assert!(report["selection"].is_object());
    assert_eq!((common::rows(&report["nccl_jobs"]).len(), &report["nccl_jobs_omitted"]), (256, &44.into()));
}

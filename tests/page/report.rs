//! `rocetap analyze --html`, opened in headless Chromium.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/job.rs"]
mod job;
mod jobs;
#[path = "../rig/mod.rs"]
mod rig;

use std::ffi::OsStr;
use std::fs;

use browser::{Browser, ENTER, RIGHT, SHIFT};
use common::*;
use serde_json::{Value, json};

fn report_url(scratch: &Scratch, name: &str, args: &[&dyn AsRef<OsStr>]) -> String {
    let file = scratch.path(name);
    stdout(analyze(&[args, &[&"--html", &file]].concat()));
    format!("file://{}", file.display())
}

#[test]
fn a_lossy_capture_leads_down_to_its_qp_and_names_stay_text() {
    const SENDER: &str = "<script>";
    const RECEIVER: &str = "</script><!--<img src=x onerror=alert(1)>";
    let scratch = Scratch::new();
    let names =
        scratch.file("names.csv", format!("address,host\n192.0.2.1,{SENDER}\n192.0.2.2,{RECEIVER}\n"));
    let lossy = scratch.file("<b>lossy.pcap", fs::read(capture("write-loss.pcap")).unwrap());
    let browser = Browser::open(&report_url(&scratch, "r.html", &[&lossy, &"--names", &names]));

    browser.expect("#pairs tbody th", &format!("{SENDER} → {RECEIVER}"));
    browser.expect("#top", "<b>lossy.pcap");
    browser.expect("#findings .finding", "Packet loss");
    browser.expect("#findings .host", SENDER);
    assert_eq!(browser.texts("#heat text.y.host"), [SENDER, RECEIVER]);
    assert_eq!(browser.texts("body img, body b, main script"), [""; 0]);
    assert_eq!(browser.texts("#timelines .plot").len(), 7, "all but that of I/O latency");
    let truth = &expected()["write-loss.pcap"];
    assert_eq!(browser.cell("#pairs", "NAKs"), truth["naks"]["sequence"].to_string());
    assert_eq!(browser.cell("#pairs", "Resent"), truth["retransmitted_packets"].to_string());

    browser.click("#findings .links [data-go*=qpn]");
    browser.expect("#trace h2", "QP 0x000043");
    assert_eq!(browser.cell("#pair", "NAKs"), truth["naks"]["sequence"].to_string());
    for (look, name) in [("cross", "NAK"), ("tail", "retransmission")] {
        browser.expect(&format!("#trace .legend span:has(i.{look})"), name);
    }
    let dots =
        browser.evaluate("document.querySelector('#trace .dots.main').getAttribute('d').split('M').length");
    assert!(dots.as_u64() > Some(100));
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    browser.assert_quiet();
}

#[test]
fn pairs_sort_and_filter_and_two_points_split_the_io() {
    let scratch = Scratch::new();
    let [compute, storage] = ["nvme.pcap", "nvme.storage-side.pcap"].map(capture);
    let browser =
        Browser::open(&report_url(&scratch, "r.html", &[&"--compute", &compute, &"--storage", &storage]));
    browser.expect("#split .foot", "2 of 2");
    assert_eq!(browser.texts("#split rect").len(), 2 * 4);
    assert_eq!(browser.texts("#sizes svg").len(), 1);

    // The target sends the more data; the host's messages wait the longer for their ACKs.
    browser.expect("#pairs tbody th", "192.0.2.2 → 192.0.2.1");
    browser.click("#pairs [data-go*=ack_latency]");
    browser.expect("#pairs tbody th", "192.0.2.1 → 192.0.2.2");
    browser.enter("[name=search]", "192.0.2.0/3");
    browser.expect("#pairs .foot", "of 2");
    browser.enter("[name=search]", "2");
    browser.expect("#pairs", "No pair matches");
    browser.click("#top [data-go*=storage]");
    browser.expect("#top [aria-pressed=true]", "storage");
    browser.assert_quiet();
}

/// A number of the page's own state, from its address.
fn state_ns(browser: &Browser, key: &str) -> u64 {
    let script = format!("new URLSearchParams(location.hash.slice(1)).get('{key}')");
    rig::wait_for(key, || browser.evaluate(&script).as_str()?.parse().ok())
}

#[test]
fn a_drag_or_the_keyboard_zooms_and_every_view_follows() {
    let (scratch, lossy) = (Scratch::new(), capture("write-loss.pcap"));
    let browser = Browser::open(&report_url(&scratch, "r.html", &[&lossy]));
    let times_ns = tshark(&lossy, "infiniband.aeth.syndrome.opcode == 3", &["frame.time_epoch"]).concat();
    let times_ns = Vec::from_iter(times_ns.iter().map(|time| time.replace('.', "").parse::<u64>().unwrap()));
    let assert_follows = || {
        let period = state_ns(&browser, "since")..state_ns(&browser, "until");
        let naks = times_ns.iter().filter(|time_ns| period.contains(time_ns)).count();
        assert!((1..times_ns.len()).contains(&naks));
        browser.expect("#moves", "Whole capture");
        assert_eq!(browser.cell("#pairs", "NAKs"), naks.to_string());
        assert_eq!(browser.texts("#faults .legend strong")[0], naks.to_string());
        browser.click("#moves button:last-child");
        browser.expect("#moves", "Drag on a chart");
        assert_eq!(browser.cell("#pairs", "NAKs"), times_ns.len().to_string());
    };
    browser.expect("#pairs .foot", "of 2");
    browser.drag("#goodput .plot svg", [0.3, 0.7]);
    assert_follows();

    browser.focus("#faults .plot");
    browser.press(&RIGHT.repeat(3));
    browser.expect("#goodput .read-out", "b/s");
    browser.press(&format!("{SHIFT}{}", RIGHT.repeat(70)));
    browser.press(&ENTER.to_string());
    assert_follows();
    browser.assert_quiet();
}

#[test]
fn charts_span_the_whole_capture_and_add_up_to_its_bytes() {
    let scratch = Scratch::new();
    for name in ["black-hole.pcap", "write.pcap"] {
        let browser = Browser::open(&report_url(&scratch, "r.html", &[&capture(name)]));
        browser.expect("#goodput", "mean");
        let (steps, frames) = (browser.evaluate("view.charts.steps"), frames(name));
        let ns = |step: &Value, key: &str| step[key].as_f64().unwrap();
        let length_ns: f64 = rows(&steps).iter().map(|step| ns(step, "end_ns") - ns(step, "start_ns")).sum();
        let area = rows(&steps)
            .iter()
            .map(|step| ns(step, "goodput_bps") * (ns(step, "end_ns") - ns(step, "start_ns")));
        let (true_ns, true_bytes) = (
            frames[frames.len() - 1].time_ns - frames[0].time_ns,
            report(&[&capture(name)])["points"][0]["totals"]["goodput_bytes"].take(),
        );
        assert!((length_ns / true_ns as f64 - 1.0).abs() < 0.01, "{name}");
        assert!((area.sum::<f64>() / 8e9 / true_bytes.as_f64().unwrap() - 1.0).abs() < 0.01, "{name}");
    }
}

#[test]
fn the_silence_after_a_black_hole_is_no_all_clear() {
    let (scratch, hole) = (Scratch::new(), capture("black-hole.pcap"));
    let mut all = frames_of(&hole);
    let (sound, since_ns) = (frames("atomic.pcap"), all[all.len() - 1].time_ns + 5_000_000_000);
    all.extend(
        sound.iter().map(|it| Frame { time_ns: since_ns + it.time_ns - sound[0].time_ns, ..it.clone() }),
    );
    let url = report_url(&scratch, "r.html", &[&scratch.pcap("both.pcap", &all)]);
    let browser = Browser::open(&format!("{url}#since={}", since_ns - 2_000_000_000));
    browser.expect("#findings .empty", "An earlier one");
    browser.click("#findings .links button");
    browser.expect("#findings .finding", "Black hole");
}

#[test]
fn a_storage_finding_opens_on_its_period_and_leads_to_its_split() {
    let scratch = Scratch::new();
    let (file, truth) = scratch.simulate("disk-slows-down", 1, &[]);
    let args: [&dyn AsRef<OsStr>; 4] =
        [&"--compute", &file, &"--storage", &file.with_extension("storage-side.pcap")];
    let (browser, found) =
        (Browser::open(&report_url(&scratch, "r.html", &args)), report(&args)["findings"][0].take());
    let dal = browser.cell("#ios", "DAL mean");
    assert!(dal.ends_with("with network") && !browser.cell("#ios", "DPL mean").contains("network"), "{dal}");
    assert!(!browser.texts("#findings dt").iter().any(|label| label.contains('_') || label.ends_with(" ns")));

    browser.click("#findings [data-scroll=split]");
    browser.expect("#pairs h2", "of the open finding");
    assert!(state_ns(&browser, "since") > truth["messages"][0]["start_ns"].as_u64().unwrap());
    assert!(
        (state_ns(&browser, "since")..state_ns(&browser, "until"))
            .contains(&found["start_ns"].as_u64().unwrap())
    );
    assert!(browser.shows("#iol rect.marked"));
    browser.expect("#split tbody th", truth["finding"]["hosts"][0].as_str().unwrap());

    // The same link, opened elsewhere.
    let (link, ios) = (browser.evaluate("location.href"), browser.texts("#ios tbody td"));
    let start = jiff::Timestamp::from_nanosecond(found["start_ns"].as_u64().unwrap().into()).unwrap();
    browser.emulate("setTimezoneOverride", json!({ "timezoneId": "Asia/Kolkata" }));
    browser.visit("about:blank");
    browser.visit(link.as_str().unwrap());
    let local = start + jiff::SignedDuration::from_mins(330);
    browser.expect("#findings .when", &local.strftime("%Y-%m-%d %H:%M:%S%.3f GMT+5:30").to_string());
    assert_eq!(browser.texts("#ios tbody td"), ios);
    browser.assert_quiet();
}

#[test]
fn part_of_a_name_filters_every_table_and_long_names_keep_what_differs() {
    let scratch = Scratch::new();
    let (file, _) = scratch.simulate("healthy-storage", 1, &[]);
    let line = |host| format!("10.0.0.{host},training-cluster-west-node{host:03}.fabric.example.net\n");
    let names = scratch.file("names.csv", format!("address,host\n{}", String::from_iter((1..=8).map(line))));
    let storage = file.with_extension("storage-side.pcap");
    let args: [&dyn AsRef<OsStr>; 6] = [&"--compute", &file, &"--storage", &storage, &"--names", &names];
    let browser = Browser::open(&report_url(&scratch, "r.html", &args));
    browser.expect("#hosts .foot", "of 8");
    browser.focus("[name=search]");
    browser.press("NODE003");
    browser.expect("#hosts .foot", "1 of 1");
    assert_eq!(browser.texts("#hosts tbody th"), ["…node003…"]);
    for table in ["#pairs", "#ios", "#split"] {
        let listed = browser.texts(&format!("{table} tbody th"));
        assert!(
            !listed.is_empty() && listed.iter().all(|row| row.contains("node003")),
            "{table}: {listed:?}"
        );
    }
    browser.assert_quiet();
}

#[test]
fn paper_and_a_phone_keep_what_matters() {
    let scratch = Scratch::new();
    let browser =
        Browser::open(&report_url(&scratch, "r.html", &[&scratch.simulate("lossy-link", 1, &[]).0]));
    let set_width = |width: u32| {
        browser.emulate(
            "setDeviceMetricsOverride",
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false }),
        );
    };
    browser.expect("#findings", "Packet loss");
    set_width(390);
    assert_eq!(browser.texts("#pairs thead th")[1..3], ["NAKs", "Timeouts"]);
    assert!(
        browser.shows("#pairs tbody td:nth-child(3)") && browser.shows("#heat svg") && browser.shows("main")
    );

    // A4, less the default margins.
    set_width(718);
    browser.emulate("setEmulatedMedia", json!({ "media": "print" }));
    let kept = [
        "#heat .cells",
        "#heat .legend i",
        "#faults .legend i",
        "#pairs tbody td:last-child",
        "#findings .finding > p",
        "#findings .plot",
    ];
    for part in kept {
        assert!(browser.shows(part), "{part}");
    }
    assert_eq!(
        browser.evaluate("getComputedStyle(document.querySelector('#faults .legend i')).printColorAdjust"),
        "exact"
    );
    assert!(!browser.shows("#controls"));
}

#[test]
fn a_capture_without_roce_says_so_and_claims_no_health() {
    let scratch = Scratch::new();
    let browser = Browser::open(&report_url(&scratch, "r.html", &[&scratch.pcap("empty.pcap", &[])]));
    browser.expect("#pairs", "No host pairs");
    browser.expect("#findings", "nothing to judge");
    browser.expect("#health .cautions", "no RoCE packets");
    assert_eq!(browser.texts("main svg"), [""; 0]);
    browser.assert_quiet();
}

#[test]
fn a_capture_is_never_overwritten_and_a_bad_path_is_named() {
    let scratch = Scratch::new();
    let bytes = fs::read(capture("write.pcap")).unwrap();
    let other = scratch.file("other.pcap", &bytes);
    assert_eq!(analyze(&[&capture("write.pcap"), &"--html", &other]).status.code(), Some(2));
    assert_eq!(fs::read(&other).unwrap(), bytes);

    let refused = analyze(&[&other, &"--html", &scratch.path("absent/r.html")]);
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("absent/r.html"));

    let piped = stdout(analyze(&[&other, &"--html", &"-"]));
    assert!(piped.starts_with("<!doctype html>") && piped.ends_with("</html>\n"));
}

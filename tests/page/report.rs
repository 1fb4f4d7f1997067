//! `rocetap analyze --html`, opened in headless Chromium.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::ffi::OsStr;
use std::fs;

use browser::Browser;
use common::*;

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
    assert_eq!(browser.texts("#heat tbody .host"), [SENDER, RECEIVER]);
    assert_eq!(browser.texts("body img, body b, main script"), [""; 0]);
    assert_eq!(browser.texts("#timelines svg").len(), 4);
    let truth = &expected()["write-loss.pcap"];
    assert_eq!(browser.cell("#pairs", "NAKs"), truth["naks"]["sequence"].to_string());
    assert_eq!(browser.cell("#pairs", "Resent"), truth["retransmitted_packets"].to_string());

    browser.click("#findings .links button");
    browser.expect("#trace h2", "QP 0x000043");
    assert_eq!(browser.cell("#pair", "NAKs"), truth["naks"]["sequence"].to_string());
    for (look, name) in [("cross", "NAK"), ("tail", "retransmission")] {
        browser.expect(&format!("#trace .legend span:has(i.{look})"), name);
    }
    assert!(browser.texts("#trace svg circle").len() > 100);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    browser.assert_quiet();
}

#[test]
fn pairs_sort_and_filter_and_two_points_split_the_io() {
    let scratch = Scratch::new();
    let [compute, storage] = ["nvme.pcap", "nvme.storage-side.pcap"].map(capture);
    let browser =
        Browser::open(&report_url(&scratch, "r.html", &[&"--compute", &compute, &"--storage", &storage]));
    browser.expect("#split .foot", "2 of 2 paths");
    assert_eq!(browser.texts("#split rect").len(), 2 * 4);
    assert_eq!(browser.texts("#sizes svg").len(), 1);

    // The target sends the more data; the host's messages wait the longer for their ACKs.
    browser.expect("#pairs tbody th", "192.0.2.2 → 192.0.2.1");
    browser.click("#pairs [data-go*=ack_latency]");
    browser.expect("#pairs tbody th", "192.0.2.1 → 192.0.2.2");
    browser.enter("#filter [name=host]", "192.0.2.0/3");
    browser.expect("#pairs .foot", "of 2");
    browser.enter("#filter [name=host]", "2");
    browser.expect("#pairs", "No pair matches");
    browser.click("#top [data-go*=storage]");
    browser.expect("#top [aria-pressed=true]", "storage");
    browser.assert_quiet();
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

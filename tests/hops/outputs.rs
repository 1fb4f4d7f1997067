//! Hops and places in the text report, the page and an anonymous bundle.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;
#[path = "../common/taps.rs"]
mod taps;

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use browser::Browser;
use common::*;
use rig::Rig;
use rocetap_control::Names;
use rocetap_stats::{Config, Point};
use serde_json::Value;
use taps::Taps;

fn page(scratch: &Scratch, taps: &Taps) -> String {
    stdout(taps.analyze().arg("--html").arg(scratch.path("r.html")).output().unwrap());
    format!("file://{}", scratch.path("r.html").display())
}

#[test]
fn the_text_has_a_table_of_hops_and_heads_a_finding_with_its_place() {
    let scratch = Scratch::new();
    let words =
        |taps: &Taps| Vec::from_iter(stdout(taps.analyze().output().unwrap()).split_whitespace()).join(" ");
    let lab = Taps::of_lab(&scratch, "write-loss", ["near", "far"], "gpu");
    let (text, hop) = (words(&lab), lab.report()["hops"][0].take());
    let entered = rocetap_stats::units::count(hop["packets"].as_u64().unwrap());
    for expected in [
        "packet_loss on the hop near -> far: gpu -> 192.0.2.2",
        &format!("entered lost marks added delay +p50 delay +p99 near -> far {entered} 25 0 "),
    ] {
        assert!(text.contains(expected), "{expected}: {text}");
    }
    let (fabric, truth) = Taps::simulated(&scratch, "fabric-bad-server");
    let (text, server) = (words(&fabric), truth["part"]["name"].as_str().unwrap());
    assert!(text.contains(&format!(": server {server} At server {server}")), "{text}");
}

#[test]
fn the_page_marks_a_fault_on_its_hop_and_a_points_name_stays_text() {
    const NEAR: &str = "<b>near";
    let scratch = Scratch::new();
    let browser = Browser::open(&page(&scratch, &Taps::of_lab(&scratch, "write-loss", [NEAR, "far"], "gpu")));
    browser.expect("#fabric button.hop.there", "25 lost");
    browser.expect("#fabric div.hop.back", "1 lost");
    browser.expect("#findings .line", &format!("hop {NEAR} → far"));
    assert_eq!(browser.texts("#fabric .point"), [NEAR, "far"]);
    assert_eq!(browser.texts("body b"), [""; 0]);
    browser.click("#fabric .point:last-child");
    browser.expect("#top [aria-pressed=true]", "far");
    browser.click("#fabric button.hop");
    browser.expect("#findings [aria-current]", "Packet loss");

    stdout(analyze(&[&capture("write.pcap"), &"--html", &scratch.path("plain.html")]));
    browser.visit(&format!("file://{}", scratch.path("plain.html").display()));
    browser.expect("#pairs tbody th", "192.0.2.1");
    assert!(!browser.shows("#fabric"));
}

#[test]
fn every_points_page_lists_a_finding_on_another_points_clock() {
    let scratch = Scratch::new();
    let mut taps = Taps::of_lab(&scratch, "write-loss", ["near", "far"], "gpu");
    let mut far = frames_of(&taps.points[1].1);
    far.iter_mut().for_each(|frame| frame.time_ns += 3600 * rig::SECOND_NS);
    taps.points[1].1 = scratch.pcap("far.pcap", &far);
    let browser = Browser::open(&page(&scratch, &taps));
    browser.click("#fabric button.hop");
    for (button, point) in [("first", "near"), ("last", "far")] {
        browser.click(&format!("#fabric .point:{button}-child"));
        browser.expect("#top [aria-pressed=true]", point);
        browser.expect("#fabric button.hop", "Packet loss");
        browser.expect("#pairs tbody th", "gpu");
    }
}

#[test]
fn the_page_marks_a_switch_among_1024_nics() {
    let scratch = Scratch::new();
    let (taps, truth) = Taps::simulated(&scratch, "fabric-bad-leaf");
    let (browser, leaf) = (Browser::open(&page(&scratch, &taps)), truth["part"]["name"].as_str().unwrap());
    browser.expect("#fabric .faults", &format!("switch {leaf}"));
    assert_eq!([".aligned .part", ".nic"].map(|it| browser.texts(&format!("#fabric {it}")).len()), [8, 1024]);
    assert!(browser.shows("#fabric .nic:last-child"));
    let marked = browser.texts("#fabric .nic:is(.warning, .critical)");
    let cabled = fs::read_to_string(&taps.names).unwrap().matches(&format!(",{leaf},")).count();
    assert!(marked.len() == cabled && marked.iter().all(|nic| nic.contains(leaf)), "{marked:?}");
    browser.click("#fabric .choices button:nth-child(2)");
    browser.expect("#fabric .part > :is(.warning, .critical)", leaf);
    browser.click("#fabric .nic:is(.warning, .critical)");
    browser.expect("#findings [aria-current] .line", &format!("switch {leaf}"));
}

#[test]
fn the_live_page_shows_hops_and_keeps_a_findings_names() {
    let mut rig = Rig::with(Config::live(["near", "far"].map(Point::named).into(), 1), Arc::default());
    let name = |rig: &Rig, host: &str| {
        rig.control.set_names(Names::parse(&format!("address,host\n192.0.2.1,{host}\n")).unwrap())
    };
    name(&rig, "old");
    rig.replay_taps("write-loss");
    rig.settle();
    name(&rig, "new");
    let browser = Browser::open(&rig.url("/#since=start"));
    browser.expect("#fabric .hop.there", "25 lost");
    browser.expect("#fabric .nic", "new");
    browser.expect("#findings .line", "old");
}

/// Every word of the user's becomes one that nothing else in a bundle could hold.
fn with_secret_names(scratch: &Scratch, taps: Taps) -> Taps {
    let secret = |(nth, line): (usize, &str)| if nth == 0 { line.to_owned() } else { line.replace(',', ",secret") } + "\n";
    let names = String::from_iter(fs::read_to_string(&taps.names).unwrap().lines().enumerate().map(secret));
    let points = taps.points.into_iter().map(|(name, file)| (format!("secret {name}"), file)).collect();
    Taps { points, names: scratch.file("secret.csv", names) }
}

/// Gives the bundle's report.
fn assert_anonymous(scratch: &Scratch, taps: &Taps) -> Value {
    stdout(taps.analyze().arg("--anonymize").arg("--bundle").arg(scratch.path("b.zip")).output().unwrap());
    let files = unzip(fs::read(scratch.path("b.zip")).unwrap());
    let listed = fs::read_to_string(&taps.names).unwrap();
    // An address without its last number also stands for its subnet.
    let subnets =
        listed.lines().filter_map(|line| Some(format!("{}.", line.split(',').next()?.rsplit_once('.')?.0)));
    let words = BTreeSet::from_iter(subnets.chain(["secret".to_owned()]));
    for (file, bytes) in &files {
        let text = String::from_utf8_lossy(bytes);
        for word in &words {
            assert!(
                !text.contains(word),
                "{word} in {file}: {:?}",
                text.split('"').find(|it| it.contains(word))
            );
        }
    }
    serde_json::from_slice(&files["report.json"]).unwrap()
}

#[test]
fn an_anonymous_bundle_keeps_each_place_and_none_of_its_names() {
    for part in ["nic", "leaf", "rail", "hop"] {
        let scratch = Scratch::new();
        let taps = with_secret_names(&scratch, Taps::simulated(&scratch, &format!("fabric-bad-{part}")).0);
        let report = assert_anonymous(&scratch, &taps);
        let (found, points) = (&report["findings"][0], rows(&report["points"]));
        let name = if part == "hop" { &found["hop"]["from"] } else { &found["parts"][0]["name"] };
        assert!(found["summary"].as_str().unwrap().contains(name.as_str().unwrap()), "{found}");
        let ends = Vec::from_iter(rows(&report["hops"]).iter().flat_map(|hop| [&hop["from"], &hop["to"]]));
        assert!(!ends.is_empty() && ends.iter().all(|&end| points.iter().any(|point| point["name"] == *end)));
        if part == "rail" {
            let addresses = fs::read_to_string(&taps.names).unwrap();
            let addresses = addresses.lines().filter_map(|line| Some(line.split_once(',')?.0));
            fs::write(
                &taps.names,
                String::from_iter(
                    addresses
                        .map(|it| format!("{it},{}\n", if it.contains('.') { "secret" } else { "port" })),
                ),
            )
            .unwrap();
            assert_eq!(assert_anonymous(&scratch, &taps)["findings"][0]["parts"][0]["kind"], "subnet");
        }
    }
}

#[test]
fn a_warning_about_a_hop_is_anonymous_too() {
    let scratch = Scratch::new();
    let mut one_way = frames("write.pcap");
    one_way.retain(|frame| frame.bth_at().is_some() && frame.data[29] == 1);
    let mut taps = Taps::of_lab(&scratch, "write", ["secret a", "secret b"], "secret");
    taps.points.iter_mut().for_each(|(_, file)| *file = scratch.pcap("one-way.pcap", &one_way));
    let report = assert_anonymous(&scratch, &taps);
    assert!(
        warning(&report, "hop_in_doubt").is_some_and(|it| it.contains("point-2")),
        "{}",
        report["warnings"]
    );
}

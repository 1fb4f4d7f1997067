//! The page of a running appliance, in headless Chromium.

#[cfg(feature = "dpdk")]
#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use browser::Browser;
use rig::{Rig, agent, hosts, write};
use rocetap_control::Names;

#[test]
fn it_follows_the_traffic_and_keeps_the_readers_place() {
    let (mut rig, scratch) = (Rig::new(), common::Scratch::new());
    let names = scratch.file("names.csv", "address,host\n10.0.0.70,<script>\n");
    rig.control.set_names(Names::load(&names).unwrap());
    let browser = Browser::open(&rig.url("/"));
    browser.expect("#pairs", "No host pairs");
    browser.expect("#health", "Waiting for traffic");

    // More hosts than the heat map has room for.
    for (src, dst) in (1..=70).flat_map(|src| (101..=170).map(move |dst| (src, dst))) {
        rig.send(0, write(hosts(src, dst)));
    }
    rig.nak(write(hosts(70, 170)));
    rig.merge();
    browser.expect("#pairs .foot", "of 4,900");
    browser.expect("#pairs tbody th", "<script> → 10.0.0.170");
    browser.expect("#heat > .note", "4,096 of 4,900 pairs");
    assert_eq!(browser.texts("#heat td[data-go]").len(), 64 * 64);

    browser.enter("#filter [name=host]", "<script>");
    browser.expect("#pairs .foot", "of 70.");
    browser.click("#pairs tbody button");
    browser.expect("#trace .legend", "NAK 1");
    let scrolled = browser.evaluate("scrollY");
    assert_ne!(scrolled, 0);

    rig.nak(write(hosts(70, 170)));
    rig.merge();
    browser.expect("#trace .legend", "NAK 2");
    assert_eq!(
        browser.evaluate("[scrollY, document.querySelector('#pair').open]"),
        serde_json::json!([scrolled, true])
    );
    browser.assert_quiet();

    drop(rig);
    rig::wait_for("the banner", || browser.texts("#trouble")[0].contains("does not answer").then_some(()));
}

#[test]
fn a_past_period_shows_the_findings_of_that_time_alone() {
    let (mut rig, frames) = (Rig::new(), common::frames("write-loss.pcap"));
    rig.replay(0, &frames);
    rig.finish(0);
    let browser = Browser::open(&rig.url("/"));
    // The fields take local times, whatever the browser's zone is.
    let local = |hours: i64| {
        let ms = (frames[0].time_ns / 1_000_000) as i64 + hours * 3_600_000;
        let time = browser.evaluate(&format!("new Date({ms}).toLocaleString('sv-SE').slice(0, 16)"));
        time.as_str().unwrap().replace(' ', "T")
    };
    rig::wait_for("the finding", || {
        rig.now_ns += 10 * rig::SECOND_NS;
        rig.merge();
        rig.get("/api/v1/findings").1.contains("packet_loss").then_some(())
    });
    for (from, to, text) in [(-2, -1, "No findings"), (-1, 1, "Packet loss"), (1, 2, "No findings")] {
        browser.visit(&rig.url(&format!("/#when=between&since={}&until={}", local(from), local(to))));
        browser.expect("#findings", text);
    }
}

#[test]
fn it_may_load_nothing_from_elsewhere() {
    let rig = Rig::new();
    let response = agent().get(rig.url("/")).call().unwrap();
    let policy = response.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none'"));
    for source in policy.split(';').flat_map(|directive| directive.split_whitespace().skip(1)) {
        assert!(["'none'", "'self'", "data:"].contains(&source), "{source}");
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn the_demo_is_marked_and_its_first_fault_leads_down_to_a_qp() {
    let mut demo = appliance::Appliance::start(&[&"--demo"]);
    let browser = Browser::open(&format!("http://{}/", demo.address));
    browser.expect("#top", "Simulated traffic");
    browser.expect("#split tbody th", "nvme-");
    browser.expect("#findings", "Packet loss");
    browser.click("#period [value='24']");
    browser.expect("#findings .host", "gpu-");

    browser.click("#pairs tbody button");
    browser.expect("#trace .legend", "retransmission");
    browser.expect("#health .tag", "Healthy");
    assert_eq!(browser.texts("#timelines svg").len(), 4);
    browser.assert_quiet();
    drop(browser);
    demo.stop(nix::sys::signal::Signal::SIGINT);
}

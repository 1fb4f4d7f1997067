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
    browser.expect("#heat > .note", "every pair counts");
    assert_eq!(browser.evaluate("sum(view.heat.cells.map((cell) => cell.goodput_bytes))"), 4900 * 16384);

    // The focus follows a row that moves.
    browser.focus("#pairs tbody button");
    (0..3).for_each(|_| rig.nak(write(hosts(1, 101))));
    rig.merge();
    browser.expect("#pairs tbody th", "10.0.0.1 → 10.0.0.101");
    browser.expect("#pairs :focus", "<script> → 10.0.0.170");

    browser.enter("[name=search]", "<scr");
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
    rig::wait_for("the banner", || {
        browser.texts("#pair-trouble")[0].contains("does not answer").then_some(())
    });
}

#[test]
fn a_past_period_shows_the_findings_of_that_time_alone() {
    let (mut rig, frames) = (Rig::new(), common::frames("write-loss.pcap"));
    rig.replay(0, &frames);
    rig.finish(0);
    let browser = Browser::open(&rig.url("/"));
    let at = |hours: i64| frames[0].time_ns.saturating_add_signed(hours * 3_600_000_000_000);
    rig::wait_for("the finding", || {
        rig.now_ns += 10 * rig::SECOND_NS;
        rig.merge();
        rig.get("/api/v1/findings").1.contains("packet_loss").then_some(())
    });
    for (from, to, text) in [(-2, -1, "was not measured"), (-1, 1, "Packet loss"), (1, 2, "was not measured")]
    {
        browser.visit(&rig.url(&format!("/#since={}&until={}", at(from), at(to))));
        browser.expect("#findings", text);
    }
}

#[test]
fn a_paused_page_says_so_and_holds_whole() {
    let mut rig = Rig::live();
    let pass_second = |rig: &mut Rig, src| {
        rig.send(0, write(hosts(src, 99)));
        rig.merge();
        rig.now_ns += rig::SECOND_NS;
        rig.merge();
    };
    (1..=3).for_each(|src| pass_second(&mut rig, src));
    let browser = Browser::open(&rig.url("/"));
    browser.expect("#pairs .foot", "of 3.");
    browser.click("#top [data-go*=paused]");
    browser.expect("#state", "Paused");
    (4..=6).for_each(|src| pass_second(&mut rig, src));
    // A new order asks the appliance again.
    browser.click("#pairs [data-go*=goodput]");
    browser.expect("#pairs [aria-sort]", "Goodput");
    assert_eq!([browser.texts("#pairs tbody tr").len(), browser.texts("#hosts tbody tr").len()], [3, 4]);
    pass_second(&mut rig, 7);
    browser.click("#top [data-go*=paused]");
    browser.expect("#pairs .foot", "of 7.");
}

#[cfg(feature = "dpdk")]
#[test]
fn it_says_everywhere_that_the_appliance_is_frozen_or_gone_and_recovers() {
    use nix::sys::signal::Signal;

    let mut demo = appliance::Appliance::start(&[&"--demo"]);
    let (address, browser) = (demo.address, Browser::open(&format!("http://{}/", demo.address)));
    browser.click("#pairs tbody button");
    browser.expect("#pair-top", "Other direction");
    let expect_state = |is_up: bool| {
        rig::wait_for("the page to notice", || {
            let said = ["#state", "#trouble", "#pair-trouble"]
                .map(|part| browser.texts(part)[0].contains("Not up to date"));
            (said == [!is_up; 3]).then_some(())
        });
        assert_eq!(browser.texts("#health .tag")[0] == "Unknown", !is_up);
    };
    // The page's own timers bound the delay: a pulse's pause and its patience.
    assert!(
        browser.evaluate("PULSE_MS + Math.max(PULSE_PATIENCE_MS, PULSE_MS + STALL_MS)").as_u64() < Some(5000)
    );
    demo.signal(Signal::SIGSTOP);
    expect_state(false);
    demo.signal(Signal::SIGCONT);
    expect_state(true);
    demo.stop(Signal::SIGTERM);
    expect_state(false);
    let mut again = common::rocetap();
    again.args(["run", "--demo", "--listen", &address.to_string()]);
    let _again = appliance::Appliance::spawn(again);
    expect_state(true);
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
fn the_demo_is_marked_and_its_first_fault_leads_to_a_qp_a_watch_and_a_capture() {
    let mut demo = appliance::Appliance::start(&[&"--demo"]);
    let browser = Browser::open(&format!("http://{}/", demo.address));
    browser.expect("#top", "Simulated traffic");
    browser.expect("#split tbody th", "nvme-");
    browser.expect("#findings", "Packet loss");
    browser.click("[name=last] [value='-24h']");
    browser.expect("#findings .host", "gpu-");

    assert_ne!(browser.texts("#health .tag")[0], "Healthy");
    assert_eq!(browser.texts("#timelines .plot").len(), 8);

    browser.click("#findings .links [data-go*=qpn]");
    browser.expect("#trace .legend", "retransmission");
    browser.click("#pair [data-watch]");
    browser.expect("#watch-result", "needs the token");
    let log = demo.log();
    let token = log.split_once("give it the token ").unwrap().1.lines().next().unwrap();
    browser.enter("#watch [name=token]", token);
    browser.expect("#mode .watched", "gpu-");
    browser.expect("#top", "Maintenance mode");

    let host = demo.json("/api/v1/mode")["watch"][0]["host"].as_str().unwrap().to_owned();
    let capture = agent().post(format!("http://{}/api/v1/capture?host={host}&packets=50", demo.address));
    let headers = capture
        .header("Authorization", format!("Bearer {token}"))
        .send_empty()
        .unwrap()
        .body_mut()
        .read_to_vec();
    let scratch = common::Scratch::new();
    let file = scratch.file("headers.pcapng", headers.unwrap());
    assert_eq!(
        common::tshark(&file, &format!("infiniband && ip.addr == {host}"), &["frame.number"]).len(),
        50
    );
    browser.assert_quiet();
    drop(browser);
    demo.stop(nix::sys::signal::Signal::SIGINT);
}

//! Names in what `analyze` and `run` make of a capture.

#[cfg(feature = "dpdk")]
#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::fs;

use browser::Browser;
use common::*;
use serde_json::json;

const NAMES: &str = "address,host,nic,rail,switch,port,job\n\
    192.0.2.1,secret-a,secret_0,secret-0,secret-leaf,secret1,secret-job\n\
    192.0.2.2,secret-a,secret_1,secret-1,secret-leaf,secret2,secret-job\n";

#[test]
fn every_output_tells_a_servers_nics_apart_and_a_group_agrees_with_its_one_pair() {
    let scratch = Scratch::new();
    let (lossy, names, records) =
        (capture("write-loss.pcap"), scratch.file("names", NAMES), scratch.path("m"));
    let text = stdout(analyze(&[&lossy, &"--names", &names, &"--messages", &records]));
    for part in ["secret-a/secret_0 -> secret-a/secret_1", "rail secret-0", "job secret-job", "secret2"] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    let first = &json_lines(&records)[0];
    assert_eq!(json!([first["src_name"], first["dst_label"]]), json!(["secret-a", "secret-a/secret_1"]));

    let point = &report(&[&lossy, &"--names", &names, &"--host", &"rail:secret-1"])["points"][0];
    assert_eq!(json!([point["groups"][0]["by"], point["groups"][0]["addresses"]]), json!(["server", 2]));
    for key in ["goodput_bytes", "fnr", "fct", "fet"] {
        assert_eq!(point["groups"][0][key], point["pairs"][0][key], "{key}");
    }

    let bundle = scratch.path("bundle.zip");
    stdout(analyze(&[&lossy, &"--names", &names, &"--bundle", &bundle, &"--anonymize"]));
    let files = unzip(fs::read(bundle).unwrap());
    let text_of = |name: &str| String::from_utf8_lossy(&files[name]);
    assert_eq!(files.keys().find(|name| text_of(name).contains("secret")), None);
    assert!(
        ["host-1/nic-1 -> host-1/nic-2", "server host-1"].iter().all(|it| text_of("report.txt").contains(it))
    );
}

#[test]
fn a_report_file_has_its_groups_and_maps_for_a_part_of_the_capture() {
    let scratch = Scratch::new();
    let (names, html) = (scratch.file("names", NAMES), scratch.path("r.html"));
    let whole = report(&[&capture("write-loss.pcap"), &"--names", &names, &"--html", &html]);
    let browser = Browser::open(&format!("file://{}#heatby=server", html.display()));
    browser.expect("#groups tbody th", "secret-a");
    assert_eq!(browser.texts("#heat text.y.host"), ["secret-a"]);
    assert_eq!(browser.cell("#groups", "NAKs"), whole["points"][0]["totals"]["naks"]["sequence"].to_string());

    let [start_ns, end_ns] = ["start_ns", "end_ns"].map(|key| whole[key].as_u64().unwrap());
    let zoom = format!("until={}&heatby=rail&by=rail&search=rail:secret-0", start_ns.midpoint(end_ns));
    browser.visit(&format!("file://{}#{zoom}", html.display()));
    browser.expect("#groups tbody th", "secret-0");
    assert_eq!(browser.texts("#groups tbody th").len(), 1);
    let [of_group, of_map] = ["view.point.groups[0]", "view.heat.cells[0]"]
        .map(|row| browser.evaluate(&format!("{row}.goodput_bytes")).as_u64().unwrap());
    assert!(
        of_group == of_map
            && (1..whole["points"][0]["totals"]["goodput_bytes"].as_u64().unwrap()).contains(&of_map)
    );
}

#[cfg(feature = "dpdk")]
#[test]
fn run_watches_a_configured_job_and_follows_its_names_file() {
    let scratch = Scratch::new();
    scratch.file("names", NAMES);
    let config = format!(
        "names_file = 'names'\nmonitoring = {{ mode = 'maintenance', watch = ['secret-job', 'gone'] }}
         point = [{{ name = 'tap', files = [{:?}] }}]",
        capture("write-loss.pcap")
    );
    let mut running = appliance::Appliance::replay(&[&"--config", &scratch.file("config.toml", config)]);
    assert_eq!(running.json("/api/v1/flows?only=watched&src=secret-a/secret_0")["total"], 1);
    running.wait_for_log("matches nothing for now: \"gone\"");

    scratch.file("names", "");
    running.wait_for_log("the old names stay");
    running.wait_for_metric("rocetap_names_stale", 1.0);
    assert_eq!(running.json("/api/v1/groups?by=job")["groups"][0]["name"], "secret-job");
    scratch.file("names", NAMES.replace("secret-job", "next"));
    running.wait_for_log("the names are read again");
    running.wait_for_metric("rocetap_names_stale", 0.0);
    assert_eq!(running.json("/api/v1/groups?by=job&job=next")["groups"][0]["name"], "next");
    assert_eq!(running.log().matches("the old names stay").count(), 1);
    running.stop(nix::sys::signal::Signal::SIGTERM);
}

//! What a controller does, by ncclient through sshd.

use std::fs;

use nix::sys::signal::Signal;
use rocetap_control::Time;
use serde_json::{Value, json};

use crate::appliance::wait_for;
use crate::common::{expected, rows};
use crate::sshd::{Controller, Sshd};
use crate::subsystem::{BASE, OURS};
use crate::{TOKEN, Tap, project, yanglint};

const NETCONF_STATE: &str = "<netconf-state xmlns='urn:ietf:params:xml:ns:yang:ietf-netconf-monitoring'/>";

fn start() -> (Tap, Sshd) {
    let tap = Tap::start();
    let sshd = Sshd::start(&tap.config);
    (tap, sshd)
}

fn running() -> Value {
    json!({"target": "running"})
}

fn edit(content: &str) -> Value {
    json!({"target": "running", "config": format!("<config xmlns:nc='{BASE}'>{content}</config>")})
}

fn with(mut arguments: Value, name: &str, value: &str) -> Value {
    arguments[name] = value.into();
    arguments
}

fn monitoring(content: &str) -> String {
    format!("<monitoring {OURS}>{content}</monitoring>")
}

fn get(controller: &mut Controller, filter: &str) -> Value {
    yanglint::json("get", controller.call("get", json!({"filter": filter}))["data"].as_str().unwrap())
}

fn get_config(controller: &mut Controller) -> Value {
    yanglint::json(
        "config",
        controller.call("get_config", json!({"source": "running"}))["data"].as_str().unwrap(),
    )
}

#[test]
fn a_controller_of_either_version_fetches_the_module_and_reads_valid_state() {
    let (tap, sshd) = start();
    for version in ["1.0", "1.1"] {
        let mut controller = sshd.connect(version);
        let state = get(&mut controller, NETCONF_STATE)["ietf-netconf-monitoring:netconf-state"].take();
        let (schema, own) = (&state["schemas"]["schema"][0], &state["sessions"]["session"][0]);
        assert_eq!(
            [&own["session-id"].to_string(), "127.0.0.1"],
            [&controller.hello["id"], &own["source-host"]].map(|it| it.as_str().unwrap())
        );
        let revision = schema["version"].as_str().unwrap();
        let announced = json!(format!("urn:rocetap:yang:rocetap?module=rocetap&revision={revision}"));
        assert!(rows(&controller.hello["capabilities"]).contains(&announced));
        let fetch = json!({"identifier": schema["identifier"], "version": revision, "format": "yang"});
        let module = fs::read_to_string(project("crates/netconf/rocetap.yang")).unwrap();
        assert_eq!(controller.call("get_schema", fetch)["data"], module);
        assert!(module.contains(&format!("revision {revision} {{")));
        controller.refused("invalid-value", "get_schema", json!({"identifier": "other"}));

        // The list of streams, which comes last, has no YANG module.
        let all = controller.call("get", json!({}));
        let (modelled, streams) = all["data"].as_str().unwrap().split_once("<netconf ").unwrap();
        assert!(streams.contains("<name>NETCONF</name>"), "{streams}");
        let all = yanglint::json("data", modelled);
        let (point, truth) = (&all["rocetap:points"]["point"][0], &expected()["write-loss.pcap"]);
        for count in ["roce_packets", "failed_messages", "retransmitted_packets"] {
            assert_eq!(point["counters"][count.replace('_', "-")], truth[count].to_string(), "{count}");
        }
        assert_eq!(point["counters"]["goodput-bytes"], truth["message_bytes"]["write"].to_string());
        assert_eq!(point["counters"]["messages"], truth["messages"]["write"].to_string());
        assert_eq!(point["counters"]["naks"], truth["naks"]["sequence"].to_string());
        assert_eq!(
            [&all["rocetap:health"]["healthy"], &all["rocetap:health"]["verdict"]],
            [&json!(true), &json!("faults")]
        );
        let (ours, by_http) =
            (&all["rocetap:findings"]["finding"][0], &tap.appliance.json("/api/v1/findings")["findings"][0]);
        assert_eq!([&ours["kind"], &ours["job"]], ["packet_loss", "train"]);
        assert!(ours["culprit"].as_str().unwrap().contains("gpu<1>&]]>]]>"), "{ours}");
        for key in ["id", "severity", "summary", "advice"] {
            assert_eq!(ours[key], by_http[key]);
        }

        let of_kind =
            |kind| format!("<findings {OURS}><finding><kind>{kind}</kind><point/></finding></findings>");
        let selected = json!({"id": ours["id"], "kind": "packet_loss", "point": "leaf"});
        assert_eq!(
            get(&mut controller, &of_kind("packet_loss")),
            json!({"rocetap:findings": {"finding": [selected]}})
        );
        assert_eq!(controller.call("get", json!({"filter": of_kind("incast")}))["data"], "");
        controller.call("close_session", json!({}));
    }
}

#[test]
fn edits_are_whole_or_nothing_and_share_the_store_with_the_api() {
    let (mut tap, sshd) = start();
    let mut controller = sshd.connect("1.1");
    tap.appliance.put_mode(TOKEN, &json!({"mode": "routine", "watch": ["10.0.0.1"]}));
    let (before, job) = (
        get_config(&mut controller),
        "<watch nc:operation='create'><name>mine</name><job>train</job></watch>",
    );
    assert_eq!(before["rocetap:monitoring"]["watch"], json!([{"name": "10.0.0.1", "host": "10.0.0.1"}]));

    let good = monitoring(&format!("<mode>maintenance</mode>{job}"));
    let error = controller.refused(
        "invalid-value",
        "edit_config",
        edit(&format!("{good}<thresholds {OURS}><tail-share>0.6</tail-share></thresholds>")),
    );
    assert_eq!(error["error-path"], "/rt:thresholds/rt:tail-share");
    controller.refused(
        "invalid-value",
        "edit_config",
        with(edit(&good.replace("train", "typo")), "test_option", "test-only"),
    );
    controller.refused(
        "operation-not-supported",
        "edit_config",
        with(edit(&good), "error_option", "continue-on-error"),
    );
    controller.call("edit_config", with(edit(&good), "test_option", "test-only"));
    controller
        .call("validate", json!({"source": format!("<config xmlns='{BASE}'>{}</config>", monitoring(""))}));
    controller.call("validate", json!({"source": "running"}));
    controller.refused("invalid-value", "get_config", json!({"source": "startup"}));
    controller.refused("invalid-value", "delete_config", running());
    controller.refused(
        "operation-not-supported",
        "dispatch",
        json!({"rpc_command": format!("<commit xmlns='{BASE}'/>")}),
    );
    assert_eq!(get_config(&mut controller), before);

    controller.call("edit_config", with(edit(&good), "error_option", "rollback-on-error"));
    let both = json!({"mode": "maintenance", "other_traffic": "keep", "watch": [{"host": "10.0.0.1/32"}, {"job": "train", "name": "mine"}]});
    assert_eq!(tap.appliance.json("/api/v1/mode"), both);
    tap.appliance.wait_for_log("from 127.0.0.1: maintenance mode; added watch job=train");
    assert!(tap.appliance.log().contains("changed by NETCONF session 1 of "));
    assert_eq!(tap.appliance.put_mode(TOKEN, &both).0, 200);
    controller.refused("data-exists", "edit_config", edit(&good));
    let delete = with(
        edit(&monitoring("<watch nc:operation='delete'><name>10.0.0.1</name></watch>")),
        "default_operation",
        "none",
    );
    controller.call("edit_config", delete.clone());
    controller.refused("data-missing", "edit_config", delete);

    let severity = |tap: &Tap| tap.appliance.json("/api/v1/findings")["findings"][0]["severity"].take();
    let lenient = format!(
        "<thresholds {OURS}><loss-warning-share>1</loss-warning-share><loss-critical-share>1</loss-critical-share></thresholds>"
    );
    controller.call("edit_config", edit(&lenient));
    let stored = get_config(&mut controller);
    assert_eq!(severity(&tap), "critical");
    tap.restart();
    let mut controller = sshd.connect("1.0");
    assert_eq!((get_config(&mut controller), severity(&tap)), (stored, json!("info")));

    controller.call(
        "edit_config",
        with(
            edit(&monitoring("<watch><name>10.0.0.1</name><host>10.0.0.1</host></watch>")),
            "default_operation",
            "replace",
        ),
    );
    assert_eq!(get_config(&mut controller), before);
    controller.call(
        "copy_config",
        with(running(), "source", &format!("<source xmlns='{BASE}'><config/></source>")),
    );
    assert_eq!(tap.appliance.json("/api/v1/mode")["watch"], json!([]));
}

#[test]
fn a_lock_holds_off_everyone_else_and_ends_with_its_session() {
    let (tap, sshd) = start();
    let (mut holder, mut other) = (sshd.connect("1.1"), sshd.connect("1.0"));
    let (id, change) = (holder.hello["id"].clone(), edit(&monitoring("<mode>maintenance</mode>")));
    let by_api = || tap.appliance.put_mode(TOKEN, &json!({"mode": "routine"}));
    holder.call("lock", running());
    assert_eq!(other.refused("lock-denied", "lock", running())["session-id"], id);
    holder.refused("lock-denied", "lock", running());
    other.refused("in-use", "edit_config", change.clone());
    other.refused("operation-failed", "unlock", running());
    let (status, refusal) = by_api();
    assert!(status == 409 && refusal.contains("locked by NETCONF session 1 of"), "{status} {refusal}");
    let state = get(&mut other, NETCONF_STATE);
    assert_eq!(
        state["ietf-netconf-monitoring:netconf-state"]["datastores"]["datastore"][0]["locks"]["global-lock"]
            ["locked-by-session"],
        1
    );
    fs::write(&tap.config, fs::read_to_string(&tap.config).unwrap() + "thresholds.io_errors = 9\n").unwrap();
    tap.appliance.signal(Signal::SIGHUP);
    tap.appliance.wait_for_log("nothing is changed: the settings have been locked");
    holder.call("edit_config", change.clone());
    holder.call("unlock", running());
    assert_eq!(by_api().0, 200);
    tap.appliance.signal(Signal::SIGHUP);
    tap.appliance.wait_for_log(": io_errors = 9");
    assert_eq!(get_config(&mut other)["rocetap:thresholds"]["io-errors"], "9.0");

    holder.call("lock", running());
    for session_id in [other.hello["id"].clone(), "99".into(), "x".into()] {
        other.refused("invalid-value", "kill_session", json!({"session_id": session_id}));
    }
    other.call("kill_session", json!({"session_id": id}));
    other.call("lock", running());
    tap.appliance.wait_for_log("from 127.0.0.1 has ended");
    other.call("close_session", json!({}));
    assert_eq!(by_api().0, 200);

    let mut vanishing = sshd.connect("1.1");
    vanishing.call("lock", running());
    drop(vanishing);
    wait_for(|| Some(by_api()).filter(|(status, _)| *status == 200).ok_or_else(|| tap.appliance.log()));
}

#[test]
fn a_watch_expires_even_under_a_lock() {
    let (tap, sshd) = start();
    let mut controller = sshd.connect("1.1");
    let order = format!(
        "<add-watch {OURS}><host>job:train</host><host>10.0.0.0/8</host><seconds>3600</seconds></add-watch>"
    );
    let reply = controller.call("dispatch", json!({"rpc_command": order}));
    yanglint::check_reply(&order, reply["xml"].as_str().unwrap());
    let state = get(&mut controller, &monitoring(""))["rocetap:monitoring"].take();
    let end = state["routine-at"].as_str().unwrap();
    assert!(reply["xml"].as_str().unwrap().contains(end) && state["watch"][1]["expires"] == end, "{state}");
    assert!((3500..=3601).contains(&((end.parse::<Time>().unwrap().0 - Time::now().0) / 1_000_000_000)));

    let until = |end| {
        edit(&monitoring(&format!(
            "<mode>maintenance</mode><watch><name>a</name><qpn>1</qpn><expires>{end}</expires></watch>"
        )))
    };
    controller.refused("invalid-value", "edit_config", until(Time(1)));
    controller.call("lock", running());
    controller.call(
        "edit_config",
        with(until(Time(Time::now().0 + 8_000_000_000)), "default_operation", "replace"),
    );
    tap.appliance.wait_for_log("changed by expiry: routine mode; removed watch qpn=1 until");
    assert_eq!(
        get_config(&mut controller)["rocetap:monitoring"],
        json!({"mode": "routine", "other-traffic": "keep"})
    );
}

#[test]
fn findings_are_replayed_as_valid_notifications() {
    let (tap, sshd) = start();
    let mut controller = sshd.connect("1.1");
    let finding = tap.appliance.json("/api/v1/findings")["findings"][0].take();
    let next = |controller: &mut Controller| {
        controller.call("take_notification", json!({}))["xml"].as_str().unwrap().to_owned()
    };
    let since_1970 = json!({"start_time": "1970-01-01T00:00:00Z"});
    controller.refused("bad-element", "create_subscription", json!({"start_time": "2199-01-01T00:00:00Z"}));
    controller.refused("invalid-value", "create_subscription", json!({"stream_name": "other"}));
    let ended = format!("<finding-event {OURS}><change>ended</change></finding-event>");
    controller.call("create_subscription", with(since_1970.clone(), "filter", &ended));
    let event =
        std::iter::repeat_with(|| next(&mut controller)).find(|xml| !xml.contains("replayComplete")).unwrap();
    let event = yanglint::json("nc-notif", &event)["rocetap:finding-event"].take();
    assert_eq!(
        [&event["change"], &event["id"], &event["summary"]],
        [&json!("ended"), &finding["id"], &finding["summary"]]
    );
    controller.refused("operation-failed", "create_subscription", json!({}));
    get_config(&mut controller);

    let mut controller = sshd.connect("1.0");
    let of_kind = |kind| format!("<finding-event {OURS}><kind>{kind}</kind></finding-event>");
    for (kind, has_events) in [("packet_loss", true), ("incast", false)] {
        let period = with(since_1970.clone(), "stop_time", &Time::now().to_string());
        controller.call("create_subscription", with(period, "filter", &of_kind(kind)));
        let events = Vec::from_iter(
            std::iter::repeat_with(|| next(&mut controller))
                .take_while(|xml| !xml.contains("replayComplete")),
        );
        assert_eq!(
            events.first().is_some_and(|xml| xml.contains("<change>raised</change>")),
            has_events,
            "{events:?}"
        );
        assert!(next(&mut controller).contains("notificationComplete"));
    }
}

//! Bad messages, the limits, and the socket.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{getegid, geteuid};

use crate::Tap;
use crate::appliance::{self, wait_for};
use crate::common::rocetap;
use crate::sshd::{NOBODY, public_binary};
use crate::subsystem::{BASE, OURS, Subsystem, edit, hello, rpc};

const GET_MODE: &str =
    "<get-config><source><running/></source><filter><monitoring><mode/></monitoring></filter></get-config>";

#[track_caller]
fn assert_fails(command: &mut Command, cause: &str) {
    let output = wait_for(|| command.output().map_err(|error| error.to_string()));
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && output.stdout.is_empty() && message.contains(cause),
        "{output:?}"
    );
}

fn netconf(mut command: Command, config: &Path) -> Command {
    command.args(["netconf", "--config"]).arg(config);
    command
}

#[test]
fn a_bad_message_gets_its_error_and_the_session_goes_on() {
    let tap = Tap::start();
    for (version, malformed) in [("1.0", "operation-failed"), ("1.1", "malformed-message")] {
        let session = Subsystem::open(&tap.config, version);
        let filter = |content: String| rpc(&format!("<get><filter>{content}</filter></get>"));
        for (message, tag, has_id) in [
            (format!("<!DOCTYPE rpc [<!ENTITY e 'get'>]>{}", rpc("<get/>")), malformed, false),
            (rpc("<get>"), malformed, true),
            (filter("<a>".repeat(100_000)), "too-big", true),
            (filter("<a/>".repeat(9000)), "too-big", true),
            (format!("<rpc xmlns='{BASE}'><get/></rpc>"), "missing-attribute", false),
            ("<rpc message-id='7'><get/></rpc>".into(), "unknown-element", true),
            (rpc(""), "missing-element", true),
            (rpc("<get/><get/>"), "unknown-element", true),
            (rpc("<get-config/>"), "missing-element", true),
            (rpc("<get><depth/></get>"), "unknown-element", true),
            (rpc("<get><filter type='xpath' select='/'/></get>"), "bad-attribute", true),
            (rpc("<lock><target><candidate/></target></lock>"), "invalid-value", true),
            (rpc(&format!("<add-watch {OURS}/>")), "missing-element", true),
            (rpc(&edit("<monitoring/>")), "unknown-namespace", true),
        ] {
            let reply = session.exchange(&message);
            assert!(
                reply.contains(&format!("<error-tag>{tag}<")) && reply.contains("message-id=\"7\"") == has_id,
                "{tag}: {reply}"
            );
        }
        let reply = session.exchange(&format!(
            "<rpc xmlns='{BASE}' message-id='a&amp;' xmlns:x='urn:x' x:user='fred'>{GET_MODE}</rpc>"
        ));
        assert!(reply.contains(r#" message-id="a&amp;" xmlns:x="urn:x" x:user="fred"><data>"#), "{reply}");
        assert!(reply.contains("<mode>routine</mode></monitoring></data>"), "{reply}");
    }
}

#[test]
fn a_broken_stream_ends_its_own_session_alone() {
    let tap = Tap::start();
    let bystander = Subsystem::open(&tap.config, "1.1");
    let with_id = hello("1.0").replace("</hello>", "<session-id>4</session-id></hello>");
    for (bytes, tag) in [
        (hello("1.0") + &rpc(&" ".repeat(2 << 20)), Some("too-big")),
        (hello("1.1") + "\n#4294967295\n", Some("too-big")),
        (hello("1.1") + &rpc("<get/>") + "]]>]]>", Some("malformed-message")),
        (hello("2.0"), None),
        (with_id, None),
        (rpc("<get/>") + "]]>]]>", None),
    ] {
        let session = Subsystem::start(&tap.config);
        session.write(&bytes);
        if let Some(tag) = tag {
            assert!(session.receive().unwrap().contains(tag));
        }
        assert_eq!(session.receive(), None);
    }
    wait_for(|| {
        let counts = bystander
            .exchange(&rpc("<get><filter><netconf-state><statistics/></netconf-state></filter></get>"));
        if counts.contains("<in-bad-hellos>3<") && counts.contains("<dropped-sessions>3<") {
            Ok(())
        } else {
            Err(counts)
        }
    });
}

#[test]
fn requests_that_are_piped_in_at_once_are_answered_in_order_up_to_the_close() {
    let tap = Tap::start();
    let change = edit(&format!("<monitoring {OURS}><mode>maintenance</mode></monitoring>"));
    for (operations, replies) in
        [([GET_MODE, "<close-session/>", &change], 2), ([GET_MODE, &change, GET_MODE], 3)]
    {
        let mut session = Subsystem::start(&tap.config);
        session.write(&(hello("1.0") + &operations.map(|operation| rpc(operation) + "]]>]]>\n").concat()));
        session.end_input();
        let received = Vec::from_iter(std::iter::from_fn(|| session.receive()));
        assert_eq!(received.len(), replies);
        assert!(
            received
                .iter()
                .zip(["routine", "<ok/>", "maintenance"])
                .all(|(reply, word)| reply.contains(word)),
            "{received:?}"
        );
    }
}

#[test]
fn a_session_over_the_limit_is_told_so_and_a_killed_one_makes_room() {
    let mut tap = Tap::start();
    let sessions = Vec::from_iter((0..32).map(|_| Subsystem::open(&tap.config, "1.0")));
    assert_fails(&mut netconf(rocetap(), &tap.config), "limit of 32 NETCONF sessions");
    sessions[0].perform("<kill-session><session-id>2</session-id></kill-session>");
    assert_eq!(sessions[1].receive(), None);
    Subsystem::open(&tap.config, "1.0").perform("<close-session/>");
    tap.appliance.stop(Signal::SIGTERM);
    assert_eq!(sessions[0].receive(), None);
}

#[test]
fn a_faulty_edit_of_the_config_locks_no_one_out_and_a_frozen_appliance_is_named() {
    let tap = Tap::start();
    fs::write(&tap.config, format!("qp_pair = 5\n{}", fs::read_to_string(&tap.config).unwrap())).unwrap();
    Subsystem::open(&tap.config, "1.0").perform("<close-session/>");
    tap.appliance.signal(Signal::SIGSTOP);
    waitpid(tap.appliance.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    assert_fails(&mut netconf(rocetap(), &tap.config), "has not answered");
}

#[test]
fn only_the_group_may_open_the_socket_and_nothing_else_is_overwritten() {
    let mut tap = Tap::start();
    let socket = tap.scratch.path("netconf.sock");
    let found = socket.metadata().unwrap();
    assert_eq!((found.mode() & 0o777, found.gid()), (0o660, getegid().as_raw()));
    assert_fails(&mut appliance::command(&[&"--config", &tap.config]), "another process serves it");
    Subsystem::open(&tap.config, "1.0").perform("<close-session/>");

    let mut outsider = netconf(Command::new(public_binary(&tap.scratch)), &tap.config);
    if geteuid().is_root() {
        outsider.uid(NOBODY).gid(NOBODY);
    } else {
        fs::set_permissions(&socket, Permissions::from_mode(0o060)).unwrap();
    }
    assert_fails(&mut outsider, "add it to the socket's group");

    tap.appliance.stop(Signal::SIGTERM);
    assert!(!socket.exists());
    assert_fails(&mut netconf(rocetap(), &tap.config), "cannot reach the appliance");
    fs::write(&socket, "mine").unwrap();
    assert_fails(&mut appliance::command(&[&"--config", &tap.config]), "no socket");
    assert_eq!(fs::read_to_string(&socket).unwrap(), "mine");
    let without = tap.scratch.file("without.toml", "point = [{ name = 'a', files = ['a.pcap'] }]");
    assert_fails(&mut netconf(rocetap(), &without), "set netconf_socket");
}

//! `rocetap run` as a service: what systemd and its journal learn, and what a stop or a kill leaves.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Duration;

use appliance::{Appliance, agent, command, wait_for};
use common::*;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use privileged::{Requirement, tests};
use serde_json::{Value, json};

fn main() -> ExitCode {
    privileged::main([
        tests![in_own_network: the_capabilities_that_are_advised_for_an_interface_are_enough],
        tests![anywhere:
            systemd_accepts_the_unit,
            systemd_hears_of_readiness_health_and_the_stop_but_not_of_a_bad_start,
            the_journal_has_each_line_at_its_priority,
            a_reload_that_blocks_holds_up_nothing,
            a_start_that_blocks_ends_on_sigterm,
            what_a_kill_leaves_of_a_write_is_cleared,
            a_lack_of_descriptors_is_named_wherever_it_stops_the_start,
            a_lack_of_descriptors_for_clients_is_logged_and_passes,
        ],
    ])
}

fn config(scratch: &Scratch, keys: &str) -> PathBuf {
    let point = format!("point = [{{ name = 'a', files = [{:?}] }}]", capture("write-loss.pcap"));
    scratch.file("config.toml", format!("{keys}\n{point}"))
}

fn project_text(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// `inner`, started by the command whose words these are.
fn under(outer: &[&str], inner: &Command) -> Command {
    let mut command = Command::new(outer[0]);
    command.args(&outer[1..]).arg(inner.get_program()).args(inner.get_args());
    command
}

fn systemd_accepts_the_unit(scratch: Scratch) -> Requirement {
    let unit = project_text("dpdk-config/rocetap.service");
    assert!(unit.contains("\nType=notify\n") && unit.contains("\nWatchdogSec="));
    let unit =
        scratch.file("rocetap.service", unit.replace("/usr/bin/rocetap", env!("CARGO_BIN_EXE_rocetap")));
    let output = Command::new("systemd-analyze").args(["verify", "--man=no"]).arg(unit).output();
    let output = output.map_err(|error| format!("no systemd-analyze: {error}"))?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !complaints.contains("rocetap.service"), "{complaints}");
    Ok(())
}

fn systemd_hears_of_readiness_health_and_the_stop_but_not_of_a_bad_start(scratch: Scratch) -> Requirement {
    let socket = UnixDatagram::bind(scratch.path("notify")).unwrap();
    let next = || {
        let mut message = [0; 256];
        socket.recv(&mut message).ok().map(|len| str::from_utf8(&message[..len]).unwrap().trim().to_owned())
    };
    let service = |config: &Path| {
        let mut command = command(&[&"--config", &config]);
        command.env("NOTIFY_SOCKET", scratch.path("notify")).env("WATCHDOG_USEC", "400000");
        command
    };
    socket.set_nonblocking(true).unwrap();
    // The last fails as late as a start can: when DPDK opens its ports.
    for bad in [
        "colour = 1",
        "token_file = 'absent'\npoint = [{ name = 'a', devices = ['net_null0'] }]",
        "point = [{ name = 'a', devices = ['net_absent0'] }]",
    ] {
        assert_eq!(service(&scratch.file("bad.toml", bad)).output().unwrap().status.code(), Some(1));
        assert!(std::iter::from_fn(next).all(|message| message == "WATCHDOG=1"), "{bad}");
    }

    socket
        .set_nonblocking(false)
        .and_then(|()| socket.set_read_timeout(Some(Duration::from_secs(90))))
        .unwrap();
    let next_news = || std::iter::from_fn(next).take(1000).find(|message| message != "WATCHDOG=1");
    let mut appliance = Appliance::spawn(service(&config(&scratch, "")));
    assert_eq!(next_news().unwrap(), "READY=1");
    assert_eq!(appliance.get("/healthz").0, 200);
    (0..3).for_each(|_| assert_eq!(next().unwrap(), "WATCHDOG=1"));
    appliance.signal(Signal::SIGTERM);
    assert_eq!(next_news().unwrap(), "STOPPING=1");
    assert!(appliance.wait().0.success());
    Ok(())
}

/// With a journald of its own, in namespaces that end with the script.
fn the_journal_has_each_line_at_its_priority(scratch: Scratch) -> Requirement {
    const SCRIPT: &str = r#"
        mount -t tmpfs run /run && mount -t tmpfs log /var/log && mount -t tmpfs etc /etc/systemd || exit 77
        printf '[Journal]\nReadKMsg=no\nAudit=no\n' >/etc/systemd/journald.conf
        [ -s /etc/machine-id ] || { tr -d - </proc/sys/kernel/random/uuid >/run/id; mount --bind /run/id /etc/machine-id; }
        /lib/systemd/systemd-journald & journald=$!
        until systemd-cat true 2>/dev/null; do kill -0 $journald || exit 77; sleep 0.1; done
        # Unlike systemd itself, an older systemd-cat does not name the stream.
        logged() { systemd-cat -t rocetap sh -c 'export JOURNAL_STREAM=$(stat -Lc %d:%i /dev/stderr); exec "$@"' sh "$@"; }
        logged "$0" run --listen 127.0.0.1:0 --exit-at-end --pcap cut.pcap
        logged sh -c '"$0" analyze cut.pcap 2>redirected' "$0"
        logged "$0" run --config absent.toml
        for _ in $(seq 900); do journalctl -qt rocetap | grep -q absent.toml && break; sleep 0.1; done
        journalctl -qt rocetap -o json"#;
    let whole = fs::read(capture("write.pcap")).unwrap();
    scratch.file("cut.pcap", &whole[..whole.len() / 2 + 1]);
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]);
    unshare.args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    let script = format!("ip link set lo up; {SCRIPT}");
    let output = unshare
        .args(["sh", "-c", &script, env!("CARGO_BIN_EXE_rocetap")])
        .current_dir(scratch.path(""))
        .output()
        .unwrap();
    if output.status.code() == Some(77) || output.stderr.starts_with(b"unshare:") {
        return Err(format!("no journald of its own: {}", String::from_utf8_lossy(&output.stderr)));
    }
    let entries: Vec<Value> =
        stdout(output).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (text, priority) in
        [(" INFO listening on", "6"), (" WARN capture: ", "4"), ("rocetap: absent.toml", "3")]
    {
        let entry = entries.iter().find(|it| it["MESSAGE"].as_str().is_some_and(|it| it.starts_with(text)));
        assert_eq!(entry.map(|it| &it["PRIORITY"]), Some(&json!(priority)), "{text}: {entries:?}");
    }
    assert!(fs::read_to_string(scratch.path("redirected")).unwrap().starts_with(" WARN"));
    Ok(())
}

fn make_pipe(path: &Path) {
    let _ = fs::remove_file(path);
    nix::unistd::mkfifo(path, Mode::S_IRWXU).unwrap();
}

/// Returns once the pipe is being read, which then blocks for as long as the result is held.
fn await_reader(pipe: &Path) -> File {
    wait_for(|| {
        File::options().write(true).custom_flags(libc::O_NONBLOCK).open(pipe).map_err(|it| it.to_string())
    })
}

fn a_reload_that_blocks_holds_up_nothing(_: Scratch) -> Requirement {
    for blocked in ["config.toml", "token", "read-token", "names"] {
        let scratch = Scratch::new();
        let write_files = |token: &str| {
            scratch.file("token", token);
            scratch.file("read-token", "reader");
            scratch.file("names", "address,host\n10.0.0.1,a\n");
            config(&scratch, "token_file = 'token'\nread_token_file = 'read-token'\nnames_file = 'names'")
        };
        let mut appliance = Appliance::start(&[&"--config", &write_files("first")]);
        let change = |token| appliance.put_mode(token, &json!({ "mode": "routine" })).0;
        make_pipe(&scratch.path(blocked));
        appliance.signal(Signal::SIGHUP);
        let _held = await_reader(&scratch.path(blocked));
        assert_eq!(change("first"), 200, "{blocked}");
        if blocked == "token" {
            appliance.wait_for_log("WARN a reload is still waiting");
        }

        fs::remove_file(scratch.path(blocked)).unwrap();
        write_files("second");
        appliance.signal(Signal::SIGHUP);
        appliance.wait_for_log("the certificate and the names are read again");
        assert_eq!(change("second"), 200, "{blocked}");
        appliance.stop(Signal::SIGTERM);
    }
    Ok(())
}

fn a_start_that_blocks_ends_on_sigterm(scratch: Scratch) -> Requirement {
    make_pipe(&scratch.path("token"));
    let mut child = command(&[&"--config", &config(&scratch, "token_file = 'token'")]).spawn().unwrap();
    let _held = await_reader(&scratch.path("token"));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    wait_for(|| child.try_wait().unwrap().ok_or_else(|| "it still runs".to_owned()));
    Ok(())
}

fn what_a_kill_leaves_of_a_write_is_cleared(scratch: Scratch) -> Requirement {
    const KILL_AT_RENAME: [&str; 6] =
        ["strace", "-f", "-o/dev/null", "-etrace=/^rename", "-einject=/^rename:signal=KILL", "--"];
    let probe = Command::new("strace").args(["-o/dev/null", "true"]).status();
    probe.ok().filter(|status| status.success()).ok_or("strace cannot run")?;
    fs::create_dir(scratch.path("state")).unwrap();
    scratch.file("token", "sesame");
    scratch.file("state/.tmpAbc123", "another program's");
    // So many outdated lines that the next finding has the file rewritten.
    scratch.file("state/findings", project_text("tests/history/findings-format-1.jsonl").repeat(400));
    let hidden = || {
        let names = fs::read_dir(scratch.path("state")).unwrap().map(|entry| entry.unwrap().file_name());
        Vec::from_iter(names.filter(|name| name.as_encoded_bytes().starts_with(b".")))
    };
    for keys in ["state_file = 'state/mode.json'\ntoken_file = 'token'", "findings_file = 'state/findings'"] {
        let run = || command(&[&"--config", &config(&scratch, keys)]);
        if keys.starts_with("state_file") {
            let mut doomed = Appliance::spawn(under(&KILL_AT_RENAME, &run()));
            let change = agent().put(format!("http://{}/api/v1/mode", doomed.address));
            change.header("Authorization", "Bearer sesame").send(r#"{"mode": "maintenance"}"#).unwrap_err();
            doomed.wait();
        } else {
            under(&KILL_AT_RENAME, run().arg("--exit-at-end")).output().unwrap();
        }
        assert_eq!(hidden().len(), 2, "{keys}");
        stdout(run().arg("--exit-at-end").output().unwrap());
        assert_eq!(hidden(), [".tmpAbc123"], "{keys}");
    }
    Ok(())
}

fn the_capabilities_that_are_advised_for_an_interface_are_enough(scratch: Scratch) {
    let config = scratch.file("config.toml", "point = [{ name = 'a', interfaces = ['tap0'] }]");
    let with = |capabilities: &str, inner: &Command| {
        let mut command = under(&["setpriv", &format!("--bounding-set=-all,{capabilities}")], inner);
        command.env("STATE_DIRECTORY", scratch.path(""));
        command
    };
    let (run, mut doctor) = (command(&[&"--config", &config]), rocetap());
    doctor.args(["doctor", "--config"]).arg(&config);
    for (has, lacks) in [("+net_raw", "CAP_NET_ADMIN"), ("+net_admin", "CAP_NET_RAW")] {
        for command in [&run, &doctor] {
            let output = with(has, command).output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(output.status.code() == Some(1) && text.contains(lacks), "{text}");
        }
    }
    Appliance::spawn(with("+net_raw,+net_admin", &run)).stop(Signal::SIGTERM);
}

const NO_DESCRIPTORS: &str = "rocetap has run out of file descriptors: raise `ulimit -n`";

fn with_descriptors(limit: u32, inner: &Command) -> Command {
    under(&["prlimit", &format!("--nofile={limit}")], inner)
}

fn a_lack_of_descriptors_is_named_wherever_it_stops_the_start(scratch: Scratch) -> Requirement {
    scratch.file("token", "sesame");
    let config =
        config(&scratch, "token_file = 'token'\nhistory.file = 'history'\nfindings_file = 'findings'");
    let mut analyze = rocetap();
    analyze
        .arg("analyze")
        .args(["atomic", "write", "read", "mix", "nvme"].map(|name| capture(&format!("{name}.pcap"))));
    for command in [command(&[&"--config", &config, &"--exit-at-end"]), analyze] {
        let is_enough = |limit: &u32| {
            let output = with_descriptors(*limit, &command).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr);
            let is_named = output.status.code() == Some(1) && log.contains(NO_DESCRIPTORS);
            assert!(output.status.success() || is_named && !log.contains("permissions"), "{limit}: {log}");
            output.status.success()
        };
        assert!((4..64).find(is_enough).unwrap() > 4);
    }
    Ok(())
}

fn a_lack_of_descriptors_for_clients_is_logged_and_passes(_: Scratch) -> Requirement {
    let appliance = Appliance::spawn(with_descriptors(48, &command(&[&"--pcap", &capture("atomic.pcap")])));
    let clients: Vec<_> = (0..48).map(|_| TcpStream::connect(appliance.address).unwrap()).collect();
    appliance.wait_for_log(NO_DESCRIPTORS);
    drop(clients);
    assert_eq!(appliance.get("/healthz").0, 200);
    Ok(())
}

//! A thread of `rocetap run` that sticks ends it, and nothing harmless does.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/broken_log.rs"]
mod broken_log;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;

use std::process::ExitCode;
use std::time::Duration;
use std::{fs, thread};

use appliance::{Appliance, wait_for};
use broken_log::BrokenLog;
use common::*;
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use privileged::{Requirement, send, tests};
use serde_json::Value;

fn main() -> ExitCode {
    privileged::main([
        tests![anywhere: any_thread_that_sticks_fails_the_health_check_and_the_process],
        tests![anywhere: a_process_that_is_stopped_and_continued_is_healthy],
        tests![in_own_network: with_a_broken_log_records_resume_after_a_failed_write],
    ])
}

/// Every thread but the simulator's runs. The worker of a ring with no sender has nothing to do.
fn start_with_writers(scratch: &Scratch) -> Appliance {
    let config = "qp_pairs = 1024\nrecords.directory = 'records'\nfindings_file = 'findings'
        point = [{ name = 'a', devices = ['net_ring0'] }]";
    Appliance::start(&[&"--config", &scratch.file("config.toml", config)])
}

fn halt_and_see_it_fail(mut appliance: Appliance, thread: &str, name: &str) -> Requirement {
    assert_eq!(appliance.get("/healthz").0, 200);
    let id = appliance.thread(thread);
    // A writer is allowed minutes for a step that may wait for the disk, so it is halted between two.
    // The simulator starts last, and may not be watched yet.
    let waits = || match std::fs::read_to_string(format!("/proc/{id}/status")).unwrap() {
        status if ["history", "feed"].contains(&thread) && !status.contains("(sleeping)") => Err(status),
        _ => Ok(()),
    };
    wait_for(waits);
    ptrace::attach(id).map_err(|error| format!("cannot halt a thread with ptrace: {error}"))?;
    // A traced thread is collected by its tracer, or its process never ends. The main thread is `wait`'s.
    let is_main = id == appliance.pid();
    let collector =
        thread::spawn(move || while waitpid(id, Some(WaitPidFlag::__WALL)).is_ok() && !is_main {});
    let complaint = format!("{name} has failed: it has been stuck");
    // A server that is halted answers nothing. The others tell of it until the process ends.
    if thread != "http" {
        wait_for(|| match appliance.try_get("/healthz") {
            Some((503, body)) if body.contains(&complaint) => Ok(()),
            None => Ok(()),
            Some((200, _)) if appliance.log().contains(&complaint) => {
                assert_ne!(appliance.try_get("/healthz").map(|(status, _)| status), Some(200), "{name}");
                Ok(())
            }
            other => Err(format!("{name}: {other:?}")),
        });
    }
    assert_eq!(appliance.wait().0.code(), Some(1), "{name}");
    assert!(appliance.log().contains(&complaint), "{}", appliance.log());
    collector.join().unwrap();
    Ok(())
}

fn any_thread_that_sticks_fails_the_health_check_and_the_process(_: Scratch) -> Requirement {
    let threads = [
        ("worker-0", "worker 0"),
        ("stats", "the statistics thread"),
        ("records", "the records writer"),
        ("history", "the history writer"),
        ("http", "the HTTP server"),
        ("rocetap", "the supervisor"),
        ("feed", "the simulator"),
    ];
    let cases = threads.map(|(thread, name)| {
        thread::spawn(move || {
            let scratch = Scratch::new();
            let appliance =
                if thread == "feed" { Appliance::start(&[&"--demo"]) } else { start_with_writers(&scratch) };
            halt_and_see_it_fail(appliance, thread, name)
        })
    });
    cases.map(thread::JoinHandle::join).into_iter().try_for_each(Result::unwrap)
}

fn a_process_that_is_stopped_and_continued_is_healthy(scratch: Scratch) -> Requirement {
    let mut appliance = start_with_writers(&scratch);
    appliance.signal(Signal::SIGSTOP);
    thread::sleep(Duration::from_secs(12));
    appliance.signal(Signal::SIGCONT);
    // The watchdog sleeps after each look.
    let status = format!("/proc/{}/status", appliance.thread("watchdog"));
    let sleeps = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u64>().unwrap()
    };
    let before = sleeps();
    wait_for(|| if sleeps() >= before + 4 { Ok(()) } else { Err("the watchdog has not looked".to_owned()) });
    assert_eq!(appliance.get("/healthz").0, 200);
    appliance.stop(Signal::SIGTERM);
    Ok(())
}

fn with_a_broken_log_records_resume_after_a_failed_write(_: Scratch) {
    let messages = |name: &str| {
        expected()[name]["messages"].as_object().unwrap().values().filter_map(Value::as_f64).sum::<f64>()
    };
    for log in BrokenLog::all() {
        let scratch = Scratch::new();
        let config = "qp_pairs = 1024\ndescriptors = 4096\nrecords.directory = 'records'
            monitoring = { mode = 'maintenance', watch = ['0.0.0.0/0'] }
            point = [{ name = 'a', interfaces = ['tap0'] }]";
        let mut command = rocetap();
        command
            .args(["run", "--json", "--config"])
            .arg(scratch.file("config.toml", config))
            .env("STATE_DIRECTORY", scratch.path("state"))
            .stderr(log.stdio());
        let mut appliance = Appliance::spawn_without_log(command, ([127, 0, 0, 1], 9791).into());

        fs::remove_dir(scratch.path("records")).unwrap();
        scratch.file("records", "");
        send("send0", 10_000, &capture("write.pcap"));
        appliance.wait_for_metric("rocetap_dropped_records_total kind=\"messages\"", messages("write.pcap"));

        fs::remove_file(scratch.path("records")).unwrap();
        fs::create_dir(scratch.path("records")).unwrap();
        appliance.signal(Signal::SIGHUP);
        send("send0", 10_000, &capture("atomic.pcap"));
        appliance.wait_for_metric("rocetap_written_records_total kind=\"messages\"", messages("atomic.pcap"));
        assert_eq!(appliance.get("/healthz").0, 200, "{}", log.name);
        let report: Value = serde_json::from_str(&appliance.stop(Signal::SIGTERM)).unwrap();
        assert_eq!(
            report["points"][0]["totals"]["messages"]["write"],
            expected()["write.pcap"]["messages"]["write"]
        );
    }
}

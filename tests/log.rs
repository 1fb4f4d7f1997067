//! A log that cannot be written harms no command.

#[path = "common/broken_log.rs"]
mod broken_log;
mod common;

use std::fs;

use broken_log::BrokenLog;
use common::*;
use serde_json::Value;

#[test]
fn analyze_still_prints_its_report() {
    let scratch = Scratch::new();
    let whole = fs::read(capture("write.pcap")).unwrap();
    let cut = scratch.file("cut.pcap", &whole[..whole.len() / 2 + 1]);
    let with_log = report(&[&cut]);
    assert_eq!(with_log["warnings"][0]["kind"], "input");
    for log in BrokenLog::all() {
        let output = rocetap().arg("analyze").arg(&cut).arg("--json").stderr(log.stdio()).output().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&stdout(output)).unwrap(), with_log, "{}", log.name);
    }
}

#[test]
fn every_command_keeps_its_exit_status() {
    let scratch = Scratch::new();
    let commands = [
        ("simulate healthy --out simulated.pcap", 0),
        ("simulate healthy --out absent/simulated.pcap", 1),
        ("analyze absent.pcap", 1),
        ("doctor --config absent.toml", 1),
        ("run --config absent.toml", 1),
    ];
    for log in BrokenLog::all() {
        let start = |(arguments, _): (&str, _)| {
            let mut command = rocetap();
            command.args(arguments.split(' ')).current_dir(scratch.path("")).stderr(log.stdio());
            command.stdout(std::process::Stdio::null()).spawn().unwrap()
        };
        for (mut child, (arguments, status)) in commands.map(start).into_iter().zip(commands) {
            assert_eq!(child.wait().unwrap().code(), Some(status), "{arguments}: {}", log.name);
        }
    }
}

//! `rocetap run` with its buffers in hugepages.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;

use std::fs;
use std::process::ExitCode;

use appliance::{Appliance, command};
use common::*;
use nix::sys::signal::Signal;
use privileged::{Requirement, tests};

fn main() -> ExitCode {
    privileged::main([tests![anywhere: hugepages_are_used_or_asked_for]])
}

/// Raises the kernel's reserve of hugepages, and lowers it again.
struct Reserve(u32);

impl Reserve {
    const SETTING: &str = "/proc/sys/vm/nr_hugepages";

    fn add(pages: u32) -> std::io::Result<Self> {
        let before = Self(fs::read_to_string(Self::SETTING)?.trim().parse().unwrap());
        fs::write(Self::SETTING, (before.0 + pages).to_string())?;
        Ok(before)
    }
}

impl Drop for Reserve {
    fn drop(&mut self) {
        let _ = fs::write(Self::SETTING, self.0.to_string());
    }
}

fn free_hugepages() -> u32 {
    let sizes = fs::read_dir("/sys/kernel/mm/hugepages").into_iter().flatten().flatten();
    sizes
        .map(|size| {
            fs::read_to_string(size.path().join("free_hugepages")).unwrap().trim().parse::<u32>().unwrap()
        })
        .sum()
}

fn hugepages_are_used_or_asked_for(scratch: Scratch) -> Requirement {
    const NEEDED: u32 = 32;
    let config =
        format!("hugepages = true\npoint = [{{ name = 'a', files = [{:?}] }}]", capture("write.pcap"));
    let config = scratch.file("huge.toml", config);
    let assert_refused = || {
        let output = command(&[&"--config", &config, &"--exit-at-end"]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
        assert!(error.contains("vm.nr_hugepages"), "{error}");
    };
    if free_hugepages() == 0 {
        assert_refused();
        let _too_few = Reserve::add(2);
        assert_refused();
    }

    let reserve = Reserve::add(NEEDED.saturating_sub(free_hugepages()));
    let free = free_hugepages();
    if free < NEEDED {
        let cause = reserve.err().map_or("the kernel found too few".into(), |error| error.to_string());
        return Err(format!("cannot reserve hugepages: {cause}"));
    }
    // A process that is killed leaves nothing in the way of the next.
    for _ in 0..2 {
        let mut appliance = Appliance::replay(&[&"--config", &config]);
        assert!(free_hugepages() < free);
        let totals = appliance.json("/api/v1/report")["points"][0]["totals"].take();
        assert_none(&differences("totals", &expected_counts("write.pcap"), &totals));
        appliance.signal(Signal::SIGKILL);
        appliance.wait();
    }
    Ok(())
}

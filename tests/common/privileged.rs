//! The harness for tests that need something of the machine. Where that is lacking, they are reported as
//! ignored; with `CI=true`, they fail.

// Each test binary uses a part of this.
#![allow(dead_code)]

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::common::{Scratch, stdout};

const INSIDE: &str = "ROCETAP_TEST_NAMESPACE";

/// An error says what the machine lacks. A failure is a panic, as in any test.
pub type Requirement = Result<(), String>;

/// `tests![KIND: FUNCTION, ...]`, where the kind is [`anywhere`] or [`in_own_network`].
macro_rules! tests {
    ($kind:ident: $($test:ident),+ $(,)?) => {
        vec![$(privileged::$kind(stringify!($test), $test)),+]
    };
}
pub(crate) use tests;

pub fn main(tests: impl IntoIterator<Item = Vec<Trial>>) -> ExitCode {
    libtest_mimic::run(&Arguments::from_args(), tests.into_iter().flatten().collect()).exit_code()
}

fn trial(name: &str, test: impl FnOnce() -> Requirement + Send + 'static) -> Trial {
    Trial::ignorable_test(name, || match test() {
        Ok(()) => Ok(Completion::Completed),
        Err(lack) if env::var_os("CI").is_some_and(|ci| ci == "true") => {
            Err(format!("CI must run it: {lack}").into())
        }
        Err(lack) => Ok(Completion::ignored_with(lack)),
    })
}

pub fn anywhere(name: &str, test: fn(Scratch) -> Requirement) -> Trial {
    trial(name, move || test(Scratch::new()))
}

/// Runs the test in a new network namespace, where `send0` leads to `tap0` and `send1` to `tap1`.
pub fn in_own_network(name: &'static str, test: fn(Scratch)) -> Trial {
    trial(name, move || {
        if env::var_os(INSIDE).is_some() {
            make_links();
            test(Scratch::new());
            return Ok(());
        }
        let tools = unshare().args(["sh", "-c", "ip link add type veth && tcpreplay --version"]).output();
        let tools = tools.map_err(|error| format!("no unshare: {error}"))?;
        if !tools.status.success() {
            return Err(format!(
                "no veth pair to replay over: {}",
                String::from_utf8_lossy(&tools.stderr).trim()
            ));
        }
        let inner =
            unshare().arg(env::current_exe().unwrap()).args(["--exact", name]).env(INSIDE, "1").output();
        let inner = inner.unwrap();
        let text = String::from_utf8_lossy(&inner.stdout) + String::from_utf8_lossy(&inner.stderr);
        assert!(inner.status.success() && text.contains("1 passed"), "{text}");
        Ok(())
    })
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.arg("--net").args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    command
}

fn make_links() {
    ip("link set lo up");
    for pair in 0..2 {
        ip(&format!("link add name send{pair} mtu 9000 type veth peer name tap{pair} mtu 9000"));
        for end in [format!("send{pair}"), format!("tap{pair}")] {
            // With no IPv6 address, the kernel sends nothing of its own.
            let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{end}/disable_ipv6"), "1");
            ip(&format!("link set {end} up"));
        }
    }
}

pub fn ip(arguments: &str) {
    stdout(Command::new("ip").args(arguments.split(' ')).output().unwrap());
}

pub fn tcpreplay(interface: &str, packets_per_second: u32, file: &Path) -> Command {
    let mut command = Command::new("tcpreplay");
    command
        .args(["--quiet", "--timer=nano", &format!("--pps={packets_per_second}"), "--intf1", interface])
        .arg(file);
    command
}

pub fn send(interface: &str, packets_per_second: u32, file: &Path) {
    stdout(tcpreplay(interface, packets_per_second, file).output().unwrap());
}

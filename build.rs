//! Records the commit and DPDK's version, for `--version` and `rocetap_build_info`.

use std::env;
use std::path::Path;
use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output =
        Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// A tarball has no `.git`, and a repository that it was unpacked into is somebody else's.
fn checked_out_commit() -> Option<String> {
    if !Path::new(".git").exists() {
        return None;
    }
    for moves_with_head in ["HEAD", "logs/HEAD"] {
        let path = output("git", &["rev-parse", "--git-path", moves_with_head])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    output("git", &["rev-parse", "--short=12", "HEAD"])
}

fn main() {
    println!("cargo::rerun-if-env-changed=ROCETAP_COMMIT");
    println!("cargo::rerun-if-env-changed=PKG_CONFIG_PATH");
    let commit = env::var("ROCETAP_COMMIT").ok().or_else(checked_out_commit);
    let dpdk = match env::var_os("CARGO_FEATURE_DPDK") {
        Some(_) => output("pkg-config", &["--modversion", "libdpdk"]),
        None => Some("none".into()),
    };
    println!("cargo::rustc-env=ROCETAP_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    println!("cargo::rustc-env=ROCETAP_DPDK={}", dpdk.as_deref().unwrap_or("unknown"));
}

//! Starts Debian's Alertmanager, and takes its webhooks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

/// Debian's build reads its templates from `/usr/share`. An unpacked one is shown its own there, in a mount namespace.
pub fn command() -> Command {
    const PROGRAM: &str = "prometheus-alertmanager";
    if Path::new("/usr/share/prometheus/alertmanager/default.tmpl").exists() {
        return Command::new(PROGRAM);
    }
    let script = r#"program=$(command -v "$0") || { echo "$0 is not on PATH" >&2; exit 1; }
        mount --bind "${program%/*}/../share" /usr/share && exec "$program" "$@""#;
    let mut command = Command::new("unshare");
    command.arg("--mount").args((!nix::unistd::geteuid().is_root()).then_some("--map-root-user"));
    command.args(["sh", "-c", script, PROGRAM]);
    command
}

pub fn receive(mut stream: TcpStream) -> Option<Value> {
    let mut reader = BufReader::new(&stream);
    let headers = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let length = headers.filter_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok()).last()?;
    let body = serde_json::from_reader(reader.take(length)).ok()?;
    stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").ok()?;
    Some(body)
}

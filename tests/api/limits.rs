//! Slow, stuck and greedy clients cost others little.

#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rig::{Rig, hosts, wait_for, write};

fn connect(rig: &Rig, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(rig.server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// All that the server says before it closes the connection.
fn answer(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

fn all_to_all(hosts_a_side: u16) -> Rig {
    let mut rig = Rig::new();
    for src in 0..hosts_a_side {
        (0..hosts_a_side).for_each(|dst| rig.send(0, write(hosts(src, 1000 + dst))));
    }
    rig.merge();
    rig
}

fn dropped_connections(rig: &Rig) -> f64 {
    rig.scrape().select("rocetap_http_dropped_connections_total", "")[0]
}

#[test]
fn scrapers_that_never_read_stall_neither_merging_nor_other_scrapes() {
    // A full scrape is several megabytes, more than a socket buffers.
    let mut rig = all_to_all(40);
    let stuck: Vec<_> =
        (0..3).map(|_| connect(&rig, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")).collect();
    for stream in &stuck {
        stream.peek(&mut [0]).unwrap();
    }
    rig.send(0, write(hosts(1, 2)));
    rig.merge();
    assert_eq!(rig.get("/healthz").0, 200);
    let scrape = rig.scrape();
    assert_eq!(scrape.select("rocetap_messages_total", r#"op="write""#), [1601.0]);
    assert!(scrape.text.len() > 4_000_000);
}

#[test]
fn at_the_connection_limit_the_oldest_make_room() {
    let rig = Rig::new();
    let mut idle: Vec<_> = (0..300).map(|_| connect(&rig, "")).collect();
    assert_eq!(rig.get("/healthz").0, 200);
    assert!(dropped_connections(&rig) >= 300.0 - 128.0);
    assert_eq!(answer(idle.swap_remove(0)), "");
}

#[test]
fn a_request_that_never_ends_is_cut_off() {
    let rig = Rig::new();
    assert_eq!(answer(connect(&rig, "GET /healthz HTTP/1.1\r\nHost:")), "");
    wait_for("the cut to be counted", || (dropped_connections(&rig) == 1.0).then_some(()));
}

#[test]
fn an_oversized_or_garbled_request_is_refused() {
    let rig = Rig::new();
    let oversized = format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(100_000));
    assert!(answer(connect(&rig, &oversized)).starts_with("HTTP/1.1 431"));
    assert!(answer(connect(&rig, "\x16\x03\x01 hello\r\n\r\n")).starts_with("HTTP/1.1 400"));
}

#[test]
fn a_sort_that_would_hold_up_other_queries_asks_for_a_filter() {
    let rig = all_to_all(130);
    let (status, text) = rig.get("/api/v1/pairs?sort=fct");
    assert!(status == 400 && text.contains("filter by host"), "{status} {text}");
    assert_eq!(rig.json("/api/v1/pairs?sort=fct&src=10.0.0.1")["total"], 130);
    assert_eq!(rig.json("/api/v1/pairs?sort=fnr")["total"], 130 * 130);
}

//! Who may read, as curl, Prometheus and Chromium find it; and compressed scrapes.

#[path = "../common/browser.rs"]
mod browser;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;
#[path = "../common/tls.rs"]
mod tls;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::{fs, thread};

use browser::Browser;
use common::Scratch;
use rig::prometheus::Prometheus;
use rig::{Rig, hosts, project_text, wait_for, write};
use rocetap_control::Configured;
use rocetap_export::{Access, AccessSettings, TlsFiles};
use serde_json::Value;
use tls::curl;

const READ: &str = "Authorization: Bearer reader";
const CHANGE: &str = "Authorization: Bearer changer";

fn allow(rig: &Rig, settings: &AccessSettings) {
    rig.gate.replace(Access::load(settings, None).unwrap());
}

/// With both tokens and TLS. Returns its address, and its authority's certificate.
fn secure(rig: &Rig, scratch: &Scratch) -> (String, PathBuf) {
    let token_file = Some(scratch.file("token", "changer\n"));
    rig.control.reload(Configured { token_file, ..Configured::default() }).unwrap();
    let (files, ca) = tls::issue(scratch, "ca");
    let read_token_file = Some(scratch.file("read-token", "reader\n"));
    allow(rig, &AccessSettings { read_token_file, tls: Some(files), ..AccessSettings::default() });
    (format!("https://{}", rig.server.address()), ca)
}

#[test]
fn every_route_with_measurements_needs_a_token_and_the_read_token_changes_nothing() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let (url, ca) = secure(&rig, &scratch);
    let status = |method: &str, path: &str, header: &str| {
        let body = if method == "PUT" { r#"{"mode": "maintenance"}"# } else { "" };
        curl(&format!("{url}{path}"), &[&"--cacert", &ca, &"-X", &method, &"-H", &header, &"-d", &body]).0
    };
    let statuses = |method, path| {
        ["Accept: */*", "Authorization: Bearer reade", READ, CHANGE]
            .map(|header| status(method, path, header))
    };
    let spec: Value = serde_norway::from_str(&project_text("docs/openapi.yaml")).unwrap();
    for (path, methods) in spec["paths"].as_object().unwrap().iter().filter(|(_, it)| it["get"].is_object()) {
        let is_open = ["/", "/healthz"].contains(&&**path);
        assert_eq!(statuses("GET", path), if is_open { [200; 4] } else { [401, 403, 200, 200] }, "{path}");
        assert_eq!(methods["get"]["responses"]["401"].is_null(), is_open, "{path}");
    }
    for path in ["/page/view", "/page/pulse", "/page/pair", "/nowhere"] {
        assert_eq!(statuses("GET", path)[..2], [401, 403], "{path}");
    }
    assert_eq!(statuses("POST", "/api/v1/capture?host=::1"), [401, 403, 403, 409]);
    assert_eq!(statuses("PUT", "/api/v1/mode"), [401, 403, 403, 200]);
    assert_eq!(
        curl(&format!("{url}/metrics"), &[&"--cacert", &ca, &"-H", &READ, &"-H", &"Host: proxy.example"]).0,
        200
    );
}

#[test]
fn the_shipped_token_file_is_no_credential() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    assert_eq!(project_text("monitoring/rocetap-read-token"), "");
    let settings = |file| AccessSettings { read_token_file: Some(file), ..AccessSettings::default() };
    assert!(Access::load(&settings(rig::project_file("monitoring/rocetap-read-token")), None).is_err());
    allow(&rig, &settings(scratch.file("read-token", "reader")));
    assert_eq!(curl(&rig.url("/metrics"), &[&"-H", &"Authorization: Bearer "]).0, 401);
}

#[test]
fn the_certificate_that_the_deployment_guide_makes_serves_curl_and_prometheus() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let guide = project_text("docs/deployment.md");
    let recipe = guide.split_once("\ncd /etc/rocetap\n").unwrap().1.split_once("\nchgrp ").unwrap().0;
    common::stdout(Command::new("sh").args(["-ec", recipe]).current_dir(scratch.path("")).output().unwrap());
    let [cert_file, key_file] = ["cert.pem", "key.pem"].map(|name| scratch.path(name));
    let (token, tls) =
        (scratch.file("read-token", "reader"), TlsFiles { cert_file: cert_file.clone(), key_file });
    allow(
        &rig,
        &AccessSettings { read_token_file: Some(token.clone()), tls: Some(tls), ..Default::default() },
    );
    let address = rig.server.address().to_string();
    assert_eq!(curl(&format!("https://{address}/metrics"), &[&"--cacert", &cert_file, &"-H", &READ]).0, 200);
    Prometheus::start_secured(&address, &token, &cert_file).expect("up", 1.0, 0.0);
}

#[test]
fn on_loopback_with_no_read_token_only_its_own_names_are_answered() {
    let rig = Rig::new();
    let ask = |path: &str, host: &str| curl(&rig.url(path), &[&"-H", &format!("Host:{host}")]);
    for host in ["localhost", "LocalHost.:8080", "127.0.0.1:9791", "127.1.2.3", "[::1]", "[::1]:9791", ""] {
        assert_eq!(ask("/metrics", host).0, 200, "{host}");
    }
    for host in
        ["tap.example", "localhost.example:9791", "127.0.0.1.example", "192.0.2.1", "a@localhost", "é", ":1"]
    {
        for path in ["/", "/metrics", "/api/v1/report", "/page/view"] {
            assert_eq!(ask(path, host).0, 403, "{host} {path}");
        }
    }
    assert_eq!(curl(&rig.url("/"), &[&"--request-target", &"http://tap.example/metrics"]).0, 403);
    let refusal: Value = serde_json::from_str(&ask("/", "Tap.Example:443").1).unwrap();
    assert!(refusal["error"].as_str().unwrap().contains(r#"allowed_hosts = ["tap.example"]"#), "{refusal}");

    let allowed_hosts = ["TAP.example", "2001:db8::1"].map(|name| name.parse().unwrap()).into();
    allow(&rig, &AccessSettings { allowed_hosts, ..AccessSettings::default() });
    let statuses =
        ["tap.example:443", "[2001:DB8::1]:80", "a.tap.example"].map(|host| ask("/metrics", host).0);
    assert_eq!(statuses, [200, 200, 403]);
}

#[test]
fn tls_1_2_and_1_3_are_spoken_and_other_clients_are_told_or_cut_off() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let (url, ca) = secure(&rig, &scratch);
    let health = format!("{url}/healthz");
    for version in ["1.2", "1.3"] {
        assert_eq!(
            curl(&health, &[&"--cacert", &ca, &format!("--tlsv{version}"), &"--tls-max", &version]).0,
            200
        );
    }
    let (status, text) = curl(&rig.url("/metrics"), &[&"-H", &READ]);
    assert!(status == 400 && text.contains("use https://"), "{status} {text}");

    let mut stalled = TcpStream::connect(rig.server.address()).unwrap();
    stalled.write_all(b"\x16\x03").unwrap();
    assert_eq!(curl(&health, &[&"--cacert", &ca]).0, 200);
    assert_eq!(stalled.read(&mut [0]).unwrap(), 0);
    wait_for("the cut to be counted", || {
        let (_, scrape) = curl(&format!("{url}/metrics"), &[&"--cacert", &ca, &"-H", &READ]);
        scrape.contains("\nrocetap_http_dropped_connections_total 1\n").then_some(())
    });
}

fn busy_rig() -> Rig {
    let mut rig = Rig::new();
    (0..200).for_each(|pair| rig.send(0, write(hosts(pair / 10, 100 + pair % 10))));
    rig.merge();
    rig
}

#[test]
fn a_scrape_is_compressed_for_those_who_ask() {
    let (rig, scratch) = (busy_rig(), Scratch::new());
    let plain = rig.scrape().text;
    let size = |codings: &str| {
        curl(
            &rig.url("/metrics"),
            &[&"-H", &format!("Accept-Encoding: {codings}"), &"-o", &scratch.path("body")],
        );
        fs::read(scratch.path("body")).unwrap().len()
    };
    for codings in ["gzip", "br, GZIP;q=0.5"] {
        assert!(size(codings) < plain.len() / 15, "{codings}: {} of {}", size(codings), plain.len());
    }
    for codings in ["identity", "gzip; q=0", "br"] {
        assert!(size(codings) > plain.len() / 2, "{codings}");
    }
    let series =
        |text: &str| Vec::from_iter(text.lines().map(|line| line.rsplit_once(' ').unwrap().0.to_owned()));
    assert_eq!(series(&curl(&rig.url("/metrics"), &[&"--compressed"]).1), series(&plain));
}

#[test]
fn prometheus_scrapes_with_the_shipped_config_through_tls_a_token_and_gzip() {
    let (rig, scratch) = (busy_rig(), Scratch::new());
    let plain_len = rig.scrape().text.len();
    let (_, ca) = secure(&rig, &scratch);
    // A relay, to count what crosses.
    let (relay, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), rig.server.address());
    let (target, (sender, sizes)) = (relay.local_addr().unwrap().to_string(), std::sync::mpsc::channel());
    thread::spawn(move || {
        for client in relay.incoming().flatten() {
            let Ok(server) = TcpStream::connect(address) else { return };
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            let mut answer = BufReader::new(&server);
            let mut size = 0;
            while let Ok(piece @ [_, ..]) = answer.fill_buf() {
                let (len, _) = (piece.len(), (&client).write_all(piece));
                size += len;
                answer.consume(len);
            }
            let _ = sender.send(size);
        }
    });
    let prometheus = Prometheus::start_secured(&target, &scratch.path("read-token"), &ca);
    prometheus.expect("sum(rocetap_messages_total)", 200.0, 0.0);
    prometheus.await_scrape();
    let most = sizes.try_iter().max().unwrap();
    assert!(most < plain_len / 10, "{most} of {plain_len}");
}

#[test]
fn the_page_asks_for_the_read_token_and_then_works_whole() {
    let (mut rig, scratch) = (Rig::new(), Scratch::new());
    rig.replay(0, &common::frames("write-loss.pcap"));
    rig.finish(0);
    rig.settle();
    let (url, _) = secure(&rig, &scratch);
    let browser = Browser::open(&format!("{url}/#since=start"));
    // Refusals reach the console, so `Browser::expect` would stop at them.
    let await_text = |selector: &str, text: &str| {
        wait_for(text, || browser.texts(selector).first()?.contains(text).then_some(()));
    };
    let sign_in = |token: &str| {
        browser.focus("#sign-in [type=password]");
        browser.press(&format!("{token}{}", browser::ENTER));
    };
    await_text("#sign-in", "read_token_file");
    await_text("#trouble", "needs its read token");
    sign_in("wr\u{20ac}ng");
    await_text("#sign-in", "That token is wrong");
    assert_eq!(browser.texts("#pairs"), [""]);
    sign_in("reader");
    await_text("#findings", "Packet loss");
    for entry in browser.console().as_array().unwrap() {
        assert_eq!(entry["source"], "network", "{entry}");
    }

    browser.visit("about:blank");
    browser.console();
    browser.visit(&format!("{url}/#since=start"));
    browser.expect("#findings", "Packet loss");
    assert!(browser.texts("#sign-in").is_empty());
    browser.save_downloads_in(&scratch.path("downloads"));
    browser.click("#findings a[download]");
    let bundle = wait_for("the bundle", || {
        fs::read(scratch.path("downloads/rocetap-bundle.zip")).ok().filter(|it| !it.is_empty())
    });
    assert!(common::unzip(bundle).contains_key("report.json"));

    browser.enter("#watch [name=token]", "changer");
    browser.enter("#watch [name=host]", "192.0.2.1");
    browser.expect("#mode .watched", "192.0.2.1");
    browser.assert_quiet();
}

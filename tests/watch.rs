//! `rocetap watch`, against running appliances on loopback.

#[path = "common/appliance.rs"]
mod appliance;
mod common;
#[path = "common/tls.rs"]
mod tls;

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::Command;

use appliance::{Appliance, wait_for};
use common::*;
use nix::sys::signal::Signal;
use rocetap_control::Time;
use serde_json::{Value, json};

fn config(scratch: &Scratch, token: &str, more: &str) -> PathBuf {
    scratch.file("token", token);
    let point = format!("point = [{{ name = 'a', files = [{:?}] }}]", capture("atomic.pcap"));
    scratch.file(
        "config.toml",
        format!("token_file = 'token'\nstate_file = 'mode.json'\nqp_pairs = 1024\n{point}\n{more}\n"),
    )
}

fn start(scratch: &Scratch, token: &str, more: &str) -> Appliance {
    Appliance::start(&[&"--config", &config(scratch, token, more)])
}

/// The exit status, and all that it printed. It runs in `scratch`.
fn watch(scratch: &Scratch, arguments: &str) -> (i32, String) {
    let output =
        rocetap().arg("watch").args(arguments.split(' ')).current_dir(scratch.path("")).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn mode(appliance: &Appliance) -> Value {
    appliance.json("/api/v1/mode")
}

#[test]
fn one_order_reaches_each_appliance_and_says_which_took_it() {
    let files = [(); 3].map(|()| Scratch::new());
    let busy = start(&files[0], "shared", "monitoring = { mode = 'maintenance', watch = ['10.9.0.0/16'] }");
    let (own_token, refusing) = (start(&files[1], "own", ""), start(&files[2], "other", ""));
    let down = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let list = format!(
        "\u{feff}# taps\r\n{down}\r\n\r\nhttp://{}/  {}  # its own\r\n{}",
        own_token.address,
        files[1].path("token").display(),
        refusing.address
    );
    files[0].file("taps", list);

    let before = Time::now().0;
    let (status, printed) = watch(
        &files[0],
        &format!("10.0.0.7 fd00::/64 --for 1h --on {} --appliances taps --token-file token", busy.address),
    );
    let ends = [&busy, &own_token]
        .map(|it| rows(&mode(it)["watch"]).last().unwrap()["expires_ns"].as_u64().unwrap());
    assert!(
        ends.iter().all(|end| (before..Time::now().0 + 1_000_000_000).contains(&(end - 3_600_000_000_000)))
    );
    let expected = [
        (busy.address, format!("watching until {}", Time(ends[0]))),
        (down, "FAILED: cannot connect".into()),
        (own_token.address, format!("watching until {}", Time(ends[1]))),
        (refusing.address, "FAILED: wrong token".into()),
    ];
    for (line, (address, outcome)) in printed.lines().zip(expected) {
        assert!(line.contains(&address.to_string()) && line.contains(&outcome), "{printed}");
    }
    assert!(status == 1 && printed.contains("2 of 4 appliances did not"), "{printed}");
    let added = ["10.0.0.7/32", "fd00::/64"].map(|host| json!({"host": host, "expires_ns": ends[0]}));
    assert_eq!(mode(&busy)["watch"], json!([{"host": "10.9.0.0/16"}, added[0], added[1]]));
    assert_eq!([&mode(&own_token)["mode"], &mode(&refusing)["mode"]], ["maintenance", "routine"]);
    own_token.wait_for_log("changed by the HTTP API from 127.0.0.1: maintenance mode until");

    let on_busy =
        |hosts: &str| watch(&files[0], &format!("{hosts} --on {} --token-file token", busy.address));
    assert!(
        matches!(on_busy("10.9.0.0/16 --for 1s"), (0, printed) if printed.ends_with("until further notice\n"))
    );
    assert!(matches!(on_busy("10.0.0.8 gpu-typo"), (1, printed) if printed.contains("gpu-typo")));
    for usage in ["10.0.0.256", "10.0.0.8 --for 60", "10.0.0.8 --on ftp://localhost"] {
        assert_eq!(on_busy(usage).0, 2, "{usage}");
    }
    assert_eq!(rows(&mode(&busy)["watch"]).len(), 3);
}

#[test]
fn a_list_is_read_with_any_line_ending_and_its_mistakes_have_a_line() {
    let scratch = Scratch::new();
    let appliance = start(&scratch, "t", "");
    let (address, order) = (appliance.address, "10.0.0.7 --token-file token --appliances list");
    for end in ["\n", "\r\n", "\r"] {
        scratch.file("list", format!("# taps{end}{address}{end}"));
        assert_eq!(watch(&scratch, order).0, 0, "{end:?}");
        scratch.file("list", format!("# taps{end}{address} {address}{end}"));
        assert!(
            matches!(watch(&scratch, order), (1, printed) if printed.contains("list: line 2: ")),
            "{end:?}"
        );
    }
}

#[test]
fn an_expired_certificate_is_logged_and_named_as_the_cause() {
    let (scratch, key) = (Scratch::new(), rcgen::KeyPair::generate().unwrap());
    let mut params = rcgen::CertificateParams::new(["127.0.0.1".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2020, 2, 3);
    let (files, _) = tls::issue(&scratch, "ca");
    let keys = "tls = { cert_file = 'cert.pem', key_file = 'key.pem' }";
    let running = start(&scratch, "t", keys);
    assert!(!running.log().contains("expire"));
    fs::write(files.cert_file, params.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(files.key_file, key.serialize_pem()).unwrap();
    for appliance in [running, start(&scratch, "t", keys)] {
        appliance.wait_for_log("WARN the certificate expired at 2020-02-03T00:00:00Z");
        let order = format!("10.0.0.7 --token-file token --ca-file cert.pem --on {}", appliance.address);
        wait_for(|| {
            Some(watch(&scratch, &order).1).filter(|it| it.contains("renew it")).ok_or("no remedy".into())
        });
    }
}

#[test]
fn orders_at_the_same_time_lose_no_entry() {
    let scratch = Scratch::new();
    let appliance = start(&scratch, "t", "");
    let order = |n| watch(&scratch, &format!("10.0.0.{n} --on {} --token-file token", appliance.address));
    std::thread::scope(|scope| (1..=12).for_each(|n| _ = scope.spawn(move || assert_eq!(order(n).0, 0))));
    assert_eq!(rows(&mode(&appliance)["watch"]).len(), 12);
}

#[test]
fn a_watch_outlasts_a_restart_and_then_leaves_what_release_5f972e2_stored() {
    let scratch = Scratch::new();
    let remembered =
        json!({"mode": "routine", "watch": [{"host": "10.9.0.0/16"}], "other_traffic": "ignore"});
    let released = json!({"format": 1, "setting": remembered, "configured": {"mode": "routine", "watch": [], "other_traffic": "keep"}});
    let state = scratch.file("mode.json", released.to_string());
    let mut appliance = start(&scratch, "t", "");
    let (status, printed) =
        watch(&scratch, &format!("10.0.0.7 --for 15s --on {} --token-file token", appliance.address));
    assert!(status == 0 && printed.contains("measuring no other traffic"), "{printed}");
    let during = mode(&appliance);
    appliance.stop(Signal::SIGTERM);

    let appliance = start(&scratch, "t", "");
    assert_eq!((&during["mode"], mode(&appliance)), (&json!("maintenance"), during.clone()));
    appliance.wait_for_log("changed by expiry: routine mode; removed watch 10.0.0.7");
    assert!(Time::now().0 >= during["watch"][1]["expires_ns"].as_u64().unwrap());
    appliance.wait_for_metric("rocetap_maintenance_mode", 0.0);
    assert_eq!(mode(&appliance), remembered);
    assert_eq!(serde_json::from_slice::<Value>(&fs::read(state).unwrap()).unwrap(), released);
}

#[test]
fn the_token_goes_only_to_a_certificate_that_is_trusted() {
    const TLS: &str =
        "tls = { cert_file = 'cert.pem', key_file = 'key.pem' }\nread_token_file = 'read-token'";
    let (issued, self_signed) = (Scratch::new(), Scratch::new());
    tls::issue(&issued, "stranger");
    tls::issue(&issued, "ca");
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=tap \
                   -addext subjectAltName=DNS:localhost";
    stdout(
        Command::new("openssl")
            .args(request.split_whitespace())
            .current_dir(self_signed.path(""))
            .output()
            .unwrap(),
    );
    fs::copy(issued.path("ca.pem"), self_signed.path("ca.pem")).unwrap();
    for (scratch, refused, taken) in [
        (
            &issued,
            ["https://localhost:PORT", "localhost:PORT --ca-file stranger.pem"],
            "127.0.0.1:PORT --ca-file ca.pem",
        ),
        (
            &self_signed,
            ["127.0.0.1:PORT --ca-file cert.pem", "localhost:PORT --ca-file ca.pem"],
            "localhost:PORT --ca-file cert.pem",
        ),
    ] {
        scratch.file("read-token", "r");
        let appliance = start(scratch, "t", TLS);
        let port = appliance.address.port().to_string();
        let order = |place: &str| {
            watch(scratch, &format!("10.0.0.7 --token-file token --on {}", place.replace("PORT", &port)))
        };
        for place in refused {
            let (status, printed) = order(place);
            assert!(status == 1 && printed.contains("--ca-file"), "{place}: {printed}");
        }
        assert!(matches!(order("http://localhost:PORT"), (1, printed) if printed.contains("use https://")));
        assert!(!appliance.log().contains("changed by"));
        assert_eq!(
            order(taken),
            (
                0,
                format!(
                    "{}  watching until further notice\n",
                    taken.split(' ').next().unwrap().replace("PORT", &port)
                )
            )
        );

        config(scratch, "t", &format!("{TLS}\nlisten = '0.0.0.0:{port}'"));
        assert_eq!(
            watch(scratch, "10.0.0.8 --config config.toml").0,
            0,
            "the config alone is enough on its own host"
        );
        appliance.wait_for_log("added watch 10.0.0.8");
    }
}

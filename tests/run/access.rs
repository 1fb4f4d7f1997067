//! `rocetap run` takes its address, tokens and certificate from the config or from flags, and reads them again.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;
#[path = "../common/tls.rs"]
mod tls;

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode};

use appliance::{Appliance, command, wait_for};
use common::*;
use nix::sys::signal::Signal;
use privileged::{Requirement, tests};
use tls::curl;

const TLS: &str = "tls = { cert_file = 'cert.pem', key_file = 'key.pem' }";

fn main() -> ExitCode {
    privileged::main([
        tests![anywhere: a_renewed_certificate_is_taken_up_and_a_broken_one_is_not, sighup_applies_access_whole_or_not_at_all],
        tests![anywhere: flags_need_no_config_and_outlast_sighup, unusable_files_stop_the_start_and_fail_the_doctor],
        tests![in_own_network: localhost_is_an_address, an_open_config_still_starts_and_is_warned_of],
    ])
}

fn config(scratch: &Scratch, keys: &str) -> std::path::PathBuf {
    scratch.file(
        "config.toml",
        format!("{keys}\npoint = [{{ name = 'a', files = [{:?}] }}]", capture("atomic.pcap")),
    )
}

fn status(appliance: &Appliance, ca: &Path, token: &str) -> u16 {
    let url = format!("https://localhost:{}/metrics", appliance.address.port());
    curl(&url, &[&"--cacert", &ca, &"--oauth2-bearer", &token]).0
}

fn a_renewed_certificate_is_taken_up_and_a_broken_one_is_not(scratch: Scratch) -> Requirement {
    let (_, old) = tls::issue(&scratch, "old");
    let old_key = fs::read(scratch.path("key.pem")).unwrap();
    let appliance = Appliance::start(&[&"--config", &config(&scratch, TLS)]);
    appliance.wait_for_log("listening on https://");
    assert_eq!(status(&appliance, &old, "none"), 200);
    let (_, new) = tls::issue(&scratch, "new");
    appliance.wait_for_log("the certificate is read again");
    assert_eq!([&old, &new].map(|ca| status(&appliance, ca, "none")), [0, 200]);
    scratch.file("key.pem", old_key);
    appliance.wait_for_log("WARN the old certificate stays");
    assert_eq!(status(&appliance, &new, "none"), 200);
    Ok(())
}

fn sighup_applies_access_whole_or_not_at_all(scratch: Scratch) -> Requirement {
    let appliance = Appliance::start(&[&"--config", &config(&scratch, "allowed_hosts = ['tap.example']")]);
    assert_eq!(curl(&format!("http://{}/metrics", appliance.address), &[&"-H", &"Host: tap.example"]).0, 200);
    scratch.file("read-token", "first");
    config(&scratch, &format!("{TLS}\nread_token_file = 'read-token'\nmonitoring.mode = 'maintenance'"));
    appliance.signal(Signal::SIGHUP);
    appliance.wait_for_log("nothing is changed");
    assert_eq!(appliance.json("/api/v1/mode")["mode"], "routine");

    let (_, ca) = tls::issue(&scratch, "ca");
    appliance.signal(Signal::SIGHUP);
    appliance.wait_for_log("are read again");
    assert_eq!(["first", "second"].map(|token| status(&appliance, &ca, token)), [200, 403]);
    assert!(!appliance.log().contains("take a restart"), "{}", appliance.log());
    Ok(())
}

fn flags_need_no_config_and_outlast_sighup(scratch: Scratch) -> Requirement {
    let (files, ca) = tls::issue(&scratch, "ca");
    for (source, file) in [("--pcap", capture("atomic.pcap")), ("--config", config(&scratch, ""))] {
        let mut command =
            command(&[&source, &file, &"--read-token-file", &scratch.file("read-token", "first")]);
        command.arg("--tls-cert-file").arg(&files.cert_file).arg("--tls-key-file").arg(&files.key_file);
        let appliance = Appliance::spawn(command);
        assert_eq!(["first", "second"].map(|token| status(&appliance, &ca, token)), [200, 403]);
        scratch.file("read-token", "second");
        appliance.signal(Signal::SIGHUP);
        appliance.wait_for_log("are read again");
        assert_eq!(["first", "second"].map(|token| status(&appliance, &ca, token)), [403, 200]);
    }
    let appliance = Appliance::start(&[&"--pcap", &capture("atomic.pcap"), &"--allow-host", &"tap.example"]);
    let url = format!("http://{}/metrics", appliance.address);
    assert_eq!(
        ["Host: tap.example", "Host: other.example"].map(|host| curl(&url, &[&"-H", &host]).0),
        [200, 403]
    );
    Ok(())
}

fn unusable_files_stop_the_start_and_fail_the_doctor(scratch: Scratch) -> Requirement {
    tls::issue(&scratch, "ca");
    scratch.file("token", "sesame");
    scratch.file("empty", "");
    let tls = |cert: &str, key: &str| format!("tls = {{ cert_file = '{cert}', key_file = '{key}' }}");
    for (keys, cause) in [
        ("read_token_file = 'absent'".to_owned(), "No such file"),
        ("read_token_file = 'empty'".to_owned(), "it is empty"),
        ("read_token_file = 'token'\ntoken_file = 'token'".to_owned(), "readers could make changes"),
        (tls("cert.pem", "absent"), "No such file"),
        (tls("key.pem", "key.pem"), "no whole certificate"),
        (tls("cert.pem", "cert.pem"), "no private key"),
        (tls("ca.pem", "key.pem"), "not the key of the first certificate"),
    ] {
        let config = config(&scratch, &keys);
        let output = command(&[&"--config", &config, &"--exit-at-end"]).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(1) && error.lines().count() == 1 && error.contains(cause),
            "{error}"
        );
        let text = doctor(&config);
        assert!(text.lines().any(|line| line.starts_with("FAIL") && line.contains(cause)), "{text}");
    }
    Ok(())
}

fn doctor(config: &Path) -> String {
    String::from_utf8(rocetap().args(["doctor", "--config"]).arg(config).output().unwrap().stdout).unwrap()
}

fn run(config: &Path) -> Command {
    let mut command = rocetap();
    command.args(["run", "--config"]).arg(config);
    command
}

fn localhost_is_an_address(scratch: Scratch) {
    let mut by_flag = run(&config(&scratch, "listen = 'localhost:9792'"));
    by_flag.args(["--listen", "localhost:9791"]);
    let _both = [by_flag, run(&scratch.path("config.toml"))].map(Appliance::spawn);
    for host in ["localhost:9791", "127.0.0.1:9791", "localhost:9792"] {
        assert_eq!(curl(&format!("http://{host}/metrics"), &[]).0, 200, "{host}");
    }
}

fn an_open_config_still_starts_and_is_warned_of(scratch: Scratch) {
    const WARNING: &str = "whoever reaches 0.0.0.0:9791 can read";
    let open = config(&scratch, "listen = '0.0.0.0:9791'");
    let appliance = Appliance::spawn(run(&open));
    let status = || curl("http://127.0.0.1:9791/metrics", &[&"-H", &"Host: tap.example"]).0;
    assert_eq!(status(), 200);
    assert!(appliance.log().contains(&format!("WARN {WARNING}")), "{}", appliance.log());
    assert!(doctor(&open).contains(WARNING));

    scratch.file("read-token", "reader");
    assert!(
        !doctor(&config(&scratch, "listen = '0.0.0.0:9791'\nread_token_file = 'read-token'"))
            .contains(WARNING)
    );
    appliance.signal(Signal::SIGHUP);
    wait_for(|| if status() == 401 { Ok(()) } else { Err(appliance.log()) });
}

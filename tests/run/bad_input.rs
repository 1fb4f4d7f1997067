//! What `rocetap run` refuses: one line with the cause and the remedy, and none of DPDK's.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;

use std::process::Command;

use appliance::command;
use common::*;

#[track_caller]
fn assert_refused(mut command: Command, cause: &str) {
    let output = command.arg("--exit-at-end").output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), error.lines().count(), output.stdout.len()),
        (Some(1), 1, 0),
        "{error}"
    );
    assert!(error.contains(cause) && error.contains("; "), "{error}");
}

#[test]
fn wrong_usage_exits_with_2() {
    for args in [&[][..], &["--pcap", "a", "--interface", "b"], &["--pcap", "a", "--workers", "0"]] {
        assert_eq!(rocetap().arg("run").args(args).output().unwrap().status.code(), Some(2), "{args:?}");
    }
}

#[test]
#[cfg(not(feature = "dpdk"))]
fn a_build_without_dpdk_says_so() {
    assert_refused(command(&[&"--pcap", &capture("write.pcap")]), "no DPDK");
}

#[cfg(feature = "dpdk")]
mod with_dpdk {
    use std::fs;
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_file_that_cannot_be_replayed() {
        const LINUX_COOKED: u32 = 113;
        const INFINIBAND: u32 = 247;
        let (scratch, frames) = (Scratch::new(), frames("atomic.pcap"));
        for (file, cause) in [
            (scratch.path("absent.pcap"), "No such file"),
            (scratch.path(""), "not a regular file"),
            (scratch.file("empty", ""), "is empty"),
            (scratch.file("text", "time,source,destination,protocol\n"), "not a pcap"),
            (scratch.file("cooked", pcap(&frames, LINUX_COOKED)), "only Ethernet"),
            (
                scratch.file("native", pcap(&frames, INFINIBAND)),
                "InfiniBand, and live capture is for Ethernet",
            ),
            (
                scratch.simulate("healthy", 1, &["--mirror", "infiniband"]).0,
                "InfiniBand, and live capture is for Ethernet",
            ),
        ] {
            assert_refused(command(&[&"--pcap", &file]), cause);
        }
    }

    #[test]
    fn a_configuration_that_does_not_fit_the_machine() {
        let scratch = Scratch::new();
        let file = format!("point = [{{ name = 'a', files = [{:?}] }}]", capture("atomic.pcap"));
        let point = |ports: &str| format!("point = [{{ name = 'a', {ports} }}]");
        for (config, cause) in [
            (format!("qp_pair = 5\n{file}"), "line 1: unknown field `qp_pair`"),
            (format!("cores = [100000]\n{file}"), "core 100000"),
            (format!("token_file = 'absent'\n{file}"), "token file"),
            (format!("names_file = 'absent'\n{file}"), "absent"),
            (format!("records.directory = 'config.toml/records'\n{file}"), "cannot keep records"),
            (point("devices = ['fffe:fe:1e.7']"), "no PCI device fffe:fe:1e.7"),
            (point("devices = ['net_absent0']"), "net_absent0"),
            (point("devices = ['net_null0,colour=red']"), "net_null0"),
            (point("interfaces = ['absent0']"), "no such interface"),
        ] {
            assert_refused(command(&[&"--config", &scratch.file("config.toml", config)]), cause);
        }
        assert_refused(command(&[&"--config", &scratch.path("absent.toml")]), "No such file");
    }

    #[test]
    fn too_little_memory_is_refused_with_what_it_really_takes() {
        let scratch = Scratch::new();
        fs::create_dir(scratch.path("proc")).unwrap();
        scratch.file("proc/meminfo", "MemTotal: 1572864 kB\nMemAvailable: 204800 kB\n");
        for keys in ["", "qp_pairs = 1024\nworkers = 3", "qp_pairs = 600000"] {
            let config = format!("{keys}\npoint = [{{ name = 'a', devices = ['net_ring0'] }}]");
            let config = scratch.file("config.toml", config);
            let short = || {
                let mut command = command(&[&"--config", &config]);
                command.env("ROCETAP_SYSROOT", scratch.path(""));
                command
            };
            assert_refused(short(), "and 200 are available; lower qp_pairs");
            let refusal = String::from_utf8(short().output().unwrap().stderr).unwrap();
            let number_after = |text: &str, words| -> f64 {
                text.split_once(words).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
            };
            let appliance = appliance::Appliance::start(&[&"--config", &config]);
            let status = fs::read_to_string(format!("/proc/{}/status", appliance.pid())).unwrap();
            let taken = (number_after(&status, "RssAnon:") + number_after(&status, "RssShmem:")) / 1024.0;
            assert!(
                (number_after(&refusal, "need about") / taken - 1.0).abs() < 0.2,
                "{taken} MiB: {refusal}"
            );
        }
    }

    #[test]
    fn a_busy_port() {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut command = rocetap();
        command
            .args(["run", "--listen", &taken.local_addr().unwrap().to_string(), "--pcap"])
            .arg(capture("write.pcap"));
        assert_refused(command, "in use");
    }

    #[test]
    fn a_file_cut_short_or_without_roce_gives_a_report_and_a_warning() {
        let scratch = Scratch::new();
        let whole = fs::read(capture("write.pcap")).unwrap();
        let mut no_roce = frames("write.pcap");
        no_roce.retain(|frame| frame.bth_at().is_none());
        for (file, warning) in [
            (scratch.file("cut", &whole[..whole.len() / 2 + 1]), "cut short"),
            (scratch.pcap("no-roce", &no_roce), "RoCE"),
        ] {
            let output = command(&[&"--pcap", &file, &"--exit-at-end", &"--json"]).output().unwrap();
            let log = String::from_utf8_lossy(&output.stderr).into_owned();
            assert!(log.lines().any(|line| line.contains("WARN") && line.contains(warning)), "{log}");
            let replayed: serde_json::Value = serde_json::from_str(&stdout(output)).unwrap();
            let analyzed = report(&[&file]);
            assert_eq!(replayed["points"][0]["totals"], analyzed["points"][0]["totals"]);
            assert_eq!(replayed["warnings"], analyzed["warnings"]);
        }
    }

    #[test]
    fn a_file_damaged_in_the_middle_is_measured_up_to_there() {
        let (scratch, frames) = (Scratch::new(), frames("write.pcap"));
        let file = scratch.file("damaged", [pcap(&frames[..100], ETHERNET), vec![0x7f; 4096]].concat());
        let output = command(&[&"--pcap", &file, &"--exit-at-end", &"--json"]).output().unwrap();
        let replayed: serde_json::Value = serde_json::from_str(&stdout(output)).unwrap();
        assert_eq!(replayed["points"][0]["totals"]["frames"], 100);
        assert!(warning(&replayed, "input").is_some_and(|message| message.contains("damaged")), "{replayed}");
    }
}

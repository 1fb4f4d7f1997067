//! No saved packet keeps the application's values: immediate data, atomic operands and atomic results.

#[cfg(feature = "dpdk")]
#[path = "common/appliance.rs"]
mod appliance;
mod common;

use std::fs;
use std::path::{Path, PathBuf};

use common::*;

const SECRET: [u8; 4] = *b"\xfa\xce\xb0\x0c";
const IMMEDIATE: &str = "infiniband.immdt";

/// A lab capture with the secret in each value. The last packet of each write gains immediate data.
fn with_secrets(scratch: &Scratch, name: &str) -> PathBuf {
    let mut frames = frames(name);
    for frame in &mut frames {
        let Some(bth) = frame.bth_at() else { continue };
        let values = match frame.data[bth] {
            0x08 => 12..16,
            0x12 => 16..24,
            0x13 | 0x14 => 24..40,
            _ => continue,
        };
        frame.data[bth] += u8::from(frame.data[bth] == 0x08);
        frame.data[bth..][values].as_chunks_mut().0.fill(SECRET);
    }
    scratch.pcap(name, &frames)
}

fn holds_secret(file: &Path) -> bool {
    fs::read(file).unwrap().windows(SECRET.len()).any(|bytes| bytes == SECRET)
}

#[track_caller]
fn assert_blank(capture: &Path, field: &str) {
    let values = tshark(capture, field, &[field]).concat();
    assert!(!values.is_empty() && !holds_secret(capture), "{field}");
    assert!(values.concat().chars().all(|digit| "0x:,".contains(digit)), "{field}: {values:?}");
}

#[test]
fn a_bundle_of_a_capture_has_none() {
    let scratch = Scratch::new();
    let of_atomics =
        ["infiniband.atomiceth.swapdt", "infiniband.atomiceth.cmpdt", "infiniband.atomicacketh.origremdt"];
    for (name, fields) in [("atomic.pcap", &of_atomics[..]), ("write-loss.pcap", &[IMMEDIATE])] {
        let (capture, bundle) = (with_secrets(&scratch, name), scratch.path("bundle.zip"));
        assert!(holds_secret(&capture));
        for option in ["--json", "--anonymize"] {
            stdout(analyze(&[&capture, &"--bundle", &bundle, &option]));
            let headers =
                scratch.file("headers.pcapng", &unzip(fs::read(&bundle).unwrap())["headers.pcapng"]);
            fields.iter().for_each(|field| assert_blank(&headers, field));
        }
    }
}

#[cfg(feature = "dpdk")]
#[test]
fn the_records_the_history_and_its_bundle_have_none() {
    let scratch = Scratch::new();
    with_secrets(&scratch, "write-loss.pcap");
    let config = "monitoring = { mode = 'maintenance', watch = ['0.0.0.0/0'] }\nhistory.file = 'history'
        records.directory = 'records'\npoint = [{ name = 'tap', files = ['write-loss.pcap'] }]";
    let mut appliance = appliance::Appliance::replay(&[&"--config", &scratch.file("config.toml", config)]);
    let bundle = appliance::agent().get(format!("http://{}/api/v1/bundle", appliance.address)).call();
    let bundle = unzip(bundle.unwrap().body_mut().read_to_vec().unwrap());
    appliance.stop(nix::sys::signal::Signal::SIGTERM);
    assert_blank(&scratch.file("headers.pcapng", &bundle["headers.pcapng"]), IMMEDIATE);
    assert_blank(&scratch.path("records/packets-v1-00000001.pcapng"), IMMEDIATE);
    // The bundle was made of the packets in it.
    assert!(!holds_secret(&scratch.path("history")) && !scratch.path("history-wal").exists());
}

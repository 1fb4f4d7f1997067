//! Running appliances that have replayed a capture, and one real Prometheus.

#![cfg(feature = "dpdk")]

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../rig/mod.rs"]
mod rig;

use appliance::Appliance;
use rig::prometheus::Prometheus;

#[test]
fn replayed_taps_give_the_mean_rtt_though_their_counters_are_flat() {
    let taps = [("nvme.pcap", "compute"), ("nvme.storage-side.pcap", "storage")];
    let appliances =
        taps.map(|(capture, side)| (Appliance::replay(&[&"--pcap", &common::capture(capture)]), side));
    let prometheus =
        Prometheus::start(&appliances.each_ref().map(|(one, side)| (one.address.to_string(), *side)));
    // The pcap driver's timestamps are whole microseconds.
    prometheus.expect(r#"path:rocetap_io_rtt_seconds:mean{op="read"}"#, 4.228e-3, 2e-6);
    prometheus.expect(r#"path:rocetap_io_rtt_seconds:mean{op="write"}"#, 4.219e-3, 2e-6);
    assert_eq!(prometheus.values("path:rocetap_io_rtt_seconds:mean5m"), [0.0; 0]);
}

#[test]
fn a_replayed_fault_alerts_though_it_is_over() {
    let appliance = Appliance::start(&[&"--pcap", &common::capture("remote-access-error.pcap")]);
    let prometheus = Prometheus::start(&[(appliance.address.to_string(), "")]);
    let alert =
        r#"ALERTS{alertname="RocetapFinding", alertstate="firing", kind="fatal_nak", severity="critical"}"#;
    prometheus.expect(&format!("max_over_time({alert}[1h])"), 1.0, 0.0);
}

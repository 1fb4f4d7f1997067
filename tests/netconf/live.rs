//! A threshold that NETCONF sets holds at once for live traffic, and a subscriber follows the finding to its end.

#[path = "../common/appliance.rs"]
mod appliance;
#[path = "../common/mod.rs"]
mod common;
#[path = "../common/privileged.rs"]
mod privileged;
mod subsystem;
#[path = "../common/traffic.rs"]
mod traffic;

use std::process::ExitCode;

use appliance::Appliance;
use common::Scratch;
use privileged::{send, tests};
use subsystem::{OURS, Subsystem, edit};

fn main() -> ExitCode {
    privileged::main([tests![in_own_network: thresholds_hold_at_once_and_findings_are_pushed]])
}

fn thresholds_hold_at_once_and_findings_are_pushed(scratch: Scratch) {
    let config = "netconf_socket = 'netconf.sock'\ndescriptors = 7168\npoint = [{ name = 'a', interfaces = ['tap0'] }]";
    let config = scratch.file("config.toml", config);
    let _appliance = Appliance::start(&[&"--config", &config]);
    let [operator, subscriber] = [(); 2].map(|()| Subsystem::open(&config, "1.1"));
    subscriber.perform("<create-subscription xmlns='urn:ietf:params:xml:ns:netconf:notification:1.0'/>");
    let next_with = |text: &str| {
        let mut events = std::iter::from_fn(|| subscriber.receive());
        events
            .find(|event| {
                event.contains("_loss</kind>") && !event.contains("capture_loss") && event.contains(text)
            })
            .unwrap()
    };
    let set_shares = |share: u32| {
        let shares =
            ["warning", "critical"].map(|grade| format!("<loss-{grade}-share>{share}</loss-{grade}-share>"));
        operator.perform(&edit(&format!("<thresholds {OURS}>{}</thresholds>", shares.concat())));
    };
    let (frames, _) = traffic::generate("loss", 12_000);
    let (early, late) = frames.split_at(frames.len() / 2);

    set_shares(1);
    send("send0", 10_000, &scratch.pcap("early", early));
    let raised = next_with("<change>raised<");
    assert!(raised.contains("<severity>info<"), "{raised}");
    set_shares(0);
    send("send0", 10_000, &scratch.pcap("late", late));
    next_with("<severity>critical<");
    assert!(next_with("<change>ended<").contains("<ongoing>false<"));
}

//! NCCL's jobs in the text report, against the simulator's answers.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/job.rs"]
mod job;

use common::*;
use job::{Job, assert_near};

/// A labelled paragraph, on one line.
fn field(text: &str, label: &str) -> Option<String> {
    let (_, rest) = text.split_once(&format!("\n  {label:12} "))?;
    let mut lines = rest.lines();
    let first = lines.next().into_iter();
    let more = lines.map_while(|line| line.strip_prefix(&" ".repeat(15)).filter(|it| !it.starts_with(' ')));
    Some(Vec::from_iter(first.chain(more)).join(" "))
}

/// The servers of the sender and the receiver in each row of the table of waits.
fn waits(text: &str) -> Vec<(&str, &str)> {
    fn servers(line: &str) -> Option<(&str, &str)> {
        let (sender, receiver) = line.trim_start().split_once(" -> ")?;
        Some((sender.split('/').next()?, receiver.split(['/', ' ']).next()?))
    }
    let table = text.split_once("\n  Waits ").unwrap().1.lines().take_while(|line| !line.is_empty());
    table.filter_map(servers).collect()
}

#[test]
fn a_sound_ring_has_its_order_and_figures_and_no_culprit() {
    let job = Job::heavy_ring();
    let text = job.text();
    assert!(text.contains(&format!("\nNCCL job training: ring, {} hosts\n", job.servers().len())), "{text}");
    let order = field(&text, "Order").unwrap();
    let order = Vec::from_iter(order.split(" -> ").map(|host| host.split(' ').next().unwrap()));
    assert_eq!(order, [job.ring_from(order[0]), vec![order[0]]].concat());

    let step = field(&text, "Step").unwrap();
    assert_near(&step, job.number("step_ns"), 0.02);
    let communicating = step.split(", ").find(|part| part.ends_with("communicating")).unwrap();
    assert_near(communicating, job.number("communicating_share"), 0.2);
    assert_near(
        field(&text, "Bus").unwrap().split_once(", or ").unwrap().1,
        job.number("bus_bandwidth"),
        0.05,
    );
    assert_eq!(["Hung", "Late", "Waited on"].map(|label| field(&text, label)), [None, None, None]);
}

#[test]
fn the_messages_line_counts_the_clear_to_sends() {
    for scenario in ["nccl-ring", "nccl-tree", "nccl-all-to-all", "nccl-pipeline"] {
        let job = Job::simulate(scenario, 1, 8);
        let messages = field(&job.text(), "Messages").unwrap().replace(',', "");
        let count = sum_of(&job.truth["connections"], "cts");
        assert!(messages.contains(&format!("; {count} are NCCL's clear-to-sends")), "{count}: {messages}");
    }
}

#[test]
fn a_late_rank_leads_with_its_lateness() {
    let job = Job::simulate("nccl-late-rank", 1, 16);
    let (text, rank) = (job.text(), job.culprit_rank());
    let named = format!("{} (rank {})", job.culprit(), rank["rank"]);
    assert_eq!(field(&text, "Late").as_ref(), Some(&named));
    let lateness = field(&text, "Lateness").unwrap();
    assert_near(lateness.strip_prefix(&named).expect(&lateness), rank["lateness_ns"].as_f64().unwrap(), 0.05);
}

#[test]
fn a_hang_lists_the_waits_for_the_culprit_before_its_victims() {
    let job = Job::simulate("nccl-hung-rank", 1, 16);
    let text = job.text();
    assert_eq!(
        field(&text, "Hung"),
        Some(format!("{} (rank {})", job.culprit(), job.culprit_rank()["rank"]))
    );
    let (waits, links) = (waits(&text), job.links());
    assert_eq!(waits[0].0, job.culprit(), "{text}");
    assert!(waits.iter().all(|wait| links.contains(wait)), "{text}");
}

#[test]
fn a_hang_that_leaves_the_view_blames_no_one() {
    let text = Job::simulate("nccl-hung-unseen", 1, 32).text();
    assert!(text.contains("collective_hang: waiting on ") && text.contains("only partly in view"), "{text}");
    assert!(field(&text, "Waited on").is_some() && field(&text, "Hung").is_none(), "{text}");
}

#[test]
fn a_large_job_with_long_names_stays_short_and_narrow() {
    let job = Job::simulate("nccl-late-rank", 1, 256);
    job.rename("gpu-", "a-server-whose-name-is-as-long-as-a-pods-");
    let text = job.text();
    let section = text.split("\n\n").find(|section| section.starts_with("NCCL job")).unwrap();
    assert!(field(section, "Late").unwrap().contains(&job.culprit().replace("gpu-", "pods-")), "{section}");
    assert!(
        section.lines().count() <= 25 && section.lines().all(|it| it.chars().count() <= 100),
        "{section}"
    );
}

#[test]
fn a_capture_without_nccl_says_nothing_of_it() {
    for name in ["write.pcap", "small-write-loss.pcap", "nvme.pcap"] {
        let text = stdout(analyze(&[&capture(name)]));
        assert!(field(&text, "Messages").is_some() && !text.contains("NCCL"), "{text}");
    }
}

//! The NCCL job tier. It has only gauges, so a job can come and go with no baseline.

use std::collections::BTreeSet;

use rocetap_findings::{Findings, Job};

use super::scrape::{BITS, NANOSECONDS, Sample, ScrapeBuilder, Tier, gauge};

fn samples(job: &Job) -> [Sample; 7] {
    let seconds = |ns: Option<u64>| ns.map(|ns| ns as f64 / NANOSECONDS);
    [
        gauge("hosts", "The job's servers, or its NICs where they have no names.", job.hosts.len() as f64),
        gauge("step_seconds", "The median time of its latest steps.", seconds(job.step_ns)),
        gauge(
            "communicating_ratio",
            "The share of a step that the mean host spends in collectives, waits included.",
            job.communicating_share,
        ),
        gauge(
            "waiting_ratio",
            "The share of a step that the mean host waits for the last one.",
            job.waiting_share,
        ),
        gauge(
            "lateness_seconds",
            "The most that any host is behind the median one in a step.",
            seconds(job.hosts.iter().filter_map(|host| host.lateness_ns).max()),
        ),
        gauge(
            "bus_bandwidth_bytes_per_second",
            "Bus bandwidth as nccl-tests defines it, where the ring is whole.",
            job.bus_bandwidth_bps.map(|bps| bps as f64 / BITS),
        ),
        gauge(
            "last_active_timestamp_seconds",
            "When it last sent a clear-to-send or began a transfer, by the point's clock. The other figures are of then.",
            seconds(Some(job.end_ns)),
        ),
    ]
}

/// The largest jobs go first.
pub(super) fn write(builder: &mut ScrapeBuilder, budget: usize, findings: &Findings) {
    let (floor, mut listed) = (builder.room().saturating_sub(budget), BTreeSet::new());
    for job in &findings.jobs {
        let labels = [
            ("point", job.point.clone()),
            ("job_name", job.name.clone().unwrap_or_default()),
            ("first_host", job.addresses().min().map(|host| host.to_string()).unwrap_or_default()),
        ];
        let samples = samples(job);
        // Tenants can share addresses.
        if builder.room() > floor + samples.len() && listed.insert(labels.clone()) {
            builder.add(Tier::prefixed("nccl_job_"), &labels, samples);
        }
    }
    let omitted = findings.jobs.len() + findings.jobs_omitted - listed.len();
    let help = "NCCL jobs that have no series, for lack of room.";
    builder.add(Tier::PLAIN, &[], [gauge("nccl_jobs_omitted", help, omitted as f64)]);
}

//! The tiers that grow with the traffic: hosts, pairs, watched flows and storage.

use std::net::IpAddr;

use rocetap_stats::{HostRow, IoDetail, PairDetail, Part, QpRow};
use rocetap_track::{HostPair, IoKey};

use super::counts::{self, COARSE, named, time_buckets};
use super::roster::{Rank, Subject};
use super::sheet::{BITS, Buckets, Labels, NANOSECONDS, Sample, counter, gauge, histogram, seconds};

pub(super) const SERIES_PER_HOST: usize = 12;
/// Those of a pair that has had no message.
pub(super) const MIN_SERIES_PER_PAIR: usize = 19;
pub(super) const MIN_SERIES_PER_FLOW: usize = 13;
/// Six counts, and the histogram of IOL.
pub(super) const MIN_SERIES_PER_IO: usize = 28;

const IO_BUCKETS: Buckets = Buckets { lowest: 10_000, ..time_buckets(&[10, 20, 50]) };

/// An empty label is no label to Prometheus.
fn host_labels(hosts: &HostPair, src: &'static str, dst: &'static str) -> Labels {
    let vni = hosts.vni.get().map_or(String::new(), |vni| vni.to_string());
    vec![("vni", vni), (src, hosts.src.to_string()), (dst, hosts.dst.to_string())]
}

impl Subject for HostRow {
    type Key = IpAddr;
    const PREFIX: &'static str = "host_";
    const OMITTED: &'static str = "hosts_omitted";

    fn key(&self) -> IpAddr {
        self.host
    }

    fn generation(&self) -> u64 {
        self.generation
    }

    fn priority(&self) -> (Rank, u64) {
        (Rank::Healthy, self.sent.goodput_bytes + self.received.goodput_bytes)
    }

    fn labels(&self) -> Labels {
        vec![("host", self.host.to_string())]
    }

    fn samples(&self) -> Vec<Sample> {
        let directions = [("sent", &self.sent), ("received", &self.received)].map(|(direction, counts)| {
            [
                ("goodput_bytes", counts.goodput_bytes),
                ("messages", counts.messages),
                ("naks", counts.naks.total()),
                ("retransmitted_packets", counts.retransmitted_packets),
                ("timeouts", counts.timeouts),
                ("ecn_marked_packets", counts.ecn_marked_packets),
            ]
            .map(|count| named(count).with("direction", direction))
        });
        directions.into_iter().flatten().collect()
    }
}

impl Subject for PairDetail {
    type Key = HostPair;
    const PREFIX: &'static str = "pair_";
    const OMITTED: &'static str = "pairs_omitted";

    fn key(&self) -> HostPair {
        self.hosts
    }

    fn generation(&self) -> u64 {
        self.generation
    }

    fn priority(&self) -> (Rank, u64) {
        let events = &self.events;
        let failures = events.failed_messages + events.naks.total() - events.retried_naks();
        let retries =
            events.retried_naks() + events.timeouts + events.implied_naks + events.unexplained_retries;
        // As the statistics order them: one failure outweighs any number of retries.
        let trouble = failures.min(1 << 20) << 40 | retries.min((1 << 40) - 1);
        match (self.watched, self.faulty) {
            (true, true) => (Rank::Watched, u64::MAX),
            (true, false) => (Rank::Watched, self.packets.goodput_bytes),
            (false, true) => (Rank::Faulty, trouble),
            (false, false) => (Rank::Healthy, self.packets.goodput_bytes),
        }
    }

    fn labels(&self) -> Labels {
        host_labels(&self.hosts, "src", "dst")
    }

    fn samples(&self) -> Vec<Sample> {
        let mut samples = counts::events(&self.events, |op| self.events.messages[op] > 0);
        samples.extend(self.packets.named().map(named));
        let help = "Goodput in the pair's busiest millisecond so far.";
        samples.push(gauge("peak_goodput_bytes_per_second", help, self.peak_goodput_bps as f64 / BITS));
        for (op, fct, fet) in &self.by_op {
            let spread = [counts::fct(COARSE, fct), counts::fet(COARSE, fet)];
            samples.extend(spread.map(|sample| sample.with("op", op.name()).when(fct.count() > 0)));
        }
        samples
    }
}

impl Subject for QpRow {
    type Key = (HostPair, u32);
    const PREFIX: &'static str = "flow_";
    const OMITTED: &'static str = "flows_omitted";

    fn key(&self) -> Self::Key {
        (self.hosts, self.qpn)
    }

    fn generation(&self) -> u64 {
        self.since_ns
    }

    fn priority(&self) -> (Rank, u64) {
        (if self.faulty { Rank::Faulty } else { Rank::Healthy }, self.events.message_bytes.total())
    }

    fn labels(&self) -> Labels {
        [host_labels(&self.hosts, "src", "dst"), vec![("qpn", self.qpn.to_string())]].concat()
    }

    fn samples(&self) -> Vec<Sample> {
        let mut samples = counts::events(&self.events, |op| self.events.messages[op] > 0);
        let slowest = self.fct_max_ns.map(|ns| ns as f64 / NANOSECONDS);
        samples.extend([
            named(("retransmitted_packets", self.retransmitted_packets)),
            counter("timed_messages", "Messages that have an FCT.", self.fct_count),
            seconds("fct_seconds", "The sum of the flow's FCTs.", self.fct_sum_ns.into()),
            gauge("fct_max_seconds", "The flow's longest FCT so far.", slowest),
        ]);
        samples
    }
}

impl Subject for IoDetail {
    type Key = IoKey;
    const PREFIX: &'static str = "io_";
    const OMITTED: &'static str = "io_series_omitted";

    fn key(&self) -> IoKey {
        self.key
    }

    fn generation(&self) -> u64 {
        self.generation
    }

    /// By I/Os alone within a rank, which both sides count alike: two appliances then pick the same series.
    fn priority(&self) -> (Rank, u64) {
        (if self.errors + self.abandoned > 0 { Rank::Faulty } else { Rank::Healthy }, self.ios)
    }

    fn labels(&self) -> Labels {
        let rest = vec![("namespace", self.key.namespace.to_string()), ("op", self.key.op.name().into())];
        [host_labels(&self.key.hosts, "host", "target"), rest].concat()
    }

    fn samples(&self) -> Vec<Sample> {
        let ack = &self.command_ack;
        let mut samples = vec![
            counter("bytes", "Bytes of the I/Os that succeeded.", self.bytes),
            counter("errors", "I/Os completed with an error status.", self.errors),
            counter("abandoned", "Commands whose completion was never seen.", self.abandoned),
            gauge("outstanding", "Commands that await their completion.", self.outstanding as f64),
            counter("acked_commands", "Commands whose ACK was timed.", ack.count()),
            seconds(
                "command_ack_seconds",
                "Summed time from command to ACK, which estimates RTT.",
                ack.sum(),
            ),
        ];
        for (segment, times) in
            [("iol", &self.iol), ("dal", &self.dal), ("dpl", &self.dpl), ("rtt", &self.rtt)]
        {
            let sample = histogram("latency_seconds", "I/O latency and its segments.", IO_BUCKETS, times);
            samples.push(sample.with("segment", segment).when(segment == "iol" || times.count() > 0));
        }
        let parts = Part::ALL.into_iter().zip(self.part_ns).map(|(part, ns)| {
            seconds("part_seconds", "Compute-side I/O latency, by where it was spent.", ns)
                .with("part", part.name())
        });
        let split = counter("splits", "I/Os whose latency was split into parts.", self.split_ios);
        samples.extend(parts.chain([split]).map(|sample| sample.when(self.split_ios > 0)));
        samples
    }
}

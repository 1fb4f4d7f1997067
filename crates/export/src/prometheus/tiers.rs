//! The tiers that grow with the traffic: hosts, pairs, watched flows and storage.

use rocetap_stats::{EventCounts, HostCounts, HostRow, IoDetail, PairDetail, Part, QpRow};
use rocetap_track::{Endpoint, HostPair, IoKey, IoProtocol, PacketCounts};

use super::counts::{self, COARSE, time_buckets};
use super::io_errors;
use super::limiter::{Entity, Rank};
use super::scrape::{
    BITS, Buckets, Labels, NANOSECONDS, Sample, Tier, counter, gauge, histogram, mean, seconds,
};

fn series(samples: impl IntoIterator<Item = Sample>) -> usize {
    samples.into_iter().map(|sample| sample.series()).sum()
}

pub(super) fn series_per_host() -> usize {
    2 * series(host_samples(&HostCounts::default()))
}

/// Those of a pair that has had no message.
pub(super) fn min_series_per_pair() -> usize {
    series(pair_samples(&PacketCounts::default(), &EventCounts::default(), 0))
}

/// Its event counters, and three of its own.
pub(super) fn min_series_per_flow() -> usize {
    series(counts::events_of_used_ops(&EventCounts::default())) + 3
}

/// Six counts, and the histogram of IOL.
pub(super) const MIN_SERIES_PER_IO: usize = 28;

const IO_BUCKETS: Buckets = Buckets { lowest: 10_000, ..time_buckets(&[10, 20, 50]) };

/// An empty label is no label to Prometheus.
fn host_labels(hosts: &HostPair, src: &'static str, dst: &'static str) -> Labels {
    let tenant = || hosts.vni.vlan().map(|vlan| format!("vlan{vlan}"));
    let vni = hosts.vni.get().map(|vni| vni.to_string()).or_else(tenant).unwrap_or_default();
    vec![("vni", vni), (src, hosts.src.to_string()), (dst, hosts.dst.to_string())]
}

fn host_samples(counts: &HostCounts) -> impl Iterator<Item = Sample> + use<> {
    counts::samples(&counts.packets).chain(counts::samples(&counts.events))
}

fn in_both_directions<S: IntoIterator<Item = Sample>>(
    row: &HostRow,
    samples: impl Fn(&HostCounts) -> S,
) -> Vec<Sample> {
    let of_direction = |(direction, counts)| {
        samples(counts).into_iter().map(move |sample| sample.with("direction", direction))
    };
    [("sent", &row.sent), ("received", &row.received)].into_iter().flat_map(of_direction).collect()
}

fn pair_samples(packets: &PacketCounts, events: &EventCounts, peak_goodput_bps: u64) -> Vec<Sample> {
    let mut samples = counts::events_of_used_ops(events);
    samples.extend(counts::samples(packets));
    let help = "Goodput in the busiest millisecond so far.";
    samples.push(gauge("peak_goodput_bytes_per_second", help, peak_goodput_bps as f64 / BITS));
    samples
}

impl Entity for HostRow {
    type Key = Endpoint;
    const TIER: Tier = Tier { prefix: "host_", help_suffix: " Per host and direction." };
    const OMITTED: (&'static str, &'static str) =
        ("hosts_omitted", "Hosts left out of this scrape to keep within the series limit.");

    fn key(&self) -> Endpoint {
        self.host
    }

    fn generation(&self) -> u64 {
        self.generation
    }

    fn priority(&self) -> (Rank, u64) {
        (Rank::Healthy, self.sent.packets.goodput_bytes + self.received.packets.goodput_bytes)
    }

    fn labels(&self) -> Labels {
        vec![("host", self.host.to_string())]
    }

    fn samples(&self) -> Vec<Sample> {
        in_both_directions(self, host_samples)
    }
}

/// A host's FCT and FET. They have a share of their own, so that they cost no host its counters.
pub(super) struct HostTimes(pub HostRow);

impl Entity for HostTimes {
    type Key = Endpoint;
    const TIER: Tier = HostRow::TIER;
    const OMITTED: (&'static str, &'static str) = (
        "timed_hosts_omitted",
        "Hosts whose FCT and FET are left out of this scrape to keep within the series limit.",
    );

    fn key(&self) -> Endpoint {
        self.0.key()
    }

    fn generation(&self) -> u64 {
        self.0.generation()
    }

    fn priority(&self) -> (Rank, u64) {
        self.0.priority()
    }

    fn labels(&self) -> Labels {
        self.0.labels()
    }

    fn samples(&self) -> Vec<Sample> {
        in_both_directions(&self.0, |&HostCounts { timed_messages, fct_sum_ns, fet_sum_bps, .. }| {
            let helps = [
                "Sum and count of the FCTs. Their ratio is the mean.",
                "Sum and count of the FETs. Their ratio is the mean.",
            ];
            [
                mean("fct_seconds", helps[0], timed_messages, fct_sum_ns, NANOSECONDS),
                mean("fet_bytes_per_second", helps[1], timed_messages, fet_sum_bps, BITS),
            ]
        })
    }
}

impl Entity for PairDetail {
    type Key = HostPair;
    const TIER: Tier = Tier { prefix: "pair_", help_suffix: " Per host pair." };
    const OMITTED: (&'static str, &'static str) =
        ("pairs_omitted", "Host pairs left out of this scrape to keep within the series limit.");

    fn key(&self) -> HostPair {
        self.hosts
    }

    fn generation(&self) -> u64 {
        self.generation
    }

    fn priority(&self) -> (Rank, u64) {
        match (self.watched, self.standing) {
            (true, _) if self.faulty => (Rank::Watched, u64::MAX),
            (true, [.., weight]) => (Rank::Watched, weight),
            (false, [0, 0, weight]) => (Rank::Healthy, weight),
            // One failure outweighs any other trouble.
            (false, [failures, trouble, _]) => {
                (Rank::Faulty, failures.min(1 << 20) << 40 | trouble.min((1 << 40) - 1))
            }
        }
    }

    fn labels(&self) -> Labels {
        host_labels(&self.hosts, "src", "dst")
    }

    fn samples(&self) -> Vec<Sample> {
        let mut samples = pair_samples(&self.packets, &self.events, self.peak_goodput_bps);
        for (op, fct, fet) in &self.by_op {
            let spread = [counts::fct(COARSE, fct), counts::fet(COARSE, fet)];
            samples.extend(spread.map(|sample| sample.with("op", op.name()).when(fct.count() > 0)));
        }
        samples
    }
}

impl Entity for QpRow {
    type Key = (HostPair, u32);
    const TIER: Tier = Tier { prefix: "flow_", help_suffix: " Per watched flow." };
    const OMITTED: (&'static str, &'static str) =
        ("flows_omitted", "Watched flows left out of this scrape to keep within the series limit.");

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
        let mut samples = counts::events_of_used_ops(&self.events);
        let slowest = self.fct_max_ns.map(|ns| ns as f64 / NANOSECONDS);
        samples.extend([
            counter(
                "retransmitted_packets",
                "Retransmitted packets in the messages that have ended.",
                self.retransmitted_packets,
            ),
            counter("timed_messages", "Messages that have an FCT.", self.fct_count),
            seconds(
                "fct_seconds",
                "Sum of the FCTs. Divide it by the timed messages to get the mean.",
                self.fct_sum_ns.into(),
            ),
            gauge("fct_max_seconds", "The longest FCT so far.", slowest),
        ]);
        samples
    }
}

impl Entity for IoDetail {
    type Key = IoKey;
    const TIER: Tier = Tier::prefixed("io_");
    const OMITTED: (&'static str, &'static str) = (
        "io_series_omitted",
        "Combinations of host, target, protocol, namespace and op left out of this scrape to keep within the series limit.",
    );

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
        let IoKey { protocol, namespace, op, .. } = self.key;
        // To Prometheus an empty label is none, so NVMe's series are those that it has always stored.
        let protocol = if protocol == IoProtocol::Nvme { "" } else { protocol.name() };
        let rest = vec![
            ("namespace", namespace.to_string()),
            ("op", op.name().into()),
            ("protocol", protocol.into()),
        ];
        [host_labels(&self.key.hosts, "host", "target"), rest].concat()
    }

    fn samples(&self) -> Vec<Sample> {
        let ack = &self.command_ack;
        let mut samples = vec![
            counter("bytes", "Bytes of the I/Os that succeeded.", self.bytes),
            counter(
                "failovers",
                "Commands that the target turned away to another path, as with NVMe's ANA and SCSI's ALUA.",
                self.failovers,
            ),
            counter("abandoned", "Commands whose completion was never seen.", self.abandoned),
            gauge("outstanding", "Commands that are waiting for their completion.", self.outstanding as f64),
            counter("acked_commands", "Commands whose ACK was timed.", ack.count()),
            seconds(
                "command_ack_seconds",
                "Sum of the times from a command to its ACK. Divide it by the acked commands to estimate RTT from the compute side alone.",
                ack.sum(),
            ),
        ];
        samples.extend(io_errors::samples(self));
        for (segment, times) in
            [("iol", &self.iol), ("dal", &self.dal), ("dpl", &self.dpl), ("rtt", &self.rtt)]
        {
            let sample = histogram(
                "latency_seconds",
                "I/O latency (`iol`) and its segments `dal`, `dpl` and `rtt`. The count of `iol` gives IOPS.",
                IO_BUCKETS,
                times,
            );
            samples.push(sample.with("segment", segment).when(segment == "iol" || times.count() > 0));
        }
        let parts = Part::ALL.into_iter().zip(self.part_ns).map(|(part, ns)| {
            seconds("part_seconds", "Compute-side I/O latency by where it was spent: `storage`, `compute`, `network` or `transfer`.", ns)
                .with("part", part.name())
        });
        let split = counter("splits", "I/Os whose latency was split into parts.", self.split_ios);
        samples.extend(parts.chain([split]).map(|sample| sample.when(self.split_ios > 0)));
        samples
    }
}

//! `--since`, `--until`, `--host`, `--job` and `--qpn`.

use std::ops::Range;
use std::sync::Arc;

use rocetap_control::{Bits, HostFilter, Names};
use rocetap_export::Selected;
use rocetap_stats::{PairFilter, SECOND_NS, Selection};
use rocetap_track::Qpn;
use serde::Deserialize;
use serde::de::value::{Error, StrDeserializer};

#[derive(Clone, Copy)]
enum Time {
    At(u64),
    AfterFirstFrame(u64),
}

#[derive(clap::Args)]
pub struct Narrowing {
    /// Report from this time on: RFC 3339, or +SECONDS from the first frame. All of the capture is still tracked
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Time>,
    /// Report up to this time, but not including it
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Time>,
    /// Report the traffic to and from this server, NIC (gpu-007/mlx5_3) or group (rail:3); it can be repeated
    #[arg(long = "host", value_name = "NAME|ADDRESS|PREFIX")]
    hosts: Vec<String>,
    /// Report the traffic to and from the hosts of this job in the names file
    #[arg(long, value_name = "NAME", requires = "names")]
    job: Option<String>,
    /// Report the flows whose requests go to this QP; hexadecimal after 0x
    #[arg(long, value_name = "N", value_parser = qpn)]
    qpn: Option<Qpn>,
}

fn time(text: &str) -> Result<Time, &'static str> {
    let nanoseconds = match text.trim().strip_prefix('+') {
        Some(seconds) => (seconds.trim_end_matches('s').parse::<f64>().ok())
            .filter(|seconds| (0.0..1e10).contains(seconds))
            .map(|seconds| Time::AfterFirstFrame((seconds * SECOND_NS as f64).round() as u64)),
        None => text
            .trim()
            .parse::<jiff::Timestamp>()
            .ok()
            .map(|at| Time::At(at.as_nanosecond().clamp(0, u64::MAX.into()) as u64)),
    };
    nanoseconds.ok_or("give a time with its zone, such as 2026-01-31T02:10:00Z, or seconds from the first frame, such as +1.5")
}

fn qpn(text: &str) -> Result<Qpn, Error> {
    Bits::<24>::deserialize(StrDeserializer::new(text)).map(|bits| Qpn::new(bits.0))
}

impl Narrowing {
    pub fn has_period(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// The period is on the first point's clock. `offsets_ns` has how far each point's is ahead of that, and
    /// `starts_ns` each point's first frame. An error is wrong usage.
    pub fn resolve(
        &self,
        starts_ns: &[Option<u64>],
        offsets_ns: &[i64],
        names: &Arc<Names>,
    ) -> Result<Option<(Selection, Selected)>, String> {
        let starts = starts_ns
            .iter()
            .zip(offsets_ns)
            .filter_map(|(start_ns, &offset_ns)| start_ns.map(|ns| ns.saturating_sub_signed(offset_ns)));
        let first_ns = starts.min().unwrap_or(0);
        let at = |time| match time {
            Time::At(time_ns) => time_ns,
            Time::AfterFirstFrame(ns) => first_ns.saturating_add(ns),
        };
        let selected = Selected {
            since_ns: self.since.map(at),
            until_ns: self.until.map(at),
            hosts: self.hosts.clone(),
            job: self.job.clone(),
            qpn: self.qpn.map(Qpn::get),
        };
        let Range { start, end } = selected.time_ns();
        if start > end {
            return Err("--since is after --until; swap them".to_owned());
        }
        let hosts =
            self.hosts.iter().map(|host| HostFilter::host(host, names)).collect::<Result<Vec<_>, _>>()?;
        let job = self.job.as_ref().map(|job| HostFilter::job(job, names)).transpose()?;
        let names_hosts = !hosts.is_empty() || job.is_some();
        let picks = move |host| {
            (hosts.is_empty() || hosts.iter().any(|it| it.picks(host)))
                && job.as_ref().is_none_or(|job| job.picks(host))
        };
        let period = |&offset_ns: &i64| {
            let [since_ns, until_ns] = [selected.since_ns, selected.until_ns]
                .map(|ns| ns.map(|ns| ns.saturating_add_signed(offset_ns)));
            since_ns.unwrap_or(0)..until_ns.unwrap_or(u64::MAX)
        };
        let selection = Selection {
            periods: offsets_ns.iter().map(period).collect(),
            pairs: names_hosts.then(|| PairFilter::new(move |pair| picks(pair.src) || picks(pair.dst))),
            qpn: self.qpn,
        };
        Ok((selected != Selected::default()).then_some((selection, selected)))
    }
}

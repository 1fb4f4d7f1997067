//! The mirror's faults as text: `NAME` or `NAME=VALUE`, with commas between.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{InfiniBand, MirrorFaults};
use crate::load::Wrapping;

impl MirrorFaults {
    /// Each name, with the value that it takes by default, and what it does.
    pub const OPTIONS: &[(&str, &str)] = &[
        (
            "late-copies=50us",
            "Each packet again from a queue up to this long, routed; only this copy has the ECN mark",
        ),
        ("marked-copies=1%", "Late copies, and the switch marks this share of the data"),
        ("routed-copies", "Late copies, on another VLAN"),
        ("bond", "Each packet on a port and on its bond, as from tcpdump -i any"),
        ("remirrored", "Each packet again inside ERSPAN"),
        ("batches=1ms", "pcapng with an interface for each direction, stored in batches this long"),
        ("skew=-20us", "Added to the clock of the direction that comes from the far end"),
        ("coarse=1us", "The clock's tick"),
        ("clock-step=-500ms", "Added to the clock from somewhere in the middle on"),
        ("bad-timestamp=0s", "Added to one frame's time; 0s stamps it 1970"),
        ("drops=1%", "The mirror drops this share of the packets"),
        ("sampling=256", "It keeps one packet in so many, at random"),
        ("every=256", "It keeps one packet in so many, by count"),
        ("lag=50%", "It sees this share of a LAG's links; each direction of a QP takes one"),
        (
            "replies-elsewhere=50%",
            "For this share of the host pairs, what the passive end sends takes another spine",
        ),
        ("two-taps", "The tap at the far end is merged in"),
        ("tenants", "A second tenant has the same addresses, QPNs and PSNs on another VLAN"),
        ("wrapping=erspan", "What the switch puts around each frame"),
        ("bad-psn=16384", "Added to one packet's PSN"),
        ("bad-crc", "One ACK is damaged into a fatal NAK, and pcapng flags its CRC"),
        ("zeros=4096", "So many zero bytes end the file"),
        ("cut-short", "The file ends inside its last frame"),
        ("ipv6", "The fabric uses IPv6, so copies have no identification"),
        ("bridged-copies", "Late copies that keep their TTL"),
        (
            "copy-drops=10%",
            "Late copies, and the mirror drops this share of them and of their originals, each on its own",
        ),
        ("copies-from=50%", "Late copies, once this share of the packets has passed"),
        ("copies-until=50%", "Late copies, until this share of the packets has passed"),
        ("infiniband", "The fabric is InfiniBand, recorded in ERF as by ibdump"),
        ("infiniband-grh", "The same, with a GRH on every packet"),
        ("jitter=50us", "Each frame is stamped up to this much late, as by software, and keeps its place"),
    ];

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "late-copies" => self.late_copies_ns = Some(span(value)?),
            "marked-copies" => self.marked_copies = share(value)?,
            "routed-copies" => self.routed_copies = true,
            "bridged-copies" => self.bridged_copies = true,
            "copy-drops" => self.copy_drops = share(value)?,
            "copies-from" => self.copies_from = Some(share(value)?),
            "copies-until" => self.copies_until = Some(share(value)?),
            "bond" => self.bond = true,
            "remirrored" => self.remirrored = true,
            "batches" => self.batches_ns = Some(span(value)?),
            "skew" => self.skew_ns = time(value)?,
            "jitter" => self.jitter_ns = Some(span(value)?),
            "coarse" => self.tick_ns = Some(span(value)?),
            "clock-step" => self.clock_step_ns = time(value)?,
            "bad-timestamp" => self.bad_timestamp_ns = Some(time(value)?),
            "drops" => self.drops = share(value)?,
            "sampling" => self.sampling = Some(number(value, 1..=1 << 20)?),
            "every" => self.every = Some(number(value, 1..=1 << 20)?),
            "lag" => self.lag_share = Some(share(value)?),
            "replies-elsewhere" => self.replies_elsewhere = share(value)?,
            "two-taps" => self.two_taps = true,
            "tenants" => self.tenants = true,
            "wrapping" => self.wrapping = Some(wrapping(value)?),
            "bad-psn" => self.bad_psn = number(value, -0xff_ffff..=0xff_ffff)?,
            "bad-crc" => self.bad_crc = true,
            "zeros" => self.trailing_zeros = number(value, 1..=1 << 26)?,
            "cut-short" => self.cut_short = true,
            "ipv6" => self.ipv6 = true,
            "infiniband" => self.infiniband = Some(InfiniBand::Local),
            "infiniband-grh" => self.infiniband = Some(InfiniBand::Global),
            _ => return Err("no such fault".into()),
        }
        Ok(())
    }
}

impl FromStr for MirrorFaults {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut faults = Self::default();
        for option in text.split(',').filter(|option| !option.is_empty()) {
            let (name, value) = name_and_value(option);
            let known = || Self::OPTIONS.iter().map(|(form, _)| name_and_value(form));
            let outcome = match known().find(|known| known.0 == name) {
                None => Err(format!("the faults are {}", listed(known().map(|(name, _)| name)))),
                Some((_, None)) if value.is_some() => Err("it takes no value".into()),
                Some((_, default)) => faults.set(name, value.or(default).unwrap_or_default()),
            };
            outcome.map_err(|why| format!("{option}: {why}"))?;
        }
        let Self { bond, remirrored, tenants, routed_copies, wrapping, .. } = faults;
        if faults.infiniband.is_some()
            && (bond || remirrored || tenants || routed_copies || wrapping.is_some())
        {
            return Err("bond, remirrored, tenants, routed-copies and wrapping are Ethernet's; leave them or infiniband out".into());
        }
        Ok(faults)
    }
}

fn name_and_value(option: &str) -> (&str, Option<&str>) {
    option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    names.collect::<Vec<_>>().join(", ")
}

fn number<N: FromStr + PartialOrd + std::fmt::Display>(
    text: &str,
    range: RangeInclusive<N>,
) -> Result<N, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or_else(|| format!("give a number from {} to {}", range.start(), range.end()))
}

fn share(text: &str) -> Result<f64, String> {
    Ok(number(text.strip_suffix('%').ok_or("give a share, such as 5%")?, 0.0..=100.0)? / 100.0)
}

fn time(text: &str) -> Result<i64, String> {
    let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
    let in_unit = units.into_iter().find_map(|(unit, ns)| Some((text.strip_suffix(unit)?, ns)));
    let (count, ns) = in_unit.ok_or("give a time in ns, us, ms or s")?;
    Ok((number(count, -1e9..=1e9_f64)? * ns).round() as i64)
}

fn span(text: &str) -> Result<u64, String> {
    u64::try_from(time(text)?).ok().filter(|&ns| ns > 0).ok_or_else(|| "give a time above 0".into())
}

fn wrapping(name: &str) -> Result<Wrapping, String> {
    let found = Wrapping::NAMED.iter().find(|known| known.0 == name).map(|known| known.1);
    found.ok_or_else(|| format!("the wrappings are {}", listed(Wrapping::NAMED.iter().map(|known| known.0))))
}

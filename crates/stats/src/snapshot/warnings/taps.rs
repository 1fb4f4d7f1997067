//! The wording of warnings about one point that holds the view of two taps, or of two clocks.

use rocetap_track::Tally;

use super::WarningKind;
use crate::units;

const FEW: u64 = 16;
const REMEDY: &str = "give two taps apart, with --point, or --compute and --storage, or as separate points";

pub(super) fn about(tally: &Tally) -> impl Iterator<Item = (WarningKind, String)> {
    let two_taps = tally.second_tap_ns.map(|lag_ns| {
        let message = format!(
            "two taps are given as one point: packets are seen twice, about {} apart. Each counts once, and ACK and \
             I/O latencies are left out: {REMEDY}",
            units::time(Some(lag_ns))
        );
        (WarningKind::TwoTaps, message)
    });
    let skew = tally.skew_ns.map(|skew_ns| {
        let message = format!(
            "the two directions have a clock skew of about {}. The counts allow for it. ACK and I/O latencies \
             that could be 5% out are left out, so any that remain are the slowest: stamp both directions with one clock",
            units::time(Some(skew_ns))
        );
        (WarningKind::Skew, message)
    });
    let count = tally.late_identical_packets;
    let is_usual = count >= FEW && count >= tally.packets.duplicate_packets / 4;
    let copies = (is_usual && two_taps.is_none()).then(|| {
        let message = format!(
            "{count} packets were seen again a little later with the same TTL, and count once. Either a switch's \
             ingress and egress are both mirrored, or two taps are given as one point: {REMEDY}"
        );
        (WarningKind::Copies, message)
    });
    [two_taps, copies, skew].into_iter().flatten()
}

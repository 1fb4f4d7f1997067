//! Warnings about a mirror that carries only part of the traffic.

use super::WarningKind;
use crate::PointStats;
use crate::coverage::Sample;
use crate::units::{count, percent};

/// A capture that misses more than this share of its QPs' PSNs is taken to be sampled.
const SAMPLED_SHARE: f64 = 0.2;
const NAMED_PAIRS: usize = 3;

/// The share of their QPs' PSNs that the captured packets stand for.
fn held_share(point: &PointStats) -> f64 {
    let tally = &point.totals().tally;
    let missing = tally.packets.capture_lost_packets + tally.frames.skipped_psns;
    1.0 - missing as f64 / (missing + tally.packets.roce_packets).max(1) as f64
}

pub(crate) fn is_sampled(point: &PointStats) -> bool {
    held_share(point) < 1.0 - SAMPLED_SHARE
}

pub(super) fn about_view(point: &PointStats) -> Vec<(WarningKind, String)> {
    let (totals, mut found) = (point.totals(), Vec::new());
    let (frames, packets) = (&totals.tally.frames, &totals.tally.packets);
    let (pairs, names) = point.partly_seen_pairs(NAMED_PAIRS);
    let is_partial = pairs > 0 || Sample::of_pair(packets).is_partial();
    let names: Vec<_> = names.iter().map(|hosts| format!("{} -> {}", hosts.src, hosts.dst)).collect();
    let place = match pairs - names.len() {
        _ if names.is_empty() => String::new(),
        0 => format!(" on {}", names.join(", ")),
        more => format!(" on {} and {} more", names.join(", "), count(more as u64)),
    };
    let (held, is_sampled) = (held_share(point), is_sampled(point));
    let one_way = frames.one_way_requests + frames.one_way_replies;
    if is_sampled {
        let share =
            if held < 0.3 { format!("1 in {}", count(held.recip().round() as u64)) } else { percent(held) };
        let message = format!(
            "the capture holds only about {share} of its QPs' packets, so counts are low and most times are missing: \
             the mirror is sampling, is overloaded, or carries only some of the links that a LAG or adaptive routing \
             spreads packets over; mirror every link without sampling, and truncate frames if that is too much"
        );
        found.push((WarningKind::Sampled, message));
    } else if is_partial && frames.skipped_psns > one_way {
        let message = format!(
            "{} PSNs were skipped{place}, and no ACK shows whether the mirror or the network lost them, as on UC: \
             check the mirror for drops",
            count(frames.skipped_psns)
        );
        found.push((WarningKind::UnverifiedGaps, message));
    }
    // Sampling alone leaves replies without their requests, and requests without their replies.
    let lacks_replies = frames.one_way_requests > 0 && !(is_sampled && frames.unpaired_replies > 0);
    let lacks_requests = frames.one_way_replies > 0 && !(is_sampled && totals.events.all_messages() > 0);
    let missing = match (lacks_replies, lacks_requests) {
        _ if !is_partial || (!is_sampled && frames.skipped_psns > one_way) => None,
        (true, true) => Some("some QPs' replies and other QPs' requests are missing"),
        (true, false) => Some("replies are missing"),
        (false, true) => Some("requests are missing"),
        (false, false) => None,
    };
    if let Some(missing) = missing {
        let message = format!(
            "{missing}{place}, so messages, NAKs, timeouts and I/Os may be too: the two directions take different \
             spines or links of a LAG, or only one is mirrored; mirror both directions of every link, or tap beside a host"
        );
        found.push((WarningKind::OneDirection, message));
    } else if !is_sampled
        && totals.tally.tick_ns.or(totals.tally.skew_ns).or(totals.tally.second_tap_ns).is_none()
        && totals.events.unexplained_retries + frames.unpaired_replies > 0
        && totals.events.failed_messages == 0
        && totals.counts().ack_latency.count == 0
    {
        let message = "no request was seen with its reply, so NAKs, timeouts and I/Os may be missing: \
                       mirror both directions of the link";
        found.push((WarningKind::OneDirection, message.into()));
    }
    found
}

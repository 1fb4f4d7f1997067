//! What makes the numbers less than they could be, each with its remedy.

mod formats;
mod hops;
mod passed_over;
mod taps;

use serde::Serialize;

use crate::join::JoinSummary;
use crate::{PointStats, Side, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    NoRoce,
    SnapLength,
    Malformed,
    UnreadWrapping,
    CoarseClock,
    Skew,
    TwoTaps,
    Copies,
    OneDirection,
    Sampled,
    UnverifiedGaps,
    Unmeasured,
    TableFull,
    SamplesDropped,
    NoIoInCommon,
    LateOverlap,
    SidesSwapped,
    HopInDoubt,
    /// For the caller to add: a capture file that ends inside a record, and the like.
    Input,
    /// For a history to add: some of a period was not measured.
    Gap,
    /// These three are for the appliance to add.
    Port,
    WorkerLimit,
    TimeSlices,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub point: Option<String>,
    /// One line, with the cause and the remedy.
    pub message: String,
}

impl Snapshot {
    pub fn warnings(&self) -> Vec<Warning> {
        if let Some(warnings) = &self.warnings_of_whole {
            return warnings.clone();
        }
        let mut warnings = Vec::new();
        for point in &self.points {
            let named = |(kind, message)| Warning { kind, point: Some(point.point().name.clone()), message };
            let found = about_capture(point, self.is_finished)
                .into_iter()
                .chain(taps::about(&point.totals().tally))
                .chain(passed_over::about(point.totals(), self.is_finished))
                .chain(about_limits(point));
            warnings.extend(found.map(named));
        }
        let has = |side| self.points.iter().any(|point| point.point().side == Some(side));
        let has_sides = has(Side::Compute) && has(Side::Storage);
        let matching = self.join.as_ref().and_then(|join| about_matching(join, has_sides, self.is_finished));
        warnings.extend(
            matching.into_iter().chain(hops::about(&self.hops())).map(|(kind, message)| Warning {
                kind,
                point: None,
                message,
            }),
        );
        warnings
    }
}

fn about_capture(point: &PointStats, finished: bool) -> Vec<(WarningKind, String)> {
    let tally = &point.totals().tally;
    let frames = &tally.frames;
    let any_roce = tally.packets.roce_packets + frames.untracked_packets + frames.ignored_packets > 0;
    let unread = formats::unread_wrappings(tally, any_roce);
    let mut found = Vec::new();
    if let Some(unread) = unread.as_ref().filter(|_| !any_roce) {
        found
            .push((WarningKind::NoRoce, format!("no RoCE packets among {} frames: {unread}", frames.frames)));
    } else if !any_roce && frames.infiniband_frames > 0 {
        let (all, management) = (frames.frames, frames.management_packets);
        let message = format!(
            "no RDMA packets among {all} frames of InfiniBand, of which {management} are management: run ibdump on a \
             port that carries the traffic"
        );
        found.push((WarningKind::NoRoce, message));
    } else if !any_roce && (finished || frames.frames > 0) {
        found.push((
            WarningKind::NoRoce,
            format!(
                "no RoCE packets among {} frames: RDMA bypasses the kernel, so capture from a switch mirror, \
                 a tap or the RDMA device (tcpdump -i mlx5_0 -s 256 -w roce.pcap udp port 4791)",
                frames.frames
            ),
        ));
    }
    found.extend(unread.filter(|_| any_roce).map(|message| (WarningKind::UnreadWrapping, message)));
    found.extend(formats::corrupt_frames(tally).map(|message| (WarningKind::Malformed, message)));
    found.extend(formats::coarse_clock(tally).map(|message| (WarningKind::CoarseClock, message)));
    if frames.truncated_packets > 0 {
        let count = frames.truncated_packets;
        let message = format!(
            "{count} frames were cut inside their headers and skipped: use a snap length of 256 bytes"
        );
        found.push((WarningKind::SnapLength, message));
    }
    if frames.truncated_commands > 0 {
        let (count, needed) = (frames.truncated_commands, tally.snap_len_needed);
        let message = format!(
            "{count} sends look like storage commands but were cut too short to read: \
             use a snap length of at least {needed} bytes to measure I/O"
        );
        found.push((WarningKind::SnapLength, message));
    }
    if frames.partly_read_capsules > 0 {
        let (count, needed) = (frames.partly_read_capsules, tally.snap_len_needed);
        let message = format!(
            "{count} storage commands and completions were cut short, so errors can be missed, and I/Os missed or \
             mistaken: use a snap length of at least {needed} bytes"
        );
        found.push((WarningKind::SnapLength, message));
    }
    if let count @ 1.. =
        frames.malformed_packets.saturating_sub(frames.truncated_packets + frames.corrupt_frames)
    {
        let message = format!(
            "{count} packets were malformed or nested too deeply, and skipped: check the mirror's encapsulation"
        );
        found.push((WarningKind::Malformed, message));
    }
    found.extend(super::partial_view::about_view(point));
    found
}

fn about_limits(point: &PointStats) -> impl Iterator<Item = (WarningKind, String)> {
    let (frames, losses) = (&point.totals().tally.frames, point.losses());
    let full = [
        (
            frames.untracked_packets,
            "packets found the flow table full and were not tracked: capture fewer hosts or, in a config, raise qp_pairs",
        ),
        (
            frames.dropped_commands,
            "storage commands found no room and were not followed: capture fewer hosts or, in a config, raise qp_pairs",
        ),
        (
            losses.evicted_pairs,
            "host pairs were evicted at the memory cap, so a pair's counts may be partial: capture fewer hosts",
        ),
        (
            losses.uncompared_packets,
            "packets were left out of the hops, because there were too many flows to compare: capture fewer hosts",
        ),
        (
            losses.unlisted_ios,
            "I/Os found the table of hosts, targets and namespaces full: capture fewer hosts",
        ),
    ];
    let full = full
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, what)| (WarningKind::TableFull, format!("{count} {what}")));
    let dropped = (losses.dropped_samples > 0).then(|| {
        let message = format!(
            "{} measurements found no room because the statistics thread fell behind, so pairs, records and \
             matched I/Os may miss them; totals, NAKs and timeouts stay exact: give that thread a core of its own",
            losses.dropped_samples
        );
        (WarningKind::SamplesDropped, message)
    });
    full.chain(dropped)
}

fn about_matching(join: &JoinSummary, has_sides: bool, finished: bool) -> Option<(WarningKind, String)> {
    let (is_late, join) = (join.found_overlap_late, &join.ios);
    let [compute, storage] = join.offered;
    if is_late {
        let message = "the captures overlap only far from their starts, so some I/Os and packets went unmatched: \
                       give them as files that can be read twice, or trim the one that starts earlier";
        Some((WarningKind::LateOverlap, message.to_owned()))
    } else if has_sides
        && join.matches == 0
        && (compute.min(storage) > 0 || finished && compute.max(storage) > 0)
    {
        let message = format!(
            "no I/O in common between the compute side ({compute} reads and writes) and the storage side \
             ({storage}): capture the same hosts at both sides at the same time"
        );
        Some((WarningKind::NoIoInCommon, message))
    } else if join.negative_rtts > join.matches / 2 {
        let message = format!(
            "{} of {} I/Os took longer at the storage side than at the compute side, and count with an RTT \
             of 0: the two sides are probably swapped",
            join.negative_rtts, join.matches
        );
        Some((WarningKind::SidesSwapped, message))
    } else {
        None
    }
}

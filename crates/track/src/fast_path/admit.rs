//! The first stage: parses each frame, hashes the RoCE packets and counts the rest.

use rocetap_wire::{Fault, LinkType, Packet, Parsed, usual};

use super::{Burst, Frame};
use crate::PauseFrame;
use crate::arrival::Arrival;
use crate::context::Context;

/// Frames come in runs of one wrapping, and each run has a loop of its own.
#[inline(always)]
pub fn admit<'a>(cx: &mut Context, frames: &'a [Frame<'a>], burst: &mut Burst<'a>) {
    cx.tally.frames.frames += frames.len() as u64;
    let mut rest = frames;
    macro_rules! admit_runs {
        ($($parse:expr),*) => {$(
            rest = admit_run(cx, rest, burst, #[inline(always)] $parse);
            if rest.is_empty() {
                return;
            }
        )*};
    }
    #[expect(clippy::redundant_closure, reason = "only a closure takes the inline attribute")]
    loop {
        admit_runs!(
            |frame| usual::ipv4(frame),
            |frame| usual::ipv6(frame),
            |frame| usual::mirrored(frame, usual::ipv4),
            |frame| usual::mirrored(frame, usual::ipv6),
            |frame| usual::overlaid(frame, usual::ipv4),
            |frame| usual::overlaid(frame, usual::ipv6)
        );
        rest = admit_any(cx, rest, burst);
    }
}

#[inline(always)]
pub fn arrive<'a>(cx: &Context, packet: Packet<'a>, frame: &'a Frame<'a>) -> Arrival<'a> {
    let key = cx.keys.hosts_of(&packet);
    let hash = cx.keys.flow(key, packet.qpn());
    cx.flows.index().prefetch(hash as u32);
    Arrival { packet, frame, time_ns: frame.time_ns, key, hash, guess: None }
}

/// Takes frames for as long as `parse` knows them, and returns the rest.
#[inline(never)]
fn admit_run<'a>(
    cx: &Context,
    frames: &'a [Frame<'a>],
    burst: &mut Burst<'a>,
    parse: impl Fn(&'a [u8]) -> Option<Packet<'a>>,
) -> &'a [Frame<'a>] {
    let before = burst.len();
    burst.extend(frames.iter().map_while(
        #[inline(always)]
        |frame| {
            let packet = parse((frame.link == LinkType::Ethernet).then_some(frame.data)?)?;
            Some(arrive(cx, packet, frame))
        },
    ));
    &frames[burst.len() - before..]
}

/// Takes frames until the usual forms are worth trying again, and returns the rest.
#[inline(never)]
fn admit_any<'a>(cx: &mut Context, frames: &'a [Frame<'a>], burst: &mut Burst<'a>) -> &'a [Frame<'a>] {
    let mut rest = frames.iter();
    for frame in rest.by_ref() {
        let (parsed, outer) = rocetap_wire::parse(frame.link, frame.data);
        let (time_ns, counts) = (frame.time_ns, &mut cx.tally.frames);
        if frame.link == LinkType::InfiniBand {
            counts.infiniband_frames += 1;
            cx.has_infiniband = true;
        }
        match parsed {
            Ok(Parsed::Roce(packet)) => {
                burst.push(arrive(cx, packet, frame));
                // The usual forms take no shim, so a run of those stays here.
                let is_shimmed = outer.hides_hosts && outer.source.is_none();
                match frame.link == LinkType::Ethernet && !is_shimmed {
                    true => break,
                    false => continue,
                }
            }
            Ok(Parsed::Pause { source, pause }) => {
                counts.pause_frames += 1;
                cx.held_pauses.push_back(PauseFrame { time_ns, source, pause });
            }
            Ok(Parsed::ArpReply(hosts)) => {
                counts.other_frames += 1;
                cx.arp_replies.push((hosts, time_ns));
            }
            Ok(Parsed::Management) => {
                counts.other_frames += 1;
                counts.management_packets += 1;
            }
            Ok(Parsed::Other(unread)) => {
                counts.other_frames += 1;
                if let Some(unread) = unread {
                    counts.unread_frames += 1;
                    cx.tally.unread.add(unread, 1);
                }
            }
            Err(fault) => {
                counts.malformed_packets += 1;
                counts.corrupt_frames += u64::from(frame.data.is_empty());
                counts.truncated_packets += u64::from(fault == Fault::Truncated && !frame.data.is_empty());
                counts.too_deep_packets += u64::from(fault == Fault::TooDeep);
            }
        }
        cx.tally.cover((time_ns, time_ns));
    }
    rest.as_slice()
}

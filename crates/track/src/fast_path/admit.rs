//! The first stage: parses each frame, hashes the RoCE packets and counts the rest.

use rocetap_wire::{Fault, LinkType, Packet, Parsed, usual};

use super::{Burst, Frame};
use crate::arrival::Arrival;
use crate::capture_quality::MirrorClock;
use crate::context::Context;
use crate::{PauseFrame, Sink};

/// Returns the time of the last frame. Frames come in runs of one wrapping, and each run has a loop of its own.
#[inline(always)]
pub fn admit<'a>(
    cx: &mut Context,
    clock: &mut Option<MirrorClock>,
    frames: &'a [Frame<'a>],
    burst: &mut Burst<'a>,
    sink: &mut impl Sink,
) -> u64 {
    cx.tally.frames.frames += frames.len() as u64;
    let mut rest = frames;
    loop {
        rest = admit_run(cx, rest, burst, usual::ipv4);
        if !rest.is_empty() {
            rest = admit_run(cx, rest, burst, usual::ipv6);
        }
        // These pass over a mirror's timestamp.
        if !rest.is_empty() && clock.is_none() {
            rest = admit_run(
                cx,
                rest,
                burst,
                #[inline(always)]
                |frame| usual::tunnelled(frame, usual::ipv4),
            );
            rest = admit_run(
                cx,
                rest,
                burst,
                #[inline(always)]
                |frame| usual::tunnelled(frame, usual::ipv6),
            );
        }
        if rest.is_empty() {
            return frames.last().map_or(cx.now_ns, |last| last.time_ns);
        }
        let time_ns;
        (rest, time_ns) = admit_any(cx, clock, rest, burst, sink);
        if rest.is_empty() {
            return time_ns;
        }
    }
}

#[inline(always)]
fn arrive<'a>(cx: &Context, packet: Packet<'a>, frame: &'a Frame<'a>, time_ns: u64) -> Arrival<'a> {
    let key = cx.keys.hosts_of(&packet);
    let hash = cx.keys.flow(key, packet.qpn());
    cx.flows.index().prefetch(hash as u32);
    Arrival { packet, frame, time_ns, key, hash, guess: None }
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
            Some(arrive(cx, packet, frame, frame.time_ns))
        },
    ));
    &frames[burst.len() - before..]
}

/// Takes frames until the usual forms are worth trying again. Returns the rest, and the time of the last one
/// taken, which a mirror's header can correct.
#[inline(never)]
fn admit_any<'a>(
    cx: &mut Context,
    clock: &mut Option<MirrorClock>,
    frames: &'a [Frame<'a>],
    burst: &mut Burst<'a>,
    sink: &mut impl Sink,
) -> (&'a [Frame<'a>], u64) {
    let (mut rest, mut time_ns) = (frames.iter(), 0);
    for frame in rest.by_ref() {
        time_ns = frame.time_ns;
        let (parsed, erspan) = rocetap_wire::parse(frame.link, frame.data);
        if let (Some(clock), Some(timestamp)) = (&mut *clock, erspan.and_then(|erspan| erspan.timestamp)) {
            time_ns = clock.time_ns(timestamp, time_ns);
        }
        let counts = &mut cx.tally.frames;
        match parsed {
            Ok(Parsed::Roce(packet)) => {
                burst.push(arrive(cx, packet, frame, time_ns));
                match frame.link == LinkType::Ethernet && clock.is_none() {
                    true => break,
                    false => continue,
                }
            }
            Ok(Parsed::Pause { source, pause }) => {
                counts.pause_frames += 1;
                sink.pause(&PauseFrame { time_ns, source, pause });
            }
            Ok(Parsed::Other) => counts.other_frames += 1,
            Err(fault) => {
                counts.malformed_packets += 1;
                counts.truncated_packets += u64::from(fault == Fault::Truncated);
                counts.too_deep_packets += u64::from(fault == Fault::TooDeep);
            }
        }
        cx.tally.cover((time_ns, time_ns));
    }
    (rest.as_slice(), time_ns)
}

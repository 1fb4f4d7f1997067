//! The fast path must change no result.

mod common;

use common::{Run, Seen};
use rocetap_sim::load::Load;
use rocetap_sim::{End, Fabric, Knobs, MAX_FRAME_LEN, Tap};
use rocetap_track::{Frame, Io, LinkType, Message, Outcome, Settings, Watch, WatchRule};

fn in_bursts(mut run: Run, frames: &[Frame], burst: usize) -> Seen {
    frames.chunks(burst).for_each(|burst| run.tracker.process(burst, &mut run.seen));
    run.finish()
}

fn watching() -> Run {
    let mut run = Run::new();
    run.tracker.set_watch(Watch { rules: vec![WatchRule::default()], ignore_others: false }.into());
    run
}

fn assert_same(one: &Seen, other: &Seen, case: impl std::fmt::Display) {
    let messages = |seen: &Seen| -> Vec<_> {
        seen.messages.iter().map(|message| Message { watched: false, ..*message }).collect()
    };
    let ios = |seen: &Seen| Vec::from_iter(seen.ios.iter().map(|io| Io { watched: false, ..*io }));
    assert_eq!(messages(one), messages(other), "{case}");
    assert_eq!((&one.tally, &one.traffic), (&other.tally, &other.traffic), "{case}");
    assert_eq!((one.incidents.len(), ios(one)), (other.incidents.len(), ios(other)), "{case}");
}

/// A watched flow takes the general path, and a frame without its Ethernet header the full parser.
#[test]
fn the_fast_path_gives_what_the_general_path_gives() {
    for seed in 0..200 {
        // Half are sound, since a flow that is recovering mostly takes the general path.
        let faults = f64::from(seed < 100);
        let taps = vec![Tap {
            doubles: 0.01 * faults,
            drops: 0.002 * faults,
            ..Tap::at(End::BOTH[seed as usize % 2])
        }];
        let knobs = Knobs {
            loss: 0.005 * faults,
            storage: (seed % 4 == 0).then_some(rocetap_sim::Protocol::Nvme),
            taps,
            ..Knobs::default()
        };
        let (frames, _) = Fabric::random(seed, &knobs).run();
        let roce = frames.iter().filter(|frame| frame.label.is_some());
        let [framed, bare] = [(LinkType::Ethernet, 0), (LinkType::RawIp, 14)].map(|(link, skipped)| {
            Vec::from_iter(roce.clone().map(|frame| Frame {
                time_ns: frame.time_ns,
                link,
                port: 0,
                data: &frame.data[skipped..],
            }))
        });
        let (general, quick) = (in_bursts(watching(), &framed, 64), in_bursts(Run::new(), &framed, 64));
        assert!(general.traced.len() > quick.traced.len());
        assert_same(&general, &quick, seed);
        assert_same(&general, &in_bursts(Run::new(), &bare, 64), seed);
    }
}

#[test]
fn every_stream_gives_the_same_on_either_path() {
    for (name, load) in Load::NAMED {
        let mut stream = Load { qps: load.qps.min(700), snap_len: 128, ..load }.stream(40_000, 1);
        let mut buffer = [0; MAX_FRAME_LEN];
        let mut next =
            || stream.fill(&mut buffer).map(|frame| (frame.time_ns, buffer[..frame.captured_len].to_vec()));
        let captured = Vec::from_iter(std::iter::from_fn(&mut next));
        let link = LinkType::Ethernet;
        let frames = Vec::from_iter(captured.iter().map(|(time_ns, data)| Frame {
            time_ns: *time_ns,
            link,
            port: 0,
            data,
        }));
        assert_same(&in_bursts(watching(), &frames, 64), &in_bursts(Run::new(), &frames, 64), name);
    }
}

#[test]
fn other_frames_among_roce_packets_are_counted_and_disturb_nothing() {
    let (frames, truth) =
        Fabric::random(7, &Knobs { taps: vec![Tap::at(End::Active)], ..Knobs::default() }).run();
    let arp = [[0; 12].as_slice(), &[0x08, 0x06], &[0; 46]].concat();
    let mut run = Run::new();
    run.feed_all(
        frames.iter().flat_map(|frame| [(frame.time_ns, &arp[..]), (frame.time_ns, &frame.data[..])]),
    );
    let (seen, truth) = (run.finish(), &truth.taps[0]);
    assert_eq!((seen.tally.frames.frames, seen.tally.frames.other_frames), (2 * truth.frames, truth.frames));
    assert_eq!(seen.tally.packets.goodput_bytes, truth.totals.goodput_bytes);
    assert_eq!(seen.outcomes(Outcome::Complete), truth.messages.len() as u64);
}

/// So many wait at once that some lose their place on the PSN index.
#[test]
fn every_one_of_a_crowd_of_new_qps_is_timed_to_its_ack() {
    let load = Load { qps: 160_000, ..Load::named("1m-qps").unwrap() };
    let (mut stream, mut buffer) = (load.stream(800_000, 1), [0; MAX_FRAME_LEN]);
    let mut run = Run::with(&Settings::offline(2));
    while let Some(frame) = stream.fill(&mut buffer) {
        run.feed(frame.time_ns, &buffer[..frame.captured_len]);
    }
    let timed = run.finish().messages.iter().filter(|message| message.ack_latency_ns.is_some()).count();
    assert_eq!(timed as u64, stream.expected().messages.write);
}

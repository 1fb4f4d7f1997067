//! A mirror's faults must never be reported as the network's.

mod common;

use common::compare::{Differences, Time};
use common::{Run, Seen, observe};
use rocetap_sim::{End, Fabric, Kind, Knobs, Op, Starts, Tap, TapTruth};
use rocetap_track::{IncidentKind, IoOutcome, Nak, Outcome};

fn through(seeds: u64, knobs: Knobs, tap: impl Fn(Tap) -> Tap) -> Vec<(Seen, TapTruth)> {
    let knobs = Knobs { taps: End::BOTH.map(|end| tap(Tap::at(end))).into(), ..knobs };
    (0..seeds).flat_map(|seed| observe(&Fabric::random(seed, &knobs))).collect()
}

fn sum(taps: &[(Seen, TapTruth)], of: impl Fn(&Seen, &TapTruth) -> u64) -> f64 {
    taps.iter().map(|(seen, truth)| of(seen, truth)).sum::<u64>() as f64
}

fn assert_near(measured: f64, truth: f64, share: f64) {
    assert!(
        truth > 0.0 && (measured / truth - 1.0).abs() <= share,
        "{measured} is not within {share} of {truth}"
    );
}

fn long_runs() -> Knobs {
    Knobs { messages: 200, starts: Some(Starts::Random), ..Knobs::default() }
}

#[test]
fn packets_dropped_by_the_mirror_alone_show_as_its_loss() {
    let taps = through(40, long_runs(), |tap| Tap { drops: 0.01, ..tap });
    assert_eq!(sum(&taps, |seen, _| seen.network_loss() + seen.tally.packets.late_packets), 0.0);
    let lost = sum(&taps, |seen, _| seen.tally.packets.capture_lost_packets);
    assert_near(lost, sum(&taps, |_, truth| truth.totals.capture_lost_packets), 0.02);
    let complete = sum(&taps, |seen, _| seen.outcomes(Outcome::Complete));
    assert_near(complete, sum(&taps, |_, truth| truth.totals.messages.values().sum()), 0.001);
}

#[test]
fn bursts_dropped_on_top_of_network_loss_keep_fnr_and_invent_no_timeouts() {
    let knobs = Knobs { loss: 0.01, ops: vec![Op::Send, Op::Write], ..long_runs() };
    let whole = through(30, knobs.clone(), |tap| tap);
    let holed = through(30, knobs, |tap| Tap { bursts: 0.003, burst_len: 20, ..tap });
    let fnr = |taps| {
        sum(taps, |seen, _| seen.naks(Nak::Sequence)) / sum(taps, |seen, _| seen.messages.len() as u64)
    };
    assert_near(fnr(&holed), fnr(&whole), 0.05);
    for (seen, truth) in &holed {
        assert!(seen.count(IncidentKind::Timeout) <= truth.totals.timeouts);
    }
    assert!(sum(&holed, |seen, _| seen.count(IncidentKind::UnexplainedRetry)) > 0.0);
}

#[test]
fn doubled_packets_count_once() {
    for (seen, truth) in through(60, Knobs { loss: 0.02, cm: Some(true), ..Knobs::default() }, |tap| Tap {
        doubles: 0.5,
        ..tap
    }) {
        let mut differences = Differences::default();
        differences.packets(&seen, &truth);
        differences.messages(&seen, &truth, &[]);
        differences.retries(&seen, &truth);
        assert_eq!(differences.0, [""; 0]);
    }
}

#[test]
fn one_direction_alone_counts_messages_and_blames_no_timeout() {
    let knobs = Knobs { loss: 0.02, both_ways: Some(false), ..Knobs::default() };
    for only_from in End::BOTH {
        for (seen, truth) in through(60, knobs.clone(), |tap| Tap { only_from: Some(only_from), ..tap }) {
            let mut differences = Differences::default();
            differences.check(
                "messages",
                &(),
                seen.outcomes(Outcome::Complete),
                truth.totals.messages.values().sum(),
            );
            differences.check("goodput", &(), seen.tally.packets.goodput_bytes, truth.totals.goodput_bytes);
            differences.check(
                "resent",
                &(),
                seen.tally.packets.retransmitted_packets,
                truth.totals.retransmitted_packets,
            );
            differences.check("NAKs", &(), seen.naks(Nak::Sequence), truth.totals.naks["sequence"]);
            differences.check(
                "blame",
                &(),
                seen.count(IncidentKind::Timeout) + seen.tally.packets.capture_lost_packets,
                0,
            );
            assert_eq!(differences.0, [""; 0]);
        }
    }
}

fn join_and_leave(starts: Starts) {
    let knobs = Knobs { messages: 100, starts: Some(starts), ..Knobs::default() };
    let (mut wrong, mut timed, mut all) = (Vec::new(), 0, 0);
    for (seen, truth) in through(150, knobs, |tap| Tap { during: 80_000..400_000, ..tap }) {
        let packets = &seen.tally.packets;
        assert_eq!(
            (seen.network_loss(), seen.outcomes(Outcome::Failed), packets.capture_lost_packets),
            (0, 0, 0)
        );
        assert_eq!(packets.goodput_bytes, truth.totals.goodput_bytes);
        for message in seen.messages.iter().filter(|message| message.ack_latency_ns.is_some()) {
            let same = truth.messages.iter().find(|truth| {
                (truth.dst, truth.qpn, truth.first_psn)
                    == (message.hosts.dst.ip(), message.qpn.get(), message.first_psn.get())
            });
            timed += 1;
            let truly = same.and_then(|truth| truth.ack_latency_ns);
            wrong.extend((truly != message.ack_latency_ns).then(|| format!("{message:?}, truly {truly:?}")));
        }
        all += truth.messages.iter().filter(|message| message.ack_latency_ns.is_some()).count();
    }
    assert!(wrong.is_empty() && 10 * timed > 7 * all, "{} of {timed} of {all}: {wrong:#?}", wrong.len());
}

#[test]
fn joining_and_leaving_in_the_middle_shows_no_loss() {
    join_and_leave(Starts::Random);
}

#[test]
fn joining_qps_that_run_in_step_shows_no_loss() {
    join_and_leave(Starts::Zero);
    join_and_leave(Starts::NearWrap);
}

#[test]
fn replies_recorded_before_their_requests_change_no_count() {
    for seed in 0..100 {
        let knobs = Knobs {
            starts: Some(Starts::Random),
            both_ways: Some(false),
            taps: vec![Tap::at(End::Passive)],
            ..Knobs::default()
        };
        let (mut frames, truth) = Fabric::random(seed, &knobs).run();
        let is_request =
            |frame: &rocetap_sim::Frame| matches!(frame.label.unwrap().kind, Kind::Request { .. });
        frames.iter_mut().filter(|frame| is_request(frame)).for_each(|frame| frame.time_ns += 900);
        frames.sort_by_key(|frame| frame.time_ns);
        let mut run = Run::new();
        run.feed_all(frames.iter().map(|frame| (frame.time_ns, &frame.data[..])));
        let (seen, truth) = (run.finish(), &truth.taps[0]);
        let mut differences = Differences::default();
        differences.packets(&seen, truth);
        differences.check("complete", &(), seen.outcomes(Outcome::Complete), truth.messages.len() as u64);
        assert_eq!(differences.0, [""; 0], "seed {seed}");
    }
}

#[test]
fn a_clock_that_steps_back_changes_no_count() {
    for seed in 0..40 {
        let knobs =
            Knobs { loss: 0.02, cm: Some(true), taps: vec![Tap::at(End::Active)], ..Knobs::default() };
        let (frames, truth) = Fabric::random(seed, &knobs).run();
        let stepped = |at: usize| if at > frames.len() / 2 { 3_600_000_000_000 } else { 0 };
        let mut run = Run::new();
        run.feed_all(
            frames.iter().enumerate().map(|(at, frame)| (frame.time_ns - stepped(at), &frame.data[..])),
        );
        let (seen, truth) = (run.finish(), &truth.taps[0]);
        let mut differences = Differences::default();
        differences.packets(&seen, truth);
        differences.messages(&seen, truth, &[Time::Fct, Time::AckLatency]);
        assert_eq!(differences.0, [""; 0], "seed {seed}");
    }
}

#[test]
fn storage_behind_a_lossy_mirror_gets_right_latencies_or_none() {
    let knobs = Knobs {
        storage: Some(rocetap_sim::Protocol::Nvme),
        messages: 200,
        starts: Some(Starts::Random),
        ..Knobs::default()
    };
    let whole = through(20, knobs.clone(), |tap| tap);
    let holed = through(20, knobs, |tap| Tap { drops: 0.005, bursts: 0.001, burst_len: 30, ..tap });
    let (mut measured, mut wrong) = (0, 0);
    for ((seen, _), (_, truth)) in holed.iter().zip(&whole) {
        for io in seen.ios.iter().filter(|io| matches!(io.outcome, IoOutcome::Completed { .. })) {
            let same = truth.ios.iter().find(|truth| {
                (truth.start_ns, u64::from(truth.command_id), truth.host)
                    == (io.start_ns, io.tag, io.key.hosts.src.ip())
            });
            wrong += u32::from(io.iol_ns != same.unwrap().iol_ns);
            measured += 1;
        }
    }
    assert_eq!(wrong, 0, "of {measured}");
    assert_near(f64::from(measured), sum(&whole, |_, truth| truth.ios.len() as u64), 0.2);
}

#[test]
fn replies_recorded_after_the_retries_that_they_triggered_invent_no_timeouts() {
    let (mut measured, mut true_count, mut naks) = (0, 0, 0);
    for seed in 0..60 {
        let ops = vec![Op::Send, Op::Write];
        let knobs = Knobs {
            loss: 0.01,
            ops,
            both_ways: Some(false),
            taps: vec![Tap::at(End::Active)],
            ..long_runs()
        };
        let (mut frames, truth) = Fabric::random(seed, &knobs).run();
        let is_reply = |kind| matches!(kind, Kind::Ack { .. } | Kind::Nak { .. });
        frames
            .iter_mut()
            .filter(|frame| is_reply(frame.label.unwrap().kind))
            .for_each(|frame| frame.time_ns += 100_000);
        frames.sort_by_key(|frame| frame.time_ns);
        let mut run = Run::new();
        run.feed_all(frames.iter().map(|frame| (frame.time_ns, &frame.data[..])));
        let seen = run.finish();
        (measured, naks) = (measured + seen.count(IncidentKind::Timeout), naks + seen.naks(Nak::Sequence));
        true_count += truth.taps[0].totals.timeouts;
    }
    assert!(
        naks > 1000 && measured <= true_count,
        "{measured} timeouts, truly {true_count}, among {naks} NAKs"
    );
}

//! Lists the ways in which a tracker's reports differ from the simulator's truth.

use std::collections::BTreeMap;
use std::fmt::Debug;

use rocetap_sim::{Ambiguity, Cause, TapTruth};
use rocetap_track::{Incident, IncidentKind, IoOutcome, Nak, Outcome};

use super::Seen;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    Fct,
    AckLatency,
}

#[derive(Default)]
pub struct Differences(pub Vec<String>);

impl Differences {
    pub fn check<T: PartialEq + Debug>(&mut self, what: &str, of: &dyn Debug, measured: T, truth: T) {
        if measured != truth {
            self.0.push(format!("{what}: {measured:?}, truly {truth:?} {of:?}"));
        }
    }

    /// What needs no pairing.
    pub fn packets(&mut self, seen: &Seen, truth: &TapTruth) {
        let (measured, totals) = (&seen.tally.packets, &truth.totals);
        for (what, measured, truth) in [
            ("frames", seen.tally.frames.frames, truth.frames),
            ("packets", measured.roce_packets, totals.roce_packets),
            ("goodput", measured.goodput_bytes, totals.goodput_bytes),
            ("retransmitted", measured.retransmitted_packets, totals.retransmitted_packets),
            ("late", measured.late_packets, totals.late_packets),
            ("duplicates", measured.duplicate_packets, totals.duplicate_packets),
            ("marks", measured.ecn_marked_packets, totals.ecn_marked_packets),
            ("cnps", measured.cnps, totals.cnps),
            ("lost by the capture", measured.capture_lost_packets, totals.capture_lost_packets),
            (
                "packets by pair",
                seen.traffic.iter().map(|pair| pair.counts.roce_packets).sum(),
                totals.roce_packets,
            ),
        ] {
            self.check(what, &(), measured, truth);
        }
        for nak in Nak::ALL {
            self.check("NAKs", &nak, seen.naks(nak), totals.naks[nak.name()]);
        }
    }

    /// Every message, with its times. A time that `may_lack` names may be absent, but never wrong.
    pub fn messages(&mut self, seen: &Seen, truth: &TapTruth, may_lack: &[Time]) {
        self.check("messages", &(), seen.messages.len(), truth.messages.len());
        let measured: BTreeMap<_, _> = (seen.messages.iter())
            .map(|message| {
                (
                    (
                        message.hosts.src.ip(),
                        message.hosts.dst.ip(),
                        message.qpn.get(),
                        message.first_psn.get(),
                    ),
                    message,
                )
            })
            .collect();
        for truth in &truth.messages {
            let key = (truth.src, truth.dst, truth.qpn, truth.first_psn);
            let outcome = format!("{:?}", truth.outcome);
            let Some(message) = measured.get(&key) else {
                // One whose start was never seen goes by another PSN.
                self.check("outcome of a missing message", truth, "Incomplete", &outcome);
                continue;
            };
            self.check("op", &key, format!("{:?}", message.op), format!("{:?}", truth.op));
            self.check("outcome", truth, format!("{:?}", message.outcome), outcome);
            if message.outcome == Outcome::Complete {
                self.check("bytes", &key, message.bytes, truth.bytes);
                for (what, measured, true_ns) in [
                    (Time::Fct, message.fct_ns, truth.fct_ns),
                    (Time::AckLatency, message.ack_latency_ns, truth.ack_latency_ns),
                ] {
                    self.check(
                        &format!("{what:?}"),
                        truth,
                        measured,
                        true_ns.filter(|_| measured.is_some() || !may_lack.contains(&what)),
                    );
                }
            }
        }
    }

    /// Holds each timeout to its own retry, unless the simulator says that this tap cannot know of it.
    pub fn retries(&mut self, seen: &Seen, truth: &TapTruth) {
        let mut matched = 0;
        for retry in &truth.retries {
            let timeouts = seen.verdicts(retry, IncidentKind::Timeout);
            let allowed = match (retry.cause, retry.ambiguity) {
                (Cause::Timeout, None) => 1..=1,
                (Cause::Timeout, Some(_)) | (_, Some(Ambiguity::Delayed)) => 0..=1,
                _ => 0..=0,
            };
            self.check("timeouts", retry, timeouts, timeouts.clamp(*allowed.start(), *allowed.end()));
            matched += timeouts;
        }
        self.check("timeouts at no retry", &(), seen.count(IncidentKind::Timeout), matched);
    }

    pub fn nothing_unexplained(&mut self, seen: &Seen, truth: &TapTruth) {
        let ambiguous = truth.retries.iter().filter(|retry| retry.ambiguity.is_some());
        let excused: u64 =
            ambiguous.map(|retry| seen.verdicts(retry, IncidentKind::UnexplainedRetry).min(1)).sum();
        // Just after a NAK, an implied NAK looks like a second retry for that NAK.
        let follows_nak = |retry: &Incident| {
            seen.incidents.iter().any(|nak| {
                matches!(nak.kind, IncidentKind::Nak { .. })
                    && nak.hosts == retry.hosts
                    && retry.time_ns.wrapping_sub(nak.time_ns) < 1_000_000
            })
        };
        let unexplained = seen.incidents.iter().filter(|retry| retry.kind == IncidentKind::UnexplainedRetry);
        let alone = unexplained.filter(|retry| !follows_nak(retry)).count() as u64;
        self.check("unexplained", &truth.ambiguous, alone, alone.min(excused));
    }

    pub fn ios(&mut self, seen: &Seen, truth: &TapTruth) {
        self.check("I/Os", &(), seen.ios.len(), truth.ios.len());
        self.check("I/Os started", &(), seen.ios_started, seen.ios.len());
        let measured: BTreeMap<_, _> = seen
            .ios
            .iter()
            .map(|io| ((io.key.hosts.src.ip(), io.key.hosts.dst.ip(), io.start_ns, io.tag), io))
            .collect();
        for truth in &truth.ios {
            let Some(io) =
                measured.get(&(truth.host, truth.target, truth.start_ns, u64::from(truth.command_id)))
            else {
                self.0.push(format!("missing I/O: {truth:?}"));
                continue;
            };
            let status = if let IoOutcome::Completed { status } = io.outcome { Some(status) } else { None };
            self.check(
                "I/O",
                truth,
                (io.key.namespace, io.bytes, status),
                (truth.namespace, truth.bytes, truth.status),
            );
            self.check("I/O op", truth, format!("{:?}", io.key.op), format!("{:?}", truth.op));
            self.check("IOL", truth, io.iol_ns, truth.iol_ns);
            self.check(
                "DAL",
                truth,
                io.dal_ns,
                truth.dal_ns.filter(|_| io.dal_ns.is_some() || !truth.disturbed),
            );
            self.check(
                "DPL",
                truth,
                io.dpl_ns,
                truth.dpl_ns.filter(|_| io.dpl_ns.is_some() || !truth.disturbed),
            );
        }
    }
}

/// How often the simulator's ambiguities apply, beside how often the tracker needs them.
#[derive(Debug, Default)]
pub struct Score {
    retries: u64,
    ambiguous: u64,
    timeouts: u64,
    ambiguous_timeouts: u64,
    missed_timeouts: u64,
    false_timeouts: u64,
    implied_naks: u64,
    missed_implied_naks: u64,
    false_implied_naks: u64,
    unexplained: u64,
}

impl Score {
    /// An ambiguity excuses one retry, but most of the ambiguous ones must still be judged rightly.
    pub fn assert_mostly_right(&self) {
        let is_right = 8 * self.missed_timeouts <= self.timeouts
            && 10_000 * self.false_timeouts <= self.retries
            && 5 * self.missed_implied_naks <= self.implied_naks
            && 64 * self.false_implied_naks <= self.implied_naks
            && 20 * self.unexplained <= self.retries;
        assert!(is_right, "{self:?}");
    }

    pub fn add(&mut self, seen: &Seen, truth: &TapTruth) {
        let mut excess = BTreeMap::new();
        for retry in &truth.retries {
            let is_called = |kind| seen.verdicts(retry, kind) > 0;
            let (is_timeout, is_implied) = (retry.cause == Cause::Timeout, retry.cause == Cause::ImpliedNak);
            for (count, counts) in [
                (&mut self.retries, true),
                (&mut self.ambiguous, retry.ambiguity.is_some()),
                (&mut self.timeouts, is_timeout),
                (&mut self.ambiguous_timeouts, is_timeout && retry.ambiguity.is_some()),
                (&mut self.missed_timeouts, is_timeout && !is_called(IncidentKind::Timeout)),
                (&mut self.false_timeouts, !is_timeout && is_called(IncidentKind::Timeout)),
                (&mut self.implied_naks, is_implied),
                (&mut self.unexplained, is_called(IncidentKind::UnexplainedRetry)),
            ] {
                *count += u64::from(counts);
            }
            *excess.entry((retry.dst, retry.qpn)).or_insert(0_i64) -= i64::from(is_implied);
        }
        // By QP, as users read them: of two retries within a round trip, either may be the one for the NAK.
        for implied in seen.incidents.iter().filter(|incident| incident.kind == IncidentKind::ImpliedNak) {
            *excess.entry((implied.hosts.dst.ip(), implied.qpn.unwrap().get())).or_insert(0) += 1;
        }
        for excess in excess.into_values() {
            *if excess > 0 { &mut self.false_implied_naks } else { &mut self.missed_implied_naks } +=
                excess.unsigned_abs();
        }
    }
}

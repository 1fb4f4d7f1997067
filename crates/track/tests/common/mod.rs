//! Runs a tracker over frames and keeps what it reports.

#![allow(dead_code)]

pub mod compare;
pub mod seeds;
pub mod wire;

use rocetap_sim::{Fabric, RetryTruth, TapTruth};
use rocetap_track::*;

#[derive(Default)]
pub struct Seen {
    pub messages: Vec<Message>,
    pub incidents: Vec<Incident>,
    pub traffic: Vec<Traffic>,
    pub ios: Vec<Io>,
    pub ios_started: usize,
    pub traced: Vec<TracedPacket>,
    pub connections: Vec<Connection>,
    pub hangs: Vec<Hang>,
    pub tally: Tally,
    /// Reliable flows that were never paired.
    pub unpaired_flows: u64,
}

impl Sink for Seen {
    fn message(&mut self, message: &Message) {
        self.messages.push(*message);
    }

    fn incident(&mut self, incident: &Incident) {
        self.incidents.push(*incident);
    }

    fn traffic(&mut self, traffic: &Traffic) -> bool {
        self.traffic.push(*traffic);
        true
    }

    fn connection(&mut self, connection: &Connection) {
        self.connections.push(*connection);
    }

    fn hang(&mut self, hang: &Hang) {
        self.hangs.push(*hang);
    }

    fn pause(&mut self, _: &PauseFrame) {}

    fn io_started(&mut self, _: &IoKey) {
        self.ios_started += 1;
    }

    fn io(&mut self, io: &Io) {
        self.ios.push(*io);
    }

    fn traced_packet(&mut self, traced: &TracedPacket, _: &[u8]) {
        self.traced.push(*traced);
    }
}

/// The kind whose counter an incident goes to.
fn counted_as(incident: &Incident) -> IncidentKind {
    match incident.kind {
        IncidentKind::ExtraTimeout => IncidentKind::Timeout,
        IncidentKind::UnexplainedLoss => IncidentKind::UnexplainedRetry,
        kind => kind,
    }
}

impl Seen {
    pub fn count(&self, kind: IncidentKind) -> u64 {
        self.incidents.iter().filter(|incident| counted_as(incident) == kind).count() as u64
    }

    /// The incidents of this kind at the packets of one true retry.
    pub fn verdicts(&self, retry: &RetryTruth, kind: IncidentKind) -> u64 {
        let is_verdict = |incident: &&Incident| {
            (counted_as(incident), incident.hosts.dst.ip(), incident.qpn)
                == (kind, retry.dst, Some(Qpn::new(retry.qpn)))
                && retry.times_ns.contains(&incident.time_ns)
        };
        self.incidents.iter().filter(is_verdict).count() as u64
    }

    pub fn naks(&self, wanted: Nak) -> u64 {
        let is_wanted =
            |incident: &&Incident| matches!(incident.kind, IncidentKind::Nak { nak, .. } if nak == wanted);
        self.incidents.iter().filter(is_wanted).count() as u64
    }

    pub fn outcomes(&self, outcome: Outcome) -> u64 {
        self.messages.iter().filter(|message| message.outcome == outcome).count() as u64
    }

    /// Every sign of loss in the network.
    pub fn network_loss(&self) -> u64 {
        self.incidents.len() as u64 + self.tally.packets.retransmitted_packets
    }
}

pub struct Run {
    pub tracker: Tracker,
    pub seen: Seen,
}

impl Run {
    pub fn new() -> Self {
        Self::with(&Settings { qp_pairs: 1 << 14, ..Settings::offline(1) })
    }

    pub fn with(settings: &Settings) -> Self {
        Self { tracker: Tracker::new(settings).unwrap(), seen: Seen::default() }
    }

    pub fn feed(&mut self, time_ns: u64, data: &[u8]) {
        self.tracker.process(&[Frame { time_ns, link: LinkType::Ethernet, port: 0, data }], &mut self.seen);
    }

    pub fn feed_all<'a>(&mut self, frames: impl IntoIterator<Item = (u64, &'a [u8])>) {
        let frames: Vec<_> = frames
            .into_iter()
            .map(|(time_ns, data)| Frame { time_ns, link: LinkType::Ethernet, port: 0, data })
            .collect();
        self.tracker.process(&frames, &mut self.seen);
    }

    pub fn finish(mut self) -> Seen {
        self.seen.unpaired_flows = self.tracker.occupancy().unpaired_flows;
        while !self.tracker.finish(&mut self.seen) {}
        self.seen.tally = self.tracker.take_tally();
        let left = self.tracker.occupancy();
        assert_eq!(
            (left.pool_entries, left.unpaired_flows),
            (0, 0),
            "the end of the input leaves nothing open"
        );
        self.seen
    }
}

/// What a tracker makes of each tap of a fabric, beside that tap's truth.
pub fn observe(fabric: &Fabric) -> Vec<(Seen, TapTruth)> {
    let (frames, truth) = fabric.clone().run();
    let at_tap = |(tap, truth)| {
        let mut run = Run::new();
        run.feed_all(
            frames.iter().filter(|frame| frame.tap == tap).map(|frame| (frame.time_ns, &frame.data[..])),
        );
        (run.finish(), truth)
    };
    truth.taps.into_iter().enumerate().map(at_tap).collect()
}

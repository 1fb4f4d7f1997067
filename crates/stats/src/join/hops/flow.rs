//! What the points have seen of one stream of packets, and the digests of it that wait to be compared.

use rocetap_track::{Psn, Qpn, Stream};

use crate::handoff::{Digest, Psns, RANGE};
use crate::join::clocks::Instant;

/// Without a reply to so many, a management datagram is taken to have been sent again.
const UNANSWERED_DATAGRAMS: u64 = 3;

/// A range with more has been sent again and again.
const COMPARED_ROWS: usize = 512;

/// A digest, and where it belongs.
pub(super) struct Row {
    pub point: usize,
    /// Its range's first PSN, in a count that does not wrap.
    pub base: i64,
    end_ns: u64,
    pub digest: Digest,
    /// Those that have given their clues to the order of the points.
    pub weighed: Psns,
}

impl Row {
    pub fn end(&self) -> Instant {
        (self.point, self.end_ns)
    }
}

/// The PSNs that a point saw exactly once, among the rows of one range.
pub(super) fn seen_once(rows: &[Row], point: usize) -> Psns {
    let (mut seen, mut again) = (0, 0);
    for Row { digest, .. } in rows.iter().filter(|row| row.point == point) {
        again |= digest.seen & if digest.copies > 1 { Psns::MAX } else { seen };
        seen |= digest.seen;
    }
    seen & !again
}

/// When one packet crossed two points, for some of these PSNs of one range.
pub(super) fn sampled_times(rows: &[Row], points: [usize; 2], psns: Psns) -> impl Iterator<Item = [u64; 2]> {
    let once = psns & seen_once(rows, points[0]) & seen_once(rows, points[1]);
    let samples = move |point: usize| {
        let own = rows.iter().filter(move |row| row.point == point && row.digest.seen & once != 0);
        own.flat_map(move |Row { digest, .. }| {
            digest.samples().filter(move |&(place, _)| (once & digest.seen) >> place & 1 == 1)
        })
    };
    let mut other_ns = [None; RANGE as usize];
    samples(points[1]).for_each(|(place, time_ns)| other_ns[place as usize] = Some(time_ns));
    samples(points[0]).filter_map(move |(place, time_ns)| Some([time_ns, other_ns[place as usize]?]))
}

/// One point's view of a flow.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub point: usize,
    pub ttl: u8,
    pub packets: u64,
    /// A bit for each point that has seen one of the same packets.
    pub beside: u64,
    /// The lowest PSN and the highest.
    pub psns: [i64; 2],
    /// Of the recent packets that are known to have arrived, those that it saw and those that it did not.
    pub recent: [u32; 2],
}

impl View {
    /// If not, the flow has other paths beside it, or its mirror misses too much to be worth a hop.
    pub fn sees_most(&self) -> bool {
        self.recent[0] >= 4 * self.recent[1].saturating_sub(8)
    }

    pub fn note_arrivals(&mut self, seen: u32, unseen: u32) {
        const MEMORY: u32 = 1 << 12;
        let shift = u32::from(self.recent[0] + self.recent[1] > MEMORY);
        self.recent = [(self.recent[0] >> shift) + seen, (self.recent[1] >> shift) + unseen];
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct FlowKey {
    /// Which of its two hosts sends it.
    pub side: usize,
    pub qpn: Qpn,
    pub stream: Stream,
}

#[derive(Default)]
pub(super) struct Flow {
    pub views: Vec<View>,
    pub rows: Vec<Row>,
    latest_psn: Option<i64>,
    /// The highest PSN that the far end has acknowledged.
    pub acknowledged: Option<i64>,
    pub has_retransmitted: bool,
    pub last: Instant,
}

impl Flow {
    fn unwrapped(&mut self, psn: u32) -> i64 {
        let latest = *self.latest_psn.get_or_insert(psn.into());
        latest + i64::from(Psn::new(psn).since(Psn::new(latest as u32)))
    }

    pub fn add(&mut self, (point, end_ns): Instant, digest: Digest) {
        let base = self.unwrapped(digest.base);
        let psns = [digest.seen.trailing_zeros(), digest.seen.ilog2()].map(|place| base + i64::from(place));
        let place = self.views.iter().position(|view| view.point == point).unwrap_or_else(|| {
            self.views.push(View { point, ttl: 0, packets: 0, beside: 0, psns, recent: [0; 2] });
            self.views.len() - 1
        });
        let view = &mut self.views[place];
        view.ttl = digest.ttl;
        view.packets += digest.packets();
        view.psns = [view.psns[0].min(psns[0]), view.psns[1].max(psns[1])];
        self.has_retransmitted |= digest.retransmitted != 0;
        let row = Row { point, base, end_ns, digest, weighed: 0 };
        (self.latest_psn, self.last) = (Some(base), row.end());
        self.rows.push(row);
    }

    /// Puts the rows in order, and notes which points they have in common.
    pub fn sort(&mut self, stream: Stream) {
        self.rows.sort_by_key(|row| row.base);
        let all = self.points();
        if stream == Stream::ArpReplies {
            self.views.iter_mut().for_each(|view| view.beside = all);
        }
        let is_known = self.views.iter().all(|view| view.beside | 1 << view.point == all);
        let ranges = self.rows.chunk_by(|one, other| one.base == other.base);
        for rows in ranges.filter(|rows| !is_known && rows.len() <= COMPARED_ROWS) {
            // A packet that is sent again may take another path.
            let is_again =
                |row: &Row| row.digest.retransmitted | row.digest.seen & !seen_once(rows, row.point);
            let again = rows.iter().fold(0, |again, row| again | is_again(row));
            for view in &mut self.views {
                let own = seen_once(rows, view.point) & !again;
                rows.iter()
                    .filter(|row| row.digest.seen & own != 0)
                    .for_each(|row| view.beside |= 1 << row.point);
            }
        }
    }

    pub fn acknowledge(&mut self, psn: Psn) {
        self.acknowledged = self.acknowledged.max(Some(self.unwrapped(psn.get())));
    }

    pub fn view(&self, point: usize) -> Option<&View> {
        self.views.iter().find(|view| view.point == point)
    }

    /// Whether two points have seen one of its packets.
    pub fn joins(&self, [one, other]: [usize; 2]) -> bool {
        self.view(one).is_some_and(|view| view.beside >> other & 1 == 1)
    }

    /// A bit for each point that has seen it.
    pub fn points(&self) -> u64 {
        self.views.iter().fold(0, |all, view| all | 1 << view.point)
    }

    /// Whether its sender has tried again and again, and has never had a reply.
    pub fn is_unanswered(&self, key: FlowKey, has_replies: bool) -> bool {
        match key.stream {
            Stream::Requests => self.acknowledged.is_none() && self.has_retransmitted,
            _ => {
                key.is_management()
                    && !has_replies
                    && self.views.iter().any(|view| view.packets >= UNANSWERED_DATAGRAMS)
            }
        }
    }
}

impl FlowKey {
    pub fn is_management(self) -> bool {
        self.stream == Stream::Unreliable && self.qpn == Qpn::MANAGEMENT
    }
}

//! Compares one flow's digests along its route.

use rocetap_track::{HostPair, Stream};

use super::flow::{Flow, FlowKey, Row, sampled_times, seen_once};
use super::ledger::{Doubt, Passage};
use super::order::Route;
use super::{IDLE_NS, Settling};
use crate::handoff::{Digest, Psns, each_of};
use crate::{SECOND_NS, Source, Span};

/// The clocks' offset is known no better than this.
const EDGE_NS: u64 = 5_000_000;
/// A capture that ends so soon before a QP gets stuck, and holds all of it that arrived, ended for want of packets.
const ONSET_NS: u64 = 5 * SECOND_NS;

/// How old a packet's digests must be.
#[derive(Clone, Copy)]
pub(super) struct Waits {
    /// If every point has shown it once, or it has arrived.
    pub match_ns: u64,
    /// If not: longer than the ACK timeouts in use.
    pub retry_ns: u64,
    /// If it is still being sent again.
    pub longest_ns: u64,
    /// And how long a silent flow is kept.
    pub idle_ns: u64,
}

impl Waits {
    pub fn new(source: Source, is_crowded: bool) -> Self {
        let match_ns = match source {
            _ if is_crowded => SECOND_NS / 4,
            Source::Live => SECOND_NS / 2,
            Source::File => 2 * SECOND_NS,
        };
        let [retry_ns, longest_ns] =
            [5, 30].map(|seconds| if is_crowded { match_ns } else { seconds * SECOND_NS });
        Self { match_ns, retry_ns, longest_ns, idle_ns: if is_crowded { SECOND_NS } else { IDLE_NS } }
    }
}

pub(super) struct Comparison<'a, 'b> {
    pub hosts: HostPair,
    pub key: FlowKey,
    pub route: Route,
    pub is_unanswered: bool,
    pub waits: Waits,
    pub settling: &'a mut Settling<'b>,
}

pub(super) fn union<'a>(rows: impl IntoIterator<Item = &'a Row>, of: impl Fn(&Digest) -> Psns) -> Psns {
    rows.into_iter().fold(0, |all, row| all | of(&row.digest) & row.digest.seen)
}

pub(super) fn at(rows: &[Row], point: usize) -> impl Iterator<Item = &Row> + Clone {
    rows.iter().filter(move |row| row.point == point)
}

pub(super) fn restart_of(digest: &Digest) -> Psns {
    digest.restart.map_or(0, |place| 1 << place)
}

/// Takes the PSNs on one path a stage further. Among parallel points, those that were seen once follow the point that
/// saw them, and the others pass the stage by.
fn branch((mut path, psns): (Vec<usize>, Psns), stage: &[usize], rows: &[Row]) -> Vec<(Vec<usize>, Psns)> {
    let used = Vec::from_iter(
        stage.iter().copied().filter(|&point| stage.len() == 1 || at(rows, point).next().is_some()),
    );
    if let [only] = used[..]
        && (stage.len() == 1 || psns & !union(at(rows, only), |digest| digest.seen) == 0)
    {
        path.push(only);
        return vec![(path, psns)];
    }
    let (sent_once, mut rest) = (psns & !union(rows, |digest| digest.retransmitted), psns);
    let mut paths = Vec::new();
    for point in used {
        let own = rest & sent_once & seen_once(rows, point);
        rest &= !own;
        paths.push(([&path[..], &[point]].concat(), own));
    }
    paths.push((path, rest));
    paths.retain(|&(_, psns)| psns != 0);
    paths
}

/// What one point saw of one PSN.
pub(super) struct Copies {
    point: usize,
    pub count: u64,
    marked: u64,
    pub restarts: u64,
    span: Span,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    SentOnce,
    Repeated,
    /// Repeated, and not known to have arrived.
    Stuck,
}

/// A PSN that some point missed, or saw more than once.
pub(super) struct Odd {
    /// At those points of a path that were watching, and at the first that saw the most.
    pub along: Vec<Copies>,
    most: Copies,
    pub has_arrived: bool,
    pub is_repeated: bool,
}

impl Comparison<'_, '_> {
    pub fn settle(mut self, flow: &mut Flow) {
        let mut rows = std::mem::take(&mut flow.rows);
        for range in rows.chunk_by_mut(|one, other| one.base == other.base) {
            let settled = self.settle_range(flow, range);
            range.iter_mut().for_each(|row| row.digest.remove(settled));
        }
        rows.retain(|row| row.digest.seen != 0);
        rows.shrink_to(2 * rows.len());
        flow.rows = rows;
    }

    /// Gives the PSNs that it is done with.
    fn settle_range(&mut self, flow: &mut Flow, rows: &[Row]) -> Psns {
        let all = union(rows, |digest| digest.seen);
        let mut paths = vec![(Vec::new(), all)];
        for stage in &self.route.stages {
            paths = paths.into_iter().flat_map(|path| branch(path, stage, rows)).collect();
        }
        paths.into_iter().fold(0, |settled, (path, psns)| settled | self.settle_path(flow, rows, &path, psns))
    }

    /// Of `all`, those that are due: that every point saw once, and the others. And those that have arrived.
    pub fn due(&self, flow: &Flow, rows: &[Row], path: &[usize], all: Psns) -> [Psns; 3] {
        let (present, waits) = (self.settling.present, self.waits);
        let younger =
            |age_ns: u64| union(rows.iter().filter(|row| present.age_ns(row.end()) < age_ns), |it| it.seen);
        let regular = path.iter().fold(all, |all, &point| all & seen_once(rows, point));
        let (matched, arrived) = (!younger(waits.match_ns), self.arrived(flow, rows, path));
        let (regular, mut odd) = (regular & matched, all & !regular);
        if odd != 0 {
            let overdue =
                union(rows.iter().filter(|row| present.age_ns(row.end()) >= waits.longest_ns), |it| it.seen);
            odd &= matched & arrived | !younger(waits.retry_ns) | overdue;
        }
        [regular, odd, arrived]
    }

    fn settle_path(&mut self, flow: &mut Flow, rows: &[Row], path: &[usize], all: Psns) -> Psns {
        let [regular, odd, arrived] = self.due(flow, rows, path, all);
        if regular | odd != 0 {
            self.settling.clocks.note_given_up(self.waits.match_ns);
        }
        if path.len() > 1 && self.key.stream != Stream::ArpReplies {
            if regular != 0 {
                self.count_regular(rows, path, regular);
            }
            each_of(odd).for_each(|place| self.count_odd(flow, rows, path, place));
            let arrived = (regular | odd) & arrived;
            for view in &mut flow.views {
                let seen = arrived & union(at(rows, view.point), |digest| digest.seen);
                view.note_arrivals(seen.count_ones(), (arrived & !seen).count_ones());
            }
        }
        regular | odd
    }

    fn is_guessed(&self, from: usize, to: usize) -> bool {
        self.route.guessed.contains(&[from.min(to), from.max(to)])
    }

    /// The PSNs of a range that are known to have reached the far end.
    fn arrived(&self, flow: &Flow, rows: &[Row], path: &[usize]) -> Psns {
        let up_to = |psn: i64| match u32::try_from(psn + 1 - rows[0].base) {
            Ok(count) => !Psns::MAX.unbounded_shl(count),
            Err(_) => 0,
        };
        // Had one been lost, the packets after it would have made the sender go back.
        let overtaken = || {
            let last = path.last().and_then(|&point| flow.view(point));
            last.map_or(0, |view| up_to(view.psns[1])) & !union(rows, |digest| digest.retransmitted)
        };
        match (self.key.stream, flow.acknowledged) {
            (Stream::Requests, Some(psn)) => up_to(psn),
            (Stream::Requests | Stream::Responses, _) => overtaken(),
            _ => 0,
        }
    }

    fn is_selected(&self, point: usize, time_ns: u64) -> bool {
        self.settling.selection.is_none_or(|it| it.holds(point, time_ns, &self.hosts, Some(self.key.qpn)))
    }

    fn selected(&self, rows: &[Row], point: usize) -> Psns {
        match self.settling.selection {
            None => Psns::MAX,
            Some(_) => union(at(rows, point), |digest| digest.seen_when(|ns| self.is_selected(point, ns))),
        }
    }

    pub fn is_reliable(&self) -> bool {
        matches!(self.key.stream, Stream::Requests | Stream::Responses)
    }

    /// Every point saw each of these once.
    fn count_regular(&mut self, rows: &[Row], path: &[usize], psns: Psns) {
        for &[from, to] in path.array_windows() {
            let count = |psns: Psns| u64::from(psns.count_ones());
            let [marked_before, marked] =
                [from, to].map(|point| union(at(rows, point), |digest| digest.marked));
            let (restarts, repeats) =
                (union(at(rows, from), restart_of), union(at(rows, from), |digest| digest.retransmitted));
            let mut span = Span::default();
            at(rows, from).for_each(|row| span.cover(row.digest.span()));
            let (selected, is_reliable) = (self.selected(rows, from), self.is_reliable());
            let is_guessed = self.is_guessed(from, to);
            let hop = self.settling.ledger.hop([from, to]);
            for (psns, is_selected) in [(psns & selected, true), (psns & !selected, false)] {
                let first_sent = count(psns & !repeats);
                let mut passage =
                    Passage { hosts: self.hosts, is_selected, span, is_guessed, ..Passage::default() };
                passage.packets = count(psns);
                passage.marks_added = count(psns & marked & !marked_before);
                passage.vouched = if is_reliable { first_sent } else { 0 };
                passage.exposed[Doubt::Restarted as usize] = count(psns & restarts);
                passage.exposed[Doubt::Repeated as usize] = count(psns & repeats & !restarts);
                passage.exposed[Doubt::Unproven as usize] = first_sent - passage.vouched;
                hop.add(&passage);
            }
            let mut times = sampled_times(rows, [from, to], psns & selected).peekable();
            if let Some(&[from_ns, to_ns]) = times.peek() {
                self.settling.clocks.align((from, from_ns), (to, to_ns));
            }
            times.for_each(|times_ns| hop.delays.add(times_ns));
        }
    }

    /// Whether a point would have captured these copies, had they come its way.
    fn was_watching(&self, point: usize, flow: &Flow, psn: i64, copies: &Copies, fate: Fate) -> bool {
        let (clocks, blind) = (&self.settling.clocks, self.settling.blind[point]);
        let Some(Span { start_ns, end_ns }) = clocks.convert(copies.span, copies.point, point) else {
            return self.is_unanswered;
        };
        let (watched, [lowest, highest]) =
            (clocks.watched(point), flow.view(point).map_or([psn; 2], |it| it.psns));
        // At the very edge of a capture, its PSNs say more than the clock.
        let with_margin = |time_ns: u64, is_later: bool| match is_later {
            true => time_ns.saturating_add(EDGE_NS),
            false => time_ns.saturating_sub(EDGE_NS),
        };
        // They say nothing of a repeat, if the flow reaches beyond the capture.
        let [first, last] =
            flow.view(copies.point).filter(|_| fate != Fate::SentOnce).map_or([psn; 2], |it| it.psns);
        let has_ended = match fate {
            Fate::Stuck if self.is_unanswered => false,
            // Where responses stop, the tap goes on seeing the requests for them.
            Fate::Stuck if self.key.stream == Stream::Requests && flow.acknowledged <= Some(highest) => {
                start_ns > watched.end_ns.saturating_add(ONSET_NS)
            }
            _ => end_ns > with_margin(watched.end_ns, last <= highest),
        };
        let was_blind =
            start_ns <= with_margin(blind.end_ns, true) && with_margin(blind.start_ns, false) <= end_ns;
        start_ns >= with_margin(watched.start_ns, first < lowest) && !has_ended && !was_blind
    }

    pub fn odd(&self, flow: &Flow, rows: &[Row], path: &[usize], place: u32) -> Option<Odd> {
        let has = |psns: Psns| u64::from(psns >> place & 1 == 1);
        let copies_at = |&point: &usize| {
            let mut all = Copies { point, count: 0, marked: 0, restarts: 0, span: Span::default() };
            for Row { digest, .. } in at(rows, point).filter(|row| has(row.digest.seen) == 1) {
                all.count += u64::from(digest.copies);
                all.marked += has(digest.marked) * u64::from(digest.copies);
                all.restarts += has(restart_of(digest)) * u64::from(digest.copies);
                all.span.cover(digest.span_of(place));
            }
            all
        };
        let mut along = Vec::from_iter(path.iter().map(copies_at));
        let most = along.iter().rev().max_by_key(|it| it.count).filter(|it| it.count > 0)?;
        let (most, psn) = (Copies { ..*most }, rows[0].base + i64::from(place));
        let has_arrived = has(self.arrived(flow, rows, path)) == 1;
        let is_repeated = self.is_unanswered
            || self.is_reliable() && (most.count > 1 || has(union(rows, |it| it.retransmitted)) == 1);
        along.retain(|it| {
            let fate = match is_repeated {
                true if (self.is_unanswered || !has_arrived) && it.count <= 1 => Fate::Stuck,
                true => Fate::Repeated,
                false => Fate::SentOnce,
            };
            it.count == most.count || self.was_watching(it.point, flow, psn, &most, fate)
        });
        Some(Odd { along, most, has_arrived, is_repeated })
    }

    fn count_odd(&mut self, flow: &Flow, rows: &[Row], path: &[usize], place: u32) {
        let Some(Odd { along, most, has_arrived, is_repeated }) = self.odd(flow, rows, path, place) else {
            return;
        };
        let is_selected = self.is_selected(most.point, most.span.start_ns);
        // What a later point saw, or the far end acknowledged, has passed all points before.
        for (nth, [from, to]) in along.array_windows().enumerate().rev() {
            let is_guessed = self.is_guessed(from.point, to.point);
            // If either of two points may be the later, only what both saw is known to have come out.
            let is_later =
                |it: &&Copies| !self.is_guessed(from.point, it.point) && !self.is_guessed(to.point, it.point);
            let later = along[nth + 2..].iter().filter(|it| !is_guessed || is_later(it));
            let passed_to = later.fold(u64::from(has_arrived), |most, it| most.max(it.count));
            let came_out = passed_to.max(if is_guessed { to.count.min(from.count) } else { to.count });
            let entered = came_out.max(from.count).max(to.count);
            let span = self.settling.clocks.convert(most.span, most.point, from.point).unwrap_or_default();
            let mut passage =
                Passage { hosts: self.hosts, is_selected, span, is_guessed, ..Passage::default() };
            passage.packets = entered;
            passage.marks_added = to.marked.saturating_sub(from.marked + entered - from.count);
            passage.missed = [from, to].map(|copies| came_out.saturating_sub(copies.count));
            let (missing, restarts) = (entered - came_out, from.restarts.min(entered));
            let doubt = match is_repeated {
                true if restarts > 0 => Some(Doubt::Restarted),
                true => Some(Doubt::Repeated),
                false => (!has_arrived).then_some(Doubt::Unproven),
            };
            match doubt.map(|doubt| doubt as usize) {
                Some(doubt) => (passage.exposed[doubt], passage.missing[doubt]) = (entered, missing),
                None => passage.vouched = entered,
            }
            self.settling.ledger.hop([from.point, to.point]).add(&passage);
        }
    }
}

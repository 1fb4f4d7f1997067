//! Puts one file's frames in order of time, and mends the times that cannot be right.
//!
//! It holds copies of the frames that it cannot pass on yet, up to a limit. Each interface keeps its own order. While
//! it holds none, and there is one interface, frames with unremarkable times go past it uncopied.

mod interface;
mod queue;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rocetap_wire::{FrameDigest, Notice, NoticeKind};

pub(crate) use self::interface::JUMP_NS;
use self::interface::{Interface, Surroundings, Verdict, WINDOW};
use self::queue::Held;
use crate::format::Marks;
use crate::{LATEST_NS, Record, Warning};

/// The most that is held, in bytes.
pub const HELD_LIMIT: usize = 64 << 20;
/// A pcapng file may declare an interface late, so nothing is passed on until this much is held.
const FIRST_HELD: usize = 4 << 20;
/// All that is kept of a frame while interfaces are merged: its headers in any wrapping, and a storage command.
const MERGED_FRAME_LEN: usize = 640;
/// The tracker remembers drops for far longer.
const DROPS_NOTICE_NS: u64 = 10_000_000;

/// An interface's number. Excerpts come out of order, and each run of them counts as an interface of its own.
type Key = (u64, u64);

/// The steps of a clock that several files share.
#[derive(Default)]
pub(crate) struct Steps {
    shift_ns: i64,
    /// When the latest was, and its size.
    latest: Option<(i64, i64)>,
}

pub(crate) type SharedSteps = Arc<Mutex<Steps>>;

/// A frame that has been passed on, and where its bytes are.
pub(crate) type Placed<L> = (Record<'static, L>, Range<usize>);

pub(crate) enum Next<L> {
    Frame(Placed<L>),
    NeedsInput,
    /// It is full, and these interfaces have nothing waiting.
    Starved(Vec<u64>),
    Empty,
}

pub(crate) struct Order<L> {
    interfaces: BTreeMap<Key, Interface<L>>,
    /// Those that more frames may come from.
    open: Range<u64>,
    /// Each interface is in one of these, unless it is empty and closed or given up on.
    heads: BinaryHeap<Reverse<(i64, u64, Key)>>,
    unjudged: Vec<Key>,
    held: usize,
    /// Nothing is passed on until this much is held.
    least_held: usize,
    holds_excerpts: bool,
    has_ended: bool,
    serial: u64,
    run: u64,
    shift_ns: i64,
    shared_steps: SharedSteps,
    latest_ns: i64,
    drops_ns: Option<u64>,
    pub notices: Vec<Notice>,
    strays: u64,
    steps: u64,
    longest_step_ns: i64,
    unmerged: u64,
}

impl<L: Copy> Order<L> {
    pub fn new(may_add_interfaces: bool, shared_steps: SharedSteps) -> Self {
        let shift_ns = shared_steps.lock().map_or(0, |steps| steps.shift_ns);
        Self {
            interfaces: BTreeMap::new(),
            open: 0..0,
            heads: BinaryHeap::new(),
            unjudged: Vec::new(),
            held: 0,
            least_held: if may_add_interfaces { FIRST_HELD } else { 0 },
            holds_excerpts: false,
            has_ended: false,
            serial: 0,
            run: 0,
            shift_ns,
            shared_steps,
            latest_ns: 0,
            drops_ns: None,
            notices: Vec::new(),
            strays: 0,
            steps: 0,
            longest_step_ns: 0,
            unmerged: 0,
        }
    }

    /// If frames may go past it: the time of the latest, and the size of the steps that are usual.
    pub fn bypass(&self) -> Option<(u64, u64)> {
        let is_idle = self.held == 0 && self.interfaces.len() == 1 && !self.holds_excerpts && !self.has_ended;
        let (_, only) =
            self.interfaces.first_key_value().filter(|(_, only)| is_idle && only.shift_ns == 0)?;
        Some((only.previous?.0.try_into().ok()?, only.disorder_ns as u64))
    }

    /// Takes the time and bytes of the latest frame that went past.
    pub fn end_bypass(&mut self, time_ns: u64) {
        if let Some(only) = self.interfaces.values_mut().next() {
            (only.previous, self.latest_ns) = (Some((time_ns as i64, None)), time_ns as i64);
        }
    }

    /// `is_wanted` leaves out the interfaces that another reading of the file takes.
    pub fn declare(&mut self, open: Range<u64>, holds_excerpts: bool, is_wanted: impl Fn(u64) -> bool) {
        if holds_excerpts && !std::mem::replace(&mut self.holds_excerpts, true) {
            self.least_held = HELD_LIMIT;
        }
        if open != self.open && !self.holds_excerpts {
            for number in (open.start.max(self.open.end)..open.end).filter(|&number| is_wanted(number)) {
                self.add((number, 0));
            }
        }
        self.open = open;
    }

    fn add(&mut self, key: Key) {
        self.interfaces.insert(key, Interface::new(self.shift_ns));
        self.unjudged.push(key);
    }

    pub fn push(&mut self, mut record: Record<'_, L>, marks: Marks) {
        if self.open.end > 1 {
            record.data = &record.data[..record.data.len().min(MERGED_FRAME_LEN)];
        }
        let frame = Held::new(record, marks, self.serial);
        let latest = self.interfaces.get(&(marks.interface, self.run)).and_then(|it| it.queue.frames.back());
        self.run +=
            u64::from(self.holds_excerpts && latest.is_some_and(|latest| latest.time_ns > frame.time_ns));
        let key = (marks.interface, self.run);
        if !self.interfaces.contains_key(&key) {
            self.add(key);
        }
        if let Some(interface) = self.interfaces.get_mut(&key) {
            interface.queue.push(frame, record.data);
        }
        (self.held, self.serial) = (self.held + frame.size(), self.serial + 1);
    }

    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// Stops waiting for interfaces that have nothing waiting.
    pub fn forget(&mut self, numbers: &[u64]) {
        self.unjudged.retain(|(number, _)| numbers.binary_search(number).is_err());
        self.interfaces.retain(|(number, _), _| numbers.binary_search(number).is_err());
    }

    /// Appends the frame's bytes to `bytes`.
    pub fn next(&mut self, bytes: &mut Vec<u8>) -> Next<L> {
        if self.held < self.least_held && !self.has_ended {
            return Next::NeedsInput;
        }
        self.least_held = if self.holds_excerpts { self.least_held } else { 0 };
        while let Some(&key) = self.unjudged.last() {
            if let Err(next) = self.judge_head(key) {
                return next;
            }
        }
        let Some(Reverse((time_ns, _, key))) = self.heads.pop() else {
            return if self.has_ended { Next::Empty } else { Next::NeedsInput };
        };
        let (start, interface) = (bytes.len(), self.interfaces.get_mut(&key));
        let Some((frame, interface)) = interface.and_then(|it| Some((it.queue.pop(bytes)?, it))) else {
            return Next::Empty;
        };
        if interface.previous.replace((frame.time_ns, Some(frame.sender))).is_none() {
            interface.first_ns = frame.time_ns;
        }
        interface.judged -= 1;
        self.unmerged +=
            u64::from(self.open.end > 1 && self.latest_ns - time_ns > JUMP_NS.max(interface.disorder_ns));
        (self.held, self.latest_ns) = (self.held - frame.size(), self.latest_ns.max(time_ns));
        self.unjudged.push(key);
        self.give_notices(&frame, time_ns as u64, &bytes[start..]);
        let record =
            Record { time_ns: time_ns as u64, link: frame.link, data: &[], wire_len: frame.wire_len };
        Next::Frame((record, start..bytes.len()))
    }

    fn give_notices(&mut self, frame: &Held<L>, time_ns: u64, data: &[u8]) {
        let mut give = |kind| self.notices.push(Notice { time_ns, kind });
        if frame.follows_drops
            && self.drops_ns.is_none_or(|told_ns| told_ns.abs_diff(time_ns) > DROPS_NOTICE_NS)
        {
            self.drops_ns = Some(time_ns);
            give(NoticeKind::Drops);
        }
        if frame.follows_step {
            give(NoticeKind::ClockStep);
        }
        if frame.is_guessed {
            give(NoticeKind::GuessedTime);
        }
        if frame.starts_excerpt {
            give(NoticeKind::ExcerptStart(FrameDigest::of(data)));
        }
    }

    /// Takes the last of `unjudged` off that list, unless something else has to happen first.
    fn judge_head(&mut self, key: Key) -> Result<(), Next<L>> {
        let has_ended = self.has_ended || self.holds_excerpts || !self.open.contains(&key.0);
        let is_full = self.held >= HELD_LIMIT;
        let Some(interface) =
            self.interfaces.get_mut(&key).filter(|it| !it.queue.frames.is_empty() || !has_ended)
        else {
            self.interfaces.remove(&key);
            self.unjudged.pop();
            return Ok(());
        };
        if interface.queue.frames.is_empty() {
            let is_starved =
                |key: &&Key| self.interfaces.get(key).is_some_and(|it| it.queue.frames.is_empty());
            let mut starved: Vec<_> =
                self.unjudged.iter().filter(|_| is_full).filter(is_starved).map(|key| key.0).collect();
            starved.sort_unstable();
            return Err(if is_full { Next::Starved(starved) } else { Next::NeedsInput });
        }
        let step_ns =
            interface.previous.map(|(previous_ns, _)| interface.queue.frames[0].time_ns - previous_ns);
        if self.holds_excerpts || step_ns.is_some_and(|step_ns| (0..=JUMP_NS).contains(&step_ns)) {
            interface.judged = interface.judged.max(1);
        }
        if interface.judged == 0 {
            return self.judge_jump(key, has_ended, has_ended || is_full).ok_or(Next::NeedsInput);
        }
        let Held { time_ns, serial, .. } = interface.queue.frames[0];
        self.heads.push(Reverse((
            time_ns.saturating_add(interface.shift_ns).clamp(0, LATEST_NS as i64),
            serial,
            key,
        )));
        self.unjudged.pop();
        Ok(())
    }

    /// `None` if it takes more frames.
    fn judge_jump(&mut self, key: Key, has_ended: bool, cannot_wait: bool) -> Option<()> {
        let mut interface = self.interfaces.remove(&key)?;
        let distance_ns = |time_ns: i64| {
            let ends = self
                .interfaces
                .values()
                .flat_map(|other| [other.queue.frames.front(), other.queue.frames.back()]);
            let times = ends
                .flatten()
                .map(|frame| frame.time_ns)
                .chain((self.latest_ns > 0).then_some(self.latest_ns));
            times.map(|other_ns| (other_ns - time_ns).abs()).min().unwrap_or(i64::MAX)
        };
        let verdict = interface.judge(&Surroundings { cannot_wait, has_ended, distance_ns });
        // On a quiet interface the silences are long enough to make a step look like a few strays.
        let is_shared = |(at_ns, size_ns)| {
            self.interfaces.values().any(|other| other.same_step(at_ns, size_ns).is_some())
        };
        let verdict = match verdict {
            Some(Verdict::Stray(_)) if interface.step_at_head().is_some_and(is_shared) => {
                Some(Verdict::ClockSetBack)
            }
            verdict => verdict,
        };
        let cannot_wait = self.has_ended || self.held >= HELD_LIMIT;
        let is_short = |(key, other): (&Key, &Interface<L>)| {
            self.open.contains(&key.0) && other.queue.frames.len() <= WINDOW
        };
        let verdict = verdict.filter(|&it| {
            it != Verdict::ClockSetBack || cannot_wait || !self.interfaces.iter().any(is_short)
        });
        interface.judged =
            verdict.map_or(0, |verdict| if let Verdict::Stray(run) = verdict { run } else { 1 });
        match verdict {
            None | Some(Verdict::Sound) => {}
            Some(Verdict::Unconfirmed) => interface.queue.frames[0].is_guessed = true,
            Some(Verdict::Stray(run)) => {
                interface.guess_times(run);
                self.strays += run as u64;
            }
            Some(Verdict::ClockSetBack) => self.close_step(&mut interface),
            Some(Verdict::ClockSetRight) => {
                let previous_ns =
                    interface.previous.map_or(0, |(time_ns, _)| time_ns).saturating_add(interface.shift_ns);
                let head = &mut interface.queue.frames[0];
                (interface.shift_ns, head.follows_step) = ((previous_ns - head.time_ns + 1).max(0), true);
                self.shift_ns = interface.shift_ns;
            }
        }
        self.interfaces.insert(key, interface);
        verdict.map(drop)
    }

    /// Moves all that follows a step of the clock to just after all that precedes it, on every interface alike.
    fn close_step(&mut self, stepped: &mut Interface<L>) {
        let Held { time_ns: mut after_ns, serial, .. } = stepped.queue.frames[0];
        let mut before_ns = stepped.previous.map_or(after_ns, |(time_ns, _)| time_ns);
        let (step_at_ns, size_ns) = (before_ns, before_ns - after_ns);
        let mut sharing = vec![(stepped, 0)];
        for other in self.interfaces.values_mut() {
            let (frames, previous_ns) = (&other.queue.frames, other.previous.map(|(time_ns, _)| time_ns));
            let own_step = other.same_step(step_at_ns, size_ns);
            let earlier = own_step.unwrap_or_else(|| frames.partition_point(|frame| frame.serial < serial));
            let first_ns = frames.get(earlier).map(|frame| frame.time_ns);
            if own_step.is_none() && first_ns.is_some_and(|ns| (ns - step_at_ns).abs() < size_ns / 4) {
                // It went on as before, so it has a clock of its own.
                continue;
            }
            let last_ns = earlier.checked_sub(1).map(|nth| frames[nth].time_ns).or(previous_ns);
            before_ns = before_ns.max(last_ns.filter(|_| own_step.is_some()).unwrap_or(before_ns));
            after_ns = after_ns.min(first_ns.unwrap_or(after_ns));
            sharing.push((other, earlier));
        }
        // The least that keeps the two sides apart, and keeps a coarse clock's times round.
        let unit_ns = [1_000_000_000, 1_000_000, 1000]
            .into_iter()
            .find(|unit| before_ns % unit == 0 && after_ns % unit == 0);
        let mut shift_ns = before_ns - after_ns + unit_ns.unwrap_or(1);
        if let Ok(mut shared) = self.shared_steps.lock() {
            let is_same = |&(at_ns, other_ns): &(i64, i64)| {
                (at_ns - step_at_ns).abs().max((other_ns - shift_ns).abs()) < other_ns / 2
            };
            match shared.latest.filter(is_same).filter(|_| shared.shift_ns != self.shift_ns) {
                Some((_, other_ns)) => shift_ns = other_ns,
                None => {
                    *shared = Steps {
                        shift_ns: self.shift_ns.saturating_add(shift_ns),
                        latest: Some((step_at_ns, shift_ns)),
                    }
                }
            }
        }
        for (interface, earlier) in sharing {
            interface.shift_ns = interface.shift_ns.saturating_add(shift_ns).min(LATEST_NS as i64);
            let previous = interface.previous.iter_mut().map(|(time_ns, _)| time_ns);
            let waiting = interface.queue.frames.iter_mut().take(earlier).map(|frame| &mut frame.time_ns);
            for time_ns in previous.chain(waiting).chain([&mut interface.first_ns]) {
                *time_ns = time_ns.saturating_sub(shift_ns).max(-(LATEST_NS as i64));
            }
            if let Some(first) = interface.queue.frames.get_mut(earlier) {
                first.follows_step = first.time_ns == after_ns;
            }
        }
        self.unjudged.splice(..0, self.heads.drain().map(|Reverse((.., key))| key));
        self.shift_ns = self.shift_ns.saturating_add(shift_ns).min(LATEST_NS as i64);
        (self.steps, self.longest_step_ns) = (self.steps + 1, self.longest_step_ns.max(shift_ns));
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        [
            (self.strays > 0).then_some(Warning::StrayTimes { frames: self.strays }),
            (self.steps > 0).then_some(Warning::ClockSteps {
                steps: self.steps,
                longest_ns: self.longest_step_ns as u64,
            }),
            (self.unmerged > 0).then_some(Warning::Unmerged { frames: self.unmerged }),
        ]
        .into_iter()
        .flatten()
    }
}

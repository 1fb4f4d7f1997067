//! One open capture: its bytes, its format and the place reached.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use arrayvec::ArrayVec;
use rocetap_wire::Notice;
use rocetap_wire::infiniband::Subnet;

use crate::format::{Decode, Decoder, Format, Links, MAX_BLOCK_LEN, Step};
use crate::input::Input;
use crate::mapping::prefetch;
use crate::order::{JUMP_NS, Next, Order, Placed, SharedSteps};
use crate::{MAX_FRAME_LEN, Problem, Record, Warning};

/// Where records are no longer than this, nearly every cache line of the file is read.
const SHORT_RECORD: usize = 256;
/// How many frames are taken from [`Order`] at a time: a few bursts.
const READY_FRAMES: usize = 256;

/// Records are lent straight from the input for as long as they are unremarkable, and otherwise go through `order`.
/// The cells let reading go on while earlier records are still on loan.
pub(crate) struct Source<L> {
    input: Input,
    decoder: RefCell<Decoder<L>>,
    used: Cell<usize>,
    order: Order<L>,
    /// While records go past `order`: the time of the latest, and the size of the steps that are usual.
    bypass: Cell<Option<(u64, u64)>>,
    ready: Vec<Placed<L>>,
    ready_bytes: Vec<u8>,
    ready_used: Cell<usize>,
    part: Part,
    /// The file can be opened again, to read some of its interfaces apart.
    can_split: bool,
    split: Option<Part>,
    /// The bytes before those of `input`.
    passed: u64,
    had_records: bool,
    subnet: Arc<Subnet>,
    /// The latest InfiniBand frame, after its pseudo-header.
    addressed: Vec<u8>,
    ending: Option<Warning>,
}

/// The interfaces that one reading of a file takes.
#[derive(Clone, Default)]
pub(crate) struct Part {
    /// Each with the place in the file from which it is taken. `None` for all.
    only: Option<BTreeMap<u64, u64>>,
    except: Vec<u64>,
}

impl Part {
    pub fn is_split_off(&self) -> bool {
        self.only.is_some()
    }

    fn has(&self, interface: u64) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains_key(&interface))
            && !self.except.contains(&interface)
    }
}

/// The records that follow a burst. Long ones are prefetched as they are read instead.
#[derive(Clone, Copy, Default)]
pub struct Upcoming<'a> {
    rest: &'a [u8],
    stride: usize,
}

impl Upcoming<'_> {
    /// Without the first so many.
    pub fn from(self, nth: usize) -> Self {
        Self { rest: self.rest.get(nth * self.stride..).unwrap_or(self.rest), ..self }
    }

    #[inline(always)]
    pub fn prefetch(self, nth: usize) {
        prefetch(self.rest, nth * self.stride);
        prefetch(self.rest, nth * self.stride + 64);
    }
}

/// Why [`Source::drain`] stopped.
pub(crate) enum Stop {
    /// The next record has this time, and is too late or has no room.
    Before(u64),
    /// So many bytes; or, with 0, a closer look.
    Need(usize),
}

/// Whether a record needs a closer look. Out of line, so that the loop keeps none of its comparisons' results.
#[inline(never)]
fn is_remarkable(time_ns: u64, latest_ns: u64, usual_step_ns: u64, len: usize) -> bool {
    let believed_ns = if time_ns < latest_ns { 0 } else { JUMP_NS as u64 };
    time_ns.abs_diff(latest_ns) > believed_ns.max(usual_step_ns) || len > MAX_FRAME_LEN
}

impl<L: Copy> Source<L> {
    pub fn new(
        mut input: Input,
        links: Links<L>,
        part: Part,
        can_split: bool,
        steps: SharedSteps,
        subnet: Arc<Subnet>,
    ) -> Result<Self, Problem> {
        input.refill(0, Decoder::<L>::SAMPLE_LEN)?;
        let (decoder, used) = Decoder::new(input.bytes(), links).map_err(|problem| {
            input
                .take_error()
                .filter(|it| it.kind() != ErrorKind::UnexpectedEof)
                .map_or(problem, Problem::Read)
        })?;
        Ok(Self {
            input,
            order: Order::new(matches!(decoder.format, Format::Pcapng(_)), steps),
            decoder: RefCell::new(decoder),
            used: Cell::new(used),
            bypass: Cell::new(None),
            ready: Vec::new(),
            ready_bytes: Vec::new(),
            ready_used: Cell::new(0),
            part,
            can_split,
            split: None,
            passed: 0,
            had_records: false,
            subnet,
            addressed: Vec::new(),
            ending: None,
        })
    }

    /// Reads on until a whole record is at hand, and gives its time. `None` at the end.
    pub fn next_time(&mut self) -> Result<Option<u64>, Problem> {
        loop {
            match self.drain(0, &mut ArrayVec::<(), 0>::new(), |_| ()) {
                Stop::Before(time_ns) => return Ok(Some(time_ns)),
                Stop::Need(need @ 1..=MAX_BLOCK_LEN) if self.refill(need)? => {}
                Stop::Need(_) if self.fill_ready()? => {}
                Stop::Need(_) => return Ok(None),
            }
        }
    }

    /// Says whether there were so many bytes.
    fn refill(&mut self, need: usize) -> Result<bool, Problem> {
        self.passed += self.used.get() as u64;
        self.input.refill(self.used.take(), need)?;
        Ok(self.input.bytes().len() >= need)
    }

    /// Says whether there are more frames.
    #[inline(never)]
    fn fill_ready(&mut self) -> Result<bool, Problem> {
        if let Some((time_ns, _)) = self.bypass.take() {
            self.order.end_bypass(time_ns);
        }
        self.ready.clear();
        self.ready_bytes.clear();
        self.ready_used.set(0);
        while self.ready.len() < READY_FRAMES {
            match self.order.next(&mut self.ready_bytes) {
                Next::Frame(frame) => self.ready.push(frame),
                Next::NeedsInput => self.hold_record()?,
                Next::Starved(interfaces) => self.stop_waiting_for(interfaces),
                Next::Empty => break,
            }
            // A whole number of bursts, so that where they begin does not depend on this detour.
            if self.ready.len() == READY_FRAMES / 4 && self.order.bypass().is_some() {
                break;
            }
        }
        self.bypass
            .set(self.order.bypass().filter(|_| self.part.only.is_none() && self.part.except.is_empty()));
        Ok(!self.ready.is_empty())
    }

    /// Their frames are too far on in the file to wait for, if they have any. A file is read again for them.
    fn stop_waiting_for(&mut self, interfaces: Vec<u64>) {
        self.order.forget(&interfaces);
        if self.can_split {
            let split = self.split.get_or_insert_default().only.get_or_insert_default();
            split.extend(interfaces.iter().map(|&number| (number, self.passed + self.used.get() as u64)));
            self.part.except.extend(interfaces);
        }
    }

    /// Gives `order` the next record, or the end.
    fn hold_record(&mut self) -> Result<(), Problem> {
        let problem = loop {
            let decoder = self.decoder.get_mut();
            let step = decoder.take(&self.input.bytes()[self.used.get()..]);
            let is_wanted = |interface| self.part.has(interface) && decoder.is_readable(interface);
            self.order.declare(decoder.interfaces(), decoder.holds_excerpts(), is_wanted);
            match step {
                Ok(Step::Marked(mut record, len, marks)) => {
                    *self.used.get_mut() += len;
                    self.had_records = true;
                    let from = self.part.only.as_ref().and_then(|only| only.get(&marks.interface));
                    if self.part.has(marks.interface)
                        && from.is_none_or(|&from| self.passed + self.used.get() as u64 > from)
                    {
                        if marks.is_infiniband && !record.data.is_empty() {
                            self.addressed.clear();
                            self.addressed.extend(self.subnet.pseudo_header(record.data));
                            self.addressed.extend(record.data);
                            record.data = &self.addressed;
                        }
                        self.order.push(record, marks);
                        return Ok(());
                    }
                }
                Ok(Step::Skip(len) | Step::Record(_, len)) => *self.used.get_mut() += len,
                Ok(Step::Need(need)) => match self.refill(need)? {
                    true => {}
                    false => break None,
                },
                Err(problem) => break Some(problem),
            }
        };
        // A file that shrinks reads as zeros.
        self.refill(0)?;
        self.order.end();
        let (is_cut, error) = (!self.input.bytes().is_empty(), self.input.take_error());
        self.ending = match (problem, error) {
            (None, Some(error)) if error.kind() == ErrorKind::UnexpectedEof => Some(Warning::CutShort),
            (None, None) => is_cut.then_some(Warning::CutShort),
            (Some(problem), _) if !self.had_records => return Err(problem),
            (None, Some(error)) if !self.had_records => return Err(Problem::Read(error)),
            (Some(problem), _) => Some(problem.into_warning()?),
            (None, Some(error)) => Some(Problem::Read(error).into_warning()?),
        };
        Ok(())
    }

    /// Adds the records at hand to `out`, up to and including the time `until_ns`.
    #[inline]
    pub fn drain<'a, T, const N: usize>(
        &'a self,
        until_ns: u64,
        out: &mut ArrayVec<T, N>,
        convert: impl Fn(Record<'a, L>) -> T,
    ) -> Stop {
        while let Some((record, place)) = self.ready.get(self.ready_used.get()) {
            if out.is_full() || record.time_ns > until_ns {
                return Stop::Before(record.time_ns);
            }
            let Record { time_ns, link, wire_len, .. } = *record;
            out.push(convert(Record { time_ns, link, data: &self.ready_bytes[place.clone()], wire_len }));
            self.ready_used.update(|used| used + 1);
        }
        match &mut self.decoder.borrow_mut().format {
            Format::Pcap(pcap) => match (pcap.records::<false>(), pcap.records::<true>()) {
                (Some(mut records), _) => self.drain_with(&mut records, until_ns, out, convert),
                (_, Some(mut records)) => self.drain_with(&mut records, until_ns, out, convert),
                _ => Stop::Need(0),
            },
            Format::Pcapng(decoder) => self.drain_with(decoder, until_ns, out, convert),
            Format::Erf => Stop::Need(0),
        }
    }

    #[inline(never)]
    fn drain_with<'a, T, const N: usize>(
        &'a self,
        decoder: &mut impl Decode<L>,
        until_ns: u64,
        out: &mut ArrayVec<T, N>,
        convert: impl Fn(Record<'a, L>) -> T,
    ) -> Stop {
        /// Long records tend to have one length, so this is where a later one will start.
        const RECORDS_AHEAD: usize = 6;
        let Some((mut latest_ns, usual_step_ns)) = self.bypass.get() else { return Stop::Need(0) };
        let bytes = self.input.bytes();
        let mut rest = &bytes[self.used.get()..];
        // One comparison serves for the caller's limit and for a jump.
        let mut ceiling_ns = until_ns.min(latest_ns + JUMP_NS as u64);
        let stop = loop {
            match decoder.step(rest) {
                Ok(Step::Record(record @ Record { time_ns, .. }, len)) => {
                    if time_ns < latest_ns || time_ns > ceiling_ns {
                        std::hint::cold_path();
                        if is_remarkable(time_ns, latest_ns, usual_step_ns, record.data.len()) {
                            break Stop::Need(0);
                        } else if time_ns > until_ns {
                            break Stop::Before(time_ns);
                        }
                        ceiling_ns = until_ns.min(time_ns + JUMP_NS as u64);
                    }
                    if len > SHORT_RECORD {
                        if record.data.len() > MAX_FRAME_LEN {
                            break Stop::Need(0);
                        }
                        prefetch(rest, RECORDS_AHEAD * len);
                        prefetch(rest, RECORDS_AHEAD * len + 64);
                    }
                    if out.try_push(convert(record)).is_err() {
                        break Stop::Before(time_ns);
                    }
                    (rest, latest_ns) = (&rest[len..], time_ns);
                }
                Ok(Step::Skip(len)) => rest = &rest[len..],
                Ok(Step::Need(need)) => break Stop::Need(need),
                Ok(Step::Marked(..)) | Err(_) => break Stop::Need(0),
            }
        };
        self.used.set(bytes.len() - rest.len());
        self.bypass.set(Some((latest_ns, usual_step_ns)));
        stop
    }

    /// About the records that are at hand.
    pub fn take_notices(&mut self, out: &mut Vec<Notice>) {
        out.append(&mut self.order.notices);
    }

    /// The interfaces that this reading has left to another.
    pub fn take_split(&mut self) -> Option<Part> {
        self.split.take()
    }

    /// Where the next records probably lie, if the last so many took `taken` bytes.
    #[inline]
    pub fn upcoming(&self, records: usize, taken: usize) -> Upcoming<'_> {
        let stride = Some(taken.div_ceil(records.max(1))).filter(|&stride| stride <= SHORT_RECORD);
        Upcoming { rest: &self.input.bytes()[self.used.get()..], stride: stride.unwrap_or(0) }
    }

    pub fn has_read_infiniband(&self) -> bool {
        !self.addressed.is_empty()
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// At the end. Skipped packets are a warning, unless the capture held no others.
    pub fn close(self) -> Result<Vec<Warning>, Problem> {
        if self.part.is_split_off() {
            return Ok(self.order.warnings().collect());
        }
        let mut warnings = self.decoder.into_inner().warnings();
        warnings.extend(self.order.warnings().chain(self.ending));
        match warnings.first().filter(|_| !self.had_records) {
            Some(&Warning::SkippedLinkType { link_type, .. }) => Err(Problem::LinkType(link_type)),
            Some(Warning::SkippedUntimed { .. }) => Err(Problem::Untimed),
            _ => Ok(warnings),
        }
    }
}

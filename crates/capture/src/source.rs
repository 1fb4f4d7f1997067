//! One open capture: its bytes, its format and the place reached.

use std::cell::{Cell, RefCell};

use arrayvec::ArrayVec;

use crate::format::{Decode, Links, Step, word};
use crate::input::Input;
use crate::mapping::prefetch;
use crate::pcap::{FILE_HEADER_LEN, Pcap, Records};
use crate::pcapng::Pcapng;
use crate::{Problem, Record, Warning};

/// Where records are no longer than this, nearly every cache line of the file is read.
const SHORT_RECORD: usize = 256;

/// The cells let reading go on while earlier records still borrow the input.
pub(crate) struct Source<L> {
    input: Input,
    format: RefCell<Format<L>>,
    used: Cell<usize>,
    had_records: bool,
}

/// The records that follow a burst. Long ones are prefetched as they are read instead.
#[derive(Clone, Copy, Default)]
pub struct Upcoming<'a> {
    rest: &'a [u8],
    stride: usize,
}

impl Upcoming<'_> {
    #[inline(always)]
    pub fn prefetch(self, nth: usize) {
        prefetch(self.rest, nth * self.stride);
        prefetch(self.rest, nth * self.stride + 64);
    }
}

enum Format<L> {
    Pcap(Pcap<L>),
    Pcapng(Pcapng<L>),
}

/// Why [`Source::drain`] stopped.
pub(crate) enum Stop {
    /// The next record has this time, and is too late or has no room.
    Before(u64),
    Need(usize),
}

impl<L: Copy> Source<L> {
    pub fn new(mut input: Input, links: Links<L>) -> Result<Self, Problem> {
        input.refill(0, FILE_HEADER_LEN)?;
        let (format, used) = match input.bytes() {
            [] => return Err(Problem::Empty),
            bytes if word(bytes, 0, false) == Some(pcap_parser::SHB_MAGIC) => {
                (Format::Pcapng(Pcapng::new(links)), 0)
            }
            bytes => (Format::Pcap(Pcap::new(bytes, links)?), FILE_HEADER_LEN),
        };
        Ok(Self { input, format: RefCell::new(format), used: Cell::new(used), had_records: false })
    }

    /// Reads on until a whole record is at hand, and gives its time. `None` at the end.
    pub fn next_time(&mut self) -> Result<Option<u64>, Problem> {
        loop {
            match self.drain(0, &mut ArrayVec::<(), 0>::new(), |_| ())? {
                Stop::Before(time_ns) => {
                    self.had_records = true;
                    return Ok(Some(time_ns));
                }
                Stop::Need(need) => {
                    self.input.refill(self.used.take(), need)?;
                    if self.input.bytes().len() < need {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// Adds the records at hand to `out`, up to and including the time `until_ns`.
    #[inline]
    pub fn drain<'a, T, const N: usize>(
        &'a self,
        until_ns: u64,
        out: &mut ArrayVec<T, N>,
        convert: impl Fn(Record<'a, L>) -> T,
    ) -> Result<Stop, Problem> {
        match &mut *self.format.borrow_mut() {
            &mut Format::Pcap(pcap) if pcap.big_endian => {
                self.drain_with(&mut Records::<L, true>(pcap), until_ns, out, convert)
            }
            &mut Format::Pcap(pcap) => {
                self.drain_with(&mut Records::<L, false>(pcap), until_ns, out, convert)
            }
            Format::Pcapng(decoder) => self.drain_with(decoder, until_ns, out, convert),
        }
    }

    #[inline(never)]
    fn drain_with<'a, T, const N: usize>(
        &'a self,
        decoder: &mut impl Decode<L>,
        until_ns: u64,
        out: &mut ArrayVec<T, N>,
        convert: impl Fn(Record<'a, L>) -> T,
    ) -> Result<Stop, Problem> {
        /// Long records tend to have one length, so this is where a later one will start.
        const RECORDS_AHEAD: usize = 6;
        let bytes = self.input.bytes();
        let mut rest = &bytes[self.used.get()..];
        let stop = loop {
            match decoder.step(rest)? {
                Step::Record(record, _) if out.len() >= N || record.time_ns > until_ns => {
                    break Stop::Before(record.time_ns);
                }
                Step::Record(record, len) => {
                    if len > SHORT_RECORD {
                        prefetch(rest, RECORDS_AHEAD * len);
                        prefetch(rest, RECORDS_AHEAD * len + 64);
                    }
                    out.push(convert(record));
                    rest = &rest[len..];
                }
                Step::Skip(len) => rest = &rest[len..],
                Step::Need(need) => break Stop::Need(need),
            }
        };
        self.used.set(bytes.len() - rest.len());
        Ok(stop)
    }

    /// Where the next records probably lie, if the last so many took `taken` bytes.
    #[inline]
    pub fn upcoming(&self, records: usize, taken: usize) -> Upcoming<'_> {
        let stride = Some(taken.div_ceil(records.max(1))).filter(|&stride| stride <= SHORT_RECORD);
        Upcoming { rest: &self.input.bytes()[self.used.get()..], stride: stride.unwrap_or(0) }
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    /// At the end. Skipped packets are a warning, unless the capture held no others.
    pub fn close(self) -> Result<Vec<Warning>, Problem> {
        let mut warnings: Vec<_> = match self.format.into_inner() {
            Format::Pcap(_) => Vec::new(),
            Format::Pcapng(decoder) => decoder.warnings().collect(),
        };
        if !self.input.bytes().is_empty() || self.input.cut_short() {
            warnings.push(Warning::CutShort);
        }
        match warnings.first().filter(|_| !self.had_records) {
            Some(&Warning::SkippedLinkType { link_type, .. }) => Err(Problem::LinkType(link_type)),
            Some(Warning::SkippedUntimed { .. }) => Err(Problem::Untimed),
            _ => Ok(warnings),
        }
    }
}

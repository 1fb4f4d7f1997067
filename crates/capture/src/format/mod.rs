//! The file formats, from bytes to records. Nothing here does I/O, or changes the order or time of a record.

mod erf;
mod excerpts;
mod pcap;
mod pcapng;

use std::ops::Range;

pub use self::erf::{LINK_TYPE as ERF_LINK_TYPE, infiniband_in_erf};
pub(crate) use self::excerpts::{EXCERPT_START, EXCERPTS_APPLICATION};
use self::pcap::FILE_HEADER_LEN;
pub(crate) use self::pcap::Pcap;
pub(crate) use self::pcapng::{MAX_BLOCK_LEN, Pcapng};
use crate::{MAX_FRAME_LEN, Problem, Record, Warning};

const INFINIBAND_LINK_TYPE: u32 = rocetap_wire::LinkType::InfiniBand.to_pcap();

/// Gives the caller's name for a `LINKTYPE_` number, if it is supported.
#[derive(Clone, Copy)]
pub(crate) struct Links<L> {
    pub name: fn(u32) -> Option<L>,
    pub at_port: fn(L, u16) -> L,
    /// The file's place among those that are read together.
    pub file: usize,
}

impl<L> Links<L> {
    pub fn get(&self, link_type: u32, interface: usize) -> Option<L> {
        let port = self.file * usize::from(rocetap_wire::PORTS_PER_FILE) + interface;
        Some((self.at_port)((self.name)(link_type)?, port as u16))
    }

    /// `Err` unless its records can be lent as they are. Those of the others go through [`Links::content`].
    fn plain(&self, link_type: u32, interface: usize) -> Result<L, u32> {
        self.get(link_type, interface).filter(|_| !is_indirect(link_type)).ok_or(link_type)
    }

    fn reads(&self, link_type: u32) -> bool {
        link_type == erf::LINK_TYPE || (self.name)(link_type).is_some()
    }

    fn content(self, record: Record<'_, Result<L, u32>>, interface: usize) -> Content<'_, L> {
        let Record { time_ns, link, data, wire_len } = record;
        let marks = Marks { is_infiniband: matches!(link, Err(INFINIBAND_LINK_TYPE)), ..Marks::default() };
        if matches!(link, Err(erf::LINK_TYPE)) {
            return erf::content(data, time_ns, self);
        }
        match link.or_else(|link_type| self.get(link_type, interface).ok_or(link_type)) {
            Ok(link) => Content::Frame(Record { time_ns, link, data, wire_len }, marks),
            Err(link_type) => Content::Unsupported(link_type),
        }
    }
}

/// ERF has a header to take off, and InfiniBand one to put on.
fn is_indirect(link_type: u32) -> bool {
    matches!(link_type, erf::LINK_TYPE | INFINIBAND_LINK_TYPE)
}

/// What a record of a file holds.
pub(crate) enum Content<'a, L> {
    Frame(Record<'a, L>, Marks),
    /// With its link type.
    Unsupported(u32),
    NoPacket,
}

/// The first link type that was skipped, and the packets of all.
type Unsupported = Option<(u32, u64)>;

impl<'a, L> Content<'a, L> {
    fn into_step(self, len: usize, unsupported: &mut Unsupported) -> Step<'a, L> {
        match self {
            Self::Frame(record, marks) => return Step::Marked(record, len, marks),
            Self::Unsupported(link_type) => unsupported.get_or_insert((link_type, 0)).1 += 1,
            Self::NoPacket => {}
        }
        Step::Skip(len)
    }
}

/// What a file says about a record, beside the record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Marks {
    /// Numbered through all sections.
    pub interface: u64,
    /// Since the interface's previous record.
    pub drops: u64,
    /// An interface's statistics have just told of more.
    pub follows_drops: bool,
    pub starts_excerpt: bool,
    pub is_infiniband: bool,
}

/// What lies at the start of the unread bytes.
/// With a tag of its own, since one hidden in `L` has to be tested for every record.
#[repr(u8)]
pub(crate) enum Step<'a, L> {
    /// A record, and the bytes that it takes up. The decoder is unchanged, so it can be read again.
    Record(Record<'a, L>, usize),
    /// The same, of one that must not be passed on without its marks.
    Marked(Record<'a, L>, usize, Marks),
    /// So many bytes that the decoder has dealt with, and must not see again.
    Skip(usize),
    /// Nothing can be said with fewer bytes than this.
    Need(usize),
}

/// As fast as can be. It may take damage for a record, but then for one with an odd time or length.
pub(crate) trait Decode<L> {
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem>;
}

pub(crate) enum Format<L> {
    Pcap(Pcap<L>),
    Pcapng(Pcapng<L>),
    Erf,
}

/// Reads any format, and checks all that can be checked.
pub(crate) struct Decoder<L> {
    pub format: Format<L>,
    links: Links<L>,
    /// These two are ERF's, outside pcapng.
    unsupported: Unsupported,
    drops: u64,
}

impl<L: Copy> Decoder<L> {
    /// The most that [`Decoder::new`] looks at.
    pub const SAMPLE_LEN: usize = 1 << 17;

    /// Also gives the length of the file's header.
    pub fn new(bytes: &[u8], links: Links<L>) -> Result<(Self, usize), Problem> {
        let (format, used) = match bytes {
            [] => return Err(Problem::Empty),
            _ if word(bytes, 0, false) == Some(pcap_parser::SHB_MAGIC) => {
                (Format::Pcapng(Pcapng::new(links)), 0)
            }
            _ => match Pcap::new(bytes, links) {
                Err(Problem::Foreign) if erf::begins(bytes) => (Format::Erf, 0),
                pcap => (Format::Pcap(pcap?), FILE_HEADER_LEN),
            },
        };
        Ok((Self { format, links, unsupported: None, drops: 0 }, used))
    }

    /// Unlike [`Decode::step`] it counts the record, so each must be read once. All records come marked.
    pub fn take<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        let step = match &mut self.format {
            Format::Pcap(pcap) => pcap.checked_step(data, self.links, &mut self.unsupported)?,
            Format::Pcapng(pcapng) => return pcapng.take(data),
            Format::Erf => erf::step(data, self.links, &mut self.unsupported)?,
        };
        if let Step::Marked(_, _, marks) = &step {
            self.drops += marks.drops;
        }
        Ok(step)
    }

    /// Those that more records may come from.
    pub fn interfaces(&self) -> Range<u64> {
        match &self.format {
            Format::Pcapng(pcapng) => pcapng.interfaces(),
            Format::Pcap(_) | Format::Erf => 0..1,
        }
    }

    pub fn is_readable(&self, interface: u64) -> bool {
        !matches!(&self.format, Format::Pcapng(pcapng) if !pcapng.is_readable(interface))
    }

    pub fn holds_excerpts(&self) -> bool {
        matches!(&self.format, Format::Pcapng(pcapng) if pcapng.holds_excerpts())
    }

    pub fn warnings(&self) -> Vec<Warning> {
        if let Format::Pcapng(pcapng) = &self.format {
            return pcapng.warnings().collect();
        }
        let skipped =
            self.unsupported.map(|(link_type, packets)| Warning::SkippedLinkType { link_type, packets });
        let dropped = Warning::Dropped { packets: self.drops };
        skipped.into_iter().chain((self.drops > 0).then_some(dropped)).collect()
    }
}

#[inline(always)]
fn word(data: &[u8], at: usize, big_endian: bool) -> Option<u32> {
    let bytes = *data.get(at..)?.first_chunk()?;
    Some(if big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
}

#[inline(always)]
fn frame_len(stated: u32) -> Result<usize, Problem> {
    match stated as usize {
        len @ ..=MAX_FRAME_LEN => Ok(len),
        len => Err(Problem::TooLarge { len, limit: MAX_FRAME_LEN }),
    }
}

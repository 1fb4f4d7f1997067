//! Endace's ERF, as a file of its own and as a link type of the other two. Only Ethernet records are read.

use super::{Links, Marks, Step, word};
use crate::{LATEST_NS, Problem, Record, SECOND_NS};

pub(crate) const LINK_TYPE: u32 = 197;
const ETHERNET_LINK_TYPE: u32 = 1;
const HEADER_LEN: usize = 16;
const EXTENSION_LEN: usize = 8;
/// In a record's type, and in each extension header's.
const EXTENDED: u8 = 0x80;
/// Only this type counts losses; the other three keep a colour in that field.
const ETHERNET: u8 = 2;
const COLOURED_ETHERNET: [u8; 3] = [11, 16, 20];
const METADATA: u8 = 27;
const PADDING: u8 = 48;
const RECEIVE_ERRORS: u8 = 0x30;

pub(crate) enum Content<'a, L> {
    Frame(Record<'a, L>, Marks),
    Unsupported,
    NoPacket,
}

/// The format has no magic number, so this takes two records that look right, or one that ends the file.
pub(crate) fn begins(bytes: &[u8]) -> bool {
    let second = record_len(bytes).and_then(|len| bytes.get(len..));
    second.is_some_and(|second| second.is_empty() || record_len(second).is_some())
}

fn record_len(bytes: &[u8]) -> Option<usize> {
    let header: &[u8; HEADER_LEN] = bytes.first_chunk()?;
    let len = usize::from(u16::from_be_bytes([header[10], header[11]]));
    (matches!(header[8] & !EXTENDED, 1..=METADATA | PADDING) && len >= HEADER_LEN).then_some(len)
}

/// One step in a file of its own.
pub(crate) fn step<'a, L>(
    data: &'a [u8],
    links: Links<L>,
    unsupported: &mut u64,
) -> Result<Step<'a, L>, Problem> {
    if data.len() < HEADER_LEN {
        return Ok(Step::Need(HEADER_LEN));
    }
    let len = record_len(data).ok_or(Problem::Damaged("a record's header is not ERF"))?;
    let Some(record) = data.get(..len) else { return Ok(Step::Need(len)) };
    Ok(content(record, 0, links).into_step(len, unsupported))
}

impl<'a, L> Content<'a, L> {
    pub fn into_step(self, len: usize, unsupported: &mut u64) -> Step<'a, L> {
        *unsupported += u64::from(matches!(self, Self::Unsupported));
        match self {
            Self::Frame(record, marks) => Step::Marked(record, len, marks),
            Self::Unsupported | Self::NoPacket => Step::Skip(len),
        }
    }
}

/// The record's own time is finer than that of a file around it, which serves only where it has none.
pub(crate) fn content<L>(record: &[u8], outer_time_ns: u64, links: Links<L>) -> Content<'_, L> {
    let Some((header, mut rest)) = record.split_first_chunk::<HEADER_LEN>() else {
        return Content::Unsupported;
    };
    let kind = header[8] & !EXTENDED;
    if matches!(kind, METADATA | PADDING) {
        return Content::NoPacket;
    }
    let Some(link) =
        links.get(ETHERNET_LINK_TYPE, 0).filter(|_| kind == ETHERNET || COLOURED_ETHERNET.contains(&kind))
    else {
        return Content::Unsupported;
    };
    let mut is_extended = header[8] & EXTENDED != 0;
    while is_extended && let Some((extension, after)) = rest.split_first_chunk::<EXTENSION_LEN>() {
        (is_extended, rest) = (extension[0] & EXTENDED != 0, after);
    }
    let [fraction, seconds] = [0, 4].map(|at| u64::from(word(header, at, false).unwrap_or_default()));
    let time_ns = match seconds * SECOND_NS + ((fraction * SECOND_NS + (1 << 31)) >> 32) {
        0 => outer_time_ns,
        time_ns => time_ns.min(LATEST_NS),
    };
    let [losses, wire_len] = [12, 14].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
    // Two bytes align the frame, and more may pad it.
    let frame = rest.get(2..).unwrap_or_default();
    let data = if header[9] & RECEIVE_ERRORS == 0 { &frame[..frame.len().min(wire_len.into())] } else { &[] };
    let marks = Marks { drops: if kind == ETHERNET { losses.into() } else { 0 }, ..Marks::default() };
    Content::Frame(Record { time_ns, link, data, wire_len: wire_len.into() }, marks)
}

//! Endace's ERF, as a file of its own and as a link type of the other two. It holds Ethernet or InfiniBand.

use super::{Content, INFINIBAND_LINK_TYPE, Links, Marks, Step, Unsupported, word};
use crate::{LATEST_NS, Problem, Record, SECOND_NS};

pub const LINK_TYPE: u32 = 197;
const ETHERNET_LINK_TYPE: u32 = 1;
const HEADER_LEN: usize = 16;
const EXTENSION_LEN: usize = 8;
/// In a record's type, and in each extension header's.
const EXTENDED: u8 = 0x80;
/// These two count losses; the other three keep a colour in that field.
const ETHERNET: u8 = 2;
const INFINIBAND: u8 = 21;
const COLOURED_ETHERNET: [u8; 3] = [11, 16, 20];
const METADATA: u8 = 27;
const PADDING: u8 = 48;
const RECEIVE_ERRORS: u8 = 0x30;
const VARYING_LEN: u8 = 0x04;
/// ibdump multiplies microseconds by this for a binary fraction, which runs up to 8 µs ahead.
const IBDUMP_MICROSECOND: u64 = 4295;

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
    unsupported: &mut Unsupported,
) -> Result<Step<'a, L>, Problem> {
    if data.len() < HEADER_LEN {
        return Ok(Step::Need(HEADER_LEN));
    }
    let len = record_len(data).ok_or(Problem::Damaged("a record's header is not ERF"))?;
    let Some(record) = data.get(..len) else { return Ok(Step::Need(len)) };
    Ok(content(record, 0, links).into_step(len, unsupported))
}

/// The record's own time is finer than that of a file around it, which serves where it has none or a wrong one.
pub(crate) fn content<L>(record: &[u8], outer_time_ns: u64, links: Links<L>) -> Content<'_, L> {
    let Some((header, mut rest)) = record.split_first_chunk::<HEADER_LEN>() else {
        return Content::Unsupported(LINK_TYPE);
    };
    let kind = header[8] & !EXTENDED;
    // Two bytes align an Ethernet frame.
    let (link_type, frame_at) = match kind {
        METADATA | PADDING => return Content::NoPacket,
        INFINIBAND => (INFINIBAND_LINK_TYPE, 0),
        _ if kind == ETHERNET || COLOURED_ETHERNET.contains(&kind) => (ETHERNET_LINK_TYPE, 2),
        _ => return Content::Unsupported(LINK_TYPE),
    };
    let Some(link) = links.get(link_type, 0) else { return Content::Unsupported(link_type) };
    let mut is_extended = header[8] & EXTENDED != 0;
    while is_extended && let Some((extension, after)) = rest.split_first_chunk::<EXTENSION_LEN>() {
        (is_extended, rest) = (extension[0] & EXTENDED != 0, after);
    }
    let [fraction, seconds] = [0, 4].map(|at| u64::from(word(header, at, false).unwrap_or_default()));
    let own_ns = (seconds * SECOND_NS + ((fraction * SECOND_NS + (1 << 31)) >> 32)).min(LATEST_NS);
    let is_infiniband = kind == INFINIBAND;
    let is_skewed = || fraction.is_multiple_of(IBDUMP_MICROSECOND) || own_ns.abs_diff(outer_time_ns) >= 1000;
    let takes_outer = own_ns == 0 || is_infiniband && outer_time_ns > 0 && is_skewed();
    let time_ns = if takes_outer { outer_time_ns } else { own_ns };
    let [losses, wire_len] = [12, 14].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
    // More bytes may pad the frame.
    let frame = rest.get(frame_at..).unwrap_or_default();
    let data = if header[9] & RECEIVE_ERRORS == 0 { &frame[..frame.len().min(wire_len.into())] } else { &[] };
    let drops = if matches!(kind, ETHERNET | INFINIBAND) { losses.into() } else { 0 };
    let marks = Marks { drops, is_infiniband, ..Marks::default() };
    Content::Frame(Record { time_ns, link, data, wire_len: wire_len.into() }, marks)
}

/// The record for what was captured of a frame from its LRH on. Wireshark reads InfiniBand in no other form.
pub fn infiniband_in_erf(time_ns: u64, frame: &[u8], wire_len: u32) -> Vec<u8> {
    let fraction = (((time_ns % SECOND_NS) << 32) + SECOND_NS / 2) / SECOND_NS;
    let time = (time_ns / SECOND_NS) << 32 | fraction;
    let lengths = [HEADER_LEN + frame.len(), 0, wire_len as usize]
        .map(|len| u16::try_from(len).unwrap_or(u16::MAX).to_be_bytes());
    [&time.to_le_bytes()[..], &[INFINIBAND, VARYING_LEN], lengths.as_flattened(), frame].concat()
}

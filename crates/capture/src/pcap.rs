//! The classic pcap format.

use pcap_parser::parse_pcap_header;

use crate::format::{Decode, Links, Step, frame_len, word};
use crate::{Problem, Record, SECOND_NS};

pub(crate) const FILE_HEADER_LEN: usize = 24;
const RECORD_HEADER_LEN: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Pcap<L> {
    link: L,
    pub big_endian: bool,
    tick_ns: u64,
}

impl<L> Pcap<L> {
    pub fn new(file_header: &[u8], links: Links<L>) -> Result<Self, Problem> {
        let (_, header) = parse_pcap_header(file_header).map_err(|_| Problem::Foreign)?;
        if header.is_modified_format() {
            return Err(Problem::Foreign);
        }
        // The high half says whether frames end in a checksum, which is never read.
        let link_type = header.network.0 as u32 & 0xffff;
        Ok(Self {
            link: links(link_type).ok_or(Problem::LinkType(link_type))?,
            big_endian: header.is_bigendian(),
            tick_ns: if header.is_nanosecond_precision() { 1 } else { 1000 },
        })
    }
}

/// Records are read here because `pcap_parser` takes twice the instructions for one.
pub(crate) struct Records<L, const BIG_ENDIAN: bool>(pub Pcap<L>);

impl<L: Copy, const BIG_ENDIAN: bool> Decode<L> for Records<L, BIG_ENDIAN> {
    #[inline(always)]
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        let Some((header, rest)) = data.split_first_chunk::<RECORD_HEADER_LEN>() else {
            return Ok(Step::Need(RECORD_HEADER_LEN));
        };
        let [seconds, ticks, captured, wire_len] =
            [0, 4, 8, 12].map(|at| word(header, at, BIG_ENDIAN).unwrap_or_default());
        let captured = frame_len(captured)?;
        let Some(data) = rest.get(..captured) else { return Ok(Step::Need(RECORD_HEADER_LEN + captured)) };
        let time_ns = u64::from(seconds) * SECOND_NS + u64::from(ticks) * self.0.tick_ns;
        Ok(Step::Record(Record { time_ns, link: self.0.link, data, wire_len }, RECORD_HEADER_LEN + captured))
    }
}

//! The classic pcap format.

use pcap_parser::{parse_pcap_frame, parse_pcap_frame_be, parse_pcap_header};

use crate::format::{Decode, Links, Step, frame_len, word};
use crate::{Problem, Record, SECOND_NS};

pub(crate) const FILE_HEADER_LEN: usize = 24;
const RECORD_HEADER_LEN: usize = 16;
const CAPTURED_LEN_AT: usize = 8;

pub(crate) struct Pcap<L> {
    link: L,
    big_endian: bool,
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

impl<L: Copy> Decode<L> for Pcap<L> {
    #[inline(always)]
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        let len = RECORD_HEADER_LEN + frame_len(word(data, CAPTURED_LEN_AT, self.big_endian).unwrap_or(0))?;
        let parsed = if self.big_endian { parse_pcap_frame_be(data) } else { parse_pcap_frame(data) };
        let Ok((_, frame)) = parsed else { return Ok(Step::Need(len)) };
        let time_ns = u64::from(frame.ts_sec) * SECOND_NS + u64::from(frame.ts_usec) * self.tick_ns;
        Ok(Step::Record(Record { time_ns, link: self.link, data: frame.data, wire_len: frame.origlen }, len))
    }
}

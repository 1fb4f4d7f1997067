//! The classic pcap format, and the modified one of Kuznetzov's patches.

use super::{Decode, Links, Step, Unsupported, frame_len, word};
use crate::{LATEST_NS, MAX_FRAME_LEN, Problem, Record, SECOND_NS};

pub(super) const FILE_HEADER_LEN: usize = 24;
const RECORD_HEADER_LEN: usize = 16;
/// Each magic number with its tick and the length of a record's header. A modified one adds an interface and a protocol.
const VARIANTS: [(u32, u64, usize); 3] =
    [(0xa1b2_c3d4, 1000, RECORD_HEADER_LEN), (0xa1b2_3c4d, 1, RECORD_HEADER_LEN), (0xa1b2_cd34, 1000, 24)];

#[derive(Clone, Copy)]
pub(crate) struct Pcap<L> {
    link: Result<L, u32>,
    big_endian: bool,
    tick_ns: u64,
    header_len: usize,
}

impl<L: Copy> Pcap<L> {
    pub(super) fn new(file_header: &[u8], links: Links<L>) -> Result<Self, Problem> {
        let big_endian = file_header.first() == Some(&0xa1);
        let [magic, link_type] = [0, 20].map(|at| word(file_header, at, big_endian).ok_or(Problem::Foreign));
        let magic = magic?;
        let (_, tick_ns, header_len) =
            VARIANTS.into_iter().find(|variant| variant.0 == magic).ok_or(Problem::Foreign)?;
        // The high half says whether frames end in a checksum, which is never read.
        let link_type = link_type? & 0xffff;
        if !links.reads(link_type) {
            return Err(Problem::LinkType(link_type));
        }
        Ok(Self { link: links.plain(link_type, 0), big_endian, tick_ns, header_len })
    }

    /// `None` unless it is a usual file of this byte order.
    #[inline(always)]
    pub fn records<const BIG_ENDIAN: bool>(&self) -> Option<Records<L, BIG_ENDIAN>> {
        let link = self
            .link
            .ok()
            .filter(|_| self.big_endian == BIG_ENDIAN && self.header_len == RECORD_HEADER_LEN)?;
        Some(Records { link, tick_ns: self.tick_ns })
    }

    pub(super) fn checked_step<'a>(
        &self,
        data: &'a [u8],
        links: Links<L>,
        unsupported: &mut Unsupported,
    ) -> Result<Step<'a, L>, Problem> {
        let Some((header, rest)) = data.split_at_checked(self.header_len) else {
            return Ok(Step::Need(self.header_len));
        };
        let [seconds, ticks, captured, wire_len] =
            [0, 4, 8, 12].map(|at| word(header, at, self.big_endian).unwrap_or_default());
        let fraction_ns = u64::from(ticks) * self.tick_ns;
        if captured == 0 && wire_len == 0 && seconds == 0 {
            return Err(Problem::Damaged("there are zeros in place of a record"));
        }
        let len = self.header_len + frame_len(captured)?;
        // Some tools get one of these wrong.
        if fraction_ns >= SECOND_NS && !(captured..=MAX_FRAME_LEN as u32).contains(&wire_len) {
            return Err(Problem::Damaged("a record's header makes no sense"));
        }
        let Some(data) = rest.get(..captured as usize) else { return Ok(Step::Need(len)) };
        let time_ns = (u64::from(seconds) * SECOND_NS + fraction_ns).min(LATEST_NS);
        Ok(links.content(Record { time_ns, link: self.link, data, wire_len }, 0).into_step(len, unsupported))
    }
}

/// Records are read here because `pcap_parser` takes twice the instructions for one.
pub(crate) struct Records<L, const BIG_ENDIAN: bool> {
    link: L,
    tick_ns: u64,
}

impl<L: Copy, const BIG_ENDIAN: bool> Decode<L> for Records<L, BIG_ENDIAN> {
    #[inline(always)]
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        let Some((header, rest)) = data.split_first_chunk::<RECORD_HEADER_LEN>() else {
            return Ok(Step::Need(RECORD_HEADER_LEN));
        };
        let [seconds, ticks, captured, wire_len] =
            [0, 4, 8, 12].map(|at| word(header, at, BIG_ENDIAN).unwrap_or_default());
        let len = RECORD_HEADER_LEN + captured as usize;
        let Some(data) = rest.get(..captured as usize) else { return Ok(Step::Need(len)) };
        let time_ns = u64::from(seconds) * SECOND_NS + u64::from(ticks) * self.tick_ns;
        Ok(Step::Record(Record { time_ns, link: self.link, data, wire_len }, len))
    }
}

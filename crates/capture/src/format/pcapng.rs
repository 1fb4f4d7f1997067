//! The pcapng format: sections, each with its own byte order and interfaces.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use pcap_parser::{
    BOM_MAGIC, Block, EPB_MAGIC, IDB_MAGIC, ISB_MAGIC, InterfaceDescriptionBlock, OptionCode, PcapNGOption,
    SHB_MAGIC, SPB_MAGIC, parse_block_be, parse_block_le,
};

use super::excerpts::{EXCERPT_START, EXCERPTS_APPLICATION, Excerpts};
use super::{Content, Decode, Links, Marks, Step, frame_len, word};
use crate::{LATEST_NS, Problem, Record, SECOND_NS, Warning};

/// As in Wireshark. Blocks of names or secrets can be far larger than a frame.
pub(crate) const MAX_BLOCK_LEN: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
const MIN_BLOCK_LEN: usize = 12;
const OBSOLETE_PACKET_MAGIC: u32 = 2;
const PACKET_DATA_AT: usize = 28;
/// In a packet's flags: a bad CRC, a frame too long or too short, and the other errors of the link.
const LINK_ERRORS: u32 = 0xff00_0000;

pub(crate) struct Pcapng<L> {
    links: Links<L>,
    big_endian: bool,
    interfaces: Vec<Interface<L>>,
    /// How many were declared in earlier sections.
    earlier_interfaces: u64,
    /// The next packet has marks, whatever its own options say.
    must_mark: bool,
    has_new_drops: bool,
    excerpts: Option<Excerpts>,
    /// The first unsupported link type that had packets, and the packets of all such types.
    unsupported: Option<(u32, u64)>,
    untimed: u64,
    dropped: u64,
}

struct Interface<L> {
    link: Result<L, u32>,
    link_type: u32,
    name_hash: u64,
    clock: Clock,
    /// By its packets' options, and by its statistics. Both may tell of the same drops.
    dropped: [u64; 2],
}

struct Clock {
    ticks_per_second: u64,
    /// Where a tick is a whole number of nanoseconds, as it nearly always is.
    tick_ns: Option<u64>,
    offset_ns: i64,
}

impl Clock {
    fn new(resolution: u8, offset_s: i64) -> Option<Self> {
        let base: u64 = if resolution & 0x80 == 0 { 10 } else { 2 };
        let ticks_per_second = base.checked_pow(u32::from(resolution & 0x7f))?;
        let tick_ns = SECOND_NS.is_multiple_of(ticks_per_second).then(|| SECOND_NS / ticks_per_second);
        Some(Self { ticks_per_second, tick_ns, offset_ns: offset_s.checked_mul(SECOND_NS as i64)? })
    }

    #[inline(always)]
    fn time_ns(&self, ticks: u64) -> u64 {
        let ns = match self.tick_ns {
            Some(tick_ns) => ticks.saturating_mul(tick_ns),
            None => (u128::from(ticks) * u128::from(SECOND_NS) / u128::from(self.ticks_per_second))
                .try_into()
                .unwrap_or(u64::MAX),
        };
        ns.saturating_add_signed(self.offset_ns).min(LATEST_NS)
    }
}

impl<L: Copy> Pcapng<L> {
    pub fn new(links: Links<L>) -> Self {
        Self {
            links,
            big_endian: false,
            interfaces: Vec::new(),
            earlier_interfaces: 0,
            must_mark: false,
            has_new_drops: false,
            excerpts: None,
            unsupported: None,
            untimed: 0,
            dropped: 0,
        }
    }

    pub fn interfaces(&self) -> Range<u64> {
        self.earlier_interfaces..self.earlier_interfaces + self.interfaces.len() as u64
    }

    /// Nothing is waited for from an interface of a link type that is not read.
    pub fn is_readable(&self, number: u64) -> bool {
        let interface = self.interfaces.get(number.wrapping_sub(self.earlier_interfaces) as usize);
        interface.is_some_and(|interface| self.links.reads(interface.link_type))
    }

    pub fn holds_excerpts(&self) -> bool {
        self.excerpts.is_some()
    }

    /// A step whose record, if it has one, is marked and counted.
    pub fn take<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        self.must_mark = true;
        let step = self.step(data)?;
        if let Step::Marked(record, len, marks) = &step {
            let id = (marks.interface - self.earlier_interfaces) as usize;
            self.count_drops(id, |dropped| dropped[0] = dropped[0].saturating_add(marks.drops));
            (self.must_mark, self.has_new_drops) = (self.interfaces.len() > 1, false);
            let Interface { name_hash, link_type, .. } = self.interfaces[id];
            if self
                .excerpts
                .as_mut()
                .is_some_and(|excerpts| !excerpts.takes(name_hash, link_type, record.data, marks))
            {
                return Ok(Step::Skip(*len));
            }
        }
        Ok(step)
    }

    /// Says whether there were more.
    fn count_drops(&mut self, id: usize, change: impl FnOnce(&mut [u64; 2])) -> bool {
        let Some(Interface { dropped, .. }) = self.interfaces.get_mut(id) else { return false };
        let before = dropped[0].max(dropped[1]);
        change(dropped);
        let more = dropped[0].max(dropped[1]).saturating_sub(before);
        self.dropped = self.dropped.saturating_add(more);
        more > 0
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        [
            self.unsupported.map(|(link_type, packets)| Warning::SkippedLinkType { link_type, packets }),
            (self.untimed > 0).then_some(Warning::SkippedUntimed { packets: self.untimed }),
            (self.dropped > 0).then_some(Warning::Dropped { packets: self.dropped }),
            self.excerpts.as_ref().map(Excerpts::warning),
        ]
        .into_iter()
        .flatten()
    }

    #[inline(always)]
    fn block<'a, const BIG_ENDIAN: bool>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        let Some(head) = data.first_chunk::<MIN_BLOCK_LEN>() else { return Ok(Step::Need(MIN_BLOCK_LEN)) };
        let field = |at| word(head, at, BIG_ENDIAN).unwrap_or_default();
        let (kind, len) = (field(0), field(4) as usize);
        if len > MAX_BLOCK_LEN {
            return Err(Problem::TooLarge { len, limit: MAX_BLOCK_LEN });
        }
        let Some(block) = data.get(..len) else { return Ok(Step::Need(len)) };
        if len < MIN_BLOCK_LEN || word(block, len - 4, BIG_ENDIAN) != Some(len as u32) {
            return Err(Problem::Damaged("a block's two lengths disagree"));
        }
        match kind {
            EPB_MAGIC | OBSOLETE_PACKET_MAGIC => self.packet::<BIG_ENDIAN>(kind, block),
            SHB_MAGIC | IDB_MAGIC | ISB_MAGIC | SPB_MAGIC => self.metadata(block).map(|()| Step::Skip(len)),
            _ => Ok(Step::Skip(len)),
        }
    }

    /// Read here because `pcap_parser` allocates for the options of each packet.
    #[inline(always)]
    fn packet<'a, const BIG_ENDIAN: bool>(
        &mut self,
        kind: u32,
        block: &'a [u8],
    ) -> Result<Step<'a, L>, Problem> {
        const OVERRUN: Problem = Problem::Damaged("a packet is longer than its block");
        let head: &[u8; PACKET_DATA_AT] = block.first_chunk().ok_or(OVERRUN)?;
        let field = |at| word(head, at, BIG_ENDIAN).unwrap_or_default();
        let id = match kind {
            EPB_MAGIC => field(8),
            _ if BIG_ENDIAN => field(8) >> 16,
            _ => field(8) & 0xffff,
        };
        let Some(interface) = self.interfaces.get(id as usize) else {
            return Err(Problem::Damaged("a packet names an interface that was not declared"));
        };
        let Some(data) = block[..block.len() - 4].get(PACKET_DATA_AT..PACKET_DATA_AT + frame_len(field(20))?)
        else {
            return Err(OVERRUN);
        };
        let time_ns = interface.clock.time_ns(u64::from(field(12)) << 32 | u64::from(field(16)));
        let (wire_len, options_at) = (field(24), PACKET_DATA_AT + data.len().next_multiple_of(4));
        match interface.link {
            Ok(link) if !self.must_mark && options_at + 4 >= block.len() => {
                Ok(Step::Record(Record { time_ns, link, data, wire_len }, block.len()))
            }
            link => {
                let options = block[..block.len() - 4].get(options_at..).unwrap_or_default();
                Ok(self.unusual_packet(id, Record { time_ns, link, data, wire_len }, options, block.len()))
            }
        }
    }

    #[inline(never)]
    fn unusual_packet<'a>(
        &mut self,
        id: u32,
        stored: Record<'a, Result<L, u32>>,
        options: &[u8],
        len: usize,
    ) -> Step<'a, L> {
        let content = self.links.content(stored, id as usize);
        let Content::Frame(mut record, mut marks) = content else {
            return content.into_step(len, &mut self.unsupported);
        };
        (marks.interface, marks.follows_drops) =
            (self.earlier_interfaces + u64::from(id), self.has_new_drops);
        self.read_options(options, &mut record, &mut marks);
        match self.must_mark || stored.link.is_err() || marks.drops > 0 || marks.starts_excerpt {
            true => Step::Marked(record, len, marks),
            false => Step::Record(record, len),
        }
    }

    fn read_options(&self, mut options: &[u8], record: &mut Record<'_, L>, marks: &mut Marks) {
        const FLAGS: u32 = 2;
        const DROP_COUNT: u32 = 4;
        let big_endian = self.big_endian;
        while let Some(head @ 1..) = word(options, 0, big_endian) {
            let (code, len) =
                if big_endian { (head >> 16, head & 0xffff) } else { (head & 0xffff, head >> 16) };
            let Some(value) = options.get(4..4 + len as usize) else { return };
            match (code, value.first_chunk()) {
                (FLAGS, _) if word(value, 0, big_endian).is_some_and(|flags| flags & LINK_ERRORS != 0) => {
                    record.data = &[]
                }
                (DROP_COUNT, Some(&count)) if big_endian => marks.drops = u64::from_be_bytes(count),
                (DROP_COUNT, Some(&count)) => marks.drops = u64::from_le_bytes(count),
                _ if code == u32::from(EXCERPT_START) => marks.starts_excerpt = self.holds_excerpts(),
                _ => {}
            }
            options = options.get(4 + value.len().next_multiple_of(4)..).unwrap_or_default();
        }
    }

    #[cold]
    fn metadata(&mut self, block: &[u8]) -> Result<(), Problem> {
        let parsed = if self.big_endian { parse_block_be(block) } else { parse_block_le(block) };
        match parsed.map_err(|_| Problem::Damaged("a block cannot be parsed"))?.1 {
            Block::SectionHeader(header) => {
                if header.shb_userappl().and_then(Result::ok) == Some(EXCERPTS_APPLICATION) {
                    self.excerpts.get_or_insert_default();
                }
                self.earlier_interfaces += self.interfaces.len() as u64;
                self.interfaces.clear();
            }
            Block::InterfaceDescription(description) => self.declare(&description)?,
            Block::InterfaceStatistics(statistics) => {
                let count = |code| self.number(&statistics.options, code).unwrap_or(0);
                let so_far = count(OptionCode::IsbIfDrop).saturating_add(count(OptionCode::IsbOsDrop));
                if self.count_drops(statistics.if_id as usize, |dropped| dropped[1] = dropped[1].max(so_far))
                {
                    (self.must_mark, self.has_new_drops) = (true, true);
                }
            }
            _ => self.untimed += 1,
        }
        Ok(())
    }

    fn declare(&mut self, description: &InterfaceDescriptionBlock<'_>) -> Result<(), Problem> {
        if self.interfaces.len() == MAX_INTERFACES {
            return Err(Problem::Damaged("a section declares more than 65,536 interfaces"));
        }
        let offset_s = self.number(&description.options, OptionCode::IfTsoffset).unwrap_or(0) as i64;
        let clock = Clock::new(description.if_tsresol, offset_s)
            .ok_or(Problem::Damaged("an interface has an impossible time resolution or offset"))?;
        let link_type = description.linktype.0 as u32;
        let name_hash =
            BuildHasherDefault::<DefaultHasher>::new().hash_one(description.if_name().and_then(Result::ok));
        self.interfaces.push(Interface {
            link: self.links.plain(link_type, self.interfaces.len()),
            link_type,
            name_hash,
            clock,
            dropped: [0; 2],
        });
        self.must_mark = true;
        Ok(())
    }

    /// `pcap_parser` reads option values as little-endian in every section.
    fn number(&self, options: &[PcapNGOption<'_>], code: OptionCode) -> Option<u64> {
        let number = options.iter().find(|option| option.code == code)?.as_u64_le().ok()?;
        Some(if self.big_endian { number.swap_bytes() } else { number })
    }
}

impl<L: Copy> Decode<L> for Pcapng<L> {
    #[inline(always)]
    fn step<'a>(&mut self, data: &'a [u8]) -> Result<Step<'a, L>, Problem> {
        // A section header's type reads the same in both byte orders.
        if word(data, 0, false) == Some(SHB_MAGIC) {
            self.big_endian = word(data, 8, true) == Some(BOM_MAGIC);
        }
        if self.big_endian { self.block::<true>(data) } else { self.block::<false>(data) }
    }
}

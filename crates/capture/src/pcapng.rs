//! The pcapng format: sections, each with its own byte order and interfaces.

use pcap_parser::{
    BOM_MAGIC, Block, EPB_MAGIC, IDB_MAGIC, ISB_MAGIC, InterfaceDescriptionBlock, OptionCode, PcapNGOption,
    SHB_MAGIC, SPB_MAGIC, parse_block_be, parse_block_le,
};

use crate::format::{Decode, Links, Step, frame_len, word};
use crate::{Problem, Record, SECOND_NS, Warning};

/// As in Wireshark. Blocks of names or secrets can be far larger than a frame.
const MAX_BLOCK_LEN: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
const MIN_BLOCK_LEN: usize = 12;
const OBSOLETE_PACKET_MAGIC: u32 = 2;
const PACKET_DATA_AT: usize = 28;

pub(crate) struct Pcapng<L> {
    links: Links<L>,
    big_endian: bool,
    interfaces: Vec<Interface<L>>,
    /// The first unsupported link type that had packets, and the packets of all such types.
    unsupported: Option<(u32, u64)>,
    untimed: u64,
    dropped: u64,
}

struct Interface<L> {
    link: Result<L, u32>,
    clock: Clock,
    dropped: u64,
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

    /// `None` before 1970, or after 2262, where differences would no longer fit a signed number.
    #[inline(always)]
    fn time_ns(&self, ticks: u64) -> Option<u64> {
        let ns = match self.tick_ns {
            Some(tick_ns) => ticks.checked_mul(tick_ns)?,
            None => (u128::from(ticks) * u128::from(SECOND_NS) / u128::from(self.ticks_per_second))
                .try_into()
                .ok()?,
        };
        ns.checked_add_signed(self.offset_ns).filter(|&ns| ns <= i64::MAX as u64)
    }
}

impl<L: Copy> Pcapng<L> {
    pub fn new(links: Links<L>) -> Self {
        Self { links, big_endian: false, interfaces: Vec::new(), unsupported: None, untimed: 0, dropped: 0 }
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        [
            self.unsupported.map(|(link_type, packets)| Warning::SkippedLinkType { link_type, packets }),
            (self.untimed > 0).then_some(Warning::SkippedUntimed { packets: self.untimed }),
            (self.dropped > 0).then_some(Warning::Dropped { packets: self.dropped }),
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
        let Some(time_ns) = interface.clock.time_ns(u64::from(field(12)) << 32 | u64::from(field(16))) else {
            return Err(Problem::Damaged("a timestamp is out of range"));
        };
        match interface.link {
            Ok(link) => Ok(Step::Record(Record { time_ns, link, data, wire_len: field(24) }, block.len())),
            Err(link_type) => {
                self.unsupported.get_or_insert((link_type, 0)).1 += 1;
                Ok(Step::Skip(block.len()))
            }
        }
    }

    #[cold]
    fn metadata(&mut self, block: &[u8]) -> Result<(), Problem> {
        let parsed = if self.big_endian { parse_block_be(block) } else { parse_block_le(block) };
        match parsed.map_err(|_| Problem::Damaged("a block cannot be parsed"))?.1 {
            Block::SectionHeader(_) => self.interfaces.clear(),
            Block::InterfaceDescription(description) => self.declare(&description)?,
            Block::InterfaceStatistics(statistics) => {
                let count = |code| self.number(&statistics.options, code).unwrap_or(0);
                let so_far = count(OptionCode::IsbIfDrop).saturating_add(count(OptionCode::IsbOsDrop));
                if let Some(interface) = self.interfaces.get_mut(statistics.if_id as usize) {
                    self.dropped = self.dropped.saturating_add(so_far.saturating_sub(interface.dropped));
                    interface.dropped = so_far;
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
        self.interfaces.push(Interface { link: (self.links)(link_type).ok_or(link_type), clock, dropped: 0 });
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

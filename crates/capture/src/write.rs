//! Writers of nanosecond captures. Link types are pcap's `LINKTYPE_` numbers.

use std::borrow::Cow;
use std::io::{self, Write};

use pcap_parser::{
    EPB_MAGIC, EnhancedPacketBlock, IDB_MAGIC, InterfaceDescriptionBlock, LegacyPcapBlock, Linktype,
    OptionCode, PcapHeader, PcapNGOption, SHB_MAGIC, SectionHeaderBlock, ToVec,
};

use crate::format::{EXCERPT_START, EXCERPTS_APPLICATION};
use crate::{MAX_FRAME_LEN, SECOND_NS};

/// Writes a pcap file. Give it a buffered writer.
pub struct PcapWriter<W> {
    out: W,
}

impl<W: Write> PcapWriter<W> {
    pub fn new(mut out: W, link_type: u32) -> io::Result<Self> {
        const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
        let header = PcapHeader {
            magic_number: NANOSECOND_MAGIC,
            snaplen: MAX_FRAME_LEN as u32,
            network: Linktype(link_type as i32),
            ..PcapHeader::new()
        };
        out.write_all(&header.to_vec_raw().map_err(io::Error::other)?)?;
        Ok(Self { out })
    }

    /// `data` is what was captured of a frame that had `wire_len` bytes.
    pub fn write(&mut self, time_ns: u64, data: &[u8], wire_len: u32) -> io::Result<()> {
        let record = LegacyPcapBlock {
            ts_sec: u32::try_from(time_ns / SECOND_NS).map_err(io::Error::other)?,
            ts_usec: (time_ns % SECOND_NS) as u32,
            caplen: data.len() as u32,
            origlen: wire_len.max(data.len() as u32),
            data,
        };
        self.out.write_all(&record.to_vec_raw().map_err(io::Error::other)?)
    }

    /// Flushes, and gives the writer back.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush()?;
        Ok(self.out)
    }
}

/// Writes one pcapng section. Give it a buffered writer.
pub struct PcapngWriter<W> {
    out: W,
    /// The name and link type of each interface declared so far.
    interfaces: Vec<(String, u32)>,
    starts_excerpt: bool,
}

impl<W: Write> PcapngWriter<W> {
    pub fn new(out: W) -> io::Result<Self> {
        Self::with_options(out, Vec::new())
    }

    /// A section whose packets are out of order, and have gaps that are no loss.
    pub fn of_excerpts(out: W) -> io::Result<Self> {
        Self::with_options(out, vec![text_option(OptionCode::ShbUserAppl, EXCERPTS_APPLICATION)?])
    }

    fn with_options(out: W, options: Vec<PcapNGOption>) -> io::Result<Self> {
        let mut writer = Self { out, interfaces: Vec::new(), starts_excerpt: false };
        writer.put(SectionHeaderBlock {
            block_type: SHB_MAGIC,
            block_len1: 0,
            bom: pcap_parser::BOM_MAGIC,
            major_version: 1,
            minor_version: 0,
            section_len: -1,
            options,
            block_len2: 0,
        })?;
        Ok(writer)
    }

    /// The number of the interface with this name and link type, which is declared if it is new.
    pub fn interface(&mut self, name: &str, link_type: u32) -> io::Result<u32> {
        if let Some(id) = self.interfaces.iter().position(|known| known.0 == name && known.1 == link_type) {
            return Ok(id as u32);
        }
        self.put(InterfaceDescriptionBlock {
            block_type: IDB_MAGIC,
            block_len1: 0,
            linktype: Linktype(link_type as i32),
            reserved: 0,
            snaplen: MAX_FRAME_LEN as u32,
            options: vec![text_option(OptionCode::IfName, name)?],
            block_len2: 0,
            if_tsresol: 9,
            if_tsoffset: 0,
        })?;
        self.interfaces.push((name.to_owned(), link_type));
        Ok(self.interfaces.len() as u32 - 1)
    }

    /// `data` is what was captured of a frame that had `wire_len` bytes. Wireshark shows the comment.
    pub fn write(
        &mut self,
        interface: u32,
        time_ns: u64,
        data: &[u8],
        wire_len: u32,
        comment: Option<&str>,
    ) -> io::Result<()> {
        let comment = comment.map(|text| text_option(OptionCode::Comment, text)).transpose()?;
        self.put_frame(interface, time_ns, data, wire_len, comment)
    }

    /// Says that packets of the next frame's flow were left out before it.
    pub fn start_excerpt(&mut self) {
        self.starts_excerpt = true;
    }

    /// Writes a frame and flags that its check sequence was wrong.
    pub fn write_with_bad_crc(
        &mut self,
        interface: u32,
        time_ns: u64,
        data: &[u8],
        wire_len: u32,
    ) -> io::Result<()> {
        const FLAGS: OptionCode = OptionCode(2);
        const CRC_ERROR: [u8; 4] = (1_u32 << 24).to_le_bytes();
        let flags = PcapNGOption { code: FLAGS, len: 4, value: Cow::Borrowed(&CRC_ERROR) };
        self.put_frame(interface, time_ns, data, wire_len, Some(flags))
    }

    fn put_frame(
        &mut self,
        interface: u32,
        time_ns: u64,
        data: &[u8],
        wire_len: u32,
        option: Option<PcapNGOption>,
    ) -> io::Result<()> {
        let start = PcapNGOption { code: OptionCode(EXCERPT_START), len: 0, value: Cow::Borrowed(&[]) };
        let options =
            option.into_iter().chain(std::mem::take(&mut self.starts_excerpt).then_some(start)).collect();
        self.put(EnhancedPacketBlock {
            block_type: EPB_MAGIC,
            block_len1: 0,
            if_id: interface,
            ts_high: (time_ns >> 32) as u32,
            ts_low: time_ns as u32,
            caplen: data.len() as u32,
            origlen: wire_len.max(data.len() as u32),
            data,
            options,
            block_len2: 0,
        })
    }

    /// Flushes, and gives the writer back.
    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush()?;
        Ok(self.out)
    }

    /// `to_vec` fills in the block's lengths.
    fn put(&mut self, mut block: impl ToVec) -> io::Result<()> {
        self.out.write_all(&block.to_vec().map_err(io::Error::other)?)
    }
}

fn text_option(code: OptionCode, text: &str) -> io::Result<PcapNGOption<'_>> {
    let len = u16::try_from(text.len()).map_err(io::Error::other)?;
    Ok(PcapNGOption { code, len, value: Cow::Borrowed(text.as_bytes()) })
}

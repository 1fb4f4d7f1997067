//! NVMe-oF command and response capsules. Their fields are little-endian.

mod meaning;

pub use self::meaning::Operation;
use super::Payload;
use crate::bytes_at;

pub const COMMAND_LEN: usize = 64;
pub const COMPLETION_LEN: usize = 16;
/// How much of a command must be captured to follow it: up to the end of its SGL descriptor.
pub const COMMAND_PREFIX_LEN: usize = 40;
pub const DEFAULT_PORT: u16 = 4420;

pub const FLUSH: u8 = 0x00;
pub const WRITE: u8 = 0x01;
pub const READ: u8 = 0x02;
pub const COMPARE: u8 = 0x05;
pub const WRITE_ZEROES: u8 = 0x08;
pub const FABRICS: u8 = 0x7f;

/// Whether a command's flags byte is one that fabrics allow.
#[inline]
pub fn uses_sgl(flags: u8) -> bool {
    const SGL_IN_USE: u8 = 0x40;
    const FUSED_BITS: u8 = 0x03;
    flags & !FUSED_BITS == SGL_IN_USE
}

pub(super) fn headers_len(payload: Payload<'_>) -> Option<usize> {
    match usize::from(payload.len) {
        COMPLETION_LEN => Some(COMPLETION_LEN),
        _ => Command::parse(payload.captured).map(|_| COMMAND_LEN),
    }
}

/// Where a command's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// In the host's memory, for the target to read or write. All zero when there is no data.
    Keyed {
        address: u64,
        key: u32,
        len: u32,
    },
    InCapsule {
        len: u32,
    },
    /// In several pieces of the host's memory, whose descriptors take `list_len` bytes after the command.
    Scattered {
        list_len: u32,
    },
}

impl Data {
    pub const DESCRIPTOR_LEN: usize = 16;

    /// A controller states in one byte how many descriptors a capsule may hold.
    #[inline(always)]
    fn is_list_len(len: usize) -> bool {
        len.is_multiple_of(Self::DESCRIPTOR_LEN) && len / Self::DESCRIPTOR_LEN <= u8::MAX.into()
    }

    #[inline(always)]
    pub fn parse(descriptor: &[u8; Self::DESCRIPTOR_LEN]) -> Option<Self> {
        let long = |at: usize| bytes_at(descriptor, at).map(u32::from_le_bytes);
        Some(match descriptor[15] {
            0x40 | 0x4f => Self::Keyed {
                address: u64::from_le_bytes(bytes_at(descriptor, 0)?),
                len: long(8)? & 0x00ff_ffff,
                key: long(11)?,
            },
            0x01 => Self::InCapsule { len: long(8)? },
            0x31 => Self::Scattered { list_len: long(8).filter(|&len| Self::is_list_len(len as usize))? },
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    pub opcode: u8,
    pub id: u16,
    /// For a fabrics command, the low byte is its type.
    pub namespace: u32,
    pub data: Data,
    /// Bytes 40 to 49, if captured: a read's or write's first block and count, a Connect's queue ID.
    specific: Option<[u8; 10]>,
}

impl Command {
    /// `None` unless the payload has the shape that the fabrics specification requires of a command.
    #[inline(always)]
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let sqe = payload.first_chunk::<COMMAND_PREFIX_LEN>()?;
        if !uses_sgl(sqe[1]) {
            return None;
        }
        let long = |at: usize| bytes_at(sqe, at).map(u32::from_le_bytes);
        let data = Data::parse(sqe.last_chunk()?)?;
        let id = u16::from_le_bytes([sqe[2], sqe[3]]);
        Some(Self { opcode: sqe[0], id, namespace: long(4)?, data, specific: bytes_at(payload, 40) })
    }

    /// The block count of a read or a write, if it was captured.
    pub fn blocks(&self) -> Option<u32> {
        self.specific.map(|bytes| u32::from(u16::from_le_bytes([bytes[8], bytes[9]])) + 1)
    }

    /// The length that it would ask for if it were Get Log Page.
    pub fn log_page_len(&self) -> Option<u32> {
        self.specific.map(|bytes| 4 * (u32::from(u16::from_le_bytes([bytes[2], bytes[3]])) + 1))
    }

    /// The queue that a fabrics Connect opens; 0 is the admin queue.
    pub fn connects_queue(&self) -> Option<u16> {
        const CONNECT: u8 = 0x01;
        let bytes = self.specific.filter(|_| self.opcode == FABRICS && self.namespace as u8 == CONNECT)?;
        Some(u16::from_le_bytes([bytes[2], bytes[3]]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub command_id: u16,
    /// Code type in the high byte and code in the low; 0 is success.
    pub status: u16,
}

impl Completion {
    #[inline(always)]
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let word = |at: usize| bytes_at(payload, at).map(u16::from_le_bytes);
        Some(Self { command_id: word(12)?, status: word(14)? >> 1 & 0x07ff })
    }
}

/// The queue ID in the private data of a CM request, if that has the shape NVMe gives it.
pub fn requested_queue(private: [u8; 8]) -> Option<u16> {
    let word = |at: usize| u16::from_le_bytes([private[at], private[at + 1]]);
    let (format, receive_queue_size, send_queue_size) = (word(0), word(4), word(6));
    (format == 0 && receive_queue_size != 0 && send_queue_size != 0).then_some(word(2))
}

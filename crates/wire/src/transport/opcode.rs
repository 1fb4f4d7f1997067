//! What each BTH opcode means.

/// The first byte of the BTH.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Opcode(pub u8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// RC and XRC: acknowledged and retried.
    Reliable,
    /// UC: sequenced, never acknowledged.
    Unreliable,
    /// UD: one packet per message, with PSNs that belong to the source QP.
    Datagram,
    /// CNPs and opcodes that are not understood.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Send,
    Write,
    ReadRequest,
    /// Compare-and-swap, fetch-and-add or atomic write.
    Atomic,
    Flush,
    ReadResponse,
    /// An ACK or a NAK.
    Acknowledge,
    AtomicAcknowledge,
    Cnp,
    /// The vendor range, and the RD range, which NVIDIA's DC uses with headers of its own.
    Vendor,
    Reserved,
}

#[derive(Clone, Copy)]
#[repr(align(8))]
struct Meaning {
    verb: Verb,
    transport: Transport,
    first: bool,
    last: bool,
    reply: bool,
    extension_len: u8,
    needed_len: u8,
}

const XRCETH_LEN: u8 = 4;
const DETH_LEN: u8 = 8;

const fn meaning(opcode: u8) -> Meaning {
    const fn bare(verb: Verb) -> Meaning {
        let transport = Transport::None;
        Meaning { verb, transport, first: true, last: true, reply: false, extension_len: 0, needed_len: 0 }
    }
    let operation = opcode & 0x1f;
    let (verb, first, last, extension_len) = match operation {
        0x00 => (Verb::Send, true, false, 0),
        0x01 => (Verb::Send, false, false, 0),
        0x02 => (Verb::Send, false, true, 0),
        0x03 | 0x16 => (Verb::Send, false, true, 4),
        0x04 => (Verb::Send, true, true, 0),
        0x05 | 0x17 => (Verb::Send, true, true, 4),
        0x06 => (Verb::Write, true, false, 16),
        0x07 => (Verb::Write, false, false, 0),
        0x08 => (Verb::Write, false, true, 0),
        0x09 => (Verb::Write, false, true, 4),
        0x0a => (Verb::Write, true, true, 16),
        0x0b => (Verb::Write, true, true, 20),
        0x0c => (Verb::ReadRequest, true, true, 16),
        0x0d => (Verb::ReadResponse, true, false, 4),
        0x0e => (Verb::ReadResponse, false, false, 0),
        0x0f => (Verb::ReadResponse, false, true, 4),
        0x10 => (Verb::ReadResponse, true, true, 4),
        0x11 => (Verb::Acknowledge, true, true, 4),
        0x12 => (Verb::AtomicAcknowledge, true, true, 12),
        0x13 | 0x14 => (Verb::Atomic, true, true, 28),
        0x1c => (Verb::Flush, true, true, 20),
        0x1d => (Verb::Atomic, true, true, 16),
        _ => (Verb::Reserved, true, true, 0),
    };
    let (transport, extra) = match opcode {
        0x40..=0x5f | 0xc0.. => return bare(Verb::Vendor),
        0x80 | 0x81 => return bare(Verb::Cnp),
        0x00..=0x14 | 0x16 | 0x17 | 0x1c | 0x1d | 0xad..=0xb2 => (Transport::Reliable, 0),
        0xa0..=0xac | 0xb3 | 0xb4 | 0xb6 | 0xb7 => (Transport::Reliable, XRCETH_LEN),
        0x20..=0x2b => (Transport::Unreliable, 0),
        0x64 | 0x65 => (Transport::Datagram, DETH_LEN),
        _ => return bare(Verb::Reserved),
    };
    let extension_len = extension_len + extra;
    let reply = matches!(verb, Verb::ReadResponse | Verb::Acknowledge | Verb::AtomicAcknowledge);
    let needed_len = if matches!(verb, Verb::ReadRequest | Verb::Acknowledge) { extension_len } else { 0 };
    Meaning { verb, transport, first, last, reply, extension_len, needed_len }
}

static MEANINGS: [Meaning; 256] = {
    let mut table = [meaning(0); 256];
    let mut opcode = 0;
    while opcode < table.len() {
        table[opcode] = meaning(opcode as u8);
        opcode += 1;
    }
    table
};

impl Opcode {
    #[inline]
    const fn meaning(self) -> &'static Meaning {
        &MEANINGS[self.0 as usize]
    }

    #[inline]
    pub const fn verb(self) -> Verb {
        self.meaning().verb
    }

    #[inline]
    pub const fn transport(self) -> Transport {
        self.meaning().transport
    }

    /// Sent by the responder.
    #[inline]
    pub const fn is_reply(self) -> bool {
        self.meaning().reply
    }

    /// First or Only.
    #[inline]
    pub const fn is_first(self) -> bool {
        self.meaning().first
    }

    /// Last or Only.
    #[inline]
    pub const fn is_last(self) -> bool {
        self.meaning().last
    }

    /// Whether it uses up a receive buffer, and so can draw an RNR NAK: a send's first packet, or a write's immediate.
    #[inline]
    pub const fn takes_receive(self) -> bool {
        matches!(
            (self.verb(), self.is_first(), self.0 & 0x1f),
            (Verb::Send, true, _) | (Verb::Write, _, 0x09 | 0x0b)
        )
    }

    /// How much of the extension headers a packet must bring to be measured.
    pub(crate) const fn needed_len(self) -> usize {
        self.meaning().needed_len as usize
    }

    /// Bytes between the BTH and the payload.
    #[inline]
    pub const fn extension_len(self) -> usize {
        self.meaning().extension_len as usize
    }
}

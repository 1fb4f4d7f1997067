//! The syndrome of an acknowledgement.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Nak {
    Sequence,
    Rnr,
    InvalidRequest,
    RemoteAccess,
    RemoteOperation,
}

impl Nak {
    pub const ALL: [Self; 5] =
        [Self::Sequence, Self::Rnr, Self::InvalidRequest, Self::RemoteAccess, Self::RemoteOperation];

    /// A fatal NAK ends the connection; the others are retried.
    pub const fn is_fatal(self) -> bool {
        !matches!(self, Self::Sequence | Self::Rnr)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Sequence => "sequence",
            Self::Rnr => "rnr",
            Self::InvalidRequest => "invalid_request",
            Self::RemoteAccess => "remote_access",
            Self::RemoteOperation => "remote_operation",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    Ack,
    Nak(Nak),
    Reserved,
}

impl From<u8> for Syndrome {
    #[inline]
    fn from(byte: u8) -> Self {
        match byte {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::Nak(Nak::Rnr),
            0x60 => Self::Nak(Nak::Sequence),
            0x61 => Self::Nak(Nak::InvalidRequest),
            0x62 => Self::Nak(Nak::RemoteAccess),
            0x63 => Self::Nak(Nak::RemoteOperation),
            _ => Self::Reserved,
        }
    }
}

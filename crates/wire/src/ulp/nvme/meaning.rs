//! What NVMe's opcodes and statuses mean.

use crate::ulp::Meaning;

/// An opcode, with the set that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Io(u8),
    Admin(u8),
    /// By its type.
    Fabrics(u8),
    /// On a queue that may be of either kind.
    Unknown(u8),
}

impl Operation {
    pub const CONNECT: Self = Self::Fabrics(0x01);
    pub const KEEP_ALIVE: Self = Self::Admin(0x18);
}

impl Meaning for Operation {
    fn name(&self) -> &'static str {
        match *self {
            Self::Io(0x00) => "Flush",
            Self::Io(0x01) => "Write",
            Self::Io(0x02) => "Read",
            Self::Io(0x04) => "Write Uncorrectable",
            Self::Io(0x05) => "Compare",
            Self::Io(0x08) => "Write Zeroes",
            Self::Io(0x09) => "Dataset Management",
            Self::Io(0x0c) => "Verify",
            Self::Io(0x0d | 0x0e | 0x11 | 0x15) => "reservation",
            Self::Io(0x19) => "Copy",
            Self::Io(0x79 | 0x7a) => "Zone Management",
            Self::Io(0x7d) => "Zone Append",
            Self::Admin(0x02) => "Get Log Page",
            Self::Admin(0x06) => "Identify",
            Self::Admin(0x08) => "Abort",
            Self::Admin(0x09) => "Set Features",
            Self::Admin(0x0a) => "Get Features",
            Self::Admin(0x0c) => "Asynchronous Event Request",
            Self::KEEP_ALIVE => "Keep Alive",
            Self::Admin(0x80) => "Format NVM",
            Self::Admin(_) => "admin",
            Self::Fabrics(0x00) => "Property Set",
            Self::CONNECT => "Connect",
            Self::Fabrics(0x04) => "Property Get",
            Self::Fabrics(0x05 | 0x06) => "authentication",
            Self::Fabrics(_) | Self::Io(_) | Self::Unknown(_) => "NVMe",
        }
    }

    fn may_stay_open(&self) -> bool {
        matches!(
            self,
            Self::Admin(0x0c | 0x0d | 0x10 | 0x14 | 0x80 | 0x84 | 0xc0..)
                | Self::Unknown(0x0c | 0x0d | 0x10 | 0x80..)
        )
    }

    fn is_connect(&self) -> bool {
        *self == Self::CONNECT
    }

    fn volume(&self, number: u32) -> Option<&'static str> {
        (!matches!(number, 0 | u32::MAX)).then_some("namespace")
    }

    fn status_in_words(&self, status: u16) -> &'static str {
        status_in_words(*self, status)
    }

    fn what_to_check(&self, status: u16) -> &'static str {
        match status {
            _ if self.is_connect() => {
                "the subsystem's NQN, its allowed hosts and the authentication keys on the target"
            }
            0x0001..=0x0003 | 0x000b..=0x0011 | 0x0080 => {
                "that the host's view of the namespace, its size and its features is current, and both ends' logs"
            }
            0x0015 | 0x0020 | 0x0083 | 0x0182 | 0x0286 => {
                "the namespace's reservations, write protection and access rights"
            }
            0x0081 => "the free space behind the namespace",
            0x0200..=0x02ff => "the drive behind the namespace: its SMART data and its error log",
            _ => "the target's log, and the state of the device behind the namespace",
        }
    }

    fn expects(&self, status: u16) -> bool {
        match (self, status) {
            (_, 0) => true,
            // A compare has found a difference, and the write that was fused to it is dropped.
            (Self::Io(_) | Self::Unknown(_), 0x0285 | 0x0009) => true,
            // Hosts find out what a target supports by trying it, and leave event requests open when they go.
            (Self::Admin(_) | Self::Unknown(_), 0x0001 | 0x0002 | 0x0007 | 0x0008 | 0x000b) => true,
            (Self::Admin(_) | Self::Unknown(_), 0x0105 | 0x0109 | 0x010d..=0x010f | 0x0129) => true,
            (Self::Fabrics(0x00 | 0x04), 0x0002) => true,
            _ => false,
        }
    }
}

/// `status` has the code type in its high byte and the code in its low.
fn status_in_words(operation: Operation, status: u16) -> &'static str {
    match (operation, status) {
        (_, 0x0001) => "invalid opcode",
        (_, 0x0002) => "invalid field in the command",
        (_, 0x0003) => "command ID conflict",
        (_, 0x0004) => "data transfer error",
        (_, 0x0005) => "aborted by a loss of power",
        (_, 0x0006) => "internal error",
        (_, 0x0007) => "aborted on request",
        (_, 0x0008) => "aborted with its queue",
        (_, 0x0009 | 0x000a) => "aborted with its fused command",
        (_, 0x000b) => "invalid namespace or format",
        (_, 0x000c) => "command sequence error",
        (_, 0x000d..=0x0011 | 0x0016) => "invalid SGL",
        (_, 0x0015) => "operation denied",
        (_, 0x0019) => "Keep Alive timer expired",
        (_, 0x001a) => "invalid Keep Alive timeout",
        (_, 0x0020) => "namespace is write protected",
        (_, 0x0021) => "command interrupted",
        (_, 0x0022) => "transient transport error",
        (_, 0x0080) => "LBA out of range",
        (_, 0x0081) => "capacity exceeded",
        (_, 0x0082) => "namespace not ready",
        (_, 0x0083) => "reservation conflict",
        (_, 0x0084) => "format in progress",
        (Operation::Fabrics(_), 0x0180) => "incompatible format",
        (Operation::Fabrics(_), 0x0181) => "controller busy",
        (Operation::Fabrics(_), 0x0182) => "invalid parameters, such as an unknown subsystem NQN",
        (Operation::Fabrics(_), 0x0183) => "restart discovery",
        (Operation::Fabrics(_), 0x0184) => "host not allowed",
        (_, 0x0191) => "authentication required",
        (Operation::Io(_), 0x0180) => "conflicting attributes",
        (Operation::Io(_), 0x0181) => "invalid protection information",
        (Operation::Io(_), 0x0182) => "write to a read-only range",
        (_, 0x0280) => "write fault",
        (_, 0x0281) => "unrecovered read error",
        (_, 0x0282..=0x0284) => "end-to-end check failed",
        (_, 0x0285) => "compare failure",
        (_, 0x0286) => "access denied",
        (_, 0x0287) => "block is deallocated or unwritten",
        (_, 0x0100..=0x01ff) => "an error of this command's own",
        (_, 0x0200..=0x02ff) => "media error",
        (_, 0x0300..=0x03ff) => "path error",
        (_, 0x0700..) => "a vendor's own error",
        _ => "an unknown error",
    }
}

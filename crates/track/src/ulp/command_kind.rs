//! Which command an I/O is, in its protocol's own terms.

use rocetap_wire::ulp::nvme::{self, Operation};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CommandKind {
    Nvme(Operation),
}

impl CommandKind {
    pub const NVME_READ: Self = Self::Nvme(Operation::Io(nvme::READ));

    pub fn name(self) -> &'static str {
        let Self::Nvme(operation) = self;
        operation.name()
    }

    pub fn status_in_words(self, status: u16) -> &'static str {
        let Self::Nvme(operation) = self;
        nvme::status_in_words(operation, status)
    }

    /// As in "the target's log".
    pub fn what_to_check(self, status: u16) -> &'static str {
        match status {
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

    /// Whether a status is a fault, and not success or an answer that hosts are prepared for.
    pub fn fails_with(self, status: u16) -> bool {
        let Self::Nvme(operation) = self;
        !operation.expects(status)
    }

    /// It logs the host in, so its failure is the connection's.
    pub fn is_connect(self) -> bool {
        self == Self::Nvme(Operation::CONNECT)
    }

    pub(crate) fn may_stay_open(self) -> bool {
        let Self::Nvme(operation) = self;
        operation.may_stay_open()
    }
}

//! Which command an I/O is, in its protocol's own terms.

use rocetap_wire::ulp::nvme::{self, Operation};

pub use super::protocol::CommandKind;

impl CommandKind {
    pub const NVME_READ: Self = Self::Nvme(Operation::Io(nvme::READ));

    pub fn name(self) -> &'static str {
        self.meaning().name()
    }

    pub fn status_in_words(self, status: u16) -> &'static str {
        self.meaning().status_in_words(status)
    }

    /// As in "the target's log".
    pub fn what_to_check(self, status: u16) -> &'static str {
        self.meaning().what_to_check(status)
    }

    /// Whether a status is a fault, and not success or an answer that hosts are prepared for.
    pub fn fails_with(self, status: u16) -> bool {
        !self.meaning().expects(status)
    }

    /// It logs the host in, so its failure is the connection's.
    pub fn is_connect(self) -> bool {
        self.meaning().is_connect()
    }

    /// As in "LUN 3", if its `namespace` names one.
    pub fn volume(self, namespace: u32) -> Option<String> {
        self.meaning()
            .volume(namespace)
            .filter(|_| namespace != u32::MAX)
            .map(|word| format!("{word} {namespace}"))
    }

    pub(crate) fn may_stay_open(self) -> bool {
        self.meaning().may_stay_open()
    }
}

//! What NFS's procedures, operations and statuses mean.

use super::compound::{COMMIT, READ, READ_PLUS, WRITE};
use crate::ulp::Meaning;

/// Each has its layer's code in the low byte.
pub(super) const TRANSPORT_FAILURE: u16 = 0xfd00;
pub(super) const RPC_DENIED: u16 = 0xfe00;
pub(super) const RPC_FAILURE: u16 = 0xff00;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Operation {
    Null,
    V3(u8),
    /// The one that a compound is sent for.
    V4(u8),
    /// The capture shows only which way its chunks go.
    ByChunks {
        is_write: bool,
    },
    /// Cut off, wrapped by Kerberos, sent in a chunk, or another program's.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Flush,
}

impl Operation {
    pub fn access(self) -> Option<Access> {
        match self {
            Self::V3(6) | Self::V4(READ | READ_PLUS) | Self::ByChunks { is_write: false } => {
                Some(Access::Read)
            }
            Self::V3(7) | Self::V4(WRITE) | Self::ByChunks { is_write: true } => Some(Access::Write),
            Self::V3(21) | Self::V4(COMMIT) => Some(Access::Flush),
            _ => None,
        }
    }
}

#[rustfmt::skip]
const V3_NAMES: [&str; 22] = [
    "NULL", "GETATTR", "SETATTR", "LOOKUP", "ACCESS", "READLINK", "READ", "WRITE", "CREATE", "MKDIR", "SYMLINK", "MKNOD",
    "REMOVE", "RMDIR", "RENAME", "LINK", "READDIR", "READDIRPLUS", "FSSTAT", "FSINFO", "PATHCONF", "COMMIT",
];

fn v4_name(opcode: u8) -> &'static str {
    match opcode {
        3 => "ACCESS",
        4 => "CLOSE",
        COMMIT => "COMMIT",
        6 => "CREATE",
        8 => "DELEGRETURN",
        9 => "GETATTR",
        11 => "LINK",
        12..=14 => "LOCK",
        15 | 16 => "LOOKUP",
        18 => "OPEN",
        READ => "READ",
        26 => "READDIR",
        27 => "READLINK",
        28 => "REMOVE",
        29 => "RENAME",
        34 => "SETATTR",
        WRITE => "WRITE",
        42 => "EXCHANGE_ID",
        43 => "CREATE_SESSION",
        49 => "LAYOUTCOMMIT",
        50 => "LAYOUTGET",
        53 => "SEQUENCE",
        59 => "ALLOCATE",
        60 => "COPY",
        62 => "DEALLOCATE",
        READ_PLUS => "READ_PLUS",
        71 => "CLONE",
        _ => "COMPOUND",
    }
}

impl Meaning for Operation {
    fn name(&self) -> &'static str {
        match *self {
            Self::Null => "NULL",
            Self::V3(procedure) => V3_NAMES.get(usize::from(procedure)).unwrap_or(&"NFS"),
            Self::V4(opcode) => v4_name(opcode),
            Self::ByChunks { is_write: false } => "READ",
            Self::ByChunks { is_write: true } => "WRITE",
            Self::Unknown => "NFS",
        }
    }

    fn status_in_words(&self, status: u16) -> &'static str {
        match status {
            1 => "not the owner",
            2 => "no such file or directory",
            5 => "I/O error",
            6 | 19 => "no such device",
            13 => "permission denied",
            21 => "is a directory",
            22 => "invalid argument",
            27 => "file too large",
            28 => "no space left",
            30 => "read-only file system",
            69 => "quota exceeded",
            70 => "stale file handle",
            10001 => "invalid file handle",
            10004 => "not supported",
            10006 => "server fault",
            10008 => "try again later",
            10011 | 10022..=10025 | 10047 | 10087 => "the client's state has expired or is not known",
            10012 => "the file is locked",
            10013 => "the server is in its grace period",
            10018 => "the server is out of resources",
            10036 => "the server cannot decode the call",
            10038 => "the file is not open for that",
            10052 | 10053 | 10055 | 10063 | 10078 => "invalid session",
            TRANSPORT_FAILURE..RPC_DENIED => "the server refuses the RDMA header or its chunks",
            RPC_DENIED..RPC_FAILURE => "the server refuses the credentials or the RPC version",
            0xff01..=0xff03 => "the server does not offer the program, version or procedure",
            0xff04 => "the server cannot decode the call",
            RPC_FAILURE.. => "RPC system error",
            _ => "an unknown error",
        }
    }

    fn what_to_check(&self, status: u16) -> &'static str {
        match status {
            1 | 13 | 30 | RPC_DENIED..RPC_FAILURE => {
                "the export's options, and the users' rights and credentials"
            }
            27 | 28 | 69 => "the free space and the quotas of the exported file system",
            70 | 10001 => "whether files in use were removed, or the export has changed",
            TRANSPORT_FAILURE..RPC_DENIED => "both ends' logs, and the mount's rsize and wsize",
            _ => "the server's log, and the file system and drives behind the export",
        }
    }

    fn expects(&self, status: u16) -> bool {
        match (self.access(), status) {
            // Clients find out what a server offers by trying it.
            (_, 0 | 10004) => true,
            (None, 0xff01..=0xff03) => true,
            _ if *self == Self::Null => true,
            // They wait, follow a referral, or renew their state, session or Kerberos context, and call again.
            (_, 10008 | 10011 | 10013 | 10016 | 10019 | 10022..=10025) => true,
            (_, 10052 | 10053 | 10055 | 10063 | 10068 | 10078 | 0xfe0d | 0xfe0e) => true,
            (Some(_), _) => false,
            // Most answers about names and rights are the application's business.
            (None, _) => !matches!(status, 5 | 6 | 19 | 28 | 69 | 10006 | 10036 | TRANSPORT_FAILURE..),
        }
    }

    /// Removing or truncating a large file takes as long as copying one.
    fn may_stay_open(&self) -> bool {
        matches!(self, Self::Unknown | Self::V3(2 | 12) | Self::V4(28 | 34 | 59 | 60 | 62 | 70 | 71))
    }

    fn is_connect(&self) -> bool {
        false
    }

    fn volume(&self, _: u32) -> Option<&'static str> {
        None
    }
}

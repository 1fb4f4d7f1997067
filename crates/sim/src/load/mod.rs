//! Benchmark streams: every frame comes from a QP drawn at random, with no fabric behind it, so making
//! one is cheap and allocates nothing.
//!
//! ```
//! use rocetap_sim::{MAX_FRAME_LEN, load::Load};
//!
//! let mut stream = Load::named("10k-qps").unwrap().stream(1_000, 7);
//! let mut buffer = [0; MAX_FRAME_LEN];
//! while let Some(frame) = stream.fill(&mut buffer) {
//!     assert!(frame.captured_len <= 80);
//! }
//! assert_eq!(stream.expected().message_bytes.write, stream.expected().goodput_bytes);
//! ```

mod ring;
mod stream;
mod wrapping;

use serde::Serialize;

pub use stream::{Filled, Stream};
pub use wrapping::Wrapping;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosts {
    /// This many pairs of one sender and one receiver, dealt to the QPs in turn.
    Pairs(u32),
    /// Two hosts; every second QP runs the other way.
    OnePairBothWays,
    /// This many hosts, from 2 to 65,536, with the QPs dealt over all their ordered pairs.
    AllToAll(u32),
    /// Rings through the same hosts, each in another order if `hosts` is a power of two and at least twice `rings`.
    Rings { hosts: u32, rings: u32 },
}

impl Hosts {
    /// The requester and the responder of a QP.
    fn of_qp(self, index: u32) -> (u16, u16) {
        let (src, dst) = match self {
            Self::Pairs(pairs) => {
                // Senders and receivers form a square, so 4,096 pairs take 128 hosts.
                let (pair, side) = (index % pairs, pairs.isqrt());
                (side + pair / side, pair % side)
            }
            Self::OnePairBothWays => (index & 1, !index & 1),
            Self::AllToAll(hosts) => {
                (index % hosts, (index % hosts + 1 + index / hosts % (hosts - 1)) % hosts)
            }
            Self::Rings { hosts, rings } => {
                (index % hosts, (index % hosts + index / hosts % rings * 2 + 1) % hosts)
            }
        };
        (src as u16, dst as u16)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// RC writes, each with its ACK.
    Writes,
    /// The same, with each ACK a message behind, as when a sender keeps several in flight.
    Pipelined,
    /// One in a hundred of the packets that can draw a NAK is lost downstream of the tap, and the QP retries.
    Lossy,
    /// A QP gives way to a new one after four messages, with no disconnect.
    Churn,
    /// Every QP starts at PSN 0 and uses the same UDP source port.
    ZeroPsn,
    /// No reply is ever seen.
    Unacknowledged,
    /// The stream begins somewhere inside each QP's message.
    MidMessage,
    /// A quarter of the data packets have an ECN mark.
    Congested,
    /// Every packet has a UDP source port of its own, as when a NIC sprays them over paths.
    Sprayed,
    /// RC reads.
    Reads,
    /// Each QP is an NVMe I/O queue that reads and writes in turn.
    Nvme,
    /// Writes with an immediate from PSN 0, each announced by a clear-to-send write that has an ACK of its own.
    Nccl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    pub qps: u32,
    pub hosts: Hosts,
    pub traffic: Traffic,
    /// For NVMe, the data packets of an I/O.
    pub packets_per_message: u16,
    /// The payload of every data packet.
    pub mtu: u16,
    pub ipv6: bool,
    pub wrapping: Wrapping,
    /// Of the frame inside its wrapping.
    pub snap_len: usize,
}

const BASE: Load = Load {
    qps: 10_000,
    hosts: Hosts::Pairs(4096),
    traffic: Traffic::Writes,
    packets_per_message: 16,
    mtu: 4096,
    ipv6: false,
    wrapping: Wrapping::None,
    snap_len: 80,
};

impl Load {
    pub const NAMED: [(&str, Self); 19] = [
        ("10k-qps", BASE),
        ("vlan", Self { wrapping: Wrapping::Vlan, ..BASE }),
        ("ecn", Self { traffic: Traffic::Congested, ..BASE }),
        ("ipv6", Self { ipv6: true, snap_len: 100, ..BASE }),
        ("sprayed", Self { traffic: Traffic::Sprayed, ..BASE }),
        ("erspan", Self { wrapping: Wrapping::Erspan, ..BASE }),
        ("reads", Self { traffic: Traffic::Reads, ..BASE }),
        ("1m-qps", Self { qps: 1_000_000, packets_per_message: 4, ..BASE }),
        ("single-packet", Self { packets_per_message: 1, ..BASE }),
        ("pipelined", Self { traffic: Traffic::Pipelined, ..BASE }),
        ("loss", Self { traffic: Traffic::Lossy, ..BASE }),
        ("nvme", Self { traffic: Traffic::Nvme, packets_per_message: 4, snap_len: 128, ..BASE }),
        (
            "nccl",
            Self {
                hosts: Hosts::Rings { hosts: 128, rings: 32 },
                traffic: Traffic::Nccl,
                snap_len: 128,
                ..BASE
            },
        ),
        ("churn", Self { traffic: Traffic::Churn, packets_per_message: 4, ..BASE }),
        ("one-pair", Self { qps: 16, hosts: Hosts::OnePairBothWays, snap_len: crate::MAX_FRAME_LEN, ..BASE }),
        (
            "all-to-all",
            Self { qps: 1024 * 1023, hosts: Hosts::AllToAll(1024), packets_per_message: 4, ..BASE },
        ),
        ("zero-psn", Self { hosts: Hosts::Pairs(16), traffic: Traffic::ZeroPsn, ..BASE }),
        ("unpaired", Self { qps: 100_000, hosts: Hosts::Pairs(1), traffic: Traffic::Unacknowledged, ..BASE }),
        ("mid-message", Self { qps: 100_000, traffic: Traffic::MidMessage, ..BASE }),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, load)| load)
    }

    /// About `frames` frames: the stream ends only between messages. `u64::MAX` makes it endless.
    pub fn stream(self, frames: u64, seed: u64) -> Stream {
        Stream::new(self, frames, seed)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ByOp {
    pub send: u64,
    pub write: u64,
    pub read: u64,
}

/// What a stream holds, once it has ended. It has no timeouts, late packets or capture loss.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Expected {
    pub frames: u64,
    /// QP pairs that sent anything.
    pub qps: u64,
    pub goodput_bytes: u64,
    pub messages: ByOp,
    pub message_bytes: ByOp,
    pub incomplete_messages: u64,
    pub sequence_naks: u64,
    pub retransmitted_packets: u64,
    pub read_ios: u64,
    pub write_ios: u64,
}

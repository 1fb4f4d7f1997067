//! What is reported of an NCCL connection.

use rocetap_wire::{HostPair, Qpn};

/// One connection: it carries data one way, for one channel and one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NcclKey {
    /// `src` sends the data, and `dst` the clear-to-sends.
    pub hosts: HostPair,
    /// The sender's QP, to which the clear-to-sends go.
    pub qpn: Qpn,
}

/// Where a connection's time went. It adds up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NcclSums {
    pub transfers: u64,
    pub bytes: u64,
    /// A clear-to-send was open, and no data under way.
    pub sender_wait_ns: u64,
    /// None was open, in the middle of a collective.
    pub receiver_wait_ns: u64,
    pub transfer_ns: u64,
    /// From a clear-to-send to its own data.
    pub longest_wait_ns: u64,
}

impl NcclSums {
    pub fn add(&mut self, other: &Self) {
        self.transfers = self.transfers.saturating_add(other.transfers);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.sender_wait_ns = self.sender_wait_ns.saturating_add(other.sender_wait_ns);
        self.receiver_wait_ns = self.receiver_wait_ns.saturating_add(other.receiver_wait_ns);
        self.transfer_ns = self.transfer_ns.saturating_add(other.transfer_ns);
        self.longest_wait_ns = self.longest_wait_ns.max(other.longest_wait_ns);
    }
}

/// A wait for the sender, and the transfers that then followed each other with no break.
///
/// ```text
/// after_ns   nothing open   start_ns   waiting   data_ns   transfers   end_ns
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spell {
    /// The end of the one before, or 0.
    pub after_ns: u64,
    pub start_ns: u64,
    pub data_ns: u64,
    pub end_ns: u64,
    /// Whether the time before `start_ns` was spent waiting for the receiver, only the whole job shows.
    pub sums: NcclSums,
    /// A clear-to-send was lost or missed, so the wait says nothing of either host.
    pub is_doubtful: bool,
}

impl Spell {
    /// So long without data ends one.
    pub const BREAK_NS: u64 = 500_000;
}

/// What has become of the latest requests of one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// Their replies do not cross the tap.
    #[default]
    Unknown,
    Acknowledged,
    Unacknowledged,
    /// Unacknowledged, and sent again.
    Retried,
    /// The latest are missing from the capture.
    Missed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Followed {
    #[default]
    Still,
    /// The connection has ended, or gone idle.
    NoLonger,
    /// The tap stopped looking for a while.
    WithGap,
}

/// How a connection stands. Every spell up to `time_ns` has been reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub time_ns: u64,
    pub followed: Followed,
    /// The sender's, if the capture shows it and it is always the same.
    pub rank: Option<u32>,
    /// Clear-to-sends that no data has answered, and since when they have had none.
    pub open: u8,
    pub waiting_since_ns: u64,
    pub most_open: u8,
    /// Without them, data is matched to clear-to-sends by its order alone.
    pub shows_addresses: bool,
    /// The latest clear-to-send, and the start of the latest transfer.
    pub cleared_ns: u64,
    pub sent_ns: u64,
    pub clear_to_sends: Delivery,
    pub data: Delivery,
    /// The longest from the tap to either host and back, since the last report: over half of it, and at most all.
    pub round_trip_ns: u64,
}

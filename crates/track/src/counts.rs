//! What is counted per packet. Messages, NAKs and retries are counted from events instead.

use std::ops::AddAssign;

/// Declares a struct of counters that add field by field.
macro_rules! counters {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name { $($(#[$field_doc])* pub $field: u64,)* }

        impl AddAssign<&Self> for $name {
            fn add_assign(&mut self, other: &Self) {
                $(self.$field += other.$field;)*
            }
        }

        impl $name {
            /// Every counter with its name, in a fixed order.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
                [$((stringify!($field), self.$field),)*].into_iter()
            }
        }
    };
}

counters! {
    /// Counted by the packet's source and destination; a CNP counts in `cnps` of the opposite direction.
    PacketCounts {
        roce_packets,
        goodput_bytes,
        retransmitted_packets,
        late_packets,
        capture_lost_packets,
        duplicate_packets,
        ecn_marked_packets,
        cnps,
    }
}

counters! {
    /// Counted per point alone.
    FrameCounts {
        frames,
        /// Sound frames that are neither RoCE nor pause frames.
        other_frames,
        pause_frames,
        /// Includes the next two.
        malformed_packets,
        /// Cut off inside a header that is needed.
        truncated_packets,
        /// Tunnels, tags or extension headers nested past the limit.
        too_deep_packets,
        /// RoCE packets that found a table full.
        untracked_packets,
        /// RoCE packets outside the watch list, while other traffic is ignored. They count nowhere else.
        ignored_packets,
        /// RoCE packets with a vendor's opcode, such as NVIDIA's DC.
        vendor_packets,
        /// RoCE packets with a reserved opcode or syndrome.
        reserved_packets,
        /// Replies that could not be paired with a flow.
        unpaired_replies,
        /// Connections, or unpaired flows, that were removed after going idle.
        evicted_flows,
        /// Messages that stopped waiting for their reply because a queue or the pool was full.
        overflowed_messages,
        /// Gaps in a PSN sequence that were forgotten because a list or the pool was full.
        overflowed_gaps,
        /// Retransmitted requests whose going back was not counted, because too many flows were recovering.
        unclassified_retransmissions,
        /// Sends shaped like NVMe commands, but cut too short to be read.
        truncated_commands,
        /// Storage commands that were not followed because a queue or the pool was full.
        dropped_commands,
        /// Storage commands that were not measured, because their completion may have gone by unseen.
        unfinished_commands,
        /// Storage completions whose command was not seen.
        orphan_completions,
    }
}

counters! {
    /// Congestion signals, by the DSCP of the traffic that was marked or slowed.
    DscpCounts {
        ecn_marked_packets,
        cnps,
    }
}

/// Everything that a tracker has counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub frames: FrameCounts,
    pub packets: PacketCounts,
    pub by_dscp: [DscpCounts; 64],
    /// The earliest and latest timestamps of any frame.
    pub span_ns: Option<(u64, u64)>,
    /// The snap length that would have held the commands in `truncated_commands`.
    pub snap_len_needed: u32,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            frames: FrameCounts::default(),
            packets: PacketCounts::default(),
            by_dscp: [DscpCounts::default(); 64],
            span_ns: None,
            snap_len_needed: 0,
        }
    }
}

impl Tally {
    pub(crate) fn cover(&mut self, (start, end): (u64, u64)) {
        let (known_start, known_end) = self.span_ns.unwrap_or((start, end));
        self.span_ns = Some((known_start.min(start), known_end.max(end)));
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.frames += &other.frames;
        self.packets += &other.packets;
        for (mine, theirs) in self.by_dscp.iter_mut().zip(&other.by_dscp) {
            *mine += theirs;
        }
        if let Some(span) = other.span_ns {
            self.cover(span);
        }
        self.snap_len_needed = self.snap_len_needed.max(other.snap_len_needed);
    }
}

/// How full a tracker is at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    /// A QP pair takes two entries, one per direction.
    pub flow_entries: u64,
    pub flow_capacity: u64,
    pub host_pairs: u64,
    pub host_pair_capacity: u64,
    /// Reliable flows whose replies have not been identified.
    pub unpaired_flows: u64,
    /// Entries of the pool that waiting messages, gaps and storage commands share.
    pub pool_entries: u64,
    pub pool_capacity: u64,
}

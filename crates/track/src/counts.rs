//! The counters that a tracker increments. Messages, NAKs and retries are counted from its events instead.
//!
//! A counter's doc comment is the help text that users read, in the metrics and in the docs.

use std::ops::AddAssign;

use rocetap_counters::counters;

/// Declares [`PacketCounts`] from both lists, and [`CompactPacketCounts`] from the second.
macro_rules! packet_counters {
    (
        every packet { $($common:tt)* }
        some packets { $($(#[doc = $help:literal])+ $field:ident: $unit:ident $(, $tier:ident)?;)* }
    ) => {
        counters! {
            /// Kept per point and per host pair, by the packet's source and destination.
            pub struct PacketCounts, per host HostPacketCounts {
                $($common)*
                $($(#[doc = $help])+ $field: $unit $(, $tier)?;)*
            }
        }

        /// The counters of [`PacketCounts`] that most packets leave alone, small enough for a host pair's state.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct CompactPacketCounts {
            $(pub $field: u32,)*
        }

        impl From<CompactPacketCounts> for PacketCounts {
            #[inline]
            fn from(compact: CompactPacketCounts) -> Self {
                Self { $($field: compact.$field.into(),)* ..Self::default() }
            }
        }
    };
}

packet_counters! {
    every packet {
        /// RoCE packets, not counting those that the mirror delivered a second time.
        roce_packets: Packets;
        /// Payload bytes, not counting retransmissions.
        goodput_bytes: Bytes, per_host;
    }
    some packets {
        /// Requests and read responses whose PSN was seen before.
        retransmitted_packets: Packets, per_host;
        /// Packets first seen after a higher PSN: reordered, or lost upstream of the tap and sent again.
        late_packets: Packets;
        /// Packets that reached their receiver but are missing from the capture.
        capture_lost_packets: Packets;
        /// Packets that the mirror delivered a second time.
        duplicate_packets: Packets;
        /// Packets with the ECN mark Congestion Experienced.
        ecn_marked_packets: Packets, per_host;
        /// Congestion notification packets, counted under the sender that they tell to slow down.
        cnps: Packets;
    }
}

counters! {
    /// Kept per point alone.
    pub struct FrameCounts {
        /// Frames of any kind.
        frames: Frames;
        /// Valid frames that are neither RoCE nor pause frames.
        other_frames: Frames;
        /// PFC and link pause frames. Few mirrors forward them, so 0 does not prove that none were sent.
        pause_frames: Frames;
        /// Packets that could not be parsed, including truncated and too deeply nested ones.
        malformed_packets: Packets;
        /// Packets that the capture cut off inside a header that rocetap needs.
        truncated_packets: Packets;
        /// Packets with more nested tunnels, VLAN tags or extension headers than rocetap follows.
        too_deep_packets: Packets;
        /// RoCE packets that were not measured because the flow table or the host pair table was full.
        untracked_packets: Packets;
        /// RoCE packets skipped because they are outside the watch list and `other_traffic` is `ignore`.
        ignored_packets: Packets;
        /// RoCE packets with a vendor-specific opcode, such as NVIDIA's DC.
        vendor_packets: Packets;
        /// RoCE packets with a reserved opcode or AETH syndrome.
        reserved_packets: Packets;
        /// ACKs, NAKs and responses that could not be matched to the flow that they answer.
        unpaired_replies: Packets;
        /// Idle connections and unpaired flows that were removed from the flow table.
        evicted_flows: Events;
        /// Messages whose ACK was not awaited because there was no room to keep them.
        overflowed_messages: Messages;
        /// Gaps in a PSN sequence that were forgotten because there was no room to keep them.
        overflowed_gaps: Events;
        /// Retransmitted requests whose trigger is unknown because too many flows were retransmitting at once.
        unclassified_retransmissions: Packets;
        /// Sends that look like storage commands but that the capture cut too short to read.
        truncated_commands: Ios;
        /// Storage commands that were not measured because there was no room to keep them.
        dropped_commands: Ios;
        /// Storage commands that were not measured because the capture ended or may have missed their completion.
        unfinished_commands: Ios;
        /// Storage completions whose command was not seen.
        orphan_completions: Ios;
    }
}

counters! {
    /// Kept per point and DSCP.
    pub struct DscpCounts {
        /// ECN-marked packets, by their DSCP.
        ecn_marked_packets: Packets;
        /// Congestion notification packets, by the DSCP of the traffic that they slow down.
        cnps: Packets;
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

//! The counters that a tracker increments. Messages, NAKs and retries are counted from its events instead.
//!
//! A counter's doc comment is the help text that users read, in the metrics and in the docs.

use std::ops::AddAssign;

use rocetap_counters::counters;
use rocetap_wire::Unread;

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
        /// PSNs that were skipped with no ACK to account for them, and packets of QPs that are seen in one direction only.
        unverified_packets: Packets;
        /// Packets that the mirror delivered a second time.
        duplicate_packets: Packets;
        /// Packets with the ECN mark Congestion Experienced.
        ecn_marked_packets: Packets, per_host;
        /// Congestion notification packets, counted under the sender that they tell to slow down.
        cnps: Packets;
        /// NCCL's clear-to-send writes, which carry none of a job's data. Each is also a write.
        clear_to_sends: Messages;
    }
}

counters! {
    /// Kept per point alone.
    pub struct FrameCounts {
        /// Frames of any kind.
        frames: Frames;
        /// Valid frames that are neither RoCE nor pause frames.
        other_frames: Frames;
        /// Other frames in a wrapping that rocetap does not read, which may hide RoCE. A warning names it.
        unread_frames: Frames;
        /// Frames of native InfiniBand, which only capture files hold. Its transport counts as RoCE does.
        infiniband_frames: Frames;
        /// Other frames that manage an InfiniBand subnet: all to QP 0, and all to QP 1 but the connection manager's.
        management_packets: Packets;
        /// IP and ARP packets that IPoIB sent in datagram mode. Each is also a send.
        ipoib_datagram_packets: Packets;
        /// IP packets that IPoIB sent in connected mode. Each is also a send.
        ipoib_connected_packets: Packets;
        /// PFC and link pause frames. Few mirrors forward them, so 0 does not prove that none were sent.
        pause_frames: Frames;
        /// Packets that could not be parsed, including corrupt, truncated and too deeply nested ones.
        malformed_packets: Packets;
        /// Frames that the capture flags with a bad CRC or another error of the link.
        corrupt_frames: Frames;
        /// Packets that the capture cut off inside a header that rocetap needs.
        truncated_packets: Packets;
        /// Packets with more nested tunnels, VLAN tags or extension headers than rocetap follows.
        too_deep_packets: Packets;
        /// RoCE packets whose stamp from the switch was far out. They count, but give no time.
        mistimed_packets: Packets;
        /// Steps of a switch's clock, or of the host's on a kernel interface. No time is measured across one.
        clock_steps: Events;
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
        /// Request packets of QPs whose replies do not cross the tap.
        one_way_requests: Packets;
        /// Replies to QPs whose requests do not cross the tap.
        one_way_replies: Packets;
        /// PSNs that were never seen, and that no captured reply acknowledged.
        skipped_psns: Packets;
        /// Packets that were set aside as damaged, because later packets contradicted their PSN or their fatal NAK.
        stray_packets: Packets;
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
        /// Storage commands and completions that are measured, though the capture cut off their operation, size, memory or status.
        partly_read_capsules: Ios;
        /// Sends on a storage queue that rocetap cannot read as commands.
        unread_commands: Ios;
        /// Connections to the usual port of a storage protocol that rocetap does not read.
        unread_storage_connections: Events;
        /// Storage commands that were not measured because there was no room to keep them.
        dropped_commands: Ios;
        /// Storage commands that were not measured because the capture ended or may have missed their completion.
        unfinished_commands: Ios;
        /// Storage completions whose command was not seen.
        orphan_completions: Ios;
        /// Writes that may be NCCL's clear-to-sends, and whose connection found no room. No rank is blamed while there are any.
        unfollowed_clear_to_sends: Messages;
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
    /// The snap length that would have held all of `truncated_commands` and `partly_read_capsules`.
    pub snap_len_needed: u32,
    pub unread: UnreadCounts,
    /// The step that timestamps move in, where packets come faster than that.
    pub tick_ns: Option<u64>,
    /// The most that one direction's clock was found to be behind the other's.
    pub skew_ns: Option<u64>,
    /// The most that a second tap was found to lag, where two are given as one point.
    pub second_tap_ns: Option<u64>,
    /// Packets whose copy came late and had crossed no router: from a bridge's egress, or from a second tap.
    pub late_identical_packets: u64,
}

/// The commonest wrappings among `unread_frames`. A count errs low if there are more kinds than places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UnreadCounts([Option<(Unread, u64)>; 8]);

impl UnreadCounts {
    pub(crate) fn add(&mut self, kind: Unread, frames: u64) {
        if let Some((_, count)) = self.0.iter_mut().flatten().find(|(known, _)| *known == kind) {
            *count += frames;
        } else if let Some(rarest) = self.0.iter_mut().min_by_key(|place| place.map(|(_, count)| count)) {
            *rarest = Some(rarest.filter(|&(_, count)| count > frames).unwrap_or((kind, frames)));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Unread, u64)> {
        self.0.iter().flatten().copied()
    }
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            frames: FrameCounts::default(),
            packets: PacketCounts::default(),
            by_dscp: [DscpCounts::default(); 64],
            span_ns: None,
            snap_len_needed: 0,
            unread: UnreadCounts::default(),
            tick_ns: None,
            skew_ns: None,
            second_tap_ns: None,
            late_identical_packets: 0,
        }
    }
}

impl Tally {
    /// An estimate only errs high.
    pub(crate) fn note_tick(&mut self, tick_ns: u64) {
        if tick_ns > 0 {
            self.tick_ns = Some(self.tick_ns.map_or(tick_ns, |known_ns| known_ns.min(tick_ns)));
        }
    }

    /// What is found out about the clocks holds for every part of a capture.
    pub fn take_clocks_of(&mut self, whole: &Self) {
        (self.tick_ns, self.skew_ns, self.second_tap_ns) =
            (whole.tick_ns, whole.skew_ns, whole.second_tap_ns);
    }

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
        if other.frames.unread_frames > 0 {
            other.unread.iter().for_each(|(kind, frames)| self.unread.add(kind, frames));
        }
        self.late_identical_packets += other.late_identical_packets;
        self.skew_ns = self.skew_ns.max(other.skew_ns);
        self.second_tap_ns = self.second_tap_ns.max(other.second_tap_ns);
        self.note_tick(other.tick_ns.unwrap_or(0));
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

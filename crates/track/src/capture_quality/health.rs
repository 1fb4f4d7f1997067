//! Whether the capture as a whole has lately been losing packets.

/// A hole that a mirror left around a NAK has been acknowledged, and so found, by then.
pub const GAP_SHOWS_NS: u64 = 20_000_000;
/// How long a capture gap makes causes ambiguous, and the period over which gaps are weighed against packets.
pub const GAP_MEMORY_NS: u64 = 1_000_000_000;
/// Light traffic shows a mirror's loss only now and then.
const IDLE_MEMORY_NS: u64 = 60 * GAP_MEMORY_NS;
/// Gaps on other host pairs count once they are one packet in this many.
const LOSSY_ONE_IN: u64 = 10_000;

#[derive(Default)]
pub struct CaptureHealth {
    period_start_ns: u64,
    packets: u64,
    lost: u64,
    lossy_ns: Option<u64>,
    /// The latest stretches of time in which the port dropped frames, the newest first.
    port_drops: [(u64, u64); 8],
    /// When the tap began to look again after an interruption; `Some(None)` until its first packet.
    resumed_ns: Option<Option<u64>>,
}

impl CaptureHealth {
    #[inline]
    pub fn note_packets(&mut self, packets: usize, now_ns: u64) {
        if now_ns.abs_diff(self.period_start_ns) > GAP_MEMORY_NS {
            (self.period_start_ns, self.packets, self.lost) = (now_ns, self.packets / 2, 0);
        }
        self.packets += packets as u64;
        if let Some(resumed_ns) = &mut self.resumed_ns {
            resumed_ns.get_or_insert(now_ns);
        }
    }

    pub fn note_gap(&mut self, packets: u32, now_ns: u64) {
        self.lost += u64::from(packets);
        if self.lost.saturating_mul(LOSSY_ONE_IN) > self.packets {
            self.note_drops(now_ns);
        }
    }

    pub fn note_drops(&mut self, now_ns: u64) {
        self.lossy_ns = Some(now_ns);
    }

    pub fn note_port_drops(&mut self, from_ns: u64, to_ns: u64) {
        let (_, latest_ns) = self.port_drops[0];
        if from_ns > latest_ns.saturating_add(GAP_SHOWS_NS) || to_ns < latest_ns {
            // The oldest stretch takes in the one that has no room.
            let [.., before_last, last] = &mut self.port_drops;
            before_last.0 = if last.1 > 0 { last.0 } else { before_last.0 };
            self.port_drops.rotate_right(1);
            self.port_drops[0].0 = from_ns;
        }
        self.port_drops[0].1 = to_ns;
    }

    /// Whether the port can have dropped a frame between these times.
    pub fn port_dropped(&self, from_ns: u64, to_ns: u64) -> bool {
        self.port_drops.iter().any(|&(start_ns, end_ns)| end_ns > 0 && start_ns <= to_ns && from_ns <= end_ns)
    }

    pub fn note_interruption(&mut self) {
        self.resumed_ns = Some(None);
    }

    /// Whether an idle QP can have lost a packet and its ACK since this time, which leaves no hole to find.
    pub fn may_hide_exchange(&self, since_ns: u64) -> bool {
        self.lossy_ns.is_some_and(|lossy_ns| since_ns.saturating_sub(lossy_ns) < IDLE_MEMORY_NS)
            || self.port_dropped(since_ns, u64::MAX)
    }

    /// Whether the mirror can have missed a packet at about this time.
    #[inline]
    pub fn may_have_missed(&self, time_ns: u64) -> bool {
        self.lossy_ns.is_some_and(|lossy_ns| time_ns.saturating_sub(lossy_ns) < GAP_MEMORY_NS)
            || self.resumed_ns.flatten().is_some_and(|resumed_ns| time_ns.abs_diff(resumed_ns) < GAP_SHOWS_NS)
    }
}

//! What a tracker is told before it starts.

const SECOND_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// Everything is sized and touched at the start, so the packet path never takes a page fault.
    Fixed,
    /// Tables start small and grow to fit, up to the same limits.
    Growing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// At most [`Settings::MAX_QP_PAIRS`].
    pub qp_pairs: u32,
    pub memory: Memory,
    /// HashKeys every hash. Take it from the operating system, so that traffic cannot predict it.
    pub seed: u64,
    /// How long a message waits for its reply, and a storage command for its completion.
    pub reply_wait_ns: u64,
    /// The same, on a flow that has never had a reply.
    pub one_way_wait_ns: u64,
    /// How long a silent flow keeps its place.
    pub idle_ns: u64,
    /// How late a mirror's copy of a packet can be. 0 turns the check off.
    pub duplicate_window_ns: u64,
    /// The unit of ERSPAN III timestamps, in picoseconds. With `None` it is the one that their header states.
    pub erspan_tick_ps: Option<u64>,
    /// Times are the host's wall clock as it runs, which may be set back. A file's reader mends that itself.
    pub clock_may_step: bool,
}

impl Settings {
    pub const MAX_QP_PAIRS: u32 = 1 << 24;
    /// A tracker holds as many host pairs as QP pairs, up to this.
    pub const MAX_HOST_PAIRS: u32 = 1 << 20;

    pub fn live(seed: u64) -> Self {
        Self {
            qp_pairs: 1 << 18,
            memory: Memory::Fixed,
            seed,
            reply_wait_ns: 30 * SECOND_NS,
            one_way_wait_ns: 2 * SECOND_NS,
            idle_ns: 120 * SECOND_NS,
            duplicate_window_ns: 1_000_000,
            erspan_tick_ps: None,
            clock_may_step: false,
        }
    }

    pub(crate) fn table_qp_pairs(&self) -> usize {
        self.qp_pairs.clamp(1, Self::MAX_QP_PAIRS) as usize
    }

    /// The size of a pool that all flows share. A few busy flows need deep queues however small the table is.
    pub(crate) fn pool_size(&self, per_16_qp_pairs: usize) -> usize {
        (self.table_qp_pairs().min(1 << 21) * per_16_qp_pairs / 16).max(1 << 13)
    }

    pub fn offline(seed: u64) -> Self {
        let live = Self::live(seed);
        Self { qp_pairs: 1 << 22, memory: Memory::Growing, one_way_wait_ns: live.reply_wait_ns, ..live }
    }
}

//! What a capture file says about its frames, beside their bytes and times.

/// It holds from the first frame with this time or a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub time_ns: u64,
    pub kind: NoticeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// The capturing host dropped frames just before.
    Drops,
    /// The clock was set just before, so the time since any earlier frame is unknown.
    ClockStep,
    /// This frame's own timestamp was not believed.
    GuessedTime,
    /// The packets of this frame's flow that came just before it were left out on purpose.
    ExcerptStart(FrameDigest),
}

/// Tells a frame from others with the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameDigest(u32);

impl FrameDigest {
    pub fn of(frame: &[u8]) -> Self {
        Self(frame.iter().take(256).fold(0, |sum: u32, &byte| sum.wrapping_mul(31).wrapping_add(byte.into())))
    }
}

/// The interfaces of several capture files are numbered as ports, so many for each file.
pub const PORTS_PER_FILE: u16 = 64;

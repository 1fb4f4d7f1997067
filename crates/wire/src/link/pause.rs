//! Priority flow control and link pause.

use crate::{Fault, Parsed, bytes_at};

const LINK_PAUSE: u16 = 0x0001;
const PRIORITY_PAUSE: u16 = 0x0101;

/// Times are in quanta of 512 bit times. Each replaces the one before, and 0 resumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Link {
        quanta: u16,
    },
    /// `None` for the priorities that the frame leaves alone.
    Priority {
        quanta: [Option<u16>; 8],
    },
}

/// Reads the body of a MAC control frame.
pub(crate) fn parse(source: [u8; 6], body: &[u8]) -> Result<Parsed<'static>, Fault> {
    let word = |index: usize| bytes_at(body, 2 * index).map(u16::from_be_bytes).ok_or(Fault::Truncated);
    let pause = match word(0)? {
        LINK_PAUSE => Pause::Link { quanta: word(1)? },
        PRIORITY_PAUSE => {
            let mut quanta = [None; 8];
            for (priority, time) in quanta.iter_mut().enumerate() {
                *time = (word(1)? >> priority & 1 == 1).then_some(word(2 + priority)?);
            }
            Pause::Priority { quanta }
        }
        _ => return Ok(Parsed::Other(None)),
    };
    Ok(Parsed::Pause { source, pause })
}

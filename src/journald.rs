//! Gives each line of the log its priority, where standard error leads to systemd's journal.

use std::env;
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use tracing::Level;

/// The variable is inherited by programs whose output has been redirected, so it must name this very file.
pub fn is_journal(output: &File) -> bool {
    let stream = output.metadata().map(|file| format!("{}:{}", file.dev(), file.ino()));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}

/// With the prefixes of sd-daemon(3).
pub fn with_priority(level: Level, text: &[u8]) -> Vec<u8> {
    let prefix: &[u8] = match level {
        Level::ERROR => b"<3>",
        Level::WARN => b"<4>",
        Level::INFO => b"<6>",
        _ => b"<7>",
    };
    text.split_inclusive(|&byte| byte == b'\n').flat_map(|line| [prefix, line]).flatten().copied().collect()
}

//! Text that people wrote: the one place where its bytes are decoded.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("{0}; check the path and its permissions")]
    Unreadable(io::Error),
    #[error("larger than the limit of {0} bytes; check the path, or shorten the file")]
    TooLong(u64),
    #[error("not UTF-8 text; save it as UTF-8")]
    Undecodable,
}

/// UTF-8, unless a byte order mark says otherwise.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, TextError> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors { Err(TextError::Undecodable) } else { Ok(text) }
}

pub fn read_text(path: &Path, max_bytes: u64) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(TextError::Unreadable)?;
    if bytes.len() as u64 > max_bytes {
        return Err(TextError::TooLong(max_bytes));
    }
    Ok(decode_text(&bytes)?.into_owned())
}

/// With the line endings of Windows and of old Macs made `\n`.
pub fn with_unix_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Text that cannot move a terminal's cursor, break a line or reverse what follows it.
pub fn printable(text: &str) -> String {
    let shown = |c: char| match c {
        _ if c.is_whitespace() => ' ',
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_editors_save_is_read_and_the_rest_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |bytes: &[u8]| {
            std::fs::write(&file, bytes).unwrap();
            read_text(file.path(), 1024)
        };
        for bytes in [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(read(bytes).unwrap(), "é");
        }
        assert!(matches!(read(b"\xe9"), Err(TextError::Undecodable)));
        assert!(read(&[b'x'; 1024]).is_ok());
        assert!(matches!(read(&[b'x'; 1025]), Err(TextError::TooLong(1024))));
    }
}

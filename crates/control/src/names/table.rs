//! Splits text into rows with the `csv` crate, at the separator that makes a header readable.
//!
//! The header decides, and not a dialect sniffer: these tables are short and ragged, and their prefixes are
//! full of punctuation, so sniffers take `/` for the separator and miss spaces.

use csv::StringRecord;

pub const SEPARATORS: [u8; 5] = *b",;\t| ";
const MAX_ROWS_ABOVE_HEADER: usize = 100;

/// The first header that `read_header` accepts, and the rows below it. Lines must end in `\n`.
pub fn read<Header>(
    text: &str,
    read_header: impl Fn(&StringRecord) -> Option<Header>,
) -> Option<(Header, impl Iterator<Item = StringRecord>)> {
    SEPARATORS.into_iter().find_map(|separator| {
        let mut rows = rows(text, separator);
        let header = rows.by_ref().take(MAX_ROWS_ABOVE_HEADER).find_map(|row| read_header(&row))?;
        Some((header, rows))
    })
}

fn rows(text: &str, separator: u8) -> impl Iterator<Item = StringRecord> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).trim(csv::Trim::All).delimiter(separator);
    // Reading valid text from memory, with rows of any width, cannot fail.
    builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok).map(move |row| {
        let aligned_with_spaces = separator == b' ';
        let mut cells: StringRecord =
            row.iter().filter(|cell| !aligned_with_spaces || !cell.is_empty()).collect();
        cells.set_position(row.position().cloned());
        cells
    })
}

/// A row's position is that of the empty lines above it.
pub fn line(text: &str, row: &StringRecord) -> u64 {
    row.position().map_or(1, |at| {
        at.line() + text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n').count() as u64
    })
}

//! A file of records that the user names.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rocetap_control::Names;

use super::Row;

const BUFFER_LEN: usize = 64 << 10;

/// CSV if the name ends in `.csv`, or else JSON Lines.
pub struct RecordFile(Format);

enum Format {
    JsonLines(BufWriter<File>),
    Csv(Box<csv::Writer<File>>),
}

impl RecordFile {
    /// For rows of type `R`, made with these `names`.
    pub fn create<R: Row>(path: &Path, names: &Names) -> io::Result<Self> {
        let file = File::create(path)?;
        if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv")) {
            return Ok(Self::json_lines(file));
        }
        let mut csv =
            csv::WriterBuilder::new().has_headers(false).buffer_capacity(BUFFER_LEN).from_writer(file);
        csv.write_record(R::COLUMNS.iter().chain(R::NAME_COLUMNS.iter().filter(|_| !names.is_empty())))?;
        Ok(Self(Format::Csv(Box::new(csv))))
    }

    /// JSON Lines.
    pub fn standard_output() -> io::Result<Self> {
        Ok(Self::json_lines(io::stdout().as_fd().try_clone_to_owned()?.into()))
    }

    fn json_lines(file: File) -> Self {
        Self(Format::JsonLines(BufWriter::with_capacity(BUFFER_LEN, file)))
    }

    pub fn write(&mut self, mut row: impl Row) -> io::Result<()> {
        match &mut self.0 {
            Format::JsonLines(out) => write_line(out, &row),
            Format::Csv(out) => {
                row.defuse();
                Ok(out.serialize(row)?)
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Format::JsonLines(out) => out.flush(),
            Format::Csv(out) => out.flush(),
        }
    }
}

pub(super) fn write_line(out: &mut impl Write, row: &impl Row) -> io::Result<()> {
    serde_json::to_writer(&mut *out, row)?;
    out.write_all(b"\n")
}

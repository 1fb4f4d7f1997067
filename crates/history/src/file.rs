//! The findings file: JSON Lines, in which a finding's last line counts.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use rocetap_control::{clear_unfinished, replace_file};
use rocetap_findings::Finding;
use serde::Deserialize;
use serde_json::Value;

const FORMAT: u32 = 1;
const LINE_START: &str = r#"{"format":"#;
/// Far more than the journal's own limits allow.
const MAX_BYTES: u64 = 256 << 20;
/// The outdated lines that are let be, beyond one for each finding.
const SPARE_LINES: usize = 1000;

#[derive(Deserialize)]
struct Line {
    format: u32,
    #[serde(default)]
    finding: Value,
}

pub(super) struct JournalFile {
    path: PathBuf,
    lines: usize,
    /// The last line may lack its end.
    is_torn: bool,
    is_failing: bool,
}

fn refusal(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn text<'a>(findings: impl Iterator<Item = &'a Finding>) -> String {
    let json = findings.filter_map(|finding| serde_json::to_string(finding).ok());
    json.map(|finding| format!("{LINE_START}{FORMAT},\"finding\":{finding}}}\n")).collect()
}

impl JournalFile {
    /// Shows `take` each finding in order.
    pub fn open(path: &Path, mut take: impl FnMut(Finding)) -> io::Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        clear_unfinished(path);
        let file = File::options().read(true).append(true).create(true).open(path)?;
        if !file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_BYTES) {
            return Err(refusal("it is not a journal of findings"));
        }
        let mut journal = Self { path: path.to_owned(), lines: 0, is_torn: false, is_failing: false };
        let (mut reader, mut line, mut damaged) = (BufReader::new(file), Vec::new(), 0);
        while reader.read_until(b'\n', &mut line)? > 0 {
            match serde_json::from_slice(&line) {
                Ok(Line { format: FORMAT, finding }) => {
                    damaged += usize::from(Finding::deserialize(finding).map(&mut take).is_err())
                }
                Ok(_) => return Err(refusal("another version of rocetap wrote it")),
                Err(_) if line.trim_ascii().is_empty() => {}
                // Another program's file would be lost at the first rewrite. A crash can leave zeros.
                Err(_)
                    if journal.lines == 0
                        && line
                            .trim_ascii()
                            .iter()
                            .zip(LINE_START.bytes())
                            .any(|(&byte, ours)| ![ours, 0].contains(&byte)) =>
                {
                    return Err(refusal("it is not a journal of findings"));
                }
                Err(_) => damaged += 1,
            }
            journal.lines += usize::from(!line.trim_ascii().is_empty());
            journal.is_torn = !line.ends_with(b"\n");
            line.clear();
        }
        if damaged > 0 {
            tracing::warn!("{}: skipped {damaged} damaged lines", path.display());
        }
        Ok(journal)
    }

    /// Also when the file has been deleted, so that it comes back whole.
    pub fn is_due_for_rewrite(&self, findings: usize) -> bool {
        self.lines > 2 * findings + SPARE_LINES || !self.path.exists()
    }

    /// Returns whether it worked. If not, the file is as it was.
    pub fn append<'a>(&mut self, findings: impl ExactSizeIterator<Item = &'a Finding>) -> bool {
        let lines = self.lines + findings.len();
        let text = if self.is_torn { "\n" } else { "" }.to_owned() + &text(findings);
        let result = File::options().append(true).open(&self.path).and_then(|mut file| {
            let len = file.metadata()?.len();
            let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
            written.inspect_err(|_| self.is_torn |= file.set_len(len).is_err())
        });
        self.conclude(result, lines)
    }

    /// Replaces the file in one step, and returns whether it worked.
    pub fn rewrite<'a>(&mut self, findings: impl ExactSizeIterator<Item = &'a Finding>) -> bool {
        let lines = findings.len();
        let result = replace_file(&self.path, text(findings).as_bytes());
        self.conclude(result, lines)
    }

    fn conclude(&mut self, result: io::Result<()>, lines: usize) -> bool {
        match &result {
            Ok(()) => (self.lines, self.is_torn) = (lines, false),
            Err(_) if self.is_failing => {}
            Err(error) => tracing::error!(
                "cannot write {}: {error}; findings stay in memory until there is room",
                self.path.display()
            ),
        }
        self.is_failing = result.is_err();
        result.is_ok()
    }
}

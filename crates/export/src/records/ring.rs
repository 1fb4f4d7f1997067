//! A ring of numbered files, written in whole pieces.
//!
//! Log-rotation crates cut a record where the disk fills and hide failed writes. Here a piece lands whole
//! or not at all, and the caller learns which.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use super::JournalSettings;

/// In every file name.
const FORMAT_VERSION: u32 = 1;

pub(super) struct Ring {
    settings: JournalSettings,
    prefix: String,
    extension: &'static str,
    number: u64,
}

impl Ring {
    /// Starts after the files of earlier runs, the last of which may have been cut by a kill.
    pub fn new(settings: &JournalSettings, kind: &str, extension: &'static str) -> io::Result<Self> {
        let prefix = format!("{kind}-v{FORMAT_VERSION}-");
        let mut ring = Self { settings: settings.clone(), prefix, extension, number: 0 };
        let last = ring.numbers()?.max();
        ring.number = u64::from(last.unwrap_or(0)) + 1;
        Ok(ring)
    }

    /// Opens the file anew each time, so that it may be deleted to make room.
    pub fn append(&mut self, piece: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.settings.directory)?;
        let mut len = self.path(self.number).metadata().map_or(0, |metadata| metadata.len());
        if len > 0 && len + piece.len() as u64 > self.settings.file_bytes {
            (self.number, len) = (self.number + 1, 0);
        }
        if len == 0 {
            let kept = u64::from(self.settings.files.max(1));
            for old in self.numbers()?.map(u64::from).filter(|old| old + kept <= self.number) {
                fs::remove_file(self.path(old))?;
            }
        }
        let mut file = File::options().append(true).create(true).open(self.path(self.number))?;
        file.write_all(piece).or_else(|error| file.set_len(len).and(Err(error)))
    }

    fn path(&self, number: u64) -> PathBuf {
        self.settings.directory.join(format!("{}{number:08}.{}", self.prefix, self.extension))
    }

    fn numbers(&self) -> io::Result<impl Iterator<Item = u32>> {
        Ok(fs::read_dir(&self.settings.directory)?.filter_map(|entry| {
            let path = entry.ok()?.path();
            let number = path.file_stem()?.to_str()?.strip_prefix(&self.prefix)?.parse().ok()?;
            (path == self.path(u64::from(number))).then_some(number)
        }))
    }
}

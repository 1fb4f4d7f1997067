//! Lets a pipe be read again, by way of a temporary file.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A pipe of which little has been read, with those bytes.
pub(crate) struct Pipe {
    rest: File,
    start: Arc<Mutex<Vec<u8>>>,
}

/// Reads a file. While its [`Pipe`] lasts, that keeps what is read.
pub(crate) struct Tee {
    pub file: File,
    start: Weak<Mutex<Vec<u8>>>,
}

impl Pipe {
    pub fn new(file: File) -> io::Result<(Self, Tee)> {
        let pipe = Self { rest: file.try_clone()?, start: Arc::default() };
        let tee = Tee { file, start: Arc::downgrade(&pipe.start) };
        Ok((pipe, tee))
    }

    /// Waits for its end. The file has no name, and goes with the process.
    pub fn store(mut self) -> io::Result<File> {
        let mut copy = tempfile::tempfile()?;
        copy.write_all(&self.start.lock().unwrap_or_else(PoisonError::into_inner))?;
        io::copy(&mut self.rest, &mut copy)?;
        Ok(copy)
    }
}

/// Another handle on a stored pipe, at its start. They share a position, so one is read at a time.
pub(crate) fn reopen(copy: &File) -> io::Result<File> {
    let mut file = copy.try_clone()?;
    file.rewind()?;
    Ok(file)
}

impl From<File> for Tee {
    fn from(file: File) -> Self {
        Self { file, start: Weak::new() }
    }
}

impl Read for Tee {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        if let Some(start) = self.start.upgrade() {
            start.lock().unwrap_or_else(PoisonError::into_inner).extend(&buffer[..len]);
        }
        Ok(len)
    }
}

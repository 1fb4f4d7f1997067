//! The bytes of one capture, a piece at a time: mapped from a plain file, or else read into a buffer.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Problem;
use crate::mapping::{ALIGNMENT, Window};
use crate::pipe::Tee;

const WINDOW_LEN: usize = 8 << 20;
/// Fits in a core's second-level cache.
const BUFFER_LEN: usize = 256 << 10;

/// Bytes taken from the files so far, before decompression.
pub(crate) type Progress = Arc<AtomicU64>;

pub(crate) enum Input {
    Mapped(Mapped),
    Streamed(Streamed),
}

impl Input {
    pub fn new(mut file: Tee, progress: Progress, may_map: bool) -> Result<Self, Problem> {
        let mut magic = Vec::new();
        file.by_ref().take(4).read_to_end(&mut magic).map_err(Problem::Open)?;
        let gzip = matches!(magic[..], [0x1f, 0x8b, ..]);
        // The second form is a skippable frame, with which pzstd begins.
        let zstd = matches!(magic[..], [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18]);
        let lz4 = matches!(magic[..], [0x04, 0x22, 0x4d, 0x18] | [0x02, 0x21, 0x4c, 0x18]);
        if let Some(window) =
            (may_map && !gzip && !zstd && !lz4).then(|| mappable(&file.file, &magic)).flatten()
        {
            return Ok(Self::Mapped(Mapped { file: file.file, window, offset: 0, skipped: 0, progress }));
        }
        let raw = Counted(Cursor::new(magic).chain(file), progress);
        let stream: Box<dyn Read + Send> = match (gzip, zstd, lz4) {
            (true, ..) => Box::new(SmallReads(flate2::read::MultiGzDecoder::new(raw))),
            (_, true, _) => Box::new(SmallReads(zstd::Decoder::new(raw).map_err(Problem::Read)?)),
            (.., true) => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(BufReader::new(raw)))),
            _ => Box::new(raw),
        };
        Ok(Self::Streamed(Streamed { stream, buffer: vec![0; BUFFER_LEN], len: 0, error: None }))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Mapped(mapped) => mapped.window.bytes().get(mapped.skipped..).unwrap_or_default(),
            Self::Streamed(streamed) => &streamed.buffer[..streamed.len],
        }
    }

    /// Drops the first `used` bytes, and holds at least `need` afterwards unless the input has ended.
    pub fn refill(&mut self, used: usize, need: usize) -> Result<(), Problem> {
        match self {
            Self::Mapped(mapped) => mapped.refill(used, need),
            Self::Streamed(streamed) => {
                streamed.refill(used, need);
                Ok(())
            }
        }
    }

    /// Why a stream ended early.
    pub fn take_error(&mut self) -> Option<io::Error> {
        match self {
            Self::Mapped(_) => None,
            Self::Streamed(streamed) => streamed.error.take(),
        }
    }
}

/// Pipes and some file systems cannot be mapped, and standard input may start inside a file.
fn mappable(mut file: &File, magic: &[u8]) -> Option<Window> {
    let at_start = io::Seek::stream_position(&mut file).is_ok_and(|at| at == magic.len() as u64);
    let regular = file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
    let mut window = (at_start && regular).then(Window::new)??;
    window.move_to(file, 0, magic.len()).ok()?;
    Some(window)
}

pub(crate) struct Mapped {
    file: File,
    window: Window,
    /// Where the window starts in the file.
    offset: u64,
    /// The part of the window that was used before it was mapped.
    skipped: usize,
    progress: Progress,
}

impl Mapped {
    fn refill(&mut self, used: usize, need: usize) -> Result<(), Problem> {
        let file_len = self.file.metadata().map_err(Problem::Read)?.len();
        if self.window.faulted() || file_len < self.offset + self.window.bytes().len() as u64 {
            return Err(Problem::Shrank);
        }
        self.progress.fetch_add(used as u64, Ordering::Relaxed);
        let position = self.offset + (self.skipped + used) as u64;
        self.skipped = (position % ALIGNMENT) as usize;
        self.offset = position - self.skipped as u64;
        let len = (file_len - self.offset).min(WINDOW_LEN.max(self.skipped + need) as u64);
        self.window.move_to(&self.file, self.offset, len as usize).map_err(Problem::Read)
    }
}

pub(crate) struct Streamed {
    stream: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    len: usize,
    /// It ends the stream, and what came before it stands.
    error: Option<io::Error>,
}

impl Streamed {
    fn refill(&mut self, used: usize, need: usize) {
        self.buffer.copy_within(used..self.len, 0);
        self.len -= used;
        if self.buffer.len() < need {
            self.buffer.resize(need, 0);
        }
        while self.len < need && self.error.is_none() {
            match self.stream.read(&mut self.buffer[self.len..]) {
                Ok(0) => break,
                Ok(len) => self.len += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.error = Some(error),
            }
        }
    }
}

/// A decoder that meets damage loses all that it has decoded in the same call.
struct SmallReads<R>(R);

impl<R: Read> Read for SmallReads<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(16 << 10);
        self.0.read(&mut buffer[..len])
    }
}

/// The decoder stops after each frame, and files that were joined have several.
struct Lz4Frames<R: Read>(lz4_flex::frame::FrameDecoder<BufReader<R>>);

impl<R: Read> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len > 0 || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

struct Counted<R>(R, Progress);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&len| _ = self.1.fetch_add(len as u64, Ordering::Relaxed))
    }
}

//! Several captures as one stream of records, merged by time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::vec::Drain;

use arrayvec::ArrayVec;
use rocetap_wire::Notice;
use rocetap_wire::infiniband::Subnet;

use crate::format::Links;
use crate::input::{Input, Progress};
use crate::order::SharedSteps;
use crate::pipe::{self, Pipe};
use crate::source::{Part, Source, Stop, Upcoming};
use crate::{Error, Problem, Record, Warning};

/// What is done between two bursts is then done by the packets' time, however sparse they are.
pub const BURST_SPAN_NS: u64 = 100_000_000;
/// Any more open files are read into buffers, which take less memory.
const MOST_MAPPED: usize = 16;

/// Each interface of each file keeps its own order. A regular file is open only while the
/// merge is inside it, so a ring of thousands of files costs no more than one.
pub struct Reader<L> {
    captures: Vec<Capture<L>>,
    /// The time of each unfinished capture's next record, and its index. Only the first can be stale.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    progress: Progress,
    total_len: Option<u64>,
    steps: SharedSteps,
    notices: Vec<Notice>,
    warnings: Vec<(String, Warning)>,
    subnet: Arc<Subnet>,
    begins_with_infiniband: bool,
    /// Each with its capture's index, until the first burst is read.
    pipes: Vec<(usize, Pipe)>,
}

struct Capture<L> {
    links: Links<L>,
    path: PathBuf,
    part: Part,
    source: Option<Source<L>>,
    /// All of a pipe that is read again.
    stored: Option<File>,
}

impl<L: Copy> Capture<L> {
    fn is_standard_input(&self) -> bool {
        self.path == Path::new("-")
    }

    fn name(&self) -> String {
        if self.is_standard_input() { "standard input".to_owned() } else { self.path.display().to_string() }
    }

    fn error(&self, problem: Problem) -> Error {
        Error { name: self.name(), problem }
    }

    /// The length of a file that can be opened twice.
    fn regular_len(&self) -> Option<u64> {
        let metadata = self.path.metadata().ok()?;
        (metadata.is_file() && !self.is_standard_input()).then_some(metadata.len())
    }

    /// A file's bytes count once, however many parts it is read in.
    fn progress(&self, of_all: &Progress) -> Progress {
        if self.part.is_split_off() { Progress::default() } else { of_all.clone() }
    }

    fn source(&self, input: Input, steps: &SharedSteps, subnet: &Arc<Subnet>) -> Result<Source<L>, Problem> {
        let can_split = self.regular_len().is_some();
        Source::new(input, self.links, self.part.clone(), can_split, steps.clone(), subnet.clone())
    }

    /// With the pipe, if it is one.
    fn file(&self) -> io::Result<(Option<Pipe>, pipe::Tee)> {
        let file = match &self.stored {
            Some(stored) => pipe::reopen(stored),
            None if self.is_standard_input() => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            None => File::open(&self.path),
        }?;
        match self.stored.is_some() || self.regular_len().is_some() {
            true => Ok((None, file.into())),
            false => Pipe::new(file).map(|(pipe, tee)| (Some(pipe), tee)),
        }
    }
}

impl<L: Copy> Reader<L> {
    /// Checks every file up to its first record. `-` is standard input. `links` names the `LINKTYPE_`
    /// numbers that the caller can read.
    pub fn open(paths: &[impl AsRef<Path>], links: fn(u32) -> Option<L>) -> Result<Self, Error> {
        Self::open_with_ports(paths, links, |link, _| link)
    }

    /// The same, and `at_port` adds a number that differs for each interface of each file.
    pub fn open_with_ports(
        paths: &[impl AsRef<Path>],
        name: fn(u32) -> Option<L>,
        at_port: fn(L, u16) -> L,
    ) -> Result<Self, Error> {
        let capture = |file: usize| Capture {
            links: Links { name, at_port, file },
            path: paths[file].as_ref().to_owned(),
            part: Part::default(),
            source: None,
            stored: None,
        };
        let captures: Vec<_> = (0..paths.len()).map(capture).collect();
        Self::start(captures, Arc::default())
    }

    fn start(captures: Vec<Capture<L>>, subnet: Arc<Subnet>) -> Result<Self, Error> {
        let files = captures.len();
        let mut reader = Self {
            total_len: captures.iter().map(Capture::regular_len).sum(),
            captures,
            queue: BinaryHeap::new(),
            progress: Progress::default(),
            steps: SharedSteps::default(),
            notices: Vec::new(),
            warnings: Vec::new(),
            subnet,
            begins_with_infiniband: false,
            pipes: Vec::new(),
        };
        for index in 0..files {
            let before = reader.bytes_read();
            let Some(time_ns) = reader.next_time(index)? else { continue };
            reader.queue.push(Reverse((time_ns, index)));
            reader.begins_with_infiniband |=
                reader.captures[index].source.as_ref().is_some_and(Source::has_read_infiniband);
            if files > 1 && reader.captures[index].regular_len().is_some() {
                (reader.captures[index].source, reader.steps) = (None, SharedSteps::default());
                reader.progress.store(before, Ordering::Relaxed);
            }
            reader.take_news(index)?;
        }
        Ok(reader)
    }

    /// Whether there is InfiniBand among the first records of any file.
    pub fn begins_with_infiniband(&self) -> bool {
        self.begins_with_infiniband
    }

    /// Starts again, and names InfiniBand's hosts as `subnet` does. With a pipe, the first call must come before the
    /// first burst: it stores the pipe.
    pub fn rewind(&mut self, subnet: Arc<Subnet>) -> Result<(), Error> {
        for (index, pipe) in self.pipes.drain(..) {
            let capture = &mut self.captures[index];
            capture.stored = Some(pipe.store().map_err(|error| capture.error(Problem::Store(error)))?);
        }
        let files = self.captures.drain(..).filter(|capture| !capture.part.is_split_off());
        let captures = files.map(|file| Capture { part: Part::default(), source: None, ..file }).collect();
        *self = Self::start(captures, subnet)?;
        Ok(())
    }

    /// Adds the next records to `out`, up to [`BURST_SPAN_NS`] after the first; none at the end. Returns those that follow, which the caller can prefetch
    /// between other work, and the notices that must reach every tracker before these records do.
    pub fn read_burst<'a, T, const N: usize>(
        &'a mut self,
        out: &mut ArrayVec<T, N>,
        convert: impl Fn(Record<'a, L>) -> T,
    ) -> Result<(Upcoming<'a>, Drain<'a, Notice>), Error> {
        if !self.pipes.is_empty() {
            self.pipes.clear();
        }
        self.settle_first()?;
        let mut upcoming = Upcoming::default();
        let end_ns =
            self.queue.peek().map_or(0, |&Reverse((time_ns, _))| time_ns.saturating_add(BURST_SPAN_NS));
        while let Some(&Reverse((_, index))) = self.queue.peek().filter(|next| next.0.0 <= end_ns) {
            let Some(source) = self.captures[index].source.as_ref().filter(|_| !out.is_full()) else { break };
            let first = self.queue.pop();
            // Of two records with one time, the earlier file's goes first.
            let until_ns = self.queue.peek().map_or(end_ns, |&Reverse((time_ns, other))| {
                time_ns.saturating_sub(u64::from(other < index)).min(end_ns)
            });
            let (used, before) = (source.used(), out.len());
            let stop = source.drain(until_ns, out, &convert);
            upcoming = source.upcoming(out.len() - before, source.used() - used);
            match stop {
                Stop::Before(time_ns) => self.queue.push(Reverse((time_ns, index))),
                Stop::Need(_) => {
                    self.queue.extend(first);
                    break;
                }
            }
        }
        Ok((upcoming, self.notices.drain(..)))
    }

    /// The time of the next record.
    pub fn next_ns(&self) -> Option<u64> {
        self.queue.peek().map(|&Reverse((time_ns, _))| time_ns)
    }

    /// Before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.progress.load(Ordering::Relaxed)
    }

    /// What [`Reader::bytes_read`] will reach. `None` if one of the inputs is a pipe.
    pub fn total_len(&self) -> Option<u64> {
        self.total_len
    }

    /// About the files that have ended, each with the file's name.
    pub fn warnings(&self) -> &[(String, Warning)] {
        &self.warnings
    }

    /// Leaves at the head of the queue a capture that has the earliest record at hand.
    fn settle_first(&mut self) -> Result<(), Error> {
        while let Some(&Reverse((queued_ns, index))) = self.queue.peek() {
            let time_ns = self.next_time(index)?;
            if time_ns != Some(queued_ns) {
                self.queue.pop();
                self.queue.extend(time_ns.map(|time_ns| Reverse((time_ns, index))));
            }
            if !self.take_news(index)? && time_ns == Some(queued_ns) {
                break;
            }
        }
        Ok(())
    }

    /// Takes an open capture's notices, and opens any part that it has split off. Says whether there was one.
    fn take_news(&mut self, index: usize) -> Result<bool, Error> {
        let Capture { links, path, source: Some(source), .. } = &mut self.captures[index] else {
            return Ok(false);
        };
        source.take_notices(&mut self.notices);
        let Some(part) = source.take_split() else { return Ok(false) };
        let split = Capture { links: *links, path: path.clone(), part, source: None, stored: None };
        let index = self.captures.len();
        self.captures.push(split);
        let time_ns = self.next_time(index)?;
        self.queue.extend(time_ns.map(|time_ns| Reverse((time_ns, index))));
        self.take_news(index).map(|_| true)
    }

    /// Opens the capture if need be, and closes it at its end.
    fn next_time(&mut self, index: usize) -> Result<Option<u64>, Error> {
        let open = || self.captures.iter().filter(|capture| capture.source.is_some()).count();
        let may_map = self.captures[index].source.is_none() && open() < MOST_MAPPED;
        let capture = &mut self.captures[index];
        let mut advance = || {
            if capture.source.is_none() {
                let (pipe, file) = capture.file().map_err(Problem::Open)?;
                self.pipes.extend(pipe.map(|pipe| (index, pipe)));
                let input = Input::new(file, capture.progress(&self.progress), may_map)?;
                capture.source = Some(capture.source(input, &self.steps, &self.subnet)?);
            }
            let time_ns = capture.source.as_mut().map_or(Ok(None), Source::next_time)?;
            if let Some(ended) = capture.source.take_if(|_| time_ns.is_none()) {
                self.warnings.extend(ended.close()?.into_iter().map(|warning| (capture.name(), warning)));
            }
            Ok(time_ns)
        };
        advance().map_err(|problem| self.captures[index].error(problem))
    }
}

//! Writes `--messages` and `--ios` as the events come.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use rocetap_control::Names;
use rocetap_export::records::{IoRow, MessageRow, RecordFile, Row};
use rocetap_stats::{IoSplit, Observer, Selection};
use rocetap_track::{Io, Message};

use super::args::{Args, is_dash};

pub struct Records<'a> {
    points: Vec<String>,
    names: &'a Names,
    selection: Option<&'a Selection>,
    messages: Option<Output<'a>>,
    ios: Option<Output<'a>>,
}

struct Output<'a> {
    path: &'a Path,
    file: RecordFile,
    /// An observer cannot fail, so the first failure waits here.
    failure: Option<io::Error>,
}

impl<'a> Records<'a> {
    pub fn create(args: &'a Args, names: &'a Names, selection: Option<&'a Selection>) -> Result<Self> {
        Ok(Self {
            selection,
            points: args.points().into_iter().map(|(point, _)| point.name).collect(),
            names,
            messages: args
                .messages
                .as_deref()
                .map(|path| Output::create::<MessageRow>(path, names))
                .transpose()?,
            ios: args.ios.as_deref().map(|path| Output::create::<IoRow>(path, names)).transpose()?,
        })
    }

    /// Fails if a write has.
    pub fn check(&mut self) -> Result<()> {
        self.outputs().try_for_each(|output| {
            output.failure.take().map_or(Ok(()), Err).with_context(|| advice(output.path))
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.outputs().for_each(|output| output.attempt(RecordFile::flush));
        self.check()
    }

    fn outputs(&mut self) -> impl Iterator<Item = &mut Output<'a>> {
        self.messages.iter_mut().chain(&mut self.ios)
    }
}

impl<'a> Output<'a> {
    fn create<R: Row>(path: &'a Path, names: &Names) -> Result<Self> {
        let file = match is_dash(path) {
            true => RecordFile::standard_output(),
            false => RecordFile::create::<R>(path, names),
        };
        Ok(Self { path, file: file.with_context(|| advice(path))?, failure: None })
    }

    fn attempt(&mut self, write: impl FnOnce(&mut RecordFile) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = write(&mut self.file).err();
        }
    }
}

fn advice(path: &Path) -> String {
    format!("cannot write {} (check its directory and the free space)", path.display())
}

impl Observer for Records<'_> {
    #[inline]
    fn message(&mut self, point: usize, message: &Message) {
        if let Some(output) = &mut self.messages
            && self
                .selection
                .is_none_or(|it| it.holds(point, message.start_ns, &message.hosts, Some(message.qpn)))
        {
            output.attempt(|file| file.write(MessageRow::new(&self.points[point], message, self.names)));
        }
    }

    #[inline]
    fn io(&mut self, point: usize, io: &Io, split: Option<IoSplit>) {
        if let Some(output) = &mut self.ios
            && self.selection.is_none_or(|it| it.holds(point, io.start_ns, &io.key.hosts, Some(io.qpn)))
        {
            output.attempt(|file| file.write(IoRow::new(&self.points[point], io, split, self.names)));
        }
    }
}

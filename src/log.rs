//! The log, on standard error. One that is full, closed or unread loses lines and harms nothing else.
//!
//! A thread of its own writes. Whoever logs waits a moment for it, which keeps lines in order with standard
//! output; once that wait has run out, nobody waits again until the log has caught up.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, panic, thread};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::journald;

const MAX_WAITING_LINES: usize = 4096;
const WAIT_FOR_A_LINE: Duration = Duration::from_millis(250);
const WAIT_AT_EXIT: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Backlog {
    lines: VecDeque<Vec<u8>>,
    /// A thread is writing them. It ends when there are none, so a quiet command has no second thread.
    has_writer: bool,
    is_stalled: bool,
    /// Since the last line that was written.
    lost_lines: u64,
}

struct Shared<W> {
    backlog: Mutex<Backlog>,
    caught_up: Condvar,
    output: Mutex<W>,
    is_journal: bool,
}

pub struct Log<W>(Arc<Shared<W>>);

/// Takes over `tracing`'s events and the messages of panics.
pub fn start() -> Log<impl Write + Send + 'static> {
    // A descriptor of its own, so that a blocked write does not hold the standard library's lock.
    let own = io::stderr().as_fd().try_clone_to_owned().map(File::from);
    let is_journal = own.as_ref().is_ok_and(journald::is_journal);
    let output: Box<dyn Write + Send> = match own {
        Ok(file) => Box::new(file),
        Err(_) => Box::new(io::stderr()),
    };
    // At a limit on file sizes, a write is to fail and not to end the process.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
    let log = Log::new(output, is_journal);
    tracing_subscriber::fmt().with_writer(Log(log.0.clone())).with_target(false).without_time().init();
    panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture()).filter(|it| it.status() == BacktraceStatus::Captured);
        let backtrace = backtrace.map(|backtrace| format!("\n{backtrace}")).unwrap_or_default();
        tracing::error!("thread {} {panic}{backtrace}", thread::current().name().unwrap_or_default());
    }));
    log
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<W: Write + Send + 'static> Log<W> {
    fn new(output: W, is_journal: bool) -> Self {
        let (backlog, caught_up) = Default::default();
        Self(Arc::new(Shared { backlog, caught_up, output: Mutex::new(output), is_journal }))
    }

    pub fn line(&self, level: Level, line: impl Into<Vec<u8>>) {
        let line = self.0.marked(level, line.into());
        let mut backlog = lock(&self.0.backlog);
        // The oldest goes, since the last line says why the process ended.
        if backlog.lines.len() == MAX_WAITING_LINES {
            backlog.lines.pop_front();
            backlog.lost_lines += 1;
        }
        backlog.lines.push_back(line);
        if !backlog.has_writer {
            let shared = self.0.clone();
            let writer = thread::Builder::new().name("log".into()).spawn(move || shared.write_backlog());
            backlog.has_writer = writer.is_ok();
        }
        if !backlog.is_stalled {
            self.wait(backlog, WAIT_FOR_A_LINE);
        }
    }

    /// Gives the last lines their chance before the process ends.
    pub fn close(self) {
        let backlog = lock(&self.0.backlog);
        if backlog.has_writer {
            return self.wait(backlog, WAIT_AT_EXIT);
        }
        // Lines are left only if no thread could be started, which they may be about.
        drop(backlog);
        self.0.write_backlog();
    }

    fn wait(&self, backlog: MutexGuard<'_, Backlog>, at_most: Duration) {
        let waited = self.0.caught_up.wait_timeout_while(backlog, at_most, |backlog| backlog.has_writer);
        let (mut backlog, _) = waited.unwrap_or_else(PoisonError::into_inner);
        backlog.is_stalled = backlog.has_writer;
    }
}

impl<W: Write> Shared<W> {
    fn marked(&self, level: Level, text: Vec<u8>) -> Vec<u8> {
        if self.is_journal { journald::with_priority(level, &text) } else { text }
    }

    fn write_backlog(&self) {
        let mut backlog = lock(&self.backlog);
        while let Some(mut text) = backlog.lines.pop_front() {
            let lost_lines = mem::take(&mut backlog.lost_lines);
            drop(backlog);
            if lost_lines > 0 {
                // A failed write may have left half a line.
                let notice = format!(" WARN {lost_lines} lines of the log could not be written\n");
                text = [vec![b'\n'], self.marked(Level::WARN, notice.into()), text].concat();
            }
            let written = lock(&self.output).write_all(&text);
            backlog = lock(&self.backlog);
            if written.is_err() {
                backlog.lost_lines += lost_lines + 1;
            }
        }
        (backlog.has_writer, backlog.is_stalled) = (false, false);
        self.caught_up.notify_all();
    }
}

pub struct EventWriter<'a, W>(&'a Log<W>, Level);

impl<'a, W: Write + Send + 'static> MakeWriter<'a> for Log<W> {
    type Writer = EventWriter<'a, W>;

    fn make_writer(&'a self) -> Self::Writer {
        EventWriter(self, Level::INFO)
    }

    fn make_writer_for(&'a self, event: &Metadata<'_>) -> Self::Writer {
        EventWriter(self, *event.level())
    }
}

/// `tracing` writes each event in one call, and would print to standard error itself if that failed.
impl<W: Write + Send + 'static> Write for EventWriter<'_, W> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.line(self.1, line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Disk {
        is_full: bool,
        text: String,
    }

    impl Write for Disk {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            if self.is_full {
                return Err(io::ErrorKind::StorageFull.into());
            }
            self.text += str::from_utf8(bytes).unwrap();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    fn disk_once_written(log: &Log<Disk>) -> MutexGuard<'_, Disk> {
        log.wait(lock(&log.0.backlog), Duration::from_secs(3600));
        lock(&log.0.output)
    }

    #[test]
    fn lines_lost_to_a_full_disk_are_counted_when_there_is_room() {
        let log = Log::new(Disk { is_full: true, ..Disk::default() }, false);
        ["one\n", "two\n", "three\n"].into_iter().for_each(|line| log.line(Level::INFO, line));
        disk_once_written(&log).is_full = false;
        ["four\n", "five\n"].into_iter().for_each(|line| log.line(Level::INFO, line));
        assert_eq!(
            disk_once_written(&log).text,
            "\n WARN 3 lines of the log could not be written\nfour\nfive\n"
        );
    }

    #[test]
    fn a_blocked_log_holds_nobody_up_and_keeps_the_latest_lines() {
        let log = Log::new(Disk::default(), false);
        let blocked = lock(&log.0.output);
        (0..10_000).for_each(|number| log.line(Level::INFO, format!("{number}\n")));
        drop(blocked);
        let disk = disk_once_written(&log);
        let (notices, kept): (Vec<_>, Vec<_>) =
            disk.text.lines().filter(|line| !line.is_empty()).partition(|line| line.contains("WARN"));
        let lost = notices.iter().map(|line| line.split(' ').nth(2).unwrap().parse::<usize>().unwrap());
        assert_eq!(kept.len() + lost.sum::<usize>(), 10_000);
        assert!(kept.len() <= MAX_WAITING_LINES + 1 && kept.ends_with(&["9998", "9999"]));
    }
}

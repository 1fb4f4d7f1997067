//! The thread that saves the journal.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use rocetap_findings::Reader;
use rocetap_watchdog::Heartbeat;

use crate::FindingsJournal;

const SAVE_EVERY: Duration = Duration::from_secs(5);

/// Copies findings into the journal and saves it, every few seconds and once more when it is dropped.
pub struct JournalWriter(Option<(Sender<()>, JoinHandle<()>)>);

impl JournalWriter {
    pub fn start(journal: Arc<FindingsJournal>, reader: Reader) -> io::Result<Self> {
        let (stop, stopped) = bounded(0);
        let thread = thread::Builder::new().name("findings".into()).spawn(move || {
            let heartbeat = Heartbeat::start("the findings writer");
            let mut goes_on = true;
            while goes_on {
                heartbeat.beat();
                goes_on = stopped.recv_timeout(SAVE_EVERY) == Err(RecvTimeoutError::Timeout);
                heartbeat.beat_slow();
                journal.update(&reader.latest().findings.list);
                journal.save();
            }
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for JournalWriter {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            // The watchdog has heard of a panic already.
            let _ = thread.join();
        }
    }
}

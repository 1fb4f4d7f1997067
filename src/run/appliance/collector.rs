//! The statistics thread: merges what the workers hand over, feeds the records, and passes on the mode.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use rocetap_control::ModeChanges;
use rocetap_export::records::Journal;
use rocetap_stats::Merger;
use rocetap_track::Watch;

use super::board::{Board, Orders, Pulse};

const NAP: Duration = Duration::from_millis(1);
/// Enough polls to empty the workers' queues once.
const POLLS_TO_CATCH_UP: usize = 16;

pub struct Collector<'a> {
    pub merger: Merger,
    pub board: &'a Board,
    pub journal: Option<Journal>,
    pub modes: ModeChanges,
    /// The workers' list, and any older ones that they may still hold.
    pub watch_lists: Vec<Arc<Watch>>,
}

impl Collector<'_> {
    /// Returns when every worker has ended, the numbers are final and the records are written.
    pub fn run(mut self) {
        let mut is_changing_mode = false;
        while !self.merger.is_done() {
            self.board.pulse.force_push(Pulse { records: self.journal.as_ref().map(Journal::counts) });
            if !is_changing_mode && let Some(setting) = self.modes.changed() {
                self.give_orders(&Orders::from(&setting));
                is_changing_mode = true;
            }
            if is_changing_mode
                && !self.board.workers.iter().any(|worker| worker.has_old_orders.load(Acquire))
            {
                self.forget_old_list();
                is_changing_mode = false;
            }
            if !self.poll() && !self.merger.is_done() {
                thread::sleep(NAP);
            }
        }
        self.board.pulse.force_push(Pulse { records: self.journal.map(Journal::close) });
    }

    fn poll(&mut self) -> bool {
        match &mut self.journal {
            Some(journal) => self.merger.poll(journal),
            None => self.merger.poll(&mut ()),
        }
    }

    fn give_orders(&mut self, orders: &Orders) {
        self.watch_lists.push(orders.watch.clone());
        for worker in &self.board.workers {
            worker.orders.force_push(orders.clone());
            worker.has_old_orders.store(true, Release);
        }
    }

    fn forget_old_list(&mut self) {
        // Samples from under the old list would mark their pairs as watched again, so they go first.
        (0..POLLS_TO_CATCH_UP).all(|_| self.poll());
        self.merger.reader().forget_watched();
        self.watch_lists.retain(|list| Arc::strong_count(list) > 1);
    }
}

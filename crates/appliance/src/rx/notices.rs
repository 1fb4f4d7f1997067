//! Carries what a capture file says about its frames to every worker of its group, since a port carries frames alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use rocetap_wire::Notice;

use crate::config::Plan;

/// A list for each worker. Only a file posts any, so a live worker never takes the lock.
pub struct Notices(Vec<Mailbox>);

#[derive(Default)]
pub struct Mailbox {
    has_any: AtomicBool,
    waiting: Mutex<Vec<Notice>>,
}

impl Notices {
    pub fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Mailbox::default()).collect())
    }

    pub fn of_groups(plan: &Plan) -> Vec<Arc<Self>> {
        plan.groups.iter().map(|group| Arc::new(Self::new(group.workers.len()))).collect()
    }

    /// Call it before the frames go into the port.
    pub fn post(&self, notices: impl Iterator<Item = Notice>) {
        for notice in notices {
            for mailbox in &self.0 {
                let mut waiting = mailbox.waiting.lock().unwrap_or_else(PoisonError::into_inner);
                waiting.push(notice);
                mailbox.has_any.store(true, Ordering::Release);
            }
        }
    }

    pub fn mailboxes(&self) -> &[Mailbox] {
        &self.0
    }
}

impl Mailbox {
    /// Call it after a burst has been received, and before it is tracked.
    #[inline]
    pub fn take(&self, take: impl FnMut(Notice)) {
        if self.has_any.load(Ordering::Acquire) {
            let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            self.has_any.store(false, Ordering::Relaxed);
            waiting.drain(..).for_each(take);
        }
    }
}

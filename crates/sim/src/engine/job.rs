//! Between the engine and a training job, whose ranks each post on many connections.

use super::{At, Event, Simulation};
use crate::nccl::Cue;
use crate::{End, Message};

impl Simulation {
    pub(super) fn cue_job(&mut self, cue: Cue) {
        if let Some(job) = &mut self.job {
            job.on_cue(cue, self.agenda.now());
        }
        self.obey_job();
    }

    pub(super) fn tell_job(&mut self, At(connection, end): At, finished: &[Message], delivered: &[Message]) {
        let Some(job) = &mut self.job else { return };
        for (messages, have_arrived) in [(finished, false), (delivered, true)] {
            for message in messages {
                job.on_message(connection, end, message, have_arrived, self.agenda.now());
            }
        }
        self.obey_job();
    }

    pub(super) fn obey_job(&mut self) {
        let Some(job) = &mut self.job else { return };
        for (delay, cue) in job.orders.cues.drain(..) {
            self.agenda.add(self.agenda.now() + delay, Event::Job(cue));
        }
        let posts = std::mem::take(&mut job.orders.posts);
        if let Some(host) = job.orders.dead_host.take() {
            self.silence(host);
        }
        for (connection, end, message) in posts {
            self.endpoint(At(connection, end)).requester.post(message);
            self.settle(At(connection, end));
        }
    }

    /// A QP that has failed neither sends nor answers.
    fn silence(&mut self, host: u32) {
        for session in &mut self.sessions {
            for end in End::BOTH.into_iter().filter(|&end| session.identities[end as usize].host == host) {
                session.endpoints[end as usize].requester.fail();
            }
        }
    }
}

//! What happens inside a host: CM, programs and the endpoints' timers.

use rand::Rng;

use super::{At, Event, Packet, Simulation};
use crate::endpoint::Moment;
use crate::workload::{Context, Program, Step};
use crate::{Answer, Cm, Effect, End, Kind, Transport};

/// From the end of the work to the disconnect, so that stray packets have landed.
const LINGER_NS: u64 = 1_000_000;
/// A follower's time to reduce what it received.
const FOLLOW_NS: u64 = 2_000;
const CM_TIMEOUT_NS: u64 = 1_000_000_000;

impl Simulation {
    pub(super) fn open(&mut self, connection: usize) {
        if self.uses_cm(connection) {
            return self.send_control(At(connection, End::Active), Kind::Cm(Cm::Request));
        }
        for end in End::BOTH {
            self.run_program(At(connection, end), Program::start);
        }
    }

    pub(super) fn close(&mut self, connection: usize) {
        self.send_control(At(connection, End::Active), Kind::Cm(Cm::Disconnect));
    }

    fn uses_cm(&self, connection: usize) -> bool {
        let connection = &self.fabric.connections[connection];
        connection.cm && connection.rules.transport != Transport::Ud
    }

    pub(super) fn deliver(&mut self, Packet { headers, label, .. }: &Packet) {
        let (at, now) = (At(label.connection, label.from.other()), self.agenda.now());
        if let Kind::Cm(step) = label.kind {
            return self.on_cm(at, step);
        }
        let is_data = matches!(label.kind, Kind::Request { .. } | Kind::Response { .. });
        if is_data && headers.is_marked() && self.endpoint(at).notifies(now) {
            self.send_control(at, Kind::Cnp);
        }
        let mut moment = Moment { now, has_receive_buffer: true, memory_delay_ns: 0 };
        for fault in self.fabric.faults_on([headers.dst], now) {
            match fault.effect {
                Effect::NotReady(share) => moment.has_receive_buffer &= !self.rng.random_bool(share),
                Effect::SlowMemory(delay) => moment.memory_delay_ns += delay,
                _ => {}
            }
        }
        self.endpoint(at).receive(label.kind, moment);
        self.settle(at);
    }

    fn on_cm(&mut self, at: At, step: Cm) {
        match step {
            Cm::Request => match self.fabric.connections[at.0].answer {
                Answer::Accept => self.send_control(at, Kind::Cm(Cm::Reply)),
                Answer::Reject(_) => self.send_control(at, Kind::Cm(Cm::Reject)),
                Answer::Silence(requests) => {
                    self.sessions[at.0].cm_requests += 1;
                    if self.sessions[at.0].cm_requests < requests {
                        self.agenda.add(self.agenda.now() + CM_TIMEOUT_NS, Event::Open(at.0));
                    }
                }
            },
            Cm::Reply => self.send_control(at, Kind::Cm(Cm::Ready)),
            Cm::Disconnect => self.send_control(at, Kind::Cm(Cm::Disconnected)),
            Cm::Ready | Cm::Disconnected | Cm::Reject => {}
        }
        if matches!(step, Cm::Reply | Cm::Ready) {
            self.run_program(at, Program::start);
        }
    }

    pub(super) fn wake(&mut self, at: At) {
        let now = self.agenda.now();
        if self.endpoint(at).wake_at.take_if(|due| *due == now).is_some() {
            self.settle(at);
        }
    }

    pub(super) fn run_program(&mut self, at: At, action: impl FnOnce(&mut Program, &mut Context)) {
        let (At(connection, end), now) = (at, self.agenda.now());
        let session = &mut self.sessions[connection];
        let faults = self.fabric.faults_on([session.identities[end as usize].host], now);
        let disk_delay_ns =
            faults.map(|fault| if let Effect::SlowDisk(ns) = fault.effect { ns } else { 0 }).sum();
        let mut context =
            Context { now, rng: &mut self.rng, disk_delay_ns, posts: Vec::new(), steps: Vec::new() };
        action(&mut session.programs[end as usize], &mut context);
        for message in context.posts {
            session.endpoints[end as usize].requester.post(message);
        }
        for (delay, step) in context.steps {
            self.agenda.add(now + delay, Event::Step(at, step));
        }
        let finished = session.programs.iter().all(Program::is_done)
            && session.endpoints.iter().all(|endpoint| endpoint.requester.is_idle());
        if finished && !std::mem::replace(&mut session.closing, true) && self.uses_cm(connection) {
            self.agenda.add(now + LINGER_NS, Event::Close(connection));
        }
        self.settle(at);
    }

    /// Follows up whatever has changed in an endpoint.
    pub(super) fn settle(&mut self, at: At) {
        let now = self.agenda.now();
        let endpoint = self.endpoint(at);
        if !endpoint.requester.finished.is_empty() || !endpoint.responder.delivered.is_empty() {
            return self.tell_program(at);
        }
        endpoint.tick(now);
        let ready_at = endpoint.ready_at().filter(|_| !endpoint.queued);
        let next = endpoint.next_timer().into_iter().chain(ready_at.filter(|&due| due > now)).min();
        if let Some(next) = next.filter(|&next| endpoint.wake_at.is_none_or(|due| next < due)) {
            endpoint.wake_at = Some(next);
            self.agenda.add(next, Event::Wake(at));
        }
        if ready_at.is_some_and(|due| due <= now) {
            self.join_round(at);
        }
    }

    fn tell_program(&mut self, at: At) {
        let finished = std::mem::take(&mut self.endpoint(at).requester.finished);
        let delivered = std::mem::take(&mut self.endpoint(at).responder.delivered);
        self.tell_job(at, &finished, &delivered);
        for _ in &delivered {
            for &follower in &self.sessions[at.0].followers {
                self.agenda.add(self.agenda.now() + FOLLOW_NS, Event::Step(follower, Step::Next));
            }
        }
        self.run_program(at, |program, context| {
            finished.iter().for_each(|message| program.on_finished(message, context));
            delivered.iter().for_each(|message| program.on_delivered(message, context));
        });
    }
}

//! A program that posts plain verbs.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{BUFFERS, Context, MAX_DEPTH, Step};
use crate::label::Flavor;
use crate::{Message, Op, Rules, Transport, Verbs};

pub(crate) struct Poster {
    verbs: Verbs,
    rules: Rules,
    posted: u64,
}

impl Poster {
    pub fn new(verbs: Verbs, rules: Rules) -> Self {
        Self { verbs, rules, posted: 0 }
    }

    pub fn start(&mut self, context: &mut Context) {
        for _ in 0..self.verbs.depth.min(MAX_DEPTH) {
            self.post(context);
        }
    }

    pub fn on_finished(&mut self, context: &mut Context) {
        if self.verbs.follows.is_none() {
            let next_step = self.verbs.step_ns.and_then(|step| context.now.checked_next_multiple_of(step));
            let wait_ns = next_step.map_or(0, |at| at - context.now);
            context.steps.push((wait_ns + context.rng.random_range(self.verbs.think_ns.clone()), Step::Next));
        }
    }

    pub fn is_done(&self) -> bool {
        self.posted == self.verbs.messages
    }

    pub fn post(&mut self, context: &mut Context) {
        if self.is_done() {
            return;
        }
        let (rng, transport) = (&mut *context.rng, self.rules.transport);
        let op = match (self.verbs.ops.choose(rng), transport) {
            (Some(&op), Transport::Rc) | (Some(&op @ Op::Write), Transport::Uc) => op,
            _ => Op::Send,
        };
        let bytes = match (op, rng.random_range(self.verbs.bytes.clone())) {
            (Op::Atomic, _) => 8,
            (Op::Flush, _) => 0,
            (_, bytes) if transport == Transport::Ud => bytes.min(self.rules.mtu.into()),
            (_, bytes) => bytes,
        };
        let flavor = match op {
            Op::Atomic => [Flavor::Plain, Flavor::FetchAndAdd, Flavor::AtomicWrite][rng.random_range(0..3)],
            Op::Send | Op::Write if rng.random_bool(self.verbs.immediates) => {
                let invalidates = op == Op::Send && transport == Transport::Rc && rng.random();
                if invalidates { Flavor::Invalidate } else { Flavor::Immediate }
            }
            _ => Flavor::Plain,
        };
        let refused = self.verbs.refused.filter(|&(index, _)| index == self.posted).map(|(_, nak)| nak);
        let address =
            BUFFERS + (self.posted % 64) * u64::from(*self.verbs.bytes.end()).next_multiple_of(4096);
        context.posts.push(Message { flavor, refused, ..Message::new(op, bytes, address, 0x1_82a4) });
        self.posted += 1;
    }
}

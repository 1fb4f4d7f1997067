//! Merges the ports of a tap by time.

use rocetap_dpdk::{Burst, RxQueue};

struct Input<'a> {
    queue: RxQueue<'a>,
    /// Received and not yet passed on, latest first.
    waiting: Burst<'a>,
}

impl Input<'_> {
    /// Whether an empty input gained packets.
    fn refill(&mut self) -> bool {
        if !self.waiting.is_empty() {
            return false;
        }
        self.queue.receive(&mut self.waiting);
        self.waiting.reverse();
        !self.waiting.is_empty()
    }
}

/// One queue of each port in a group.
pub struct MergedQueues<'a>(Vec<Input<'a>>);

impl<'a> MergedQueues<'a> {
    pub fn new(queues: impl IntoIterator<Item = RxQueue<'a>>) -> Self {
        Self(queues.into_iter().map(|queue| Input { queue, waiting: Burst::default() }).collect())
    }

    /// Fills an empty burst with the earliest packets.
    #[inline]
    pub fn receive(&mut self, burst: &mut Burst<'a>) {
        if let [only] = &mut self.0[..] {
            return only.queue.receive(burst);
        }
        self.refill();
        while !burst.is_full() {
            let heads = self.0.iter_mut().filter_map(|input| Some((input.waiting.last()?.time_ns(), input)));
            let Some((_, earliest)) = heads.min_by_key(|&(time_ns, _)| time_ns) else { return };
            if let Some(packet) = earliest.waiting.pop() {
                burst.push(packet);
            }
            if earliest.waiting.is_empty() {
                self.refill();
            }
        }
    }

    /// An input has nothing earlier only if it was found empty *after* the others were filled. Otherwise a
    /// request could arrive just behind one poll, and its reply just ahead of the next.
    fn refill(&mut self) {
        while self.0.iter_mut().any(Input::refill) {}
    }

    /// Starts to load one packet of each queue's next burst.
    #[inline(always)]
    pub fn prefetch(&self, nth: usize) {
        for lines in self.0.iter().filter_map(|input| input.queue.upcoming_lines(nth)) {
            lines.into_iter().for_each(rocetap_track::prefetch);
        }
    }

    pub fn has_ended(&self) -> bool {
        self.0.iter().all(|input| input.queue.has_ended() && input.waiting.is_empty())
    }

    /// Throws away what has piled up, and says how many packets that was on each port.
    pub fn discard_waiting(&mut self) -> impl Iterator<Item = usize> {
        self.0.iter_mut().map(|input| input.waiting.len() + input.queue.discard_waiting(&mut input.waiting))
    }
}

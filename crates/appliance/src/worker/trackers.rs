//! One worker's trackers for a group of ports: one for each point.

use std::sync::Arc;

use arrayvec::ArrayVec;
use rocetap_capture::BURST_SPAN_NS;
use rocetap_dpdk::{Burst, Packet};
use rocetap_stats::Recorder;
use rocetap_track::{Frame, LinkType, Tracker, Watch};

use crate::config::Selector;
use crate::rx::Mailbox;

pub struct PointTracker {
    selector: Selector,
    tracker: Tracker,
    recorder: Recorder,
}

impl PointTracker {
    pub fn new(selector: Selector, tracker: Tracker, recorder: Recorder) -> Self {
        Self { selector, tracker, recorder }
    }

    /// Says how many packets there were.
    #[inline]
    fn track<'p, 'a: 'p>(
        &mut self,
        packets: impl Iterator<Item = &'p Packet<'a>>,
        meanwhile: impl Fn(usize) + Copy,
    ) -> usize {
        let mut frames = ArrayVec::<_, { Burst::CAPACITY }>::new();
        frames.extend(packets.map(|packet| Frame {
            time_ns: packet.time_ns(),
            link: LinkType::Ethernet,
            port: packet.port(),
            data: packet.data(),
        }));
        let mut rest = &frames[..];
        while let (Some(first), Some(last)) = (rest.first(), rest.last()) {
            // A burst of a sparse file can span minutes, and the history needs a hand-over between them.
            let is_near = |frame: &Frame| frame.time_ns.saturating_sub(first.time_ns) <= BURST_SPAN_NS;
            let (burst, later) = rest.split_at(if is_near(last) {
                rest.len()
            } else {
                rest.iter().take_while(|it| is_near(it)).count()
            });
            self.tracker.process_while(burst, meanwhile, &mut self.recorder);
            self.recorder.poll(&mut self.tracker, burst[burst.len() - 1].time_ns);
            rest = later;
        }
        frames.len()
    }

    fn idle(&mut self, now_ns: u64) {
        self.tracker.idle(now_ns, &mut self.recorder);
        self.recorder.poll(&mut self.tracker, now_ns);
    }
}

pub struct Trackers<'a>(Vec<PointTracker>, Option<&'a Mailbox>);

impl<'a> Trackers<'a> {
    pub fn new(points: Vec<PointTracker>, mailbox: Option<&'a Mailbox>) -> Self {
        Self(points, mailbox)
    }

    pub fn has_several_points(&self) -> bool {
        self.0.len() > 1
    }

    /// Says how many packets belong to no point.
    #[inline]
    pub fn track(&mut self, burst: &[Packet<'_>], meanwhile: impl Fn(usize) + Copy) -> usize {
        if let Some(mailbox) = self.1 {
            mailbox.take(|notice| self.0.iter_mut().for_each(|point| point.tracker.notify(notice)));
        }
        match &mut self.0[..] {
            [only] if only.selector == Selector::default() => {
                burst.len() - only.track(burst.iter(), meanwhile)
            }
            _ => self.track_by_tunnel(burst),
        }
    }

    fn track_by_tunnel(&mut self, burst: &[Packet<'_>]) -> usize {
        let mut owners = [None; Burst::CAPACITY];
        for (owner, packet) in owners.iter_mut().zip(burst) {
            let (_, outer) = rocetap_wire::parse(LinkType::Ethernet, packet.data());
            let fits = self
                .0
                .iter()
                .enumerate()
                .filter_map(|(index, point)| Some((point.selector.fit(&outer)?, index)));
            *owner = fits.max().map(|(_, index)| index);
        }
        let mut unclaimed = burst.len();
        for (index, point) in self.0.iter_mut().enumerate() {
            if owners.contains(&Some(index)) {
                let own = burst.iter().zip(owners).filter(|&(_, owner)| owner == Some(index));
                unclaimed -= point.track(own.map(|(packet, _)| packet), |_| ());
            }
        }
        unclaimed
    }

    pub fn idle(&mut self, now_ns: u64) {
        self.0.iter_mut().for_each(|point| point.idle(now_ns));
    }

    pub fn note_unwatched(&mut self) {
        self.0.iter_mut().for_each(|point| point.recorder.note_unwatched());
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Tracker> {
        self.0.iter_mut().map(|point| &mut point.tracker)
    }

    /// The statistics thread keeps each list until no worker has it, so none is freed here.
    pub fn set_watch(&mut self, watch: &Arc<Watch>) {
        for point in &mut self.0 {
            point.tracker.set_watch(watch.clone());
        }
    }

    pub fn close(self) {
        self.0.into_iter().for_each(|mut point| point.recorder.close(&mut point.tracker));
    }
}

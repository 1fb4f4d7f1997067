//! Pauses between two packets at the times that the sink asks for, so that it can say exactly when each was counted.

use crate::arrival::Arrival;
use crate::table::{HostPairId, Id};
use crate::{Sink, Tally, Tracker, Traffic};

/// The tracker as it stands before a packet.
pub struct Mark<'a> {
    /// That packet's time.
    pub time_ns: u64,
    tracker: &'a mut Tracker,
}

impl Mark<'_> {
    pub fn take_tally(&mut self) -> Tally {
        self.tracker.take_tally()
    }

    pub fn host_pairs(&self) -> usize {
        self.tracker.cx.host_pairs.slab().len()
    }

    /// Shows each host pair's packets that are still to be reported. They will be all the same, but for their peak.
    pub fn peek_traffic(&mut self, mut show: impl FnMut(&Traffic)) {
        let Tracker { cx, mirror, .. } = self.tracker;
        for position in 0..cx.host_pairs.slab().extent() {
            for side in 0..2 {
                let id = HostPairId::new(Id::at(position), side);
                let Some(both_ways) = cx.host_pairs.both_ways_at(position) else { continue };
                let Some(traffic) = both_ways[side].traffic(id, None, self.time_ns) else { continue };
                both_ways[side].clear_peak();
                show(&Traffic { vlan: mirror.vlan_of(cx, &traffic.hosts), ..traffic });
            }
        }
    }
}

impl Tracker {
    /// Returns how many packets it took.
    #[cold]
    pub(super) fn track_around_marks(
        &mut self,
        burst: &[Arrival<'_>],
        meanwhile: impl Fn(usize) + Copy,
        sink: &mut impl Sink,
    ) -> usize {
        let mut start = 0;
        while let Some(&Arrival { time_ns, .. }) = burst.get(start) {
            if time_ns >= self.mark_ns {
                self.mark_ns = sink.mark(Mark { time_ns, tracker: self });
            }
            let (mut end, mut span_ns) = (start + 1, [time_ns; 2]);
            while let Some(next) = burst.get(end).filter(|next| next.time_ns < self.mark_ns) {
                (end, span_ns) = (end + 1, [span_ns[0].min(next.time_ns), span_ns[1].max(next.time_ns)]);
            }
            start = self.track_burst(&burst[..end], start, span_ns, meanwhile, sink);
            if start < end {
                break;
            }
        }
        start
    }
}

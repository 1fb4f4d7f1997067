//! Acts on what a capture file says about its frames, when their time comes.

use rocetap_wire::{FrameDigest, Notice, NoticeKind, Parsed};

use super::{Frame, admit};
use crate::connection::Ending;

use crate::{Sink, Tracker};

impl Tracker {
    /// Call it before the frames that the notice is about, however long before. It may allocate.
    pub fn notify(&mut self, notice: Notice) {
        let at = self.notices.partition_point(|earlier| earlier.time_ns <= notice.time_ns);
        self.notices.insert(at, notice);
    }

    /// Takes the notices that are due at the first frame. Returns the frames before the next one is.
    #[inline(never)]
    pub(super) fn take_notices<'a>(
        &mut self,
        frames: &'a [Frame<'a>],
        sink: &mut impl Sink,
    ) -> &'a [Frame<'a>] {
        let (first, mut kept) = (&frames[0], 0);
        while let Some(&Notice { time_ns, kind }) =
            self.notices.get(kept).filter(|it| it.time_ns <= first.time_ns)
        {
            match kind {
                NoticeKind::Drops => self
                    .cx
                    .capture
                    .note_port_drops(self.cx.now_ns.max(self.look_ahead.latest_ns()).min(time_ns), time_ns),
                NoticeKind::ClockStep => self.cx.clock.note_step(time_ns),
                NoticeKind::GuessedTime => self.cx.clock.note_guess(time_ns),
                // Its frame went to another tracker.
                NoticeKind::ExcerptStart(_) if time_ns < first.time_ns => {}
                NoticeKind::ExcerptStart(digest) if digest == FrameDigest::of(first.data) => {
                    self.restart_flow(first, sink)
                }
                NoticeKind::ExcerptStart(_) => {
                    kept += 1;
                    continue;
                }
            }
            self.notices.remove(kept);
        }
        let next_ns = self.notices.front().map_or(u64::MAX, |next| next.time_ns);
        &frames[..1 + frames[1..].iter().take_while(|frame| frame.time_ns < next_ns).count()]
    }

    /// Settles what the frame's flow holds, so that the packets left out before it are not read as loss.
    fn restart_flow(&mut self, frame: &Frame<'_>, sink: &mut impl Sink) {
        while self.drain(sink).is_some() {}
        self.look_ahead.forgo_surveys();
        self.link_sampler.stop();
        let (Ok(Parsed::Roce(packet)), _) = rocetap_wire::parse(frame.link, frame.data) else { return };
        let arrival = admit::arrive(&self.cx, packet, frame);
        let host_pair = self.cx.host_pairs.find_or_add(&self.cx.keys, &arrival);
        let entry = host_pair.and_then(|pair| self.cx.flows.find(arrival.hash as u32, pair, packet.qpn()));
        let flow =
            if packet.opcode().is_reply() { entry.and_then(|id| self.cx.flows[id].peer) } else { entry };
        if let Some(id) = flow {
            self.connections().stop(id, Ending::Interrupted, sink);
        }
    }
}

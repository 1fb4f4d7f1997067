//! Picks a few packets to show which links the traffic takes, at no cost to the others.

use rocetap_wire::{Packet, Parsed};

use crate::{Frame, Link, LinkSample, Sink, TracedPacket, Watch};

const FIRST_STRIDE: usize = 8;
/// After so many samples the stride doubles, until the next second begins.
const SAMPLES_PER_STRIDE: usize = 128;
const MANAGEMENT_QPN: u32 = 1;
const SECOND_SHIFT: u32 = 30;

#[derive(Default)]
pub struct LinkSampler {
    /// The frames that pass before the next sample, and all that it will stand for.
    skip: usize,
    gap: usize,
    second: u64,
    samples: usize,
    random: u64,
}

impl LinkSampler {
    #[inline(always)]
    pub fn offer(&mut self, frames: &[Frame<'_>], watch: &Watch, sink: &mut impl Sink) {
        match self.skip.checked_sub(frames.len()) {
            Some(skip) => self.skip = skip,
            None => self.sample(frames, watch, sink),
        }
    }

    /// For input that is itself no fair sample.
    pub fn stop(&mut self) {
        self.skip = usize::MAX;
    }

    #[cold]
    fn sample(&mut self, frames: &[Frame<'_>], watch: &Watch, sink: &mut impl Sink) {
        while let Some(frame) = frames.get(self.skip) {
            if let Some((sample, packet)) = sample_of(frame, self.gap)
                && (!watch.ignore_others || watch.matches_hosts(&sample.hosts))
            {
                sink.link_sample(&sample);
                let (traced, headers) = TracedPacket::of(&packet, frame, frame.time_ns);
                sink.sampled_packet(&traced, headers);
            }
            let second = frame.time_ns >> SECOND_SHIFT;
            self.samples =
                if std::mem::replace(&mut self.second, second) == second { self.samples + 1 } else { 0 };
            let stride = FIRST_STRIDE << (self.samples / SAMPLES_PER_STRIDE).min(16);
            // QPs often send in a fixed order, so the gaps vary.
            self.random = self.random.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            self.gap = stride / 2 + (self.random >> 40) as usize % stride;
            self.skip += self.gap;
        }
        self.skip -= frames.len();
    }
}

fn sample_of<'a>(frame: &Frame<'a>, frames: usize) -> Option<(LinkSample, Packet<'a>)> {
    let (Ok(Parsed::Roce(packet)), outer) = rocetap_wire::parse(frame.link, frame.data) else { return None };
    let [next_hop, previous_hop] = [0, 1].map(|end| Some(packet.macs_in(frame.link, frame.data)?[end]));
    let link = Link { port: frame.port, switch: outer.switch, session: outer.erspan_session, next_hop };
    let bytes = u64::from(packet.payload_len) * frames as u64;
    let sample = LinkSample {
        hosts: packet.hosts(),
        qpn: packet.qpn(),
        link,
        previous_hop,
        time_ns: frame.time_ns,
        bytes,
    };
    (bytes > 0 && packet.qpn().get() > MANAGEMENT_QPN).then_some((sample, packet))
}

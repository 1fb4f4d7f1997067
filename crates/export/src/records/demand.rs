//! Captures a watched host's headers for as long as someone asks.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rocetap_control::HostFilter;
use rocetap_stats::Observer;
use rocetap_track::TracedPacket;

use crate::bundle::Header;
use crate::lock;

struct Wanted {
    host: HostFilter,
    most: usize,
    headers: Vec<Header>,
}

/// It serves one request at a time.
#[derive(Default)]
pub struct Demand {
    is_wanted: AtomicBool,
    wanted: Mutex<Option<Wanted>>,
}

/// The capture ends when it is dropped.
pub(crate) struct Capture<'a>(&'a Demand);

impl Demand {
    /// `None` while another is under way.
    pub(crate) fn start(&self, host: HostFilter, most: usize) -> Option<Capture<'_>> {
        (!self.is_wanted.swap(true, Relaxed)).then(|| {
            *lock(&self.wanted) = Some(Wanted { host, most, headers: Vec::new() });
            Capture(self)
        })
    }
}

impl Capture<'_> {
    pub fn is_full(&self) -> bool {
        lock(&self.0.wanted).as_ref().is_none_or(|wanted| wanted.headers.len() >= wanted.most)
    }

    pub fn finish(self) -> Vec<Header> {
        let wanted = lock(&self.0.wanted).take();
        wanted.map(|wanted| wanted.headers).unwrap_or_default()
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        let _freed_unlocked = lock(&self.0.wanted).take();
        self.0.is_wanted.store(false, Relaxed);
    }
}

impl Observer for &Demand {
    fn traced_packet(&mut self, point: usize, traced: &TracedPacket, headers: &[u8]) {
        if self.is_wanted.load(Relaxed)
            && let Some(wanted) =
                lock(&self.wanted).as_mut().filter(|wanted| wanted.headers.len() < wanted.most)
            && (wanted.host.picks(traced.hosts.src) || wanted.host.picks(traced.hosts.dst))
        {
            let TracedPacket { time_ns, link, frame_len: wire_len, .. } = *traced;
            wanted.headers.push(Header {
                point,
                time_ns,
                link,
                wire_len,
                data: headers.into(),
                follows_gap: false,
            });
        }
    }
}

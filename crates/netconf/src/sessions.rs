//! The sessions that are open, and RFC 6022's counts.

use std::collections::BTreeMap;
use std::net::{IpAddr, Shutdown};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rocetap_control::Time;

pub const MAX_SESSIONS: usize = 32;

/// They wrap, as YANG's counters do.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub rpcs: u32,
    pub bad_rpcs: u32,
    pub errors: u32,
    pub notifications: u32,
}

pub fn increment(count: &mut u32) {
    *count = count.wrapping_add(1);
}

pub struct Member {
    pub user: String,
    pub host: Option<IpAddr>,
    pub since: Time,
    pub counts: Counts,
    stream: Arc<UnixStream>,
}

pub struct Sessions {
    pub members: BTreeMap<u32, Member>,
    pub since: Time,
    pub opened: u32,
    pub bad_hellos: u32,
    /// Those that ended by neither `close-session` nor `kill-session`.
    pub dropped: u32,
    pub counts: Counts,
}

impl Sessions {
    pub fn new() -> Self {
        let (members, counts) = Default::default();
        Self { members, since: Time::now(), opened: 0, bad_hellos: 0, dropped: 0, counts }
    }

    /// Its id, if there is room.
    pub fn admit(&mut self, stream: Arc<UnixStream>, user: String) -> Option<u32> {
        if self.members.len() == MAX_SESSIONS {
            return None;
        }
        increment(&mut self.opened);
        while self.opened == 0 || self.members.contains_key(&self.opened) {
            increment(&mut self.opened);
        }
        let member = Member { user, host: None, since: Time::now(), counts: Counts::default(), stream };
        self.members.insert(self.opened, member);
        Some(self.opened)
    }

    pub fn count(&mut self, id: u32, which: fn(&mut Counts) -> &mut u32) {
        let own = self.members.get_mut(&id).map(|member| &mut member.counts);
        own.into_iter().chain([&mut self.counts]).map(which).for_each(increment);
    }

    /// Returns whether it was open. Its thread then finds the stream closed.
    pub fn end(&mut self, id: u32) -> bool {
        self.members.remove(&id).inspect(|member| _ = member.stream.shutdown(Shutdown::Both)).is_some()
    }
}

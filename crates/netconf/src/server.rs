//! The threads that accept sessions and follow the findings, and what all sessions share.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use nix::sys::socket::getsockopt;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::unistd::User;
use rocetap_control::{Store, with_descriptor_remedy};
use rocetap_export::Health;
use rocetap_findings::Reader;
use rocetap_history::lock;
use rocetap_watchdog::Heartbeat;

use crate::events::{Follower, Log};
use crate::sessions::{MAX_SESSIONS, Sessions};
use crate::{Socket, session};

const LOOK_EVERY: Duration = Duration::from_millis(200);
const LAST_REQUESTS_TIME: Duration = Duration::from_secs(2);

/// What the server answers from.
pub struct Sources {
    pub control: Arc<Store>,
    pub stats: Reader,
    pub health: Health,
}

pub(crate) struct Shared {
    pub sources: Sources,
    sessions: Mutex<Sessions>,
    events: Mutex<Log>,
    is_stopping: AtomicBool,
    /// Dropped last, by the last thread.
    _running: Sender<()>,
}

impl Shared {
    pub fn sessions(&self) -> MutexGuard<'_, Sessions> {
        lock(&self.sessions)
    }

    pub fn events(&self) -> MutexGuard<'_, Log> {
        lock(&self.events)
    }

    /// Returns whether it was open.
    pub fn end_session(&self, id: u32) -> bool {
        if self.sources.control.unlock(id) {
            tracing::info!("the lock of NETCONF session {id} is released");
        }
        self.sessions().end(id)
    }
}

/// Serves until it is dropped.
pub struct Server {
    socket: Socket,
    shared: Weak<Shared>,
    follower: Thread,
    all_ended: Receiver<()>,
}

impl Socket {
    pub fn serve(self, sources: Sources) -> io::Result<Server> {
        let (_running, all_ended) = mpsc::channel();
        let (events, is_stopping) = Default::default();
        let shared =
            Arc::new(Shared { sources, sessions: Sessions::new().into(), events, is_stopping, _running });
        let (listener, followed) = (self.listener.try_clone()?, shared.clone());
        let follower =
            thread::Builder::new().name("netconf-events".into()).spawn(move || follow_findings(&followed))?;
        let server = Server {
            socket: self,
            shared: Arc::downgrade(&shared),
            follower: follower.thread().clone(),
            all_ended,
        };
        thread::Builder::new().name("netconf".into()).spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.is_stopping.load(Relaxed)) {
                if let Err(error) = stream.and_then(|stream| admit(&shared, stream)) {
                    tracing::warn!(
                        "cannot begin a NETCONF session: {}",
                        with_descriptor_remedy(error.to_string())
                    );
                    thread::sleep(Duration::from_secs(1));
                }
            }
        })?;
        tracing::info!("serving NETCONF on {}", server.socket.path.display());
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(shared) = self.shared.upgrade() {
            shared.is_stopping.store(true, Relaxed);
            let mut sessions = shared.sessions();
            Vec::from_iter(sessions.members.keys().copied()).into_iter().for_each(|id| _ = sessions.end(id));
        }
        self.socket.shut();
        self.follower.unpark();
        // A request that waits for a disk must not hold up the exit.
        let _ = self.all_ended.recv_timeout(LAST_REQUESTS_TIME);
    }
}

/// The kernel says who has connected, so the name in the log is the one that sshd let in.
fn admit(shared: &Arc<Shared>, stream: UnixStream) -> io::Result<()> {
    let uid = getsockopt(&stream, PeerCredentials)?.uid();
    let user =
        User::from_uid(uid.into()).ok().flatten().map_or_else(|| format!("uid {uid}"), |user| user.name);
    let stream = Arc::new(stream);
    let Some(id) = shared.sessions().admit(stream.clone(), user.clone()) else {
        let refusal = format!(
            "the limit of {MAX_SESSIONS} NETCONF sessions is reached; close one, or end it with kill-session"
        );
        tracing::warn!("{user} is turned away: {refusal}");
        let _ = writeln!(&*stream, "{refusal}");
        return Ok(());
    };
    let own = shared.clone();
    let started = thread::Builder::new()
        .name(format!("netconf-{id}"))
        .spawn(move || session::run(&own, id, &stream, &user));
    started.map(drop).inspect_err(|_| _ = shared.end_session(id))
}

fn follow_findings(shared: &Shared) {
    let heartbeat = Heartbeat::start("the NETCONF notifications");
    let (mut follower, mut seen) = (Follower::default(), None);
    while !shared.is_stopping.load(Relaxed) {
        heartbeat.beat();
        let findings = shared.sources.stats.latest().findings.clone();
        if seen.replace(findings.clone()).is_none_or(|seen| !Arc::ptr_eq(&seen, &findings)) {
            let events = follower.follow(&findings, &shared.sources.control.names());
            shared.events().add(events);
        }
        thread::park_timeout(LOOK_EVERY);
    }
}

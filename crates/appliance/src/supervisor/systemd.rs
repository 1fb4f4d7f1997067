//! Tells systemd that the appliance is ready, still well, or stopping. Outside a unit it does nothing.

use std::time::Duration;
use std::{env, io, thread};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use rocetap_control::with_descriptor_remedy;
use sd_notify::NotifyState;

/// Several may then come late with no harm.
const PINGS_PER_TIMEOUT: u32 = 4;

/// A thread of its own sends, since a socket that is not read would block.
pub struct Systemd(Sender<NotifyState<'static>>);

impl Systemd {
    pub fn start() -> io::Result<Self> {
        let (sender, states) = unbounded();
        if env::var_os("NOTIFY_SOCKET").is_some() {
            thread::Builder::new().name("systemd".into()).spawn(move || send_all(&states))?;
        }
        Ok(Self(sender))
    }

    /// Packets are being measured, and the server answers.
    pub fn ready(&self) {
        let _ = self.0.send(NotifyState::Ready);
    }

    pub fn stopping(&self) {
        let _ = self.0.send(NotifyState::Stopping);
    }
}

fn send_all(states: &Receiver<NotifyState<'static>>) {
    let pause = sd_notify::watchdog_enabled().map_or(Duration::MAX, |timeout| timeout / PINGS_PER_TIMEOUT);
    let (mut checks, mut is_failing) = (0, false);
    loop {
        let state = match states.recv_timeout(pause) {
            Ok(state) => state,
            Err(RecvTimeoutError::Disconnected) => return,
            Err(RecvTimeoutError::Timeout) if checks == rocetap_watchdog::passed_checks() => continue,
            Err(RecvTimeoutError::Timeout) => {
                checks = rocetap_watchdog::passed_checks();
                NotifyState::Watchdog
            }
        };
        let sent = sd_notify::notify(&[state]);
        if let Some(error) = sent.as_ref().err().filter(|_| !is_failing) {
            tracing::warn!("cannot notify systemd: {}", with_descriptor_remedy(error.to_string()));
        }
        is_failing = sent.is_err();
    }
}

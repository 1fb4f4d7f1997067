//! The round trip from the tap to the initiator, from the ACKs of completions. A command's ACK gives the one to the
//! target, so the two together say where the tap is.

use rocetap_wire::Psn;

use crate::table::Id;

/// The completion that is being timed.
#[derive(Clone, Copy)]
struct Probe {
    psn: Psn,
    /// The command of the target's last READ request before it, and how long before.
    after_read: Option<(Id, u64)>,
}

#[derive(Default)]
pub struct InitiatorRoundTrip {
    latest_ns: Option<u64>,
    probe: Option<Probe>,
    last_read: Option<(Id, u64)>,
    /// Completions that pass before the next is timed, in place of one whose ACK may never come.
    skips: u8,
}

impl InitiatorRoundTrip {
    const ONE_IN: u8 = 8;

    #[inline(always)]
    pub fn latest_ns(&self) -> Option<u64> {
        self.latest_ns
    }

    #[inline(always)]
    pub fn note_read(&mut self, command: Id, time_ns: u64) {
        self.last_read = Some((command, time_ns));
    }

    /// Returns whether this completion is to be timed.
    #[inline(always)]
    pub fn note_completion(&mut self, psn: Psn, time_ns: u64) -> bool {
        let is_due = self.skips == 0 || self.probe.is_none() && self.latest_ns.is_none();
        if is_due {
            let after_read =
                self.last_read.map(|(command, read_ns)| (command, time_ns.saturating_sub(read_ns)));
            (self.probe, self.skips) = (Some(Probe { psn, after_read }), u8::MAX);
        }
        self.skips -= 1;
        is_due
    }

    /// `fetched_ns` says when a command's last READ response crossed.
    pub fn note_ack(
        &mut self,
        psn: Psn,
        sent_ns: u64,
        latency_ns: u64,
        fetched_ns: impl Fn(Id) -> Option<u64>,
    ) {
        let Some(probe) = self.probe.take_if(|probe| probe.psn == psn) else { return };
        self.skips = Self::ONE_IN - 1;
        // Replies keep their order. An ACK that has caught up with an earlier READ's data was waiting for it.
        let was_held = probe.after_read.is_some_and(|(command, gap_ns)| {
            fetched_ns(command).is_some_and(|fetched_ns| {
                fetched_ns.saturating_add(gap_ns / 2) > sent_ns.saturating_add(latency_ns)
            })
        });
        self.latest_ns =
            if was_held { self.latest_ns.map(|ns| ns.min(latency_ns)) } else { Some(latency_ns) };
    }
}

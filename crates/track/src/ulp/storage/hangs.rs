//! Commands that stay open although the transport has done its part.

use super::command::Command;
use super::{CommandQueue, Commands};
use crate::capture_quality::GAP_MEMORY_NS;
use crate::connection::Ending;
use crate::context::Context;
use crate::table::{Flags, Flow, Id};
use crate::{Hang, Owed, Sink};

fn is_in_silence(cx: &Context, command: &Command) -> bool {
    let silent_ns =
        cx.silence_ns.end.min(cx.now_ns).saturating_sub(cx.silence_ns.start.max(command.start_ns));
    command.age_ns(cx.now_ns) - silent_ns < Hang::AFTER_NS
}

/// What a command waits for, if the capture shows that the network is not what holds it up.
fn owed(cx: &Context, host: &Flow, target: &Flow, command: &Command) -> Option<Owed> {
    let has_arrived = host.is(Flags::REPLIED) && host.acked > host.next.nearest(command.psn);
    let may_be_missed = target.acked > target.next
        || cx.host_pairs[target.host_pair].capture_gap.is_around(GAP_MEMORY_NS, command.start_ns, cx.now_ns);
    let is_stalled = target.has_open_messages() && cx.now_ns.saturating_sub(target.last_ns) >= Hang::AFTER_NS;
    match command.owed() {
        _ if !has_arrived || may_be_missed => None,
        Owed::HostData if target.has_open_messages() => Some(Owed::HostData),
        Owed::HostData => Some(Owed::Completion),
        owed => (!is_stalled).then_some(owed),
    }
}

impl Commands {
    /// With an `ending`, this is the last word on them.
    pub fn report_hang(
        &mut self,
        cx: &Context,
        id: Id,
        queue: &CommandQueue,
        ending: Option<Ending>,
        sink: &mut impl Sink,
    ) {
        let is_old = |command: &Command| command.age_ns(cx.now_ns) >= Hang::AFTER_NS;
        let mut cursor = queue.open.head.filter(|&at| is_old(&self.pool[at]));
        let (host, Some(peer)) = (&cx.flows[id], cursor.and(cx.flows[id].peer)) else { return };
        let target = &cx.flows[peer];
        if [host, target].iter().any(|flow| flow.recovery.is_some() || flow.is(Flags::ENDED)) {
            return;
        }
        let mut hang = None;
        while let Some(at) = cursor.filter(|&at| is_old(&self.pool[at])) {
            cursor = self.pool.next(at);
            let is_open =
                !target.is(Flags::STARTED) || queue.is_confirmed && self.is_surely_open(&cx.flows, id, at);
            let is_due = is_open && !self.pool[at].capsule.kind.may_stay_open();
            let command = &mut self.pool[at];
            let Some(owed) = owed(cx, host, target, command).filter(|_| is_due) else { continue };
            command.has_hung = true;
            let oldest = Hang {
                hosts: cx.host_pairs[host.host_pair].hosts,
                qpn: host.qpn,
                commands: 0,
                command: command.capsule.kind,
                owed,
                start_ns: command.start_ns,
                time_ns: cx.now_ns,
                is_reset: ending == Some(Ending::Disconnected),
                is_in_silence: ending.is_none() && is_in_silence(cx, command),
                is_doubtful: false,
            };
            hang.get_or_insert(oldest).commands += 1;
        }
        let Some(hang) = hang else { return };
        let (are_many, is_whole) =
            (hang.commands >= Hang::SURE_COMMANDS, !cx.capture.may_hide_exchange(hang.start_ns));
        let is_sure = match queue.is_confirmed {
            // A later packet of the target's would have shown a hole.
            true => are_many || is_whole || target.last_ns > hang.start_ns.saturating_add(Hang::AFTER_NS),
            false => are_many && is_whole,
        };
        if is_sure || queue.is_confirmed && !cx.capture.port_dropped(hang.start_ns, u64::MAX) {
            sink.hang(&Hang { is_doubtful: !is_sure, ..hang });
        }
    }
}

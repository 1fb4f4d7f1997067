//! Storage I/Os as a tap sees them. Every instant is when a packet first crossed.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::TapTruth;
use super::flow::Novelty;
use crate::label::{Part, Route};
use crate::{End, IoOp, Kind, Label};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct IoTruth {
    /// With `serial`, the same at every tap.
    pub connection: usize,
    pub serial: u64,
    pub host: IpAddr,
    pub target: IpAddr,
    pub namespace: u32,
    pub command_id: u16,
    pub op: IoOp,
    pub bytes: u32,
    pub in_capsule: bool,
    pub start_ns: u64,
    /// `None`, like the times, if no completion was seen.
    pub status: Option<u16>,
    pub iol_ns: Option<u64>,
    pub dal_ns: Option<u64>,
    pub dpl_ns: Option<u64>,
    /// One of its packets came late or again, here.
    pub disturbed: bool,
}

/// One I/O at two taps. A time that is absent at either counts as 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct IoPath {
    pub connection: usize,
    pub serial: u64,
    pub host: IpAddr,
    pub target: IpAddr,
    pub op: IoOp,
    pub rtt_ns: i64,
    pub storage_ns: i64,
    pub compute_ns: i64,
    pub network_ns: i64,
    pub transfer_ns: i64,
}

struct Progress {
    truth: IoTruth,
    command_end: Option<u64>,
    /// The target's first WRITE packet or READ request.
    target_began: Option<u64>,
    first_response: Option<u64>,
    last_response: Option<u64>,
}

#[derive(Default)]
pub(super) struct Ios(BTreeMap<(usize, u64), Progress>);

impl Ios {
    pub fn see(&mut self, label: &Label, [host, target]: [IpAddr; 2], novelty: Novelty, now: u64) {
        let (Kind::Request { message, psn, .. } | Kind::Response { message, psn, .. }) = label.kind else {
            return;
        };
        let Some(((io, part), op)) = message.io.and_then(|tag| Some((tag, tag.0.op?))) else { return };
        if matches!(part, Part::Callback | Part::CallbackReply) {
            return;
        }
        let key = (label.connection, io.serial);
        if part == Part::Command && psn == message.first_psn && novelty != Novelty::Again {
            let truth = IoTruth {
                connection: label.connection,
                serial: io.serial,
                host,
                target,
                namespace: io.namespace,
                command_id: io.command_id,
                op,
                bytes: io.bytes,
                in_capsule: io.route == Route::InCapsule,
                start_ns: now,
                status: None,
                iol_ns: None,
                dal_ns: None,
                dpl_ns: None,
                disturbed: false,
            };
            let fresh = Progress {
                truth,
                command_end: None,
                target_began: None,
                first_response: None,
                last_response: None,
            };
            self.0.insert(key, fresh);
        }
        let Some(progress) = self.0.get_mut(&key) else { return };
        progress.truth.disturbed |= novelty != Novelty::InOrder;
        if novelty == Novelty::Again || progress.truth.status.is_some() {
            return;
        }
        match (part, label.kind) {
            (Part::Command | Part::Unsolicited { .. }, _) if psn + 1 == message.end_psn() => {
                progress.command_end = Some(now)
            }
            (Part::Data { .. }, Kind::Request { .. }) => {
                progress.target_began = progress.target_began.or(Some(now))
            }
            (Part::Data { .. }, _) => {
                progress.first_response.get_or_insert(now);
                progress.last_response = Some(now);
            }
            (Part::Completion, _) if psn == message.first_psn => progress.complete(io.route, io.status, now),
            _ => {}
        }
    }

    pub fn finish(self) -> Vec<IoTruth> {
        let mut ios: Vec<_> = self.0.into_values().map(|progress| progress.truth).collect();
        ios.sort_by_key(|io| io.start_ns);
        ios
    }
}

impl Progress {
    fn complete(&mut self, route: Route, status: Option<u16>, now: u64) {
        let until_target = self.target_began.map(|began| began - self.truth.start_ns);
        self.truth.status = status;
        self.truth.iol_ns = Some(now - self.truth.start_ns);
        self.truth.dal_ns = match route {
            Route::NoData => None,
            Route::ToHost => until_target,
            Route::InReply => self.truth.iol_ns.filter(|_| status == Some(0)),
            Route::InCapsule => self.command_end.map(|end| now - end),
            Route::Fetched => until_target.zip(self.last_response).map(|(before, last)| before + now - last),
        };
        self.truth.dpl_ns =
            self.target_began.zip(self.first_response).and_then(|(asked, got)| got.checked_sub(asked));
    }
}

pub(crate) fn io_paths(taps: &[TapTruth]) -> Vec<IoPath> {
    let completed = |end: End| {
        let ios = taps.iter().find(|tap| tap.end == end).into_iter().flat_map(|tap| &tap.ios);
        ios.filter(|io| io.status.is_some())
    };
    let at_storage: BTreeMap<_, _> =
        completed(End::Passive).map(|io| ((io.connection, io.serial), io)).collect();
    let signed = |time: Option<u64>| time.unwrap_or(0).cast_signed();
    let path = |compute: &IoTruth| {
        let IoTruth { connection, serial, host, target, op, .. } = *compute;
        let storage = at_storage.get(&(connection, serial))?;
        let rtt_ns = signed(compute.iol_ns) - signed(storage.iol_ns);
        let (storage_ns, compute_ns) = (signed(storage.dal_ns), signed(compute.dpl_ns));
        let network_ns = rtt_ns + signed(storage.dpl_ns) - compute_ns;
        let transfer_ns = signed(compute.iol_ns) - storage_ns - compute_ns - network_ns;
        Some(IoPath {
            connection,
            serial,
            host,
            target,
            op,
            rtt_ns,
            storage_ns,
            compute_ns,
            network_ns,
            transfer_ns,
        })
    };
    completed(End::Active).filter_map(path).collect()
}

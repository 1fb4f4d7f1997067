//! The columns of message and I/O records.

use std::borrow::Cow;

use rocetap_control::Names;
use rocetap_stats::IoSplit;
use rocetap_track::{Endpoint, Io, IoOutcome, Message};
use serde::Serialize;

/// A record that can be written as JSON or as CSV.
pub trait Row: Serialize {
    /// The headings, for a CSV file that has no rows to take them from.
    const COLUMNS: &[&str];
    /// The headings that follow when there is a names file.
    const NAME_COLUMNS: [&str; 4];

    /// Changes the user's text so that no spreadsheet takes it for a formula.
    fn defuse(&mut self);
}

/// Left out with no names file, and null for an address that the file does not name.
type HostName<'a> = Option<Option<Cow<'a, str>>>;

fn host_name(names: &Names, address: Endpoint) -> HostName<'_> {
    (!names.is_empty()).then(|| names.get(address)?.host.map(Cow::Borrowed))
}

fn label(names: &Names, address: Endpoint) -> HostName<'_> {
    (!names.is_empty()).then(|| names.label(address))
}

fn defuse<'a>(point: &mut Cow<'a, str>, names: [&mut HostName<'a>; 4]) {
    names
        .into_iter()
        .flatten()
        .flatten()
        .chain([point])
        .for_each(|text| *text = defused(std::mem::take(text)));
}

pub(crate) fn defused(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}").into() } else { text }
}

#[derive(Serialize)]
pub struct MessageRow<'a> {
    point: Cow<'a, str>,
    src: Endpoint,
    dst: Endpoint,
    qpn: u32,
    udp_port: u16,
    dscp: u8,
    op: &'static str,
    outcome: &'static str,
    bytes: u32,
    start_ns: u64,
    fct_ns: Option<u64>,
    fet_bps: Option<u64>,
    retransmitted_packets: u32,
    ack_latency_ns: Option<u64>,
    vni: Option<u32>,
    vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    src_name: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dst_name: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    src_label: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dst_label: HostName<'a>,
}

impl<'a> MessageRow<'a> {
    pub fn new(point: &'a str, message: &Message, names: &'a Names) -> Self {
        Self {
            point: point.into(),
            src: message.hosts.src,
            dst: message.hosts.dst,
            qpn: message.qpn.get(),
            udp_port: message.udp_port,
            dscp: message.dscp(),
            op: message.op.name(),
            outcome: message.outcome.name(),
            bytes: message.bytes,
            start_ns: message.start_ns,
            fct_ns: message.fct_ns,
            fet_bps: message.fet_bps(),
            retransmitted_packets: message.retransmitted_packets,
            ack_latency_ns: message.ack_latency_ns,
            vni: message.hosts.vni.get(),
            vlan: message.hosts.vni.vlan(),
            src_name: host_name(names, message.hosts.src),
            dst_name: host_name(names, message.hosts.dst),
            src_label: label(names, message.hosts.src),
            dst_label: label(names, message.hosts.dst),
        }
    }
}

impl Row for MessageRow<'_> {
    #[rustfmt::skip]
    const COLUMNS: &'static [&'static str] = &[
        "point", "src", "dst", "qpn", "udp_port", "dscp", "op", "outcome", "bytes", "start_ns", "fct_ns",
        "fet_bps", "retransmitted_packets", "ack_latency_ns", "vni", "vlan",
    ];
    const NAME_COLUMNS: [&'static str; 4] = ["src_name", "dst_name", "src_label", "dst_label"];

    fn defuse(&mut self) {
        defuse(
            &mut self.point,
            [&mut self.src_name, &mut self.dst_name, &mut self.src_label, &mut self.dst_label],
        );
    }
}

#[derive(Serialize)]
pub struct IoRow<'a> {
    point: Cow<'a, str>,
    host: Endpoint,
    target: Endpoint,
    namespace: u32,
    qpn: u32,
    psn: u32,
    command_id: u64,
    op: &'static str,
    outcome: &'static str,
    status: Option<u16>,
    bytes: u32,
    start_ns: u64,
    iol_ns: Option<u64>,
    dal_ns: Option<u64>,
    dpl_ns: Option<u64>,
    ack_latency_ns: Option<u64>,
    vni: Option<u32>,
    vlan: Option<u16>,
    command: &'static str,
    split: Option<&'static str>,
    storage_ns: Option<u64>,
    compute_ns: Option<u64>,
    network_ns: Option<u64>,
    transfer_ns: Option<u64>,
    protocol: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_name: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_name: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_label: HostName<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target_label: HostName<'a>,
}

impl<'a> IoRow<'a> {
    pub fn new(point: &'a str, io: &Io, split: Option<IoSplit>, names: &'a Names) -> Self {
        let hosts = io.key.hosts;
        let (outcome, status) = match io.outcome {
            IoOutcome::Completed { status: 0 } => ("complete", Some(0)),
            IoOutcome::Completed { status } => ("error", Some(status)),
            IoOutcome::Answered => ("complete", None),
            IoOutcome::FailedOver { status } => ("failover", Some(status)),
            IoOutcome::Abandoned => ("abandoned", None),
            IoOutcome::Unfinished => ("unfinished", None),
        };
        Self {
            point: point.into(),
            host: hosts.src,
            target: hosts.dst,
            namespace: io.key.namespace,
            qpn: io.qpn.get(),
            psn: io.psn.get(),
            command_id: io.tag,
            op: io.key.op.name(),
            outcome,
            status,
            bytes: io.bytes,
            start_ns: io.start_ns,
            iol_ns: io.iol_ns,
            dal_ns: io.dal_ns,
            dpl_ns: io.dpl_ns,
            ack_latency_ns: io.command_ack_ns,
            vni: hosts.vni.get(),
            vlan: hosts.vni.vlan(),
            command: io.command.name(),
            split: split.map(|split| if split.is_estimate { "estimated" } else { "measured" }),
            storage_ns: split.map(|split| split.parts.storage),
            compute_ns: split.map(|split| split.parts.compute),
            network_ns: split.map(|split| split.parts.network),
            transfer_ns: split.filter(|split| !split.is_estimate).map(|split| split.parts.transfer),
            protocol: io.key.protocol.name(),
            host_name: host_name(names, hosts.src),
            target_name: host_name(names, hosts.dst),
            host_label: label(names, hosts.src),
            target_label: label(names, hosts.dst),
        }
    }
}

impl Row for IoRow<'_> {
    #[rustfmt::skip]
    const COLUMNS: &'static [&'static str] = &[
        "point", "host", "target", "namespace", "qpn", "psn", "command_id", "op", "outcome", "status", "bytes",
        "start_ns", "iol_ns", "dal_ns", "dpl_ns", "ack_latency_ns", "vni", "vlan", "command", "split",
        "storage_ns", "compute_ns", "network_ns", "transfer_ns", "protocol",
    ];
    const NAME_COLUMNS: [&'static str; 4] = ["host_name", "target_name", "host_label", "target_label"];

    fn defuse(&mut self) {
        defuse(
            &mut self.point,
            [&mut self.host_name, &mut self.target_name, &mut self.host_label, &mut self.target_label],
        );
    }
}

//! Frames without their payload, and the choice of those that belong to findings.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io;

use rocetap_capture::{ERF_LINK_TYPE, PcapngWriter, infiniband_in_erf};
use rocetap_findings::{Finding, Frames, Kind};
use rocetap_stats::{Selection, Sighting};
use rocetap_track::{HostPair, LinkType};
use rocetap_wire::ulp::nvme;
use rocetap_wire::{Packet, Parsed, Verb, infiniband, ulp};

use crate::Report;

/// Of one finding: the last before its start, and the first from there on.
const BEFORE: usize = 1000;
const AFTER: usize = 9000;
const MOST_FINDINGS: usize = 20;

#[derive(Clone)]
pub struct Header {
    pub point: usize,
    pub time_ns: u64,
    pub link: LinkType,
    pub wire_len: u32,
    pub data: Box<[u8]>,
    /// Packets of its flow were left out before it.
    pub follows_gap: bool,
}

impl Header {
    pub(crate) fn of_sighting(point: usize, sighting: Sighting) -> Option<Self> {
        let (link, wire_len, data) = sighting.headers?;
        Some(Self { point, time_ns: sighting.time_ns, link, wire_len, data, follows_gap: sighting.is_sample })
    }

    pub(super) fn parsed(&self) -> Option<(Parsed<'_>, Option<[[u8; 6]; 2]>)> {
        let (parsed, outer) = rocetap_wire::parse(self.link, &self.data);
        Some((parsed.ok()?, outer.macs(self.link, &self.data)))
    }
}

/// Each point is an interface. The application's values are blanked.
pub(crate) fn pcapng(points: &[&str], mut headers: Vec<Header>) -> io::Result<Vec<u8>> {
    headers.sort_by_key(|header| header.time_ns);
    let mut file = PcapngWriter::of_excerpts(Vec::new())?;
    // Wireshark reads no file without an interface.
    if headers.is_empty() {
        file.interface(points.first().unwrap_or(&""), LinkType::Ethernet.to_pcap())?;
    }
    for Header { point, time_ns, link, wire_len, mut data, follows_gap } in headers {
        Packet::blank_values(link, &mut data);
        let (link_type, data) = match link {
            LinkType::InfiniBand => {
                (ERF_LINK_TYPE, infiniband_in_erf(time_ns, infiniband::on_the_wire(&data), wire_len).into())
            }
            _ => (link.to_pcap(), data),
        };
        let interface = file.interface(points.get(point).unwrap_or(&""), link_type)?;
        if follows_gap {
            file.start_excerpt();
        }
        file.write(interface, time_ns, &data, wire_len, None)?;
    }
    file.finish()
}

/// How much of a payload is itself protocol, and no user's data.
fn protocol_len(packet: &Packet, is_capsule: bool) -> usize {
    match usize::from(packet.payload_len) {
        len if packet.cm_message().is_some() => len,
        _ if is_capsule => ulp::headers_len(packet.into()),
        _ => 0,
    }
}

/// The NVMe commands that wait for their completion. Nothing else tells one from an application's 16 bytes.
#[derive(Default)]
struct OpenCommands(HashSet<(HostPair, u16)>);

impl OpenCommands {
    const MOST: usize = 1 << 20;

    fn may_be_capsule(&mut self, packet: &Packet) -> bool {
        if packet.opcode().verb() != Verb::Send || !packet.opcode().is_first() {
            return false;
        }
        if usize::from(packet.payload_len) == nvme::COMPLETION_LEN {
            let completion = nvme::Completion::parse(packet.payload());
            return completion.is_some_and(|it| self.0.remove(&(packet.hosts().reversed(), it.command_id)));
        }
        let command = nvme::Command::parse(packet.payload()).filter(|_| self.0.len() < Self::MOST);
        self.0.extend(command.map(|command| (packet.hosts(), command.id)));
        true
    }
}

struct Wanted {
    /// `None` takes whatever is selected.
    frames: Option<Frames>,
    start_ns: u64,
    is_storage: bool,
    /// Each with its number in the capture.
    before: VecDeque<(u64, Header)>,
    after: Vec<(u64, Header)>,
}

/// Is shown every frame of one point, and keeps those of the worst findings there. With no finding at any point, it
/// keeps the first that are selected.
pub struct Picker<'a> {
    point: usize,
    selection: Option<&'a Selection>,
    wanted: Vec<Wanted>,
    frames: u64,
    commands: OpenCommands,
}

impl<'a> Picker<'a> {
    pub fn new(report: &Report, point: usize, selection: Option<&'a Selection>) -> Self {
        use Kind::*;
        let since_ns = selection.map_or(0, |selection| selection.periods[point].start);
        let wanted = |finding: Option<&Finding>| Wanted {
            frames: finding.map(Finding::frames),
            start_ns: finding.map_or(0, |finding| finding.start_ns).max(since_ns),
            is_storage: finding.is_some_and(|it| {
                matches!(
                    it.kind,
                    IoError | IoHang | SlowStorage | SlowCompute | SlowNetwork | ConnectionFailed
                )
            }),
            before: VecDeque::new(),
            after: Vec::new(),
        };
        let own = report
            .findings
            .iter()
            .take(MOST_FINDINGS)
            .filter(|finding| finding.point == report.points[point].name);
        let wanted = own.map(Some).chain(report.findings.is_empty().then_some(None)).map(wanted).collect();
        Self { point, selection, wanted, frames: 0, commands: OpenCommands::default() }
    }

    pub fn wants_more(&self) -> bool {
        self.wanted.iter().any(|wanted| wanted.after.len() < AFTER)
    }

    pub fn offer(&mut self, time_ns: u64, link: LinkType, frame: &[u8], wire_len: u32) {
        self.frames += 1;
        if self.selection.is_some_and(|selection| !selection.periods[self.point].contains(&time_ns)) {
            return;
        }
        let (parsed, pairs) =
            (rocetap_wire::parse(link, frame).0, self.selection.and_then(|it| it.pairs.as_ref()));
        let is_capsule = self.wanted.iter().any(|wanted| wanted.is_storage)
            && matches!(&parsed, Ok(Parsed::Roce(packet)) if self.commands.may_be_capsule(packet));
        for wanted in self.wanted.iter_mut().filter(|wanted| wanted.after.len() < AFTER) {
            let frames = wanted.frames.as_ref();
            let len = match &parsed {
                Ok(Parsed::Roce(packet))
                    if frames.is_none_or(|frames| frames.holds(time_ns, &packet.hosts(), packet.qpn()))
                        && pairs.is_none_or(|pairs| pairs.picks(&packet.hosts())) =>
                {
                    packet.headers_len_in(frame) + protocol_len(packet, wanted.is_storage && is_capsule)
                }
                Ok(Parsed::Pause { .. })
                    if frames.is_none_or(|it| it.pauses.is_some() && it.time_ns.contains(&time_ns)) =>
                {
                    frame.len()
                }
                _ => continue,
            };
            let data = frame[..len.min(frame.len())].into();
            let header = (
                self.frames,
                Header { point: self.point, time_ns, link, wire_len, data, follows_gap: false },
            );
            if time_ns >= wanted.start_ns {
                wanted.after.push(header);
            } else {
                wanted.before.push_back(header);
                wanted.before.drain(..wanted.before.len().saturating_sub(BEFORE));
            }
        }
    }

    /// A frame of several findings comes once.
    pub fn finish(self) -> impl Iterator<Item = Header> + use<> {
        let all = self.wanted.into_iter().flat_map(|wanted| wanted.before.into_iter().chain(wanted.after));
        BTreeMap::from_iter(all).into_values()
    }
}

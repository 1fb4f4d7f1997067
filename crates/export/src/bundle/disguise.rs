//! Replaces names and addresses by numbered ones, in order of appearance.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rocetap_control::{Column, Group, Names};
use rocetap_findings::mac_address;
use rocetap_stats::{Warning, WarningKind};
use rocetap_track::{Endpoint, LinkType};
use rocetap_wire::infiniband::{LRH_LEN, Route, Subnet, on_the_wire};
use rocetap_wire::{BTH_LEN, Packet, Parsed, cm};

use super::Header;
use super::lids::Lids;
use crate::Report;

/// The ranges for benchmarks and for documentation, and locally administered MAC addresses.
const FIRST_IPV4: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 0);
const FIRST_IPV6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0);
const FIRST_MAC: u64 = 0x06 << 40;
/// A CM message as far as its IDs and a reject's reason. GUIDs, GIDs and private data follow.
const CM_LEN: usize = 36;
/// A request as far as its service ID, which on InfiniBand can be a GUID.
const CM_REQUEST_LEN: usize = 32;
const HIDDEN: &str = "(hidden)";
const POINT: &str = "point";
/// The program's own words.
const USUAL_POINTS: [&str; 3] = ["capture", "compute", "storage"];

fn number<K: Eq + Hash>(known: &mut HashMap<K, u32>, key: K) -> u32 {
    let next = known.len() as u32 + 1;
    *known.entry(key).or_insert(next)
}

#[derive(Default)]
pub(super) struct Disguise {
    addresses: HashMap<Endpoint, u32>,
    lids: Lids,
    macs: HashMap<[u8; 6], u32>,
    /// By what they name: a column of the names file, or a point.
    names: HashMap<&'static str, HashMap<String, u32>>,
}

impl Disguise {
    fn address(&mut self, host: Endpoint) -> Endpoint {
        let number = number(&mut self.addresses, host);
        Endpoint::from(match host.ip() {
            IpAddr::V4(_) => IpAddr::from(Ipv4Addr::from_bits(FIRST_IPV4.to_bits() + number)),
            IpAddr::V6(_) => IpAddr::from(Ipv6Addr::from_bits(FIRST_IPV6.to_bits() + u128::from(number))),
        })
    }

    /// The address that pause frames go to names no one.
    fn mac(&mut self, mac: [u8; 6]) -> [u8; 6] {
        let [_, _, new @ ..] = match mac {
            [0x01, 0x80, 0xc2, ..] => return mac,
            _ => (FIRST_MAC + u64::from(number(&mut self.macs, mac))).to_be_bytes(),
        };
        new
    }

    fn name(&mut self, kind: &'static str, name: &str) -> String {
        if kind == POINT && USUAL_POINTS.contains(&name) {
            return name.to_owned();
        }
        format!("{kind}-{}", number(self.names.entry(kind).or_default(), name.to_owned()))
    }

    /// Replaces the `points` that stand in a sentence as words of their own.
    fn sentence(&mut self, text: &str, points: &[String]) -> String {
        let (mut out, mut rest) = (String::new(), text);
        while let Some(next) = rest.chars().next() {
            let is_word = |point: &&String| {
                !out.ends_with(char::is_alphanumeric)
                    && rest
                        .strip_prefix(*point)
                        .is_some_and(|after| !after.starts_with(char::is_alphanumeric))
            };
            let point = points.iter().filter(is_word).max_by_key(|point| point.len());
            out += &point.map_or(next.to_string(), |point| self.name(POINT, point));
            rest = &rest[point.map_or(next.len_utf8(), String::len)..];
        }
        out
    }

    /// The report and its names, with the user's words replaced. Addresses are left to [`Disguise::text`].
    pub fn report(&mut self, report: &Report, names: &Names) -> (Report, Names) {
        let mut report = report.clone();
        let of_hops = Vec::from_iter(report.hops.iter().flat_map(|hop| [hop.from.clone(), hop.to.clone()]));
        let points = (report.points.iter_mut().map(|point| &mut point.name))
            .chain(report.hops.iter_mut().flat_map(|hop| [&mut hop.from, &mut hop.to]))
            .chain(report.changes.iter_mut().flatten().map(|change| &mut change.point))
            .chain(report.warnings.iter_mut().filter_map(|warning| warning.point.as_mut()));
        points.for_each(|point| *point = self.name(POINT, point));
        let findings = report.findings.into_iter();
        report.findings = findings.map(|it| it.renamed(|kind, name| self.name(kind, name))).collect();
        report.nccl_jobs.iter_mut().for_each(|job| job.rename(|kind, name| self.name(kind, name)));
        for Warning { kind, message, .. } in &mut report.warnings {
            match kind {
                // These name files and interfaces.
                WarningKind::Input | WarningKind::Port => {
                    *message = format!("a fault of a capture file or a port {HIDDEN}")
                }
                WarningKind::HopInDoubt => *message = self.sentence(message, &of_hops),
                _ => {}
            }
        }
        let asked = report
            .selection
            .iter_mut()
            .flat_map(|selection| selection.hosts.iter_mut().chain(&mut selection.job));
        asked.for_each(|name| *name = HIDDEN.to_owned());
        for group in report.points.iter_mut().flat_map(|point| &mut point.groups) {
            let kind = Group::of_word(group.by).map_or(group.by, |kind| kind.column().heading());
            group.name = self.name(kind, &group.name);
        }
        let cells = report.addresses().flat_map(|address| Column::ALL.map(|column| (address, column)));
        let names = Names::made_up(cells.filter_map(|(address, column)| {
            Some((address, column, self.name(column.heading(), names.get(address)?.part(column)?)))
        }));
        (report, names)
    }

    pub fn text(&mut self, text: &str) -> String {
        let text = self.lids.text(text);
        let mut rest = &*text;
        let (is_part, mut out) =
            (|c: char| c.is_ascii_hexdigit() || c == ':' || c == '.', String::with_capacity(rest.len()));
        while let Some(start) = rest.find(is_part) {
            let (before, from_word) = rest.split_at(start);
            let (word, after) =
                from_word.split_at(from_word.find(|c| !is_part(c)).unwrap_or(from_word.len()));
            // Punctuation can follow an address, and a port an IPv4 one.
            let ends = [word.len(), word.len() - 1, word.find(':').unwrap_or(0)];
            let replaced = ends.into_iter().find_map(|end| Some(self.word(&word[..end])? + &word[end..]));
            out.extend([before, replaced.as_deref().unwrap_or(word)]);
            rest = after;
        }
        out + rest
    }

    fn word(&mut self, word: &str) -> Option<String> {
        if let Ok(ip) = word.parse::<IpAddr>() {
            let new = self.address(ip.into());
            return Some(if ip.is_ipv6() { Ipv6Addr::from(new.gid()).to_string() } else { new.to_string() });
        }
        let bytes = word.split(':').map(|byte| u8::from_str_radix(byte, 16).ok().filter(|_| byte.len() == 2));
        Some(mac_address(self.mac(bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?)))
    }

    /// It comes out without any tunnel. `None` if it has headers that could hide more addresses.
    pub fn header(&mut self, header: Header) -> Option<Header> {
        let (parsed, macs) = header.parsed()?;
        if let (LinkType::InfiniBand, Parsed::Roce(packet)) = (header.link, parsed) {
            return Some(Header { data: self.infiniband(&header.data, &packet)?.into(), ..header });
        }
        let mut data = macs.map_or([[0; 6]; 2], |macs| macs.map(|mac| self.mac(mac))).concat();
        match parsed {
            Parsed::Roce(packet) => {
                if let Some(priority) = packet.priority_in(header.link, &header.data) {
                    let tag = u16::from(priority) << 13 | packet.vlan_in(header.link, &header.data);
                    data.extend([0x8100, tag].into_iter().flat_map(u16::to_be_bytes));
                }
                data.extend(self.datagram(&packet)?);
            }
            _ => data.extend(
                header.data.get(12..).filter(|rest| rest.starts_with(&[0x88, 0x08]))?.iter().take(22),
            ),
        }
        let unseen = header.wire_len.saturating_sub(match parsed {
            Parsed::Roce(packet) => (header.data.len() - packet.datagram().len()) as u32,
            _ => 14,
        });
        let link_len = if data[12..14] == [0x81, 0] { 18 } else { 14 };
        Some(Header { link: LinkType::Ethernet, wire_len: link_len + unseen, data: data.into(), ..header })
    }

    fn infiniband(&mut self, frame: &[u8], packet: &Packet) -> Option<Vec<u8>> {
        let mut data = on_the_wire(frame).to_vec();
        let Route { lids, gids, .. } = Route::parse(&data).ok()??;
        for (at, lid) in [6, 2].into_iter().zip(lids) {
            data[at..at + 2].copy_from_slice(&self.lids.lid(lid).to_be_bytes());
        }
        for (at, gid) in [8, 24].into_iter().zip(gids.into_iter().flatten()) {
            data[LRH_LEN + at..][..16].copy_from_slice(&self.address(gid).gid());
        }
        if let Some(message) = packet.cm_message() {
            let kept = if matches!(message, cm::Message::Request { .. }) { CM_REQUEST_LEN } else { CM_LEN };
            data.truncate(packet.headers_len_in(on_the_wire(frame)) + kept);
        }
        Some([&Subnet::default().pseudo_header(&data)[..], &data].concat())
    }

    /// With the EtherType before it.
    fn datagram(&mut self, packet: &Packet) -> Option<Vec<u8>> {
        let (mut data, hosts) = (packet.datagram().to_vec(), packet.hosts());
        let [src, dst] = [hosts.src, hosts.dst].map(|host| self.address(host));
        let bth_at = data.len() - packet.after_bth().len() - BTH_LEN;
        let ethertype: u16 = match (data[0] >> 4, bth_at) {
            (4, 28) => {
                data[12..20].copy_from_slice(&[src.as_v4()?, dst.as_v4()?].concat());
                data[10..12].fill(0);
                let sum: u32 =
                    data[..20].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
                data[10..12].copy_from_slice(&(!(((sum - 1) % 0xffff + 1) as u16)).to_be_bytes());
                0x0800
            }
            (6, 40 | 48) => {
                data[8..40].copy_from_slice(&[src.gid(), dst.gid()].concat());
                if bth_at == 40 { 0x8915 } else { 0x86dd }
            }
            _ => return None,
        };
        // The UDP checksum is a sum over the addresses.
        if ethertype != 0x8915 {
            data[bth_at - 2..bth_at].fill(0);
        }
        if packet.cm_message().is_some() {
            data.truncate(packet.headers_len_in(packet.datagram()) + CM_LEN);
        }
        Some([&ethertype.to_be_bytes(), &data[..]].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_in_a_sentence_is_replaced_whole_and_once() {
        let points = ["a", "a, b", "point", "é", "compute"].map(str::to_owned);
        let text = Disguise::default().sentence("a packet from a, b at point, é or compute", &points);
        assert_eq!(text, "point-1 packet from point-2 at point-3, point-4 or compute");
    }

    #[test]
    fn addresses_are_found_beside_any_punctuation_and_nothing_else_is_touched() {
        let text = "10.1.2.3: 4.5 ms to 10.1.2.4. At 2026-01-01T00:00:00.000Z, fd00::1: [fd00::1]:4420, 10.1.2.3:4420 \
                    (::ffff:10.1.2.4) b8:ce:f6:00:00:01. {\"a\":1.25,\"fd00::\":1767225600.123}";
        let expected = "198.18.0.1: 4.5 ms to 198.18.0.2. At 2026-01-01T00:00:00.000Z, 2001:db8::3: [2001:db8::3]:4420, \
                        198.18.0.1:4420 (::ffff:198.18.0.2) 06:00:00:00:00:01. {\"a\":1.25,\"2001:db8::4\":1767225600.123}";
        assert_eq!(Disguise::default().text(text), expected);
    }
}

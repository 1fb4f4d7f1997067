//! The frames of one tap as a capture tool stores them.

use std::io::{self, Write};
use std::net::IpAddr;

use rocetap_capture::{ERF_LINK_TYPE, PcapWriter, PcapngWriter, infiniband_in_erf};

use super::MirrorFaults;
use crate::build::{ETHERNET_LEN, renew_ip_checksum};
use crate::load::Wrapping;
use crate::{Frame, Label};

const ETHERNET: u32 = 1;
const LINUX_COOKED_V2: u32 = 276;
const MAC_ADDRESSES_LEN: usize = 12;
/// Less than any record.
const CUT_LEN: usize = 9;

#[derive(Clone, Debug)]
pub struct Recorded {
    pub time_ns: u64,
    pub data: Vec<u8>,
    pub wire_len: usize,
    /// `None` for a pause frame.
    pub label: Option<Label>,
    /// The tap has delivered this packet before.
    pub is_copy: bool,
    /// It travels towards the end of its connection where the tap is.
    pub inbound: bool,
    pub bad_crc: bool,
    // `data` is an untagged Ethernet frame until `Recording::new` applies these.
    pub(super) vlan: Option<u16>,
    pub(super) remirrored: bool,
    pub(super) on_bond: bool,
}

impl Recorded {
    pub(super) fn new(frame: Frame<&[u8]>, inbound: bool) -> Self {
        Self {
            time_ns: frame.time_ns,
            data: frame.data.to_vec(),
            wire_len: frame.wire_len,
            label: frame.label,
            is_copy: frame.is_double,
            inbound,
            bad_crc: false,
            vlan: None,
            remirrored: false,
            on_bond: false,
        }
    }

    fn is_ipv6(&self) -> bool {
        self.data.get(MAC_ADDRESSES_LEN) == Some(&0x86)
    }

    fn ip_len(&self) -> usize {
        if self.is_ipv6() { 40 } else { 20 }
    }

    fn ip_header(&self) -> Option<&[u8]> {
        self.label.and(self.data.get(ETHERNET_LEN..ETHERNET_LEN + self.ip_len()))
    }

    /// Source and destination.
    pub(super) fn hosts(&self) -> Option<(IpAddr, IpAddr)> {
        fn both<const N: usize>(addresses: &[u8]) -> (IpAddr, IpAddr)
        where
            IpAddr: From<[u8; N]>,
        {
            let (addresses, _) = addresses.as_chunks();
            (addresses[0].into(), addresses[1].into())
        }
        self.ip_header().map(|ip| if self.is_ipv6() { both::<16>(&ip[8..]) } else { both::<4>(&ip[12..]) })
    }

    /// The BTH and what follows it.
    pub(super) fn transport(&mut self) -> &mut [u8] {
        let at = ETHERNET_LEN + self.ip_len() + 8;
        self.data.get_mut(at..).unwrap_or_default()
    }

    /// `edit` is given the IP header, and whether it is IPv6's.
    pub(super) fn edit_ip(&mut self, edit: impl FnOnce(&mut [u8], bool)) {
        let (Some(len), ipv6) = (self.ip_header().map(<[u8]>::len), self.is_ipv6()) else { return };
        let ip = &mut self.data[ETHERNET_LEN..][..len];
        edit(ip, ipv6);
        if !ipv6 {
            renew_ip_checksum(ip);
        }
    }

    /// The frame as the next router sends it on.
    pub(super) fn route(&mut self) {
        self.edit_ip(|ip, ipv6| ip[if ipv6 { 7 } else { 8 }] -= 1);
        self.data.iter_mut().take(MAC_ADDRESSES_LEN).skip(1).step_by(6).for_each(|byte| *byte += 1);
    }

    pub(super) fn is_marked(&self) -> bool {
        self.ip_header().is_some_and(|ip| ip[1] >> (4 * u8::from(self.is_ipv6())) & 3 == 3)
    }

    /// Every simulated packet is ECT(0) until it is marked.
    pub(super) fn set_mark(&mut self, marked: bool) {
        self.edit_ip(|ip, ipv6| {
            let bit = if ipv6 { 0x10 } else { 1 };
            ip[1] = if marked { ip[1] | bit } else { ip[1] & !bit };
        });
    }

    fn replace(&mut self, data: Vec<u8>) {
        self.wire_len = self.wire_len + data.len() - self.data.len();
        self.data = data;
    }

    fn tag(&mut self, vlan: u16) {
        let (addresses, rest) = self.data.split_at(MAC_ADDRESSES_LEN);
        self.replace([addresses, &[0x81, 0x00], &(0x6000 | vlan).to_be_bytes(), rest].concat());
    }

    fn wrap(&mut self, wrapping: Wrapping, serial: u32) {
        let mut wrapped = [&vec![0; wrapping.overhead()][..], &self.data].concat();
        wrapping.write(self.wire_len, serial, self.time_ns, &mut wrapped);
        self.replace(wrapped);
    }

    /// As `tcpdump -i any` stores it: interface 2 is a port, and 3 its bond.
    fn cook(&mut self) {
        let (ethernet, rest) = self.data.split_at(ETHERNET_LEN);
        let (interface, direction) = (2 + u8::from(self.on_bond), if self.inbound { 0 } else { 4 });
        let fields = [0, 0, 0, 0, 0, interface, 0, 1, direction, 6];
        self.replace([&ethernet[12..], &fields, &ethernet[6..12], &[0, 0], rest].concat());
    }
}

#[derive(Clone, Debug)]
pub struct Recording {
    /// pcap's `LINKTYPE_` number.
    pub link_type: u32,
    /// In the order of the file.
    pub frames: Vec<Recorded>,
    faults: MirrorFaults,
}

impl Recording {
    pub(super) fn new(mut frames: Vec<Recorded>, faults: &MirrorFaults) -> Self {
        // Each mirror session numbers its own frames.
        let mut remirrored = 0;
        for (serial, frame) in (0..).zip(&mut frames).filter(|(_, frame)| frame.data.len() >= ETHERNET_LEN) {
            if let Some(vlan) = frame.vlan {
                frame.tag(vlan);
            }
            if let Some(wrapping) = faults.wrapping {
                frame.wrap(wrapping, serial);
            }
            if frame.remirrored {
                frame.wrap(Wrapping::Erspan, remirrored);
                remirrored += 1;
            }
            if faults.bond {
                frame.cook();
            }
            if let Some((data, wire_len)) = faults.infiniband.and_then(|link| link.rewrite(&frame.data)) {
                (frame.data, frame.wire_len) =
                    (infiniband_in_erf(frame.time_ns, &data, wire_len), wire_len as usize);
            }
        }
        Self {
            link_type: match faults.infiniband {
                Some(_) => ERF_LINK_TYPE,
                None if faults.bond => LINUX_COOKED_V2,
                None => ETHERNET,
            },
            frames,
            faults: faults.clone(),
        }
    }

    /// Writes pcap, or pcapng where the faults need its interfaces or flags.
    pub fn write(&self, mut out: impl Write) -> io::Result<()> {
        let has_two_ports = self.faults.batches_ns.is_some();
        let mut file = if has_two_ports || self.faults.bad_crc {
            let mut writer = PcapngWriter::new(Vec::new())?;
            let first = writer.interface("tap0", self.link_type)?;
            let second = if has_two_ports { writer.interface("tap1", self.link_type)? } else { first };
            for Recorded { time_ns, data, wire_len, inbound, bad_crc, .. } in &self.frames {
                let interface = if *inbound { second } else { first };
                if *bad_crc {
                    writer.write_with_bad_crc(interface, *time_ns, data, *wire_len as u32)?;
                } else {
                    writer.write(interface, *time_ns, data, *wire_len as u32, None)?;
                }
            }
            writer.finish()?
        } else {
            let mut writer = PcapWriter::new(Vec::new(), self.link_type)?;
            for frame in &self.frames {
                writer.write(frame.time_ns, &frame.data, frame.wire_len as u32)?;
            }
            writer.finish()?
        };
        if self.faults.cut_short && !self.frames.is_empty() {
            file.truncate(file.len() - CUT_LEN);
        }
        file.resize(file.len() + self.faults.trailing_zeros, 0);
        out.write_all(&file)
    }
}

//! What the headers around a packet say about the mirror that sent it.

use crate::{Endpoint, LinkType, bytes_at};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outer {
    /// The source address of the outermost tunnel.
    pub source: Option<Endpoint>,
    /// The same, if that tunnel is GRE. An overlay's source is a host, and says nothing of who mirrored it.
    pub switch: Option<Endpoint>,
    /// Of the outermost ERSPAN II or III header.
    pub erspan_session: Option<u16>,
    pub time: Option<SwitchTime>,
    /// There is more than VLAN tags before the hosts' addresses.
    pub hides_hosts: bool,
    /// How much of the frame is left where the innermost wrapped Ethernet header begins.
    pub(super) inner_frame_len: Option<u32>,
}

impl Outer {
    /// The destination and the source of the Ethernet header that is nearest to the packet, unless that is a tunnel's.
    pub fn macs(&self, link: LinkType, frame: &[u8]) -> Option<[[u8; 6]; 2]> {
        let at = match self.inner_frame_len {
            Some(len) => frame.len().checked_sub(len as usize)?,
            None => (link == LinkType::Ethernet && self.source.is_none()).then_some(0)?,
        };
        Some([bytes_at(frame, at)?, bytes_at(frame, at + 6)?])
    }
}

/// When a switch saw a frame, by its own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwitchTime {
    /// ERSPAN III.
    Counter { ticks: u32, unit: TickUnit },
    /// Arista. Of the seconds, these are the bits that every version has.
    Clock { seconds: u16, ns: u32 },
}

/// ERSPAN III's granularity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TickUnit {
    HundredMicroseconds,
    HundredNanoseconds,
    /// Nanoseconds.
    Ieee1588,
    /// Set in the switch's configuration.
    Unstated,
}

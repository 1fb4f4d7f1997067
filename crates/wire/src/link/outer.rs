//! What the headers around a packet say about the mirror that sent it.

use crate::Endpoint;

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

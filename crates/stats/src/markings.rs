//! The class, ECN capability and path MTU that requests were sent with.

use std::ops::BitOrAssign;

use rocetap_track::Message;

const SMALLEST_MTU_LOG2: u8 = 8;

/// One of the settings that a NIC gives its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Marking {
    Dscp,
    Priority,
    /// 1 if it is ECN-capable.
    Ecn,
    PathMtu,
}

impl Marking {
    pub const ALL: [Self; 4] = [Self::Dscp, Self::Priority, Self::Ecn, Self::PathMtu];

    /// The values that the bits of [`Markings::of`] stand for.
    pub fn values(self, bits: u64) -> impl Iterator<Item = u16> {
        let set = (0..u64::BITS as u16).filter(move |bit| bits >> bit & 1 == 1);
        set.map(move |bit| if self == Self::PathMtu { 1 << SMALLEST_MTU_LOG2 << bit } else { bit })
    }

    /// As in "DSCP 24 and 26".
    pub fn in_words(self, bits: u64) -> String {
        let values: Vec<_> = self.values(bits).map(|value| value.to_string()).collect();
        match self {
            Self::Dscp => format!("DSCP {}", values.join(" and ")),
            Self::Priority => format!("priority {}", values.join(" and ")),
            Self::Ecn => ["", "ECN off", "ECN on", "ECN on and off"][bits as usize & 3].to_owned(),
            Self::PathMtu => format!("path MTU {}", values.join(" and ")),
        }
    }
}

/// A bit for each value that was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub struct Markings {
    dscps: u64,
    pub(crate) priorities: u8,
    ecn: u8,
    mtus: u8,
}

impl Markings {
    pub(crate) fn note(&mut self, message: &Message) {
        self.dscps |= 1 << message.dscp();
        self.ecn |= 1 << u8::from(message.traffic_class & 3 != 0);
        self.mtus |= (1_u16 << message.mtu_log2 >> SMALLEST_MTU_LOG2) as u8;
    }

    pub fn of(self, marking: Marking) -> u64 {
        match marking {
            Marking::Dscp => self.dscps,
            Marking::Priority => self.priorities.into(),
            Marking::Ecn => self.ecn.into(),
            Marking::PathMtu => self.mtus.into(),
        }
    }
}

impl Markings {
    pub(crate) fn stored(self) -> (u64, [u8; 3]) {
        (self.dscps, [self.priorities, self.ecn, self.mtus])
    }

    pub(crate) fn from_stored((dscps, [priorities, ecn, mtus]): (u64, [u8; 3])) -> Self {
        Self { dscps, priorities, ecn, mtus }
    }
}

impl BitOrAssign for Markings {
    fn bitor_assign(&mut self, other: Self) {
        self.dscps |= other.dscps;
        self.priorities |= other.priorities;
        self.ecn |= other.ecn;
        self.mtus |= other.mtus;
    }
}

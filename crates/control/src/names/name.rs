//! What one address is called, column by column.

use serde::Serialize;

/// A column of the names file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Column {
    Host,
    Nic,
    Rail,
    Switch,
    Port,
    Rack,
    Job,
}

impl Column {
    pub const ALL: [Self; 7] =
        [Self::Host, Self::Nic, Self::Rail, Self::Switch, Self::Port, Self::Rack, Self::Job];

    pub fn heading(self) -> &'static str {
        ["host", "nic", "rail", "switch", "port", "rack", "job"][self as usize]
    }
}

/// No part holds a control character.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Name<'a> {
    /// Addresses that share it are one server.
    pub host: Option<&'a str>,
    pub nic: Option<&'a str>,
    pub rail: Option<&'a str>,
    /// The switch that the NIC is cabled to.
    pub switch: Option<&'a str>,
    /// Of that switch.
    pub port: Option<&'a str>,
    pub rack: Option<&'a str>,
    pub job: Option<&'a str>,
}

impl<'a> Name<'a> {
    pub(super) fn from_parts([host, nic, rail, switch, port, rack, job]: [Option<&'a str>; 7]) -> Self {
        Self { host, nic, rail, switch, port, rack, job }
    }

    /// In the order of [`Column::ALL`].
    pub fn parts(self) -> [Option<&'a str>; 7] {
        [self.host, self.nic, self.rail, self.switch, self.port, self.rack, self.job]
    }

    pub fn part(self, column: Column) -> Option<&'a str> {
        self.parts()[column as usize]
    }
}

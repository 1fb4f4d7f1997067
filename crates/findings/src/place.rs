//! Where a finding's fault lies: in which parts of the fabric, and on which hop. And the words for that.

use std::collections::BTreeMap;

use rocetap_control::{Column, Names};
use rocetap_track::Endpoint;
use serde::{Deserialize, Serialize};

/// Of two that hold the same traffic, the earlier is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    Nic,
    Server,
    Switch,
    Rack,
    Rail,
    Job,
    Subnet,
    /// The hosts whose frames bear one MAC address at a tap.
    Mac,
}

impl PartKind {
    /// Where its name comes from, unless that is the wire.
    pub fn column(self) -> Option<Column> {
        match self {
            Self::Nic | Self::Server => Some(Column::Host),
            Self::Switch => Some(Column::Switch),
            Self::Rack => Some(Column::Rack),
            Self::Rail => Some(Column::Rail),
            Self::Job => Some(Column::Job),
            Self::Subnet | Self::Mac => None,
        }
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Nic => ("NIC", ""),
            Self::Server => {
                ("server", "Look first at what its NICs share: PCIe, driver, firmware, power and cooling. ")
            }
            Self::Switch => ("switch", "Look first at that switch and its uplinks. "),
            Self::Rack => {
                ("rack", "Look first at what that rack shares: its switches, cabling, power and cooling. ")
            }
            Self::Rail => {
                ("rail", "Look first at what that rail's switches share: their spines and their settings. ")
            }
            Self::Job => {
                ("job", "Other traffic is spared, so look first at that job's traffic class and pattern. ")
            }
            Self::Subnet => ("subnet", "Look first at the switch or router of that subnet. "),
            Self::Mac => ("hosts behind", "Look first at the port that has that MAC address. "),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    /// A NIC's is its server's, or else its address.
    pub name: String,
    /// A NIC's.
    pub address: Option<Endpoint>,
    /// Its NICs that show the fault, and all that carried traffic.
    pub affected_nics: usize,
    pub nics: usize,
}

/// Two points that packets cross in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HopName {
    pub from: String,
    pub to: String,
}

/// What one address was called, by the headings of the names file.
pub type NameThen = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    /// The smallest that explain the evidence.
    pub parts: Vec<Part>,
    /// The parts talk only to each other, so any one of them explains it.
    pub any_of_parts: bool,
    pub hop: Option<HopName>,
    /// The hop accounts for under two thirds of the losses.
    pub is_partly_on_hop: bool,
    /// Further hops on which the same pairs lose packets, or have them marked. The worst comes first.
    pub other_hops: Vec<HopName>,
    /// With no hop: the outermost point, if the fault lies on the side where the pairs cross no other.
    pub beyond: Option<String>,
    /// The fault is the program's or its GPUs', so no port is worth a look.
    pub is_in_host: bool,
    /// The NCCL job that suffers.
    pub job: Option<String>,
    /// Where a chain of waiting leaves the view. They may be victims too.
    pub waiting_on: Vec<Part>,
    /// Every point that saw the fault.
    pub points: Vec<String>,
    /// Of the hosts that the finding mentions, at its time.
    pub names: BTreeMap<Endpoint, NameThen>,
}

impl Place {
    pub(crate) fn remember_names(&mut self, addresses: impl Iterator<Item = Endpoint>, names: &Names) {
        let name_of = |address: Endpoint| {
            let name = names.get(address)?;
            let cell = |column: Column| Some((column.heading().to_owned(), name.part(column)?.to_owned()));
            Some((address, Column::ALL.into_iter().filter_map(cell).collect()))
        };
        self.names = addresses.filter_map(name_of).collect();
    }

    fn cell(&self, address: Endpoint, column: Column) -> Option<&str> {
        self.names.get(&address)?.get(column.heading()).map(String::as_str)
    }

    /// `None` for a NIC with no name: its address stands beside the summary.
    fn part_in_words(&self, part: &Part) -> Option<String> {
        let Part { kind, name, affected_nics, nics, .. } = part;
        if let Some(address) = part.address {
            let own = Vec::from_iter(
                [Column::Host, Column::Nic].into_iter().filter_map(|it| self.cell(address, it)),
            );
            return (!own.is_empty()).then(|| format!("{} ({address})", own.join(" ")));
        }
        if self.is_in_host {
            return Some(format!("{} {name}", kind.words().0));
        }
        let count = if affected_nics == nics { "all".to_owned() } else { format!("{affected_nics} of") };
        Some(format!("{} {name} ({count} {nics} NICs)", kind.words().0))
    }

    /// What a summary begins with.
    pub(crate) fn heading(&self) -> String {
        let words = |part: &Part| self.part_in_words(part).unwrap_or(part.name.clone());
        let awaited = Vec::from_iter(self.waiting_on.iter().map(words)).join(" and ");
        let place = if awaited.is_empty() { self.fault_heading() } else { format!("Waiting on {awaited}: ") };
        self.job.as_ref().map(|job| format!("Job {job}. ")).unwrap_or_default() + &place
    }

    fn fault_heading(&self) -> String {
        let parts = Vec::from_iter(self.parts.iter().filter_map(|part| self.part_in_words(part)));
        if let ([one, other], true, true) =
            (&parts[..], self.any_of_parts, self.parts.iter().all(|it| it.address.is_some()))
        {
            return format!("Between {one} and {other}: ");
        }
        let parts = match (parts.join(if self.any_of_parts { " or " } else { " and " }), self.any_of_parts) {
            (parts, _) if parts.is_empty() => None,
            (parts, true) => Some(format!("{parts}, or on the way")),
            (parts, false) => Some(parts),
        };
        let between = if self.is_partly_on_hop { "Partly between" } else { "Between" };
        match (parts, self.hops_in_words(), &self.beyond) {
            (None, None, None) => String::new(),
            (None, None, Some(point)) => format!("Beyond the tap {point}: "),
            (Some(parts), None, _) => format!("At {parts}: "),
            (None, Some(hops), _) => format!("{between} the taps {hops}: "),
            (Some(parts), Some(hops), _) => format!("{between} the taps {hops}, for {parts}: "),
        }
    }

    /// What follows "between".
    fn hops_in_words(&self) -> Option<String> {
        let hops =
            self.hop.iter().chain(&self.other_hops).map(|HopName { from, to }| format!("{from} and {to}"));
        hops.reduce(|all, hop| format!("{all}, and between {hop}"))
    }

    /// What the advice begins with.
    pub(crate) fn pointer(&self) -> String {
        if self.is_in_host {
            return String::new();
        }
        if let Some(hops) = self.hops_in_words() {
            return format!("Look first at the links and switches between {hops}. ");
        }
        let port_of = |part: &Part| {
            let [switch, port] =
                [Column::Switch, Column::Port].map(|column| self.cell(part.address?, column));
            let port = port.map(|port| format!("port {port}"));
            Some(Vec::from_iter(switch.into_iter().chain(port.as_deref())).join(" "))
                .filter(|it| !it.is_empty())
        };
        match (Vec::from_iter(self.parts.iter().filter_map(port_of)), self.parts.first()) {
            (ports, _) if !ports.is_empty() => format!("Look at {}. ", ports.join(" and ")),
            (_, first) => first.map_or("", |part| part.kind.words().1).to_owned(),
        }
    }

    /// `rename` is given each of the user's words, with the heading of its column, or `point`.
    pub(crate) fn rename(&mut self, mut rename: impl FnMut(&'static str, &str) -> String) {
        self.job.iter_mut().for_each(|job| *job = rename(Column::Job.heading(), job));
        for part in self.parts.iter_mut().chain(&mut self.waiting_on) {
            let is_address = part.address.is_some_and(|address| address.to_string() == part.name);
            if let Some(column) = part.kind.column().filter(|_| !is_address) {
                part.name = rename(column.heading(), &part.name);
            }
        }
        let hops =
            self.hop.iter_mut().chain(&mut self.other_hops).flat_map(|hop| [&mut hop.from, &mut hop.to]);
        let points = hops.chain(&mut self.beyond).chain(&mut self.points);
        points.for_each(|point| *point = rename("point", point));
        for name in self.names.values_mut() {
            let cell = |column: Column| {
                Some((column.heading().to_owned(), rename(column.heading(), name.get(column.heading())?)))
            };
            *name = Column::ALL.into_iter().filter_map(cell).collect();
        }
    }
}

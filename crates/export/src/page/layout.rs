//! Which addresses share a row, and the same column, of the heat map.

use std::collections::BTreeMap;

use rocetap_control::Names;
use rocetap_stats::PointStats;
use rocetap_track::Endpoint;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum By {
    Address,
    Server,
    Rail,
}

impl By {
    pub fn word(self) -> &'static str {
        ["address", "server", "rail"][self as usize]
    }

    /// Past it neighbours share a row. For names it holds 128 servers, and their storage.
    fn most_rows(self) -> usize {
        if self == Self::Address { 64 } else { 160 }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub(super) enum Unit {
    /// Names order by their length first, which puts gpu-9 before gpu-10.
    #[serde(serialize_with = "name_alone")]
    Named(usize, String),
    Address(Endpoint),
}

fn name_alone<S: serde::Serializer>(_: &usize, name: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(name)
}

pub(crate) struct Layout {
    pub by: By,
    /// In order, each with its addresses.
    units: Vec<(Unit, Vec<Endpoint>)>,
}

impl Layout {
    /// Those that differ for the point's hosts. The first is the one to show unless the user chooses.
    pub fn offered(point: &PointStats, names: &Names) -> Vec<Self> {
        let mut all = Vec::from([By::Address, By::Server, By::Rail].map(|by| Self::new(by, point, names)));
        let addresses = all[0].units.len();
        let has_rails = point.addresses().any(|host| names.get(host).is_some_and(|name| name.rail.is_some()));
        all.retain(|layout| match layout.by {
            By::Address => true,
            By::Server => layout.units.len() < addresses,
            By::Rail => has_rails,
        });
        all.sort_by_key(|layout| !(layout.by == By::Server && addresses > By::Address.most_rows()));
        all
    }

    fn new(by: By, point: &PointStats, names: &Names) -> Self {
        let mut units = BTreeMap::<_, Vec<_>>::new();
        for host in point.addresses() {
            let name = names.get(host).unwrap_or_default();
            let shared = match by {
                By::Address => None,
                By::Server => name.host,
                By::Rail => name.rail.or(Some("no rail")),
            };
            let unit = shared.map_or(Unit::Address(host), |name| Unit::Named(name.len(), name.to_owned()));
            units.entry(unit).or_default().push(host);
        }
        Self { by, units: units.into_iter().collect() }
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = &[(Unit, Vec<Endpoint>)]> {
        self.units.chunks(self.units.len().div_ceil(self.by.most_rows()).max(1))
    }

    pub fn heat(&self, point: &PointStats) -> rocetap_stats::Heat {
        let rows = self
            .rows()
            .enumerate()
            .flat_map(|(row, units)| units.iter().flat_map(|(_, hosts)| hosts).map(move |&host| (host, row)));
        point.heat(rows.collect())
    }
}

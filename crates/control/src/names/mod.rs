//! The operator's names for addresses: the server and its NIC, where that is cabled, and the job that it runs.

mod file;
mod filter;
mod follower;
mod group;
mod infiniband;
mod label;
mod name;
mod spans;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
use rocetap_wire::Endpoint;
use rocetap_wire::infiniband::Subnet;

pub use self::filter::HostFilter;
pub use self::follower::NamesFollower;
pub use self::group::Group;
pub use self::name::{Column, Name};
pub use self::spans::AddressRanges;
use crate::printable;

/// In the order of [`Column::ALL`].
type Fields = [Option<Box<str>>; Column::ALL.len()];

/// The default names nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    by_prefix: HashMap<IpNet, Fields>,
    prefix_lens: BTreeSet<u8>,
    servers: HashMap<Box<str>, label::Server>,
    subnet: Option<Arc<Subnet>>,
}

impl Names {
    fn new(by_prefix: HashMap<IpNet, Fields>) -> Self {
        let prefix_lens = by_prefix.keys().map(IpNet::prefix_len).collect();
        let names = Self { prefix_lens, by_prefix, servers: HashMap::new(), subnet: None };
        Self { servers: label::servers(names.rows()), ..names }
    }

    /// Names that the program itself made up.
    pub fn made_up(cells: impl IntoIterator<Item = (Endpoint, Column, String)>) -> Self {
        let mut by_prefix: HashMap<IpNet, Fields> = HashMap::new();
        for (address, column, name) in cells {
            by_prefix.entry(address.ip().into()).or_default()[column as usize] =
                Some(printable(&name).into());
        }
        Self::new(by_prefix)
    }

    /// Each part comes from the longest prefix that gives it, so a subnet can name the rack of its hosts.
    pub fn get(&self, host: Endpoint) -> Option<Name<'_>> {
        Some(self.of_prefix(host.ip().into())).filter(|name| *name != Name::default())
    }

    fn of_prefix(&self, prefix: IpNet) -> Name<'_> {
        let mut found = [None; Column::ALL.len()];
        let lens = self.prefix_lens.range(..=prefix.prefix_len()).rev();
        let around = lens.filter_map(|&len| IpNet::new(prefix.addr(), len).ok());
        for fields in around.filter_map(|prefix| self.by_prefix.get(&prefix.trunc())) {
            for (part, field) in found.iter_mut().zip(fields) {
                *part = part.or(field.as_deref());
            }
        }
        Name::from_parts(found)
    }

    /// Each address or prefix in the file, in no order, with what it inherits from shorter prefixes.
    pub fn rows(&self) -> impl Iterator<Item = (IpNet, Name<'_>)> {
        self.by_prefix.keys().map(|&prefix| (prefix, self.of_prefix(prefix)))
    }

    pub fn is_empty(&self) -> bool {
        self.by_prefix.is_empty()
    }
}

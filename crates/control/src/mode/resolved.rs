//! The mode as workers need it: with addresses in the place of names.

use std::sync::Arc;

use rocetap_wire::Qpn;

use super::{Mode, ModeSetting, WatchEntry};
use crate::{AddressRanges, Names};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResolvedMode {
    pub mode: Mode,
    /// The entries in force: none in routine mode.
    pub watched: Vec<ResolvedEntry>,
    pub ignores_other_traffic: bool,
}

/// A name that the names file lacks has no addresses, so its entry matches nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResolvedEntry {
    /// Either end.
    pub host: Option<AddressRanges>,
    /// The other end.
    pub peer: Option<AddressRanges>,
    pub qpn: Option<Qpn>,
    pub dscp: Option<u8>,
    pub vni: Option<u32>,
}

impl ModeSetting {
    pub fn resolve(&self, names: &Arc<Names>) -> ResolvedMode {
        let spans = std::cell::LazyCell::new(|| names.spans());
        let resolve = |entry: &WatchEntry| {
            let [host, peer] =
                entry.ends(names).map(|end| Some(end?.map(|filter| spans.of(&filter)).unwrap_or_default()));
            ResolvedEntry { host, peer, qpn: entry.qpn(), dscp: entry.dscp(), vni: entry.vni() }
        };
        ResolvedMode {
            mode: self.mode,
            watched: self.watched().iter().map(resolve).collect(),
            ignores_other_traffic: self.ignores_other_traffic(),
        }
    }
}

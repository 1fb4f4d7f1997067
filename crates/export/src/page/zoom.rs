//! The sums from which a report file's script works out its tables for a part of the capture.

use std::collections::{BTreeMap, HashSet};

use rocetap_stats::{Breakdown, Cells, Heat, PairRow, QpRow, RowKey};
use rocetap_track::{Endpoint, HostPair, IoKey, Qpn};
use serde::Serialize;

/// Per point. Slots double until they are so few, which keeps a file small enough to attach.
const MOST_CELLS: usize = 1 << 16;

type Ends = (Endpoint, Endpoint, Option<u32>, Option<u16>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    Pair(Ends),
    /// With whether it lacks what came before its first fault.
    Qp(Ends, u32, bool),
    /// With whether it is what the host received.
    Host(Endpoint, bool),
    HostIo(Endpoint, bool),
    /// With what the map is by.
    Heat(&'static str, usize, usize),
    Size(u8),
    /// With the protocol and the op.
    Io(Ends, u32, &'static str, &'static str),
    Path(Ends, &'static str, &'static str),
}

#[derive(Serialize)]
pub(super) struct Zoom {
    start_ns: u64,
    slot_ns: u64,
    columns: Vec<&'static str>,
    /// Each row's cells: the slot, and then the number and the value of each column that is not 0.
    rows: Vec<(Row, Vec<Vec<u64>>)>,
}

impl Zoom {
    /// Of the pairs and QPs, it has those that are listed.
    pub fn new(
        breakdown: &Breakdown,
        heats: &[(&'static str, Heat)],
        pairs: &[PairRow],
        qps: &[QpRow],
    ) -> Option<Self> {
        let pairs = HashSet::<_>::from_iter(pairs.iter().map(|pair| pair.hosts));
        let qps = HashSet::<_>::from_iter(qps.iter().map(|qp| (qp.hosts, Qpn::new(qp.qpn))));
        let ends = |hosts: HostPair| (hosts.src, hosts.dst, hosts.vni.get(), hosts.vni.vlan());
        let rows_of = |key| match key {
            RowKey::Pair(hosts) => [
                pairs.contains(&hosts).then(|| Row::Pair(ends(hosts))),
                Some(Row::Host(hosts.src, false)),
                Some(Row::Host(hosts.dst, true)),
            ],
            RowKey::Io(IoKey { hosts, protocol, namespace, op }) => {
                let hosts_own = [Row::HostIo(hosts.src, false), Row::HostIo(hosts.dst, true)];
                [
                    Some(Row::Io(ends(hosts), namespace, protocol.name(), op.name())),
                    Some(hosts_own[0]),
                    Some(hosts_own[1]),
                ]
            }
            RowKey::Qp(hosts, qpn) => [
                qps.contains(&(hosts, qpn))
                    .then(|| Row::Qp(ends(hosts), qpn.get(), breakdown.is_partial(hosts, qpn))),
                None,
                None,
            ],
            RowKey::Size(power) => [Some(Row::Size(power)), None, None],
            RowKey::Path(hosts, protocol, op) => {
                [Some(Row::Path(ends(hosts), protocol.name(), op.name())), None, None]
            }
        };
        let all = breakdown.cells()?.flat_map(|(key, slot, &cells)| {
            let in_map = move |(by, heat): &(&'static str, Heat)| match key {
                RowKey::Pair(hosts) => {
                    Some(Row::Heat(by, heat.group_of(hosts.src)?, heat.group_of(hosts.dst)?))
                }
                _ => None,
            };
            rows_of(key)
                .into_iter()
                .chain(heats.iter().map(in_map))
                .flatten()
                .map(move |row| ((row, slot), cells))
        });
        let (mut cells, mut shift) = (Breakdown::coarsened(all, 0), breakdown.shift());
        let slots = |all: &mut dyn Iterator<Item = &(Row, u64)>| {
            all.fold((u64::MAX, 0), |(first, last), key| (first.min(key.1), last.max(key.1)))
        };
        while let (first, last) = slots(&mut cells.keys())
            && cells.len() > MOST_CELLS
            && last - first > 3
        {
            (cells, shift) = (Breakdown::coarsened(cells, 1), shift + 1);
        }
        let (first, mut rows) = (cells.keys().map(|key| key.1).min()?, BTreeMap::<_, Vec<_>>::new());
        for ((row, slot), cells) in BTreeMap::from_iter(cells) {
            let used = (0..).zip(cells.values()).filter(|(_, (_, value))| *value > 0);
            rows.entry(row).or_default().push(
                [slot - first]
                    .into_iter()
                    .chain(used.flat_map(|(column, (_, value))| [column, value]))
                    .collect(),
            );
        }
        let columns = Cells::default().values().map(|(name, _)| name).collect();
        Some(Self {
            start_ns: first << shift,
            slot_ns: 1 << shift,
            columns,
            rows: rows.into_iter().collect(),
        })
    }
}

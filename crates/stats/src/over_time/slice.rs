//! All of a point's statistics for a stretch of time. Slices add up, and can be stored.
//!
//! The stored form is part of history format 1: each section is a list of rows in postcard, which goes by position.
//! A section holds the rows that matter most, up to a size, and says whether it left any out.

use std::collections::BTreeMap;

use rocetap_track::{Endpoint, HostPair, Vni};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Step;
use crate::distribution::sketch::Scratch;
use crate::handoff::{IoSeriesKey, Rows};
use crate::tables::{Sums, pair_step, series_step};
use crate::{Markings, Point, PointStats};

/// What a section may take. Each holds 1,024 NICs, and those of pairs a ring of them.
const HOST_BYTES: usize = 512 << 10;
const PAIR_BYTES: usize = 192 << 10;
const IO_BYTES: usize = 128 << 10;
const QP_BYTES: usize = 24 << 10;

pub(crate) type StoredPair = (Endpoint, Endpoint, u32);

/// Counts the slices that left rows out, in a table; and in a row, those of them that kept it. A row whose count
/// is lower than its table's may lack some of its traffic.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Kept(u16);

impl Kept {
    pub fn once_if(is_so: bool) -> Self {
        Self(is_so.into())
    }

    pub fn add(&mut self, other: Self) {
        self.0 = self.0.saturating_add(other.0);
    }
}

/// A row is encoded apart from its key, so that a search passes over the others quickly.
#[derive(Serialize, Deserialize)]
pub(crate) struct Section<K, B> {
    pub is_cut: bool,
    rows: Vec<(K, B)>,
}

impl<K: Serialize> Section<K, Vec<u8>> {
    /// Takes rows for as long as they fit, of `total`.
    pub fn write<R: Serialize>(
        rows: impl Iterator<Item = (K, R)>,
        total: usize,
        was_cut: bool,
        mut room: usize,
    ) -> Vec<u8> {
        const KEY_BYTES: usize = 12;
        let rows = rows.map(|(key, row)| (key, encode(&row))).take_while(|(_, row)| {
            room = room.saturating_sub(KEY_BYTES + row.len());
            room > 0
        });
        let rows = Vec::from_iter(rows);
        encode(&Self { is_cut: was_cut || rows.len() < total, rows })
    }
}

impl<'a, K: Deserialize<'a>> Section<K, &'a [u8]> {
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    /// A row that cannot be read is `None`.
    pub fn rows<R: DeserializeOwned>(
        &self,
        is_wanted: impl Fn(&K) -> bool,
    ) -> impl Iterator<Item = Option<(&K, R)>> {
        let wanted = self.rows.iter().filter(move |(key, _)| is_wanted(key));
        wanted.map(|(key, row)| Some((key, postcard::from_bytes(row).ok()?)))
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data, written to memory")
}

/// What it sent and received, and its markings.
type HostRow = ([Step; 2], (u64, [u8; 3]));

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredSlice {
    pub step: Vec<u8>,
    pub hosts: Vec<u8>,
    pub ios: Vec<u8>,
    pub pairs: Vec<u8>,
    pub qps: Vec<u8>,
    pub totals: Vec<u8>,
}

impl StoredSlice {
    pub fn bytes(&self) -> usize {
        [&self.step, &self.hosts, &self.ios, &self.pairs, &self.qps, &self.totals]
            .iter()
            .map(|part| part.len())
            .sum()
    }

    /// It reads `step` alone.
    pub fn step_of_point(&self) -> Step {
        postcard::from_bytes(&self.step).unwrap_or_else(|_| Step::unknown())
    }

    /// What some hosts sent and received. It reads `hosts` alone.
    pub fn steps_of_hosts(&self, is_wanted: impl Fn(&Endpoint) -> bool) -> [Step; 2] {
        let sum = |section: Section<Endpoint, &[u8]>| {
            let mut sums: [Step; 2] = Default::default();
            for row in section.rows::<HostRow>(is_wanted) {
                sums.iter_mut().zip(row?.1.0).for_each(|(sum, step)| sum.add(&step));
            }
            (!section.is_cut || sums.iter().any(|sum| !sum.is_empty())).then_some(sums)
        };
        Section::read(&self.hosts).and_then(sum).unwrap_or_else(|| [Step::unknown(), Step::unknown()])
    }

    /// From one host to another and back, in any network. It reads `pairs` and `ios` alone.
    pub fn steps_between(&self, src: Endpoint, dst: Endpoint) -> [Step; 2] {
        [(src, dst), (dst, src)].map(|ends| {
            let traffic = pair_step(&self.pairs, ends)
                .unwrap_or_else(|| Step { lacks_traffic: true, ..Step::default() });
            let mut step =
                series_step(&self.ios, ends).unwrap_or_else(|| Step { lacks_ios: true, ..Step::default() });
            step.add(&traffic);
            step
        })
    }

    pub(crate) fn key_of(hosts: &HostPair) -> StoredPair {
        (hosts.src, hosts.dst, hosts.vni.bits())
    }

    pub(crate) fn hosts_of(&(src, dst, vni): &StoredPair) -> HostPair {
        HostPair { src, dst, vni: Vni::from_bits(vni) }
    }
}

#[derive(Clone)]
pub struct Slice {
    tables: PointStats,
    sums: Sums,
    /// These two stay whole when rows are left out.
    step: Step,
    hosts: BTreeMap<Endpoint, ([Step; 2], Markings)>,
}

impl Slice {
    pub fn new(point: &Point) -> Self {
        Self {
            tables: PointStats::for_slice(point),
            sums: Sums::default(),
            step: Step::default(),
            hosts: BTreeMap::new(),
        }
    }

    pub(super) fn take_rows(&mut self, rows: &Rows, scratch: &mut Scratch) {
        self.tables.merge(rows, scratch);
    }

    pub(super) fn take_sums(&mut self, sums: &Sums) {
        self.sums.add(sums);
    }

    /// No more hand-overs will come.
    pub(super) fn close(&mut self, outstanding: impl Fn(&IoSeriesKey) -> i64) {
        self.tables.ios.set_outstanding(outstanding);
        self.step = self.sums.step();
        self.hosts = self.tables.host_steps(|ios| self.step.add(ios));
    }

    pub fn is_empty(&self) -> bool {
        self.sums.tally.frames.frames == 0
            && self.hosts.is_empty()
            && self.step.is_empty()
            && self.sums.hops.is_empty()
    }

    pub fn addresses(&self) -> impl Iterator<Item = Endpoint> {
        self.hosts.keys().copied()
    }

    pub fn add(&mut self, later: &Self) {
        let mut scratch = Scratch::default();
        self.tables.pairs.absorb(&later.tables.pairs, &mut scratch);
        self.tables.ios.absorb(&later.tables.ios, &mut scratch);
        self.tables.qps.absorb(&later.tables.qps);
        self.sums.add(&later.sums);
        self.step.add(&later.step);
        later.hosts.iter().for_each(|(&host, (steps, markings))| self.add_host(host, steps, *markings));
    }

    fn add_host(&mut self, host: Endpoint, steps: &[Step; 2], markings: Markings) {
        let own = self.hosts.entry(host).or_default();
        own.0.iter_mut().zip(steps).for_each(|(own, step)| own.add(step));
        own.1 |= markings;
    }

    /// Adds a later one. If that is damaged, it returns `None` and may have added a part.
    pub fn add_stored(&mut self, later: &StoredSlice) -> Option<()> {
        let mut scratch = Scratch::default();
        self.sums.add(&Sums::from_stored(&later.totals)?);
        self.step.add(&postcard::from_bytes(&later.step).ok()?);
        for row in Section::read(&later.hosts)?.rows::<HostRow>(|_| true) {
            let (&host, (steps, markings)) = row?;
            self.add_host(host, &steps, Markings::from_stored(markings));
        }
        self.tables.pairs.add_stored(&later.pairs, &mut scratch)?;
        self.tables.ios.add_stored(&later.ios, &mut scratch)?;
        self.tables.qps.add_stored(&later.qps)
    }

    pub fn stored(&self) -> StoredSlice {
        let weight = |[sent, received]: &[Step; 2]| {
            let [sent, received] = [sent.activity.0, received.activity.0];
            (sent.faults() + received.faults(), sent.goodput_bytes + received.goodput_bytes)
        };
        let mut hosts = Vec::from_iter(&self.hosts);
        hosts.sort_by_cached_key(|(_, (steps, _))| std::cmp::Reverse(weight(steps)));
        let rows = hosts.iter().map(|(host, (steps, markings))| (host, (steps, markings.stored())));
        let (tables, present) = (&self.tables, self.tables.present());
        let usual = tables.pairs.usual(self.sums.events.incidents(), self.sums.tally.packets.roce_packets);
        StoredSlice {
            step: encode(&self.step),
            hosts: Section::write(rows, hosts.len(), false, HOST_BYTES),
            ios: tables.ios.stored(IO_BYTES),
            pairs: tables.pairs.stored(present, &usual, PAIR_BYTES),
            qps: tables.qps.stored(present, QP_BYTES),
            totals: self.sums.stored(),
        }
    }

    /// As readers see it. `measured_ns` is how much of its time was measured.
    pub fn into_stats(self, measured_ns: u64) -> PointStats {
        self.tables.of_period(&self.sums, self.hosts, measured_ns)
    }
}

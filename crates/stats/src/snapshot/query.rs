//! Choosing, ordering and paging pairs and QPs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use ipnet::IpNet;
use rocetap_track::{Endpoint, HostPair, Qpn};
use serde::{Deserialize, Serialize};

use crate::PairFilter;

/// What to order by, worst or largest first. Ties go to the busier, then to the lower address.
/// A QP has no packet counts: where a measure needs them, QPs are ordered by their message bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// Failed messages and fatal NAKs; then how far a pair's losses or slowness are from the usual, and a QP's NAKs
    /// and retries; then goodput.
    #[default]
    Worst,
    /// The watched first, and otherwise as `Worst`.
    Watched,
    Goodput,
    PeakGoodput,
    Messages,
    Naks,
    Fnr,
    Timeouts,
    Retransmissions,
    EcnMarks,
    Cnps,
    /// Lowest first.
    Coverage,
    /// A pair's 99th percentile, and a QP's maximum.
    Fct,
    /// Lowest first: a pair's median, and a QP's mean.
    Fet,
    /// A pair's 99th percentile, and a QP's maximum.
    AckLatency,
}

/// Selects what matches every part that is given.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub by: Measure,
    pub src: Option<IpNet>,
    pub dst: Option<IpNet>,
    pub vni: Option<u32>,
    pub among: Option<PairFilter>,
    /// Applies to QPs alone.
    pub qpn: Option<Qpn>,
    pub watched_only: bool,
    pub faulty_only: bool,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Page<T> {
    /// How many match, on all pages.
    pub total: usize,
    pub rows: Vec<T>,
}

impl<T> Page<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { total: self.total, rows: self.rows.into_iter().map(convert).collect() }
    }
}

/// The larger comes first. A float that is not negative orders as its bits do.
pub(crate) type Score = [u64; 3];

/// The score of [`Measure::Worst`] and [`Measure::Watched`].
pub(crate) fn score_of(watched: bool, failures: u64, trouble: u64, bytes: u64) -> Score {
    [u64::from(watched) << 63 | failures, trouble, bytes]
}

impl Query {
    /// The first `limit` of all.
    pub fn top(by: Measure, limit: usize) -> Self {
        Self { by, limit, ..Self::default() }
    }

    pub(crate) fn selects(&self, hosts: &HostPair, watched: bool, faulty: impl FnOnce() -> bool) -> bool {
        let within = |net: Option<IpNet>, addr: Endpoint| net.is_none_or(|net| net.contains(&addr.ip()));
        within(self.src, hosts.src)
            && within(self.dst, hosts.dst)
            && self.vni.is_none_or(|vni| hosts.vni.get() == Some(vni))
            && self.among.as_ref().is_none_or(|among| among.picks(hosts))
            && (watched || !self.watched_only)
            && (!self.faulty_only || faulty())
    }
}

/// Finds a query's page in one pass, holding no more than the rows up to its end.
pub(crate) struct Ranking<K> {
    best: BinaryHeap<(Reverse<Score>, K)>,
    offset: usize,
    end: usize,
    total: usize,
}

impl<K: Ord> Ranking<K> {
    pub fn new(query: &Query) -> Self {
        Self {
            best: BinaryHeap::new(),
            offset: query.offset,
            end: query.offset.saturating_add(query.limit),
            total: 0,
        }
    }

    #[inline]
    pub fn enter(&mut self, score: Score, key: K) {
        self.total += 1;
        let entry = (Reverse(score), key);
        if self.best.len() < self.end {
            self.best.push(entry);
        } else if let Some(mut last) = self.best.peek_mut().filter(|last| entry < **last) {
            *last = entry;
        }
    }

    pub fn page(self) -> Page<K> {
        self.scored_page().map(|(_, key)| key)
    }

    pub fn scored_page(self) -> Page<(Score, K)> {
        let mut best = self.best.into_vec();
        best.sort_unstable();
        Page {
            total: self.total,
            rows: best.into_iter().skip(self.offset).map(|(Reverse(score), key)| (score, key)).collect(),
        }
    }
}

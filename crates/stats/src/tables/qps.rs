//! The QPs that the workers list. Watched, faulty and other QPs each have a share of the table.

use rocetap_track::{HostPair, Qpn};

use super::qp::StoredQp;
use super::table::Table;
use super::traces::Traces;
use super::{Present, Qp, Reason};
use crate::handoff::QpKey;
use crate::index::PairKey;
use crate::over_time::{Section, StoredPair};
use crate::snapshot::{Ranking, Score};
use crate::{Config, Losses, Measure, Page, QpRow, Query, StoredSlice};

#[derive(Clone)]
pub(crate) struct Qps {
    table: Table<QpKey, Qp, 8>,
    pub(super) traces: Traces,
    /// By [`Reason`].
    counts: [usize; 3],
    limit: usize,
    /// Some of its slices of time left QPs out.
    is_cut: bool,
}

impl Qps {
    pub fn new(config: &Config) -> Self {
        let (table, traces) = (Table::new(config.seed), Traces::new(config.seed));
        Self { table, traces, counts: [0; 3], limit: config.limits.qps, is_cut: false }
    }

    pub fn merge(&mut self, rows: &[(QpKey, Qp)], present: Present, losses: &mut Losses) {
        rows.iter().for_each(|(key, _)| self.table.prefetch(key));
        for (key, delta) in rows {
            // Several workers can fill a share together. A QP that has become of note since may take another.
            let reasons = [delta.reason, delta.strongest_reason(present)];
            let list = || {
                let reason = reasons.into_iter().find(|&reason| self.counts[reason as usize] < self.limit)?;
                self.counts[reason as usize] += 1;
                Some(delta.blank(reason))
            };
            match self.table.row(key, list) {
                Some(qp) => qp.add(delta),
                None if reasons == [Reason::Healthy; 2] => {}
                None => losses.unlisted_qp_events += delta.event_count(),
            }
        }
    }

    /// Removes the QPs that are over and stale traces, so that their shares are free.
    pub fn expire(&mut self, present: Present) {
        for (_, qp) in self.table.sweep(|_, qp| qp.is_over(present)) {
            self.counts[qp.reason as usize] -= 1;
        }
        // A trace can arrive before its QP's row.
        self.traces.expire(|key, last_ns| {
            !present.is_fresh(last_ns) && self.table.get(key).is_none_or(|qp| !qp.is_of_note(present))
        });
    }

    /// Adds the QPs of a later slice of time.
    pub fn absorb(&mut self, later: &Self) {
        self.is_cut |= later.is_cut;
        later.table.iter().for_each(|(key, qp)| self.absorb_qp(key, qp));
    }

    fn absorb_qp(&mut self, key: &QpKey, later: &Qp) {
        self.table.row(key, || Some(later.blank(later.reason))).into_iter().for_each(|qp| qp.add(later));
    }

    pub fn add_stored(&mut self, stored: &[u8]) -> Option<()> {
        let section = Section::<(StoredPair, u32), _>::read(stored)?;
        self.is_cut |= section.is_cut;
        section.rows::<StoredQp>(|_| true).try_for_each(|row| {
            let ((hosts, qpn), row) = row?;
            self.absorb_qp(&(PairKey(StoredSlice::hosts_of(hosts)), Qpn::new(*qpn)), &row.into());
            Some(())
        })
    }

    /// The watched, the faulty and the busiest, within so many bytes.
    pub fn stored(&self, present: Present, bytes: usize) -> Vec<u8> {
        const LEAST_ROW_BYTES: usize = 32;
        let Page { total, rows } = self.rank(&Query::top(Measure::Watched, bytes / LEAST_ROW_BYTES), present);
        let rows = rows.into_iter().filter_map(|(_, (hosts, qpn))| {
            Some((
                (StoredSlice::key_of(&hosts), qpn.get()),
                StoredQp::from(self.table.get(&(PairKey(hosts), qpn))?),
            ))
        });
        Section::write(rows, total, self.is_cut, bytes)
    }

    pub fn rank(&self, query: &Query, present: Present) -> Page<(Score, (HostPair, Qpn))> {
        let mut ranking = Ranking::new(query);
        for &((PairKey(hosts), qpn), ref qp) in self.table.iter() {
            if query.qpn.is_none_or(|wanted| wanted == qpn)
                && query.selects(&hosts, present.is_watched(qp.watched), || qp.is_faulty(present))
            {
                ranking.enter(qp.score(query.by, present), (hosts, qpn));
            }
        }
        ranking.scored_page()
    }

    pub fn row(&self, (hosts, qpn): (HostPair, Qpn), present: Present) -> Option<QpRow> {
        let key = (PairKey(hosts), qpn);
        let row = self.table.get(&key)?.row(hosts, qpn, self.traces.has(&key), present);
        Some(QpRow { fnr: row.fnr.filter(|_| !self.is_cut), ..row })
    }
}

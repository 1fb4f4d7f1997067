//! The QPs that the workers list. Watched, faulty and other QPs each have a share of the table.

use super::table::Table;
use super::traces::Traces;
use super::{Present, Qp, Reason};
use crate::handoff::QpKey;
use crate::index::PairKey;
use crate::snapshot::Ranking;
use crate::{Config, Losses, Page, QpRow, Query};

#[derive(Clone)]
pub(super) struct Qps {
    table: Table<QpKey, Qp, 8>,
    pub traces: Traces,
    /// By [`Reason`].
    counts: [usize; 3],
    limit: usize,
}

impl Qps {
    pub fn new(config: &Config) -> Self {
        let (table, traces) = (Table::new(config.seed), Traces::new(config.seed));
        Self { table, traces, counts: [0; 3], limit: config.limits.qps }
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

    pub fn page(&self, query: &Query, present: Present) -> Page<QpRow> {
        let mut ranking = Ranking::new(query);
        for &((PairKey(hosts), qpn), ref qp) in self.table.iter() {
            if query.qpn.is_none_or(|wanted| wanted == qpn)
                && query.selects(&hosts, present.is_watched(qp.watched), || qp.is_faulty(present))
            {
                ranking.enter(qp.score(query.by, present), (hosts, qpn));
            }
        }
        let Page { total, rows } = ranking.page();
        let row = |(hosts, qpn)| {
            let key = (PairKey(hosts), qpn);
            Some(self.table.get(&key)?.row(hosts, qpn, self.traces.has(&key), present))
        };
        Page { total, rows: rows.into_iter().filter_map(row).collect() }
    }
}

//! Which read responses have been addressed to one QP.
//!
//! This needs no flow to be answered, so goodput and retransmissions do not depend on pairing.

use rocetap_wire::Psn;

use super::NEAR;
use crate::PacketKind;
use crate::table::{Id, List, MAX_JUMP, Pool};

/// Adaptive routing opens many at once. The lower limit holds while the pool is half full.
const MAX_GAPS: [u32; 2] = [1024, 64];

/// Response PSNs that were skipped: lost, or never used because they belong to other verbs.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    start: Psn,
    end: Psn,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Responses {
    gaps: List,
    /// One past the highest response PSN, plus one so that 0 can mean none.
    horizon: u32,
}

impl Responses {
    fn horizon(&self) -> Option<Psn> {
        self.horizon.checked_sub(1).map(Psn::new)
    }

    pub fn any_seen(&self) -> bool {
        self.horizon != 0
    }

    /// Records the response that follows the highest with no gap before it, or a later one before which all is
    /// `settled`.
    #[inline(always)]
    pub fn see_in_order(&mut self, pool: &mut Pool<Gap>, psn: Psn, settled: bool) -> bool {
        if settled && self.is_ahead(psn) {
            self.forget(pool);
        } else if settled || self.horizon != psn.get() + 1 || self.gaps.head.is_some() {
            return false;
        }
        self.horizon = psn.plus(1).get() + 1;
        true
    }

    #[inline]
    pub fn is_ahead(&self, psn: Psn) -> bool {
        self.horizon().is_none_or(|horizon| psn.since(horizon) >= 0)
    }

    /// Records a response. `forgotten` counts the gaps that had to be dropped.
    pub fn see(&mut self, pool: &mut Pool<Gap>, psn: Psn, forgotten: &mut u64) -> PacketKind {
        let horizon = match self.horizon() {
            Some(horizon) if psn.since(horizon).unsigned_abs() <= MAX_JUMP => horizon,
            _ => {
                self.forget(pool);
                Psn::new(psn.get().wrapping_sub(MAX_JUMP))
            }
        };
        let mut kept = true;
        let kind = if psn.since(horizon) >= 0 {
            self.horizon = psn.plus(1).get() + 1;
            if psn != horizon {
                kept = pool.push(&mut self.gaps, Gap { start: horizon, end: psn }).is_some();
            }
            PacketKind::Data
        } else {
            let kind = self.fill(pool, psn, &mut kept);
            // The responses go on far below the highest, so that one was damaged.
            if kind == PacketKind::Late
                && horizon.since(psn) > NEAR.cast_signed()
                && self.last_gap_follows(pool, psn)
            {
                self.withdraw(pool, horizon);
            }
            kind
        };
        if self.gaps.len > MAX_GAPS[usize::from(pool.len() > pool.capacity() / 2)] {
            kept = pool.pop(&mut self.gaps).is_none();
        }
        *forgotten += u64::from(!kept);
        kind
    }

    fn last_gap_follows(&self, pool: &Pool<Gap>, psn: Psn) -> bool {
        self.gaps.tail.is_some_and(|last| pool[last].start == psn.plus(1))
    }

    /// Forgets the highest response, if it ends at `horizon` and stands alone behind a gap.
    pub fn withdraw(&mut self, pool: &mut Pool<Gap>, horizon: Psn) {
        let is_alone = |&last: &Id| self.horizon() == Some(horizon) && pool[last].end.plus(1) == horizon;
        if let Some(last) = self.gaps.tail.filter(is_alone) {
            self.horizon = pool[last].start.get() + 1;
            pool.remove(&mut self.gaps, last);
        }
    }

    fn fill(&mut self, pool: &mut Pool<Gap>, psn: Psn, kept: &mut bool) -> PacketKind {
        let mut newest_first = std::iter::successors(self.gaps.tail, |&id| pool.previous(id));
        let Some(id) =
            newest_first.find(|&id| psn.since(pool[id].start) >= 0).filter(|&id| psn.since(pool[id].end) < 0)
        else {
            return PacketKind::Retransmission;
        };
        let Gap { start, end } = pool[id];
        match (psn == start, psn.plus(1) == end) {
            (true, true) => pool.remove(&mut self.gaps, id),
            (true, false) => pool[id].start = psn.plus(1),
            (false, at_end) => {
                pool[id].end = psn;
                let rest = Gap { start: psn.plus(1), end };
                *kept = at_end || pool.insert_after(&mut self.gaps, Some(id), rest).is_some();
            }
        }
        PacketKind::Late
    }

    /// How many of the `len` PSNs from `start` have come as responses.
    pub fn seen_among(&self, pool: &Pool<Gap>, start: Psn, len: u32) -> u32 {
        let offset = |psn: Psn| psn.since(start).max(0).cast_unsigned().min(len);
        match self.horizon() {
            Some(horizon) if (1..=MAX_JUMP.cast_signed()).contains(&horizon.since(start)) => {
                let skipped: u32 =
                    pool.iter(&self.gaps).map(|gap| offset(gap.end).saturating_sub(offset(gap.start))).sum();
                offset(horizon).saturating_sub(skipped)
            }
            _ => 0,
        }
    }

    /// Drops the gaps that nobody will ask about, since the flow has settled everything before `psn`.
    #[inline]
    pub fn prune(&mut self, pool: &mut Pool<Gap>, psn: Psn) {
        while self.gaps.head.is_some_and(|head| psn.since(pool[head].end) >= 0) {
            pool.pop(&mut self.gaps);
        }
    }

    #[inline]
    pub fn forget(&mut self, pool: &mut Pool<Gap>) {
        while pool.pop(&mut self.gaps).is_some() {}
        self.horizon = 0;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::Memory;

    proptest! {
        #[test]
        fn agrees_with_a_set_across_the_wrap(offsets in prop::collection::vec(0..100u32, 0..150)) {
            let base = Psn::new(0xff_ffd0);
            let mut pool = Pool::new(64, Memory::Growing).unwrap();
            let (mut responses, mut seen, mut forgotten) = (Responses::default(), BTreeSet::new(), 0);
            for offset in offsets {
                let expected = match seen.last() {
                    _ if seen.contains(&offset) => PacketKind::Retransmission,
                    Some(&highest) if offset < highest => PacketKind::Late,
                    _ => PacketKind::Data,
                };
                seen.insert(offset);
                prop_assert_eq!(responses.see(&mut pool, base.plus(offset), &mut forgotten), expected);
                prop_assert_eq!(responses.seen_among(&pool, base.plus(20), 50) as usize, seen.range(20..70).count());
            }
            prop_assert_eq!(forgotten, 0);
        }
    }
}

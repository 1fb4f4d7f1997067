//! A flow's segments, in PSN order. A PSN between two of them has not been seen.

use super::{Segment, SegmentFlags, Seq};
use crate::table::{Id, List, Pool};

/// Requests and replies each move through the queue in order, so each resumes where it left off.
#[derive(Clone, Copy)]
pub enum Cursor {
    Requests,
    Replies,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    pub list: List,
    cursors: [Option<Id>; 2],
}

impl Queue {
    /// The last segment that starts at or before `seq`.
    #[inline]
    pub fn seek(&mut self, pool: &Pool<Segment>, cursor: Cursor, seq: Seq) -> Option<Id> {
        let (head, tail) = (self.list.head?, self.list.tail?);
        if seq < pool[head].start {
            return None;
        }
        if seq >= pool[tail].start {
            return Some(tail);
        }
        let mut at = self.cursors[cursor as usize].unwrap_or(head);
        while pool[at].start > seq {
            at = pool.previous(at)?;
        }
        while let Some(next) = pool.next(at).filter(|&next| pool[next].start <= seq) {
            at = next;
        }
        self.cursors[cursor as usize] = Some(at);
        Some(at)
    }

    /// The segment that holds `seq`.
    pub fn find(&mut self, pool: &Pool<Segment>, cursor: Cursor, seq: Seq) -> Option<Id> {
        self.seek(pool, cursor, seq).filter(|&at| seq < pool[at].end)
    }

    #[inline]
    pub fn remove(&mut self, pool: &mut Pool<Segment>, id: Id) {
        for cursor in self.cursors.iter_mut().filter(|cursor| **cursor == Some(id)) {
            *cursor = pool.previous(id).or(pool.next(id));
        }
        pool.remove(&mut self.list, id);
    }

    /// Puts `new` after `previous`, joined to the neighbours that it continues, and returns where it went.
    #[inline]
    pub fn insert(&mut self, pool: &mut Pool<Segment>, previous: Option<Id>, new: Segment) -> Option<Id> {
        let joins =
            |left: &Segment, right: &Segment| left.end == right.start && left.may_continue_in(right, 0);
        let id = match previous {
            Some(previous) if joins(&pool[previous], &new) => {
                pool[previous].absorb(&new);
                previous
            }
            _ => pool.insert_after(&mut self.list, previous, new)?,
        };
        if let Some(next) = pool.next(id).filter(|&next| joins(&pool[id], &pool[next])) {
            self.fold_into(pool, id, next);
        }
        Some(id)
    }

    /// Makes one segment of two neighbours.
    pub fn fold_into(&mut self, pool: &mut Pool<Segment>, id: Id, next: Id) {
        let later = pool[next];
        pool[id].absorb(&later);
        self.remove(pool, next);
    }

    /// Flags a reported segment, and returns the one that now stands for it and its done neighbours.
    pub fn set_done(&mut self, pool: &mut Pool<Segment>, mut id: Id) -> Id {
        pool[id].flags |= SegmentFlags::DONE;
        let adjoins = |pool: &Pool<Segment>, left: Id, right: Id| {
            pool[left].is(SegmentFlags::DONE)
                && pool[right].is(SegmentFlags::DONE)
                && pool[left].end == pool[right].start
        };
        if let Some(previous) = pool.previous(id).filter(|&previous| adjoins(pool, previous, id)) {
            self.fold_into(pool, previous, id);
            id = previous;
        }
        if let Some(next) = pool.next(id).filter(|&next| adjoins(pool, id, next)) {
            self.fold_into(pool, id, next);
        }
        id
    }
}

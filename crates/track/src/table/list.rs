//! Doubly linked lists whose nodes come from one shared pool.

use std::io;
use std::ops::{Index, IndexMut};

use super::{Id, Slab};
use crate::Memory;

#[derive(Clone, Copy, Debug, Default)]
pub struct List {
    pub head: Option<Id>,
    pub tail: Option<Id>,
    pub len: u32,
}

struct Node<T> {
    item: T,
    previous: Option<Id>,
    next: Option<Id>,
}

pub struct Pool<T>(Slab<Node<T>>);

impl<T> Pool<T> {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Slab::new(capacity, memory).map(Self)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn capacity(&self) -> usize {
        self.0.capacity()
    }

    #[inline]
    pub fn next(&self, id: Id) -> Option<Id> {
        self.0[id].next
    }

    #[inline]
    pub fn previous(&self, id: Id) -> Option<Id> {
        self.0[id].previous
    }

    #[inline(always)]
    pub fn prefetch(&self, id: Option<Id>) {
        id.inspect(|&id| self.0.prefetch_whole(id));
    }

    pub fn iter(&self, list: &List) -> impl Iterator<Item = &T> {
        std::iter::successors(list.head, |&id| self.next(id)).map(|id| &self[id])
    }

    /// Inserts at the head if `previous` is `None`. Fails if the pool is full.
    #[inline(always)]
    pub fn insert_after(&mut self, list: &mut List, previous: Option<Id>, item: T) -> Option<Id> {
        let next = previous.map_or(list.head, |id| self.next(id));
        let id = self.0.insert(Node { item, previous, next })?;
        self.join(list, previous, Some(id));
        self.join(list, Some(id), next);
        list.len += 1;
        Some(id)
    }

    #[inline(always)]
    pub fn push(&mut self, list: &mut List, item: T) -> Option<Id> {
        let id = self.0.insert(Node { item, previous: list.tail, next: None })?;
        match list.tail.replace(id) {
            Some(previous) => self.0[previous].next = Some(id),
            None => list.head = Some(id),
        }
        list.len += 1;
        Some(id)
    }

    #[inline(always)]
    pub fn remove(&mut self, list: &mut List, id: Id) {
        self.join(list, self.previous(id), self.next(id));
        self.0.release(id);
        list.len -= 1;
    }

    #[inline]
    pub fn pop(&mut self, list: &mut List) -> Option<T>
    where
        T: Copy,
    {
        let head = list.head?;
        self.remove(list, head);
        Some(self[head])
    }

    #[inline]
    fn join(&mut self, list: &mut List, left: Option<Id>, right: Option<Id>) {
        match left {
            Some(left) => self.0[left].next = right,
            None => list.head = right,
        }
        match right {
            Some(right) => self.0[right].previous = left,
            None => list.tail = left,
        }
    }
}

impl<T> Index<Id> for Pool<T> {
    type Output = T;

    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.0[id].item
    }
}

impl<T> IndexMut<Id> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.0[id].item
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn behaves_like_a_bounded_vector(steps in prop::collection::vec((any::<bool>(), 0..20usize), 0..200)) {
            let mut pool = Pool::new(8, Memory::Growing).unwrap();
            let mut list = List::default();
            let mut model: Vec<(Id, usize)> = Vec::new();
            for (step, (insert, at)) in steps.into_iter().enumerate() {
                if insert {
                    let at = at % (model.len() + 1);
                    let id = pool.insert_after(&mut list, at.checked_sub(1).map(|at| model[at].0), step);
                    prop_assert_eq!(id.is_some(), model.len() < 8);
                    model.splice(at..at, id.map(|id| (id, step)));
                } else if !model.is_empty() {
                    pool.remove(&mut list, model.remove(at % model.len()).0);
                }
                prop_assert!(pool.iter(&list).eq(model.iter().map(|(_, item)| item)));
                prop_assert_eq!((list.len as usize, list.tail), (model.len(), model.last().map(|last| last.0)));
            }
        }
    }
}

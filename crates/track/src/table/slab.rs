//! Items that keep their place, so that they can name each other with 32 bits.

use std::io;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

use super::memory::{Region, prefetch};
use crate::Memory;

/// A place in a [`Slab`]. `Option<Id>` is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(NonZeroU32);

impl Id {
    #[inline]
    pub fn bits(self) -> u32 {
        self.0.get()
    }

    #[inline(always)]
    pub fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }

    #[inline]
    pub fn at(position: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(position as u32))
    }

    #[inline]
    pub fn position(self) -> usize {
        self.0.get() as usize - 1
    }
}

#[inline(always)]
fn position_or_beyond(id: Option<Id>) -> usize {
    (id.map_or(0, Id::bits) as usize).wrapping_sub(1)
}

/// A released item stays readable until its place is reused, so a stale `Id` is wrong but never unsafe.
pub struct Slab<T> {
    items: Region<T>,
    released: Region<Id>,
}

impl<T> Slab<T> {
    pub fn new(capacity: usize, memory: Memory) -> io::Result<Self> {
        Ok(Self { items: Region::new(capacity, memory)?, released: Region::new(capacity, memory)? })
    }

    #[inline(always)]
    pub fn insert(&mut self, item: T) -> Option<Id> {
        if let Some(id) = self.released.pop() {
            self[id] = item;
            return Some(id);
        }
        self.items.push(item).map(|()| Id::at(self.items.len() - 1))
    }

    #[inline]
    pub fn release(&mut self, id: Id) {
        self.released.push(id);
    }

    pub fn len(&self) -> usize {
        self.items.len() - self.released.len()
    }

    pub fn capacity(&self) -> usize {
        self.items.capacity()
    }

    /// How many places have ever been used.
    pub fn extent(&self) -> usize {
        self.items.len()
    }

    /// One test serves for `None` and for the bounds.
    #[inline(always)]
    pub fn get(&self, id: Option<Id>) -> Option<&T> {
        self.items.get(position_or_beyond(id))
    }

    #[inline(always)]
    pub fn get_mut(&mut self, id: Option<Id>) -> Option<&mut T> {
        self.items.get_mut(position_or_beyond(id))
    }

    /// Loads nothing of use for `None`, which costs less than a branch.
    #[inline(always)]
    pub fn prefetch_if_some(&self, id: Option<Id>) {
        prefetch(self.items.as_ptr().wrapping_add(position_or_beyond(id)));
    }

    /// By position, released items included.
    #[inline(always)]
    pub fn all_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    #[inline(always)]
    pub fn all(&self) -> &[T] {
        &self.items
    }

    #[inline(always)]
    pub fn prefetch_whole(&self, id: Id) {
        let item = self.items.as_ptr().wrapping_add(id.position());
        (0..size_of::<T>().div_ceil(64)).for_each(|line| prefetch(item.wrapping_byte_add(64 * line)));
        if align_of::<T>() < 64 {
            prefetch(item.wrapping_byte_add(size_of::<T>() - 1));
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, id: Id) {
        prefetch(self.items.as_ptr().wrapping_add(id.position()));
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        &self.items[id.position()]
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.items[id.position()]
    }
}

//! What a worker keeps its rows in. With fixed memory, none of these allocates once it is built.

mod changed;
mod pending;
mod sketches;
mod standing;

pub(super) use changed::Changed;
pub(super) use pending::Pending;
pub(super) use sketches::{Chain, Sketches};
pub(super) use standing::Standing;

/// Makes room in a growing vector for `len` items. Once it is large, it reserves `likely_len` at once: untouched
/// pages cost nothing, whereas each doubling would copy it all.
fn reserve_ahead<T>(items: &mut Vec<T>, len: usize, likely_len: usize) {
    const LARGE_BYTES: usize = 4 << 20;
    if len > items.capacity() && len * size_of::<T>() > LARGE_BYTES {
        // If the system refuses so much, the vector doubles as usual.
        let _ = items.try_reserve(likely_len.max(len) - items.len());
    }
}

/// Lengthens a vector whose places are numbered from outside.
pub(super) fn lengthen<T: Clone + Default>(items: &mut Vec<T>, len: usize, likely_len: usize) {
    reserve_ahead(items, len, likely_len);
    items.resize(len, T::default());
}

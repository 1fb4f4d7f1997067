//! Counters as a history keeps them: those that are not zero, by a hash of their names. So a later release can add
//! and reorder counters, and still read them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Counters;

/// A key leaves room for so many values of a label.
const PART_BITS: u32 = 3;
/// Three bytes, as a variable-length integer.
const KEY_BITS: u32 = 21;

/// FNV-1a.
pub const fn key_of(name: &str) -> u32 {
    let (mut hash, mut at) = (0x811c_9dc5_u32, 0);
    while at < name.len() {
        hash = (hash ^ name.as_bytes()[at] as u32).wrapping_mul(0x0100_0193);
        at += 1;
    }
    hash >> (u32::BITS - KEY_BITS + PART_BITS) << PART_BITS
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sparse<C>(pub C);

impl<C: Counters + Copy> Serialize for Sparse<C> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut counters, mut entries) = (self.0, Vec::new());
        counters.each_mut(|key, values| {
            entries.extend((key..).zip(values.iter().copied()).filter(|&(_, value)| value > 0));
        });
        entries.serialize(serializer)
    }
}

impl<'de, C: Counters + Default> Deserialize<'de> for Sparse<C> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut counters = C::default();
        for (wanted, value) in Vec::<(u32, u64)>::deserialize(deserializer)? {
            counters.each_mut(|key, values| {
                if let Some(slot) = values.get_mut(wanted.wrapping_sub(key) as usize) {
                    *slot = value;
                }
            });
        }
        Ok(Self(counters))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    crate::counters! {
        struct Old {
            /// Sent.
            sent: Bytes;
            /// Gone.
            gone: Packets;
        }
    }

    crate::counters! {
        struct New {
            /// Added.
            added: Packets;
            /// Sent.
            sent: Bytes;
        }
    }

    #[test]
    fn counters_are_found_again_whatever_has_been_added_or_removed() {
        let stored = serde_json::to_string(&Sparse(Old { sent: 7, gone: 3 })).unwrap();
        assert_eq!(serde_json::from_str::<Sparse<New>>(&stored).unwrap().0, New { added: 0, sent: 7 });
    }
}

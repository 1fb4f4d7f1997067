//! Reads a packet's VLAN after the fact, so that parsing need not keep it.

use super::LinkType;
use super::ethernet::VLAN_TAGS;

const COOKED2_LEN: usize = 20;
const TAG_LEN: usize = 4;

/// The priority and ID of the tag that ends these link headers. Inside a tunnel a source MAC address can pass for
/// a tag, but then does so in all that its host sends.
#[inline]
pub fn last_of(link: LinkType, headers: &[u8]) -> Option<u16> {
    let (tag_type, id) = match (link, headers) {
        (LinkType::LinuxCooked2, &[a, b, .., c, d, _, _]) if headers.len() == COOKED2_LEN + TAG_LEN => {
            ([a, b], [c, d])
        }
        (LinkType::LinuxCooked2, _) if headers.len() == COOKED2_LEN => return None,
        (_, &[.., a, b, c, d, _, _]) if headers.len() >= 14 + TAG_LEN => ([a, b], [c, d]),
        _ => return None,
    };
    VLAN_TAGS.contains(&u16::from_be_bytes(tag_type)).then_some(u16::from_be_bytes(id))
}

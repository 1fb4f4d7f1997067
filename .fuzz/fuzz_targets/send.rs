//! What the storage protocols' targets share.

use std::hint::black_box;

use rocetap_wire::ulp::{Payload, headers_len};

/// The first two bytes say how the rest was cut. It has been through the search for headers too.
pub fn payload(data: &[u8]) -> Option<Payload<'_>> {
    let [uncaptured, is_whole, captured @ ..] = data else { return None };
    let len = (captured.len() as u16).saturating_add(u16::from(*uncaptured));
    let payload = Payload { captured, len, is_whole: is_whole & 1 == 1 };
    black_box(headers_len(payload));
    Some(payload)
}

//! The headers between Ethernet and IP, other than VLAN tags: MPLS, VN-Tag and Arista's timestamp.

use super::ethernet::{self, BRIDGED_ETHERNET, IPV4, IPV6, Layer, MAC_CONTROL, ROCE_V1};
use super::outer::{Outer, SwitchTime};
use super::{Fault, MAX_CHAIN, after, field, word};

const MPLS: u16 = 0x8847;
const MPLS_MULTICAST: u16 = 0x8848;
const VN_TAG: u16 = 0x8926;
const ARISTA: u16 = 0xd28b;

/// What the header carries. `None` if it is none of these.
pub fn enter<'a>(
    Layer { ethertype, data }: Layer<'a>,
    outer: &mut Outer,
) -> Result<Option<Layer<'a>>, Fault> {
    match ethertype {
        MPLS | MPLS_MULTICAST => mpls(data),
        VN_TAG => typed_at(data, 4).map(Some),
        ARISTA => arista(data, outer),
        _ => Ok(None),
    }
}

fn typed_at(data: &[u8], at: usize) -> Result<Layer<'_>, Fault> {
    Ok(Layer { ethertype: word(data, at)?, data: after(data, at + 2)? })
}

fn arista<'a>(header: &'a [u8], outer: &mut Outer) -> Result<Option<Layer<'a>>, Fault> {
    const TIMESTAMP_SUBTYPE: u16 = 1;
    // The version's other bits name the time scale and the hardware.
    let (seconds_len, seconds) = match (word(header, 0)?, word(header, 2)? >> 4 & 0xf) {
        (TIMESTAMP_SUBTYPE, 1) => (4, u32::from_be_bytes(field(header, 4)?)),
        (TIMESTAMP_SUBTYPE, 2) => (2, word(header, 4)?.into()),
        _ => return Ok(None),
    };
    let ns = u32::from_be_bytes(field(header, 4 + seconds_len)?);
    outer.time = Some(SwitchTime::Clock { seconds: seconds as u16, ns });
    typed_at(header, 8 + seconds_len).map(Some)
}

fn mpls(mut stack: &[u8]) -> Result<Option<Layer<'_>>, Fault> {
    for _ in 0..2 * MAX_CHAIN {
        let [_, _, class_and_bottom, _] = field(stack, 0)?;
        stack = after(stack, 4)?;
        if class_and_bottom & 1 == 1 {
            return under_labels(stack);
        }
    }
    Err(Fault::TooDeep)
}

/// Nothing says what labels carry, and a MAC address can begin as IP or a pseudowire's control word does.
fn under_labels(data: &[u8]) -> Result<Option<Layer<'_>>, Fault> {
    const CONTROL_WORD_LEN: usize = 4;
    let bridged = |data| is_ethernet(data).then_some(Layer { ethertype: BRIDGED_ETHERNET, data });
    let [first] = field(data, 0)?;
    let ip = Layer::of_ip(data).ok().filter(|_| matches!(first >> 4, 4 | 6));
    let after_control_word = data.get(CONTROL_WORD_LEN..).filter(|_| first >> 4 == 0);
    // As a MAC address, the usual first byte of IPv4 would be multicast.
    Ok(ip.filter(|_| first == 0x45).or(after_control_word.and_then(bridged)).or(bridged(data)).or(ip))
}

fn is_ethernet(frame: &[u8]) -> bool {
    let Ok(Layer { ethertype, data }) = ethernet::header(frame).and_then(|(layer, _)| layer.untagged())
    else {
        return false;
    };
    matches!(
        (ethertype, data),
        (IPV4, [0x45..=0x4f, ..])
            | (IPV6 | ROCE_V1, [0x60..=0x6f, ..])
            | (ARISTA, [0, 1, ..])
            | (MAC_CONTROL, [0 | 1, 1, ..])
            | (MPLS | VN_TAG, _)
    )
}

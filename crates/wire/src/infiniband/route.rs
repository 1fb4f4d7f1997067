//! The local route header, and the global one that may follow it.

use crate::{Endpoint, Fault, bytes_at};

pub const LRH_LEN: usize = 8;
pub const GRH_LEN: usize = 40;
/// From here on a LID names no single port.
pub const FIRST_MULTICAST_LID: u16 = 0xc000;

const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const GRH_NEXT_IS_BTH: u8 = 0x1b;
const MANAGEMENT_LANE: u8 = 15;

/// Each pair has the source first.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub lids: [u16; 2],
    pub gids: Option<[Endpoint; 2]>,
    pub service_level: u8,
    pub(super) is_on_management_lane: bool,
    /// What was captured from the BTH on, and its stated length through the ICRC.
    pub(super) transport: &'a [u8],
    pub(super) transport_len: i32,
}

impl<'a> Route<'a> {
    /// `frame` is as on the wire. `None` for a raw packet, which has no BTH.
    pub fn parse(frame: &'a [u8]) -> Result<Option<Self>, Fault> {
        let (lrh, rest) =
            without_mirror_header(frame).split_first_chunk::<LRH_LEN>().ok_or(Fault::Truncated)?;
        let field = |at: usize| u16::from_be_bytes([lrh[at], lrh[at + 1]]);
        if lrh[0] & 0x0f != 0 {
            return Err(Fault::Malformed);
        }
        let local = Self {
            lids: [field(6), field(2)],
            gids: None,
            service_level: lrh[1] >> 4,
            is_on_management_lane: lrh[0] >> 4 == MANAGEMENT_LANE,
            transport: rest,
            transport_len: 4 * i32::from(field(4) & 0x07ff) - LRH_LEN as i32,
        };
        match lrh[1] & 3 {
            NEXT_IS_BTH => Ok(Some(local)),
            NEXT_IS_GRH => local.past_grh().map(Some),
            _ => Ok(None),
        }
    }

    fn past_grh(self) -> Result<Self, Fault> {
        let (grh, transport) = self.transport.split_first_chunk::<GRH_LEN>().ok_or(Fault::Truncated)?;
        if grh[0] >> 4 != 6 || grh[6] != GRH_NEXT_IS_BTH {
            return Err(Fault::Malformed);
        }
        let gids = [8, 24].map(|at| Endpoint::from_gid(bytes_at(grh, at).unwrap_or_default()));
        Ok(Self { gids: Some(gids), transport, transport_len: self.transport_len - GRH_LEN as i32, ..self })
    }
}

/// A switch's mirror sends each packet inside a raw one.
pub(super) fn without_mirror_header(frame: &[u8]) -> &[u8] {
    match frame.split_first_chunk::<16>() {
        Some((&[_, next, .., 0x11, 0x23, _, _, _, _], mirrored)) if next & 3 == 0 => mirrored,
        _ => frame,
    }
}

//! What a switch puts around a frame.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapping {
    None,
    Vlan,
    /// Type II, from 192.0.2.1 to 192.0.2.2.
    Erspan,
}

const MAC_ADDRESSES_LEN: usize = 12;

impl Wrapping {
    /// As `rocetap simulate --mirror wrapping=NAME` takes them.
    pub const NAMED: &[(&str, Self)] = &[("vlan", Self::Vlan), ("erspan", Self::Erspan)];

    /// The bytes that it adds.
    pub const fn overhead(self) -> usize {
        match self {
            Self::None => 0,
            Self::Vlan => 4,
            Self::Erspan => 50,
        }
    }

    /// Wraps the frame that has been written [`Self::overhead`] bytes into `out`.
    #[inline]
    pub(crate) fn write(self, inner_wire_len: usize, serial: u32, out: &mut [u8]) {
        match self {
            Self::None => {}
            Self::Vlan => {
                out.copy_within(4..4 + MAC_ADDRESSES_LEN, 0);
                out[MAC_ADDRESSES_LEN..][..4].copy_from_slice(&[0x81, 0x00, 0x60, 100]);
            }
            Self::Erspan => {
                let ip_len = (36 + inner_wire_len) as u32;
                let mut ip = [0x4500_0000 | ip_len, 0x4000, 0x402f_0000, 0xc000_0201, 0xc000_0202];
                ip[2] |= u32::from(crate::build::ip_checksum(&ip));
                let gre_and_erspan = [0x1000_88be, serial, 0x1000_0001, 0];
                out[..14].copy_from_slice(&[2, 0, 0xff, 0, 0, 2, 2, 0, 0xff, 0, 0, 1, 0x08, 0x00]);
                for (slot, word) in
                    out[14..].as_chunks_mut().0.iter_mut().zip(ip.into_iter().chain(gre_and_erspan))
                {
                    *slot = word.to_be_bytes();
                }
            }
        }
    }
}

//! What a switch puts around a frame.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wrapping {
    None,
    Vlan,
    /// Type II, from 192.0.2.1 to 192.0.2.2.
    Erspan,
    /// Type III, stamped in IEEE 1588's nanoseconds.
    Erspan3,
    /// NVIDIA Spectrum's GRE.
    Spectrum,
    /// Arista's timestamp header, with 64 bits of time.
    Arista,
    /// A pseudowire with a control word, under two labels.
    Mpls,
    VnTag,
}

const MAC_ADDRESSES_LEN: usize = 12;
const OUTER_MAC_ADDRESSES: [u8; MAC_ADDRESSES_LEN] = [2, 0, 0xff, 0, 0, 2, 2, 0, 0xff, 0, 0, 1];
const SECOND_NS: u64 = 1_000_000_000;

impl Wrapping {
    /// As `rocetap simulate --mirror wrapping=NAME` takes them.
    pub const NAMED: &[(&str, Self)] = &[
        ("vlan", Self::Vlan),
        ("erspan", Self::Erspan),
        ("erspan3", Self::Erspan3),
        ("spectrum", Self::Spectrum),
        ("arista", Self::Arista),
        ("mpls", Self::Mpls),
        ("vn-tag", Self::VnTag),
    ];

    /// The bytes that it adds.
    pub const fn overhead(self) -> usize {
        match self {
            Self::None => 0,
            Self::Vlan => 4,
            Self::Erspan => 50,
            Self::Erspan3 => 54,
            Self::Spectrum => 60,
            Self::Arista => 14,
            Self::Mpls => 26,
            Self::VnTag => 6,
        }
    }

    /// Wraps the frame that has been written [`Self::overhead`] bytes into `out`.
    #[inline]
    pub(crate) fn write(self, inner_wire_len: usize, serial: u32, time_ns: u64, out: &mut [u8]) {
        let (seconds, ns) = ((time_ns / SECOND_NS) as u32, (time_ns % SECOND_NS) as u32);
        match self {
            Self::None => {}
            Self::Vlan => insert_shim(&[0x81, 0x00, 0x60, 100], out),
            Self::VnTag => insert_shim(&[0x89, 0x26, 0x80, 1, 0, 2], out),
            Self::Arista => {
                let mut header = [0xd2, 0x8b, 0, 1, 0x01, 0x10, 0, 0, 0, 0, 0, 0, 0, 0];
                put_words(&[seconds, ns], &mut header[6..]);
                insert_shim(&header, out);
            }
            Self::Mpls => put_words(&[0x0006_4040, 0x000c_8140, 0], outer_ethernet(0x8847, out)),
            Self::Erspan => self.over_gre(&[0x1000_88be, serial, 0x1000_0001, 0], inner_wire_len, out),
            Self::Erspan3 => self.over_gre(&[0x1000_22eb, serial, 0x2000_0001, ns, 4], inner_wire_len, out),
            Self::Spectrum => {
                out[..self.overhead()].fill(0);
                self.over_gre(&[0x8949], inner_wire_len, out);
            }
        }
    }

    #[inline]
    fn over_gre(self, header: &[u32], inner_wire_len: usize, out: &mut [u8]) {
        let ip_len = (self.overhead() - 14 + inner_wire_len) as u32;
        let mut ip = [0x4500_0000 | ip_len, 0x4000, 0x402f_0000, 0xc000_0201, 0xc000_0202];
        ip[2] |= u32::from(crate::build::ip_checksum(&ip));
        let packet = outer_ethernet(0x0800, out);
        put_words(&ip, packet);
        put_words(header, &mut packet[20..]);
    }
}

#[inline]
fn insert_shim(shim: &[u8], out: &mut [u8]) {
    out.copy_within(shim.len()..shim.len() + MAC_ADDRESSES_LEN, 0);
    out[MAC_ADDRESSES_LEN..][..shim.len()].copy_from_slice(shim);
}

/// Returns what follows it.
#[inline]
fn outer_ethernet(ethertype: u16, out: &mut [u8]) -> &mut [u8] {
    out[..MAC_ADDRESSES_LEN].copy_from_slice(&OUTER_MAC_ADDRESSES);
    out[MAC_ADDRESSES_LEN..][..2].copy_from_slice(&ethertype.to_be_bytes());
    &mut out[MAC_ADDRESSES_LEN + 2..]
}

#[inline]
fn put_words(words: &[u32], out: &mut [u8]) {
    out.as_chunks_mut().0.iter_mut().zip(words).for_each(|(slot, word)| *slot = word.to_be_bytes());
}

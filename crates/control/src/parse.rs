//! Addresses and numbers as users type them, in a watch list or a query string.

use std::fmt;
use std::str::FromStr;

use ipnet::IpNet;
use rocetap_wire::Endpoint;
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// One address, LID or GUID, or a prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Prefix(pub IpNet);

impl FromStr for Prefix {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // RDMA tools print an IPv4 host's GID as ::ffff:a.b.c.d.
        let address = text.parse::<Endpoint>().map(|host| host.ip().into());
        match address.or_else(|_| text.parse::<IpNet>()) {
            // Bare digits could be a GUID, but are more likely a job's name.
            Ok(net) if !text.bytes().all(|byte| byte.is_ascii_hexdigit()) => Ok(Self(net.trunc())),
            _ => Err(format!("{text:?} is not an address or a prefix such as 10.0.0.0/24")),
        }
    }
}

impl<'de> Deserialize<'de> for Prefix {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// A header field `N` bits wide. As text it may be hexadecimal, the way Wireshark shows a QPN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Bits<const N: u32>(pub u32);

impl<'de, const N: u32> Deserialize<'de> for Bits<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BitsVisitor)
    }
}

struct BitsVisitor<const N: u32>;

impl<const N: u32> Visitor<'_> for BitsVisitor<N> {
    type Value = Bits<N>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a number from 0 to {}", (1u32 << N) - 1)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Bits<N>, E> {
        let fitting = u32::try_from(value).ok().filter(|value| value >> N == 0);
        fitting.map(Bits).ok_or_else(|| E::invalid_value(Unexpected::Signed(value), &self))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Bits<N>, E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => Err(E::invalid_value(Unexpected::Unsigned(value), &self)),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Bits<N>, E> {
        let digits = text.trim().to_ascii_lowercase();
        match digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| i64::from_str_radix(hex, 16)) {
            Ok(value) => self.visit_i64(value),
            Err(_) => Err(E::invalid_value(Unexpected::Str(text), &self)),
        }
    }
}

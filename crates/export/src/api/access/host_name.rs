//! What a server is called, in a `Host` header or in the config.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use serde::Deserialize;

const MAX_LEN: usize = 253;

/// A DNS name in lower case, or an IP address.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    /// Any port passes: a tunnel or a proxy has its own.
    pub(super) fn of_authority(text: &str) -> Option<Self> {
        let host = text.rsplit_once(':').filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()));
        host.map_or(text, |(host, _)| host).parse().ok()
    }

    /// Whether it means this host, whatever any DNS server says.
    pub fn is_loopback(&self) -> bool {
        self.0 == "localhost" || self.0.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    }
}

impl FromStr for HostName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unbracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(ip) = unbracketed.unwrap_or(text).parse::<IpAddr>() {
            return Ok(Self(ip.to_string()));
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match name.len() <= MAX_LEN && name.split('.').all(is_label) {
            true => Ok(Self(name.to_ascii_lowercase())),
            false => Err(format!(
                "{text:?} is no host name: give one with no scheme or port, as in tap1.example.com"
            )),
        }
    }
}

impl From<IpAddr> for HostName {
    fn from(ip: IpAddr) -> Self {
        Self(ip.to_string())
    }
}

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

//! Where an appliance's API is, as users write it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use hyper::Uri;
use rocetap_appliance::config::Config;
use rocetap_export::HostName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    written: String,
    /// `None` without a scheme.
    is_https: Option<bool>,
    pub host: HostName,
    pub port: u16,
    /// What a proxy puts before the API's own paths.
    pub prefix: String,
}

impl Address {
    pub fn of_listener(mut address: SocketAddr, has_tls: bool) -> Self {
        match address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        let (host, port) = (address.ip().into(), address.port());
        Self { written: address.to_string(), is_https: Some(has_tls), host, port, prefix: String::new() }
    }

    /// A token leaves this host unencrypted only where `http://` says so.
    pub fn has_tls(&self, is_expected: bool) -> bool {
        self.is_https.unwrap_or(is_expected || !self.host.is_loopback())
    }

    /// For the `Host` header.
    pub fn authority(&self) -> String {
        let (host, port) = (self.host.to_string(), self.port);
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = || {
            let bracketed = text.parse::<Ipv6Addr>().map_or(text.into(), |ip| format!("[{ip}]"));
            let uri = bracketed.parse::<Uri>().ok().filter(|uri| uri.query().is_none())?;
            let (is_https, usual_port) = match uri.scheme_str() {
                None => (None, Config::default().listen.port()),
                Some("http") => (Some(false), 80),
                Some("https") => (Some(true), 443),
                Some(_) => return None,
            };
            let port = match uri.authority()?.as_str().strip_prefix(uri.host()?)? {
                "" => usual_port,
                port => port.strip_prefix(':')?.parse().ok()?,
            };
            let (host, prefix) = (uri.host()?.parse().ok()?, uri.path().trim_end_matches('/').into());
            Some(Self { written: text.into(), is_https, host, port, prefix })
        };
        parsed().ok_or_else(|| {
            format!("{text:?} is no appliance; write it as tap1, tap1:9791 or http://tap1:9791")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_http_go_without_tls() {
        for (text, has_tls, place) in [
            ("tap1", true, "tap1:9791"),
            (" Tap1.example.com:80", true, "tap1.example.com:80"),
            ("192.0.2.7", true, "192.0.2.7:9791"),
            ("2001:db8::7", true, "[2001:db8::7]:9791"),
            ("[::1]:1", false, "[::1]:1"),
            ("localhost", false, "localhost:9791"),
            ("http://tap1:9791/", false, "tap1:9791"),
            ("https://localhost/taps/1/", true, "localhost:443/taps/1"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(
                (address.has_tls(false), address.authority() + &address.prefix),
                (has_tls, place.into())
            );
        }
        for text in [
            "",
            "ftp://tap1",
            "tap1:99999",
            "tap1:x",
            "http://me:secret@tap1",
            "http://tap1/?x",
            "/tap1",
            "a b",
        ] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}

//! One line of the watch list, as users write it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use ipnet::IpNet;
use rocetap_wire::Qpn;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::hosts::Hosts;
use crate::{Bits, HostFilter, Names, Time, printable};

const MAX_NAME_CHARS: usize = 255;

/// Reads from an address, a prefix or a name, or from a table of `host` or `job`, `peer`, `qpn`, `dscp` and `vni`,
/// with an optional `name` and `expires_ns`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct WatchEntry(Parts);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Parts {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Hosts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<Hosts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<Bits<24>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dscp: Option<Bits<6>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vni: Option<Bits<24>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_ns: Option<Time>,
}

impl Parts {
    fn matched(&self) -> Self {
        Self { name: None, expires_ns: None, ..self.clone() }
    }
}

impl WatchEntry {
    /// What its author calls it. It has no bearing on what is matched.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    pub fn expires(&self) -> Option<Time> {
        self.0.expires_ns
    }

    pub(crate) fn set_expires(&mut self, end: Option<Time>) {
        self.0.expires_ns = end;
    }

    pub(crate) fn matches_the_same_as(&self, other: &Self) -> bool {
        self.0.matched() == other.0.matched()
    }

    /// The keys that say what it matches, with their values as users write them.
    pub fn criteria(&self) -> impl Iterator<Item = (&'static str, String)> {
        let Parts { host, job, peer, qpn, dscp, vni, .. } = &self.0;
        let all = [
            ("host", host.as_ref().map(Hosts::to_string)),
            ("job", job.as_deref().map(|job| printable(job.trim()))),
            ("peer", peer.as_ref().map(Hosts::to_string)),
            ("qpn", qpn.map(|qpn| qpn.0.to_string())),
            ("dscp", dscp.map(|dscp| dscp.0.to_string())),
            ("vni", vni.map(|vni| vni.0.to_string())),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }

    /// Where its host is an address or a prefix.
    pub fn prefix(&self) -> Option<IpNet> {
        if let Some(Hosts::Within(prefix)) = self.0.host { Some(prefix.0) } else { None }
    }

    /// Either end, and the other end. An error says that the names file lacks a name.
    pub(super) fn ends(&self, names: &Arc<Names>) -> [Option<Result<HostFilter, String>>; 2] {
        let [host, peer] = [&self.0.host, &self.0.peer].map(|end| Some(end.as_ref()?.filter(names)));
        [host.or_else(|| Some(HostFilter::job(self.0.job.as_ref()?, names))), peer]
    }

    /// Why it matches nothing, if the names file lacks one of its names.
    pub fn unknown_name(&self, names: &Arc<Names>) -> Option<String> {
        self.ends(names).into_iter().flatten().find_map(Result::err)
    }

    pub(crate) fn holds_a_name(&self) -> bool {
        let Parts { host, job, peer, .. } = &self.0;
        job.is_some() || [host, peer].iter().any(|end| matches!(end, Some(Hosts::Named(_))))
    }

    pub fn qpn(&self) -> Option<Qpn> {
        self.0.qpn.map(|qpn| Qpn::new(qpn.0))
    }

    pub fn dscp(&self) -> Option<u8> {
        self.0.dscp.map(|dscp| dscp.0 as u8)
    }

    pub fn vni(&self) -> Option<u32> {
        self.0.vni.map(|vni| vni.0)
    }
}

/// What it matches, as in `10.0.0.7 qpn=26`.
impl fmt::Display for WatchEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |(key, value)| if key == "host" { value } else { format!("{key}={value}") };
        f.write_str(&Vec::from_iter(self.criteria().map(word)).join(" "))
    }
}

/// An address, a prefix or a name.
impl FromStr for WatchEntry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(Parts { host: Some(text.parse()?), ..Parts::default() }))
    }
}

impl<'de> Deserialize<'de> for WatchEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EntryVisitor).map(Self)
    }
}

/// An untagged enum would do, but its errors do not say which key or value is wrong.
struct EntryVisitor;

impl<'de> Visitor<'de> for EntryVisitor {
    type Value = Parts;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an address, a prefix, a name, or a table of host or job, peer, qpn, dscp and vni")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Parts, E> {
        text.parse().map(|WatchEntry(parts)| parts).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Parts, A::Error> {
        let parts = Parts::deserialize(MapAccessDeserializer::new(map))?;
        if parts.matched() == Parts::default() {
            return Err(de::Error::custom(
                "a watch entry is empty: give it a host, job, peer, qpn, dscp or vni",
            ));
        }
        if parts.host.is_some() && parts.job.is_some() {
            return Err(de::Error::custom(
                "a watch entry has both a host and a job: make one of them the peer",
            ));
        }
        let is_plain = |name: &String| {
            (1..=MAX_NAME_CHARS).contains(&name.chars().count()) && printable(name.trim()) == *name
        };
        if !parts.name.as_ref().is_none_or(is_plain) {
            return Err(de::Error::custom(format!(
                "a watch entry's name must be one line of 1 to {MAX_NAME_CHARS} characters, with no space around it"
            )));
        }
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ModeSetting;

    #[test]
    fn toml_and_json_give_the_same_rules() {
        let toml = r#"
            mode = "maintenance"
            other_traffic = "ignore"
            watch = ["10.0.0.7", { host = "10.1.2.3/16", peer = "FD00::/64", qpn = 0x1a, dscp = 26, vni = 5 }]"#;
        let json = r#"{"mode": "maintenance", "other_traffic": "ignore", "watch": [{"host": " 10.0.0.7/32"},
            {"host": "10.1.0.0/16", "peer": "fd00::/64", "qpn": "0x00001A", "dscp": "26", "vni": 5}]}"#;
        let net = |text: &str| Some(text.parse().unwrap());
        let expected = [
            (net("10.0.0.7/32"), None, None, None, None),
            (net("10.1.0.0/16"), net("fd00::/64"), Some(Qpn::new(26)), Some(26), Some(5)),
        ];
        for setting in [toml::from_str::<ModeSetting>(toml).unwrap(), serde_json::from_str(json).unwrap()] {
            let parts = |e: &WatchEntry| {
                let [host, peer] = e.ends(&Arc::default()).map(|end| end?.unwrap().prefix());
                (host, peer, e.qpn(), e.dscp(), e.vni())
            };
            assert_eq!(setting.watched().iter().map(parts).collect::<Vec<_>>(), expected);
            assert!(setting.ignores_other_traffic());
        }
    }

    #[test]
    fn errors_name_what_is_wrong() {
        for (entry, cause) in [
            (r#""10.0.0.256""#, "10.0.0.256"),
            (r#""10.0.0.0/33""#, "10.0.0.0/33"),
            (r#"{"peer": "fd00:::1"}"#, "fd00:::1"),
            (r#"" ""#, "not an address"),
            (r#"{"host": "a", "job": "b"}"#, "both a host and a job"),
            (r#"{"qpn": 16777216}"#, "0 to 16777215"),
            (r#"{"dscp": 64}"#, "0 to 63"),
            (r#"{"vni": -1}"#, "0 to 16777215"),
            (r#"{"hots": "10.0.0.1"}"#, "hots"),
            ("{}", "empty"),
            (r#"{"name": "a", "expires_ns": 1}"#, "empty"),
            (r#"{"qpn": 1, "name": "a\nb"}"#, "one line"),
            ("7", "an address"),
        ] {
            let error = serde_json::from_str::<WatchEntry>(entry).unwrap_err().to_string();
            assert!(error.contains(cause), "{entry}: {error}");
        }
    }
}

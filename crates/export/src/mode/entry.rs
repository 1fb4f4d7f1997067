//! One line of the watch list, as users write it.

use std::fmt;

use rocetap_track::{Qpn, WatchRule};
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::parse::{self, Hosts};

/// Reads from an address or prefix, or from a table of `host`, `peer`, `qpn`, `dscp` and `vni`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct WatchEntry(Parts);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Parts {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Hosts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<Hosts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    qpn: Option<parse::Bits<24>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dscp: Option<parse::Bits<6>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vni: Option<parse::Bits<24>>,
}

impl WatchEntry {
    pub(super) fn to_rule(&self) -> WatchRule {
        let Parts { host, peer, qpn, dscp, vni } = self.0;
        WatchRule {
            host: host.map(|hosts| hosts.0),
            peer: peer.map(|hosts| hosts.0),
            qpn: qpn.map(|qpn| Qpn::new(qpn.0)),
            dscp: dscp.map(|dscp| dscp.0 as u8),
            vni: vni.map(|vni| vni.0),
        }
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
        f.write_str("an address, a prefix, or a table of host, peer, qpn, dscp and vni")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Parts, E> {
        Ok(Parts { host: Some(text.parse().map_err(E::custom)?), ..Parts::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Parts, A::Error> {
        let parts = Parts::deserialize(MapAccessDeserializer::new(map))?;
        if parts == Parts::default() {
            return Err(de::Error::custom("a watch entry is empty: give it a host, peer, qpn, dscp or vni"));
        }
        Ok(parts)
    }
}

#[cfg(test)]
mod tests {
    use rocetap_track::Watch;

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
        let rules = vec![
            WatchRule { host: net("10.0.0.7/32"), ..WatchRule::default() },
            WatchRule {
                host: net("10.1.0.0/16"),
                peer: net("fd00::/64"),
                qpn: Some(Qpn::new(26)),
                dscp: Some(26),
                vni: Some(5),
            },
        ];
        let expected = Watch { rules, ignore_others: true };
        assert_eq!(toml::from_str::<ModeSetting>(toml).unwrap().to_watch(), expected);
        assert_eq!(serde_json::from_str::<ModeSetting>(json).unwrap().to_watch(), expected);
    }

    #[test]
    fn errors_name_what_is_wrong() {
        for (entry, cause) in [
            (r#""10.0.0.256""#, "10.0.0.256"),
            (r#""10.0.0.0/33""#, "10.0.0.0/33"),
            (r#"{"qpn": 16777216}"#, "0 to 16777215"),
            (r#"{"dscp": 64}"#, "0 to 63"),
            (r#"{"vni": -1}"#, "0 to 16777215"),
            (r#"{"hots": "10.0.0.1"}"#, "hots"),
            ("{}", "empty"),
            ("7", "an address"),
        ] {
            let error = serde_json::from_str::<WatchEntry>(entry).unwrap_err().to_string();
            assert!(error.contains(cause), "{entry}: {error}");
        }
    }
}

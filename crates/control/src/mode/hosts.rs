//! One end of a watch entry, as it was written. What a name stands for is looked up later, and can change.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{HostFilter, Names, Prefix, printable};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, try_from = "String")]
pub(super) enum Hosts {
    Within(Prefix),
    Named(String),
}

impl Hosts {
    pub fn filter(&self, names: &Arc<Names>) -> Result<HostFilter, String> {
        match self {
            Self::Within(prefix) => HostFilter::host(&prefix.0.to_string(), names),
            Self::Named(name) => HostFilter::host(name, names),
        }
    }
}

impl fmt::Display for Hosts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Within(Prefix(net)) if net.prefix_len() == net.max_prefix_len() => net.addr().fmt(f),
            Self::Within(Prefix(net)) => net.fmt(f),
            Self::Named(name) => f.write_str(name),
        }
    }
}

/// Taken for a name, a mistyped address in a config would not stop the start, and would match nothing.
fn is_meant_as_address(text: &str) -> bool {
    let is_made_of = |is_digit: fn(&char) -> bool| text.chars().all(|c| is_digit(&c) || ".:/".contains(c));
    (text.contains('.') && is_made_of(char::is_ascii_digit))
        || (text.matches(':').count() > 1 && is_made_of(char::is_ascii_hexdigit))
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text.parse(), text.trim()) {
            (Err(_), name) if !name.is_empty() && !is_meant_as_address(name) => {
                Ok(Self::Named(printable(name)))
            }
            (prefix, _) => prefix.map(Self::Within),
        }
    }
}

impl TryFrom<String> for Hosts {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

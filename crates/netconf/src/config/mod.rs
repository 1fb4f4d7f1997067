//! The running datastore: the control store's settings as a tree, and back.

mod edit;
mod schema;

use std::collections::HashSet;

use rocetap_control::{Mode, ModeSetting, OtherTraffic, Settings, ThresholdValues, Time, WatchEntry};
use rocetap_findings::Thresholds;
use serde_json::{Map, Value};

pub use self::edit::Operation;
use crate::error::RpcError;
use crate::module::{OURS, decimal, node_name};
use crate::xml::Element;

/// An entry without a name goes by what it matches. The config and the API allow one entry twice.
fn keyed(watch: &[WatchEntry]) -> impl Iterator<Item = (Element, &WatchEntry)> {
    let mut taken = HashSet::new();
    watch.iter().map(move |entry| {
        let name = entry.name().map_or_else(|| entry.to_string(), Into::into);
        let mut names = (1..).map(|n| if n == 1 { name.clone() } else { format!("{name} #{n}") });
        let key = names.find(|name| taken.insert(name.clone())).unwrap_or_default();
        let node = Element::new("watch", [Element::key("name", key)])
            .with(entry.criteria().map(|(name, value)| Element::leaf(name, value)))
            .with_leaf("expires", entry.expires());
        (node, entry)
    })
}

pub fn monitoring(settings: &Settings) -> Element {
    let ModeSetting { mode, watch, other_traffic } = &settings.monitoring;
    let leaves = [Element::leaf("mode", mode.name()), Element::leaf("other-traffic", other_traffic.name())];
    Element::new("monitoring", leaves).with(keyed(watch).map(|(node, _)| node)).within(OURS)
}

fn in_force(settings: &Settings) -> impl Iterator<Item = (&'static str, f64)> {
    let all = Thresholds::default().each().into_iter();
    all.map(|(name, default, _)| (name, settings.thresholds.get(name).copied().unwrap_or(default)))
}

/// Those at their defaults too.
pub fn thresholds(settings: &Settings) -> Element {
    let leaf = |(name, value)| Some(Element::leaf(node_name(name), decimal(value)?));
    Element::new("thresholds", in_force(settings).filter_map(leaf)).within(OURS)
}

/// What the settings would be after the edits in `config`. What those leave alone stays exactly as it is.
pub fn edited(
    old: &Settings,
    config: &Element,
    default: Operation,
) -> Result<(ModeSetting, ThresholdValues), RpcError> {
    let mut tree = Element::new("config", []);
    if default != Operation::Replace {
        tree = tree.with([monitoring(old), thresholds(old)]);
    }
    edit::apply(&mut tree, &*schema::TOP, config, default, "")?;
    let top = |name| tree.child(name).cloned().unwrap_or_default();
    Ok((setting_of(&top("monitoring"), old)?, thresholds_of(&top("thresholds"), old)?))
}

fn setting_of(node: &Element, old: &Settings) -> Result<ModeSetting, RpcError> {
    let has = |name, value| node.child(name).is_some_and(|leaf| leaf.text == value);
    let listed = Vec::from_iter(keyed(&old.monitoring.watch));
    let entry = |new: &Element| match listed.iter().find(|(old, _)| old.children == new.children) {
        Some((_, unchanged)) => Ok(WatchEntry::clone(unchanged)),
        None => entry_of(new),
    };
    Ok(ModeSetting {
        mode: if has("mode", Mode::Maintenance.name()) { Mode::Maintenance } else { Mode::Routine },
        other_traffic: if has("other-traffic", OtherTraffic::Ignore.name()) {
            OtherTraffic::Ignore
        } else {
            OtherTraffic::Keep
        },
        watch: node.children.iter().filter(|it| it.name == "watch").map(entry).collect::<Result<_, _>>()?,
    })
}

fn entry_of(node: &Element) -> Result<WatchEntry, RpcError> {
    let name = node.child("name").map_or("", Element::value);
    let path = edit::entry_path("/rt:monitoring/rt:watch", name);
    let key = |leaf: &Element| match &*leaf.name {
        "expires" => ("expires_ns".into(), leaf.text.parse().ok().map(|Time(ns)| ns).into()),
        name => (name.into(), Value::from(&*leaf.text)),
    };
    let mut keys = Map::from_iter(node.children.iter().filter(|leaf| !leaf.is_key).map(key));
    let entry: WatchEntry = serde_json::from_value(keys.clone().into())
        .map_err(|error| RpcError::constraint("must-violation", error).at(&path))?;
    if entry.to_string() == name {
        return Ok(entry);
    }
    keys.insert("name".into(), name.into());
    serde_json::from_value(keys.into())
        .map_err(|error| RpcError::application("invalid-value", error).at(&path))
}

fn thresholds_of(node: &Element, old: &Settings) -> Result<ThresholdValues, RpcError> {
    let mut thresholds = Thresholds::default();
    for (name, old) in in_force(old) {
        let Some(leaf) = node.child(&node_name(name)) else { continue };
        // A config may have more places than a leaf.
        let value = leaf.text.parse().ok().filter(|_| decimal(old).as_ref() != Some(&leaf.text));
        thresholds
            .set(name, value.unwrap_or(old))
            .map_err(|error| RpcError::application("invalid-value", error))?;
    }
    Ok(thresholds.values())
}

#[cfg(test)]
mod tests;

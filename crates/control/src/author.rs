//! Who makes a change, and the log's line about it.

use crate::{Settings, Time, WatchEntry, printable};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Author {
    /// As the log and a refusal name it.
    pub name: String,
    /// Its NETCONF session, which may hold the lock.
    pub session: Option<u32>,
}

/// While it is held, nobody else can change the settings. Watches still expire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub holder: Author,
    pub since: Time,
}

impl Author {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), session: None }
    }

    pub(crate) fn log(&self, old: &Settings, new: &Settings) {
        let changes = differences(old, new);
        if !changes.is_empty() {
            tracing::info!("{}", printable(&format!("changed by {}: {}", self.name, changes.join("; "))));
        }
    }
}

fn differences(old: &Settings, new: &Settings) -> Vec<String> {
    let until = |end: Option<Time>| end.map(|end| format!(" until {end}")).unwrap_or_default();
    let (before, after, mut changes) = (&old.monitoring, &new.monitoring, Vec::new());
    if (before.mode, old.routine_at) != (after.mode, new.routine_at) {
        changes.push(format!("{} mode{}", after.mode.name(), until(new.routine_at)));
    }
    if before.other_traffic != after.other_traffic {
        changes.push(format!("{} other traffic", after.other_traffic.name()));
    }
    for (verb, these, those) in [("removed", before, after), ("added", after, before)] {
        let in_words = |entry: &WatchEntry| format!("{verb} watch {entry}{}", until(entry.expires()));
        changes.extend(these.watch.iter().filter(|entry| !those.watch.contains(entry)).map(in_words));
    }
    let reset = old.thresholds.keys().filter(|name| !new.thresholds.contains_key(*name));
    changes.extend(reset.map(|name| format!("{name} at its default")));
    let set = new.thresholds.iter().filter(|(name, value)| old.thresholds.get(*name) != Some(value));
    changes.extend(set.map(|(name, value)| format!("{name} = {value}")));
    changes
}

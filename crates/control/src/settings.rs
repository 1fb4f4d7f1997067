//! All that a change can set, and how the mode returns to routine once the watches that needed it have ended.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Error, Mode, ModeSetting, Time, WatchEntry};

/// By name, those that are not at their defaults. The detectors know which names and values are valid.
pub type ThresholdValues = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub monitoring: ModeSetting,
    /// Set while maintenance mode is on only for watches that end.
    pub routine_at: Option<Time>,
    pub thresholds: ThresholdValues,
}

/// A request to watch more, which takes nothing from anyone else's entries.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WatchOrder {
    pub watch: Vec<WatchEntry>,
    pub for_seconds: Option<u64>,
}

/// `None` is never.
fn later(one: Option<Time>, other: Option<Time>) -> Option<Time> {
    Some(one?.max(other?))
}

impl Settings {
    pub(crate) fn set_monitoring(&mut self, new: ModeSetting) {
        let old = &self.monitoring;
        let lasts = |entry: &WatchEntry| entry.expires().is_none();
        let was_lasting = old.mode == Mode::Maintenance && self.routine_at.is_none();
        let is_lasting = match was_lasting {
            true => new.watch.iter().any(lasts) || !old.watch.iter().any(lasts),
            // Entries that routine mode merely remembered do not keep maintenance mode on.
            false => new.watch.iter().any(|entry| lasts(entry) && !old.watch.contains(entry)),
        };
        // A change that changes nothing asks for the mode itself.
        let returns = !is_lasting && new != *old && new.mode == Mode::Maintenance;
        let last_end = new.watched().iter().filter_map(WatchEntry::expires).max();
        self.routine_at = last_end.or(self.routine_at).filter(|_| returns);
        self.monitoring = new;
    }

    /// Returns when the first of the order's entries stops being watched.
    pub(crate) fn add(&mut self, order: WatchOrder, now: Time) -> Result<Option<Time>, Error> {
        if order.watch.is_empty() {
            return Err(Error::EmptyOrder);
        }
        let end = order.for_seconds.map(|seconds| now.after(seconds)).transpose()?;
        let ModeSetting { mode, watch, .. } = &mut self.monitoring;
        if std::mem::replace(mode, Mode::Maintenance) == Mode::Routine {
            self.routine_at = Some(now);
        }
        let mut ends = Vec::new();
        for mut entry in order.watch {
            let mut end = end.or(entry.expires());
            if let Some(past) = end.filter(|&end| end <= now) {
                return Err(Error::Expired(past));
            }
            self.routine_at = later(self.routine_at, end);
            match watch.iter_mut().find(|listed| listed.matches_the_same_as(&entry)) {
                Some(listed) => {
                    end = later(listed.expires(), end);
                    listed.set_expires(end);
                }
                None => {
                    entry.set_expires(end);
                    watch.push(entry);
                }
            }
            ends.extend(end);
        }
        Ok(ends.into_iter().chain(self.routine_at).min())
    }

    pub(crate) fn next_expiry(&self) -> Option<Time> {
        self.monitoring.watch.iter().filter_map(WatchEntry::expires).chain(self.routine_at).min()
    }

    pub(crate) fn expire(&mut self, now: Time) {
        let setting = &mut self.monitoring;
        setting.watch.retain(|entry| entry.expires().is_none_or(|end| end > now));
        let measures_nothing = setting.watch.is_empty() && setting.ignores_other_traffic();
        if measures_nothing || self.routine_at.is_some_and(|end| end <= now) {
            (setting.mode, self.routine_at) = (Mode::Routine, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const A: &str = "10.0.0.1";
    const B: &str = "10.0.0.2";

    fn second(second: u64) -> Time {
        Time(second * 1_000_000_000)
    }

    fn until(host: &str, end: u64) -> Value {
        json!({"host": host, "expires_ns": second(end).0})
    }

    fn setting(mode: &str, watch: Value) -> ModeSetting {
        from_value(json!({"mode": mode, "watch": watch})).unwrap()
    }

    fn starting(mode: &str, watch: Value) -> Settings {
        Settings { monitoring: setting(mode, watch), ..Settings::default() }
    }

    fn order(settings: &mut Settings, host: &str, for_seconds: Option<u64>) -> Option<Time> {
        settings
            .add(WatchOrder { watch: from_value(json!([host])).unwrap(), for_seconds }, second(0))
            .unwrap()
    }

    fn at(mut settings: Settings, now: u64) -> ModeSetting {
        settings.expire(second(now));
        settings.monitoring
    }

    #[test]
    fn an_order_that_ends_leaves_what_it_found() {
        for mode in ["routine", "maintenance"] {
            for watch in [json!([]), json!([A]), json!([B]), json!([until(B, 99)])] {
                let mut settings = starting(mode, watch.clone());
                let stays = mode == "maintenance" && watch == json!([A]);
                assert_eq!(order(&mut settings, A, Some(10)), Some(second(10)).filter(|_| !stays));
                assert!(at(settings.clone(), 9).watched().iter().any(|entry| entry.to_string() == A));
                assert_eq!(at(settings, 10), setting(mode, watch));
            }
        }
    }

    #[test]
    fn no_order_cuts_another_short() {
        for (first, next) in [(Some(10), Some(20)), (Some(20), Some(10)), (None, Some(10)), (Some(10), None)]
        {
            for other in [A, B] {
                let mut settings = Settings::default();
                order(&mut settings, A, first);
                order(&mut settings, other, next);
                let longest = if first.unwrap_or(99) > next.unwrap_or(99) { A } else { other };
                let watched =
                    |now| Vec::from_iter(at(settings.clone(), now).watched().iter().map(|it| it.to_string()));
                assert_eq!(watched(19), [longest]);
                assert_eq!(at(settings, 20).mode == Mode::Routine, first.and(next).is_some());
            }
        }
    }

    #[test]
    fn a_whole_list_returns_to_routine_only_if_nothing_lasting_was_asked_for() {
        for (mode, before, new, expected) in [
            ("routine", json!([]), json!([until(A, 10)]), setting("routine", json!([]))),
            ("routine", json!([B]), json!([B, until(A, 10)]), setting("routine", json!([B]))),
            ("routine", json!([]), json!([B, until(A, 10)]), setting("maintenance", json!([B]))),
            ("maintenance", json!([B]), json!([B, until(A, 10)]), setting("maintenance", json!([B]))),
            ("maintenance", json!([A]), json!([until(A, 10)]), setting("routine", json!([]))),
            ("maintenance", json!([]), json!([until(A, 10)]), setting("maintenance", json!([]))),
        ] {
            let mut settings = starting(mode, before.clone());
            settings.set_monitoring(setting("maintenance", new.clone()));
            assert_eq!(at(settings, 10), expected, "from {mode} {before} to {new}");
        }
    }

    #[test]
    fn removing_a_watch_keeps_its_end_and_asking_for_the_mode_lifts_it() {
        for (new, mode) in [(json!([B]), Mode::Routine), (json!([B, until(A, 10)]), Mode::Maintenance)] {
            let mut settings = starting("routine", json!([B]));
            order(&mut settings, A, Some(10));
            settings.set_monitoring(setting("maintenance", new));
            assert_eq!(at(settings, 10).mode, mode);
        }
    }

    #[test]
    fn an_expiry_never_leaves_nothing_measured() {
        let ignoring = json!({"mode": "maintenance", "watch": [until(A, 10)], "other_traffic": "ignore"});
        let settings = Settings { monitoring: from_value(ignoring).unwrap(), ..Settings::default() };
        assert_eq!(at(settings, 10).mode, Mode::Routine);
    }
}

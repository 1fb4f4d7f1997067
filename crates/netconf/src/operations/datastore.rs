//! The operations on the running datastore.

use rocetap_control::Error;

use super::parameters::parameters;
use super::{Answer, Context, ok};
use crate::config::{self, Operation};
use crate::error::RpcError;
use crate::filter::Filter;
use crate::state;
use crate::xml::Element;

fn data(nodes: impl IntoIterator<Item = Element>, filter: &Filter) -> Answer {
    Ok(Element::new("data", nodes.into_iter().filter_map(|node| filter.select(node))))
}

impl Context<'_> {
    pub(super) fn get(&self, operation: &Element) -> Answer {
        let [filter] = parameters(operation, ["filter"])?;
        let filter = Filter::of(filter.given)?;
        data(state::all(self.shared, &filter)?, &filter)
    }

    pub(super) fn get_config(&self, operation: &Element) -> Answer {
        let [source, filter] = parameters(operation, ["source", "filter"])?;
        source.running()?;
        let settings = self.shared.sources.control.settings();
        data([config::monitoring(&settings), config::thresholds(&settings)], &Filter::of(filter.given)?)
    }

    pub(super) fn edit_config(&self, operation: &Element) -> Answer {
        let names = ["target", "default-operation", "test-option", "error-option", "config"];
        let [target, default, test, on_error, config] = parameters(operation, names)?;
        target.running()?;
        let default = default.choice(&[
            ("merge", Operation::Merge),
            ("replace", Operation::Replace),
            ("none", Operation::None),
        ])?;
        let is_test = test.choice(&[("test-then-set", false), ("set", false), ("test-only", true)])?;
        if on_error.choice(&[
            ("stop-on-error", false),
            ("rollback-on-error", false),
            ("continue-on-error", true),
        ])? {
            let message = "an edit is made whole or not at all: leave out continue-on-error";
            return Err(RpcError::protocol("operation-not-supported", message));
        }
        if is_test { self.test(config.required()?, default) } else { self.set(config.required()?, default) }
    }

    pub(super) fn copy_config(&self, operation: &Element) -> Answer {
        let [target, source] = parameters(operation, ["target", "source"])?;
        target.running()?;
        source.required()?;
        self.set(source.inline().ok_or_else(|| source.invalid("give a config element"))?, Operation::Replace)
    }

    pub(super) fn validate(&self, operation: &Element) -> Answer {
        let [source] = parameters(operation, ["source"])?;
        match source.inline() {
            Some(config) => self.test(config, Operation::Replace),
            // Nothing that is invalid gets into it.
            None => source.running().and_then(|()| ok()),
        }
    }

    pub(super) fn lock(&self, operation: &Element) -> Answer {
        let [target] = parameters(operation, ["target"])?;
        target.running()?;
        self.shared.sources.control.lock(&self.author).map_err(|lock| {
            let holder = lock.holder.session.unwrap_or(0);
            RpcError::protocol("lock-denied", Error::Locked(lock)).info("session-id", holder)
        })?;
        tracing::info!("{} has locked the settings", self.author.name);
        ok()
    }

    pub(super) fn unlock(&self, operation: &Element) -> Answer {
        let [target] = parameters(operation, ["target"])?;
        target.running()?;
        if !self.shared.sources.control.unlock(self.id) {
            return Err(RpcError::protocol("operation-failed", "this session does not hold the lock"));
        }
        tracing::info!("{} has unlocked the settings", self.author.name);
        ok()
    }

    fn test(&self, config: &Element, default: Operation) -> Answer {
        let control = &self.shared.sources.control;
        control.check(&config::edited(&control.settings(), config, default)?.0)?;
        ok()
    }

    fn set(&self, config: &Element, default: Operation) -> Answer {
        self.shared.sources.control.edit(&self.author, |old| config::edited(old, config, default))?;
        ok()
    }
}

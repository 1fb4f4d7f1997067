//! The appliance's health as the HTTP API gives it, for another transport.

use std::sync::Arc;

use super::Shared;
use super::period::Period;
use crate::{Appliance, Report};

#[derive(Clone)]
pub struct Health(pub(super) Arc<Shared>);

impl Health {
    pub fn appliance(&self) -> Arc<Appliance> {
        self.0.appliance()
    }

    /// What fails `/healthz`.
    pub fn fault(&self) -> Option<String> {
        self.0.fault()
    }

    pub fn is_history_failing(&self) -> bool {
        self.0.history.health().is_failing
    }

    /// The verdict and the warnings of the default period.
    pub fn overview(&self) -> Result<Report, String> {
        let during = self.0.during(Period::Default).map_err(|error| error.into_message())?;
        Ok(during.report(&self.0, Report::overview))
    }
}

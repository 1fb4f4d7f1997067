//! When a watch ends. It is a time of the calendar, so that it holds across restarts.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Error;

pub const LONGEST_WATCH: Duration = Duration::from_secs(366 * 24 * 3600);
const SECOND_NS: u64 = 1_000_000_000;

/// Nanoseconds since 1970. As text it is RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    pub fn now() -> Self {
        Self(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    }

    /// Rounded up to a whole second, which reads well and survives JavaScript's numbers.
    pub(crate) fn after(self, seconds: u64) -> Result<Self, Error> {
        if !(1..=LONGEST_WATCH.as_secs()).contains(&seconds) {
            return Err(Error::Duration(seconds));
        }
        Ok(Self((self.0.div_ceil(SECOND_NS) + seconds).saturating_mul(SECOND_NS)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Every u64 is within its range.
        Timestamp::from_nanosecond(self.0.into()).unwrap_or_default().fmt(f)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ns = text.parse::<Timestamp>().ok().and_then(|time| time.as_nanosecond().try_into().ok());
        ns.map(Self).ok_or_else(|| {
            format!("{text:?} is no time from 1970 to 2553 with its zone, such as 2030-01-31T18:00:00Z")
        })
    }
}

//! `--baseline`: the report of a good day.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rocetap_control::read_text;
use rocetap_export::Report;
use rocetap_findings::{Profile, Thresholds};
use rocetap_stats::PairFilter;

/// Far more than the limits of a report allow.
const MAX_BYTES: u64 = 256 << 20;

pub(super) struct Baseline<'a> {
    path: &'a Path,
    profile: Profile,
}

impl<'a> Baseline<'a> {
    pub fn load(path: &'a Path) -> Result<Self> {
        let read = || {
            let profile: Profile = serde_json::from_str(&read_text(path, MAX_BYTES)?)
                .map_err(|error| anyhow!("it is not what `rocetap analyze --json` prints ({error})"))?;
            ensure!(
                profile.schema == 1,
                "it has report schema {}, which a later release wrote",
                profile.schema
            );
            Ok(Self { path, profile })
        };
        read().with_context(|| format!("cannot use {} as a baseline", path.display()))
    }

    pub fn apply(
        &self,
        report: &mut Report,
        thresholds: &Thresholds,
        pairs: Option<PairFilter>,
    ) -> Result<()> {
        let compared = report.compare(&self.profile, Some(thresholds), pairs);
        compared.map_err(|why| anyhow!("cannot use {} as a baseline: {why}", self.path.display()))
    }
}

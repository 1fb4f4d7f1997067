//! The finding tier: the series that become one alert for each finding.

pub mod blamed;
mod clock;
mod ledger;
#[cfg(test)]
mod tests;

use rocetap_control::Names;
use rocetap_findings::{Severity, Snapshot};

use self::clock::Clock;
use self::ledger::{Ledger, Statement};
use super::scrape::{Sample, ScrapeBuilder, Tier, gauge};

#[derive(Default)]
pub(super) struct FindingTier {
    clock: Clock,
    ledger: Ledger,
}

fn stating(name: &'static str, help: &'static str, statement: &Statement) -> Sample {
    gauge(name, help, 1.0)
        .with("kind", statement.kind)
        .with("severity", statement.severity.name())
        .with("culprit", &statement.culprit)
        .with("job_name", &statement.jobs)
        .with("point", &statement.point)
}

impl FindingTier {
    pub fn write(&mut self, builder: &mut ScrapeBuilder, snapshot: &Snapshot, names: &Names) {
        let omitted = self.ledger.follow(&snapshot.findings, names, self.clock.read(snapshot.stats.points()));
        for (id, alert) in self.ledger.alerts() {
            let statements = [
                stating(
                    "raised",
                    "Always 1. The labels are those of the finding's alert, and change only if it turns critical.",
                    &alert.raised,
                ),
                stating("info", "Always 1. The labels say what the finding is now.", &alert.latest),
            ];
            let help = "Always 1. One series for each point that saw the finding, up to 8.";
            let seen = alert.points.iter().map(|point| gauge("seen", help, 1.0).with("point", point));
            builder.add(
                Tier::prefixed("finding_"),
                &[("finding", id.into())],
                statements.into_iter().chain(seen),
            );
        }
        let counts = [Severity::Warning, Severity::Critical].map(|severity| {
            let count = omitted.iter().filter(|&&it| it == severity).count();
            gauge(
                "findings_omitted",
                "Findings that have no series, and so no alert, for lack of room.",
                count as f64,
            )
            .with("severity", severity.name())
        });
        builder.add(Tier::PLAIN, &[], counts);
    }
}

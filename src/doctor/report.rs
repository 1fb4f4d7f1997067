//! The outcome of each check. A problem cannot be recorded without its remedy.

use std::fmt;

pub const CORRECT_IT: &str = "correct it, and run `rocetap doctor` again";

enum Verdict {
    Pass,
    /// rocetap runs, but may miss packets or fail its readers.
    Warn(String),
    /// rocetap does not start.
    Fail(String),
}

#[derive(Default)]
pub struct Report(Vec<(&'static str, String, Verdict)>);

impl Report {
    pub fn pass(&mut self, topic: &'static str, fact: impl Into<String>) {
        self.0.push((topic, fact.into(), Verdict::Pass));
    }

    pub fn warn(&mut self, topic: &'static str, fact: impl Into<String>, remedy: impl Into<String>) {
        self.0.push((topic, fact.into(), Verdict::Warn(remedy.into())));
    }

    pub fn fail(&mut self, topic: &'static str, fact: impl Into<String>, remedy: impl Into<String>) {
        self.0.push((topic, fact.into(), Verdict::Fail(remedy.into())));
    }

    /// Records `fact` as passed if `checks` finds no problem.
    pub fn pass_unless(
        &mut self,
        topic: &'static str,
        fact: impl Into<String>,
        checks: impl FnOnce(&mut Self),
    ) {
        let before = self.0.len();
        checks(self);
        if self.0.len() == before {
            self.pass(topic, fact);
        }
    }

    pub fn failures(&self) -> usize {
        self.0.iter().filter(|(.., verdict)| matches!(verdict, Verdict::Fail(_))).count()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(topic, fact, verdict)| {
            let (word, remedy) = match verdict {
                Verdict::Pass => return writeln!(f, "ok    {topic:<10} {fact}"),
                Verdict::Warn(remedy) => ("warn", remedy),
                Verdict::Fail(remedy) => ("FAIL", remedy),
            };
            writeln!(f, "{word}  {topic:<10} {fact}\n{:17}-> {remedy}", "")
        })
    }
}

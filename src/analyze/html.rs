//! `--html`: the page as one file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use rocetap_control::Names;
use rocetap_export::{Report, page};
use rocetap_stats::Snapshot;

use super::args::{Args, is_dash};

const NAMED_CAPTURES: usize = 3;

pub(super) struct Html<'a> {
    path: &'a Path,
    out: Box<dyn Write>,
}

impl<'a> Html<'a> {
    /// Comes before the reading, so that a wrong path costs no wait.
    pub fn create(path: &'a Path) -> Result<Self> {
        let refusal =
            |error| anyhow!("cannot write {}: {error}; name a file in a writable directory", path.display());
        let out: Box<dyn Write> = if is_dash(path) {
            Box::new(io::stdout())
        } else {
            Box::new(File::create(path).map_err(refusal)?)
        };
        Ok(Self { path, out })
    }

    pub fn write(mut self, args: &Args, stats: &Snapshot, report: &Report, names: &Names) -> Result<()> {
        let html = page::render(stats, report, names, &title(args))?;
        let written = self.out.write_all(html.as_bytes()).and_then(|()| self.out.flush());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The captures' names without their directories, which are no business of the report's readers.
fn title(args: &Args) -> String {
    let captures: Vec<_> = args.points().into_iter().flat_map(|(_, captures)| captures).collect();
    let name = |path: &Path| match is_dash(path) {
        true => "standard input".to_owned(),
        false => path.file_name().unwrap_or_default().display().to_string(),
    };
    let mut parts: Vec<_> = captures.iter().take(NAMED_CAPTURES).map(|path| name(path)).collect();
    parts.extend(
        (captures.len() > NAMED_CAPTURES).then(|| format!("{} more", captures.len() - NAMED_CAPTURES)),
    );
    parts.join(", ")
}

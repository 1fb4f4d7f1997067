//! `--html` and `--bundle`: the files that are written once the report is final.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use arrayvec::ArrayVec;
use rocetap_capture::Reader;
use rocetap_control::Names;
use rocetap_export::Report;
use rocetap_export::bundle::{Header, Picker};
use rocetap_stats::Selection;
use rocetap_track::{LinkType, Tracker};

use super::args::{Args, is_dash};

const NAMED_CAPTURES: usize = 3;

pub(super) struct Output<'a> {
    path: &'a Path,
    out: Box<dyn Write>,
}

impl<'a> Output<'a> {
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

    pub fn write(mut self, bytes: &[u8]) -> Result<()> {
        let written = self.out.write_all(bytes).and_then(|()| self.out.flush());
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// The captures' names without their directories, which are no business of the report's readers.
pub(super) fn title(args: &Args) -> String {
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

/// Reads the captures again, for the frames of the report's findings.
pub(super) fn headers(
    args: &Args,
    report: &Report,
    names: &Names,
    selection: Option<&Selection>,
) -> Result<Vec<Header>> {
    let mut headers = Vec::new();
    for (point, (_, captures)) in args.points().into_iter().enumerate() {
        let (mut reader, mut picker) =
            (Reader::open(&captures, LinkType::from_pcap)?, Picker::new(report, point, selection));
        names.subnet().map(|subnet| reader.rewind(subnet.clone())).transpose()?;
        while picker.wants_more() {
            let mut records = ArrayVec::<_, { Tracker::BURST }>::new();
            reader.read_burst(&mut records, |record| record)?;
            if records.is_empty() {
                break;
            }
            records.into_iter().for_each(|it| picker.offer(it.time_ns, it.link, it.data, it.wire_len));
        }
        headers.extend(picker.finish());
    }
    Ok(headers)
}

//! One zip file to hand to a vendor: the report, the headers of its findings, and their flows.

mod disguise;
mod flows;
mod headers;
mod lids;

use std::io::{self, Cursor, Write};

use rocetap_control::Names;
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use self::disguise::Disguise;
pub(crate) use self::headers::pcapng;
pub use self::headers::{Header, Picker};
use crate::{Report, text, write_json};

const FORMAT: &str = "rocetap bundle v1";

/// With `anonymize`, every name, address, LID and MAC address is replaced, alike in all of its files.
pub fn zip(report: &Report, names: &Names, headers: Vec<Header>, anonymize: bool) -> io::Result<Vec<u8>> {
    let mut disguise = anonymize.then(Disguise::default);
    let disguised = disguise.as_mut().map(|disguise| disguise.report(report, names));
    let (report, names) = disguised.as_ref().map_or((report, names), |(report, names)| (report, names));
    let mut json = Vec::new();
    write_json(&mut json, report, names)?;
    let mut texts = [json, text::render(report, names).into_bytes(), flows::csv(report, &headers)?];
    let headers = match &mut disguise {
        Some(disguise) => {
            texts = texts.map(|text| disguise.text(&String::from_utf8_lossy(&text)).into_bytes());
            headers.into_iter().filter_map(|header| disguise.header(header)).collect()
        }
        None => headers,
    };
    let capture = pcapng(&Vec::from_iter(report.points.iter().map(|point| &*point.name)), headers)?;

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.set_comment(FORMAT)?;
    for (name, bytes) in ["report.json", "report.txt", "flows.csv", "headers.pcapng"]
        .into_iter()
        .zip(texts.iter().chain([&capture]))
    {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}

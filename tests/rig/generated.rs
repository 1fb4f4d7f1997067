//! Text in the docs that is generated from the code, between two marker lines.

use super::{project_file, project_text};

const REWRITE: &str = "UPDATE_DOCS=1 cargo test --test prometheus_scrape --test api_spec generated";

/// Fails unless each named block of the file holds its text. With `UPDATE_DOCS` set, rewrites the file.
#[track_caller]
pub fn check(path: &str, blocks: &[(impl AsRef<str>, String)]) {
    let checked_in = project_text(path);
    let mut fresh = checked_in.clone();
    for (name, text) in blocks {
        let marker = format!("generated: {}", name.as_ref());
        let is_marker = |line: &str| line.trim_end().trim_end_matches(" -->").ends_with(&marker);
        let mut lines = fresh.split_inclusive('\n');
        let mut kept: String = lines.by_ref().take_while(|line| !is_marker(line)).collect();
        let opening = fresh[kept.len()..].split_inclusive('\n').next();
        kept += opening.unwrap_or_else(|| panic!("{path} has no marker `{marker}`"));
        let rest: String = lines.skip_while(|line| !line.contains("end of generated")).collect();
        assert!(!rest.is_empty(), "{path}: nothing ends `{marker}`");
        fresh = kept + text + &rest;
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(project_file(path), fresh).unwrap();
    }
    let difference = fresh.lines().zip(checked_in.lines()).find(|(fresh, old)| fresh != old);
    assert!(fresh == checked_in, "{path} is stale at {difference:#?}\nRewrite it with: {REWRITE}");
}

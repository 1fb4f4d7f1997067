use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rocetap_findings::{Finding, Kind, Severity};
use serde_json::Value;
use tempfile::TempDir;

use super::*;

fn finding(id: u64, end_ns: u64) -> Finding {
    Finding {
        id: id.to_string(),
        kind: Kind::PacketLoss,
        severity: Severity::Warning,
        point: "leaf".into(),
        src: None,
        dst: None,
        hosts: Vec::new(),
        start_ns: id,
        end_ns,
        ongoing: true,
        summary: String::new(),
        evidence: BTreeMap::new(),
        qps: Vec::new(),
        advice: String::new(),
    }
}

fn note(journal: &FindingsJournal, id: u64, end_ns: u64) {
    journal.update(&[finding(id, end_ns)]);
    journal.save();
}

/// The ends of the findings that a new run reads, latest first.
fn ends(path: &Path) -> Vec<u64> {
    let (found, _) = FindingsJournal::open(path).unwrap().during(0..=u64::MAX, usize::MAX);
    let found = found.iter().map(|json| serde_json::from_str::<Value>(json.get()).unwrap());
    found
        .inspect(|found| assert_eq!(found["ongoing"], false))
        .map(|found| found["end_ns"].as_u64().unwrap())
        .collect()
}

#[test]
fn a_torn_line_costs_only_itself() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("new/findings.jsonl");
    let journal = FindingsJournal::open(&path).unwrap();
    note(&journal, 1, 10);
    note(&journal, 1, 20);
    let whole = fs::read(&path).unwrap();
    let first_line = whole.len() / 2;
    for (len, expected) in [(4, &[30][..]), (first_line + 50, &[30, 10]), (whole.len() - 1, &[30, 20])] {
        fs::write(&path, &whole[..len]).unwrap();
        note(&FindingsJournal::open(&path).unwrap(), 2, 30);
        assert_eq!(ends(&path), expected);
    }
}

#[test]
fn what_a_full_disk_refuses_is_written_later() {
    let directory = TempDir::new().unwrap();
    let (path, aside) = (directory.path().join("findings"), directory.path().join("aside"));
    let journal = FindingsJournal::open(&path).unwrap();
    note(&journal, 1, 10);
    fs::rename(&path, &aside).unwrap();
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    note(&journal, 2, 20);
    assert_eq!((journal.failed_writes(), journal.during(0..=99, 9).0.len()), (1, 2));
    fs::rename(&aside, &path).unwrap();
    journal.save();
    assert_eq!(ends(&path), [20, 10]);

    fs::remove_file(&path).unwrap();
    note(&journal, 3, 30);
    assert_eq!(ends(&path), [30, 20, 10]);
}

#[test]
fn the_journal_and_its_file_are_bounded() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("findings");
    let journal = FindingsJournal::open(&path).unwrap();
    for round in 0..10 {
        journal.update(&Vec::from_iter((round * 4000..(round + 1) * 4000).map(|id| finding(id, id))));
        journal.save();
    }
    assert!(fs::read_to_string(&path).unwrap().lines().count() <= 25_000);
    assert!(ends(&path).into_iter().eq((30_000..40_000).rev()));
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("findings");
    for (text, cause) in [("listen = 1\n", "not a journal"), (r#"{"format":2}"#, "another version")] {
        fs::write(&path, text).unwrap();
        assert!(FindingsJournal::open(&path).err().unwrap().to_string().contains(cause));
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

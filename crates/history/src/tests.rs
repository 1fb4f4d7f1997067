use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use rocetap_findings::{Finding, Kind, Severity};
use tempfile::TempDir;

use super::*;

fn finding(id: u64, end_ns: u64) -> Finding {
    Finding {
        place: Default::default(),
        id: id.to_string(),
        kind: Kind::PacketLoss,
        severity: Severity::Warning,
        point: "leaf".into(),
        src: None,
        dst: None,
        hosts: Vec::new(),
        mac: None,
        start_ns: id,
        end_ns,
        ongoing: true,
        summary: String::new(),
        evidence: BTreeMap::new(),
        qps: Vec::new(),
        advice: String::new(),
        filter: String::new(),
    }
}

fn note(journal: &FindingsJournal, id: u64, end_ns: u64) {
    journal.update(&[finding(id, end_ns)]);
    journal.save_to_file();
}

/// The ends of the findings that a new run reads, latest first.
fn ends(path: &Path) -> Vec<u64> {
    let (found, _) = open(path).unwrap().find(|_| true, usize::MAX);
    found.iter().inspect(|found| assert!(!found.ongoing)).map(|found| found.end_ns).collect()
}

fn open(path: &Path) -> io::Result<FindingsJournal> {
    FindingsJournal::open(Vec::new(), Some(path))
}

#[test]
fn a_torn_line_costs_only_itself() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("new/findings.jsonl");
    let journal = open(&path).unwrap();
    note(&journal, 1, 10);
    note(&journal, 1, 20);
    let whole = fs::read(&path).unwrap();
    let first_line = whole.len() / 2;
    for (len, expected) in [(4, &[30][..]), (first_line + 50, &[30, 10]), (whole.len() - 1, &[30, 20])] {
        fs::write(&path, &whole[..len]).unwrap();
        note(&open(&path).unwrap(), 2, 30);
        assert_eq!(ends(&path), expected);
    }
}

#[test]
fn what_a_full_disk_refuses_is_written_later() {
    let directory = TempDir::new().unwrap();
    let (path, aside) = (directory.path().join("findings"), directory.path().join("aside"));
    let journal = open(&path).unwrap();
    note(&journal, 1, 10);
    fs::rename(&path, &aside).unwrap();
    std::os::unix::fs::symlink("/dev/full", &path).unwrap();
    note(&journal, 2, 20);
    assert_eq!((journal.failed_writes(), journal.find(|_| true, 9).0.len()), (1, 2));
    fs::rename(&aside, &path).unwrap();
    journal.save_to_file();
    assert_eq!(ends(&path), [20, 10]);

    fs::remove_file(&path).unwrap();
    note(&journal, 3, 30);
    assert_eq!(ends(&path), [30, 20, 10]);
}

#[test]
fn a_withdrawn_finding_leaves_the_store_and_the_file() {
    let directory = TempDir::new().unwrap();
    let (file, findings_file) = (directory.path().join("history"), directory.path().join("findings"));
    let settings =
        Settings { file: Some(file), findings_file: Some(findings_file.clone()), ..Settings::default() };
    let run = |list: Vec<Finding>, withdrawn: &[&str]| {
        let history = History::open(&settings, Vec::new(), Source::Live).unwrap();
        let at_start = Vec::from_iter(history.findings.find(|_| true, 9).0.into_iter().map(|it| it.id));
        let mut latest = rocetap_findings::Findings::of_list(list, 0);
        latest.withdrawn = withdrawn.iter().map(|&id| id.into()).collect();
        history.findings.follow(&latest);
        history.findings.store(|changed| lock(&history.store).put_findings(changed)).unwrap();
        history.findings.save_to_file();
        at_start
    };
    run(vec![finding(1, 10), finding(2, 20)], &[]);
    assert_eq!(run(Vec::new(), &["2", "unknown"]), ["2", "1"]);
    assert_eq!(ends(&findings_file), [10]);
    assert_eq!(run(Vec::new(), &["1"]), ["1"]);
    assert_eq!(run(Vec::new(), &[]), [""; 0]);
}

#[test]
fn the_journal_and_its_file_are_bounded() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("findings");
    let journal = open(&path).unwrap();
    for round in 0..20 {
        journal.update(&Vec::from_iter((round * 4000..(round + 1) * 4000).map(|id| finding(id, id))));
        journal.save_to_file();
    }
    assert!(fs::read_to_string(&path).unwrap().lines().count() <= 45_000);
    assert!(ends(&path).into_iter().eq((60_000..80_000).rev()));
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("findings");
    for (text, cause) in [("listen = 1\n", "not a journal"), (r#"{"format":2}"#, "another version")] {
        fs::write(&path, text).unwrap();
        assert!(open(&path).err().unwrap().to_string().contains(cause));
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

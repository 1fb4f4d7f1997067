//! The journal of findings, which answers for the night and for earlier runs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rocetap_findings::{Finding, Severity};
use serde::Deserialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::file::JournalFile;

const MAX_FINDINGS: usize = 10_000;

/// What a finding is looked up by.
#[derive(Deserialize)]
struct Head {
    id: String,
    severity: Severity,
    start_ns: u64,
    end_ns: u64,
}

/// A finding stays JSON, so that keys from other versions pass through.
struct Entry {
    head: Head,
    json: Box<RawValue>,
}

impl Entry {
    fn new(finding: &impl serde::Serialize) -> Option<Arc<Self>> {
        let json = to_raw_value(finding).ok()?;
        Some(Arc::new(Self { head: Head::deserialize(&*json).ok()?, json }))
    }
}

#[derive(Default)]
struct Entries {
    by_id: BTreeMap<String, Arc<Entry>>,
    unsaved: BTreeSet<String>,
    failed_writes: u64,
}

impl Entries {
    /// Past the limit, the mild go first, and among those the old.
    fn trim(&mut self) {
        if let excess @ 1.. = self.by_id.len().saturating_sub(MAX_FINDINGS) {
            let mut entries: Vec<_> = self.by_id.values().cloned().collect();
            entries.sort_by_key(|entry| (entry.head.severity > Severity::Info, entry.head.end_ns));
            for entry in &entries[..excess] {
                self.by_id.remove(&entry.head.id);
                self.unsaved.remove(&entry.head.id);
            }
        }
    }
}

/// The default has no file, and lasts as long as the process.
#[derive(Default)]
pub struct FindingsJournal {
    entries: Mutex<Entries>,
    /// Under a lock of its own, so that a slow disk holds up no query.
    file: Option<Mutex<JournalFile>>,
}

impl FindingsJournal {
    /// Reads the file, or creates it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut entries = Entries::default();
        let file = JournalFile::open(path, |mut finding| {
            finding.insert("ongoing".into(), false.into());
            let Some(entry) = Entry::new(&finding) else { return false };
            entries.by_id.insert(entry.head.id.clone(), entry);
            true
        })?;
        entries.trim();
        Ok(Self { entries: Mutex::new(entries), file: Some(Mutex::new(file)) })
    }

    /// Takes the latest state of some findings.
    pub fn update(&self, findings: &[Finding]) {
        let mut entries = lock(&self.entries);
        for entry in findings.iter().filter_map(Entry::new) {
            let id = entry.head.id.clone();
            if entries.by_id.get(&id).is_none_or(|known| known.json.get() != entry.json.get()) {
                entries.unsaved.insert(id.clone());
                entries.by_id.insert(id, entry);
            }
        }
        entries.trim();
    }

    /// Up to `limit` findings that overlap the period, worst first and then latest, and how many are left out.
    pub fn during(&self, period: RangeInclusive<u64>, limit: usize) -> (Vec<Box<RawValue>>, usize) {
        let overlaps = |head: &Head| head.start_ns <= *period.end() && head.end_ns >= *period.start();
        let mut found: Vec<_> =
            lock(&self.entries).by_id.values().filter(|entry| overlaps(&entry.head)).cloned().collect();
        found.sort_by_key(|entry| Reverse((entry.head.severity, entry.head.end_ns)));
        (
            found.iter().take(limit).map(|entry| entry.json.clone()).collect(),
            found.len().saturating_sub(limit),
        )
    }

    pub fn failed_writes(&self) -> u64 {
        lock(&self.entries).failed_writes
    }

    /// What cannot be written now is tried again the next time.
    pub(crate) fn save(&self) {
        let Some(mut file) = self.file.as_ref().map(lock) else { return };
        let (ids, changed, all) = {
            let mut entries = lock(&self.entries);
            let ids = std::mem::take(&mut entries.unsaved);
            let changed: Vec<_> = ids.iter().filter_map(|id| entries.by_id.get(id).cloned()).collect();
            let rewrites = !ids.is_empty() && file.is_due_for_rewrite(entries.by_id.len());
            (ids, changed, rewrites.then(|| entries.by_id.values().cloned().collect::<Vec<_>>()))
        };
        if changed.is_empty() {
            return;
        }
        let written = match all {
            Some(all) => file.rewrite(all.iter().map(|entry| &*entry.json)),
            None => file.append(changed.iter().map(|entry| &*entry.json)),
        };
        if !written {
            let mut entries = lock(&self.entries);
            entries.unsaved.extend(ids);
            entries.failed_writes += 1;
        }
    }
}

/// One failed request must not take the later ones with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

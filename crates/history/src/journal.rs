//! The findings of this run and of earlier ones. They are searched in memory, and saved to the store and the findings file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::take;
use std::path::Path;
use std::sync::{Arc, Mutex};

use rocetap_findings::{Finding, Findings, Severity};

use crate::file::JournalFile;
use crate::lock;

/// Twice what a findings file held at most, so that one can be taken in whole.
pub(crate) const MAX_FINDINGS: usize = 20_000;

#[derive(Default)]
struct Entries {
    by_id: BTreeMap<String, Arc<Finding>>,
    /// Those that have changed or gone since the store, and the file, were written.
    unstored: BTreeSet<String>,
    unfiled: BTreeSet<String>,
    failed_writes: u64,
}

impl Entries {
    /// Past the limit, the mild go first, and among those the old.
    fn trim(&mut self) {
        if let excess @ 1.. = self.by_id.len().saturating_sub(MAX_FINDINGS) {
            let mut all: Vec<_> = self.by_id.values().cloned().collect();
            all.sort_by_key(|finding| (finding.severity > Severity::Info, finding.end_ns));
            for finding in &all[..excess] {
                self.by_id.remove(&finding.id);
                self.unfiled.remove(&finding.id);
                self.unstored.insert(finding.id.clone());
            }
        }
    }
}

pub struct FindingsJournal {
    entries: Mutex<Entries>,
    /// Under a lock of its own, so that a slow disk holds up no query.
    file: Option<Mutex<JournalFile>>,
}

impl FindingsJournal {
    /// Reads the findings file, or creates it.
    pub(crate) fn open(stored: Vec<Finding>, path: Option<&Path>) -> io::Result<Self> {
        let by_id = stored.into_iter().map(|finding| (finding.id.clone(), Arc::new(finding))).collect();
        let mut entries = Entries { by_id, ..Entries::default() };
        let mut filed = BTreeMap::new();
        let take_in = |finding: Finding| _ = filed.insert(finding.id.clone(), finding.with_filter());
        let file = path.map(|path| {
            JournalFile::open(path, take_in).map_err(|error| {
                io::Error::other(format!(
                    "cannot keep findings in {}: {error}; name another findings_file",
                    path.display()
                ))
            })
        });
        let file = file.transpose()?.map(Mutex::new);
        for (id, finding) in filed {
            if entries.by_id.get(&id).is_none_or(|known| known.end_ns < finding.end_ns) {
                entries.unstored.insert(id.clone());
                entries.by_id.insert(id, Arc::new(finding));
            }
        }
        entries.trim();
        Ok(Self { entries: Mutex::new(entries), file })
    }

    /// Takes the latest state of this run's findings.
    pub fn follow(&self, latest: &Findings) {
        self.withdraw(&latest.withdrawn);
        self.update(&latest.list);
    }

    fn withdraw(&self, ids: &[String]) {
        let mut entries = lock(&self.entries);
        for id in ids {
            if entries.by_id.remove(id).is_some() {
                entries.unstored.insert(id.clone());
                entries.unfiled.extend(self.file.as_ref().map(|_| id.clone()));
            }
        }
    }

    pub(crate) fn update(&self, findings: &[Finding]) {
        let mut entries = lock(&self.entries);
        for finding in findings {
            if entries.by_id.get(&finding.id).is_none_or(|known| **known != *finding) {
                entries.unstored.insert(finding.id.clone());
                entries.unfiled.extend(self.file.as_ref().map(|_| finding.id.clone()));
                entries.by_id.insert(finding.id.clone(), Arc::new(finding.clone()));
            }
        }
        entries.trim();
    }

    pub fn get(&self, id: &str) -> Option<Arc<Finding>> {
        lock(&self.entries).by_id.get(id).cloned()
    }

    /// Up to `limit` of those that are wanted, worst first and then latest, and how many are left out.
    pub fn find(&self, is_wanted: impl Fn(&Finding) -> bool, limit: usize) -> (Vec<Finding>, usize) {
        let mut found: Vec<_> = lock(&self.entries).by_id.values().cloned().collect();
        found.retain(|finding| is_wanted(finding));
        found.sort_by_key(|finding| Reverse((finding.severity, finding.end_ns)));
        (
            found.iter().take(limit).map(|finding| Finding::clone(finding)).collect(),
            found.len().saturating_sub(limit),
        )
    }

    pub fn failed_writes(&self) -> u64 {
        lock(&self.entries).failed_writes
    }

    /// `write` gets each id with its finding, unless that is gone. If it fails, they are offered again.
    pub(crate) fn store<E>(
        &self,
        write: impl FnOnce(&[(String, Option<Arc<Finding>>)]) -> Result<(), E>,
    ) -> Result<(), E> {
        let changed = {
            let Entries { by_id, unstored, .. } = &mut *lock(&self.entries);
            Vec::from_iter(take(unstored).into_iter().map(|id| (id.clone(), by_id.get(&id).cloned())))
        };
        write(&changed)
            .inspect_err(|_| lock(&self.entries).unstored.extend(changed.into_iter().map(|(id, _)| id)))
    }

    /// What cannot be written now is tried again the next time.
    pub(crate) fn save_to_file(&self) {
        let Some(mut file) = self.file.as_ref().map(lock) else { return };
        let (ids, changed, all) = {
            let mut entries = lock(&self.entries);
            let ids = take(&mut entries.unfiled);
            let changed: Vec<_> = ids.iter().filter_map(|id| entries.by_id.get(id).cloned()).collect();
            // The format has no line that takes a finding back.
            let has_withdrawn = changed.len() < ids.len();
            let rewrites = has_withdrawn || !ids.is_empty() && file.is_due_for_rewrite(entries.by_id.len());
            (ids, changed, rewrites.then(|| entries.by_id.values().cloned().collect::<Vec<_>>()))
        };
        if ids.is_empty() {
            return;
        }
        let written = match all {
            Some(all) => file.rewrite(all.iter().map(|finding| &**finding)),
            None => file.append(changed.iter().map(|finding| &**finding)),
        };
        if !written {
            let mut entries = lock(&self.entries);
            entries.unfiled.extend(ids);
            entries.failed_writes += 1;
        }
    }
}

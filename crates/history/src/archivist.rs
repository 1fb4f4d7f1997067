//! The thread that writes the history, and the queue that leads to it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, bounded};
use rocetap_findings::{Findings, Publisher, Reader};
use rocetap_stats::{SECOND_NS, Sighting, Source, StoredSlice, Update};
use rocetap_track::Endpoint;
use rocetap_watchdog::Heartbeat;

use crate::exhibits::Exhibits;
use crate::intake::{Closed, Intake};
use crate::store::{Result, Slot, Store};
use crate::{Error, History, lock};

/// A live queue outlasts a disk that stalls for some seconds. A file waits.
const QUEUE_LEN: [usize; 2] = [1 << 14, 1 << 6];
const QUEUE_BYTES: usize = 256 << 20;
/// What waits for a full disk. Past it the oldest is given up, and shows as not measured.
const UNSAVED_BYTES: usize = 64 << 20;
const TRANSACTION_BYTES: usize = 1 << 20;
const SAVE_EVERY: Duration = Duration::from_millis(200);
/// For the findings file, and after a failure.
const SELDOM: Duration = Duration::from_secs(5);

/// A host's job now: empty for none, and `None` where no host has a name.
pub type JobOf = Box<dyn Fn(Endpoint) -> Option<String> + Send>;

enum Entry {
    Second(usize, u64, StoredSlice),
    Measured(usize, Range<u64>),
    Exhibit(String, Vec<Sighting>),
    Job(Endpoint, u64, String),
}

impl Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::Second(.., slice) => slice.bytes(),
            Self::Exhibit(_, sightings) => 128 * sightings.len(),
            Self::Measured(..) | Self::Job(..) => 128,
        }
    }
}

pub struct Archivist {
    history: Arc<History>,
    /// Each with whether any of its point were dropped before it.
    updates: Receiver<(Update, bool)>,
    queued_bytes: Arc<AtomicUsize>,
    reader: Reader,
    findings: Option<Arc<Findings>>,
    /// These three are by point.
    intakes: Vec<Intake>,
    has_gap: Vec<bool>,
    pending: Vec<BTreeSet<Slot>>,
    exhibits: Exhibits,
    job_of: JobOf,
    jobs: HashMap<Endpoint, String>,
    unsaved: VecDeque<Entry>,
    unsaved_bytes: usize,
    is_failing: bool,
}

impl Archivist {
    /// Call it before the publisher has any recorder.
    pub fn new(
        history: Arc<History>,
        publisher: &mut Publisher,
        job_of: JobOf,
    ) -> std::result::Result<Self, Error> {
        let (queue, updates) = bounded(QUEUE_LEN[usize::from(history.source == Source::File)]);
        let (queued_bytes, mut has_dropped) =
            (Arc::new(AtomicUsize::new(0)), vec![false; history.points.len()]);
        let (shared, queued) = (history.clone(), queued_bytes.clone());
        publisher.chronicle(move |update| {
            let (point, bytes) = (update.point, update.bytes());
            let has_room = queued.fetch_add(bytes, Relaxed) < QUEUE_BYTES;
            has_dropped[point] = match shared.source {
                Source::File => queue.send((update, false)).is_err(),
                Source::Live => !has_room || queue.try_send((update, has_dropped[point])).is_err(),
            };
            if has_dropped[point] {
                queued.fetch_sub(bytes, Relaxed);
                shared.dropped_updates.fetch_add(1, Relaxed);
            }
        });
        let (mut intakes, mut pending, store) = (Vec::new(), Vec::new(), lock(&history.store));
        for point in &history.points {
            intakes.push(Intake::new(
                point.clone(),
                history.source,
                store.measured(&point.name, &(0..u64::MAX))?,
            ));
            pending.push(store.pending(&point.name)?);
        }
        drop(store);
        let jobs = history.jobs().latest().collect();
        Ok(Self {
            has_gap: vec![false; intakes.len()],
            history,
            updates,
            queued_bytes,
            reader: publisher.reader(),
            findings: None,
            intakes,
            pending,
            exhibits: Exhibits::default(),
            job_of,
            jobs,
            unsaved: VecDeque::new(),
            unsaved_bytes: 0,
            is_failing: false,
        })
    }

    /// Returns once the publisher is dropped and all is saved.
    pub fn run(mut self) {
        let heartbeat = Heartbeat::start("the history writer");
        let [mut saved, mut filed] = [Instant::now(); 2];
        loop {
            heartbeat.beat();
            match self.updates.recv_timeout(SAVE_EVERY) {
                Ok((update, follows_drops)) => self.take(update, follows_drops),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let is_crowded = !self.is_failing && self.unsaved_bytes >= 8 * TRANSACTION_BYTES;
            if is_crowded || saved.elapsed() >= SAVE_EVERY {
                heartbeat.beat_slow();
                let is_seldom_due = filed.elapsed() >= SELDOM;
                self.save(!self.is_failing || is_seldom_due);
                saved = Instant::now();
                if is_seldom_due {
                    self.history.findings.save_to_file();
                    filed = saved;
                }
            }
        }
        heartbeat.beat_slow();
        self.flush();
    }

    /// Takes what waits in the queue, and saves all of it, the seconds that are not over included.
    pub fn flush(&mut self) {
        self.take_waiting();
        (0..self.intakes.len()).for_each(|point| self.close(point, true));
        // A request may have put back what an older snapshot held.
        self.history.findings.follow(&self.reader.latest().findings);
        self.save(true);
        self.history.findings.save_to_file();
    }

    /// For a caller that runs it in its own thread.
    pub fn take_waiting(&mut self) {
        while let Ok((update, follows_drops)) = self.updates.try_recv() {
            self.take(update, follows_drops);
        }
    }

    fn take(&mut self, mut update: Update, follows_drops: bool) {
        self.queued_bytes.fetch_sub(update.bytes(), Relaxed);
        let (point, sightings) = (update.point, update.take_sightings());
        let intake = &mut self.intakes[point];
        self.has_gap[point] |= follows_drops || !self.history.is_watched[point].load(Relaxed);
        if !sightings.is_empty() {
            return self
                .exhibits
                .hold(point, sightings.into_iter().filter(|it| !intake.is_recorded(it.time_ns)));
        }
        let is_unbroken = update.measured_since_ns.is_none() || !std::mem::take(&mut self.has_gap[point]);
        intake.take(update, is_unbroken);
        self.close(point, false);
    }

    fn close(&mut self, point: usize, takes_all: bool) {
        let mut entries = Vec::new();
        self.intakes[point].close(takes_all, |closed| match closed {
            Closed::Measured(time_ns) => entries.push(Entry::Measured(point, time_ns)),
            Closed::Second(second, slice) => {
                // The jobs of the day of a replay are not those of its capture's time.
                for host in slice.addresses().filter(|_| self.history.source == Source::Live) {
                    let job = (self.job_of)(host).or_else(|| self.jobs.contains_key(&host).then(String::new));
                    if let Some(job) = job.filter(|job| self.jobs.get(&host) != Some(job)) {
                        entries.push(Entry::Job(host, second * SECOND_NS, job.clone()));
                        self.jobs.insert(host, job);
                    }
                }
                entries.push(Entry::Second(point, second, slice.stored()));
            }
        });
        entries.into_iter().for_each(|entry| self.keep(entry));
    }

    fn keep(&mut self, entry: Entry) {
        self.unsaved_bytes += entry.bytes();
        self.unsaved.push_back(entry);
        while self.unsaved_bytes > UNSAVED_BYTES {
            self.give_up_oldest();
        }
    }

    /// A second takes with it the word that it was measured. Findings' packets are given up last.
    fn give_up_oldest(&mut self) {
        let is_traffic = |entry: &Entry| matches!(entry, Entry::Second(..) | Entry::Measured(..));
        let Some(oldest) = self.unsaved.remove(self.unsaved.iter().position(is_traffic).unwrap_or(0)) else {
            return;
        };
        self.unsaved_bytes -= oldest.bytes();
        if let Entry::Second(point, second, _) = oldest {
            self.history.dropped_updates.fetch_add(1, Relaxed);
            for entry in &mut self.unsaved {
                if let Entry::Measured(at, time_ns) = entry
                    && *at == point
                {
                    time_ns.start = time_ns.start.max((second + 1) * SECOND_NS).min(time_ns.end);
                }
            }
        }
    }

    fn follow_findings(&mut self) {
        let latest = self.reader.latest().findings.clone();
        if self.findings.replace(latest.clone()).is_some_and(|earlier| Arc::ptr_eq(&earlier, &latest)) {
            return;
        }
        // Their packets may still be in the queue.
        for (update, follows_drops) in Vec::from_iter(self.updates.try_iter().take(self.updates.len())) {
            self.take(update, follows_drops);
        }
        self.history.findings.follow(&latest);
        self.exhibits.forget_all_but(&latest.list);
        for finding in &latest.list {
            let point = self.history.points.iter().position(|point| point.name == finding.point);
            let sightings = point.map(|point| self.exhibits.claim(finding, point)).unwrap_or_default();
            if !sightings.is_empty() {
                self.keep(Entry::Exhibit(finding.id.clone(), sightings));
            }
        }
    }

    fn save(&mut self, may_write: bool) {
        self.follow_findings();
        if let (Source::Live, Some(now_ns)) = (self.history.source, self.intakes[0].now_ns) {
            self.exhibits.expire(now_ns);
        }
        if may_write {
            let written = self.write();
            match (&written, std::mem::replace(&mut self.is_failing, written.is_err())) {
                (Err(error), false) => {
                    tracing::error!("cannot write the history: {error}; it resumes when there is room")
                }
                (Ok(_), true) => tracing::info!("the history resumes"),
                _ => {}
            }
            let mut health = lock(&self.history.health);
            health.is_failing = if health.is_on_disk { self.is_failing } else { health.is_failing };
            health.has_skipped = self.intakes.iter().any(|intake| intake.has_skipped);
            health.failed_writes += u64::from(self.is_failing);
            health.bytes = written.unwrap_or(health.bytes);
        }
        *lock(&self.history.recent) = self.intakes.iter().map(|intake| intake.recent.clone()).collect();
    }

    /// Gives the store's size. Queries get their turn between its transactions.
    fn write(&mut self) -> Result<u64> {
        let history = self.history.clone();
        let write = |work: &dyn Fn(&Store) -> Result<()>| {
            lock(&history.store).write(|store| store.make_room().and_then(|()| work(store)))
        };
        history.findings.store(|changed| {
            changed.chunks(1024).try_for_each(|some| write(&|store| store.put_findings(some)))
        })?;
        while !self.unsaved.is_empty() {
            let mut bytes = 0;
            let fits = |entry: &&Entry| (bytes < TRANSACTION_BYTES).then(|| bytes += entry.bytes()).is_some();
            let count = self.unsaved.iter().take_while(fits).count();
            write(&|store| {
                let entries = || self.unsaved.iter().take(count);
                entries().try_for_each(|entry| put(store, &history, entry))?;
                if entries().any(|entry| matches!(entry, Entry::Job(..))) {
                    let jobs = Arc::new(store.jobs()?);
                    *lock(&history.jobs) = jobs;
                }
                Ok(())
            })?;
            self.unsaved_bytes -= bytes;
            let mut reached = vec![0; self.pending.len()];
            for entry in self.unsaved.drain(..count) {
                match entry {
                    Entry::Second(point, second, _) => {
                        self.pending[point].extend(Slot { tier: 0, start: second }.parent())
                    }
                    Entry::Measured(point, time_ns) => reached[point] = time_ns.end / SECOND_NS,
                    Entry::Exhibit(..) | Entry::Job(..) => {}
                }
            }
            for ((point, pending), reached) in history.points.iter().zip(&mut self.pending).zip(reached) {
                while let Some(&lowest) = pending.iter().find(|slot| slot.end() <= reached) {
                    let due = pending.iter().filter(|slot| slot.tier == lowest.tier && slot.end() <= reached);
                    let due = Vec::from_iter(due.copied());
                    write(&|store| due.iter().try_for_each(|&slot| store.sum_up(point, slot)))?;
                    due.iter().for_each(|slot| _ = pending.remove(slot));
                    pending.extend(due.iter().filter_map(|slot| slot.parent()));
                }
            }
        }
        lock(&history.store).file_bytes()
    }
}

fn put(store: &Store, history: &History, entry: &Entry) -> Result<()> {
    match entry {
        Entry::Second(point, second, slice) => store.add_second(&history.points[*point], *second, slice),
        Entry::Measured(_, time_ns) if time_ns.is_empty() => Ok(()),
        Entry::Measured(point, time_ns) => store.add_measured(&history.points[*point].name, time_ns),
        Entry::Exhibit(withdrawn, _) if history.findings.get(withdrawn).is_none() => Ok(()),
        Entry::Exhibit(finding, sightings) => store.add_exhibit(finding, sightings),
        Entry::Job(host, start_ns, job) => store.add_job(*host, *start_ns, job),
    }
}

//! The records of maintenance mode. A thread of their own writes them, so no disk can hold up live measuring.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, mem, thread};

use crossbeam::channel::{Receiver, RecvTimeoutError, SendTimeoutError, Sender, TrySendError, bounded};
use rocetap_capture::PcapngWriter;
use rocetap_control::Store;
use rocetap_stats::{IoSplit, Observer};
use rocetap_track::{Incident, Io, Message, TracedPacket};
use rocetap_watchdog::Heartbeat;

use super::excerpts::{Excerpts, Packet, Pick};
use super::file::write_line;
use super::ring::Ring;
use super::{IoRow, MessageRow, Row};

const QUEUE_LEN: usize = 1 << 16;
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// How long closing waits for a disk that hangs.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_HEADERS_LEN: usize = 256;
/// A piece is written once it reaches either size, which keeps it under `MIN_FILE_BYTES`.
const PIECE_BYTES: usize = 64 << 10;
const PIECE_PACKETS: usize = 256;

/// Each kind's index, and its name and extension.
const MESSAGES: usize = 0;
const IOS: usize = 1;
const PACKETS: usize = 2;
const KINDS: [(&str, &str); 3] = [("messages", "jsonl"), ("ios", "jsonl"), ("packets", "pcapng")];

/// Each of the three kinds of record takes at most `files` times `file_bytes` on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalSettings {
    pub directory: PathBuf,
    /// At least [`JournalSettings::MIN_FILE_BYTES`].
    pub file_bytes: u64,
    pub files: u32,
}

impl JournalSettings {
    pub const MIN_FILE_BYTES: u64 = 256 << 10;

    /// Eight files of 64 MiB.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, file_bytes: 64 << 20, files: 8 }
    }
}

/// Totals since the start, for one kind of record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JournalCounts {
    /// `messages`, `ios` or `packets`.
    pub kind: &'static str,
    pub written: u64,
    /// Lost to a full queue or a failed write.
    pub dropped: u64,
    /// For `packets`: flows whose latest packets were forgotten, because too many are watched.
    pub evicted_flows: u64,
}

#[derive(Default)]
struct Counters {
    written: AtomicU64,
    dropped: AtomicU64,
}

enum Entry {
    Message(usize, Message),
    Io(usize, Io, Option<IoSplit>),
    Packet(Pick),
}

/// An [`Observer`] that keeps the events of watched flows. It waits only if [told to](Journal::waiting_until).
pub struct Journal {
    queue: Sender<Entry>,
    /// Packets are picked before the queue, so that all which it drops are records.
    excerpts: Excerpts,
    picks: Vec<Pick>,
    /// By kind.
    offered: [u64; 3],
    patience: Option<Patience>,
    counters: Arc<[Counters; 3]>,
    /// Disconnects when the writer has ended.
    ended: Receiver<()>,
}

impl Journal {
    /// `points` holds the points' names, in order. Fails if the directory cannot be made or listed.
    pub fn start(settings: &JournalSettings, points: Vec<String>, control: Arc<Store>) -> io::Result<Self> {
        if settings.file_bytes < JournalSettings::MIN_FILE_BYTES || settings.files == 0 {
            return Err(io::Error::other("records need at least one file of at least 256 KiB"));
        }
        fs::create_dir_all(&settings.directory)?;
        let counters = Arc::<[Counters; 3]>::default();
        let output = |kind: usize| {
            let ring = Ring::new(settings, KINDS[kind].0, KINDS[kind].1)?;
            io::Result::Ok(Output { ring, kind, counters: counters.clone(), failing: false })
        };
        let writer = Writer {
            messages: Lines { output: output(MESSAGES)?, text: Vec::new(), rows: 0 },
            ios: Lines { output: output(IOS)?, text: Vec::new(), rows: 0 },
            packets: output(PACKETS)?,
            picks: Vec::new(),
            points,
            control,
        };
        let (queue, entries) = bounded(QUEUE_LEN);
        let (running, ended) = bounded(0);
        thread::Builder::new().name("records".to_owned()).spawn(move || {
            writer.run(&entries);
            drop(running);
        })?;
        let (excerpts, picks, offered) = Default::default();
        Ok(Self { queue, excerpts, picks, offered, patience: None, counters, ended })
    }

    /// For a replay, which can wait for the disk and so drops nothing. Once `is_interrupted`, it waits only a
    /// little longer.
    pub fn waiting_until(self, is_interrupted: Arc<AtomicBool>) -> Self {
        Self { patience: Some(Patience { is_interrupted, ends_at: None }), ..self }
    }

    pub fn may_wait(&self) -> bool {
        self.patience.is_some()
    }

    pub fn counts(&self) -> [JournalCounts; 3] {
        read_counts(&self.counters, self.excerpts.evicted_flows)
    }

    /// Writes what is queued, unless the disk hangs, and gives the final counts.
    pub fn close(self) -> [JournalCounts; 3] {
        drop(self.queue);
        let mut patience = self
            .patience
            .unwrap_or_else(|| Patience { is_interrupted: Arc::new(true.into()), ends_at: None });
        while self.ended.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) && patience.lasts() {}
        let mut counts = read_counts(&self.counters, self.excerpts.evicted_flows);
        for (counts, offered) in counts.iter_mut().zip(self.offered) {
            // With those that a disk which hangs has left in the queue.
            counts.dropped = offered.saturating_sub(counts.written);
            if counts.dropped > 0 {
                let JournalCounts { kind, dropped, .. } = counts;
                tracing::warn!(
                    "{dropped} of {offered} records of {kind} were dropped: the disk was full or too slow"
                );
            }
        }
        counts
    }

    /// Gives it back if it is dropped.
    fn offer(&mut self, kind: usize, entry: Entry) -> Option<Entry> {
        let mut refused = self.queue.try_send(entry).err().map(TrySendError::into_inner);
        while let Some(entry) = refused.take_if(|_| self.patience.as_mut().is_some_and(Patience::lasts)) {
            match self.queue.send_timeout(entry, LOOK_EVERY) {
                Ok(()) => {}
                Err(SendTimeoutError::Timeout(entry)) => refused = Some(entry),
                Err(SendTimeoutError::Disconnected(entry)) => (refused, self.patience) = (Some(entry), None),
            }
        }
        self.offered[kind] += 1;
        if refused.is_some() {
            self.counters[kind].dropped.fetch_add(1, Relaxed);
        }
        refused
    }

    /// After one that is dropped, so are the rest: they do not know of the gap before them.
    fn offer_picks(&mut self) {
        let mut picks = mem::take(&mut self.picks);
        let mut rest = picks.drain(..);
        if let Some(Entry::Packet(first)) = rest.find_map(|pick| self.offer(PACKETS, Entry::Packet(pick))) {
            self.offered[PACKETS] += rest.len() as u64;
            self.counters[PACKETS].dropped.fetch_add(rest.len() as u64, Relaxed);
            rest.by_ref().chain([first]).for_each(|pick| self.excerpts.note_lost(&pick.packet));
        }
        drop(rest);
        self.picks = picks;
    }
}

impl Observer for Journal {
    fn message(&mut self, point: usize, message: &Message) {
        if message.watched {
            self.offer(MESSAGES, Entry::Message(point, *message));
            self.excerpts.message(point, message, &mut self.picks);
            self.offer_picks();
        }
    }

    fn io(&mut self, point: usize, io: &Io, split: Option<IoSplit>) {
        if io.watched {
            self.offer(IOS, Entry::Io(point, *io, split));
            self.excerpts.io(point, io, &mut self.picks);
            self.offer_picks();
        }
    }

    fn incident(&mut self, point: usize, incident: &Incident) {
        if incident.watched {
            self.excerpts.incident(point, incident, &mut self.picks);
            self.offer_picks();
        }
    }

    fn traced_packet(&mut self, point: usize, traced: &TracedPacket, headers: &[u8]) {
        if traced.watched {
            let headers = headers[..headers.len().min(MAX_HEADERS_LEN)].into();
            self.excerpts.packet(Packet { point, traced: *traced, headers }, &mut self.picks);
            self.offer_picks();
        }
    }
}

fn read_counts(counters: &[Counters; 3], evicted_flows: u64) -> [JournalCounts; 3] {
    std::array::from_fn(|kind| JournalCounts {
        kind: KINDS[kind].0,
        written: counters[kind].written.load(Relaxed),
        dropped: counters[kind].dropped.load(Relaxed),
        evicted_flows: if kind == PACKETS { evicted_flows } else { 0 },
    })
}

/// How long the disk is waited for.
struct Patience {
    is_interrupted: Arc<AtomicBool>,
    ends_at: Option<Instant>,
}

impl Patience {
    fn lasts(&mut self) -> bool {
        !self.is_interrupted.load(Relaxed)
            || Instant::now() < *self.ends_at.get_or_insert_with(|| Instant::now() + CLOSE_TIMEOUT)
    }
}

struct Writer {
    messages: Lines,
    ios: Lines,
    packets: Output,
    picks: Vec<Pick>,
    points: Vec<String>,
    /// For the names, which can change.
    control: Arc<Store>,
}

impl Writer {
    fn run(mut self, entries: &Receiver<Entry>) {
        let mut flush_at = Instant::now() + FLUSH_INTERVAL;
        let heartbeat = Heartbeat::start("the records writer");
        loop {
            heartbeat.beat();
            let entry = entries.recv_timeout(flush_at.saturating_duration_since(Instant::now()));
            heartbeat.beat_slow();
            match entry {
                Ok(entry) => self.take(entry),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return self.flush(),
            }
            if Instant::now() >= flush_at {
                self.flush();
                flush_at = Instant::now() + FLUSH_INTERVAL;
            }
        }
    }

    fn take(&mut self, entry: Entry) {
        let name = |point: usize| self.points.get(point).map_or("", String::as_str);
        match entry {
            Entry::Message(point, message) => {
                self.messages.push(&MessageRow::new(name(point), &message, &self.control.names()));
            }
            Entry::Io(point, io, split) => {
                self.ios.push(&IoRow::new(name(point), &io, split, &self.control.names()));
            }
            Entry::Packet(mut pick) => {
                rocetap_wire::Packet::blank_values(pick.packet.traced.link, &mut pick.packet.headers);
                self.picks.push(pick);
            }
        }
        if self.picks.len() >= PIECE_PACKETS {
            self.flush_packets();
        }
    }

    fn flush(&mut self) {
        self.messages.flush();
        self.ios.flush();
        self.flush_packets();
    }

    fn flush_packets(&mut self) {
        let picks = mem::take(&mut self.picks);
        self.packets.append(picks.len() as u64, self.section(&picks));
    }

    /// Each piece is a section with its own interfaces, so it can be read whichever others are lost.
    fn section(&self, picks: &[Pick]) -> io::Result<Vec<u8>> {
        let mut section = PcapngWriter::of_excerpts(Vec::new())?;
        for Pick { packet: Packet { point, traced, headers }, reason, follows_gap } in picks {
            let name = self.points.get(*point).map_or("", String::as_str);
            let interface = section.interface(name, traced.link.to_pcap())?;
            if *follows_gap {
                section.start_excerpt();
            }
            section.write(interface, traced.time_ns, headers, traced.frame_len, *reason)?;
        }
        section.finish()
    }
}

struct Lines {
    output: Output,
    text: Vec<u8>,
    rows: u64,
}

impl Lines {
    fn push(&mut self, row: &impl Row) {
        write_line(&mut self.text, row).expect("a row is plain data, written to memory");
        self.rows += 1;
        if self.text.len() >= PIECE_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.output.append(mem::take(&mut self.rows), Ok(mem::take(&mut self.text)));
    }
}

struct Output {
    ring: Ring,
    kind: usize,
    counters: Arc<[Counters; 3]>,
    failing: bool,
}

impl Output {
    /// Logs only when writing stops or resumes.
    fn append(&mut self, records: u64, piece: io::Result<Vec<u8>>) {
        if records == 0 {
            return;
        }
        let result = piece.and_then(|piece| self.ring.append(&piece));
        let (name, counters) = (KINDS[self.kind].0, &self.counters[self.kind]);
        match (&result, mem::replace(&mut self.failing, result.is_err())) {
            (Err(error), false) => {
                tracing::warn!("records of {name} stop: {error}; they resume when there is room")
            }
            (Ok(()), true) => tracing::info!("records of {name} resume"),
            _ => {}
        }
        if self.failing { &counters.dropped } else { &counters.written }.fetch_add(records, Relaxed);
    }
}

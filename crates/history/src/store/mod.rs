//! History format 1: an SQLite database. It owns the connection, the schema and the cap on its size.

mod evidence;
mod jobs;
mod measured;
mod slices;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};

pub use jobs::{Jobs, Membership};
pub(crate) use slices::{Sections, Slot, TIERS};

const APPLICATION_ID: i64 = i32::from_be_bytes(*b"roce") as i64;
const FORMAT: i64 = 1;
const PAGE_BYTES: u64 = 4096;
/// The write-ahead log is moved into the file at this size. One transaction can add a few times as much.
const LOG_BYTES: u64 = 1 << 20;

/// A slice's `seconds` is its length, and `start` in seconds since 1970. Its small sections come first, to be read alone.
const SCHEMA: &str = "
    CREATE TABLE slices (point TEXT, seconds INT, start INT, step BLOB, totals BLOB, hosts BLOB, ios BLOB, pairs BLOB, qps BLOB);
    CREATE UNIQUE INDEX slices_by_time ON slices (point, seconds, start);
    CREATE TABLE expired (point TEXT, seconds INT, until INT, PRIMARY KEY (point, seconds));
    CREATE TABLE measured (point TEXT, start_ns INT, end_ns INT);
    CREATE INDEX measured_by_time ON measured (point, end_ns);
    CREATE TABLE findings (id TEXT PRIMARY KEY, json TEXT);
    CREATE TABLE exhibits (finding TEXT, sightings BLOB);
    CREATE INDEX exhibits_by_finding ON exhibits (finding);
    CREATE TABLE jobs (host BLOB, start_ns INT, job TEXT);
";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a history of rocetap")]
    Foreign,
    #[error("it has history format {0}, which a later release wrote")]
    Later(i64),
    #[error("another process is using it")]
    InUse,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Sql(rusqlite::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::DatabaseBusy) => Self::InUse,
            _ => Self::Sql(error),
        }
    }
}

impl Error {
    pub(crate) fn is_for_lack_of_room(&self) -> bool {
        match self {
            Self::Io(error) => {
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            Self::Sql(error) => {
                matches!(error.sqlite_error_code(), Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure))
            }
            _ => false,
        }
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// SQLite's integers are signed. No real time needs the top bit.
fn signed(number: u64) -> i64 {
    number.min(i64::MAX as u64) as i64
}

pub(crate) struct Store {
    db: Connection,
    max_bytes: u64,
}

impl Store {
    pub fn open(path: &Path, max_bytes: u64) -> Result<Self> {
        path.parent().map(fs::create_dir_all).transpose()?;
        // It tells who talks to whom.
        File::options().append(true).create(true).mode(0o640).open(path)?;
        Self::start(Connection::open(std::path::absolute(path)?)?, max_bytes)
    }

    pub fn in_memory(max_bytes: u64) -> Result<Self> {
        Self::start(Connection::open_in_memory()?, max_bytes)
    }

    fn start(db: Connection, max_bytes: u64) -> Result<Self> {
        db.busy_timeout(Duration::ZERO)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
        let store = Self { db, max_bytes };
        let is_new = store.number("SELECT count(*) FROM sqlite_schema")? == 0;
        match (store.number("PRAGMA application_id")?, store.number("PRAGMA user_version")?) {
            (APPLICATION_ID, FORMAT) => {}
            (APPLICATION_ID, later) => return Err(Error::Later(later)),
            (0, 0) if is_new => {}
            _ => return Err(Error::Foreign),
        }
        store.db.execute_batch(&format!(
            "PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {LOG_BYTES}",
            LOG_BYTES / PAGE_BYTES
        ))?;
        let schema =
            format!("{SCHEMA} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};");
        // Even an empty transaction takes the lock.
        store.db.execute_batch(&format!("BEGIN IMMEDIATE; {} COMMIT", if is_new { &schema } else { "" }))?;
        store.limit_pages()?;
        Ok(store)
    }

    /// The rest of the cap is for the log.
    fn max_file_bytes(&self) -> u64 {
        self.max_bytes - self.max_bytes / 8
    }

    fn limit_pages(&self) -> Result<()> {
        self.number(&format!("PRAGMA max_page_count = {}", self.max_file_bytes() / PAGE_BYTES)).map(drop)
    }

    fn number(&self, query: &str) -> Result<i64> {
        Ok(self.db.query_row(query, [], |row| row.get(0))?)
    }

    pub fn file_bytes(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count")? as u64 * PAGE_BYTES)
    }

    /// All of it is written, or none.
    pub fn write<T>(&self, work: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let transaction = self.db.unchecked_transaction()?;
        let done = work(self)?;
        transaction.commit()?;
        Ok(done)
    }

    /// Removes what is past its time, and then whatever leaves too little room for the next writes.
    pub fn make_room(&self) -> Result<()> {
        /// Keeps a transaction small when the cap has been lowered.
        const AT_ONCE: usize = 1024;
        self.expire_slices()?;
        let used_bytes =
            || Ok::<_, Error>(self.file_bytes()? - self.number("PRAGMA freelist_count")? as u64 * PAGE_BYTES);
        for _ in 0..AT_ONCE {
            let has_room = used_bytes()? <= self.max_file_bytes() - self.max_bytes / 8;
            if has_room || !(self.evict_exhibit(self.max_bytes / 8)? || self.evict_slice()?) {
                break;
            }
        }
        if self.file_bytes()? > self.max_file_bytes() {
            self.db
                .prepare(&format!("PRAGMA incremental_vacuum({AT_ONCE})"))?
                .query_map([], |_| Ok(()))?
                .try_for_each(|row| row)?;
            self.limit_pages()?;
        }
        Ok(())
    }
}

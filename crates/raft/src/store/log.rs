//! The Raft log, on raft-log's checksummed files.

use std::fmt::Debug;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fs, io};

use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::{LogIdOptionExt, RaftLogReader};
use parking_lot::Mutex;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use tokio::sync::{mpsc, oneshot};

use super::directory::Directory;
use super::invalid;
use super::record::Stored;
use crate::types::{Entry, LogId, Membership, Payload, Types, Vote, weight};

/// An append request takes entries until it holds this much.
const REPLICATION_BYTES: u64 = 1 << 20;
const CACHE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Records;

impl raft_log::Types for Records {
    type LogId = Stored<LogId>;
    type LogPayload = Stored<Payload>;
    type Vote = Stored<Vote>;
    type Callback = Synced;
    type UserData = u8;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        weight(&payload.0)
    }
}

struct Synced(oneshot::Sender<io::Result<()>>);

impl raft_log::Callback for Synced {
    fn send(self, result: io::Result<()>) {
        let _ = self.0.send(result);
    }
}

/// A shared handle to the open log.
#[derive(Clone)]
pub struct Log {
    files: Arc<Mutex<Option<RaftLog<Records>>>>,
    failure: Arc<OnceLock<String>>,
}

impl Log {
    pub fn exists(path: &Path) -> bool {
        let is_chunk = |file: fs::DirEntry| file.path().extension().is_some_and(|end| end == "wal");
        fs::read_dir(path).is_ok_and(|files| files.flatten().any(is_chunk))
    }

    /// Reads and checks every record, and cuts off a torn tail.
    pub fn open(path: &Path, chunk_bytes: u64) -> io::Result<Self> {
        super::directory::create_private(path)?;
        let path = path
            .to_str()
            .ok_or_else(|| io::Error::other("the path is not UTF-8"))?;
        let mut config = raft_log::Config::new(path);
        config.log_cache_capacity = Some(CACHE_BYTES);
        config.wal.chunk_max_size = Some(chunk_bytes as usize);
        config.wal.read_buffer_size = Some(1 << 20);
        // `LogStore` groups the syncs, without a timer.
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        // A full queue would block heartbeats. The senders' windows bound it.
        config.wal.flush_queue_max_bytes = Some(usize::MAX / 2);
        let log = Self {
            files: Arc::new(Mutex::new(Some(RaftLog::open(Arc::new(config))?))),
            failure: Arc::default(),
        };
        let bounds = log.bounds()?;
        let first = bounds.last_purged_log_id.next_index();
        if first < bounds.last_log_id.next_index() && log.read(first..=first, 0)?.is_empty() {
            return Err(invalid("its oldest file is missing"));
        }
        // A killed process may have left records that are readable but not yet durable.
        log.sync_blocking()?;
        Ok(log)
    }

    /// Flushes and releases the files, whoever still holds a handle.
    pub fn close(&self) {
        self.files.lock().take();
    }

    /// The first error that the disk gave.
    pub fn failure(&self) -> Option<String> {
        self.failure.get().cloned()
    }

    fn with<T>(&self, work: impl FnOnce(&mut RaftLog<Records>) -> io::Result<T>) -> io::Result<T> {
        let mut files = self.files.lock();
        let files = files
            .as_mut()
            .ok_or_else(|| io::Error::other("the log is closed"))?;
        work(files).map_err(|error| {
            // Once raft-log's writer has failed, only it knows the cause.
            let cause = files.wait_worker_idle().err().unwrap_or(error);
            self.failure.get_or_init(|| cause.to_string());
            cause
        })
    }

    pub fn bytes(&self) -> u64 {
        self.with(|files| Ok(files.on_disk_size())).unwrap_or(0)
    }

    pub fn bounds(&self) -> io::Result<LogState<Types>> {
        self.with(|files| {
            let state = files.log_state();
            Ok(LogState {
                last_purged_log_id: state.purged().map(|id| id.0),
                last_log_id: state.last().map(|id| id.0),
            })
        })
    }

    pub fn vote(&self) -> io::Result<Option<Vote>> {
        self.with(|files| Ok(files.log_state().vote().map(|vote| vote.0)))
    }

    /// The entries in `range`, up to the one that takes their weight past `limit`.
    fn read(&self, range: impl RangeBounds<u64>, limit: u64) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.with(|files| {
            let (mut entries, mut total) = (Vec::new(), 0);
            for record in files.read(start, end.max(start)) {
                let (Stored(log_id), Stored(payload)) = record?;
                total += weight(&payload);
                entries.push(Entry { log_id, payload });
                if total > limit {
                    break;
                }
            }
            Ok(entries)
        })
    }

    pub fn last_membership(&self, since: u64) -> io::Result<Option<Membership>> {
        self.with(|files| {
            files
                .read(since, u64::MAX)
                .try_fold(None, |last, record| match record?.1 {
                    Stored(Payload::Membership(membership)) => Ok(Some(membership)),
                    _ => Ok(last),
                })
        })
    }

    /// Commits everything in the log, or up to `snapshot`, and then `entries`, with no election.
    pub fn force(
        &self,
        snapshot: Option<LogId>,
        vote: Vote,
        entries: impl Iterator<Item = Entry>,
    ) -> io::Result<()> {
        self.with(|files| {
            if let Some(snapshot) = snapshot {
                files.purge(Stored(snapshot))?;
            }
            files.save_vote(Stored(vote))?;
            for entry in entries {
                files.append([(Stored(entry.log_id), Stored(entry.payload))])?;
                files.commit(Stored(entry.log_id))?;
            }
            Ok(())
        })?;
        self.sync_blocking()
    }

    fn sync_blocking(&self) -> io::Result<()> {
        self.with(|files| {
            files.flush(true, None)?;
            files.wait_worker_idle()
        })
    }

    /// Makes all that has been written so far durable.
    pub async fn sync(&self) -> io::Result<()> {
        let (synced, outcome) = oneshot::channel();
        self.with(|files| files.flush(true, Some(Synced(synced))))?;
        let outcome = outcome
            .await
            .unwrap_or_else(|lost| Err(io::Error::other(lost)));
        self.with(|_| outcome)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(range, u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, REPLICATION_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.vote()
    }
}

/// The log's one writer.
pub struct LogStore {
    log: Log,
    directory: Arc<Directory>,
    unsynced: mpsc::UnboundedSender<IOFlushed<Types>>,
}

impl LogStore {
    pub fn new(log: Log, directory: Arc<Directory>) -> Self {
        let (unsynced, appends) = mpsc::unbounded_channel();
        tokio::spawn(sync_in_groups(log.clone(), appends));
        Self {
            log,
            directory,
            unsynced,
        }
    }
}

/// Keeps one sync in flight. The next covers every append that came meanwhile.
async fn sync_in_groups(log: Log, mut appends: mpsc::UnboundedReceiver<IOFlushed<Types>>) {
    let mut group = Vec::new();
    while appends.recv_many(&mut group, usize::MAX).await > 0 {
        let outcome = log.sync().await.map_err(|error| error.to_string());
        for append in group.drain(..) {
            append.io_completed(outcome.clone().map_err(io::Error::other));
        }
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.log.bounds()
    }

    async fn get_log_reader(&mut self) -> Log {
        self.log.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.log.with(|files| files.save_vote(Stored(*vote)))?;
        self.log.sync().await
    }

    /// The pointer only shortens the next start, so it rides along with the next sync.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.log.with(|files| {
            let state = files.log_state();
            let in_range = |id: &_| Some(id) > state.committed() && Some(id) <= state.last();
            if let Some(committed) = committed.map(Stored).filter(in_range) {
                files.commit(committed)?;
            }
            Ok(())
        })
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        self.log
            .with(|files| Ok(files.log_state().committed().map(|id| id.0)))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        let entries: Vec<_> = entries.into_iter().collect();
        for entry in &entries {
            if let Payload::Normal(command) = &entry.payload {
                self.directory.raise_format(command.level)?;
            }
        }
        let records = entries
            .into_iter()
            .map(|entry| (Stored(entry.log_id), Stored(entry.payload)));
        self.log.with(|files| files.append(records))?;
        self.unsynced
            .send(flushed)
            .map_err(|_| io::Error::other("the log is closed"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.log.with(|files| {
            let state = files.log_state();
            let kept = last
                .next_index()
                .max(state.purged().map(|id| id.0).next_index());
            if kept < state.last().map(|id| id.0).next_index() {
                files.truncate(kept)?;
            }
            Ok(())
        })?;
        // A snapshot that contradicts the dropped entries may be the next thing to reach the disk.
        self.log.sync().await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.log.with(|files| {
            files.purge(Stored(last))?;
            files.flush(true, None)
        })
    }
}

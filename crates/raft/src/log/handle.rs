//! The open log. Changes show at once, and reach the disk through a thread that syncs them in groups.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use openraft::LogIdOptionExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::index::{Index, Place};
use super::layout::file_path;
use super::record::{Checkpoint, Record};
use super::scan::Scan;
use super::writer::{Disk, SystemDisk, Writer};
use crate::files::{blocking, invalid};
use crate::types::{Entry, LogId, Vote};

type Callback = Box<dyn FnOnce(io::Result<()>) + Send>;

/// Changes, and whom to tell once they are durable.
type Group = (Vec<Change>, Callback);

enum Change {
    Write(Record),
    StartFile,
    RemoveFile(u64),
}

struct State {
    index: Index,
    file_bytes: u64,
    /// They go to the thread with the next sync.
    changes: Vec<Change>,
    /// `None` once the log is closed.
    thread: Option<(mpsc::Sender<Group>, JoinHandle<()>)>,
    /// The first error that the disk gave. Nothing is written after it.
    failure: Option<String>,
}

impl State {
    fn push(&mut self, record: Record) -> io::Result<()> {
        match self.index.newest_file() {
            Some(start) if self.index.end - start < self.file_bytes => {}
            newest => {
                self.changes.extend(newest.map(|_| Change::StartFile));
                self.index.start_file(self.index.state.last);
                self.write(Record::Checkpoint(self.index.state))?;
            }
        }
        self.write(record)
    }

    fn write(&mut self, record: Record) -> io::Result<()> {
        self.index.push(&record, record.size()?)?;
        self.changes.push(Change::Write(record));
        Ok(())
    }
}

#[derive(Clone)]
pub struct Log {
    folder: Arc<PathBuf>,
    state: Arc<Mutex<State>>,
}

impl Log {
    /// Goes on from `scan`, in files of about `file_bytes`. [`Self::close`] ends its thread.
    pub fn open(scan: Scan, file_bytes: u64) -> io::Result<Self> {
        Self::open_on(Arc::new(SystemDisk), scan, file_bytes)
    }

    pub(super) fn open_on(disk: Arc<dyn Disk>, scan: Scan, file_bytes: u64) -> io::Result<Self> {
        let mut writer = Writer::resume(&scan, disk)?;
        let mut index = scan.index;
        if index.newest_file().is_none() {
            let first = Record::Checkpoint(index.state);
            index.start_file(None);
            index.push(&first, first.size()?)?;
            writer.write(&first)?;
            writer.sync_everything()?;
        }
        let state = Arc::new(Mutex::new(State {
            index,
            file_bytes,
            changes: Vec::new(),
            thread: None,
            failure: None,
        }));
        let (sender, groups) = mpsc::channel();
        let shared = state.clone();
        let thread = thread::Builder::new().name("belfry-log".to_owned());
        let thread = thread.spawn(move || write_in_groups(writer, &groups, &shared))?;
        state.lock().thread = Some((sender, thread));
        let folder = Arc::new(scan.folder);
        Ok(Self { folder, state })
    }

    /// Flushes and releases the files, whoever still holds a handle.
    pub fn close(&self) {
        self.sync_then(Box::new(drop));
        let thread = self.state.lock().thread.take();
        if let Some((sender, thread)) = thread {
            drop(sender);
            let _ = thread.join();
        }
    }

    pub fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    /// On disk.
    pub fn bytes(&self) -> u64 {
        self.state.lock().index.bytes()
    }

    #[cfg(test)]
    pub(super) fn cache_bytes(&self) -> u64 {
        self.state.lock().index.cache_bytes
    }

    /// With all the changes so far, durable or not.
    pub fn state(&self) -> Checkpoint {
        self.state.lock().index.state
    }

    /// Lets the entries up to `index` leave the cache.
    pub fn set_applied(&self, index: u64) {
        self.state.lock().index.set_applied(index);
    }

    pub fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.state.lock().push(Record::Vote(vote))
    }

    pub fn append(&self, entry: Entry) -> io::Result<()> {
        self.state.lock().push(Record::Entry(entry))
    }

    /// Does nothing if it is not in the log, or not news.
    pub fn commit(&self, log_id: LogId) -> io::Result<()> {
        let mut state = self.state.lock();
        let Checkpoint {
            committed, last, ..
        } = state.index.state;
        if Some(log_id) <= committed || Some(log_id) > last {
            return Ok(());
        }
        state.push(Record::Commit(log_id))
    }

    pub fn truncate_after(&self, kept: Option<LogId>) -> io::Result<()> {
        let mut state = self.state.lock();
        let Checkpoint { last, purged, .. } = state.index.state;
        let kept = if kept.next_index() > purged.next_index() {
            kept
        } else {
            purged
        };
        if kept.next_index() >= last.next_index() {
            return Ok(());
        }
        state.push(Record::TruncateAfter(kept))
    }

    pub fn purge(&self, log_id: LogId) -> io::Result<()> {
        let mut state = self.state.lock();
        if log_id.index >= state.index.state.purged.next_index() {
            state.push(Record::Purge(log_id))?;
        }
        while let Some(start) = state.index.pop_obsolete_file() {
            state.changes.push(Change::RemoveFile(start));
        }
        Ok(())
    }

    /// Calls `done` once all the changes so far are durable, or have failed to be.
    pub fn sync_then(&self, done: Callback) {
        let mut state = self.state.lock();
        let group = (std::mem::take(&mut state.changes), done);
        let unsent = match &state.thread {
            Some((sender, _)) => sender.send(group).err().map(|unsent| unsent.0),
            None => Some(group),
        };
        drop(state);
        if let Some((_, done)) = unsent {
            done(Err(io::Error::other("the log is closed")));
        }
    }

    pub async fn sync(&self) -> io::Result<()> {
        let (synced, outcome) = oneshot::channel();
        self.sync_then(Box::new(|result| drop(synced.send(result))));
        outcome.await.map_err(io::Error::other)?
    }

    /// The entries in `range`, up to about the one that takes their size past `limit`.
    pub async fn read(&self, range: Range<u64>, limit: u64) -> io::Result<Vec<Entry>> {
        loop {
            let (purged, (places, cached)) = {
                let index = &self.state.lock().index;
                (index.state.purged, index.find(range.clone(), limit))
            };
            if places.is_empty() {
                return Ok(cached);
            }
            let folder = self.folder.clone();
            match blocking(move || read_places(&folder, &places)).await {
                Ok(mut entries) => {
                    entries.extend(cached);
                    return Ok(entries);
                }
                // A purge has taken the file meanwhile.
                Err(_) if self.state().purged != purged => {}
                Err(error) => return Err(error),
            }
        }
    }
}

fn read_places(folder: &Path, places: &[Place]) -> io::Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for places in places.chunk_by(|a, b| a.file == b.file) {
        let mut input =
            BufReader::with_capacity(64 << 10, File::open(file_path(folder, places[0].file))?);
        for place in places {
            let skipped = place.offset - place.file - input.stream_position()?;
            input.seek_relative(skipped as i64)?;
            match Record::read(&mut input)? {
                Record::Entry(entry) => entries.push(entry),
                _ => return Err(invalid("an entry is not where it was written")),
            }
        }
    }
    Ok(entries)
}

/// Each sync covers every change that came during the one before.
fn write_in_groups(mut writer: Writer, groups: &mpsc::Receiver<Group>, state: &Mutex<State>) {
    let mut outcome = Ok(());
    for first in groups {
        let (changes, callbacks): (Vec<_>, Vec<_>) =
            [first].into_iter().chain(groups.try_iter()).unzip();
        if outcome.is_ok() {
            let written = write_group(&mut writer, changes.into_iter().flatten());
            let mut state = state.lock();
            outcome = written
                .map(|end| state.index.set_written(end))
                .map_err(|error| error.to_string());
            state.failure = outcome.clone().err();
        }
        for done in callbacks {
            done(outcome.clone().map_err(io::Error::other));
        }
    }
    if outcome.is_ok() {
        let _ = writer.sync_everything();
    }
}

fn write_group(writer: &mut Writer, changes: impl Iterator<Item = Change>) -> io::Result<u64> {
    let mut obsolete = Vec::new();
    for change in changes {
        match change {
            Change::Write(record) => writer.write(&record)?,
            Change::StartFile => writer.start_file()?,
            Change::RemoveFile(start) => obsolete.push(start),
        }
    }
    let end = writer.sync()?;
    obsolete
        .into_iter()
        .try_for_each(|start| writer.remove_file(start))?;
    Ok(end)
}

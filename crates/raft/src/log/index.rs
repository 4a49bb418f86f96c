//! What is kept of the log in memory: where each entry is, and the newest entries themselves.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use openraft::LogIdOptionExt;

use super::record::{Checkpoint, Record};
use crate::files::invalid;
use crate::types::{Entry, LogId, weight};

/// The applied entries that are kept for followers which lag a little.
pub const CACHE_BYTES: u64 = 1 << 20;

/// Past this, entries leave the cache even though they have yet to be applied.
const UNAPPLIED_BYTES: u64 = 64 << 20;

struct LogFile {
    start: u64,
    /// The last entry in the files before it.
    follows: Option<LogId>,
}

/// An entry that has to be read from disk.
#[derive(Clone, Copy)]
pub struct Place {
    pub file: u64,
    pub offset: u64,
}

#[derive(Default)]
pub struct Index {
    pub state: Checkpoint,
    /// The offset of the next record.
    pub end: u64,
    /// What is before this offset can be read from the files.
    written: u64,
    applied: u64,
    files: VecDeque<LogFile>,
    /// Both end at the last entry.
    offsets: VecDeque<u64>,
    cache: VecDeque<Entry>,
    pub cache_bytes: u64,
}

impl Index {
    /// The record at `end`, which is the first of its file, must be a checkpoint.
    pub fn start_file(&mut self, follows: Option<LogId>) {
        let start = self.end;
        self.files.push_back(LogFile { start, follows });
    }

    pub fn newest_file(&self) -> Option<u64> {
        self.files.back().map(|file| file.start)
    }

    pub fn bytes(&self) -> u64 {
        self.files.front().map_or(0, |file| self.end - file.start)
    }

    /// The indexes of the entries that it has.
    pub fn indexes(&self) -> Range<u64> {
        let next = self.state.last.next_index();
        next - self.offsets.len() as u64..next
    }

    /// Takes in the record at `end`, which takes `size` bytes.
    pub fn push(&mut self, record: &Record, size: u64) -> io::Result<()> {
        match record {
            Record::Vote(vote) => self.state.vote = Some(*vote),
            Record::Entry(entry) => {
                let last = self.state.last;
                if last.is_some() && last.next_index() != entry.log_id.index {
                    return Err(invalid("an entry is out of order"));
                }
                self.state.last = Some(entry.log_id);
                self.offsets.push_back(self.end);
                self.cache.push_back(entry.clone());
                self.cache_bytes += weight(&entry.payload);
            }
            Record::Commit(log_id) => self.state.committed = Some(*log_id),
            Record::TruncateAfter(last) => {
                let dropped = self
                    .state
                    .last
                    .next_index()
                    .saturating_sub(last.next_index());
                for _ in 0..dropped.min(self.offsets.len() as u64) {
                    self.offsets.pop_back();
                    let entry = self.cache.pop_back();
                    self.cache_bytes -= entry.map_or(0, |entry| weight(&entry.payload));
                }
                self.state.last = self.state.last.min(*last);
            }
            Record::Purge(log_id) => {
                self.state.purged = self.state.purged.max(Some(*log_id));
                self.state.last = self.state.last.max(Some(*log_id));
                let kept = self
                    .state
                    .last
                    .next_index()
                    .saturating_sub(log_id.index + 1);
                self.offsets
                    .drain(..self.offsets.len().saturating_sub(kept as usize));
                self.offsets.shrink_to_fit();
                while self.cache.len() > self.offsets.len() {
                    self.evict();
                }
            }
            Record::Checkpoint(checkpoint) => {
                if !self.offsets.is_empty() && checkpoint.last != self.state.last {
                    return Err(invalid("a file does not follow from the one before"));
                }
                self.state = *checkpoint;
            }
        }
        self.end += size;
        Ok(())
    }

    /// Forgets the oldest file and gives its start, if all its entries have been purged.
    pub fn pop_obsolete_file(&mut self) -> Option<u64> {
        let is_obsolete =
            self.state.purged.is_some() && self.files.get(1)?.follows <= self.state.purged;
        self.files
            .pop_front_if(|_| is_obsolete)
            .map(|file| file.start)
    }

    pub fn set_written(&mut self, offset: u64) {
        self.written = offset;
        self.trim_cache();
    }

    pub fn set_applied(&mut self, index: u64) {
        self.applied = index;
        self.trim_cache();
    }

    fn trim_cache(&mut self) {
        while let Some(oldest) = self.cache.front() {
            let is_applied = oldest.log_id.index <= self.applied;
            let limit = if is_applied {
                CACHE_BYTES
            } else {
                UNAPPLIED_BYTES
            };
            let offset = self.offsets[self.offsets.len() - self.cache.len()];
            if self.cache_bytes <= limit || offset >= self.written {
                return;
            }
            self.evict();
        }
    }

    fn evict(&mut self) {
        let entry = self.cache.pop_front();
        self.cache_bytes -= entry.map_or(0, |entry| weight(&entry.payload));
    }

    /// The entries in `range`, up to about the one that takes their size past `limit`: first those
    /// that are only on disk, and then the rest.
    pub fn find(&self, range: Range<u64>, limit: u64) -> (Vec<Place>, Vec<Entry>) {
        let (mut places, mut cached) = (Vec::new(), Vec::new());
        let known = self.indexes();
        let uncached = self.offsets.len() - self.cache.len();
        let mut first_offset = None;
        for index in range.start.max(known.start)..range.end.min(known.end) {
            let position = (index - known.start) as usize;
            let offset = self.offsets[position];
            if offset - *first_offset.get_or_insert(offset) > limit {
                break;
            }
            if let Some(position) = position.checked_sub(uncached) {
                cached.push(self.cache[position].clone());
            } else {
                let file = self.files.partition_point(|file| file.start <= offset) - 1;
                let file = self.files[file].start;
                places.push(Place { file, offset });
            }
        }
        (places, cached)
    }
}

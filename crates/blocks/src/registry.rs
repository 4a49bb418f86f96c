//! Which blocks are needed, where the bytes of each are, and what the writer has to do.

use std::collections::{BTreeSet, HashMap, VecDeque};

use bytes::Bytes;

use crate::BlockId;
use crate::cache::Cache;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct BlockStats {
    pub files: u64,
    /// In those files.
    pub bytes: u64,
    /// In memory, waiting to be written.
    pub queued_bytes: u64,
    /// Of blocks that only the snapshot needs. The next snapshot frees them.
    pub obsolete_bytes: u64,
    /// How many blocks have been read from disk.
    pub reads: u64,
    /// How many cannot be read now.
    pub damaged: u64,
}

#[derive(Clone, Default)]
pub enum Place {
    #[default]
    Absent,
    Queued(Bytes),
    Written,
    Synced,
}

#[derive(Default)]
pub struct Entry {
    pub leases: usize,
    /// The snapshot on disk may name it.
    pub is_pinned: bool,
    pub place: Place,
}

#[derive(Default)]
pub struct Registry {
    pub entries: HashMap<BlockId, Entry>,
    pub to_write: VecDeque<BlockId>,
    pub to_remove: Vec<BlockId>,
    pub damaged: BTreeSet<BlockId>,
    pub cache: Cache,
    pub stats: BlockStats,
    /// Why the last write failed, if it did.
    pub failure: Option<String>,
    pub is_closed: bool,
}

impl Registry {
    /// Changes a block's entry, and forgets a block that is then not needed.
    pub fn update(&mut self, id: BlockId, change: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(id).or_default();
        count(&mut self.stats, id, entry, |total, part| *total -= part);
        change(entry);
        if entry.leases > 0 || entry.is_pinned {
            return count(&mut self.stats, id, entry, |total, part| *total += part);
        }
        self.entries.remove(&id);
        self.damaged.remove(&id);
        self.cache.remove(id);
        self.to_remove.push(id);
    }

    pub fn place(&self, id: BlockId) -> Place {
        let entry = self.entries.get(&id);
        entry.map_or(Place::Absent, |entry| entry.place.clone())
    }

    pub fn has(&self, id: BlockId) -> bool {
        !matches!(self.place(id), Place::Absent) && !self.damaged.contains(&id)
    }

    pub fn enqueue(&mut self, id: BlockId, bytes: Bytes) {
        self.damaged.remove(&id);
        self.update(id, |entry| entry.place = Place::Queued(bytes));
        self.to_write.push_back(id);
    }
}

fn count(stats: &mut BlockStats, id: BlockId, entry: &Entry, add: impl Fn(&mut u64, u64)) {
    let size = id.size() as u64;
    match entry.place {
        Place::Absent => return,
        Place::Queued(_) => add(&mut stats.queued_bytes, size),
        Place::Written | Place::Synced => {
            add(&mut stats.files, 1);
            add(&mut stats.bytes, size);
        }
    }
    if entry.leases == 0 {
        add(&mut stats.obsolete_bytes, size);
    }
}

//! A node's blocks. What reads, syncs or waits here blocks the calling thread.

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::files::Files;
use crate::registry::{BlockStats, Place, Registry};
use crate::{Block, BlockId};

/// Past this, whoever adds blocks waits for the disk.
pub(crate) const QUEUE_BYTES: u64 = 32 << 20;
/// Syncs that run side by side share the file system's journal commits.
const SYNC_THREADS: usize = 8;

pub struct BlockStore {
    pub(crate) files: Files,
    pub(crate) registry: Mutex<Registry>,
    pub(crate) has_work: Condvar,
    pub(crate) has_progressed: Condvar,
    writer: Mutex<Option<JoinHandle<()>>>,
}

/// Keeps the files of some blocks until it is dropped.
pub struct Lease {
    pub(crate) store: Arc<BlockStore>,
    ids: Box<[BlockId]>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.store.change(|registry| {
            for &id in &self.ids {
                registry.update(id, |entry| entry.leases -= 1);
            }
        });
    }
}

impl BlockStore {
    /// It leaves `folder` alone until it is [started](Self::start).
    pub fn new(folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            files: Files(folder),
            registry: Mutex::default(),
            has_work: Condvar::new(),
            has_progressed: Condvar::new(),
            writer: Mutex::default(),
        })
    }

    /// Finds the pinned blocks' files, without reading them, and starts the writer. It removes all
    /// other files: they may not have been synced, and the log makes them again.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let mut writer = self.writer.lock();
        if writer.is_some() {
            return Ok(());
        }
        let found = self.files.list()?;
        self.change(|registry| {
            for id in found {
                registry.update(id, |entry| {
                    if entry.is_pinned {
                        entry.place = Place::Synced;
                    }
                });
            }
            let is_missing = |id: &BlockId| !registry.has(*id);
            registry.damaged = registry
                .entries
                .keys()
                .copied()
                .filter(is_missing)
                .collect();
        });
        let (store, thread) = (Arc::clone(self), thread::Builder::new());
        let thread = thread.name("belfry-blocks".to_owned());
        *writer = Some(thread.spawn(move || store.run_writer())?);
        Ok(())
    }

    /// After this, no file is written or removed.
    pub fn close(&self) {
        self.change(|registry| registry.is_closed = true);
        self.has_progressed.notify_all();
        if let Some(writer) = self.writer.lock().take() {
            let _ = writer.join();
        }
    }

    fn change(&self, change: impl FnOnce(&mut Registry)) {
        let mut registry = self.registry.lock();
        change(&mut registry);
        self.has_work.notify_one();
    }

    /// The blocks need not be here yet.
    pub fn lease(self: &Arc<Self>, ids: Box<[BlockId]>) -> Lease {
        let mut registry = self.registry.lock();
        for &id in &ids {
            registry.update(id, |entry| entry.leases += 1);
        }
        let store = Arc::clone(self);
        Lease { store, ids }
    }

    /// Takes over the bytes of `block`, and keeps its file for as long as it lives.
    pub fn adopt(self: &Arc<Self>, block: &Block) {
        let id = block.id();
        block.0.lease.get_or_init(|| self.lease([id].into()));
        if let Some(bytes) = block.0.bytes.lock().take() {
            self.put(id, bytes);
        }
    }

    /// Queues the checked bytes of a block that is leased or pinned, unless it is here already.
    pub fn put(&self, id: BlockId, bytes: Bytes) {
        self.change(|registry| {
            if !registry.has(id) {
                registry.enqueue(id, bytes);
            }
        });
    }

    pub fn has(&self, id: BlockId) -> bool {
        self.registry.lock().has(id)
    }

    /// Waits until the write queue is within its bound. It fails if the disk does.
    pub fn wait_for_room(&self) -> io::Result<()> {
        self.wait_until(|registry| registry.stats.queued_bytes <= QUEUE_BYTES)
    }

    fn wait_until(&self, is_done: impl Fn(&Registry) -> bool) -> io::Result<()> {
        let mut registry = self.registry.lock();
        while !is_done(&registry) {
            match &registry.failure {
                Some(cause) => return Err(io::Error::other(cause.clone())),
                None if registry.is_closed => return Err(io::ErrorKind::Interrupted.into()),
                None => self.has_progressed.wait(&mut registry),
            }
        }
        Ok(())
    }

    /// A block's checked bytes. One that fails is [damaged](Self::damaged) until it is read or put.
    pub fn read(&self, id: BlockId) -> io::Result<Bytes> {
        let mut registry = self.registry.lock();
        match registry.place(id) {
            Place::Absent => return Err(missing(id)),
            Place::Queued(bytes) => return Ok(bytes),
            _ if registry.damaged.contains(&id) => {}
            _ if let Some(bytes) = registry.cache.get(id) => return Ok(bytes),
            _ => {}
        }
        registry.stats.reads += 1;
        drop(registry);
        let read = self.files.read(id);
        let mut registry = self.registry.lock();
        match (&read, registry.place(id)) {
            (_, Place::Absent | Place::Queued(_)) => {}
            (Ok(bytes), _) => {
                registry.damaged.remove(&id);
                registry.cache.insert(id, bytes.clone());
            }
            (Err(error), _) => {
                if registry.damaged.insert(id) {
                    tracing::error!(%error, "cannot read a block");
                }
            }
        }
        read
    }

    /// The blocks that are needed and cannot be read.
    pub fn damaged(&self) -> Vec<BlockId> {
        self.registry.lock().damaged.iter().copied().collect()
    }

    /// Makes leased blocks durable, so that the log need not keep their entries.
    pub fn sync(&self, ids: &[BlockId]) -> io::Result<()> {
        let mut unsynced = Vec::new();
        for &id in ids {
            self.wait_until(|registry| !matches!(registry.place(id), Place::Queued(_)))?;
            let registry = self.registry.lock();
            match registry.place(id) {
                Place::Written if registry.has(id) => unsynced.push(id),
                Place::Synced => {}
                // The log cannot rebuild what the last snapshot covers, so waiting gains nothing.
                _ if registry.entries.get(&id).is_some_and(|it| it.is_pinned) => {}
                _ => return Err(missing(id)),
            }
        }
        if unsynced.is_empty() {
            return Ok(());
        }
        thread::scope(|scope| {
            let shares = unsynced.chunks(unsynced.len().div_ceil(SYNC_THREADS));
            let threads = shares.map(|share| {
                let sync = || share.iter().try_for_each(|&id| self.sync_file(id));
                thread::Builder::new().spawn_scoped(scope, sync)
            });
            let panicked = |_| io::Error::other("syncing blocks failed");
            (Vec::from_iter(threads).into_iter()).try_for_each(|it| it?.join().map_err(panicked)?)
        })?;
        self.files.sync_names()?;
        let mut registry = self.registry.lock();
        for id in unsynced {
            if matches!(registry.place(id), Place::Written) {
                registry.update(id, |entry| entry.place = Place::Synced);
            }
        }
        Ok(())
    }

    /// After a failed sync Linux may drop the pages and report the next as a success, so the block
    /// is then written again.
    fn sync_file(&self, id: BlockId) -> io::Result<()> {
        self.files.sync(id).inspect_err(|_| {
            let read = self.read(id);
            self.change(|registry| match read {
                Ok(bytes) => registry.enqueue(id, bytes),
                Err(_) => drop(registry.damaged.insert(id)),
            });
        })
    }

    /// Keeps these blocks too, for a snapshot that is on disk or is about to be.
    pub fn pin(&self, ids: &[BlockId]) {
        let mut registry = self.registry.lock();
        for &id in ids {
            registry.update(id, |entry| entry.is_pinned = true);
        }
    }

    /// Unpins all other blocks, once the snapshot that names these is durable.
    pub fn unpin_all_but(&self, ids: &[BlockId]) {
        let kept: HashSet<_> = ids.iter().collect();
        self.change(|registry| {
            let others = registry.entries.keys().filter(|id| !kept.contains(id));
            for id in Vec::from_iter(others.copied()) {
                registry.update(id, |entry| entry.is_pinned = false);
            }
        });
    }

    pub fn stats(&self) -> BlockStats {
        let registry = self.registry.lock();
        BlockStats {
            damaged: registry.damaged.len() as u64,
            ..registry.stats
        }
    }
}

fn missing(id: BlockId) -> io::Error {
    io::Error::other(format!("block {id} is missing or damaged"))
}

//! The one thread that makes and removes files, so that the two never race.

use std::time::Duration;

use parking_lot::MutexGuard;

use crate::BlockStore;
use crate::registry::{Place, Registry};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

impl BlockStore {
    pub(crate) fn run_writer(&self) {
        let mut registry = self.registry.lock();
        while !registry.is_closed {
            // A write goes first, since it holds memory, but a full disk needs the removals.
            let has_written = self.write_next(&mut registry);
            self.has_progressed.notify_all();
            if self.remove_next(&mut registry) || has_written {
                continue;
            }
            match registry.to_write.is_empty() {
                true => self.has_work.wait(&mut registry),
                false => drop(self.has_work.wait_for(&mut registry, RETRY_PAUSE)),
            }
        }
    }

    /// Returns whether the queue got shorter.
    fn write_next(&self, registry: &mut MutexGuard<Registry>) -> bool {
        let Some(&id) = registry.to_write.front() else {
            return false;
        };
        if let Place::Queued(bytes) = registry.place(id) {
            let written = MutexGuard::unlocked(registry, || self.files.write(id, &bytes));
            if let Err(error) = written {
                if registry.failure.replace(error.to_string()).is_none() {
                    tracing::error!(%error, "cannot write a block; it stays in memory");
                }
                return false;
            }
            registry.cache.insert(id, bytes);
            registry.update(id, |entry| entry.place = Place::Written);
        }
        registry.failure = None;
        registry.to_write.pop_front();
        true
    }

    /// Returns whether there was anything to remove.
    fn remove_next(&self, registry: &mut MutexGuard<Registry>) -> bool {
        let Some(id) = registry.to_remove.pop() else {
            return false;
        };
        let has_file = matches!(registry.place(id), Place::Written | Place::Synced);
        if !has_file && let Err(error) = MutexGuard::unlocked(registry, || self.files.remove(id)) {
            tracing::warn!(%error, "cannot remove a block; the next start tries again");
        }
        true
    }
}

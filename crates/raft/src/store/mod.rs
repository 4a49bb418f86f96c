//! The data directory, and openraft's storage traits over it.

mod adapter;
mod applied;
mod binding;
mod directory;
mod log;
mod record;
mod replica;
mod snapshot;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::LogIdOptionExt;

pub use self::adapter::MachineAdapter;
pub use self::binding::Binding;
pub use self::directory::Directory;
pub use self::log::{Log, LogStore};
pub use self::replica::Replica;
pub use self::snapshot::{SnapshotFile, Snapshots};
use crate::error::DirectoryError;
use crate::types::Membership;

const NO_IDENTITY: &str = "the identity file is missing";

/// A data directory that has been locked and checked.
pub struct Store {
    pub directory: Arc<Directory>,
    pub snapshots: Arc<Snapshots>,
    /// An error if the disk is too full to open it, which must not keep pub/sub from starting.
    pub log: io::Result<Log>,
    /// The newest membership that could be read, committed or not.
    pub membership: Membership,
}

impl Store {
    /// Opens the directory, or sets up a new one.
    pub fn open(path: &Path, chunk_bytes: u64) -> Result<Self, DirectoryError> {
        let directory = Arc::new(Directory::lock(path)?);
        let damaged = |reason| Err(DirectoryError::damaged(path, reason));
        let log_path = directory.log_path();
        if directory.is_new() && directory.snapshot_path().exists() {
            return damaged(NO_IDENTITY);
        }
        if !directory.is_new() && !Log::exists(&log_path) {
            return damaged("the log is missing");
        }
        let snapshots = Arc::new(Snapshots::open(directory.clone())?);
        let snapshot = snapshots.meta();
        let mut membership = snapshot.last_membership.membership().clone();
        let log = match Log::open(&log_path, chunk_bytes) {
            Err(error) if is_full(&error) && !directory.is_new() => Err(error),
            log => Ok(log.map_err(DirectoryError::at(&log_path))?),
        };
        if let Ok(log) = &log {
            let bounds = log.bounds().map_err(DirectoryError::at(&log_path))?;
            if directory.is_new() && bounds.last_log_id.is_some() {
                return damaged(NO_IDENTITY);
            }
            if snapshot.last_log_id < bounds.last_purged_log_id {
                return damaged("the snapshot is missing or out of date");
            }
            let newer = log.last_membership(snapshot.last_log_id.next_index());
            membership = newer
                .map_err(DirectoryError::at(&log_path))?
                .unwrap_or(membership);
        }
        directory.accept().map_err(DirectoryError::at(path))?;
        Ok(Self {
            directory,
            snapshots,
            log,
            membership,
        })
    }
}

fn is_full(error: &io::Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason)
}

/// Runs disk or CPU work away from the thread that sends heartbeats.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

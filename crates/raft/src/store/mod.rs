//! The data directory, and openraft's storage traits over it.

mod directory;
mod ledger;
mod log;
mod record;
mod replica;
mod snapshot;
mod state_machine;
#[cfg(test)]
mod tests;

use std::io;
use std::path::Path;
use std::sync::Arc;

use openraft::LogIdOptionExt;

pub use self::directory::{Directory, FORMAT};
pub use self::log::{Log, LogStore};
pub use self::replica::Replica;
pub use self::snapshot::{SnapshotFile, Snapshots};
pub use self::state_machine::StateMachine;
use crate::error::DirectoryError;
use crate::types::Membership;

/// A data directory that has been locked and checked.
pub struct Store {
    pub directory: Arc<Directory>,
    pub snapshots: Arc<Snapshots>,
    pub log: Log,
    /// The newest membership on disk, committed or not.
    pub membership: Membership,
}

impl Store {
    /// Opens the directory, or sets up a new one.
    pub fn open(path: &Path, chunk_bytes: u64) -> Result<Self, DirectoryError> {
        let directory = Arc::new(Directory::lock(path)?);
        if directory.is_new() && directory.snapshot_path().exists() {
            return Err(DirectoryError::damaged(
                path,
                "the identity file is missing",
            ));
        }
        let snapshots = Arc::new(Snapshots::open(directory.clone())?);
        let log_path = directory.log_path();
        if !directory.is_new() && !Log::exists(&log_path) {
            return Err(DirectoryError::damaged(path, "the log is missing"));
        }
        let log = Log::open(&log_path, chunk_bytes).map_err(DirectoryError::at(&log_path))?;
        let bounds = log.bounds().map_err(DirectoryError::at(&log_path))?;
        if directory.is_new() && bounds.last_log_id.is_some() {
            return Err(DirectoryError::damaged(
                path,
                "the identity file is missing",
            ));
        }
        let snapshot = snapshots.meta();
        if snapshot.last_log_id < bounds.last_purged_log_id {
            return Err(DirectoryError::damaged(
                path,
                "the snapshot is missing or out of date",
            ));
        }
        let membership = log
            .last_membership(snapshot.last_log_id.next_index())
            .map_err(DirectoryError::at(&log_path))?
            .unwrap_or_else(|| snapshot.last_membership.membership().clone());
        directory.accept().map_err(DirectoryError::at(path))?;
        Ok(Self {
            directory,
            snapshots,
            log,
            membership,
        })
    }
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

//! Checks that the parts of a data directory are whole and belong together.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::directory::Directory;
use super::snapshot::Snapshots;
use crate::error::DirectoryError;
use crate::log::Scan;
use crate::types::Membership;

/// A data directory that has been locked and checked, and not yet changed.
pub struct Store {
    pub directory: Arc<Directory>,
    pub snapshots: Arc<Snapshots>,
    /// An error of the kind `InvalidData` if the directory is damaged.
    pub scan: io::Result<Scan>,
    /// The newest membership, committed or not.
    pub membership: Membership,
}

impl Store {
    pub fn check(path: &Path) -> Result<Self, DirectoryError> {
        let directory = Arc::new(Directory::lock(path)?);
        let damaged = |reason| Err(DirectoryError::damaged(path, reason));
        let log_path = directory.log_path();
        let snapshots = Arc::new(Snapshots::open(directory.clone())?);
        let snapshot = snapshots.meta();
        let scan = Scan::read(&log_path).map_err(DirectoryError::at(&log_path))?;
        if directory.is_new() && snapshot.last_log_id.or(scan.state().last).is_some() {
            return damaged("the identity file is missing");
        }
        if !directory.is_new() && scan.is_missing() {
            return damaged("the log is missing");
        }
        if snapshot.last_log_id < scan.state().purged {
            return damaged("the snapshot is missing or out of date");
        }
        let membership = scan.membership_after(snapshot.last_log_id);
        Ok(Self {
            membership: membership
                .unwrap_or(snapshot.last_membership.membership())
                .clone(),
            directory,
            snapshots,
            scan: Ok(scan),
        })
    }

    /// Stands for a damaged directory as if it were empty, under a new node id. Nothing in it
    /// changes until [`Directory::set_aside`].
    pub fn damaged(path: &Path, damage: &DirectoryError) -> Result<Self, DirectoryError> {
        let directory = Arc::new(Directory::lock_as_new_node(path)?);
        Ok(Self {
            snapshots: Arc::new(Snapshots::empty(directory.clone())),
            directory,
            scan: Err(crate::files::invalid(damage)),
            membership: Membership::default(),
        })
    }
}

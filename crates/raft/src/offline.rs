//! What an operator does to the data directory of a stopped node.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use belfry_proto::peer::RaftLogId;
use bytes::Bytes;
use openraft::{BasicNode, LogIdOptionExt};

use crate::error::DirectoryError;
use crate::log::{Log, Scan};
use crate::store::{Directory, SnapshotFile, Snapshots, Store};
use crate::types::{Command, Entry, LogId, Membership, Payload, Vote};
use crate::wire::Wire;

const LOG_FILE_BYTES: u64 = 8 << 20;

/// What a backup file says of itself.
#[derive(Clone, Copy, Debug)]
pub struct Backup {
    /// It was taken without a quorum, so it may lack acknowledged writes.
    pub possibly_stale: bool,
}

impl From<&SnapshotFile> for Backup {
    fn from(file: &SnapshotFile) -> Self {
        Self {
            possibly_stale: file.possibly_stale,
        }
    }
}

/// Makes the node in `data_dir` the only member of a new cluster, with every write that it holds.
/// The new cluster id keeps out the old members, should they return. `opening` is its first proposal.
/// Gives the path of a copy of the directory as it was.
pub fn recover(data_dir: &Path, opening: Bytes) -> Result<PathBuf, DirectoryError> {
    let empty = || DirectoryError::Empty(data_dir.to_owned());
    if !data_dir.exists() {
        return Err(empty());
    }
    let store = Store::check(data_dir)?;
    if store.membership.nodes().next().is_none() {
        return Err(empty());
    }
    if store.directory.identity().removed {
        return Err(DirectoryError::Removed(data_dir.to_owned()));
    }
    let rewrite = || {
        let copy = store.directory.keep_copy("before-recover")?;
        // The id changes first: as sole voter under the old one, the node could overrule old members.
        rename_cluster(&store.directory)?;
        make_sole_member(&store.directory, &store.snapshots, store.scan?, opening)?;
        Ok(copy)
    };
    rewrite().map_err(DirectoryError::at(data_dir))
}

/// Sets up `data_dir` as the only member of a new cluster, with the contents of `backup`.
/// `opening` is its first proposal.
pub fn restore(backup: &Path, data_dir: &Path, opening: Bytes) -> Result<Backup, DirectoryError> {
    let mut snapshot = SnapshotFile::verify_backup(backup)?;
    let directory = std::sync::Arc::new(Directory::lock(data_dir)?);
    if !directory.is_new() || directory.snapshot_path().exists() || directory.log_path().exists() {
        return Err(DirectoryError::Occupied(data_dir.to_owned()));
    }
    let snapshots = Snapshots::empty(directory.clone());
    // The identity is written last, so a directory that is left half done is refused.
    let blocks = &snapshots.blocks;
    let fill = || {
        blocks.start()?;
        snapshot.lease = Some(blocks.lease(snapshot.blocks[..].into()));
        snapshot.read_blocks(|id, bytes| {
            blocks.put(id, bytes);
            blocks.wait_for_room()
        })?;
        snapshots.publish(&mut snapshot)?;
        make_sole_member(
            &directory,
            &snapshots,
            Scan::read(&directory.log_path())?,
            opening,
        )?;
        rename_cluster(&directory)?;
        directory.accept()
    };
    let filled = fill();
    blocks.close();
    filled.map_err(DirectoryError::at(data_dir))?;
    Ok((&snapshot).into())
}

/// Checks that `backup` is whole.
pub fn check_backup(backup: &Path) -> Result<Backup, DirectoryError> {
    SnapshotFile::verify_backup(backup).map(|file| (&file).into())
}

fn rename_cluster(directory: &Directory) -> io::Result<()> {
    directory.update(|identity| {
        identity.cluster = Some(fastrand::u64(1..));
        identity.restore_pending = true;
    })
}

/// Ends the log with `opening` and a membership of this node alone, both committed. The node fills in
/// its address on start.
fn make_sole_member(
    directory: &Directory,
    snapshots: &Snapshots,
    scan: Scan,
    opening: Bytes,
) -> io::Result<()> {
    let node = directory.identity().node;
    let (in_log, in_snapshot) = (scan.state().last, snapshots.meta().last_log_id);
    let last = in_log.max(in_snapshot);
    let voted_term = scan.state().vote.map(|vote| vote.leader_id.term);
    let term = voted_term
        .max(last.map(|id| id.leader_id.term))
        .unwrap_or(0)
        + 1;
    let command = Command::single(vec![opening]);
    let alone = Membership::from(BTreeMap::from([(node, BasicNode::default())]));
    let payloads = [Payload::Normal(command), Payload::Membership(alone)];
    let entries = (last.next_index()..)
        .zip(payloads)
        .map(|(index, payload)| Entry {
            log_id: LogId::from_wire(RaftLogId {
                term,
                leader: node,
                index,
            }),
            payload,
        });
    let log = Log::open(scan, LOG_FILE_BYTES)?;
    let write = || {
        if let Some(snapshot) = in_snapshot.filter(|_| in_snapshot > in_log) {
            log.purge(snapshot)?;
        }
        log.save_vote(Vote::new(term, node))?;
        for entry in entries {
            let log_id = entry.log_id;
            log.append(entry)?;
            log.commit(log_id)?;
        }
        Ok(())
    };
    let written = write();
    log.close();
    log.failure()
        .map_or(written, |cause| Err(io::Error::other(cause)))
}

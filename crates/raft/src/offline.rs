//! What an operator does to the data directory of a stopped node.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use belfry_proto::peer::RaftLogId;
use bytes::Bytes;
use openraft::{BasicNode, LogIdOptionExt};

use crate::error::DirectoryError;
use crate::store::{Directory, Log, SnapshotFile, Snapshots, Store};
use crate::types::{Command, Entry, LogId, Membership, Payload, Vote};
use crate::wire::Wire;

const CHUNK_BYTES: u64 = 8 << 20;

/// Makes the node in `data_dir` the only member of a new cluster, with every write that it holds.
/// The new cluster id keeps out the old members, should they return. `opening` is its first proposal.
pub fn recover(data_dir: &Path, opening: Bytes) -> Result<(), DirectoryError> {
    let empty = || DirectoryError::Empty(data_dir.to_owned());
    if !data_dir.exists() || Directory::lock(data_dir)?.is_new() {
        return Err(empty());
    }
    let store = Store::open(data_dir, CHUNK_BYTES)?;
    let log = store.log.map_err(DirectoryError::at(data_dir))?;
    if store.membership.nodes().next().is_none() {
        return Err(empty());
    }
    if store.directory.identity().removed {
        return Err(DirectoryError::Removed(data_dir.to_owned()));
    }
    // The id changes first: as sole voter under the old one, the node could overrule old members.
    rename_cluster(&store.directory)
        .and_then(|()| make_sole_member(&store.directory, &store.snapshots, &log, opening))
        .map_err(DirectoryError::at(data_dir))
}

/// Sets up `data_dir` as the only member of a new cluster, with the contents of `backup`.
/// `opening` is its first proposal.
pub fn restore(backup: &Path, data_dir: &Path, opening: Bytes) -> Result<(), DirectoryError> {
    let mut snapshot = SnapshotFile::verify(backup)?;
    let directory = std::sync::Arc::new(Directory::lock(data_dir)?);
    if !directory.is_new() || directory.snapshot_path().exists() || directory.log_path().exists() {
        return Err(DirectoryError::Occupied(data_dir.to_owned()));
    }
    let snapshots = Snapshots::open(directory.clone())?;
    // The identity is written last, so a directory that is left half done is refused.
    let fill = || {
        snapshots.publish(&mut snapshot)?;
        let log = Log::open(&directory.log_path(), CHUNK_BYTES)?;
        make_sole_member(&directory, &snapshots, &log, opening)?;
        rename_cluster(&directory)?;
        directory.accept()
    };
    fill().map_err(DirectoryError::at(data_dir))
}

/// Checks that `backup` is whole.
pub fn check_backup(backup: &Path) -> Result<(), DirectoryError> {
    SnapshotFile::verify(backup).map(drop)
}

fn rename_cluster(directory: &Directory) -> io::Result<()> {
    directory.update(|identity| identity.cluster = Some(fastrand::u64(1..)))
}

/// Ends the log with `opening` and a membership of this node alone, both committed. The node fills in
/// its address on start.
fn make_sole_member(
    directory: &Directory,
    snapshots: &Snapshots,
    log: &Log,
    opening: Bytes,
) -> io::Result<()> {
    let node = directory.identity().node;
    let (in_log, in_snapshot) = (log.bounds()?.last_log_id, snapshots.meta().last_log_id);
    let last = in_log.max(in_snapshot);
    let voted_term = log.vote()?.map(|vote| vote.leader_id.term);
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
    log.force(
        in_snapshot.filter(|_| in_snapshot > in_log),
        Vote::new(term, node),
        entries,
    )
}

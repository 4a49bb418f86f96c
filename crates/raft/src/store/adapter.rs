//! The replica as openraft sees it.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::SnapshotOf;

use super::replica::Replica;
use super::snapshot::SnapshotFile;
use crate::files::blocking;
use crate::log::Log;
use crate::types::{LogId, Payload, SnapshotMeta, StoredMembership, Types};

pub type Core = openraft::Raft<Types, MachineAdapter>;

type Snapshot = SnapshotOf<Types, SnapshotFile>;

impl From<SnapshotFile> for Snapshot {
    fn from(snapshot: SnapshotFile) -> Self {
        let meta = snapshot.applied.meta.clone();
        Self { meta, snapshot }
    }
}

pub struct MachineAdapter {
    replica: Arc<Replica>,
    log: Log,
    /// How far this core has applied. It starts from the snapshot, which is all that is sure to
    /// be on disk, even when the replica is further on.
    applied: SnapshotMeta,
}

impl MachineAdapter {
    pub async fn load(replica: Arc<Replica>, log: Log) -> io::Result<Self> {
        blocking(move || {
            replica.snapshots.blocks.start()?;
            let mut applied = SnapshotMeta::default();
            if let Some(mut snapshot) = replica.snapshots.current()? {
                replica.restore(&mut snapshot, false)?;
                applied = snapshot.applied.meta;
            }
            Ok(Self {
                replica,
                log,
                applied,
            })
        })
        .await
    }

    fn builder(&self, fresh: bool) -> Builder {
        let replica = self.replica.clone();
        Builder { replica, fresh }
    }
}

impl RaftStateMachine<Types> for MachineAdapter {
    type SnapshotData = SnapshotFile;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        Ok((
            self.applied.last_log_id,
            self.applied.last_membership.clone(),
        ))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) = entries.try_collect().await?;
        for entry in &entries {
            self.applied.last_log_id = Some(entry.log_id);
            if let Payload::Membership(membership) = &entry.payload {
                self.applied.last_membership =
                    StoredMembership::new(Some(entry.log_id), membership.clone());
            }
        }
        let replica = self.replica.clone();
        blocking(move || replica.apply(entries)).await?;
        self.log.set_applied(*self.replica.applied.borrow());
        for responder in responders.into_iter().flatten() {
            responder.send(());
        }
        Ok(())
    }

    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        Some(self.builder(force))
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        self.builder(true)
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta,
        mut file: SnapshotFile,
    ) -> io::Result<()> {
        self.applied = meta.clone();
        let replica = self.replica.clone();
        blocking(move || {
            replica.snapshots.publish(&mut file)?;
            replica.restore(&mut file, true)
        })
        .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.replica.snapshots.current()?.map(Snapshot::from))
    }
}

/// An error here stops openraft's core. So compaction writes its snapshot first, where a failure
/// costs nothing, and then has openraft "build" the one that is already there.
pub struct Builder {
    replica: Arc<Replica>,
    fresh: bool,
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = SnapshotFile;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let (replica, fresh) = (self.replica.clone(), self.fresh);
        blocking(move || match replica.snapshots.current()? {
            Some(current) if !fresh => Ok(current.into()),
            _ => {
                let mut snapshot = replica.write_snapshot(false)?;
                replica.snapshots.publish(&mut snapshot)?;
                Ok(snapshot.into())
            }
        })
        .await
    }
}

use std::fs;
use std::io::{self, BufRead, Write};
use std::path::Path;
use std::sync::Arc;

use openraft::StorageError;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::machine::{CommittedEntry, Snapshot, SnapshotInfo, StateMachine};
use crate::proposals::Proposals;
use crate::types::{Entry, LogId, Payload, Types};
use crate::wire::Wire;

struct Stateless;

impl StateMachine for Stateless {
    type Local = ();

    fn apply(&mut self, _: CommittedEntry<'_, ()>) -> io::Result<()> {
        Ok(())
    }

    fn snapshot(&mut self, _: u32) -> Box<dyn Snapshot> {
        Box::new(Stateless)
    }

    fn restore(&mut self, _: &mut dyn BufRead, _: SnapshotInfo) -> io::Result<()> {
        Ok(())
    }
}

impl Snapshot for Stateless {
    fn write(self: Box<Self>, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

fn open(path: &Path) -> Result<Store, DirectoryError> {
    Store::open(path, 1 << 20)
}

struct Fresh;

impl StoreBuilder<Types, LogStore, MachineAdapter, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, MachineAdapter), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let store = open(folder.path()).unwrap();
        let binding = Binding {
            machine: Stateless,
            proposals: Arc::new(Proposals::new()),
        };
        let replica = Replica::new(Box::new(binding), store.snapshots);
        let machine = MachineAdapter::load(Arc::new(replica)).await.unwrap();
        Ok((
            folder,
            LogStore::new(store.log.unwrap(), store.directory),
            machine,
        ))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

fn log_id(index: u64) -> LogId {
    Wire::from_wire(belfry_proto::peer::RaftLogId {
        term: 1,
        leader: 1,
        index,
    })
}

/// Writes three entries, and returns the log's only file with what it holds.
async fn short_log(path: &Path) -> (std::path::PathBuf, Vec<u8>) {
    let store = open(path).unwrap();
    let log = store.log.unwrap();
    let entries = (0..3).map(|index| Entry {
        log_id: log_id(index),
        payload: Payload::Blank,
    });
    let mut writer = LogStore::new(log.clone(), store.directory.clone());
    writer.blocking_append(entries).await.unwrap();
    writer.save_committed(Some(log_id(1))).await.unwrap();
    log.close();
    store.directory.unlock();
    let files = fs::read_dir(path.join("log"))
        .unwrap()
        .map(|file| file.unwrap().path());
    let file = files.max().unwrap();
    let bytes = fs::read(&file).unwrap();
    (file, bytes)
}

#[tokio::test]
async fn damage_to_any_byte_of_the_log_is_refused_and_left_alone() {
    let folder = TempDir::new().unwrap();
    let (file, whole) = short_log(folder.path()).await;
    for place in 0..whole.len() {
        for flip in [0x01, 0x80] {
            let mut damaged = whole.clone();
            damaged[place] ^= flip;
            fs::write(&file, &damaged).unwrap();
            let error = open(folder.path()).err();
            assert!(
                matches!(error, Some(DirectoryError::Damaged { .. })),
                "byte {place}: {error:?}"
            );
            assert_eq!(fs::read(&file).unwrap(), damaged, "byte {place}");
        }
    }
}

#[tokio::test]
async fn a_tail_torn_anywhere_keeps_the_whole_records() {
    let mut kept = Vec::new();
    for cut in (1..120).step_by(7) {
        let folder = TempDir::new().unwrap();
        let (file, whole) = short_log(folder.path()).await;
        fs::write(&file, &whole[..whole.len() - cut]).unwrap();
        let bounds = open(folder.path()).unwrap().log.unwrap().bounds().unwrap();
        kept.push(bounds.last_log_id.map(|last| last.index));
    }
    kept.dedup();
    assert_eq!(kept, [Some(2), Some(1), Some(0)]);
}

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;
use crate::log::Log;
use crate::machine::{CommittedEntry, Snapshot, SnapshotInfo, StateMachine};
use crate::proposals::Proposals;
use crate::types::Types;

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

struct Fresh;

impl StoreBuilder<Types, LogStore, MachineAdapter, TempDir> for Fresh {
    async fn build(&self) -> Result<(TempDir, LogStore, MachineAdapter), StorageError<Types>> {
        let folder = TempDir::new().unwrap();
        let store = Store::check(folder.path()).unwrap();
        // Files this small hold an entry or two each.
        let log = Log::open(store.scan.unwrap(), 128).unwrap();
        let binding = Binding {
            machine: Stateless,
            proposals: Arc::new(Proposals::new()),
        };
        let replica = Replica::new(Box::new(binding), store.snapshots);
        let machine = MachineAdapter::load(Arc::new(replica), log.clone())
            .await
            .unwrap();
        Ok((
            folder,
            LogStore {
                log,
                directory: store.directory,
            },
            machine,
        ))
    }
}

#[tokio::test]
async fn openrafts_storage_suite_passes() {
    Suite::test_all(Fresh).await.unwrap();
}

//! The log as openraft writes it.

use std::io;
use std::sync::Arc;

use openraft::storage::{IOFlushed, LogState, RaftLogStorage};

use super::directory::Directory;
use crate::log::Log;
use crate::types::{Entry, LogId, Payload, Types, Vote};

pub struct LogStore {
    pub log: Log,
    pub directory: Arc<Directory>,
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let state = self.log.state();
        Ok(LogState {
            last_purged_log_id: state.purged,
            last_log_id: state.last,
        })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.log.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.log.save_vote(*vote)?;
        self.log.sync().await
    }

    /// The pointer only shortens the next start, so it rides along with the next sync.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        committed.map_or(Ok(()), |log_id| self.log.commit(log_id))
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        Ok(self.log.state().committed)
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
    {
        for entry in entries {
            if let Payload::Normal(command) = &entry.payload {
                self.directory.raise_format(command.level)?;
            }
            self.log.append(entry)?;
        }
        self.log
            .sync_then(Box::new(|outcome| flushed.io_completed(outcome)));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.log.truncate_after(last)?;
        // A snapshot that contradicts the dropped entries may be the next thing to reach the disk.
        self.log.sync().await
    }

    /// A failure shows at the next sync.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.log.purge(last)?;
        self.log.sync_then(Box::new(drop));
        Ok(())
    }
}

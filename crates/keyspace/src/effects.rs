//! What applying a command leaves for the node to do.

use bytes::Bytes;

use crate::entry::EntryList;
use crate::{Block, Changes, Notifications, ReadyKeys};

#[derive(Default)]
pub struct Effects {
    /// Every change, whatever the notification flags.
    pub changes: Changes,
    /// Those that the flags ask for.
    pub notifications: Notifications,
    pub ready: ReadyKeys,
    /// Data that would take long to free, to be dropped where that stalls nobody.
    pub garbage: Vec<Box<dyn Send>>,
    /// The buffer that the commands' arguments are slices of, if the caller can share it. A value
    /// that fills most of it is then stored without a copy.
    pub source: Bytes,
    /// New blocks, for the node to put on disk.
    pub sealed: Vec<Block>,
    /// The fields that the running command has changed.
    pub(crate) fields: EntryList,
}

impl Effects {
    /// Makes a block of `bytes`, at the keyspace's present `revision`.
    pub fn seal(&mut self, revision: u64, bytes: Vec<u8>) -> Block {
        // Spare capacity would escape the bounds of the write queue and the cache.
        let block = Block::seal(revision, bytes.into_boxed_slice().into());
        self.sealed.push(block.clone());
        block
    }
}

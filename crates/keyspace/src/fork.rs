//! Copies of the keyspace, to try commands on or to go back to.

use crate::Keyspace;
use crate::database::Database;
use crate::watch::Creations;

/// It shares its data with the keyspace, so it is made at once whatever the size. It lacks the order
/// of expiry and the record of creations.
#[derive(Debug)]
pub struct Fork(Keyspace);

impl Fork {
    /// For commands whose results need only be likely: it removes nothing that has expired.
    pub fn scratch(&mut self) -> &mut Keyspace {
        &mut self.0
    }
}

impl Keyspace {
    pub fn fork(&self) -> Fork {
        Fork(Self {
            header: self.header,
            databases: self.databases.each_ref().map(Database::fork),
            creations: Creations::default(),
            swapped: self.swapped,
        })
    }

    /// Goes back to `revision`: to an earlier, unchanged `fork`, from which `redo` applies the
    /// commands in between. Returns what is undone, which may take long to drop.
    pub fn roll_back(&mut self, fork: Fork, revision: u64, redo: impl FnOnce(&mut Self)) -> Fork {
        let mut undone = std::mem::replace(self, fork.0);
        for (database, later) in self.databases.iter_mut().zip(&mut undone.databases) {
            database.index_deadlines(later);
        }
        redo(self);
        self.creations = std::mem::take(&mut undone.creations);
        self.creations.latest.retain(|(made, _)| *made <= revision);
        self.creations.forgotten = self.creations.forgotten.min(revision);
        Fork(undone)
    }
}

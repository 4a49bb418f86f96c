//! What the blocking pops and moves of lists and sorted sets wait for.

use std::time::Duration;

use belfry_keyspace::flags::{Flags, WRITES};
use belfry_keyspace::{Args, BlockingPop, NEVER, Reader};
use belfry_raft::Error;
use belfry_resp::put_command;

use crate::batch::{Batch, Outcome};
use crate::blocking::{Blocking, Readiness, Taking};
use crate::keys::Keys;

pub struct PopWait<'a> {
    pop: BlockingPop<'a>,
    command: &'a [u8],
}

impl<'a> PopWait<'a> {
    /// `None` unless `args`, whose array form is `command`, are a valid blocking pop or move.
    pub fn new(args: Args<'a>, command: &'a [u8]) -> Option<Self> {
        let pop = BlockingPop::parse(args).ok()?;
        Some(Self { pop, command })
    }
}

impl Blocking for PopWait<'_> {
    fn keys(&self) -> &[&[u8]] {
        self.pop.keys
    }

    fn timeout(&self) -> Option<Duration> {
        self.pop.timeout
    }

    fn taking(&self) -> Option<Taking> {
        Some(Taking {
            queue: [self.pop.kind as u8].into(),
            count: self.pop.count as u64,
            from_each_key: false,
        })
    }

    fn readiness(&self, db: &mut Reader<'_>, key: usize) -> Readiness {
        match self.pop.available(db, self.pop.keys[key]) {
            Ok(0) => Readiness::NotBefore(NEVER),
            Ok(elements) => Readiness::Items(elements as u64),
            Err(_) => Readiness::WrongType,
        }
    }

    fn command(&self) -> (Flags, &[u8]) {
        (WRITES, self.command)
    }
}

impl Keys {
    /// Whether a pop in a pipeline should be tried along with the other commands, and wait only if
    /// that gives nothing. It must neither overtake a waiter nor be an idle write.
    pub fn may_pop_in_batch(&self, db: u8, pop: &BlockingPop<'_>, batch: &Batch<'_>) -> bool {
        let has_elements = |reader: &mut Reader<'_>| {
            (pop.keys.iter()).any(|key| matches!(pop.available(reader, key), Ok(1..)))
        };
        !self.store.waiters.waits_for_any(db, pop.keys)
            && (batch.writes() || !self.store.is_crowded() && self.with_reader(db, has_elements))
    }

    /// Restores the elements that a pop has `taken` for a client that is gone. Returns false if
    /// there are none that would be lost.
    pub async fn put_back(
        &self,
        db: u8,
        wait: &PopWait<'_>,
        taken: &Outcome,
    ) -> Result<bool, Error> {
        let Some(words) = wait.pop.undoing(&taken.answer) else {
            return Ok(false);
        };
        let (mut command, mut batch) = (Vec::new(), Batch::new(db, self.raft.level()));
        put_command(&mut command, &words);
        batch.lend_key(WRITES, &command);
        self.propose_unlimited(&batch).await.map(|_| true)
    }
}

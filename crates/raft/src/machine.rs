//! What the application gives to Raft: a deterministic state machine over opaque proposals.

use std::io::{self, BufRead, Write};

use belfry_blocks::{Block, BlockId};
use bytes::Bytes;

/// The feature level of a cluster that has never raised it, and all that the first release supports.
pub const FIRST_LEVEL: u32 = 1;

/// The highest feature level that this build supports. A data directory or a backup has the level
/// of its contents as its format version.
pub const MAX_LEVEL: u32 = 2;

/// One proposal, as it is applied.
pub struct Proposal<L> {
    /// A slice of the whole log entry: copy what is kept.
    pub data: Bytes,
    /// Present only on the node that proposed it. It goes back to the proposer if it is left here.
    pub local: Option<L>,
}

pub struct CommittedEntry<'a, L> {
    /// The entry's place in the log, the same on every node. It grows, with gaps.
    pub index: u64,
    /// Unix time in milliseconds, stamped by the leader. From level 2 it goes back if the
    /// cluster's clocks do.
    pub time_ms: u64,
    /// The cluster's feature level. The entry that raises it has no proposals.
    pub level: u32,
    /// The entry is older than this process, so nobody here should hear of it.
    pub replay: bool,
    pub proposals: &'a mut [Proposal<L>],
}

#[derive(Clone, Copy, Debug)]
pub struct SnapshotInfo {
    /// The last entry that the snapshot covers.
    pub index: u64,
    /// The feature level at which it was taken.
    pub level: u32,
    /// Set when a running node skips entries by restoring it, and clear at start-up.
    pub gap: bool,
}

/// The replicated state. Calls come one at a time, in log order.
pub trait StateMachine: Send + 'static {
    /// A value that stays on the proposing node: it goes in with a proposal, is lent to that node's
    /// [`Self::apply`], which leaves the reply in it, and comes back to the proposer.
    type Local: Send + 'static;

    /// Applies each proposal in turn. Every node must reach the same state, so after an error this
    /// one applies nothing more.
    fn apply(&mut self, entry: CommittedEntry<'_, Self::Local>) -> io::Result<()>;

    /// The state as it is now, in a form that a node which supports `level` can read. Nothing is
    /// applied during the call, so it should be cheap.
    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot>;

    /// Replaces the state with what a [`Snapshot`] wrote. The bytes have passed their checksum.
    fn restore(&mut self, input: &mut dyn BufRead, from: SnapshotInfo) -> io::Result<()>;

    /// The blocks that the last entry sealed, or all those of the state that was just restored.
    /// Each is then kept on disk for as long as it, or a clone, lives.
    fn take_blocks(&mut self) -> Vec<Block> {
        Vec::new()
    }
}

/// A frozen state, which is written out on a thread of its own.
pub trait Snapshot: Send {
    /// The blocks that it names, in any order.
    fn blocks(&self) -> Vec<BlockId> {
        Vec::new()
    }

    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()>;
}

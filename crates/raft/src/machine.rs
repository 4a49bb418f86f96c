//! What the application gives to Raft: a deterministic state machine over opaque proposals.

use std::any::Any;
use std::io::{self, BufRead, Write};

use bytes::Bytes;

/// A value that stays on the proposing node: it goes in with a proposal, is lent to that node's
/// [`Machine::apply`], which leaves the reply in it, and comes back to the proposer.
pub type Local = Box<dyn Any + Send>;

/// One proposal, as it is applied.
pub struct Proposal {
    /// A slice of the whole log entry: copy what is kept.
    pub data: Bytes,
    /// Present only on the node that proposed it, and only while the proposer still waits.
    pub local: Option<Local>,
}

/// One committed log entry.
pub struct Batch<'a> {
    /// The entry's place in the log, the same on every node. It grows, with gaps.
    pub index: u64,
    /// Unix time in milliseconds, stamped by the leader. It never runs backwards.
    pub time_ms: u64,
    /// The entry is older than this process, so nobody here should hear of it.
    pub replay: bool,
    pub proposals: &'a mut [Proposal],
}

/// The replicated state. Calls come one at a time, in log order.
pub trait Machine: Send + 'static {
    /// Applies each proposal in turn. Every node must reach the same state, so after an error this
    /// one applies nothing more.
    fn apply(&mut self, batch: Batch<'_>) -> io::Result<()>;

    /// The state as it is now. Nothing is applied during the call, so it should be cheap.
    fn snapshot(&mut self) -> Box<dyn Snapshot>;

    /// Replaces the state with what a [`Snapshot`] wrote. The bytes have passed their checksum.
    /// `index` is the last entry that it covers. `gap` is set when a running node skips entries this
    /// way, and clear at start-up.
    fn restore(&mut self, input: &mut dyn BufRead, index: u64, gap: bool) -> io::Result<()>;
}

/// A frozen state, which is written out on a thread of its own.
pub trait Snapshot: Send {
    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()>;
}

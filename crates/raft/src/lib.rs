//! belfry's replicated log and membership, on openraft.
//!
//! The application gives a [`StateMachine`] to [`Raft::start`], and then proposes opaque bytes from any
//! node. Raft runs on a thread of its own, and no openraft type leaves this crate.

mod compaction;
mod error;
mod forward;
mod handle;
mod level;
mod machine;
mod membership;
mod monitor;
mod net;
mod node;
mod offline;
mod proposals;
mod reads;
mod status;
mod store;
mod supervisor;
mod types;
mod wire;

pub use error::{DirectoryError, Error, RemoveError};
pub use handle::{Connect, Options, Raft};
pub use machine::{
    CommittedEntry, FIRST_LEVEL, MAX_LEVEL, Proposal, Snapshot, SnapshotInfo, StateMachine,
};
pub use offline::{check_backup, recover, restore};
pub use proposals::{MAX_PROPOSAL_BYTES, Pending, Proposer};
pub use status::{Member, NodeId, Progress, Report, Role, Status};
pub use types::unix_time_ms;

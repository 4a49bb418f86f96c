//! belfry's replicated log and membership, on openraft.
//!
//! The application gives a [`StateMachine`] to [`Raft::start`], and then proposes opaque bytes from any
//! node. Raft runs on a thread of its own, and no openraft type leaves this crate.

mod backup;
mod blocks;
mod client;
mod clock;
mod compaction;
mod disk;
mod disk_space;
mod error;
mod files;
mod forward;
mod gather;
mod handle;
mod log;
mod machine;
mod member_table;
mod membership;
mod monitor;
mod network;
mod node;
mod offline;
mod options;
mod proposals;
mod read_queue;
mod reads;
mod service;
mod status;
mod store;
mod supervisor;
mod types;
mod wire;

pub use belfry_blocks::BlockStats;
pub use error::{DirectoryError, Error, RemoveError};
pub use handle::Raft;
pub use machine::{
    CommittedEntry, FIRST_LEVEL, MAX_LEVEL, Proposal, Snapshot, SnapshotInfo, StateMachine,
};
pub use offline::{Backup, check_backup, recover, restore};
pub use options::{Connect, Options};
pub use proposals::{MAX_PROPOSAL_BYTES, Pending, Proposer};
pub use status::{Member, NodeId, Progress, Report, Role, Status};
pub use types::unix_time_ms;

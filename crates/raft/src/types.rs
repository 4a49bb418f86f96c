//! The one configuration of openraft's generics, and its timers.

use std::fmt;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use openraft::type_config::alias;
use openraft::{BasicNode, SnapshotPolicy};
use serde::{Deserialize, Serialize};

openraft::declare_raft_types!(pub Types: D = Command, R = ());

pub type Entry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Membership = openraft::Membership<u64, BasicNode>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type Payload = openraft::EntryPayload<Command, Membership>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type Vote = alias::VoteOf<Types>;

const HEARTBEAT: Duration = Duration::from_millis(150);

/// How long a leader is trusted after it was last heard. An election starts another half to whole
/// lease later, so a busy machine may stall for a second without causing one, and there is a new
/// leader before a request stops waiting for it.
pub const LEASE: Duration = Duration::from_millis(700);

/// More voters would slow every write; further members are learners.
pub const MAX_VOTERS: usize = 5;

/// A gRPC stream keeps a buffer the size of its largest message at each end, so one that has carried
/// more than this is replaced.
pub const LARGE_MESSAGE_BYTES: u64 = 3 << 20;

/// The pause before a refused or failed call is made again.
pub const RETRY: Duration = Duration::from_millis(50);

/// Proposals from one process, as one log entry. `RaftCommand` in raft.proto explains the fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    pub session: u64,
    pub sequence: u64,
    pub oldest: bool,
    pub time_ms: u64,
    pub proposals: Vec<Bytes>,
    pub level: u32,
}

impl Command {
    /// A command that is a session of its own, stamped with this node's time.
    pub fn single(proposals: Vec<Bytes>) -> Self {
        Self {
            session: fastrand::u64(..),
            sequence: 1,
            oldest: true,
            time_ms: unix_time_ms(),
            proposals,
            level: 0,
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "command {} of {:x}", self.sequence, self.session)
    }
}

/// About what an entry costs to keep: its bytes, and its place in the log's index.
pub fn weight(payload: &Payload) -> u64 {
    const OVERHEAD: usize = 128;
    let proposals = match payload {
        Payload::Normal(command) => command.proposals.iter().map(Bytes::len).sum(),
        Payload::Blank | Payload::Membership(_) => 0,
    };
    (OVERHEAD + proposals) as u64
}

pub fn unix_time_ms() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis() as u64
}

pub fn config() -> openraft::Config {
    let lease_ms = LEASE.as_millis() as u64;
    openraft::Config {
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: lease_ms / 2,
        election_timeout_max: lease_ms,
        enable_pre_vote: Some(true),
        backoff: Some("20ms ...400ms".to_owned()),
        // A slow apply must not hold up heartbeats.
        enable_unbounded_state_machine_buffer: Some(true),
        // The `compaction` module decides both, by bytes.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..openraft::Config::default()
    }
}

//! What a node shows of its part in the cluster.

use std::fmt;

/// A node's id, minted with its data directory and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Looking for a cluster, or copying its log.
    Joining,
    Learner,
    Follower,
    /// Standing for election, or elected but out of touch with a quorum.
    Candidate,
    Leader,
    Removed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub voter: bool,
    /// The highest feature level that it supports, if it has said so to this process.
    pub level: Option<u32>,
}

/// The cluster as this node sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub node_id: NodeId,
    pub cluster_id: Option<u64>,
    pub role: Role,
    pub term: u64,
    /// The cluster's feature level.
    pub level: u32,
    /// Set only while this node is in touch with the leader.
    pub leader: Option<NodeId>,
    /// The last known members, this node included, by address. Empty until it has been admitted.
    pub members: Vec<Member>,
    pub storage_error: Option<String>,
    /// The addresses of members and seeds at which a node of another cluster answers.
    pub other_cluster: Vec<String>,
    /// Restored or recovered, and not yet sure that the cluster it replaces is not running. It
    /// shows no leader meanwhile.
    pub restore_pending: bool,
    /// Its peers belong to another cluster, and this node is the odd one out.
    pub is_misplaced: bool,
}

impl Status {
    /// The leader, if this node is a member in touch with one.
    pub fn usable_leader(&self) -> Option<NodeId> {
        self.leader.filter(|_| self.role != Role::Joining)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub last_index: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub log_bytes: u64,
    pub snapshot_bytes: u64,
}

/// A member's own account of its state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub applied_index: u64,
    pub version: String,
    pub max_level: u32,
    pub storage_error: Option<String>,
}

use std::io;
use std::ops::RangeInclusive;

/// Why a link ended.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the peer closed the connection")]
    Closed,
    #[error("the peer is silent")]
    Silent,
    #[error("a newer link took over")]
    Fenced,
    #[error("the address is no longer a peer")]
    Removed,
    #[error("the peer speaks bus versions {theirs:?}, and this node {ours:?}")]
    Version {
        ours: RangeInclusive<u32>,
        theirs: RangeInclusive<u32>,
    },
    #[error("the peer belongs to cluster {theirs:016x}, and this node to {ours:016x}")]
    Cluster { ours: u64, theirs: u64 },
    #[error("another process has this node's id; was its data directory copied?")]
    SameId,
    #[error("the peer broke the protocol: {0}")]
    Malformed(&'static str),
}

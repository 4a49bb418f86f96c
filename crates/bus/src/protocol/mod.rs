//! The bus as state machines: bytes and the time go in, bytes and calls to the sink come out.
//!
//! `proto/belfry/peer/v1/bus.proto` shows the conversation on a link.

pub mod frame;
mod handshake;
mod missed;
mod peer;
mod receiver;
mod ring;
mod sender;
mod waiters;

use std::{fmt, io};

pub use handshake::Identity;
pub use receiver::{InboundLink, Progress, Receiver};
pub use sender::{Answer, PeerKey, Sender};
pub use waiters::Counts;

/// Nanoseconds since a node's bus started.
pub type Nanos = u64;

/// Two nodes' clocks are taken to run within one part in this many of each other.
const CLOCK_TOLERANCE: u64 = 1000;

/// A node's id as logs show it.
pub(crate) struct NodeName(pub u64);

impl fmt::Display for NodeName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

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
    #[error("the peer speaks bus version {theirs}, and this node version {ours}")]
    Version { ours: u32, theirs: u32 },
    #[error("the peer belongs to cluster {theirs:016x}, and this node to {ours:016x}")]
    Cluster { ours: u64, theirs: u64 },
    #[error("another process has this node's id; was its data directory copied?")]
    SameId,
    #[error("the peer broke the protocol: {0}")]
    Malformed(&'static str),
}

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It does not quote the URL, which may hold a password.
    #[error("expected a URL such as redis://HOST:6379 or rediss://USER@HOST:6380: {0}")]
    Url(&'static str),
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    #[error("lost the connection to {address}: {cause}")]
    Lost { address: String, cause: io::Error },
    #[error("{address} answered: {text}")]
    Refused { address: String, text: String },
    #[error("{0} does not answer as Redis does; check its port, and whether it needs TLS")]
    Unexpected(String),
    #[error("{0} is not a belfry node")]
    NotBelfry(String),
    #[error(
        "{0} is for cluster-mode or Sentinel clients; give the node's port for standalone ones"
    )]
    NotStandalone(String),
    #[error("{0} is a belfry node, not Redis or Valkey")]
    NotRedis(String),
    #[error("{0} is both the source and the destination")]
    SameServer(String),
    #[error("{0} is a Sentinel; give the address of the primary")]
    Sentinel(String),
    #[error("{0} is a replica, and what is published there does not reach its primary")]
    Replica(String),
    #[error("the cluster of {0} has slots without a node")]
    Uncovered(String),
    #[error("slots of the cluster moved during the import, so keys may be missing; run it again")]
    Resharded,
    #[error("a large key was dropped while it was being written; run the import again")]
    StagingLost,
    #[error("another mirror is connected to {0}")]
    OtherMirror(String),
    #[error("{0} takes messages more slowly than they are published")]
    Overflow(String),
    #[error(
        "{0} does not deliver a publish along with its reply, so the mirror cannot know its own"
    )]
    NoEcho(String),
    #[error("a shard channel has left {0}")]
    ShardMoved(String),
    #[error("the pattern {0:?} is too costly to match")]
    Pattern(String),
    #[error("cannot import {}: {cause}", path.display())]
    Rdb { path: PathBuf, cause: RdbError },
}

impl Error {
    /// The text of a refusal, unless other keys would meet it too, as with a full keyspace or disk.
    pub(crate) fn about_a_key(self) -> Result<String, Self> {
        match self {
            Self::Refused { text, .. }
                if (text.starts_with("ERR") || text.starts_with("NOPERM"))
                    && !text.contains("data directory") =>
            {
                Ok(text)
            }
            error => Err(error),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RdbError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not an RDB file")]
    NotRdb,
    #[error("its format, {0}, is newer than this release reads; import from the running server")]
    Version(String),
    #[error("it is truncated")]
    Truncated,
    #[error("it is damaged or truncated: its checksum does not match")]
    Checksum,
    #[error("it is damaged: {0}")]
    Damaged(String),
    #[error("it was saved while slots were moving; save it again")]
    SlotsMoving,
    #[error("the import has stopped")]
    Stopped,
}

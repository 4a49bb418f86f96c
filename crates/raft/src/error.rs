use std::io;
use std::path::PathBuf;

/// Why a proposal or a read failed. The messages are meant for clients.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no quorum: this node cannot reach a majority of the cluster")]
    NoQuorum,
    #[error("no quorum confirmed the write in time: its outcome is unknown")]
    OutcomeUnknown,
    #[error("this node is still loading its data or catching up with the cluster")]
    CatchingUp,
    #[error(
        "this node was restored or recovered, and serves no keys until it has heard from its peers \
         that the old cluster is not running"
    )]
    RestorePending,
    #[error("too many writes are waiting for the log on this node")]
    Busy,
    #[error("this node cannot use its data directory: {0}")]
    Storage(String),
    #[error("this node cannot use its data directory: {0}; the write's outcome is unknown")]
    StorageOutcomeUnknown(String),
    #[error("the write is too large to replicate")]
    TooLarge,
    #[error("this needs feature level {level}: upgrade belfry on {}", nodes.join(", "))]
    UpgradeNeeded { level: u32, nodes: Vec<String> },
    #[error("this node has been removed from the cluster")]
    Removed,
    #[error("this node is shutting down")]
    Stopped,
}

impl Error {
    /// Whether the proposal that failed with this is sure never to be applied.
    pub fn is_unwritten(&self) -> bool {
        !matches!(self, Self::OutcomeUnknown | Self::StorageOutcomeUnknown(_))
    }
}

/// Why a member was not removed.
#[derive(Debug, thiserror::Error)]
pub enum RemoveError {
    #[error("no member has the id or address {0:?}")]
    Unknown(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Unavailable(#[from] Error),
}

/// Why a data directory or a backup cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DirectoryError {
    #[error("the data directory {} is in use by another process", .0.display())]
    Locked(PathBuf),
    #[error(
        "{} has format version {found}, from a newer belfry; this one reads up to version {}",
        path.display(),
        crate::machine::MAX_LEVEL
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{} is damaged: {reason}", path.display())]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "the node in {} was removed from its cluster; delete the directory to join as a new node",
        .0.display()
    )]
    Removed(PathBuf),
    #[error("{} holds no cluster's data", .0.display())]
    Empty(PathBuf),
    #[error("{} already holds a node's data; restore into a new directory", .0.display())]
    Occupied(PathBuf),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl DirectoryError {
    pub(crate) fn damaged(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        Self::Damaged {
            path: path.into(),
            reason: reason.to_string(),
        }
    }

    /// Sorts an I/O error at `path` into bad contents and a failing system.
    pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => Self::damaged(path, cause),
            _ => Self::Io {
                path: path.into(),
                cause,
            },
        }
    }
}

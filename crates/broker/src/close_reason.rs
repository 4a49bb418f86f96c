//! Why an outbox was closed.

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    #[error("the subscriber fell more than max-backlog behind")]
    Backlog,
    #[error("all backlogs together passed max-total-backlog, and this one was among the longest")]
    TotalBacklog,
    #[error("all unfinished input together passed max-total-input, and this was among the largest")]
    TotalInput,
    #[error("messages for this subscriber were lost between nodes")]
    Gap,
    #[error("closed by CLIENT KILL")]
    Killed,
    #[error("the user has been removed, has another password or has lost a right")]
    Revoked,
    #[error("the client's host has stopped answering")]
    Unreachable,
    #[error("the node is shutting down")]
    Shutdown,
    #[error("the connection ended")]
    Ended,
    #[error("the client has gone")]
    Gone,
}

impl CloseReason {
    /// The reasons that are logged and counted.
    pub(crate) const EVICTIONS: [Self; 7] = [
        Self::Backlog,
        Self::TotalBacklog,
        Self::TotalInput,
        Self::Gap,
        Self::Killed,
        Self::Revoked,
        Self::Unreachable,
    ];

    /// A name for logs and metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Backlog => "backlog",
            Self::TotalBacklog => "total_backlog",
            Self::TotalInput => "total_input",
            Self::Gap => "gap",
            Self::Killed => "killed",
            Self::Revoked => "revoked",
            Self::Unreachable => "unreachable",
            Self::Shutdown => "shutdown",
            Self::Ended => "ended",
            Self::Gone => "gone",
        }
    }

    /// Whether what is already queued is dropped rather than written out.
    pub(crate) fn discards(self) -> bool {
        matches!(
            self,
            Self::Backlog
                | Self::TotalBacklog
                | Self::Killed
                | Self::Revoked
                | Self::Unreachable
                | Self::Gone
        )
    }
}

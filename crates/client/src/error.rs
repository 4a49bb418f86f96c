use std::error::Error as StdError;
use std::iter;

use belfry_proto::v1::DRAINING_TRAILER;
use tonic::{Code, ConnectError, Status};

/// Why a call failed. Only after [`Error::OutcomeUnknown`] can it have had an effect.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An address, a user name or the TLS settings cannot be used.
    #[error("{0}")]
    Settings(String),
    /// No node could be reached, or a key call found no quorum. It is safe to try again.
    #[error("{0}")]
    Unavailable(String),
    /// The node was lost before it answered: the publish or write may or may not have happened.
    #[error("the outcome is unknown: {0}")]
    OutcomeUnknown(String),
    /// The password is missing or wrong.
    #[error("{0}")]
    Unauthenticated(String),
    /// The user has no right to this channel, key or call.
    #[error("{0}")]
    PermissionDenied(String),
    /// The node's history does not reach back to where a watch stands, or is not the one that the
    /// watch followed. Watch again with a snapshot.
    #[error("{0}")]
    HistoryLost(String),
    /// The node refused the call: it is past a limit, say, or the key holds another type.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// Whether another node, or the same one later, might do better.
    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::OutcomeUnknown(_))
    }

    /// The reason, without the claim about the outcome.
    pub(crate) fn reason(self) -> String {
        match self {
            Self::OutcomeUnknown(reason) => reason,
            other => other.to_string(),
        }
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        // Only a status that was made on this side, from a transport error, has a source.
        if let Some(source) = status.source() {
            return match never_ran(&status) {
                true => Self::Unavailable(root_cause(source)),
                false => Self::OutcomeUnknown(root_cause(source)),
            };
        }
        let reason = match status.message() {
            "" => status.code().description().to_owned(),
            message => message.to_owned(),
        };
        match status.code() {
            Code::Unavailable => Self::Unavailable(reason),
            Code::Unauthenticated => Self::Unauthenticated(reason),
            Code::PermissionDenied => Self::PermissionDenied(reason),
            Code::InvalidArgument
            | Code::NotFound
            | Code::AlreadyExists
            | Code::ResourceExhausted
            | Code::FailedPrecondition
            | Code::OutOfRange
            | Code::Unimplemented => Self::Refused(reason),
            _ => Self::OutcomeUnknown(reason),
        }
    }
}

/// Whether it is certain that no node acted on what is unanswered. The code alone does not tell:
/// a proxy also says UNAVAILABLE when its node dies in the middle of a call.
pub(crate) fn never_ran(status: &Status) -> bool {
    status.metadata().contains_key(DRAINING_TRAILER)
        || causes(status).any(|cause| cause.is::<ConnectError>())
}

/// For a stream that a node should end only with an error.
pub(crate) fn ended_early() -> Status {
    Status::unavailable("the node ended the stream")
}

/// The outer layers of a transport error say only "transport error".
pub(crate) fn root_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

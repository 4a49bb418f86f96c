//! The node's errors, as gRPC statuses.

use belfry_broker::Refused;
use belfry_keyspace::Error;
use belfry_proto::encoded::{Bounded, MAX_ELEMENTS};
use belfry_proto::v1::{DRAINING_TRAILER, UNWRITTEN_TRAILER};
use tonic::Status;
use tonic::metadata::MetadataValue;

use crate::access::Denied;
use crate::publish::ShuttingDown;

pub(crate) fn refusal(refused: Refused) -> Status {
    match refused {
        Refused::TooManySubscriptions(_) | Refused::NoRoomForSubscriptions(_) => {
            Status::resource_exhausted(refused.to_string())
        }
        _ => Status::invalid_argument(refused.to_string()),
    }
}

pub(super) fn too_many_elements() -> Status {
    Status::invalid_argument(format!("a request may have {MAX_ELEMENTS} elements"))
}

impl From<Denied> for Status {
    fn from(denied: Denied) -> Self {
        Self::permission_denied(denied.to_string())
    }
}

impl From<ShuttingDown> for Status {
    fn from(error: ShuttingDown) -> Self {
        unavailable_with(DRAINING_TRAILER, error)
    }
}

/// The trailer tells a node's own refusal from a proxy's word that the node is gone.
pub(super) fn unavailable_with(trailer: &'static str, cause: impl ToString) -> Status {
    let mut status = Status::unavailable(cause.to_string());
    status
        .metadata_mut()
        .insert(trailer, MetadataValue::from_static("true"));
    status
}

pub(super) fn key_refusal(error: Error) -> Status {
    match error {
        Error::WrongType => Status::failed_precondition(error.to_string()),
        Error::NoGroup(_) => Status::not_found(error.to_string()),
        Error::DiskLow => Status::resource_exhausted(error.to_string()),
        Error::Unreadable(_) => Status::data_loss(error.to_string()),
        Error::OutOfMemory => Status::resource_exhausted("the keyspace has reached max-keyspace"),
        _ => Status::invalid_argument(error.to_string()),
    }
}

pub(super) fn unavailable(error: belfry_raft::Error) -> Status {
    use belfry_raft::Error::{OutcomeUnknown, TooLarge};
    match error {
        OutcomeUnknown => Status::unknown(error.to_string()),
        TooLarge => Status::invalid_argument(error.to_string()),
        _ => unavailable_with(UNWRITTEN_TRAILER, error),
    }
}

pub(super) fn within_bounds<T>(request: Bounded<T>) -> Result<T, Status> {
    request.into_inner().ok_or_else(too_many_elements)
}

/// [`unavailable`], for a write.
pub(super) fn write_failure(error: belfry_raft::Error) -> Status {
    match error {
        // The disk may have failed after the write left this node.
        belfry_raft::Error::StorageOutcomeUnknown(_) => Status::unknown(error.to_string()),
        _ => unavailable(error),
    }
}

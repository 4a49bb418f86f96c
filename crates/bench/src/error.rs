use std::io;
use std::time::Duration;

use crate::check::Violation;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a run has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot connect to {address}; check --node, --protocol and the --tls flags")]
    Connect { address: String, source: Cause },
    #[error("cannot measure process {pid}")]
    Process { pid: i32, source: io::Error },
    #[error("the server did not answer within {0:?}; check --protocol and the --tls flags")]
    Silent(Duration),
    #[error("the server refused: {0}")]
    Refused(String),
    #[error("the server sent something unexpected: {0}")]
    Unexpected(String),
    #[error("void run")]
    Void(#[from] Violation),
    #[error("void run: expected {expected}, got {got}")]
    WrongReply { expected: String, got: String },
    #[error("void run: the server closed a connection")]
    Closed,
    #[error("void run: a connection failed")]
    Connection(#[from] io::Error),
    #[error("a subscriber who joined in mid-run")]
    Churn(#[source] Box<Error>),
    #[error("cannot set up the generator")]
    Setup(#[source] io::Error),
    #[error("cannot run the relay")]
    Relay(#[source] io::Error),
    #[error("cannot write the results")]
    Output(#[source] io::Error),
}

impl Error {
    pub(crate) fn connect(address: &str, source: impl Into<Cause>) -> Self {
        Self::Connect {
            address: address.to_owned(),
            source: source.into(),
        }
    }

    pub(crate) fn unexpected(input: &[u8]) -> Self {
        Self::Unexpected(excerpt(input))
    }

    pub(crate) fn refused(error: impl ToString) -> Self {
        Self::Refused(error.to_string())
    }

    pub(crate) fn wrong_reply(expected: &[u8], got: &[u8]) -> Self {
        Self::WrongReply {
            expected: excerpt(expected),
            got: excerpt(got),
        }
    }
}

fn excerpt(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(80)].escape_ascii().to_string()
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        Self::Refused(format!("{:?}: {}", status.code(), status.message()))
    }
}

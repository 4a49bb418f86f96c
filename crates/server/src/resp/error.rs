//! Error replies, in Redis's words.

use belfry_broker::Refused;
use belfry_config::AuthError;

use crate::access::Denied;

/// Redis quotes at most this much of a client's text.
pub(super) const QUOTED_BYTES: usize = 128;

/// Why a command gave no ordinary reply.
#[derive(Debug)]
pub(super) enum Failure {
    /// An error reply, code first.
    Reply(Vec<u8>),
    /// The connection reads no further.
    Stop,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(super) fn new(text: impl Into<Vec<u8>>) -> Self {
        Self::Reply(text.into())
    }

    /// An error that quotes the client.
    pub(super) fn quoting(before: &str, quoted: &[u8], after: &str) -> Self {
        let quoted = &quoted[..quoted.len().min(QUOTED_BYTES)];
        Self::Reply([before.as_bytes(), b"'", quoted, b"'", after.as_bytes()].concat())
    }

    /// The reply of a failure that has one.
    pub(super) fn into_text(self) -> Vec<u8> {
        match self {
            Self::Reply(text) => text,
            Self::Stop => b"ERR the connection is closing".into(),
        }
    }

    pub(super) fn syntax() -> Self {
        Self::new("ERR syntax error")
    }

    /// On this code, clients try another node.
    pub(super) fn not_joined() -> Self {
        Self::new("LOADING this node is starting, and does not know the live nodes yet")
    }

    pub(super) fn arity(command: &'static str) -> Self {
        belfry_keyspace::Error::Arity(command).into()
    }
}

impl From<Refused> for Failure {
    fn from(refused: Refused) -> Self {
        Self::new(format!("ERR {refused}"))
    }
}

impl From<Denied> for Failure {
    fn from(denied: Denied) -> Self {
        Self::new(format!("NOPERM {denied}"))
    }
}

impl From<AuthError> for Failure {
    fn from(error: AuthError) -> Self {
        Self::new(error.to_string())
    }
}

impl From<belfry_keyspace::Error> for Failure {
    fn from(error: belfry_keyspace::Error) -> Self {
        Self::new(keyspace_error(&error))
    }
}

pub(super) fn keyspace_error(error: &belfry_keyspace::Error) -> String {
    format!("{} {error}", error.code())
}

impl From<belfry_raft::Error> for Failure {
    fn from(error: belfry_raft::Error) -> Self {
        use belfry_raft::Error::{
            Busy, CatchingUp, OutcomeUnknown, Storage, StorageOutcomeUnknown, TooLarge,
            UpgradeNeeded,
        };
        let code = match error {
            OutcomeUnknown => "UNKNOWN",
            Busy => "TRYAGAIN",
            // What a restarting Redis says, and so what clients wait out.
            CatchingUp => "LOADING",
            Storage(_) | StorageOutcomeUnknown(_) | TooLarge | UpgradeNeeded { .. } => "ERR",
            _ => "CLUSTERDOWN",
        };
        Self::new(format!("{code} {error}"))
    }
}

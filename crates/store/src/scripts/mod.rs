//! Scripts, joined to the keyspace and to publishing.
//!
//! A front-end first has a script [prepared](crate::Keys::prepare_script). One that uses no key is
//! then done, by a `trial` on this node alone. Any other joins a batch: a read-only one runs on a
//! view (`read`), and the rest run on every node as it applies the log (`logged`).

mod cache;
mod host;
mod invocation;
mod logged;
mod pool;
mod read;
mod terms;
mod trial;
mod undo;

use belfry_script::Value;

pub(crate) use self::cache::{CacheSnapshot, ScriptCache};
pub use self::invocation::SCRIPT_LEVEL;
pub(crate) use self::invocation::ScriptCommand;
pub(crate) use self::logged::{Committed, ScriptRunner};
pub(crate) use self::pool::VmPool;
pub use self::terms::ScriptLimits;
pub(crate) use self::terms::Terms;
pub use self::trial::{Prepared, Publish};

/// What came of a script, or of a `SCRIPT` command.
#[derive(Debug)]
pub struct ScriptResult {
    pub reply: Value,
    /// For the log of the node that took it.
    pub notes: Vec<Note>,
}

#[derive(Debug)]
pub enum Note {
    /// From `redis.log`, with its level.
    Log(u8, Vec<u8>),
    /// The user lacked this right on this name.
    Denied(&'static str, Vec<u8>),
}

impl ScriptResult {
    pub fn error(text: impl Into<Vec<u8>>) -> Self {
        Value::Error(text.into()).into()
    }
}

impl From<Value> for ScriptResult {
    fn from(reply: Value) -> Self {
        let notes = Vec::new();
        Self { reply, notes }
    }
}

impl From<belfry_script::Failure> for ScriptResult {
    fn from(failure: belfry_script::Failure) -> Self {
        Self::error(format!("ERR {failure}"))
    }
}

impl From<belfry_keyspace::Error> for ScriptResult {
    fn from(error: belfry_keyspace::Error) -> Self {
        Self::error(format!("{} {error}", error.code()))
    }
}

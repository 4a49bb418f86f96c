//! Stream commands.

pub mod append;
mod args;
pub mod claim;
pub mod delete;
pub mod groups;
pub mod info;
pub mod pending;
pub mod read;

use crate::Error;
use crate::error::{Result, shown};
use crate::stream::Group;
use crate::writer::Writer;

/// The feature level that brought streams.
pub const STREAM_LEVEL: u32 = 2;

const NO_SUCH_KEY: Error = Error::Refused("no such key");

fn no_key_or_group(key: &[u8], group: &[u8], context: &str) -> Error {
    let (key, group) = (shown(key), shown(group));
    Error::NoGroup(format!(
        "No such key '{key}' or consumer group '{group}'{context}"
    ))
}

fn no_group(key: &[u8], group: &[u8]) -> Error {
    let (key, group) = (shown(key), shown(group));
    Error::NoGroup(format!(
        "No such consumer group '{group}' for key name '{key}'"
    ))
}

/// For a write that Redis counts as a read of its key, and so tells of a miss.
fn note_miss(db: &mut Writer, key: &[u8]) {
    if db.entry(key).is_none() {
        db.missed(key);
    }
}

/// Checks what a consumer's command may add: the consumer itself, and entries if `adds_pending`.
/// Consuming is how a full keyspace gets emptied, so it may go on for a quarter more.
fn check_room(db: &Writer, group: &Group, consumer: Option<&[u8]>, adds_pending: bool) -> Result {
    db.call.limits.check_names(consumer.into_iter())?;
    let grows = adds_pending || consumer.is_some_and(|name| !group.has_consumer(name));
    let limit = db.call.limits.keyspace_bytes;
    match grows && db.size() >= limit.saturating_add(limit / 4) {
        true => Err(Error::OutOfMemory),
        false => Ok(()),
    }
}

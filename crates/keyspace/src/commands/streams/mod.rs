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

/// Checks what a consumer's command may add: the consumer itself, and entries if `adds_pending`.
fn check_room(db: &Writer, group: &Group, consumer: Option<&[u8]>, adds_pending: bool) -> Result {
    db.call.limits.check_names(consumer.into_iter())?;
    let grows = adds_pending || consumer.is_some_and(|name| !group.has_consumer(name));
    if grows {
        db.check_room_to_consume()
    } else {
        Ok(())
    }
}

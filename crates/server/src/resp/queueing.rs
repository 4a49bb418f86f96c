//! Queueing commands and watching keys, within `max-command`.

use belfry_keyspace::Args;

use super::error::{Failure, Outcome};
use super::session::Session;
use super::table::Command;
use super::transaction::{Transaction, WATCH_OVERHEAD};
use crate::access;

/// What counts towards `max-command`.
fn pending_bytes(session: &Session) -> usize {
    let queued = session.transaction.as_deref().map_or(0, Transaction::bytes);
    queued + session.watches.as_ref().map_or(0, |watches| watches.bytes)
}

/// What counts towards `max-total-input`.
pub(super) fn held_bytes(session: &Session) -> usize {
    let rows = session
        .transaction
        .as_ref()
        .map_or(0, |open| open.index_bytes());
    pending_bytes(session) + rows
}

fn check_room(session: &Session, more: usize) -> Outcome {
    let most = session.node.settings.max_command;
    if pending_bytes(session) + more > most {
        return Err(Failure::new(format!(
            "ERR transaction is larger than max-command ({most} bytes)"
        )));
    }
    Ok(())
}

/// Adds a command, whose array form is `raw`, to the open transaction.
pub(super) fn queue(session: &mut Session, command: &'static Command, raw: &[u8]) -> Outcome {
    check_room(session, raw.len())?;
    let transaction = session.transaction.get_or_insert_default();
    transaction.add(command.id().0, command.flags, raw);
    Ok(())
}

/// Returns the room that watching `keys` takes, beside the `planned` bytes of other keys.
pub(super) fn check_watch(session: &Session, keys: Args<'_>, planned: usize) -> Outcome<usize> {
    for key in keys {
        access::read(session.user()?, key)?;
    }
    (session.node.keys.limits).check_names(keys.iter().copied())?;
    let bytes = keys.iter().map(|key| key.len() + WATCH_OVERHEAD).sum();
    check_room(session, planned + bytes)?;
    Ok(bytes)
}

pub(super) fn unwatch(session: &mut Session) -> Outcome {
    session.watches = None;
    session.replies.ok();
    Ok(())
}

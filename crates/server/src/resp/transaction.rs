//! What a connection holds for its next `EXEC`: the queued commands and the watched keys.

use std::sync::Arc;

use belfry_keyspace::flags::Flags;
use belfry_keyspace::{Args, Blob, Watched};
use foldhash::HashSet;

use super::error::{Failure, Outcome};
use super::session::Session;
use super::table::Command;
use crate::access;

/// The cause follows.
pub(super) const ABORTED: &str = "EXECABORT Transaction discarded because of: ";
/// What a watched key costs besides its name.
const WATCH_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Transaction {
    /// The queued commands, end to end, as they were sent.
    encoded: Vec<u8>,
    /// Each one's row and length.
    rows: Vec<(&'static Command, usize)>,
    count: usize,
    /// Those of all the commands.
    pub flags: Flags,
    /// A command was refused, so `EXEC` will run nothing.
    pub is_doomed: bool,
}

#[derive(Default)]
pub(super) struct Watches {
    pub keys: Vec<Watched>,
    known: HashSet<(u8, Blob)>,
    bytes: usize,
}

impl Transaction {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn bytes(&self) -> usize {
        self.encoded.len()
    }

    pub(super) fn commands(&self) -> impl Iterator<Item = (&'static Command, &[u8])> {
        let mut rest = &self.encoded[..];
        (self.rows.iter())
            .map_while(move |&(command, length)| Some((command, rest.split_off(..length)?)))
    }

    pub(super) fn doom(&mut self) {
        (self.is_doomed, self.encoded, self.rows) = (true, Vec::new(), Vec::new());
    }
}

impl Watches {
    pub(super) fn add(&mut self, watched: Watched) {
        if self.known.insert((watched.db, Arc::clone(&watched.key))) {
            self.bytes += watched.key.len() + WATCH_OVERHEAD;
            self.keys.push(watched);
        }
    }
}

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
        .map_or(0, |open| size_of_val(&open.rows[..]));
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
    if !transaction.is_doomed {
        transaction.encoded.extend_from_slice(raw);
        transaction.rows.push((command, raw.len()));
    }
    transaction.count += 1;
    transaction.flags |= command.flags;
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

//! What a connection holds for its next `EXEC`: the queued commands and the watched keys.

use std::sync::Arc;

use belfry_keyspace::flags::Flags;
use belfry_keyspace::{Blob, Watched};
use foldhash::HashSet;

/// The cause follows.
pub(super) const ABORTED: &str = "EXECABORT Transaction discarded because of: ";
/// What a watched key costs besides its name.
pub(super) const WATCH_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Transaction {
    /// The queued commands, end to end, as they were sent.
    encoded: Vec<u8>,
    /// Each one's row and length.
    rows: Vec<(usize, usize)>,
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
    pub bytes: usize,
}

impl Transaction {
    pub(super) fn len(&self) -> usize {
        self.count
    }

    pub(super) fn bytes(&self) -> usize {
        self.encoded.len()
    }

    /// The memory that it takes besides its commands.
    pub(super) fn index_bytes(&self) -> usize {
        size_of_val(&self.rows[..])
    }

    /// Each one's row in the command table, and its array form.
    pub(super) fn commands(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = &self.encoded[..];
        (self.rows.iter()).map_while(move |&(row, length)| Some((row, rest.split_off(..length)?)))
    }

    pub(super) fn add(&mut self, row: usize, flags: Flags, raw: &[u8]) {
        if !self.is_doomed {
            self.encoded.extend_from_slice(raw);
            self.rows.push((row, raw.len()));
        }
        self.count += 1;
        self.flags |= flags;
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

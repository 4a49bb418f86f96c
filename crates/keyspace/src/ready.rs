//! The keys whose blocked readers should look again.

use crate::database::Key;

/// The lists and sorted sets that grew or came, and the streams that got an entry, whose groups may
/// have something new to take, or that came or went.
#[derive(Debug, Default)]
pub struct ReadyKeys {
    keys: Vec<(u8, Key)>,
    /// A whole database was flushed or swapped.
    pub all: bool,
}

impl ReadyKeys {
    /// Each key after its database. One may come more than once.
    pub fn iter(&self) -> impl Iterator<Item = (u8, &[u8])> {
        self.keys.iter().map(|(db, key)| (*db, &key[..]))
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.all
    }

    pub fn clear(&mut self) {
        const KEPT_KEYS: usize = 1024;
        self.keys.clear();
        self.keys.shrink_to(KEPT_KEYS);
        self.all = false;
    }

    #[inline]
    pub(crate) fn push(&mut self, db: u8, key: &[u8]) {
        if (self.keys.last()).is_none_or(|last| (last.0, &last.1[..]) != (db, key)) {
            self.keys.push((db, Key::from_slice(key)));
        }
    }
}

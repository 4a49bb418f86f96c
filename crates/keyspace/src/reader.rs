//! The keyspace as a read sees it.

use std::borrow::Cow;

use crate::error::Result;
use crate::{Blob, Entry, Hash, Table, Text};

/// One database at one time. What has expired is hidden, even if it has not yet been removed.
pub struct Reader<'k> {
    pub(crate) entries: &'k Table<Entry>,
    pub(crate) now: u64,
    /// Which keys a listing may show.
    pub(crate) visible: &'k dyn Fn(&[u8]) -> bool,
    /// The read hid something that has expired.
    pub(crate) saw_expired: bool,
    /// The keys that were not there, if `keymiss` events are on.
    pub(crate) misses: Option<Vec<Blob>>,
}

impl<'k> Reader<'k> {
    pub fn entry(&mut self, key: &[u8]) -> Option<&'k Entry> {
        let entry = self.entries.get(key);
        self.saw_expired |= entry.is_some_and(|entry| entry.first_deadline() < self.now);
        let entry = entry.filter(|entry| entry.is_alive(self.now));
        if let (None, Some(misses)) = (entry, &mut self.misses) {
            misses.push(key.into());
        }
        entry
    }

    pub(crate) fn text(&mut self, key: &[u8]) -> Result<Option<&'k Text>> {
        self.entry(key).map(|entry| entry.value.text()).transpose()
    }

    pub fn hash(&mut self, key: &[u8]) -> Result<Option<Cow<'k, Hash>>> {
        let Some(entry) = self.entry(key) else {
            return Ok(None);
        };
        let mut hash = Cow::Borrowed(entry.value.hash()?);
        while hash.first_deadline() < self.now {
            hash.to_mut().pop_expired(self.now);
        }
        Ok(Some(hash))
    }

    pub(crate) fn may_list(&self, entry: &Entry) -> bool {
        entry.is_alive(self.now) && (self.visible)(&entry.key)
    }
}

//! Changing a list, a set or a sorted set.

use super::{Put, Writer};
use crate::collection::Collection;
use crate::entry::Stamp;
use crate::error::Result;
use crate::table::Place;
use crate::{Changed, Entry, Error, NEVER, ValueRef};

impl Writer<'_> {
    pub fn collection<C: Collection>(&self, key: &[u8]) -> Result<Option<&C>> {
        self.entry(key).map(|entry| C::of(entry.value)).transpose()
    }

    pub fn seed(&self) -> u64 {
        self.keyspace.seed()
    }

    /// A generator that is the same on all nodes, and new after each change.
    pub fn random(&self) -> fastrand::Rng {
        self.keyspace.header.random(self.call.now, 0)
    }

    /// Lets `edit` change the collection at `key`, which is empty if the key is absent, and say
    /// whether it did. If it fails, it must have changed nothing. A key comes with its first element
    /// and goes with its last. Returns how many are left.
    #[inline]
    pub fn edit<C: Collection>(
        &mut self,
        key: &[u8],
        event: &'static str,
        edit: impl FnOnce(&mut C) -> Result<bool>,
    ) -> Result<usize> {
        let (seed, revision) = (self.seed(), self.keyspace.revision() + 1);
        let (mut before, mut after, mut deadline) = (0, 0, NEVER);
        let changed = self.database().update(key, |place: &mut Place| {
            let mut new = None;
            let collection = match place.get() {
                Some(entry) => {
                    deadline = entry.deadline;
                    C::of_mut(place.shared_mut())?
                }
                None => new.insert(C::new(seed)),
            };
            before = collection.count();
            let changed = edit(collection)?;
            after = collection.count();
            if let Some(new) = new.filter(|_| after > 0) {
                place.set(Entry::new(key, ValueRef::Shared(&new.into_value()), NEVER));
            }
            if changed {
                place.set_stamp(Stamp { revision, deadline });
            }
            Ok::<_, Error>(changed)
        })?;
        if !changed || before + after == 0 {
            return Ok(after);
        }
        if before == 0 {
            self.note_creation(key);
        }
        if after > before && C::KIND.has_waiters() {
            self.effects.ready.push(self.call.db, key);
        }
        self.notify(C::KIND.notify_class(), event, key);
        self.record(key, event, Changed::Collection(C::KIND), deadline);
        if after == 0 {
            self.delete(key);
        }
        Ok(after)
    }

    /// Replaces whatever `key` holds with the result of the running command, or deletes the key if
    /// that is empty. Returns how many elements it has.
    pub fn store<C: Collection>(&mut self, key: &[u8], result: C) -> Result<usize> {
        let count = result.count();
        if count == 0 {
            self.delete(key);
            return Ok(0);
        }
        let value = result.into_value();
        let value = ValueRef::Shared(&value);
        let freed = self.entry(key).map_or(0, |old| old.value.size());
        // A short command could otherwise double the keyspace.
        if !self.has_room_for(value.size().saturating_sub(freed)) {
            return Err(Error::OutOfMemory);
        }
        let put = Put {
            value,
            deadline: Some(NEVER),
            unshared: None,
        };
        let old = self.put(key, put, self.command);
        self.notify_replaced(key, old, value.type_name());
        self.notify(C::KIND.notify_class(), self.command, key);
        Ok(count)
    }
}

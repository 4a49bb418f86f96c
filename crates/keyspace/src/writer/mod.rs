//! The few ways in which a command can change the keyspace. Each records its [`Change`].

mod collections;
mod streams;

use std::mem;

use triomphe::Arc;

pub(crate) use self::streams::StreamEffects;
use crate::database::Database;
use crate::entry::{Entries, EntryList, Stamp};
use crate::error::Result;
use crate::hash::HashEditor;
use crate::table::Place;
use crate::{
    Call, Change, Changed, Effects, Entry, Error, FieldsChanged, Hash, Keyspace, NEVER,
    Notification, NotifyFlags, TextRef, Value, ValueRef,
};

/// A hash with more fields than this takes too long to free in passing.
const MANY_FIELDS: usize = 1024;
/// And so does a stream or a collection that takes more memory than this.
const LARGE_BYTES: usize = 64 << 10;

pub(crate) struct Writer<'k> {
    pub call: Call,
    /// For error replies.
    pub command: &'static str,
    keyspace: &'k mut Keyspace,
    effects: &'k mut Effects,
}

/// A value to be stored.
pub(crate) struct Put<'a> {
    pub value: ValueRef<'a>,
    /// `None` keeps the key's deadline.
    pub deadline: Option<u64>,
    /// For a new version of the key's value, how many of its bytes the old one does not share.
    pub unshared: Option<usize>,
}

impl<'a> Put<'a> {
    pub fn text(text: &'a [u8], deadline: Option<u64>) -> Self {
        Self {
            value: ValueRef::Inline(text),
            deadline,
            unshared: None,
        }
    }
}

impl<'k> Writer<'k> {
    pub fn new(
        keyspace: &'k mut Keyspace,
        call: Call,
        command: &'static str,
        effects: &'k mut Effects,
    ) -> Self {
        Self {
            call,
            command,
            keyspace,
            effects,
        }
    }

    /// The same, in another database, where `key` is about to be used.
    pub fn in_database(&mut self, db: u8, key: &[u8]) -> Writer<'_> {
        let call = Call { db, ..self.call };
        self.keyspace.expire_key(call, key, self.effects);
        Writer::new(self.keyspace, call, self.command, self.effects)
    }

    pub fn entry(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.keyspace.entries(self.call.db).get(key)
    }

    pub fn text(&self, key: &[u8]) -> Result<Option<TextRef<'_>>> {
        self.entry(key).map(|entry| entry.value.text()).transpose()
    }

    pub fn hash(&self, key: &[u8]) -> Result<Option<&Hash>> {
        self.entry(key).map(|entry| entry.value.hash()).transpose()
    }

    /// The bytes that count towards the keyspace's limit.
    pub fn size(&self) -> u64 {
        self.keyspace.size()
    }

    pub fn has_room_for(&self, size: usize) -> bool {
        self.size() + size as u64 <= self.call.limits.keyspace_bytes
    }

    /// Consuming is how a full keyspace gets emptied, so it may go on for a quarter more.
    pub fn check_room_to_consume(&self) -> Result {
        let limit = self.call.limits.keyspace_bytes;
        match self.size() >= limit.saturating_add(limit / 4) {
            true => Err(Error::OutOfMemory),
            false => Ok(()),
        }
    }

    /// Stores a value, and returns the type of the one it replaced. Of the notifications, which
    /// differ in order from command to command, it sends only `new`.
    pub fn put(&mut self, key: &[u8], put: Put, name: &'static str) -> Option<&'static str> {
        let revision = self.keyspace.revision() + 1;
        let (db, effects) = (self.call.db, &mut *self.effects);
        let database = &mut self.keyspace.databases[usize::from(db)];
        let (old_type, old) = put.value.stored(&effects.source, |value| {
            let (deadline, old_type, old) = database.update(key, |place| {
                let old = place.get().map(|old| (old.deadline, old.value.type_name()));
                let (kept, old_type) = old.unzip();
                let deadline = put.deadline.or(kept).unwrap_or(NEVER);
                let entry = Entry {
                    revision,
                    ..Entry::new(key, value, deadline)
                };
                (deadline, old_type, place.set(entry))
            });
            let (what, has_waiters) = match value.collection() {
                Some((kind, _)) => (Changed::Collection(kind), kind.has_waiters()),
                None if value.stream().is_ok() => (Changed::Stream, true),
                None => (Changed::Set(value), false),
            };
            match (put.unshared, &what) {
                (Some(bytes), _) => effects.changes.hold(bytes),
                (None, Changed::Set(_)) => effects.changes.hold_value(value.shared()),
                (None, _) if has_waiters => effects.ready.push(db, key),
                (None, _) => {}
            }
            effects.changes.push(Change {
                revision,
                db,
                key,
                name,
                what,
                deadline,
            });
            (old_type, old)
        });
        if old_type.is_none() {
            self.note_creation(key);
        }
        self.keyspace.header.revision = revision;
        self.discard(key, old.filter(|_| put.unshared.is_none()));
        old_type
    }

    /// Deletes a key and sends `del`. Returns whether it was there.
    pub fn delete(&mut self, key: &[u8]) -> bool {
        let existed = self.remove(key, "del", Changed::Deleted);
        if existed {
            self.notify(NotifyFlags::GENERIC, "del", key);
        }
        existed
    }

    /// Removes a key without a notification. Returns whether it was there.
    pub fn remove(&mut self, key: &[u8], name: &'static str, what: Changed) -> bool {
        let removed = |place: &mut Place| place.get().is_some().then(|| place.remove());
        let Some(old) = self.database().update(key, removed) else {
            return false;
        };
        self.record(key, name, what, NEVER);
        self.discard(key, old);
        true
    }

    /// Gives a key a deadline, or takes it away. One that has passed deletes the key.
    pub fn set_deadline(&mut self, key: &[u8], deadline: u64) {
        if deadline <= self.call.now {
            self.delete(key);
            return;
        }
        let revision = self.keyspace.revision() + 1;
        let name = if deadline == NEVER {
            "persist"
        } else {
            "expire"
        };
        if self.database().update(key, |place| {
            place.set_stamp(Stamp { revision, deadline });
            place.get().is_some()
        }) {
            self.notify(NotifyFlags::GENERIC, name, key);
            self.record(key, name, Changed::Deadline, deadline);
        }
    }

    /// Creates an empty hash if the key is absent. [`edit_hash`](Self::edit_hash) must then fill it.
    pub fn ensure_hash(&mut self, key: &[u8]) -> Result {
        if self.hash(key)?.is_none() {
            let hash = Value::Hash(Arc::new(Hash::new(self.keyspace.seed())));
            let entry = Entry::new(key, ValueRef::Shared(&hash), NEVER);
            self.database().update(key, |place| place.set(entry));
            self.note_creation(key);
        }
        Ok(())
    }

    /// Lets `edit` change the hash at `key`, if there is one, and tells of the fields it changes.
    /// Returns how many those were. A hash goes with its last field.
    pub fn edit_hash(
        &mut self,
        key: &[u8],
        name: &'static str,
        how: FieldsChanged,
        edit: impl FnOnce(&mut HashEditor),
    ) -> usize {
        let revision = self.keyspace.revision() + 1;
        let mut fields = mem::take(&mut self.effects.fields);
        let database = &mut self.keyspace.databases[usize::from(self.call.db)];
        let edited = database.update(key, |place| {
            let Value::Hash(hash) = place.shared_mut()? else {
                return None;
            };
            edit(&mut HashEditor {
                hash: Arc::make_mut(hash),
                changed: &mut fields,
                source: &self.effects.source,
            });
            let (emptied, deadline) = (hash.fields().is_empty(), place.get()?.deadline);
            (!fields.bytes.is_empty()).then(|| {
                place.set_stamp(Stamp { revision, deadline });
                (emptied, deadline)
            })
        });
        let count = fields.iter().count();
        if let Some((_, deadline)) = edited {
            self.notify_fields(name, key, fields.iter().map(|field| field.key));
            self.record(key, name, Changed::Fields(how, fields.iter()), deadline);
            (fields.shared.iter()).for_each(|value| self.effects.changes.hold_value(Some(value)));
        }
        fields.clear();
        self.effects.fields = fields;
        if let Some((true, _)) = edited {
            self.delete(key);
        }
        count
    }

    /// Removes the key if it has expired, or else up to `budget` of its expired fields.
    /// Returns how many keys or fields went.
    pub fn expire(&mut self, key: &[u8], budget: usize) -> usize {
        let now = self.call.now;
        let deadline = self.entry(key).map_or(NEVER, |entry| entry.deadline);
        if deadline < now {
            self.remove(key, "expired", Changed::Expired(deadline));
            self.notify(NotifyFlags::EXPIRED, "expired", key);
            return 1;
        }
        self.edit_hash(key, "hexpired", FieldsChanged::Expired, |hash| {
            hash.expire(now, budget);
        })
    }

    pub fn flush(&mut self, name: &'static str) {
        if !self.database().entries().is_empty() {
            let empty = Database::new(self.keyspace.seed());
            let old = mem::replace(self.database(), empty);
            self.effects.changes.hold(old.totals().chunked);
            self.effects.garbage.push(Box::new(old));
            self.effects.ready.all = true;
            self.record(&[], name, Changed::Flushed, NEVER);
        }
    }

    pub fn swap(&mut self, first: u8, second: u8) {
        if first == second {
            return;
        }
        self.keyspace.databases.swap(first.into(), second.into());
        self.effects.ready.all = true;
        for db in [first, second] {
            self.call.db = db;
            self.record(&[], "swapdb", Changed::Swapped, NEVER);
            self.keyspace.swapped[usize::from(db)] = self.keyspace.revision();
        }
    }

    #[inline]
    pub fn notify(&mut self, class: NotifyFlags, name: &'static str, key: &[u8]) {
        let flags = self.keyspace.notify_flags();
        if flags.any(class) && flags.any(NotifyFlags::KEY_CHANNELS) {
            self.push_notification(name, key, Entries::default());
        }
    }

    pub fn notify_fields<'a>(
        &mut self,
        name: &'static str,
        key: &[u8],
        fields: impl Iterator<Item = &'a [u8]>,
    ) {
        let flags = self.keyspace.notify_flags();
        if flags.any(NotifyFlags::HASH) && flags.any(NotifyFlags::ALL_CHANNELS) {
            let mut names = EntryList::default();
            if flags.any(NotifyFlags::SUBKEY_CHANNELS) {
                fields.for_each(|name| names.push(Entry::new(name, ValueRef::EMPTY, NEVER)));
            }
            self.push_notification(name, key, names.iter());
        }
    }

    /// Tells that a value of type `old`, if any, gave way to one of type `new`.
    pub fn notify_replaced(&mut self, key: &[u8], old: Option<&str>, new: &str) {
        if let Some(old) = old {
            self.notify(NotifyFlags::OVERWRITTEN, "overwritten", key);
            if old != new {
                self.notify(NotifyFlags::TYPE_CHANGED, "type_changed", key);
            }
        }
    }

    pub fn missed(&mut self, key: &[u8]) {
        self.notify(NotifyFlags::MISS, "keymiss", key);
    }

    /// For a write that Redis counts as a read of its key, and so tells of a miss.
    pub fn note_miss(&mut self, key: &[u8]) {
        if self.entry(key).is_none() {
            self.missed(key);
        }
    }

    fn push_notification(&mut self, name: &'static str, key: &[u8], fields: Entries) {
        self.effects.notifications.push(Notification {
            key,
            db: self.call.db,
            name,
            fields,
            flags: self.keyspace.notify_flags(),
        });
    }

    fn database(&mut self) -> &mut Database {
        &mut self.keyspace.databases[usize::from(self.call.db)]
    }

    /// Takes note of a key that the next change adds.
    fn note_creation(&mut self, key: &[u8]) {
        let revision = self.keyspace.revision() + 1;
        let fingerprint = self.keyspace.fingerprint(self.call.db, key);
        self.keyspace.creations.record(revision, fingerprint);
        self.notify(NotifyFlags::NEW, "new", key);
    }

    fn record(&mut self, key: &[u8], name: &'static str, what: Changed, deadline: u64) {
        self.keyspace.header.revision += 1;
        self.effects.changes.push(Change {
            revision: self.keyspace.revision(),
            db: self.call.db,
            key,
            name,
            what,
            deadline,
        });
    }

    #[inline]
    fn discard(&mut self, key: &[u8], value: Option<Value>) {
        match value {
            Some(Value::Hash(hash)) if hash.fields().len() > MANY_FIELDS => {
                self.effects.garbage.push(Box::new(hash));
            }
            // The changes that hold its versions were charged only for the chunks that they wrote.
            Some(Value::Text(text)) if text.shares_chunks() => {
                self.effects.changes.hold(text.borrowed().len());
            }
            Some(Value::Stream(stream)) => {
                self.effects.ready.push(self.call.db, key);
                if stream.size() > LARGE_BYTES {
                    self.effects.garbage.push(Box::new(stream));
                }
            }
            Some(value @ (Value::List(_) | Value::Set(_) | Value::SortedSet(_)))
                if ValueRef::Shared(&value).size() > LARGE_BYTES =>
            {
                self.effects.garbage.push(Box::new(value));
            }
            _ => {}
        }
    }
}

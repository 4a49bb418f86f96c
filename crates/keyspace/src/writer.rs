//! The few ways in which a command can change the keyspace. Each records its [`Change`].

use std::mem;
use std::sync::Arc;

use crate::database::Database;
use crate::error::Result;
use crate::{
    Blob, Call, Change, Changed, Effects, Entry, Field, FieldsChanged, Hash, Keyspace, NEVER,
    Notification, NotifyFlags, Text, Value,
};

/// A hash with more fields than this takes too long to free in passing.
const MANY_FIELDS: usize = 1024;

pub(crate) struct Writer<'k> {
    pub call: Call,
    /// For error replies.
    pub command: &'static str,
    keyspace: &'k mut Keyspace,
    effects: &'k mut Effects,
}

/// A value to be stored.
pub(crate) struct Put {
    pub value: Value,
    /// `None` keeps the key's deadline.
    pub deadline: Option<u64>,
    /// How many bytes of the value are new to the keyspace.
    pub fresh: usize,
}

impl Put {
    pub fn text(text: &[u8], deadline: Option<u64>) -> Self {
        Self {
            value: Value::Text(text.into()),
            deadline,
            fresh: text.len(),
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

    pub fn entry(&self, key: &[u8]) -> Option<&Entry> {
        self.keyspace.entries(self.call.db).get(key)
    }

    pub fn text(&self, key: &[u8]) -> Result<Option<&Text>> {
        self.entry(key).map(|entry| entry.value.text()).transpose()
    }

    pub fn hash(&self, key: &[u8]) -> Result<Option<&Hash>> {
        self.entry(key).map(|entry| entry.value.hash()).transpose()
    }

    pub fn has_room_for(&self, size: usize) -> bool {
        self.keyspace.size() + size as u64 <= self.call.limits.keyspace_bytes
    }

    /// Stores a value, and returns the type of the one it replaced. Of the notifications, which
    /// differ in order from command to command, it sends only `new`.
    pub fn put(&mut self, key: &[u8], put: Put, name: &'static str) -> Option<&'static str> {
        let revision = self.keyspace.revision() + 1;
        let replaced = self.database().edit(key, |entry| {
            entry.deadline = put.deadline.unwrap_or(entry.deadline);
            entry.revision = revision;
            let old = mem::replace(&mut entry.value, put.value.clone());
            (entry.key.clone(), entry.deadline, Some(old))
        });
        let (key, deadline, old) = replaced.unwrap_or_else(|| {
            let deadline = put.deadline.unwrap_or(NEVER);
            (
                self.create(key, put.value.clone(), deadline),
                deadline,
                None,
            )
        });
        self.record(key, name, Changed::Set(put.value), deadline, put.fresh);
        let old_type = old.as_ref().map(Value::type_name);
        old.into_iter().for_each(|old| self.discard(old));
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
        let Some(entry) = self.database().remove(key) else {
            return false;
        };
        self.record(entry.key, name, what, NEVER, 0);
        self.discard(entry.value);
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
        if let Some(key) = self.database().edit(key, |entry| {
            (entry.deadline, entry.revision) = (deadline, revision);
            entry.key.clone()
        }) {
            self.notify(NotifyFlags::GENERIC, name, &key);
            self.record(key, name, Changed::Deadline, deadline, 0);
        }
    }

    /// Creates an empty hash if the key is absent. [`edit_hash`](Self::edit_hash) must then fill it.
    pub fn ensure_hash(&mut self, key: &[u8]) -> Result {
        if self.hash(key)?.is_none() {
            let hash = Hash::new(self.keyspace.seed());
            self.create(key, Value::Hash(Arc::new(hash)), NEVER);
        }
        Ok(())
    }

    /// Lets `edit` change the hash at `key`, if there is one, and tells of the fields it returns.
    /// Returns how many those were. A hash goes with its last field.
    pub fn edit_hash(
        &mut self,
        key: &[u8],
        name: &'static str,
        how: FieldsChanged,
        edit: impl FnOnce(&mut Hash) -> Vec<Field>,
    ) -> usize {
        let revision = self.keyspace.revision() + 1;
        let edited = self.database().edit(key, |entry| {
            let Value::Hash(hash) = &mut entry.value else {
                return None;
            };
            let fields = edit(Arc::make_mut(hash));
            (!fields.is_empty()).then(|| {
                entry.revision = revision;
                let emptied = hash.fields().is_empty();
                (entry.key.clone(), entry.deadline, fields, emptied)
            })
        });
        let Some((shared_key, deadline, fields, emptied)) = edited.flatten() else {
            return 0;
        };
        let count = fields.len();
        self.notify_fields(name, key, fields.iter().map(|field| &field.name[..]));
        let fresh = match how {
            FieldsChanged::Set => fields.iter().map(Field::size).sum(),
            _ => size_of_val(&fields[..]),
        };
        let what = Changed::Fields(how, fields.into());
        self.record(shared_key, name, what, deadline, fresh);
        if emptied {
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
            let expired = std::iter::from_fn(|| hash.pop_expired(now));
            expired.take(budget).collect()
        })
    }

    pub fn flush(&mut self, name: &'static str) {
        if !self.database().entries().is_empty() {
            let empty = Database::new(self.keyspace.seed());
            let old = mem::replace(self.database(), empty);
            self.effects.garbage.push(Box::new(old));
            self.record(Blob::default(), name, Changed::Flushed, NEVER, 0);
        }
    }

    pub fn swap(&mut self, first: u8, second: u8) {
        if first == second {
            return;
        }
        self.keyspace.databases.swap(first.into(), second.into());
        for db in [first, second] {
            self.call.db = db;
            self.record(Blob::default(), "swapdb", Changed::Swapped, NEVER, 0);
            self.keyspace.traces.swapped[usize::from(db)] = self.keyspace.revision();
        }
    }

    #[inline]
    pub fn notify(&mut self, class: NotifyFlags, name: &'static str, key: &[u8]) {
        let flags = self.keyspace.notify_flags();
        if flags.any(class) && flags.any(NotifyFlags::KEY_CHANNELS) {
            self.push_notification(name, key, Vec::new());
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
            self.push_notification(name, key, fields.map(Blob::from).collect());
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

    fn push_notification(&mut self, name: &'static str, key: &[u8], fields: Vec<Blob>) {
        self.effects.notifications.push(Notification {
            key: key.into(),
            db: self.call.db,
            name,
            fields,
            flags: self.keyspace.notify_flags(),
        });
    }

    fn database(&mut self) -> &mut Database {
        &mut self.keyspace.databases[usize::from(self.call.db)]
    }

    /// Adds a key as part of the next change.
    fn create(&mut self, key: &[u8], value: Value, deadline: u64) -> Blob {
        let revision = self.keyspace.revision() + 1;
        let fingerprint = self.keyspace.fingerprint(self.call.db, key);
        self.keyspace.traces.record_creation(revision, fingerprint);
        self.notify(NotifyFlags::NEW, "new", key);
        let key = Blob::from(key);
        self.database().add(Entry {
            key: key.clone(),
            value,
            deadline,
            revision,
        });
        key
    }

    fn record(
        &mut self,
        key: Blob,
        name: &'static str,
        what: Changed,
        deadline: u64,
        fresh: usize,
    ) {
        self.keyspace.header.revision += 1;
        let size = size_of::<Change>() + key.len() + fresh;
        self.effects.size += size;
        self.effects.changes.push(Change {
            revision: self.keyspace.revision(),
            db: self.call.db,
            size,
            key,
            name,
            what,
            deadline,
        });
    }

    fn discard(&mut self, value: Value) {
        if let Value::Hash(hash) = value
            && hash.fields().len() > MANY_FIELDS
        {
            self.effects.garbage.push(Box::new(hash));
        }
    }
}

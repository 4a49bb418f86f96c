//! Hash values.

use bytes::Bytes;

use crate::database::Key;
use crate::entry::{EntryList, Stamp};
use crate::table::Place;
use crate::{Entry, NEVER, Table, TextRef, ValueRef};

/// What a hash and each of its fields count towards the keyspace's limit besides names and values.
/// Nodes must agree on when the keyspace is full, so these do not follow the layout in memory.
const HASH_OVERHEAD: usize = 320;
const FIELD_OVERHEAD: usize = 112;

#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub deadline: u64,
}

impl<'a> From<Entry<'a>> for Field<'a> {
    #[inline]
    fn from(entry: Entry<'a>) -> Self {
        let Ok(TextRef::Whole(value)) = entry.value.text() else {
            unreachable!("a field holds a string in one piece");
        };
        Self {
            name: entry.key,
            value,
            deadline: entry.deadline,
        }
    }
}

/// A clone shares its fields with the original.
#[derive(Debug, Clone)]
pub struct Hash {
    fields: Table,
    deadlines: imbl::OrdSet<(u64, Key)>,
    size: usize,
}

impl Hash {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            fields: Table::new(seed),
            deadlines: imbl::OrdSet::new(),
            size: HASH_OVERHEAD,
        }
    }

    pub fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        self.fields.get(name).map(Field::from)
    }

    pub fn iter(&self) -> impl Iterator<Item = Field<'_>> {
        self.fields.iter().map(Field::from)
    }

    pub fn fields(&self) -> &Table {
        &self.fields
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn first_deadline(&self) -> u64 {
        self.deadlines.get_min().map_or(NEVER, |first| first.0)
    }

    /// When the last field goes, and the hash with it.
    pub(crate) fn last_deadline(&self) -> u64 {
        match self.deadlines.get_max() {
            Some(last) if self.deadlines.len() == self.fields.len() => last.0,
            _ => NEVER,
        }
    }

    /// Removes the field that expires first, if it has expired by `now`, and returns its deadline
    /// and name.
    pub(crate) fn pop_expired(&mut self, now: u64) -> Option<(u64, Key)> {
        let first = self.deadlines.get_min().filter(|first| first.0 < now)?;
        let first = first.clone();
        self.update(&first.1, |place| place.remove());
        Some(first)
    }

    /// Lets `edit` read, add, change or remove a field.
    pub(crate) fn update<R>(&mut self, name: &[u8], edit: impl FnOnce(&mut Place) -> R) -> R {
        let measure = |place: &Place| {
            place.get().map_or((0, NEVER), |field| {
                let size = FIELD_OVERHEAD + name.len() + field.value.size();
                (size, field.deadline)
            })
        };
        let ((old_size, old), result, (new_size, new)) =
            (self.fields).update(name, |place| (measure(place), edit(place), measure(place)));
        self.size = self.size + new_size - old_size;
        if old != new && old != NEVER {
            self.deadlines.remove(&(old, Key::from_slice(name)));
        }
        if old != new && new != NEVER {
            self.deadlines.insert((new, Key::from_slice(name)));
        }
        result
    }
}

/// Changes a hash, and lists each field that it changes.
pub(crate) struct HashEditor<'a> {
    pub hash: &'a mut Hash,
    pub changed: &'a mut EntryList,
    pub source: &'a Bytes,
}

impl HashEditor<'_> {
    pub fn get(&self, name: &[u8]) -> Option<Field<'_>> {
        self.hash.get(name)
    }

    /// No `deadline` keeps the field's own. Returns whether the field is new.
    pub fn set(&mut self, name: &[u8], value: &[u8], deadline: Option<u64>) -> bool {
        ValueRef::Inline(value).stored(self.source, |value| {
            self.hash.update(name, |place| {
                let old = place.get().map(|old| old.deadline);
                let field = Entry::new(name, value, deadline.or(old).unwrap_or(NEVER));
                place.set(field);
                self.changed.push(field);
                old.is_none()
            })
        })
    }

    pub fn set_deadline(&mut self, name: &[u8], deadline: u64) {
        self.hash.update(name, |place| {
            let revision = 0;
            place.set_stamp(Stamp { revision, deadline });
            place.get().into_iter().for_each(|f| self.changed.push(f));
        });
    }

    pub fn remove(&mut self, name: &[u8]) {
        if self.get(name).is_some() {
            self.remove_or_repeat(name);
        }
    }

    /// Lists the field as removed even if it already is.
    pub fn remove_or_repeat(&mut self, name: &[u8]) {
        self.hash.update(name, |place| place.remove());
        self.changed.push(Entry::new(name, ValueRef::EMPTY, NEVER));
    }

    /// Removes up to `budget` fields that have expired by `now`, earliest first.
    pub fn expire(&mut self, now: u64, budget: usize) {
        for (deadline, name) in std::iter::from_fn(|| self.hash.pop_expired(now)).take(budget) {
            (self.changed).push(Entry::new(&name, ValueRef::EMPTY, deadline));
        }
    }
}

//! Hash values.

use crate::table::{Named, Table};
use crate::{Blob, NEVER};

/// What a hash and each of its fields take besides names and values, roughly.
const HASH_OVERHEAD: usize = 320;
const FIELD_OVERHEAD: usize = 112;

#[derive(Debug, Clone)]
pub struct Field {
    pub name: Blob,
    pub value: Blob,
    pub deadline: u64,
}

impl Field {
    pub(crate) fn size(&self) -> usize {
        FIELD_OVERHEAD + self.name.len() + self.value.len()
    }
}

impl Named for Field {
    fn name(&self) -> &[u8] {
        &self.name
    }
}

/// A clone shares its fields with the original.
#[derive(Debug, Clone)]
pub struct Hash {
    fields: Table<Field>,
    deadlines: imbl::OrdSet<(u64, Blob)>,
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

    pub fn fields(&self) -> &Table<Field> {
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

    /// Adds or replaces a field, and returns the one it replaced.
    pub(crate) fn put(&mut self, field: Field) -> Option<Field> {
        self.size += field.size();
        let indexed = (field.deadline != NEVER).then(|| (field.deadline, field.name.clone()));
        let old = match self.fields.get_mut(&field.name) {
            Some(place) => Some(std::mem::replace(place, field)),
            None => {
                self.fields.add(field);
                None
            }
        };
        let old = old.inspect(|old| self.forget(old));
        self.deadlines.extend(indexed);
        old
    }

    pub(crate) fn remove(&mut self, name: &[u8]) -> Option<Field> {
        self.fields.remove(name).inspect(|old| self.forget(old))
    }

    /// Removes the field that expires first, if it has expired by `now`.
    pub(crate) fn pop_expired(&mut self, now: u64) -> Option<Field> {
        let (_, name) = self.deadlines.get_min().filter(|first| first.0 < now)?;
        self.remove(&name.clone())
    }

    fn forget(&mut self, old: &Field) {
        self.size -= old.size();
        if old.deadline != NEVER {
            self.deadlines.remove(&(old.deadline, old.name.clone()));
        }
    }
}

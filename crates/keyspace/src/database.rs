//! One database: its keys, their size, and the order in which they expire.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::error::Result;
use crate::table::{Named, Table};
use crate::{Blob, Error, Hash, NEVER, Text};

/// What a key takes besides its name and value, roughly.
const KEY_OVERHEAD: usize = 144;

#[derive(Debug, Clone)]
pub enum Value {
    Text(Text),
    Hash(Arc<Hash>),
}

impl Value {
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Text(_) => "string",
            Self::Hash(_) => "hash",
        }
    }

    #[inline]
    pub(crate) fn warm(&self) {
        match self {
            Self::Text(text) => text.warm(),
            Self::Hash(hash) => _ = std::hint::black_box(hash.size()),
        }
    }

    pub fn text(&self) -> Result<&Text> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Hash(_) => Err(Error::WrongType),
        }
    }

    pub(crate) fn hash(&self) -> Result<&Hash> {
        match self {
            Self::Text(_) => Err(Error::WrongType),
            Self::Hash(hash) => Ok(hash),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: Blob,
    pub value: Value,
    pub deadline: u64,
    /// That of the key's last change.
    pub(crate) revision: u64,
}

impl Named for Entry {
    fn name(&self) -> &[u8] {
        &self.key
    }
}

impl Entry {
    pub(crate) fn size(&self) -> usize {
        let value = match &self.value {
            Value::Text(text) => text.len(),
            Value::Hash(hash) => hash.size(),
        };
        KEY_OVERHEAD + self.key.len() + value
    }

    /// The first deadline of the key or any of its fields.
    pub(crate) fn first_deadline(&self) -> u64 {
        let fields = self.value.hash().map_or(NEVER, Hash::first_deadline);
        self.deadline.min(fields)
    }

    pub(crate) fn is_alive(&self, now: u64) -> bool {
        let fields = self.value.hash().map_or(NEVER, Hash::last_deadline);
        self.deadline.min(fields) >= now
    }
}

#[derive(Debug)]
pub(crate) struct Database {
    entries: Table<Entry>,
    tally: Tally,
}

/// What follows from the entries, and so is not part of a snapshot.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub size: usize,
    pub expiring_keys: usize,
    pub hashes_with_expiring_fields: usize,
    pub deadline_sum: u128,
    /// Each key that has a deadline, under its first.
    pub deadlines: BTreeSet<(u64, Blob)>,
}

impl Tally {
    fn add(&mut self, entry: &Entry) {
        self.size += entry.size();
        let first = entry.first_deadline();
        if first != NEVER {
            self.deadlines.insert((first, entry.key.clone()));
            self.count_expiring(entry, 1);
        }
    }

    fn subtract(&mut self, entry: &Entry) {
        self.size -= entry.size();
        let first = entry.first_deadline();
        if first != NEVER {
            self.deadlines.remove(&(first, entry.key.clone()));
            self.count_expiring(entry, -1);
        }
    }

    fn count_expiring(&mut self, entry: &Entry, sign: isize) {
        if entry.deadline != NEVER {
            self.expiring_keys = self.expiring_keys.wrapping_add_signed(sign);
            let deadline = i128::from(entry.deadline) * sign as i128;
            self.deadline_sum = self.deadline_sum.wrapping_add_signed(deadline);
        }
        if entry
            .value
            .hash()
            .is_ok_and(|h| h.first_deadline() != NEVER)
        {
            let hashes = &mut self.hashes_with_expiring_fields;
            *hashes = hashes.wrapping_add_signed(sign);
        }
    }
}

impl Database {
    pub fn new(seed: u64) -> Self {
        Self {
            entries: Table::new(seed),
            tally: Tally::default(),
        }
    }

    pub fn entries(&self) -> &Table<Entry> {
        &self.entries
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    pub fn first_deadline(&self) -> u64 {
        self.tally.deadlines.first().map_or(NEVER, |first| first.0)
    }

    /// Adds a key that is not there.
    pub fn add(&mut self, entry: Entry) {
        self.tally.add(&entry);
        self.entries.add(entry);
    }

    pub fn remove(&mut self, key: &[u8]) -> Option<Entry> {
        let entry = self.entries.remove(key)?;
        self.tally.subtract(&entry);
        Some(entry)
    }

    /// Changes a key, if it is there.
    pub fn edit<R>(&mut self, key: &[u8], change: impl FnOnce(&mut Entry) -> R) -> Option<R> {
        let entry = self.entries.get_mut(key)?;
        self.tally.subtract(entry);
        let result = change(entry);
        self.tally.add(entry);
        Some(result)
    }
}

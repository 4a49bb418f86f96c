//! One database: its keys, their size, and the order in which they expire.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use crate::table::{Place, Table};
use crate::{Entry, Hash, NEVER, TextRef};

/// A copy of a key, with no allocation for a short one.
pub(crate) type Key = SmallVec<[u8; 16]>;

#[derive(Debug)]
pub(crate) struct Database {
    entries: Table,
    totals: Totals,
    /// Each key that has a deadline, under its first.
    deadlines: BTreeSet<(u64, Key)>,
}

/// What follows from the entries, and so is not part of a snapshot.
#[derive(Debug, Clone, Default)]
pub(crate) struct Totals {
    pub size: usize,
    /// The part of `size` that is in chunked strings.
    pub chunked: usize,
    pub expiring_keys: usize,
    pub hashes_with_expiring_fields: usize,
    pub deadline_sum: u128,
}

impl Totals {
    /// Adds the entry if `sign` is 1, and subtracts it if -1. Returns its first deadline.
    #[inline]
    fn count(&mut self, entry: Option<Entry>, sign: isize) -> u64 {
        let Some(entry) = entry else { return NEVER };
        let add = |total: &mut usize, amount: usize| {
            *total = total.wrapping_add_signed(amount as isize * sign);
        };
        add(&mut self.size, entry.size());
        if let Ok(text @ TextRef::Chunked(_)) = entry.value.text() {
            add(&mut self.chunked, text.len());
        }
        if entry.deadline != NEVER {
            add(&mut self.expiring_keys, 1);
            let deadline = i128::from(entry.deadline) * sign as i128;
            self.deadline_sum = self.deadline_sum.wrapping_add_signed(deadline);
        }
        let fields = entry.value.hash().map_or(NEVER, Hash::first_deadline);
        if fields != NEVER {
            add(&mut self.hashes_with_expiring_fields, 1);
        }
        entry.deadline.min(fields)
    }
}

impl Database {
    pub fn new(seed: u64) -> Self {
        Self {
            entries: Table::new(seed),
            totals: Totals::default(),
            deadlines: BTreeSet::new(),
        }
    }

    /// A copy that shares the entries, and lacks their order of expiry.
    pub fn fork(&self) -> Self {
        Self {
            entries: self.entries.clone(),
            totals: self.totals.clone(),
            deadlines: BTreeSet::new(),
        }
    }

    /// Gives a fork its order of expiry, from what the database has become if that is unchanged.
    pub fn index_deadlines(&mut self, later: &mut Self) {
        if self.entries.is_same(&later.entries) {
            self.deadlines = std::mem::take(&mut later.deadlines);
        } else if self.totals.expiring_keys + self.totals.hashes_with_expiring_fields > 0 {
            let expiring = (self.entries.iter()).filter(|entry| entry.first_deadline() != NEVER);
            let index = |entry: Entry| (entry.first_deadline(), Key::from_slice(entry.key));
            self.deadlines = expiring.map(index).collect();
        }
    }

    pub fn entries(&self) -> &Table {
        &self.entries
    }

    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Of keys with the same deadline, the one that sorts first.
    pub fn first_to_expire(&self) -> Option<&(u64, Key)> {
        self.deadlines.first()
    }

    pub fn first_deadline(&self) -> u64 {
        self.first_to_expire().map_or(NEVER, |first| first.0)
    }

    /// Lets `edit` read, add, change or remove a key.
    #[inline]
    pub fn update<R>(&mut self, key: &[u8], edit: impl FnOnce(&mut Place) -> R) -> R {
        let (old, result, new) = self.entries.update(key, |place| {
            let old = self.totals.count(place.get(), -1);
            let result = edit(place);
            (old, result, self.totals.count(place.get(), 1))
        });
        if old != new {
            let mut indexed = (old, Key::from_slice(key));
            if old != NEVER {
                self.deadlines.remove(&indexed);
            }
            if new != NEVER {
                indexed.0 = new;
                self.deadlines.insert(indexed);
            }
        }
        result
    }
}

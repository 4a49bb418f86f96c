//! A few dozen entries, packed into one buffer.

use std::ops::Range;

use crate::entry::Stamp;
use crate::{Entry, Value};

/// How many leading bits of a name's hash order it.
pub(super) const HASH_BITS: u32 = 28;

/// From the top: an entry's hash, where its bytes start, and whether its value is shared.
#[derive(Debug, Clone, Copy)]
struct Slot(u64);

impl Slot {
    fn new(hash: u32, start: usize, is_shared: bool) -> Self {
        Self(
            u64::from(hash) << (u64::BITS - HASH_BITS) | (start as u64) << 1 | u64::from(is_shared),
        )
    }

    fn hash(self) -> u32 {
        (self.0 >> (u64::BITS - HASH_BITS)) as u32
    }

    fn start(self) -> usize {
        (self.0 << HASH_BITS >> (HASH_BITS + 1)) as usize
    }

    fn is_shared(self) -> bool {
        self.0 & 1 == 1
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Leaf {
    /// In the entries' order.
    slots: Vec<Slot>,
    /// In no order, and without holes.
    bytes: Vec<u8>,
    /// In the entries' order.
    shared: Vec<Value>,
}

impl Leaf {
    pub fn of(entries: &[(u32, Entry)]) -> Self {
        let mut leaf = Self::default();
        reserve(&mut leaf.slots, entries.len());
        let length = entries.iter().map(|(_, entry)| entry.packed_len()).sum();
        reserve(&mut leaf.bytes, length);
        for (at, &(hash, entry)) in entries.iter().enumerate() {
            leaf.insert(at, hash, entry);
        }
        leaf
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The index of the first entry with this hash.
    #[inline]
    pub fn guess(&self, hash: u32) -> Option<usize> {
        self.slots.iter().position(|slot| slot.hash() == hash)
    }

    #[inline]
    pub fn find(&self, hash: u32, name: &[u8]) -> Option<(usize, Entry<'_>)> {
        (self.guess(hash)?..self.len())
            .filter(|&at| self.slots[at].hash() == hash)
            .map(|at| (at, self.get(at)))
            .find(|(_, entry)| entry.key == name)
    }

    /// Where an entry belongs if the leaf is ordered by hash, and then by name.
    pub fn sorted_index(&self, hash: u32, name: &[u8]) -> usize {
        let first = self.slots.partition_point(|slot| slot.hash() < hash);
        let is_before = |&at: &usize| self.slots[at].hash() == hash && self.get(at).key < name;
        first + (first..self.len()).take_while(is_before).count()
    }

    /// Reads from each cache line of the slots.
    #[inline]
    pub fn warm(&self) -> u64 {
        (self.slots.iter().step_by(8)).fold(0, |all, slot| all ^ slot.0)
    }

    /// Reads from the first few cache lines of the entries.
    #[inline]
    pub fn warm_bytes(&self) -> u8 {
        (self.bytes.iter().step_by(64).take(4)).fold(0, |all, byte| all ^ byte)
    }

    #[inline]
    pub fn first_byte(&self, at: usize) -> u8 {
        self.bytes[self.slots[at].start()]
    }

    #[inline(always)]
    pub fn get(&self, at: usize) -> Entry<'_> {
        let bytes = &mut &self.bytes[self.slots[at].start()..];
        Entry::unpack(bytes, || &self.shared[self.shared_index(at)])
    }

    /// Each entry with its hash.
    pub fn iter(&self) -> impl Iterator<Item = (u32, Entry<'_>)> {
        let mut shared = self.shared.iter();
        self.slots.iter().map(move |slot| {
            let next_shared = || shared.next().expect("one for each slot that says so");
            let bytes = &mut &self.bytes[slot.start()..];
            (slot.hash(), Entry::unpack(bytes, next_shared))
        })
    }

    pub fn shared_mut(&mut self, at: usize) -> Option<&mut Value> {
        let index = self.slots[at].is_shared().then(|| self.shared_index(at))?;
        Some(&mut self.shared[index])
    }

    pub fn insert(&mut self, at: usize, hash: u32, entry: Entry) {
        reserve(&mut self.slots, 1);
        self.slots
            .insert(at, Slot::new(hash, self.bytes.len(), false));
        reserve(&mut self.bytes, entry.packed_len());
        entry.pack(&mut self.bytes);
        self.set_shared(at, entry.value.shared());
    }

    /// Returns the old value, if it was shared.
    #[inline]
    pub fn replace(&mut self, at: usize, entry: Entry) -> Option<Value> {
        entry.pack(&mut self.resize(self.range(at), entry.packed_len()));
        self.set_shared(at, entry.value.shared())
    }

    pub fn set_stamp(&mut self, at: usize, stamp: Stamp) {
        let end = self.range(at).end;
        let old = end - self.get(at).stamp().packed_len()..end;
        stamp.pack(&mut self.resize(old, stamp.packed_len()));
    }

    /// Returns the value, if it was shared.
    pub fn remove(&mut self, at: usize) -> Option<Value> {
        self.resize(self.range(at), 0);
        let old = self.set_shared(at, None);
        self.slots.remove(at);
        trim(&mut self.slots);
        old
    }

    #[inline]
    fn range(&self, at: usize) -> Range<usize> {
        let start = self.slots[at].start();
        start..start + self.get(at).packed_len()
    }

    fn shared_index(&self, at: usize) -> usize {
        self.slots[..at].iter().filter(|s| s.is_shared()).count()
    }

    #[inline]
    fn set_shared(&mut self, at: usize, new: Option<&Value>) -> Option<Value> {
        let was_shared = self.slots[at].is_shared();
        self.slots[at].0 ^= u64::from(was_shared != new.is_some());
        match (was_shared, new.cloned()) {
            (false, None) => None,
            (false, Some(new)) => {
                let index = self.shared_index(at);
                reserve(&mut self.shared, 1);
                self.shared.insert(index, new);
                None
            }
            (true, None) => {
                let old = self.shared.remove(self.shared_index(at));
                trim(&mut self.shared);
                Some(old)
            }
            (true, Some(new)) => Some(std::mem::replace(self.shared_mut(at)?, new)),
        }
    }

    /// Makes `range` `length` bytes long, and returns it to be filled.
    #[inline]
    fn resize(&mut self, range: Range<usize>, length: usize) -> &mut [u8] {
        let end = range.start + length;
        if end != range.end {
            self.move_tail(range.end, end);
        }
        &mut self.bytes[range.start..end]
    }

    fn move_tail(&mut self, from: usize, to: usize) {
        let (old_length, growth) = (self.bytes.len(), to.saturating_sub(from));
        reserve(&mut self.bytes, growth);
        self.bytes.resize(old_length + growth, 0);
        self.bytes.copy_within(from..old_length, to);
        self.bytes.truncate(old_length + to - from);
        trim(&mut self.bytes);
        let shift = (to as i64 - from as i64) << 1;
        for slot in &mut self.slots {
            let shift = if slot.start() >= from { shift } else { 0 };
            slot.0 = slot.0.wrapping_add_signed(shift);
        }
    }
}

/// Allocators round sizes up to about four steps for each doubling, so that much is free.
fn capacity_for<T>(length: usize) -> usize {
    let bytes = length * size_of::<T>();
    bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(16)) / size_of::<T>()
}

/// Doubling, as a `Vec` does, would waste a third of the keyspace's memory.
#[inline]
fn reserve<T>(items: &mut Vec<T>, more: usize) {
    if items.capacity() - items.len() < more {
        items.reserve_exact(capacity_for::<T>(items.len() + more) - items.len());
    }
}

fn trim<T>(items: &mut Vec<T>) {
    if items.len() < items.capacity() / 2 {
        items.shrink_to(capacity_for::<T>(items.len()));
    }
}

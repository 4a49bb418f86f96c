//! A few dozen entries, packed into one buffer.

use std::cmp::Ordering;
use std::ops::Range;

use crate::capacity::{reserve, trim};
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

    /// About where `hash` is, in a leaf that is ordered by its last `bits` bits.
    #[inline]
    fn estimate(&self, hash: u32, bits: u32) -> usize {
        ((u64::from(hash & ((1 << bits) - 1)) * self.len() as u64) >> bits) as usize
    }

    /// The index of the first entry with this hash, or where one would go. A leaf that is left all
    /// of the hash's `bits` is a whole table, which is in the order of insertion.
    #[inline]
    pub fn seek(&self, hash: u32, bits: u32) -> usize {
        if bits == HASH_BITS {
            let found = self.slots.iter().position(|slot| slot.hash() == hash);
            return found.unwrap_or(self.len());
        }
        let (before, after) = self.slots.split_at(self.estimate(hash, bits));
        let too_far = before.iter().rev().take_while(|slot| slot.hash() >= hash);
        let too_short = after.iter().take_while(|slot| slot.hash() < hash);
        before.len() - too_far.count() + too_short.count()
    }

    /// The entry with its index, or else the index that it would get.
    #[inline(always)]
    pub fn find(&self, hash: u32, bits: u32, name: &[u8]) -> Result<(usize, Entry<'_>), usize> {
        let is_sorted = bits < HASH_BITS;
        for at in self.seek(hash, bits)..self.len() {
            let order = (self.slots[at].hash().cmp(&hash)).then_with(|| self.get(at).key.cmp(name));
            match order {
                Ordering::Equal => return Ok((at, self.get(at))),
                Ordering::Greater if is_sorted => return Err(at),
                _ => {}
            }
        }
        Err(self.len())
    }

    /// Reads the slots that [`seek`](Self::seek) will probably need.
    #[inline]
    pub fn warm_slots(&self, hash: u32, bits: u32) -> [Option<u64>; 2] {
        let at = self.estimate(hash, bits);
        [at.saturating_sub(3), at + 3].map(|at| self.slots.get(at).map(|slot| slot.0))
    }

    /// Reads from the entry at `at`.
    #[inline]
    pub fn warm_entry(&self, at: usize) -> ([Option<u8>; 2], bool) {
        let start = self.slots[at].start();
        let bytes = [start, start + 40].map(|at| self.bytes.get(at).copied());
        (bytes, matches!(self.shared(at), Some(Value::Hash(_))))
    }

    /// Reads from the first slots and the first few entries.
    #[inline]
    pub fn warm_start(&self) -> (Option<u64>, u8) {
        let bytes = (self.bytes.iter().step_by(64).take(4)).fold(0, |all, byte| all ^ byte);
        (self.slots.first().map(|slot| slot.0), bytes)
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

    #[inline]
    pub fn shared(&self, at: usize) -> Option<&Value> {
        (self.slots[at].is_shared()).then(|| &self.shared[self.shared_index(at)])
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

    #[inline]
    fn shared_index(&self, at: usize) -> usize {
        // All the slots, or all but this one, are shared.
        if self.shared.len() + usize::from(!self.slots[at].is_shared()) == self.len() {
            return at;
        }
        self.slots[..at].iter().filter(|s| s.is_shared()).count()
    }

    #[inline]
    fn set_shared(&mut self, at: usize, new: Option<&Value>) -> Option<Value> {
        let was_shared = self.slots[at].is_shared();
        if !was_shared && new.is_none() {
            return None;
        }
        let index = self.shared_index(at);
        self.slots[at].0 ^= u64::from(was_shared != new.is_some());
        match new.cloned() {
            Some(new) if was_shared => Some(std::mem::replace(&mut self.shared[index], new)),
            Some(new) => {
                reserve(&mut self.shared, 1);
                self.shared.insert(index, new);
                None
            }
            None => {
                let old = self.shared.remove(index);
                trim(&mut self.shared);
                Some(old)
            }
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

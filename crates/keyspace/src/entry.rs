//! A name with its value, and the packed form in which tables and change logs hold it.
//!
//! Packed, it is: the name's length with a flag for a shared value, the name, the inline value after
//! its length, the revision with a flag for a deadline, and the deadline. Numbers but the last are
//! varints. A shared value is in a list beside the bytes.

use bytes::{Buf, BufMut};
use prost::encoding::{encode_varint, encoded_len_varint};

use crate::{Hash, NEVER, Value, ValueRef};

/// What a key counts towards the keyspace's limit besides its name and value. Nodes must agree on
/// when the keyspace is full, so this does not follow the layout in memory.
const KEY_OVERHEAD: usize = 144;

#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    pub value: ValueRef<'a>,
    pub deadline: u64,
    /// That of the key's last change. 0 for a field.
    pub(crate) revision: u64,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(crate) fn new(key: &'a [u8], value: ValueRef<'a>, deadline: u64) -> Self {
        Self {
            key,
            value,
            deadline,
            revision: 0,
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        KEY_OVERHEAD + self.key.len() + self.value.size()
    }

    /// The first deadline of the key or any of its fields.
    #[inline]
    pub(crate) fn first_deadline(&self) -> u64 {
        let fields = self.value.hash().map_or(NEVER, Hash::first_deadline);
        self.deadline.min(fields)
    }

    #[inline]
    pub(crate) fn is_alive(&self, now: u64) -> bool {
        let fields = self.value.hash().map_or(NEVER, Hash::last_deadline);
        self.deadline.min(fields) >= now
    }

    #[inline]
    pub(crate) fn packed_len(&self) -> usize {
        let value = match self.value {
            ValueRef::Inline(bytes) => encoded_len_varint(bytes.len() as u64) + bytes.len(),
            ValueRef::Shared(_) => 0,
        };
        let name = encoded_len_varint((self.key.len() as u64) << 1) + self.key.len();
        name + value + self.stamp().packed_len()
    }

    #[inline]
    pub(crate) fn pack(&self, out: &mut impl BufMut) {
        let is_shared = self.value.shared().is_some();
        encode_varint((self.key.len() as u64) << 1 | u64::from(is_shared), out);
        out.put_slice(self.key);
        if let ValueRef::Inline(bytes) = self.value {
            encode_varint(bytes.len() as u64, out);
            out.put_slice(bytes);
        }
        self.stamp().pack(out);
    }

    /// Takes an entry off the front of `bytes`.
    #[inline(always)]
    pub(crate) fn unpack(bytes: &mut &'a [u8], shared: impl FnOnce() -> &'a Value) -> Self {
        let (length, is_shared) = take_flagged(bytes);
        let key = take(bytes, length);
        let value = if is_shared {
            ValueRef::Shared(shared())
        } else {
            let length = take_number(bytes);
            ValueRef::Inline(take(bytes, length))
        };
        let (revision, expires) = take_flagged(bytes);
        Self {
            key,
            value,
            deadline: if expires { bytes.get_u64_le() } else { NEVER },
            revision,
        }
    }

    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp {
            revision: self.revision,
            deadline: self.deadline,
        }
    }
}

/// The end of a packed entry, which can change without the value.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub revision: u64,
    pub deadline: u64,
}

impl Stamp {
    #[inline]
    pub fn packed_len(self) -> usize {
        let deadline = usize::from(self.deadline != NEVER) * size_of::<u64>();
        encoded_len_varint(self.revision << 1) + deadline
    }

    #[inline]
    pub fn pack(self, out: &mut impl BufMut) {
        let expires = self.deadline != NEVER;
        encode_varint(self.revision << 1 | u64::from(expires), out);
        if expires {
            out.put_u64_le(self.deadline);
        }
    }
}

/// prost's decoder, which must allow for bad input, took a sixth of a write's time.
#[inline(always)]
pub(crate) fn take_number(bytes: &mut &[u8]) -> u64 {
    let (mut number, mut shift) = (0, 0);
    loop {
        let byte = take(bytes, 1)[0];
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return number;
        }
        shift += 7;
    }
}

#[inline(always)]
fn take_flagged(bytes: &mut &[u8]) -> (u64, bool) {
    let number = take_number(bytes);
    (number >> 1, number & 1 == 1)
}

#[inline]
pub(crate) fn take<'a, T>(items: &mut &'a [T], count: u64) -> &'a [T] {
    let taken;
    (taken, *items) = items.split_at(count as usize);
    taken
}

/// Packed entries, end to end.
#[derive(Debug, Default, Clone)]
pub(crate) struct EntryList {
    pub bytes: Vec<u8>,
    pub shared: Vec<Value>,
}

impl EntryList {
    #[inline]
    pub fn push(&mut self, entry: Entry) {
        entry.pack(&mut self.bytes);
        self.shared.extend(entry.value.shared().cloned());
    }

    /// Adds `entries` so that [`Entries::take_nested`] takes them off as one.
    pub fn push_nested(&mut self, entries: Entries) {
        encode_varint(entries.bytes.len() as u64, &mut self.bytes);
        encode_varint(entries.shared.len() as u64, &mut self.bytes);
        self.bytes.extend_from_slice(entries.bytes);
        self.shared.extend_from_slice(entries.shared);
    }

    #[inline]
    pub fn iter(&self) -> Entries<'_> {
        Entries {
            bytes: &self.bytes,
            shared: &self.shared,
        }
    }

    /// Keeps a buffer of the usual size.
    pub fn clear(&mut self) {
        const KEPT_BYTES: usize = 64 << 10;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.shared.clear();
        self.shared.shrink_to(KEPT_BYTES / size_of::<Value>());
    }
}

#[derive(Debug, Default, Clone)]
pub struct Entries<'a> {
    pub(crate) bytes: &'a [u8],
    shared: &'a [Value],
}

impl Entries<'_> {
    pub(crate) fn take_nested(&mut self) -> Self {
        let (length, count) = (take_number(&mut self.bytes), take_number(&mut self.bytes));
        Self {
            bytes: take(&mut self.bytes, length),
            shared: take(&mut self.shared, count),
        }
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        (!self.bytes.is_empty())
            .then(|| Entry::unpack(&mut self.bytes, || &take(&mut self.shared, 1)[0]))
    }
}

//! A few dozen items, with the short elements packed into one buffer.

use std::ops::{Deref, Range};

use super::warm;
use crate::Blob;
use crate::capacity::{reserve, trim};

/// A longer element has an allocation of its own, so that copying a leaf never copies much.
pub(crate) const INLINE_BYTES: usize = 128;
/// The length in the slot of such an element.
const LONG: u16 = u16::MAX;

/// The bytes of an element or a member. Storing a long one that is `Shared` does not copy it.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Element<'a> {
    Borrowed(&'a [u8]),
    Shared(&'a Blob),
}

impl<'a> Element<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Shared(blob) => blob,
        }
    }

    pub fn to_blob(self) -> Blob {
        match self {
            Self::Borrowed(bytes) => bytes.into(),
            Self::Shared(blob) => blob.clone(),
        }
    }
}

impl Deref for Element<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

#[derive(Debug, Clone, Copy)]
struct Slot<H> {
    head: H,
    /// In `bytes`, or in `long` if the length is [`LONG`].
    start: u16,
    len: u16,
}

#[derive(Debug, Clone)]
pub(super) struct Leaf<H> {
    /// In the items' order.
    slots: Vec<Slot<H>>,
    /// In no order, and with holes where elements were removed.
    bytes: Vec<u8>,
    hole_bytes: usize,
    long: Vec<Option<Blob>>,
}

impl<H> Default for Leaf<H> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            bytes: Vec::new(),
            hole_bytes: 0,
            long: Vec::new(),
        }
    }
}

impl<H: Copy> Leaf<H> {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn head(&self, at: usize) -> H {
        self.slots[at].head
    }

    #[inline]
    pub fn set_head(&mut self, at: usize, head: H) {
        self.slots[at].head = head;
    }

    #[inline]
    pub fn get(&self, at: usize) -> (H, Element<'_>) {
        (self.head(at), self.element(&self.slots[at]))
    }

    #[inline]
    fn element(&self, slot: &Slot<H>) -> Element<'_> {
        let start = usize::from(slot.start);
        match slot.len {
            LONG => Element::Shared(self.long[start].as_ref().expect("kept while its slot is")),
            len => Element::Borrowed(&self.bytes[start..start + usize::from(len)]),
        }
    }

    /// See [`Tree::partition_point`](super::Tree::partition_point).
    #[inline]
    pub fn partition_point(
        &self,
        by_head: impl Fn(H) -> Option<bool>,
        by_element: impl Fn(&[u8]) -> bool,
    ) -> usize {
        warm(&self.slots, |slot| slot.len);
        (self.slots).partition_point(|slot| {
            by_head(slot.head).unwrap_or_else(|| by_element(&self.element(slot)))
        })
    }

    pub fn insert(&mut self, at: usize, head: H, element: Element) {
        let (start, len) = match element.len() {
            len @ ..=INLINE_BYTES => {
                reserve(&mut self.bytes, len);
                self.bytes.extend_from_slice(&element);
                (self.bytes.len() - len, len as u16)
            }
            _ => (self.keep_long(element.to_blob()), LONG),
        };
        let start = start as u16;
        reserve(&mut self.slots, 1);
        self.slots.insert(at, Slot { head, start, len });
    }

    fn keep_long(&mut self, blob: Blob) -> usize {
        let free = self.long.iter().position(Option::is_none);
        let free = free.unwrap_or_else(|| {
            reserve(&mut self.long, 1);
            self.long.push(None);
            self.long.len() - 1
        });
        self.long[free] = Some(blob);
        free
    }

    /// Returns how many bytes the elements had.
    pub fn remove(&mut self, range: Range<usize>) -> usize {
        let mut removed = 0;
        for slot in self.slots.drain(range) {
            removed += match slot.len {
                LONG => (self.long[usize::from(slot.start)].take()).map_or(0, |blob| blob.len()),
                len => {
                    self.hole_bytes += usize::from(len);
                    usize::from(len)
                }
            };
        }
        // This also keeps every start within 16 bits.
        if self.hole_bytes > self.bytes.len() / 2 {
            *self = self.copy(0..self.len());
        }
        trim(&mut self.slots);
        removed
    }

    pub fn split_off(&mut self, at: usize) -> Self {
        let upper = self.copy(at..self.len());
        *self = self.copy(0..at);
        upper
    }

    pub fn append(&mut self, other: &Self) {
        self.extend(other, 0..other.len());
    }

    /// Without holes or spare room.
    fn copy(&self, range: Range<usize>) -> Self {
        let mut copy = Self::default();
        copy.extend(self, range);
        copy
    }

    fn extend(&mut self, other: &Self, range: Range<usize>) {
        let slots = &other.slots[range];
        let lengths = slots.iter().map(|slot| slot.len).filter(|&len| len != LONG);
        reserve(&mut self.bytes, lengths.map(usize::from).sum());
        reserve(&mut self.slots, slots.len());
        for slot in slots {
            self.insert(self.len(), slot.head, other.element(slot));
        }
    }
}

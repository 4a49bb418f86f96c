//! A stretch of a pattern without a star: it matches a fixed number of bytes.

use crate::{ByteSet, MAX_WILD_STRETCH};

#[derive(Debug, Clone, Default)]
pub(crate) struct Segment {
    /// One byte per position. Those at wild positions mean nothing.
    bytes: Vec<u8>,
    /// The wild positions, in order.
    wild: Vec<(usize, ByteSet)>,
}

impl Segment {
    pub(crate) fn push_byte(&mut self, byte: u8) {
        self.bytes.push(byte);
    }

    pub(crate) fn push_set(&mut self, set: ByteSet) {
        self.wild.push((self.bytes.len(), set));
        self.bytes.push(0);
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn is_literal(&self) -> bool {
        self.wild.is_empty()
    }

    pub(crate) fn is_searchable(&self) -> bool {
        self.is_literal() || self.len() <= MAX_WILD_STRETCH
    }

    pub(crate) fn literal_prefix(&self) -> &[u8] {
        &self.bytes[..self.wild.first().map_or(self.len(), |(at, _)| *at)]
    }

    pub(crate) fn literal_suffix(&self) -> &[u8] {
        &self.bytes[self.wild.last().map_or(0, |(at, _)| at + 1)..]
    }

    pub(crate) fn matches(&self, text: &[u8]) -> bool {
        if text.len() != self.len() {
            return false;
        }
        let mut from = 0;
        for &(at, set) in &self.wild {
            if text[from..at] != self.bytes[from..at] || !set.contains(text[at]) {
                return false;
            }
            from = at + 1;
        }
        text[from..] == self.bytes[from..]
    }

    /// What follows the leftmost match in `text`.
    pub(crate) fn skip_past<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let end = if self.is_literal() {
            memchr::memmem::find(text, &self.bytes)? + self.len()
        } else {
            self.end_of_first_match(text)?
        };
        Some(&text[end..])
    }

    /// Shift-and: bit `i` of `alive` says that the first `i + 1` positions match up to here.
    fn end_of_first_match(&self, text: &[u8]) -> Option<usize> {
        let complete = 1 << (self.len() - 1);
        // Filled on first use, since most texts hold few distinct bytes.
        let mut known = ByteSet::default();
        let mut accepting = [0; 256];
        let mut alive = 0;
        let last = text.iter().position(|&byte| {
            if !known.contains(byte) {
                known.insert(byte);
                accepting[usize::from(byte)] = self.positions_accepting(byte);
            }
            alive = (alive << 1 | 1) & accepting[usize::from(byte)];
            alive & complete != 0
        })?;
        Some(last + 1)
    }

    fn positions_accepting(&self, byte: u8) -> u64 {
        let literal = self
            .bytes
            .iter()
            .rfold(0, |bits, &own| bits << 1 | u64::from(own == byte));
        self.wild.iter().fold(literal, |bits, (at, set)| {
            bits & !(1 << at) | u64::from(set.contains(byte)) << at
        })
    }
}

//! The lengths and edge bytes that a set of literals has. Most pieces of a channel's name fit none,
//! and then need no look-up.

use belfry_glob::ByteSet;
use foldhash::HashMap;

#[derive(Default)]
pub(crate) struct LiteralFilter {
    /// Shortest first.
    by_length: Vec<(usize, ByteSet)>,
    counts: HashMap<(usize, u8), usize>,
}

impl LiteralFilter {
    #[inline]
    pub(crate) fn up_to(&self, most: usize) -> impl Iterator<Item = &(usize, ByteSet)> {
        self.by_length
            .iter()
            .take_while(move |(length, _)| *length <= most)
    }

    pub(crate) fn add(&mut self, length: usize, edge: u8) {
        let count = self.counts.entry((length, edge)).or_default();
        *count += 1;
        if *count == 1 {
            self.toggle(length, edge);
        }
    }

    /// There must be such a literal.
    pub(crate) fn remove(&mut self, length: usize, edge: u8) {
        match self.counts.remove(&(length, edge)) {
            Some(count @ 2..) => drop(self.counts.insert((length, edge), count - 1)),
            _ => self.toggle(length, edge),
        }
    }

    fn toggle(&mut self, length: usize, edge: u8) {
        let found = self
            .by_length
            .binary_search_by_key(&length, |(length, _)| *length);
        let at = found.unwrap_or_else(|at| {
            self.by_length.insert(at, (length, ByteSet::default()));
            at
        });
        self.by_length[at].1.toggle(edge);
        if self.by_length[at].1 == ByteSet::default() {
            self.by_length.remove(at);
        }
    }
}

//! List values.

use std::ops::Range;

use super::tree::Tree;
use super::{COLLECTION_OVERHEAD, Element, End};

const ELEMENT_OVERHEAD: usize = 16;

#[derive(Debug, Clone, Default)]
pub struct List(Tree<()>);

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it counts towards the keyspace's limit.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        COLLECTION_OVERHEAD + self.len() * ELEMENT_OVERHEAD + self.0.bytes()
    }

    pub(crate) fn get(&self, index: usize) -> Element<'_> {
        self.0.get(index).1
    }

    /// The elements in `range`, starting at its end `from`.
    pub(crate) fn range(
        &self,
        range: Range<usize>,
        from: End,
    ) -> impl ExactSizeIterator<Item = &[u8]> {
        (self.0.range(range, from)).map(|((), element)| element.bytes())
    }

    /// The indexes of the elements that equal `wanted`, among the first `within` from an end.
    pub(crate) fn positions(
        &self,
        wanted: &[u8],
        from: End,
        within: usize,
    ) -> impl Iterator<Item = usize> {
        let elements = self.range(from.take(0..self.len(), within), from);
        let found = (elements.enumerate()).filter(move |&(_, element)| element == wanted);
        found.map(move |(step, _)| match from {
            End::Front => step,
            End::Back => self.len() - 1 - step,
        })
    }

    pub(crate) fn push(&mut self, end: End, element: Element) {
        match end {
            End::Front => self.insert(0, element),
            End::Back => self.insert(self.len(), element),
        }
    }

    pub(crate) fn insert(&mut self, index: usize, element: Element) {
        self.0.insert(index, (), element);
    }

    pub(crate) fn remove(&mut self, range: Range<usize>) {
        self.0.remove(range);
    }
}

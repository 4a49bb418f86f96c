//! Set values.

use super::members::Members;
use super::{COLLECTION_OVERHEAD, Element};

const MEMBER_OVERHEAD: usize = 24;
/// Redis scans a set of up to this many members in one call, whatever the count.
const ONE_PAGE: usize = 128;

#[derive(Debug, Clone)]
pub struct Set(Members<()>);

impl Set {
    pub(crate) fn of_distinct<'a>(
        seed: u64,
        members: impl IntoIterator<Item = Element<'a>>,
    ) -> Self {
        let members = members.into_iter().map(|member| ((), member));
        Self(Members::of_distinct(seed, members))
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.tree.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What it counts towards the keyspace's limit.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        COLLECTION_OVERHEAD + self.len() * MEMBER_OVERHEAD + self.0.tree.bytes()
    }

    pub(crate) fn contains(&self, member: &[u8]) -> bool {
        self.0.find(member).value.is_some()
    }

    /// The member at `index`, in an order that is the same on all nodes.
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        self.0.tree.get(index).1.bytes()
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = Element<'_>> {
        self.0.tree.iter().map(|(_, member)| member)
    }

    /// See [`Members::page`].
    pub(crate) fn page(&self, cursor: u64, count: usize) -> (Vec<((), &[u8])>, u64) {
        match self.len() {
            ..=ONE_PAGE => self.0.page(0, ONE_PAGE),
            _ => self.0.page(cursor, count),
        }
    }

    /// Returns whether it is new.
    pub(crate) fn insert(&mut self, member: &[u8]) -> bool {
        let found = self.0.find(member);
        if found.value.is_none() {
            self.0.set(found, Element::Borrowed(member), ());
        }
        found.value.is_none()
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, member: &[u8]) -> bool {
        self.0.remove(member).is_some()
    }

    pub(crate) fn remove_at(&mut self, index: usize) {
        self.0.tree.remove(index..index + 1);
    }
}

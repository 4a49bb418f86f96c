//! Members by name, each with a value of fixed size: a set, and the scores of a sorted set.
//!
//! They are in the order of a 32-bit key. All nodes share the seed that it is made with, so a scan
//! cursor is such a key and is valid anywhere.

use belfry_resp::parse_integer;

use super::tree::Tree;
use super::{Element, End};
use crate::table::keyed_hash;

/// The keys below this are those of integers, which Redis also lists in order in a small set.
const FIRST_HASH: u32 = 1 << 31;

#[derive(Debug, Clone)]
pub(super) struct Members<V> {
    seed: u64,
    pub tree: Tree<(u32, V)>,
}

/// Where a member is, or would go.
#[derive(Clone, Copy)]
pub(super) struct Found<V> {
    key: u32,
    pub index: usize,
    pub value: Option<V>,
}

#[inline]
fn key_of(seed: u64, member: &[u8]) -> u32 {
    let number = parse_integer(member).and_then(|n| n.checked_add((FIRST_HASH / 2).into()));
    let small = number.and_then(|number| u32::try_from(number).ok());
    (small.filter(|&key| key < FIRST_HASH))
        .unwrap_or_else(|| keyed_hash(seed, member) as u32 | FIRST_HASH)
}

impl<V: Copy> Members<V> {
    pub fn of_distinct<'a>(seed: u64, members: impl Iterator<Item = (V, Element<'a>)>) -> Self {
        let keyed = members.map(|(value, member)| ((key_of(seed, &member), value), member));
        let mut items = Vec::from_iter(keyed);
        items.sort_unstable_by_key(|&((key, _), member)| (key, member.bytes()));
        let tree = items.into_iter().collect();
        Self { seed, tree }
    }

    #[inline]
    pub fn find(&self, member: &[u8]) -> Found<V> {
        let key = key_of(self.seed, member);
        let by_key = |(other, _)| (other != key).then_some(other < key);
        let index = self.tree.partition_point(by_key, |other| other < member);
        let next = (index < self.tree.len()).then(|| self.tree.get(index));
        let same = next.filter(|&((other, _), name)| other == key && *name == *member);
        let value = same.map(|((_, value), _)| value);
        Found { key, index, value }
    }

    /// Adds the member that was looked for, or changes its value.
    #[inline]
    pub fn set(&mut self, found: Found<V>, member: Element, value: V) {
        match found.value {
            Some(_) => self.tree.set_head(found.index, (found.key, value)),
            None => self.tree.insert(found.index, (found.key, value), member),
        }
    }

    pub fn remove(&mut self, member: &[u8]) -> Option<V> {
        let Found { index, value, .. } = self.find(member);
        value.inspect(|_| self.tree.remove(index..index + 1))
    }

    /// About `count` members from `cursor` on, and the cursor for the next ones. A scan starts and
    /// ends at 0, and sees once every member that was there throughout.
    pub fn page(&self, cursor: u64, count: usize) -> (Vec<(V, &[u8])>, u64) {
        let is_before = |(key, _)| Some(u64::from(key) < cursor);
        let start = self.tree.partition_point(is_before, |_| false);
        let (mut page, mut last) = (Vec::new(), 0);
        for ((key, value), member) in self.tree.range(start..self.tree.len(), End::Front) {
            if page.len() >= count && key != last {
                return (page, key.into());
            }
            page.push((value, member.bytes()));
            last = key;
        }
        (page, 0)
    }
}

//! The map behind databases and hashes: a copy-on-write trie over a keyed hash of the name.
//!
//! A clone costs nothing, so a snapshot never stalls writes. The trie is ordered by hash, and all
//! nodes share the secret seed, so a scan cursor is a place in that order and is valid anywhere.
//! The trie's shape depends on its past, and so must show in nothing that this module returns.

mod leaf;
#[cfg(test)]
mod tests;

use std::hint::black_box;

use leaf::{HASH_BITS, Leaf};
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;
use triomphe::Arc;

use crate::entry::Stamp;
use crate::{Entry, Value, ValueRef, WARM_GROUP};

/// Each level of the trie takes this many bits of the hash.
const LEVEL_BITS: u32 = 4;
const MAX_CHILDREN: usize = 1 << LEVEL_BITS;
const MAX_LEAF: usize = 64;
/// A branch is rebuilt once it has no more than this many entries for each child.
const SPARSE: usize = 8;

/// Entries by name. While it is small, a new entry goes last, as in a small Redis hash.
#[derive(Debug, Clone)]
pub struct Table {
    seed: u64,
    root: Node,
}

#[derive(Debug, Clone)]
enum Node {
    Leaf(Arc<Leaf>),
    Branch(Arc<Branch>),
}

#[derive(Debug, Clone)]
struct Branch {
    len: usize,
    /// A power of two of them, as few as will do. Only a full set may have branches among it.
    children: SmallVec<[Node; MAX_CHILDREN]>,
}

pub(crate) fn keyed_hash(seed: u64, name: &[u8]) -> u64 {
    SipHasher13::new_with_keys(seed, !seed).hash(name)
}

/// Cuts a hash to [`HASH_BITS`], in order, but twice as dense at one end as at the other. Leaves of
/// even width would all outgrow each of the allocator's sizes together, and strand its pages.
#[inline]
fn skew(hash: u64) -> u32 {
    let x = hash >> u32::BITS;
    ((2 * x + ((x * x) >> u32::BITS)) / (3 << (u32::BITS - HASH_BITS))) as u32
}

/// The cursor of the first hash that [`skew`] takes to `skewed`.
fn cursor_at(skewed: u32) -> u64 {
    let bits = (u32::BITS..u64::BITS).rev().map(|bit| 1 << bit);
    let last_before = bits.fold(0, |hash, bit| match skew(hash | bit) < skewed {
        true => hash | bit,
        false => hash,
    });
    (last_before + (1 << u32::BITS)).reverse_bits()
}

/// Which of `children` takes `hash`, when the levels above have left it `bits` bits.
#[inline]
fn child_index(hash: u32, bits: u32, children: usize) -> usize {
    (hash >> (bits - children.trailing_zeros())) as usize & (children - 1)
}

impl Table {
    pub(crate) fn new(seed: u64) -> Self {
        let root = Node::Leaf(Arc::default());
        Self { seed, root }
    }

    pub fn len(&self) -> usize {
        self.root.len()
    }

    /// Whether one is an unchanged clone of the other.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (&self.root, &other.root) {
            (Node::Leaf(own), Node::Leaf(others)) => Arc::ptr_eq(own, others),
            (Node::Branch(own), Node::Branch(others)) => Arc::ptr_eq(own, others),
            _ => false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(&self, name: &[u8]) -> Option<Entry<'_>> {
        let hash = self.hash(name);
        let (leaf, bits) = self.leaf_of(hash);
        Some(leaf.find(hash, bits, name).ok()?.1)
    }

    /// Brings these entries into the processor's cache. Each step is taken for all the names before
    /// the next, so that their cache misses overlap.
    pub(crate) fn warm(&self, names: &[&[u8]]) {
        let hashes: SmallVec<[_; WARM_GROUP]> = names.iter().map(|name| self.hash(name)).collect();
        let leaves: SmallVec<[_; WARM_GROUP]> =
            hashes.iter().map(|&hash| self.leaf_of(hash)).collect();
        leaves
            .iter()
            .for_each(|(leaf, _)| _ = black_box(leaf.len()));
        for (&(leaf, bits), &hash) in leaves.iter().zip(&hashes) {
            black_box(leaf.warm_slots(hash, bits));
        }
        let found: SmallVec<[_; WARM_GROUP]> = (leaves.into_iter().zip(hashes))
            .map(|((leaf, bits), hash)| (leaf, leaf.seek(hash, bits)))
            .filter(|&(leaf, at)| at < leaf.len())
            .collect();
        for &(leaf, at) in &found {
            black_box(leaf.warm_entry(at));
        }
        let shared: SmallVec<[_; WARM_GROUP]> =
            (found.iter().filter_map(|&(leaf, at)| leaf.shared(at))).collect();
        shared.iter().for_each(|value| value.warm());
        let small_hash = |value| match &ValueRef::Shared(value).hash().ok()?.fields().root {
            Node::Leaf(fields) => Some(&**fields),
            Node::Branch(_) => None,
        };
        let hashes: SmallVec<[_; WARM_GROUP]> = shared.into_iter().filter_map(small_hash).collect();
        hashes.iter().for_each(|leaf| _ = black_box(leaf.len()));
        for leaf in hashes {
            black_box(leaf.warm_start());
        }
    }

    /// Lets `edit` read, add, change or remove the entry of this name.
    #[inline]
    pub(crate) fn update<R>(&mut self, name: &[u8], edit: impl FnOnce(&mut Place) -> R) -> R {
        let hash = self.hash(name);
        // Handing the result up through each level would cost more than the edit.
        let mut result = None;
        let edit = |place: &mut Place| result = Some(edit(place));
        let growth = self.root.update(hash, HASH_BITS, name, edit);
        if growth != 0 && matches!(self.root, Node::Leaf(_)) != (self.len() <= MAX_LEAF) {
            self.root.rebuild(HASH_BITS);
        }
        result.expect("every path ends in a leaf")
    }

    /// The entry at `index`, which is below [`len`](Self::len).
    pub(crate) fn nth(&self, index: usize) -> Entry<'_> {
        self.root.nth(index)
    }

    /// About `count` entries, or all of a small table, and the cursor for the next ones. A scan
    /// starts and ends at 0. It sees every entry that was there throughout, and may see one twice
    /// if the table shrinks meanwhile.
    pub fn page(&self, cursor: u64, count: usize) -> (Vec<Entry<'_>>, u64) {
        if self.len() <= MAX_LEAF {
            return (self.iter().collect(), 0);
        }
        // Cursors are hashes in reverse, which keeps them small enough for a JavaScript number.
        let first = skew(cursor.reverse_bits());
        let (mut page, mut last) = (Vec::new(), first);
        for (hash, entry) in self.iter_from(first).filter(|(hash, _)| *hash >= first) {
            if page.len() >= count && hash != last {
                return (page, cursor_at(hash));
            }
            page.push(entry);
            last = hash;
        }
        (page, 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.iter_from(0).map(|(_, entry)| entry)
    }

    /// From the start of the leaf that takes `hash`.
    fn iter_from(&self, hash: u32) -> impl Iterator<Item = (u32, Entry<'_>)> {
        let mut next = hash;
        let leaves = std::iter::from_fn(move || {
            let (leaf, bits) = (next < 1 << HASH_BITS).then(|| self.leaf_of(next))?;
            next = ((next >> bits) + 1) << bits;
            Some(leaf)
        });
        leaves.flat_map(Leaf::iter)
    }

    #[inline]
    fn hash(&self, name: &[u8]) -> u32 {
        skew(keyed_hash(self.seed, name))
    }

    /// The leaf that takes `hash`, and how many of its bits the levels above have left.
    #[inline]
    fn leaf_of(&self, hash: u32) -> (&Leaf, u32) {
        let (mut node, mut bits) = (&self.root, HASH_BITS);
        loop {
            match node {
                Node::Branch(branch) => {
                    let children = &branch.children;
                    node = &children[child_index(hash, bits, children.len())];
                    bits -= children.len().trailing_zeros();
                }
                Node::Leaf(leaf) => return (leaf, bits),
            }
        }
    }
}

impl Node {
    /// `entries` are in order.
    fn build(entries: &[(u32, Entry)], bits: u32) -> Self {
        if entries.len() <= MAX_LEAF || bits == 0 {
            return Self::Leaf(Arc::new(Leaf::of(entries)));
        }
        let parts = |count: usize| {
            let start = move |child| {
                entries.partition_point(|(hash, _)| child_index(*hash, bits, count) < child)
            };
            (0..count).map(move |child| &entries[start(child)..start(child + 1)])
        };
        let count = (1..LEVEL_BITS)
            .map(|used| 1 << used)
            .find(|&count| parts(count).all(|part| part.len() <= MAX_LEAF))
            .unwrap_or(MAX_CHILDREN);
        let children = parts(count).map(|part| Self::build(part, bits - LEVEL_BITS));
        Self::Branch(Arc::new(Branch {
            len: entries.len(),
            children: children.collect(),
        }))
    }

    #[cold]
    fn rebuild(&mut self, bits: u32) {
        let mut entries = Vec::with_capacity(self.len());
        self.collect_into(&mut entries);
        entries.sort_by_key(|&(hash, entry)| (hash, entry.key));
        *self = Self::build(&entries, bits);
    }

    fn collect_into<'a>(&'a self, entries: &mut Vec<(u32, Entry<'a>)>) {
        match self {
            Self::Leaf(leaf) => entries.extend(leaf.iter()),
            Self::Branch(branch) => branch.children.iter().for_each(|c| c.collect_into(entries)),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.len(),
            Self::Branch(branch) => branch.len,
        }
    }

    fn nth(&self, mut index: usize) -> Entry<'_> {
        let mut children = match self {
            Self::Leaf(leaf) => return leaf.get(index),
            Self::Branch(branch) => &branch.children[..],
        };
        while index >= children[0].len() {
            index -= children[0].len();
            children = &children[1..];
        }
        children[0].nth(index)
    }

    /// Returns how many entries it gained.
    fn update(
        &mut self,
        hash: u32,
        bits: u32,
        name: &[u8],
        edit: impl FnOnce(&mut Place),
    ) -> isize {
        let branch = match self {
            Self::Branch(branch) => Arc::make_mut(branch),
            Self::Leaf(leaf) => {
                let leaf = Arc::make_mut(leaf);
                let before = leaf.len();
                let at = leaf.find(hash, bits, name).map(|(at, _)| at);
                edit(&mut Place { leaf, hash, at });
                return leaf.len() as isize - before as isize;
            }
        };
        let count = branch.children.len();
        let bits_below = bits - count.trailing_zeros();
        let child = &mut branch.children[child_index(hash, bits, count)];
        let growth = child.update(hash, bits_below, name, edit);
        branch.len = branch.len.wrapping_add_signed(growth);
        let overflows = growth > 0 && matches!(child, Self::Leaf(leaf) if leaf.len() > MAX_LEAF);
        if overflows && count == MAX_CHILDREN {
            child.rebuild(bits_below);
        } else if overflows || growth < 0 && branch.len <= count * SPARSE {
            self.rebuild(bits);
        }
        growth
    }
}

/// Where one name is, or would go. What removes or replaces a shared value returns it.
pub(crate) struct Place<'t> {
    leaf: &'t mut Leaf,
    hash: u32,
    /// The index that it has, or else would get.
    at: Result<usize, usize>,
}

impl Place<'_> {
    #[inline(always)]
    pub fn get(&self) -> Option<Entry<'_>> {
        Some(self.leaf.get(self.at.ok()?))
    }

    pub fn shared_mut(&mut self) -> Option<&mut Value> {
        self.leaf.shared_mut(self.at.ok()?)
    }

    /// `entry` must have this place's name.
    #[inline]
    pub fn set(&mut self, entry: Entry) -> Option<Value> {
        match self.at {
            Ok(at) => self.leaf.replace(at, entry),
            Err(at) => {
                self.leaf.insert(at, self.hash, entry);
                self.at = Ok(at);
                None
            }
        }
    }

    pub fn set_stamp(&mut self, stamp: Stamp) {
        if let Ok(at) = self.at {
            self.leaf.set_stamp(at, stamp);
        }
    }

    pub fn remove(&mut self) -> Option<Value> {
        let at = self.at.ok()?;
        self.at = Err(at);
        self.leaf.remove(at)
    }
}

//! The map behind databases and hashes: a copy-on-write trie over a keyed hash of the name.
//!
//! A clone costs nothing, so a snapshot never stalls writes. The trie is ordered by hash, and all
//! nodes share the secret seed, so a scan cursor is a place in that order and is valid anywhere.

use std::array;
use std::hint::black_box;
use std::sync::Arc;

use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use crate::WARM_GROUP;

const DIGIT_BITS: u32 = 4;
const CHILDREN: usize = 1 << DIGIT_BITS;
const MAX_DEPTH: u32 = u64::BITS / DIGIT_BITS;
const SPLIT_AT: usize = 64;
const MERGE_AT: usize = SPLIT_AT / 2;

pub trait Named: Clone {
    fn name(&self) -> &[u8];
}

/// Items by name. While it has been small, it keeps them in the order of insertion.
#[derive(Debug, Clone)]
pub struct Table<T> {
    seed: u64,
    root: Node<T>,
}

#[derive(Debug, Clone)]
enum Node<T> {
    Leaf(Arc<Leaf<T>>),
    Branch(Arc<Branch<T>>),
}

#[derive(Debug, Clone)]
struct Leaf<T> {
    /// The last byte of each item's hash, which spares a look at most of the names.
    tags: SmallVec<[u8; SPLIT_AT]>,
    items: Vec<T>,
}

#[derive(Debug, Clone)]
struct Branch<T> {
    len: usize,
    children: [Node<T>; CHILDREN],
}

pub(crate) fn keyed_hash(seed: u64, name: &[u8]) -> u64 {
    SipHasher13::new_with_keys(seed, !seed).hash(name)
}

fn digit(hash: u64, depth: u32) -> usize {
    (hash << (depth * DIGIT_BITS) >> (u64::BITS - DIGIT_BITS)) as usize
}

impl<T: Named> Table<T> {
    pub(crate) fn new(seed: u64) -> Self {
        let root = Node::Leaf(Arc::new(Leaf::new()));
        Self { seed, root }
    }

    pub fn len(&self) -> usize {
        self.root.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, name: &[u8]) -> Option<&T> {
        let hash = keyed_hash(self.seed, name);
        let (leaf, _) = self.leaf_of(hash);
        Some(&leaf.items[leaf.find(hash, name)?])
    }

    /// The items that probably have these names. Each step is taken for all the names before the
    /// next, so that their cache misses overlap.
    pub(crate) fn guess(&self, names: &[&[u8]]) -> SmallVec<[&T; WARM_GROUP]> {
        let hashes: SmallVec<[_; WARM_GROUP]> = names
            .iter()
            .map(|name| keyed_hash(self.seed, name))
            .collect();
        let leaves: SmallVec<[_; WARM_GROUP]> =
            hashes.iter().map(|&hash| self.leaf_of(hash).0).collect();
        for leaf in &leaves {
            black_box((leaf.tags.first().copied(), leaf.items.len()));
        }
        let tagged = |(leaf, hash): (_, u64)| {
            let leaf: &Leaf<T> = leaf;
            leaf.items.get(memchr::memchr(hash as u8, &leaf.tags)?)
        };
        leaves.into_iter().zip(hashes).filter_map(tagged).collect()
    }

    pub(crate) fn get_mut(&mut self, name: &[u8]) -> Option<&mut T> {
        let hash = keyed_hash(self.seed, name);
        let (mut node, mut depth) = (&mut self.root, 0);
        loop {
            match node {
                Node::Branch(branch) => {
                    node = &mut Arc::make_mut(branch).children[digit(hash, depth)];
                    depth += 1;
                }
                Node::Leaf(leaf) => {
                    let at = leaf.find(hash, name)?;
                    return Some(&mut Arc::make_mut(leaf).items[at]);
                }
            }
        }
    }

    /// Adds an item whose name is not in the table.
    pub(crate) fn add(&mut self, item: T) {
        let hash = keyed_hash(self.seed, item.name());
        self.root.add(self.seed, hash, 0, item);
    }

    pub(crate) fn remove(&mut self, name: &[u8]) -> Option<T> {
        self.root.remove(keyed_hash(self.seed, name), 0, name)
    }

    /// The item at `index`, which is below [`len`](Self::len).
    pub(crate) fn nth(&self, index: usize) -> &T {
        self.root.nth(index)
    }

    /// Some items, and the cursor for the next ones. A scan starts and ends at 0. It sees every
    /// item that was there throughout, and may see one twice if the table shrinks meanwhile.
    pub fn page(&self, cursor: u64) -> (&[T], u64) {
        // Cursors are hashes in reverse, which keeps them small enough for a JavaScript number.
        let hash = cursor.reverse_bits();
        let (leaf, depth) = self.leaf_of(hash);
        let last = hash | u64::MAX.unbounded_shr(depth * DIGIT_BITS);
        (&leaf.items, last.wrapping_add(1).reverse_bits())
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        let next = |&(_, cursor): &(&[T], u64)| (cursor != 0).then(|| self.page(cursor));
        std::iter::successors(Some(self.page(0)), next).flat_map(|(items, _)| items)
    }

    fn leaf_of(&self, hash: u64) -> (&Leaf<T>, u32) {
        let (mut node, mut depth) = (&self.root, 0);
        loop {
            match node {
                Node::Branch(branch) => node = &branch.children[digit(hash, depth)],
                Node::Leaf(leaf) => return (leaf, depth),
            }
            depth += 1;
        }
    }
}

impl<T: Named> Node<T> {
    fn len(&self) -> usize {
        match self {
            Self::Leaf(leaf) => leaf.items.len(),
            Self::Branch(branch) => branch.len,
        }
    }

    fn nth(&self, mut index: usize) -> &T {
        let mut children = match self {
            Self::Leaf(leaf) => return &leaf.items[index],
            Self::Branch(branch) => &branch.children[..],
        };
        while index >= children[0].len() {
            index -= children[0].len();
            children = &children[1..];
        }
        children[0].nth(index)
    }

    fn add(&mut self, seed: u64, hash: u64, depth: u32, item: T) {
        match self {
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                branch.len += 1;
                branch.children[digit(hash, depth)].add(seed, hash, depth + 1, item);
            }
            Self::Leaf(leaf) if leaf.items.len() < SPLIT_AT || depth == MAX_DEPTH => {
                Arc::make_mut(leaf).push(hash as u8, item);
            }
            Self::Leaf(leaf) => {
                let items = std::mem::take(&mut Arc::make_mut(leaf).items);
                let children = array::from_fn(|_| Self::Leaf(Arc::new(Leaf::new())));
                *self = Self::Branch(Arc::new(Branch { len: 0, children }));
                for item in items.into_iter().chain([item]) {
                    self.add(seed, keyed_hash(seed, item.name()), depth, item);
                }
            }
        }
    }

    fn remove(&mut self, hash: u64, depth: u32, name: &[u8]) -> Option<T> {
        match self {
            Self::Leaf(leaf) => {
                let at = leaf.find(hash, name)?;
                let leaf = Arc::make_mut(leaf);
                leaf.tags.remove(at);
                Some(leaf.items.remove(at))
            }
            Self::Branch(branch) => {
                let branch = Arc::make_mut(branch);
                let item = branch.children[digit(hash, depth)].remove(hash, depth + 1, name)?;
                branch.len -= 1;
                if branch.len <= MERGE_AT {
                    let mut merged = Leaf::new();
                    self.copy_into(&mut merged);
                    *self = Self::Leaf(Arc::new(merged));
                }
                Some(item)
            }
        }
    }

    fn copy_into(&self, merged: &mut Leaf<T>) {
        match self {
            Self::Leaf(leaf) => {
                merged.tags.extend_from_slice(&leaf.tags);
                merged.items.extend_from_slice(&leaf.items);
            }
            Self::Branch(branch) => branch.children.iter().for_each(|c| c.copy_into(merged)),
        }
    }
}

impl<T: Named> Leaf<T> {
    fn new() -> Self {
        Self {
            tags: SmallVec::new(),
            items: Vec::new(),
        }
    }

    fn find(&self, hash: u64, name: &[u8]) -> Option<usize> {
        memchr::memchr_iter(hash as u8, &self.tags).find(|&at| self.items[at].name() == name)
    }

    fn push(&mut self, tag: u8, item: T) {
        self.tags.push(tag);
        self.items.push(item);
    }
}

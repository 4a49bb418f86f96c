//! The sequence behind lists, sets and sorted sets: a copy-on-write B+ tree that counts its items.
//!
//! An item is a head of fixed size, such as a score, and an element of any length. Items are reached
//! by index, and by search if their owner keeps them sorted. A clone copies only the root.
//! The tree's shape depends on its past, and so must show in nothing that this module returns.

mod leaf;

use std::hint::black_box;
use std::mem;
use std::ops::Range;

use leaf::Leaf;
pub(crate) use leaf::{Element, INLINE_BYTES};
use triomphe::Arc;

use super::End;

const MAX_ITEMS: usize = 64;
/// A write after a clone touches the reference count of each child on its path.
const MAX_CHILDREN: usize = 16;
const CACHE_LINE: usize = 64;

#[derive(Debug, Clone)]
pub(crate) struct Tree<H> {
    root: Node<H>,
    len: usize,
    bytes: usize,
}

#[derive(Debug, Clone)]
enum Node<H> {
    Leaf(Leaf<H>),
    /// All of one height, and none empty.
    Branch(Vec<Child<H>>),
}

#[derive(Debug, Clone)]
struct Child<H> {
    len: usize,
    bytes: usize,
    /// The head of its first item.
    first: H,
    node: Arc<Node<H>>,
}

impl<H> Default for Tree<H> {
    fn default() -> Self {
        Self {
            root: Node::Leaf(Leaf::default()),
            len: 0,
            bytes: 0,
        }
    }
}

impl<'a, H: Copy> FromIterator<(H, Element<'a>)> for Tree<H> {
    fn from_iter<I: IntoIterator<Item = (H, Element<'a>)>>(items: I) -> Self {
        let mut tree = Self::default();
        for (head, element) in items {
            tree.insert(tree.len, head, element);
        }
        tree
    }
}

impl<H: Copy> Tree<H> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The length of all elements together.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// `index` is below [`len`](Self::len).
    #[inline]
    pub fn get(&self, index: usize) -> (H, Element<'_>) {
        let (leaf, at) = self.leaf_of(index);
        leaf.get(at)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (H, Element<'_>)> {
        self.range(0..self.len, End::Front)
    }

    /// The items in `range`, starting at its end `from`.
    pub fn range(
        &self,
        range: Range<usize>,
        from: End,
    ) -> impl ExactSizeIterator<Item = (H, Element<'_>)> {
        // The leaf of the last item, and the index of that leaf's first.
        let mut current: Option<(&Leaf<H>, usize)> = None;
        (0..range.len()).map(move |step| {
            let index = match from {
                End::Front => range.start + step,
                End::Back => range.end - 1 - step,
            };
            current.take_if(|(leaf, first)| index.wrapping_sub(*first) >= leaf.len());
            let (leaf, first) = *current.get_or_insert_with(|| {
                let (leaf, at) = self.leaf_of(index);
                (leaf, index - at)
            });
            leaf.get(index - first)
        })
    }

    /// How many items come before a point, in a tree that is sorted. `by_head` says whether one
    /// does, or leaves that to `by_element`.
    #[inline]
    pub fn partition_point(
        &self,
        by_head: impl Fn(H) -> Option<bool>,
        by_element: impl Fn(&[u8]) -> bool,
    ) -> usize {
        let (mut node, mut before) = (&self.root, 0);
        loop {
            let children = match node {
                Node::Leaf(leaf) => return before + leaf.partition_point(by_head, by_element),
                Node::Branch(children) => children,
            };
            warm(children, |child| child.len);
            let at = children[1..].partition_point(|child| {
                by_head(child.first).unwrap_or_else(|| by_element(&child.node.first_element()))
            });
            before += children[..at].iter().map(|child| child.len).sum::<usize>();
            node = &children[at].node;
        }
    }

    pub fn insert(&mut self, index: usize, head: H, element: Element) {
        let end = match index {
            _ if index == self.len => Some(End::Back),
            0 => Some(End::Front),
            _ => None,
        };
        if let Some(upper) = self.root.insert(self.len, index, (head, element), end) {
            let lower = mem::replace(&mut self.root, Node::Branch(Vec::new()));
            self.root = Node::Branch(vec![Child::new(lower), upper]);
        }
        self.len += 1;
        self.bytes += element.len();
    }

    /// The new head must leave a sorted tree sorted.
    pub fn set_head(&mut self, mut index: usize, head: H) {
        let (mut node, mut len) = (&mut self.root, self.len);
        loop {
            let children = match node {
                Node::Leaf(leaf) => return leaf.set_head(index, head),
                Node::Branch(children) => children,
            };
            let at;
            (at, index) = locate(children, len, index);
            let child = &mut children[at];
            if index == 0 {
                child.first = head;
            }
            (node, len) = (Arc::make_mut(&mut child.node), child.len);
        }
    }

    pub fn remove(&mut self, range: Range<usize>) {
        if range.len() == self.len {
            *self = Self::default();
        } else if !range.is_empty() {
            self.bytes -= self.root.remove(self.len, range.clone());
            self.len -= range.len();
            while let Node::Branch(children) = &mut self.root
                && children.len() == 1
            {
                self.root = Arc::unwrap_or_clone(children.remove(0).node);
            }
        }
    }

    /// The leaf that has `index`, and the place in it.
    #[inline]
    fn leaf_of(&self, mut index: usize) -> (&Leaf<H>, usize) {
        let (mut node, mut len) = (&self.root, self.len);
        loop {
            let children = match node {
                Node::Leaf(leaf) => return (leaf, index),
                Node::Branch(children) => children,
            };
            let at;
            (at, index) = locate(children, len, index);
            (node, len) = (&children[at].node, children[at].len);
        }
    }
}

/// Reads from each cache line of `items` at once. A bisection would wait for one miss after another.
#[inline]
fn warm<T, F>(items: &[T], field: impl Fn(&T) -> F) {
    for item in items.iter().step_by(CACHE_LINE / size_of::<T>()) {
        black_box(field(item));
    }
}

/// Which of `children`, with `len` items in all, has `index`, and its index there.
#[inline]
fn locate<H>(children: &[Child<H>], len: usize, index: usize) -> (usize, usize) {
    let (mut at, mut first) = (0, 0);
    if index < len / 2 {
        while first + children[at].len <= index {
            (at, first) = (at + 1, first + children[at].len);
        }
    } else {
        (at, first) = (children.len(), len);
        while first > index {
            (at, first) = (at - 1, first - children[at - 1].len);
        }
    }
    (at, index - first)
}

impl<H: Copy> Child<H> {
    fn new(node: Node<H>) -> Self {
        let add = |(len, bytes), (more, more_bytes)| (len + more, bytes + more_bytes);
        let (len, bytes) = match &node {
            Node::Leaf(leaf) => (0..leaf.len())
                .map(|at| (1, leaf.get(at).1.len()))
                .fold((0, 0), add),
            Node::Branch(children) => (children.iter())
                .map(|child| (child.len, child.bytes))
                .fold((0, 0), add),
        };
        Self {
            len,
            bytes,
            first: node.first_head(),
            node: Arc::new(node),
        }
    }
}

impl<H: Copy> Node<H> {
    /// How many items or children it has, and how many it may have.
    #[inline]
    fn width(&self) -> (usize, usize) {
        match self {
            Self::Leaf(leaf) => (leaf.len(), MAX_ITEMS),
            Self::Branch(children) => (children.len(), MAX_CHILDREN),
        }
    }

    #[inline]
    fn first_head(&self) -> H {
        match self {
            Self::Leaf(leaf) => leaf.head(0),
            Self::Branch(children) => children[0].first,
        }
    }

    fn first_element(&self) -> Element<'_> {
        match self {
            Self::Leaf(leaf) => leaf.get(0).1,
            Self::Branch(children) => children[0].node.first_element(),
        }
    }

    /// Returns its upper part if it had to split. `end` is that of the tree, if the item goes there.
    fn insert(
        &mut self,
        len: usize,
        index: usize,
        item: (H, Element),
        end: Option<End>,
    ) -> Option<Child<H>> {
        match self {
            Self::Leaf(leaf) => leaf.insert(index, item.0, item.1),
            Self::Branch(children) => {
                let (at, before) = locate(children, len, index.saturating_sub(1));
                let child = &mut children[at];
                let node = Arc::make_mut(&mut child.node);
                let upper = node.insert(child.len, before + usize::from(index > 0), item, end);
                child.first = node.first_head();
                child.len += 1;
                child.bytes += item.1.len();
                let upper = upper?;
                child.len -= upper.len;
                child.bytes -= upper.bytes;
                children.insert(at + 1, upper);
            }
        }
        let (width, most) = self.width();
        // Growth at an end, as in a queue, leaves full nodes behind.
        let at = match end {
            _ if width <= most => return None,
            Some(End::Front) => 1,
            Some(End::Back) => most,
            None => width / 2,
        };
        Some(Child::new(match self {
            Self::Leaf(leaf) => Self::Leaf(leaf.split_off(at)),
            Self::Branch(children) => {
                let upper = children.split_off(at);
                children.shrink_to(MAX_CHILDREN);
                Self::Branch(upper)
            }
        }))
    }

    /// Removes some of its `len` items, but not all. Returns how many bytes their elements had.
    fn remove(&mut self, len: usize, range: Range<usize>) -> usize {
        let children = match self {
            Self::Leaf(leaf) => return leaf.remove(range),
            Self::Branch(children) => children,
        };
        let (first, mut start) = locate(children, len, range.start);
        let (mut at, mut left, mut bytes) = (first, range.len(), 0);
        while left > 0 {
            let child = &mut children[at];
            let count = left.min(child.len - start);
            if count == child.len {
                bytes += children.remove(at).bytes;
            } else {
                let node = Arc::make_mut(&mut child.node);
                let removed = node.remove(child.len, start..start + count);
                child.first = node.first_head();
                child.len -= count;
                child.bytes -= removed;
                (bytes, at) = (bytes + removed, at + 1);
            }
            (start, left) = (0, left - count);
        }
        for at in (first..at).rev() {
            merge_if_sparse(children, at);
        }
        bytes
    }
}

/// Joins the child at `at` with a neighbour, if the two leave room to spare in one node.
#[inline]
fn merge_if_sparse<H: Copy>(children: &mut Vec<Child<H>>, at: usize) {
    let (width, most) = children[at].node.width();
    let fits = |other: usize| {
        (children.get(other)).is_some_and(|other| width + other.node.width().0 <= most * 3 / 4)
    };
    let lower = match at {
        _ if width > most / 2 => return,
        _ if fits(at + 1) => at,
        1.. if fits(at - 1) => at - 1,
        _ => return,
    };
    let upper = children.remove(lower + 1);
    let lower = &mut children[lower];
    lower.len += upper.len;
    lower.bytes += upper.bytes;
    match (Arc::make_mut(&mut lower.node), &*upper.node) {
        (Node::Leaf(lower), Node::Leaf(upper)) => lower.append(upper),
        (Node::Branch(lower), Node::Branch(upper)) => lower.extend_from_slice(upper),
        _ => unreachable!("neighbours are of one height"),
    }
}

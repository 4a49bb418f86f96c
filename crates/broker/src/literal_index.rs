//! The patterns that are filed under one kind of literal.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::literal_filter::LiteralFilter;

/// Fewer literals than this stay in the processor's cache by themselves.
const WARM_FROM: usize = 1024;

/// Short ones are stored in place: with many patterns, each pointer followed is a cache miss.
pub(crate) type Text = SmallVec<[u8; 24]>;

/// Where in a channel's name the literal must be.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Anchor {
    Prefix,
    Suffix,
    Inner,
}

#[repr(align(64))]
struct Bucket<P> {
    literal: Text,
    patterns: SmallVec<[P; 1]>,
}

pub(crate) struct LiteralIndex<P> {
    anchor: Anchor,
    hasher: RandomState,
    buckets: HashTable<Bucket<P>>,
    filter: LiteralFilter,
}

impl<P> LiteralIndex<P> {
    pub(crate) fn new(anchor: Anchor) -> Self {
        Self {
            anchor,
            hasher: RandomState::default(),
            buckets: HashTable::new(),
            filter: LiteralFilter::default(),
        }
    }

    #[inline]
    pub(crate) fn get(&self, literal: &[u8]) -> &[P] {
        let bucket = self.buckets.find(self.hasher.hash_one(literal), |bucket| {
            *bucket.literal == *literal
        });
        bucket.map_or(&[], |bucket| &bucket.patterns)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &P> {
        self.buckets.iter().flat_map(|bucket| &bucket.patterns)
    }

    /// Returns the pattern's position among those of its literal.
    pub(crate) fn add(&mut self, literal: &[u8], pattern: P) -> usize {
        self.filter.add(literal.len(), self.edge(literal));
        let hash = |literal: &[u8]| self.hasher.hash_one(literal);
        let entry = self.buckets.entry(
            hash(literal),
            |bucket| *bucket.literal == *literal,
            |bucket| hash(&bucket.literal),
        );
        let new = || Bucket {
            literal: literal.into(),
            patterns: SmallVec::new(),
        };
        let patterns = &mut entry.or_insert_with(new).into_mut().patterns;
        patterns.push(pattern);
        patterns.len() - 1
    }

    /// The last pattern of that literal takes over the position.
    pub(crate) fn remove(&mut self, literal: &[u8], position: usize) {
        self.filter.remove(literal.len(), self.edge(literal));
        let hash = self.hasher.hash_one(literal);
        if let Ok(mut bucket) = self
            .buckets
            .find_entry(hash, |bucket| *bucket.literal == *literal)
        {
            bucket.get_mut().patterns.swap_remove(position);
            if bucket.get().patterns.is_empty() {
                bucket.remove();
            }
        }
    }

    /// Adds each pattern whose literal `channel` has, once.
    #[inline]
    pub(crate) fn candidates<'a>(&'a self, channel: &[u8], found: &mut impl Extend<&'a P>) {
        if self.anchor != Anchor::Inner {
            self.for_pieces(channel, |piece| found.extend(self.get(piece)));
        } else if !self.buckets.is_empty() {
            let mut buckets = SmallVec::<[&[P]; 8]>::new();
            self.for_pieces(channel, |piece| match self.get(piece) {
                [] => {}
                patterns => buckets.push(patterns),
            });
            buckets.sort_unstable_by_key(|patterns| patterns.as_ptr());
            buckets.dedup_by_key(|patterns| patterns.as_ptr());
            buckets
                .into_iter()
                .for_each(|patterns| found.extend(patterns));
        }
    }

    /// Reads the buckets that these channels will probably need, in a loop tight enough for the
    /// cache misses to overlap.
    #[inline]
    pub(crate) fn warm<'c>(&self, channels: impl Iterator<Item = &'c [u8]>) {
        if self.buckets.len() < WARM_FROM {
            return;
        }
        let mut likely = SmallVec::<[&Bucket<P>; 32]>::new();
        for channel in channels {
            self.for_pieces(channel, |piece| {
                if let Some(bucket) = self.buckets.iter_hash(self.hasher.hash_one(piece)).next() {
                    likely.push(bucket);
                }
            });
        }
        std::hint::black_box(
            likely
                .iter()
                .map(|bucket| bucket.literal.capacity())
                .fold(0, usize::wrapping_add),
        );
    }

    /// Visits the pieces of `channel` that could be a literal of this index.
    #[inline]
    fn for_pieces(&self, channel: &[u8], mut visit: impl FnMut(&[u8])) {
        for (length, edges) in self.filter.up_to(channel.len()) {
            let last = channel.len() - length;
            let starts = match self.anchor {
                Anchor::Prefix => 0..1,
                Anchor::Suffix => last..last + 1,
                Anchor::Inner => 0..last + 1,
            };
            let pieces = starts.map(|start| &channel[start..start + length]);
            pieces
                .filter(|piece| edges.contains(self.edge(piece)))
                .for_each(&mut visit);
        }
    }

    /// The byte of a literal that faces the rest of the channel. It is usually a separator.
    #[inline]
    fn edge(&self, literal: &[u8]) -> u8 {
        let edge = if self.anchor == Anchor::Prefix {
            literal.last()
        } else {
            literal.first()
        };
        edge.copied().unwrap_or(0)
    }
}

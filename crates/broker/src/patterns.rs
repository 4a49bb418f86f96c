//! Finds the patterns that may match a channel without trying them all.
//!
//! Each pattern is filed under one literal that all its matches contain: its prefix if few others
//! share that, else its suffix or a piece from between two stars.

use std::sync::Arc;

use belfry_glob::Glob;
use foldhash::HashMap;
use parking_lot::RwLock;
use smallvec::SmallVec;

use crate::Outbox;
use crate::audience::Audience;
use crate::broker::Name;
use crate::outlines::{Edges, Outlines};

/// With this many patterns under a literal, a new one looks for a rarer literal.
const CROWD: usize = 4;
/// Inner literals are cut to this, since each length costs a look-up per byte of the channel.
const INNER_BYTES: usize = 8;

/// Short ones are stored in place: with many patterns, each pointer followed is a cache miss.
type Text = SmallVec<[u8; 24]>;

/// What a delivery reads comes first, and together.
#[repr(C)]
pub(crate) struct Pattern {
    pub audience: RwLock<Audience>,
    pub text: Text,
    /// Being found in the index is proof of a match.
    pub is_exactly_indexed: bool,
    pub name: Name,
    pub glob: Box<Glob>,
}

impl Pattern {
    /// For a pattern that [`PatternIndex::candidates`] gave for this channel.
    #[inline]
    pub(crate) fn confirms(&self, channel: &[u8]) -> bool {
        self.is_exactly_indexed || self.glob.matches(channel)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Anchor {
    Prefix,
    Suffix,
    Inner,
}

impl Anchor {
    /// The byte of a literal that faces the rest of the channel. It is usually a separator.
    #[inline]
    fn edge(self, literal: &[u8]) -> u8 {
        let edge = if self == Self::Prefix {
            literal.last()
        } else {
            literal.first()
        };
        edge.copied().unwrap_or(0)
    }
}

type Bucket = SmallVec<[Arc<Pattern>; 1]>;

#[derive(Default)]
struct Shelf {
    buckets: HashMap<Text, Bucket>,
    outlines: Outlines,
}

impl Shelf {
    #[inline]
    fn find(&self, anchor: Anchor, edges: &Edges, piece: &[u8]) -> Option<&Bucket> {
        edges
            .contains(anchor.edge(piece))
            .then(|| self.buckets.get(piece))?
    }
}

struct Place {
    anchor: Anchor,
    literal: Text,
    position: usize,
}

#[derive(Default)]
pub(crate) struct PatternIndex {
    places: HashMap<Name, Place>,
    shelves: [Shelf; 3],
}

impl PatternIndex {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<Pattern>> {
        let place = self.places.get(name)?;
        self.shelves[place.anchor as usize]
            .buckets
            .get(&place.literal)?
            .get(place.position)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Pattern>> {
        self.shelves
            .iter()
            .flat_map(|shelf| shelf.buckets.values().flatten())
    }

    /// Adds each pattern that may match `channel`, once.
    #[inline]
    pub(crate) fn candidates<'a>(
        &'a self,
        channel: &[u8],
        found: &mut impl Extend<&'a Arc<Pattern>>,
    ) {
        let [prefixes, suffixes, inners] = &self.shelves;
        for (length, edges) in prefixes.outlines.up_to(channel.len()) {
            if let Some(bucket) = prefixes.find(Anchor::Prefix, edges, &channel[..*length]) {
                found.extend(bucket);
            }
        }
        for (length, edges) in suffixes.outlines.up_to(channel.len()) {
            let end = &channel[channel.len() - length..];
            if let Some(bucket) = suffixes.find(Anchor::Suffix, edges, end) {
                found.extend(bucket);
            }
        }
        if !inners.buckets.is_empty() {
            let mut buckets = SmallVec::<[&Bucket; 8]>::new();
            for (length, edges) in inners.outlines.up_to(channel.len()) {
                let pieces = channel.windows(*length);
                buckets.extend(pieces.filter_map(|piece| inners.find(Anchor::Inner, edges, piece)));
            }
            buckets.sort_unstable_by_key(|bucket| std::ptr::from_ref(*bucket));
            buckets.dedup_by_key(|bucket| std::ptr::from_ref(*bucket));
            buckets.into_iter().for_each(|bucket| found.extend(bucket));
        }
    }

    /// Returns the index's own copy of the name.
    pub(crate) fn subscribe(&mut self, name: &[u8], glob: Glob, outbox: &Arc<Outbox>) -> Name {
        let pattern = self
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.insert(name.into(), glob));
        pattern.audience.write().add(outbox);
        Arc::clone(&pattern.name)
    }

    pub(crate) fn unsubscribe(&mut self, name: &[u8], id: u64) {
        if self
            .get(name)
            .is_some_and(|pattern| pattern.audience.write().remove(id))
        {
            self.remove(name);
        }
    }

    fn insert(&mut self, name: Name, glob: Glob) -> Arc<Pattern> {
        let (anchor, literal) = self.rarest_literal(&glob);
        let literal = Text::from_slice(literal);
        let is_exactly_indexed =
            anchor == Anchor::Prefix && glob.is_prefix_only() && !literal.is_empty();
        let pattern = Arc::new(Pattern {
            text: Text::from_slice(&name),
            name: Arc::clone(&name),
            glob: Box::new(glob),
            audience: RwLock::default(),
            is_exactly_indexed,
        });
        let shelf = &mut self.shelves[anchor as usize];
        let bucket = shelf.buckets.entry(literal.clone()).or_default();
        let position = bucket.len();
        bucket.push(Arc::clone(&pattern));
        shelf.outlines.add(literal.len(), anchor.edge(&literal));
        self.places.insert(
            name,
            Place {
                anchor,
                literal,
                position,
            },
        );
        pattern
    }

    fn remove(&mut self, name: &[u8]) -> Option<()> {
        let place = self.places.remove(name)?;
        let shelf = &mut self.shelves[place.anchor as usize];
        shelf
            .outlines
            .remove(place.literal.len(), place.anchor.edge(&place.literal));
        let bucket = shelf.buckets.get_mut(&place.literal)?;
        bucket.swap_remove(place.position);
        if let Some(moved) = bucket.get(place.position) {
            self.places.get_mut(&moved.name)?.position = place.position;
        } else if bucket.is_empty() {
            shelf.buckets.remove(&place.literal);
        }
        Some(())
    }

    fn rarest_literal<'a>(&self, glob: &'a Glob) -> (Anchor, &'a [u8]) {
        let prefix = (Anchor::Prefix, glob.literal_prefix());
        let inner = glob
            .inner_literals()
            .flat_map(|literal| literal.windows(literal.len().clamp(1, INNER_BYTES)));
        let others = [(Anchor::Suffix, glob.literal_suffix())]
            .into_iter()
            .filter(|(_, suffix)| !suffix.is_empty())
            .chain(inner.map(|piece| (Anchor::Inner, piece)));
        let crowding = |&(anchor, literal): &(Anchor, &[u8])| {
            self.shelves[anchor as usize]
                .buckets
                .get(literal)
                .map_or(0, |bucket| bucket.len() / CROWD)
        };
        [prefix]
            .into_iter()
            .chain(others)
            .min_by_key(crowding)
            .unwrap_or(prefix)
    }
}

//! Finds the patterns that may match a channel without trying them all.
//!
//! Each pattern is filed under one literal that all its matches contain: its prefix if few others
//! share that, else its suffix or a piece from between two stars.

use std::sync::Arc;

use belfry_glob::Glob;
use foldhash::HashMap;
use parking_lot::RwLock;

use crate::Outbox;
use crate::literal_index::{Anchor, LiteralIndex, Text};
use crate::namespace::Name;
use crate::subscriber_set::SubscriberSet;

/// With this many patterns under a literal, a new one looks for a rarer literal.
const CROWDED_FROM: usize = 4;
/// Inner literals are cut to this, since each length costs a look-up per byte of the channel.
const INNER_BYTES: usize = 8;

/// What a delivery reads comes first, and together.
#[repr(C)]
pub(crate) struct Pattern {
    pub subscribers: RwLock<SubscriberSet>,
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

struct Place {
    anchor: Anchor,
    literal: Text,
    position: usize,
}

pub(crate) struct PatternIndex {
    places: HashMap<Name, Place>,
    indexes: [LiteralIndex<Arc<Pattern>>; 3],
}

impl Default for PatternIndex {
    fn default() -> Self {
        Self {
            places: HashMap::default(),
            indexes: [Anchor::Prefix, Anchor::Suffix, Anchor::Inner].map(LiteralIndex::new),
        }
    }
}

impl PatternIndex {
    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn get(&self, name: &[u8]) -> Option<&Arc<Pattern>> {
        let place = self.places.get(name)?;
        self.indexes[place.anchor as usize]
            .get(&place.literal)
            .get(place.position)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Pattern>> {
        self.indexes.iter().flat_map(LiteralIndex::all)
    }

    /// Adds each pattern that may match `channel`, once.
    #[inline]
    pub(crate) fn candidates<'a>(
        &'a self,
        channel: &[u8],
        found: &mut impl Extend<&'a Arc<Pattern>>,
    ) {
        self.indexes
            .iter()
            .for_each(|index| index.candidates(channel, found));
    }

    /// Fetches into the processor's cache, side by side, what `candidates` will look at.
    #[inline]
    pub(crate) fn warm<'c>(&self, channels: impl Iterator<Item = &'c [u8]> + Clone) {
        self.indexes
            .iter()
            .for_each(|index| index.warm(channels.clone()));
    }

    /// Returns the index's own copy of the name.
    pub(crate) fn subscribe(&mut self, name: &[u8], glob: Glob, outbox: &Arc<Outbox>) -> Name {
        let pattern = self
            .get(name)
            .cloned()
            .unwrap_or_else(|| self.insert(name.into(), glob));
        pattern.subscribers.write().add(outbox);
        Arc::clone(&pattern.name)
    }

    pub(crate) fn unsubscribe(&mut self, name: &[u8], id: u64) {
        if self
            .get(name)
            .is_some_and(|pattern| pattern.subscribers.write().remove(id))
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
            subscribers: RwLock::default(),
            is_exactly_indexed,
        });
        let position = self.indexes[anchor as usize].add(&literal, Arc::clone(&pattern));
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
        let index = &mut self.indexes[place.anchor as usize];
        index.remove(&place.literal, place.position);
        let moved = index.get(&place.literal).get(place.position)?;
        self.places.get_mut(&moved.name)?.position = place.position;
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
            self.indexes[anchor as usize].get(literal).len() / CROWDED_FROM
        };
        [prefix]
            .into_iter()
            .chain(others)
            .min_by_key(crowding)
            .unwrap_or(prefix)
    }
}

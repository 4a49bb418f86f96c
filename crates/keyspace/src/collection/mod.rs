//! Lists, sets and sorted sets.

mod list;
mod members;
mod set;
mod snapshot;
mod sorted_set;
mod tree;

use std::ops::Range;

pub use list::List;
pub use set::Set;
pub use sorted_set::SortedSet;
pub(crate) use tree::Element;
use triomphe::Arc;

use crate::error::Result;
use crate::{Error, NotifyFlags, Value, ValueRef};

/// What a collection counts towards the keyspace's limit besides its elements. Nodes must agree on
/// when the keyspace is full, so this and the like do not follow the layout in memory.
const COLLECTION_OVERHEAD: usize = 160;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CollectionKind {
    List,
    Set,
    SortedSet,
}

impl CollectionKind {
    pub(crate) fn notify_class(self) -> NotifyFlags {
        match self {
            Self::List => NotifyFlags::LIST,
            Self::Set => NotifyFlags::SET,
            Self::SortedSet => NotifyFlags::SORTED_SET,
        }
    }

    /// Whether a command can wait for its elements.
    pub(crate) fn has_waiters(self) -> bool {
        self != Self::Set
    }
}

/// The left of a list or the lowest scores, or the opposite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

impl End {
    /// The `count` places at this end of `range`, or all of them.
    pub fn take(self, range: Range<usize>, count: usize) -> Range<usize> {
        let count = count.min(range.len());
        match self {
            Self::Front => range.start..range.start + count,
            Self::Back => range.end - count..range.end,
        }
    }

    /// What [`take`](Self::take) leaves.
    pub fn skip(self, range: Range<usize>, count: usize) -> Range<usize> {
        let count = count.min(range.len());
        match self {
            Self::Front => range.start + count..range.end,
            Self::Back => range.start..range.end - count,
        }
    }
}

/// A type whose key exists only while it has elements. A clone shares them with the original.
pub(crate) trait Collection: Clone + 'static {
    const KIND: CollectionKind;

    /// An empty one. `seed` is the keyspace's.
    fn new(seed: u64) -> Self;
    fn count(&self) -> usize;
    /// What it counts towards the keyspace's limit.
    fn size(&self) -> usize;
    fn of(value: ValueRef<'_>) -> Result<&Self>;
    /// Copies what it shares with a view, as far as a change will need.
    fn of_mut(value: Option<&mut Value>) -> Result<&mut Self>;
    fn into_value(self) -> Value;

    /// About the size of `count` of its elements.
    #[inline]
    fn size_of(&self, count: usize) -> usize {
        (self.size() / self.count().max(1)).saturating_mul(count)
    }
}

macro_rules! collection {
    ($name:ident, $new:expr) => {
        impl Collection for $name {
            const KIND: CollectionKind = CollectionKind::$name;

            fn new(seed: u64) -> Self {
                $new(seed)
            }

            #[inline]
            fn count(&self) -> usize {
                self.len()
            }

            #[inline]
            fn size(&self) -> usize {
                $name::size(self)
            }

            #[inline]
            fn of(value: ValueRef<'_>) -> Result<&Self> {
                match value {
                    ValueRef::Shared(Value::$name(collection)) => Ok(collection),
                    _ => Err(Error::WrongType),
                }
            }

            #[inline]
            fn of_mut(value: Option<&mut Value>) -> Result<&mut Self> {
                match value {
                    Some(Value::$name(collection)) => Ok(Arc::make_mut(collection)),
                    _ => Err(Error::WrongType),
                }
            }

            fn into_value(self) -> Value {
                Value::$name(Arc::new(self))
            }
        }
    };
}

collection!(List, |_| List::default());
collection!(Set, |seed| Set::of_distinct(seed, []));
collection!(SortedSet, |seed| SortedSet::of_sorted(seed, []));

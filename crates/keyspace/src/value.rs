//! What a key can hold.

use bytes::Bytes;
use triomphe::Arc;

use crate::error::Result;
use crate::{Block, CollectionKind, Error, Hash, List, Set, SortedSet, Stream, Text, TextRef};

/// A string up to this long is packed beside its name.
const INLINE_BYTES: usize = 128;

/// A value with an allocation of its own. A clone shares it.
#[derive(Debug, Clone)]
pub enum Value {
    Text(Text),
    Hash(Arc<Hash>),
    Stream(Arc<Stream>),
    List(Arc<List>),
    Set(Arc<Set>),
    SortedSet(Arc<SortedSet>),
}

impl Value {
    /// The sealed blocks that it holds.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let stream = ValueRef::Shared(self).stream().into_iter();
        stream.flat_map(|stream| stream.entries.blocks())
    }
}

#[derive(Debug, Clone, Copy)]
pub enum ValueRef<'a> {
    Inline(&'a [u8]),
    Shared(&'a Value),
}

impl Value {
    /// See [`Keyspace::warm`](crate::Keyspace::warm).
    #[inline]
    pub(crate) fn warm(&self) {
        std::hint::black_box(match self {
            Self::Text(text) => text.holders(),
            Self::Hash(hash) => hash.size(),
            Self::Stream(stream) => stream.len() as usize,
            Self::List(list) => list.len(),
            Self::Set(set) => set.len(),
            Self::SortedSet(set) => set.len(),
        });
    }
}

impl<'a> From<&'a Value> for ValueRef<'a> {
    fn from(value: &'a Value) -> Self {
        match Self::Shared(value).text() {
            Ok(TextRef::Whole(bytes)) if bytes.len() <= INLINE_BYTES => Self::Inline(bytes),
            _ => Self::Shared(value),
        }
    }
}

impl<'a> ValueRef<'a> {
    pub(crate) const EMPTY: Self = Self::Inline(&[]);

    pub(crate) fn type_name(self) -> &'static str {
        match self {
            Self::Inline(_) | Self::Shared(Value::Text(_)) => "string",
            Self::Shared(Value::Hash(_)) => "hash",
            Self::Shared(Value::Stream(_)) => "stream",
            Self::Shared(Value::List(_)) => "list",
            Self::Shared(Value::Set(_)) => "set",
            Self::Shared(Value::SortedSet(_)) => "zset",
        }
    }

    /// Its kind and its length, if it is a list, a set or a sorted set.
    #[inline]
    pub fn collection(self) -> Option<(CollectionKind, usize)> {
        match self.shared()? {
            Value::List(list) => Some((CollectionKind::List, list.len())),
            Value::Set(set) => Some((CollectionKind::Set, set.len())),
            Value::SortedSet(set) => Some((CollectionKind::SortedSet, set.len())),
            Value::Text(_) | Value::Hash(_) | Value::Stream(_) => None,
        }
    }

    #[inline]
    pub fn text(self) -> Result<TextRef<'a>> {
        match self {
            Self::Inline(bytes) => Ok(TextRef::Whole(bytes)),
            Self::Shared(Value::Text(text)) => Ok(text.borrowed()),
            Self::Shared(_) => Err(Error::WrongType),
        }
    }

    #[inline]
    pub fn hash(self) -> Result<&'a Hash> {
        match self {
            Self::Shared(Value::Hash(hash)) => Ok(hash),
            _ => Err(Error::WrongType),
        }
    }

    #[inline]
    pub fn stream(self) -> Result<&'a Stream> {
        match self {
            Self::Shared(Value::Stream(stream)) => Ok(stream),
            _ => Err(Error::WrongType),
        }
    }

    /// What it counts towards the keyspace's limit.
    #[inline]
    pub(crate) fn size(self) -> usize {
        match self {
            Self::Inline(bytes) => bytes.len(),
            Self::Shared(Value::Text(text)) => text.borrowed().len(),
            Self::Shared(Value::Hash(hash)) => hash.size(),
            Self::Shared(Value::Stream(stream)) => stream.size(),
            Self::Shared(Value::List(list)) => list.size(),
            Self::Shared(Value::Set(set)) => set.size(),
            Self::Shared(Value::SortedSet(set)) => set.size(),
        }
    }

    #[inline]
    pub(crate) fn shared(self) -> Option<&'a Value> {
        match self {
            Self::Inline(_) => None,
            Self::Shared(value) => Some(value),
        }
    }

    pub(crate) fn to_value(self) -> Value {
        match self {
            Self::Inline(bytes) => Value::Text(bytes.into()),
            Self::Shared(value) => value.clone(),
        }
    }

    /// Passes `store` this value in the form in which it is kept. See [`Text::from_slice_of`].
    #[inline]
    pub(crate) fn stored<R>(self, source: &Bytes, store: impl FnOnce(ValueRef) -> R) -> R {
        let long;
        store(match self {
            Self::Inline(bytes) if bytes.len() > INLINE_BYTES => {
                long = Value::Text(Text::from_slice_of(source, bytes));
                ValueRef::Shared(&long)
            }
            value => value,
        })
    }
}

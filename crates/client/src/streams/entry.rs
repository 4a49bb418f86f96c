use std::fmt;
use std::str::FromStr;

use belfry_proto::v1;

use super::id_from_node;
use crate::{Bytes, Error, Field};

/// An entry's place in its stream, written as `1700000000000-0`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryId {
    /// When it was appended, in milliseconds since the Unix epoch, unless a Redis client chose it.
    pub ms: u64,
    /// Orders the entries of one millisecond.
    pub sequence: u64,
}

/// The text is not an [`EntryId`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an entry id is a number, or two with a dash between them")]
pub struct ParseEntryIdError;

impl EntryId {
    /// The id `count` places later in the same append.
    pub(super) fn plus(self, count: usize) -> Self {
        let (sequence, carry) = self.sequence.overflowing_add(count as u64);
        let ms = self.ms.saturating_add(carry.into());
        Self { ms, sequence }
    }

    /// What `to_string` gives, in one allocation.
    pub(super) fn text(self) -> String {
        let (mut ms, mut sequence) = (itoa::Buffer::new(), itoa::Buffer::new());
        [ms.format(self.ms), "-", sequence.format(self.sequence)].concat()
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.ms, self.sequence)
    }
}

impl FromStr for EntryId {
    type Err = ParseEntryIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (ms, sequence) = text.split_once('-').unwrap_or((text, "0"));
        match (ms.parse(), sequence.parse()) {
            (Ok(ms), Ok(sequence)) => Ok(Self { ms, sequence }),
            _ => Err(ParseEntryIdError),
        }
    }
}

/// One entry of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// What to acknowledge it by, or to resume after.
    pub id: EntryId,
    /// In the order in which they were given.
    pub fields: Vec<Field>,
    /// In a group: how often it has been delivered before.
    pub earlier_deliveries: u64,
}

impl Entry {
    /// The value of the first field of this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Bytes> {
        let field = self.fields.iter().find(|field| field.name == name.as_ref());
        field.map(|field| &field.value)
    }

    pub(super) fn from_node(entry: v1::Entry) -> Result<Self, Error> {
        Ok(Self {
            id: id_from_node(&entry.id)?,
            fields: entry.fields,
            earlier_deliveries: entry.earlier_deliveries,
        })
    }
}

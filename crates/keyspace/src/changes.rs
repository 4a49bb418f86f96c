//! A run of changes to the keyspace, packed so that a node can afford to remember many.

use crate::entry::{Entries, EntryList, take, take_number};
use crate::{CollectionKind, Entry, NEVER, Value, ValueRef};

/// What an allocation takes besides its contents: a header, and rounding by up to a quarter.
fn allocated(bytes: usize) -> usize {
    bytes + bytes.min(64 << 10) / 4 + 32
}

#[derive(Debug, Clone)]
pub struct Change<'a> {
    /// One more than that of the change before.
    pub revision: u64,
    pub db: u8,
    /// Empty if the whole database changed.
    pub key: &'a [u8],
    /// Redis's name for the event.
    pub name: &'a str,
    pub what: Changed<'a>,
    /// The key's deadline after the change.
    pub deadline: u64,
}

impl Change<'_> {
    pub fn is_expiry(&self) -> bool {
        matches!(
            self.what,
            Changed::Expired(_) | Changed::Fields(FieldsChanged::Expired, _)
        )
    }
}

#[derive(Debug, Clone)]
pub enum Changed<'a> {
    Set(ValueRef<'a>),
    Deleted,
    /// With the deadline that passed.
    Expired(u64),
    Deadline,
    /// Fields that are gone have no values.
    Fields(FieldsChanged, Entries<'a>),
    Flushed,
    /// The database has traded all its keys with another.
    Swapped,
    /// The key holds a stream, which is new or has gained or lost entries. The stream itself is not
    /// kept, because that would keep its trimmed blocks on disk.
    Stream,
    /// The key holds a collection of this kind, which is new or has changed. It is not kept either,
    /// because each version would keep its own copy of the nodes that the next change touches.
    Collection(CollectionKind),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldsChanged {
    Set,
    Deleted,
    Expired,
    Deadline,
}

/// Changes with consecutive revisions. Each is a byte for its kind and database, its name after its
/// length, an entry for its key, and any fields.
#[derive(Debug, Default)]
pub struct Changes {
    last_revision: u64,
    len: usize,
    list: EntryList,
    /// The size of the shared values that these changes may be the last to hold.
    held: usize,
    has_expiries: bool,
}

/// How far a run of [`Changes`] had come.
#[derive(Debug, Clone, Copy)]
pub struct ChangesMark {
    len: usize,
    bytes: usize,
    shared: usize,
    held: usize,
}

impl Changes {
    pub fn mark(&self) -> ChangesMark {
        ChangesMark {
            len: self.len,
            bytes: self.list.bytes.len(),
            shared: self.list.shared.len(),
            held: self.held,
        }
    }

    /// Forgets the changes since `mark`. None may have been taken meanwhile.
    pub fn truncate(&mut self, mark: ChangesMark) {
        self.last_revision -= (self.len - mark.len) as u64;
        (self.len, self.held) = (mark.len, mark.held);
        self.list.bytes.truncate(mark.bytes);
        self.list.shared.truncate(mark.shared);
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first_revision(&self) -> u64 {
        self.last_revision + 1 - self.len as u64
    }

    pub fn last_revision(&self) -> u64 {
        self.last_revision
    }

    /// The most memory that they keep alive, besides what the keyspace holds.
    pub fn size(&self) -> usize {
        let shared = size_of_val(&self.list.shared[..]);
        allocated(self.list.bytes.len()) + allocated(shared) + self.held
    }

    /// Moves the changes out into buffers that just fit them.
    pub fn take(&mut self) -> Self {
        let list = EntryList {
            bytes: self.list.bytes.clone(),
            shared: self.list.shared.drain(..).collect(),
        };
        self.list.clear();
        Self {
            last_revision: self.last_revision,
            len: std::mem::take(&mut self.len),
            list,
            held: std::mem::take(&mut self.held),
            has_expiries: std::mem::take(&mut self.has_expiries),
        }
    }

    /// Counts memory that only these changes, or earlier ones, may be keeping alive.
    pub(crate) fn hold(&mut self, bytes: usize) {
        self.held += bytes;
    }

    /// Counts all of a value that a change shares with the keyspace.
    #[inline]
    pub(crate) fn hold_value(&mut self, value: Option<&Value>) {
        if let Some(value) = value {
            self.hold(allocated(ValueRef::Shared(value).size()));
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, change: Change) {
        let mut entry = Entry::new(change.key, ValueRef::EMPTY, change.deadline);
        let kind = match change.what {
            Changed::Set(value) => {
                entry.value = value;
                0
            }
            Changed::Deleted => 1,
            Changed::Expired(deadline) => {
                entry.deadline = deadline;
                2
            }
            Changed::Deadline => 3,
            Changed::Flushed => 4,
            Changed::Swapped => 5,
            Changed::Fields(how, _) => 6 + how as u8,
            Changed::Stream => 10,
            Changed::Collection(kind) => 11 + kind as u8,
        };
        self.has_expiries |= change.is_expiry();
        let head = [kind << 4 | change.db, change.name.len() as u8];
        self.list.bytes.extend_from_slice(&head);
        self.list.bytes.extend_from_slice(change.name.as_bytes());
        self.list.push(entry);
        if let Changed::Fields(_, fields) = change.what {
            self.list.push_nested(fields);
        }
        (self.last_revision, self.len) = (change.revision, self.len + 1);
    }

    /// Calls `each` with the deadline of every key and field that expired.
    pub fn for_each_expiry(&self, mut each: impl FnMut(u64)) {
        for change in self.iter().take_while(|_| self.has_expiries) {
            match change.what {
                Changed::Expired(deadline) => each(deadline),
                Changed::Fields(FieldsChanged::Expired, fields) => {
                    fields.for_each(|field| each(field.deadline));
                }
                _ => {}
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Change<'_>> {
        let mut rest = self.list.iter();
        (self.first_revision()..=self.last_revision).map_while(move |revision| {
            let head = *rest.bytes.split_off_first()?;
            let length = take_number(&mut rest.bytes);
            let name = str::from_utf8(take(&mut rest.bytes, length)).ok()?;
            let mut entry = rest.next()?;
            let what = match head >> 4 {
                0 => Changed::Set(entry.value),
                1 => Changed::Deleted,
                2 => Changed::Expired(std::mem::replace(&mut entry.deadline, NEVER)),
                3 => Changed::Deadline,
                4 => Changed::Flushed,
                5 => Changed::Swapped,
                6 => Changed::Fields(FieldsChanged::Set, rest.take_nested()),
                7 => Changed::Fields(FieldsChanged::Deleted, rest.take_nested()),
                8 => Changed::Fields(FieldsChanged::Expired, rest.take_nested()),
                9 => Changed::Fields(FieldsChanged::Deadline, rest.take_nested()),
                10 => Changed::Stream,
                11 => Changed::Collection(CollectionKind::List),
                12 => Changed::Collection(CollectionKind::Set),
                _ => Changed::Collection(CollectionKind::SortedSet),
            };
            Some(Change {
                revision,
                db: head & 0xf,
                key: entry.key,
                name,
                what,
                deadline: entry.deadline,
            })
        })
    }
}

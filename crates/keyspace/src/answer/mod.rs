//! Typed replies of bounded size. Handlers write them, and each front-end renders them its own way.

mod collections;
mod deferred;
mod streams;

use self::deferred::Deferred;
use crate::{Error, StreamEntry, StreamId, TextRef};

/// What a value costs besides its bytes. Nodes of all releases must count alike.
const FRAMING: usize = 16;
/// What a discarded answer keeps of its buffers.
const KEPT_ITEMS: usize = 4096;
const ID_BYTES: usize = size_of::<u128>();

/// A value, or the start of an aggregate whose elements follow it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reply<'a> {
    Ok,
    /// A word such as a type's name.
    Status(&'a str),
    Integer(i64),
    Data(&'a [u8]),
    Null,
    Array(usize),
    /// So many keys, each followed by its value.
    Map(usize),
    /// The same, where a key may repeat.
    Pairs(usize),
    Error(&'a Error),
    NullArray,
    Id(StreamId),
    Entry(StreamEntry<'a>),
    /// So many keys of streams, each followed by an array of entries.
    Streams(usize),
    /// A score.
    Double(f64),
    /// So many members, in no order.
    Set(usize),
}

/// A [`Reply`] whose bytes, if it has any, are the next so many in [`Answer::data`].
#[derive(Debug)]
enum Item {
    Ok,
    Status(usize),
    Integer(i64),
    Data(usize),
    Null,
    Array(usize),
    Map(usize),
    Pairs(usize),
    Error(Box<Error>),
    NullArray,
    Id,
    Entry(usize),
    Streams(usize),
    Double(f64),
    Set(usize),
}

/// The replies to a run of commands. It counts the stored data that they return, also on nodes
/// where nobody waits for them, so that all nodes can agree on where to cut a run short.
#[derive(Debug)]
pub struct Answer {
    items: Vec<Item>,
    data: Vec<u8>,
    deferred: Vec<Deferred>,
    /// How much data this node can afford to copy for reads. A write is exempt, since what it
    /// returns may be the last copy.
    pub room: usize,
    pub(crate) is_writing: bool,
    /// Nobody waits, so data is counted but not copied.
    pub(crate) unheard: bool,
    returned: usize,
}

/// A place in an [`Answer`]. The default is its start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Cursor {
    item: usize,
    data: usize,
}

impl Default for Answer {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            data: Vec::new(),
            deferred: Vec::new(),
            room: Self::MAX,
            is_writing: false,
            unheard: false,
            returned: 0,
        }
    }
}

impl Answer {
    /// The most data that one command, or one transaction, may return.
    pub const MAX: usize = 128 << 20;

    /// The reply at `cursor`, which then moves on.
    #[inline]
    pub fn read(&self, cursor: &mut Cursor) -> Option<Reply<'_>> {
        let item = self.items.get(cursor.item)?;
        cursor.item += 1;
        let mut take = |length| {
            cursor.data += length;
            &self.data[cursor.data - length..cursor.data]
        };
        Some(match *item {
            Item::Ok => Reply::Ok,
            Item::Status(length) => Reply::Status(str::from_utf8(take(length)).ok()?),
            Item::Integer(value) => Reply::Integer(value),
            Item::Data(length) => Reply::Data(take(length)),
            Item::Null => Reply::Null,
            Item::Array(count) => Reply::Array(count),
            Item::Map(count) => Reply::Map(count),
            Item::Pairs(count) => Reply::Pairs(count),
            Item::Error(ref error) => Reply::Error(error),
            Item::NullArray => Reply::NullArray,
            Item::Id => {
                let number = u128::from_le_bytes(take(ID_BYTES).try_into().ok()?);
                Reply::Id(StreamId::from_number(number))
            }
            Item::Entry(length) => Reply::Entry(StreamEntry::unpack(take(length))),
            Item::Streams(count) => Reply::Streams(count),
            Item::Double(value) => Reply::Double(value),
            Item::Set(count) => Reply::Set(count),
        })
    }

    /// Where the next reply will start.
    #[inline]
    pub fn end(&self) -> Cursor {
        Cursor {
            item: self.items.len(),
            data: self.data.len(),
        }
    }

    pub fn replies(&self) -> impl Iterator<Item = Reply<'_>> {
        let mut cursor = Cursor::default();
        std::iter::from_fn(move || self.read(&mut cursor))
    }

    /// Empties it, to take the replies of a run that nobody waits for.
    pub fn discard(&mut self) {
        self.restart(0);
        self.unheard = true;
    }

    /// Empties it, and counts from `returned`, which salts a command's random choices.
    #[inline]
    pub fn restart(&mut self, returned: usize) {
        self.deferred.clear();
        self.items.clear();
        self.items.shrink_to(KEPT_ITEMS);
        self.data.clear();
        self.data.shrink_to(KEPT_ITEMS);
        self.returned = returned;
    }

    /// Counts a reply that is kept elsewhere.
    pub fn count_returned(&mut self, bytes: usize) {
        self.returned += bytes;
    }

    /// How many bytes of stored data the commands have returned.
    pub fn returned(&self) -> usize {
        self.returned
    }

    /// The memory that it takes.
    pub fn size(&self) -> usize {
        self.data.len() + size_of_val(&self.items[..])
    }

    #[inline]
    pub fn ok(&mut self) {
        self.items.push(Item::Ok);
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        self.items.push(Item::Integer(value));
    }

    pub fn flag(&mut self, value: bool) {
        self.integer(value.into());
    }

    pub fn null(&mut self) {
        self.items.push(Item::Null);
    }

    pub(crate) fn null_array(&mut self) {
        self.items.push(Item::NullArray);
    }

    pub fn error(&mut self, error: Error) {
        self.items.push(Item::Error(Box::new(error)));
    }

    pub(crate) fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    pub fn simple(&mut self, word: &str) {
        self.items.push(Item::Status(word.len()));
        self.data.extend_from_slice(word.as_bytes());
    }

    /// Bytes that were not stored, and so do not count as returned.
    pub fn bulk(&mut self, data: impl AsRef<[u8]>) {
        self.items.push(Item::Data(data.as_ref().len()));
        self.data.extend_from_slice(data.as_ref());
    }

    pub fn array(&mut self, elements: usize) {
        self.items.push(Item::Array(elements));
    }

    pub(crate) fn map(&mut self, pairs: usize) {
        self.items.push(Item::Map(pairs));
    }

    pub(crate) fn pairs(&mut self, pairs: usize) {
        self.items.push(Item::Pairs(pairs));
    }

    pub(crate) fn is_full(&self) -> bool {
        self.returned > Self::MAX
    }

    /// Runs one command, and replaces its reply with an error if it fails or returns too much.
    pub(crate) fn of(&mut self, command: impl FnOnce(&mut Self) -> Result<(), Error>) {
        let (items, data, returned) = (self.items.len(), self.data.len(), self.returned);
        let deferred = self.deferred.len();
        let error = match command(self) {
            Err(error) => error,
            Ok(()) if self.returned > returned.max(self.most()) => {
                Error::ReplyTooLarge(self.most())
            }
            Ok(()) => {
                for part in &mut self.deferred[deferred..] {
                    part.reply = items..self.items.len();
                }
                return;
            }
        };
        self.deferred.truncate(deferred);
        self.items.truncate(items);
        self.data.truncate(data);
        self.error(error);
    }

    pub(crate) fn data(&mut self, data: &[u8]) {
        if self.admit(data.len()) {
            self.bulk(data);
        }
    }

    pub(crate) fn data_or_null(&mut self, data: Option<&[u8]>) {
        match data {
            Some(data) => self.data(data),
            None => self.null(),
        }
    }

    pub(crate) fn text_or_null(&mut self, text: Option<TextRef>) {
        match text {
            Some(text) if self.admit(text.len()) => self.bulk(text.bytes()),
            Some(_) => {}
            None => self.null(),
        }
    }

    /// Counts stored data as returned. Returns whether to copy it.
    pub(crate) fn admit(&mut self, length: usize) -> bool {
        self.returned += length + FRAMING;
        !self.unheard && self.returned <= self.most()
    }

    fn most(&self) -> usize {
        if self.is_writing {
            Self::MAX
        } else {
            self.room.min(Self::MAX)
        }
    }
}

//! The keyspace as reads see it.

use std::borrow::Cow;

use crate::collection::Collection;
use crate::commands::{Args, Handler};
use crate::error::Result;
use crate::keyspace::Header;
use crate::{
    Answer, Blob, Block, Call, Command, DATABASES, Entry, Hash, List, NotifyFlags, SortedSet,
    Stream, Table, TextRef,
};

/// A read that goes through this many bytes of a value takes long enough to delay other work.
const LONG_READ_BYTES: usize = 256 << 10;

/// Calls its argument once, where that delays nothing else.
pub type RunLong = fn(&mut dyn FnMut());

/// The keyspace at one revision. It shares its data with the keyspace.
#[derive(Debug)]
pub struct View {
    pub(crate) header: Header,
    pub(crate) databases: [Table; DATABASES],
    pub(crate) run_long: Option<RunLong>,
}

impl View {
    /// Leaves the reads that go through much of a large value to `run_long`.
    pub fn with_long_reads(mut self, run_long: RunLong) -> Self {
        self.run_long = Some(run_long);
        self
    }

    pub fn revision(&self) -> u64 {
        self.header.revision
    }

    /// A database's keys, with any that have expired but are yet to be removed.
    pub fn entries(&self, db: u8) -> &Table {
        &self.databases[usize::from(db)]
    }

    /// The sealed blocks of all values. One that is shared comes more than once.
    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        let entries = self.databases.iter().flat_map(Table::iter);
        let values = entries.filter_map(|entry| entry.value.shared());
        values.flat_map(|value| value.blocks())
    }

    /// Each stream after its database and key. This goes through every key.
    pub fn streams(&self) -> impl Iterator<Item = (u8, &[u8], &Stream)> {
        (0..).zip(&self.databases).flat_map(|(db, entries)| {
            (entries.iter())
                .filter_map(move |entry| Some((db, entry.key, entry.value.stream().ok()?)))
        })
    }

    pub fn reader<'k>(&'k self, call: Call, visible: &'k dyn Fn(&[u8]) -> bool) -> Reader<'k> {
        let mut reader = Reader::new(self.entries(call.db), self.header, call, visible);
        (reader.is_logged, reader.run_long) = (false, self.run_long);
        reader
    }

    /// Answers a command that does not write. Listings show only `visible` keys.
    /// Returns whether the reply [is settled](Reader::is_settled).
    pub fn read(
        &self,
        call: Call,
        command: &Command,
        args: Args,
        visible: &dyn Fn(&[u8]) -> bool,
        answer: &mut Answer,
    ) -> bool {
        let Handler::Read(handler) = command.handler.0 else {
            return false;
        };
        let mut reader = self.reader(call, visible);
        answer.of(|answer| {
            command.check(args, call.limits)?;
            handler(&mut reader, answer, args)
        });
        reader.is_settled()
    }
}

/// One database at one time. What has expired is hidden, even if it has not yet been removed.
pub struct Reader<'k> {
    pub(crate) entries: &'k Table,
    pub(crate) now: u64,
    /// Which keys a listing may show.
    pub(crate) visible: &'k dyn Fn(&[u8]) -> bool,
    header: Header,
    /// Every node runs this read.
    is_logged: bool,
    run_long: Option<RunLong>,
    /// The read hid something that has expired.
    saw_expired: bool,
    /// The keys that were not there, if `keymiss` events are on.
    pub(crate) misses: Option<Vec<Blob>>,
}

impl<'k> Reader<'k> {
    pub(crate) fn new(
        entries: &'k Table,
        header @ Header { flags, .. }: Header,
        call: Call,
        visible: &'k dyn Fn(&[u8]) -> bool,
    ) -> Self {
        let misses_heard = flags.any(NotifyFlags::MISS) && flags.any(NotifyFlags::KEY_CHANNELS);
        Self {
            entries,
            now: call.now,
            visible,
            header,
            is_logged: true,
            run_long: None,
            saw_expired: false,
            misses: misses_heard.then(Vec::new),
        }
    }

    /// False if the read should go through the log instead: it met something whose expiry the
    /// nodes have yet to agree on, or it owes them a `keymiss`.
    pub fn is_settled(&self) -> bool {
        !self.saw_expired && self.misses.as_ref().is_none_or(Vec::is_empty)
    }

    pub fn entry(&mut self, key: &[u8]) -> Option<Entry<'k>> {
        let entry = self.entries.get(key);
        self.saw_expired |= entry.is_some_and(|entry| entry.first_deadline() < self.now);
        let entry = entry.filter(|entry| entry.is_alive(self.now));
        if let (None, Some(misses)) = (entry, &mut self.misses) {
            misses.push(key.into());
        }
        entry
    }

    pub(crate) fn text(&mut self, key: &[u8]) -> Result<Option<TextRef<'k>>> {
        self.entry(key).map(|entry| entry.value.text()).transpose()
    }

    pub fn stream(&mut self, key: &[u8]) -> Result<Option<&'k Stream>> {
        self.entry(key)
            .map(|entry| entry.value.stream())
            .transpose()
    }

    pub(crate) fn collection<C: Collection>(&mut self, key: &[u8]) -> Result<Option<&'k C>> {
        self.entry(key).map(|entry| C::of(entry.value)).transpose()
    }

    pub fn list(&mut self, key: &[u8]) -> Result<Option<&'k List>> {
        self.collection(key)
    }

    pub fn sorted_set(&mut self, key: &[u8]) -> Result<Option<&'k SortedSet>> {
        self.collection(key)
    }

    pub fn hash(&mut self, key: &[u8]) -> Result<Option<Cow<'k, Hash>>> {
        let Some(entry) = self.entry(key) else {
            return Ok(None);
        };
        let mut hash = Cow::Borrowed(entry.value.hash()?);
        while hash.first_deadline() < self.now {
            hash.to_mut().pop_expired(self.now);
        }
        Ok(Some(hash))
    }

    /// Runs `read`, which goes through about `bytes` of stored data.
    #[inline]
    pub(crate) fn visit<T>(&self, bytes: usize, read: impl FnOnce() -> T) -> T {
        let Some(run_long) = self.run_long.filter(|_| bytes > LONG_READ_BYTES) else {
            return read();
        };
        let (mut read, mut result) = (Some(read), None);
        run_long(&mut || result = read.take().map(|read| read()));
        result.expect("it is called once")
    }

    /// A generator that is the same on all the nodes that run this read. `salt` sets apart the
    /// reads of one transaction.
    pub(crate) fn random(&self, salt: usize) -> fastrand::Rng {
        if !self.is_logged {
            return fastrand::Rng::new();
        }
        self.header.random(self.now, salt)
    }

    pub(crate) fn may_list(&self, entry: &Entry) -> bool {
        entry.is_alive(self.now) && (self.visible)(entry.key)
    }
}

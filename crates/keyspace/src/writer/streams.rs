//! Changing a stream.

use smallvec::SmallVec;
use triomphe::Arc;

use super::Writer;
use crate::entry::Stamp;
use crate::error::Result;
use crate::{Block, Changed, Effects, Entry, Error, NEVER, NotifyFlags, Stream, Value, ValueRef};

/// What an edit of a stream leaves to be told and done.
pub(crate) struct StreamEffects<'e> {
    effects: &'e mut Effects,
    revision: u64,
    /// Each event's name, and whether it is a change.
    events: SmallVec<[(&'static str, bool); 2]>,
    wakes_readers: bool,
}

impl StreamEffects<'_> {
    /// An event for watchers too. It also aborts the transactions that watch the key.
    #[inline]
    pub fn changed(&mut self, name: &'static str) {
        self.revision += 1;
        self.events.push((name, true));
    }

    /// An event that is only a notification.
    pub fn notify(&mut self, name: &'static str) {
        self.events.push((name, false));
    }

    pub fn wake_readers(&mut self) {
        self.wakes_readers = true;
    }

    pub fn seal(&mut self, bytes: Vec<u8>) -> Block {
        self.effects.seal(self.revision, bytes)
    }

    pub fn garbage(&mut self) -> &mut Vec<Box<dyn Send>> {
        &mut self.effects.garbage
    }
}

impl Writer<'_> {
    pub fn stream(&self, key: &[u8]) -> Result<Option<&Stream>> {
        self.entry(key)
            .map(|entry| entry.value.stream())
            .transpose()
    }

    /// Adds an empty stream under a key that is absent. An edit must then change it.
    pub fn create_stream(&mut self, key: &[u8]) {
        let stream = Value::Stream(Arc::default());
        let entry = Entry::new(key, ValueRef::Shared(&stream), NEVER);
        self.database().update(key, |place| place.set(entry));
        self.note_creation(key);
    }

    /// Lets `edit` change the stream at `key`, if there is one.
    #[inline]
    pub fn edit_stream<R>(
        &mut self,
        key: &[u8],
        edit: impl FnOnce(&mut Stream, &mut StreamEffects) -> Result<R>,
    ) -> Result<Option<R>> {
        let (db, before) = (self.call.db, self.keyspace.revision());
        let mut effects = StreamEffects {
            effects: self.effects,
            revision: before,
            events: SmallVec::new(),
            wakes_readers: false,
        };
        let mut deadline = NEVER;
        let result = self.keyspace.databases[usize::from(db)].update(key, |place| {
            let Some(entry) = place.get() else {
                return Ok(None);
            };
            deadline = entry.deadline;
            let Some(Value::Stream(stream)) = place.shared_mut() else {
                return Err(Error::WrongType);
            };
            let result = edit(Arc::make_mut(stream), &mut effects);
            let revision = effects.revision;
            if revision > before {
                place.set_stamp(Stamp { revision, deadline });
            }
            result.map(Some)
        });
        if effects.wakes_readers {
            effects.effects.ready.push(db, key);
        }
        for (name, is_change) in effects.events {
            self.notify(NotifyFlags::STREAM, name, key);
            if is_change {
                self.record(key, name, Changed::Stream, deadline);
            }
        }
        result
    }
}

//! The replies that only stream commands give.

use super::{Answer, Cursor, ID_BYTES, Item};
use crate::{StreamEntry, StreamId};

impl Answer {
    #[inline]
    pub(crate) fn stream_id(&mut self, id: StreamId) {
        self.items.push(Item::Id);
        self.data.extend_from_slice(&id.to_number().to_le_bytes());
    }

    /// One of a list of any length, which therefore counts as returned.
    pub(crate) fn stored_id(&mut self, id: StreamId) {
        if self.admit(ID_BYTES) {
            self.stream_id(id);
        }
    }

    /// It must have been counted as returned.
    #[inline]
    pub(crate) fn stream_entry(&mut self, entry: StreamEntry) {
        let start = self.data.len();
        entry.pack(&mut self.data);
        self.items.push(Item::Entry(self.data.len() - start));
    }

    /// Starts the reply to a read of several streams, which is null until it is finished.
    pub(crate) fn start_streams(&mut self) -> Cursor {
        let start = self.end();
        self.null_array();
        start
    }

    pub(crate) fn finish_streams(&mut self, start: Cursor, streams: usize) {
        if streams > 0 {
            self.items[start.item] = Item::Streams(streams);
        }
    }
}

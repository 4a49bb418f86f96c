//! Replies of bounded size.

use std::ops::{Deref, DerefMut};

use belfry_resp::Replies;

use crate::{Error, TextRef};

/// What RESP adds to a value, at most.
const FRAMING: usize = 16;
/// What a discarded answer keeps of its buffer.
const KEPT_BYTES: usize = 64 * 1024;

/// The replies to a run of commands. It counts the stored data that they return, also on nodes
/// where nobody waits for them, so that all nodes can agree on where to cut a run short.
#[derive(Debug)]
pub struct Answer {
    pub replies: Replies,
    /// How much data this node can afford to copy for reads. A write is exempt, since what it
    /// returns may be the last copy.
    pub room: usize,
    pub(crate) is_writing: bool,
    /// Nobody waits, so data is counted but not copied.
    pub(crate) unheard: bool,
    returned: usize,
}

impl Default for Answer {
    fn default() -> Self {
        Self::new(Replies::default())
    }
}

impl Answer {
    /// The most data that one command, or one transaction, may return.
    pub const MAX: usize = 128 << 20;

    pub fn new(replies: Replies) -> Self {
        Self {
            replies,
            room: Self::MAX,
            is_writing: false,
            unheard: false,
            returned: 0,
        }
    }

    /// Empties it, to take the replies of a run that nobody waits for.
    pub fn discard(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        (self.unheard, self.returned) = (true, 0);
    }

    /// How many bytes of stored data the commands have returned.
    pub fn returned(&self) -> usize {
        self.returned
    }

    pub(crate) fn is_full(&self) -> bool {
        self.returned > Self::MAX
    }

    /// Runs one command, and replaces its reply with an error if it fails or returns too much.
    pub(crate) fn of(&mut self, command: impl FnOnce(&mut Self) -> Result<(), Error>) {
        let (start, returned) = (self.bytes.len(), self.returned);
        let error = match command(self) {
            Err(error) => error,
            Ok(()) if self.returned > returned.max(self.most()) => {
                Error::ReplyTooLarge(self.most())
            }
            Ok(()) => return,
        };
        self.bytes.truncate(start);
        self.error(error.to_string());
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

    pub(crate) fn flag(&mut self, value: bool) {
        self.integer(value.into());
    }

    fn admit(&mut self, length: usize) -> bool {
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

impl Deref for Answer {
    type Target = Replies;

    fn deref(&self) -> &Replies {
        &self.replies
    }
}

impl DerefMut for Answer {
    fn deref_mut(&mut self) -> &mut Replies {
        &mut self.replies
    }
}

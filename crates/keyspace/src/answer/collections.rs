//! The replies that only list, set and sorted set commands give.

use super::{Answer, Item};
use crate::Error;
use crate::error::Result;

impl Answer {
    pub(crate) fn set(&mut self, elements: usize) {
        self.items.push(Item::Set(elements));
    }

    #[inline]
    pub(crate) fn score(&mut self, score: f64) {
        self.stored(Item::Double(score));
    }

    pub(crate) fn score_or_null(&mut self, score: Option<f64>) {
        match score {
            Some(score) => self.score(score),
            None => self.null(),
        }
    }

    pub(crate) fn stored_index(&mut self, index: usize) {
        self.stored(Item::Integer(index as i64));
    }

    pub(crate) fn stored_array(&mut self, elements: usize) {
        self.stored(Item::Array(elements));
    }

    /// One of a list of any length, which therefore counts as returned.
    #[inline]
    fn stored(&mut self, item: Item) {
        if self.admit(0) {
            self.items.push(item);
        }
    }

    /// Lets `reply` return what is about to be removed. Fails if that is too much to be sent.
    #[inline]
    pub(crate) fn before_removal(&mut self, reply: impl FnOnce(&mut Self)) -> Result {
        let before = self.returned;
        reply(self);
        if self.returned - before > Self::MAX {
            self.returned = before;
            return Err(Error::PopTooLarge(Self::MAX));
        }
        Ok(())
    }
}

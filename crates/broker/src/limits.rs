//! What a broker refuses.

use belfry_glob::{Glob, TooCostly};

/// In bytes, but for `subscriptions`, which is a count.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub name: usize,
    pub pattern: usize,
    pub payload: usize,
    /// On one connection.
    pub subscriptions: usize,
    pub total_subscriptions: usize,
    pub backlog: usize,
    pub total_backlog: usize,
    /// Per second. A subscriber that reads this fast slows publishers rather than be closed.
    pub min_read_rate: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("channel name is longer than max-name ({0} bytes)")]
    NameTooLong(usize),
    #[error("pattern is longer than max-pattern ({0} bytes)")]
    PatternTooLong(usize),
    #[error("payload is larger than max-payload ({0} bytes)")]
    PayloadTooLarge(usize),
    #[error("too many subscriptions on this connection (max-subscriptions is {0})")]
    TooManySubscriptions(usize),
    #[error("all subscriptions together would pass max-total-subscriptions ({0} bytes)")]
    NoRoomForSubscriptions(usize),
    #[error(transparent)]
    TooCostly(#[from] TooCostly),
}

impl Limits {
    #[inline]
    pub fn check_message(&self, channel: &[u8], payload: &[u8]) -> Result<(), Refused> {
        self.check_channel(channel)?;
        if payload.len() > self.payload {
            return Err(Refused::PayloadTooLarge(self.payload));
        }
        Ok(())
    }

    #[inline]
    pub fn check_channel(&self, channel: &[u8]) -> Result<(), Refused> {
        if channel.len() > self.name {
            return Err(Refused::NameTooLong(self.name));
        }
        Ok(())
    }

    pub fn compile(&self, pattern: &[u8]) -> Result<Glob, Refused> {
        if pattern.len() > self.pattern {
            return Err(Refused::PatternTooLong(self.pattern));
        }
        Ok(Glob::new(pattern)?)
    }
}

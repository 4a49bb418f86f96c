//! A publish, as every layer passes it on.

use std::time::Instant;

use bytes::Bytes;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message<'a> {
    /// Whether the channel is a shard channel, which no pattern matches.
    pub shard: bool,
    pub channel: &'a [u8],
    pub payload: &'a [u8],
}

/// Where a batch comes from. The default is a fresh publish, for everyone.
#[derive(Debug, Clone, Copy, Default)]
pub struct Origin<'a> {
    /// For a replay: subscriptions made since are skipped.
    pub published_at: Option<Instant>,
    /// For key events, each one's key: a subscriber gets only those that its key filter passes.
    pub keys: &'a [&'a [u8]],
    /// What every payload is a slice of. A large one is then sent from there, without a copy.
    pub buffer: Option<&'a Bytes>,
}

impl Message<'_> {
    #[inline]
    pub fn has_channel_of(&self, other: &Self) -> bool {
        // Front-ends hand over one slice for a repeated channel.
        self.shard == other.shard
            && (std::ptr::eq(self.channel, other.channel) || self.channel == other.channel)
    }
}

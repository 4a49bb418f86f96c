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

/// Where a message stands among those of its source, alike on every node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub source: u32,
    pub sequence: u64,
    /// Its publisher may send it again.
    pub is_retriable: bool,
}

impl Position {
    pub const BYTES: usize = 12;
    const RETRIABLE: u64 = 1 << 63;
    /// In the last byte: the four bytes before the position are the length of the messages that
    /// follow in the same run.
    pub const STARTS_RUN: u8 = 1 << 6;

    pub fn new(source: u32, sequence: u64) -> Self {
        Self {
            source,
            sequence,
            is_retriable: false,
        }
    }

    #[inline]
    pub fn after(self, messages: usize) -> Self {
        Self {
            sequence: self.sequence + messages as u64,
            ..self
        }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let flag = if self.is_retriable {
            Self::RETRIABLE
        } else {
            0
        };
        let mut bytes = [0; Self::BYTES];
        bytes[..4].copy_from_slice(&self.source.to_le_bytes());
        bytes[4..].copy_from_slice(&(self.sequence | flag).to_le_bytes());
        bytes
    }

    #[inline]
    pub fn from_bytes([a, b, c, d, sequence @ ..]: [u8; Self::BYTES]) -> Self {
        let sequence = u64::from_le_bytes(sequence);
        Self {
            source: u32::from_le_bytes([a, b, c, d]),
            sequence: sequence & !(Self::RETRIABLE | u64::from(Self::STARTS_RUN) << 56),
            is_retriable: sequence & Self::RETRIABLE != 0,
        }
    }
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
    /// The messages stand in `buffer` as `PUBLISH` and `SPUBLISH` commands, end to end.
    pub is_resp: bool,
    /// That of the first message. Without it, resumable streams are skipped.
    pub position: Option<Position>,
    /// If the whole batch is of one channel: how many messages it has, and their encoding for that
    /// channel's resumable streams.
    pub resumable: Option<(usize, &'a Bytes)>,
    /// The outbox of a publisher that does not want its own messages.
    pub except: Option<u64>,
}

impl<'a> Origin<'a> {
    pub fn in_buffer(buffer: &'a Bytes) -> Self {
        Self {
            buffer: Some(buffer),
            ..Self::default()
        }
    }
}

impl Message<'_> {
    #[inline]
    pub fn has_channel_of(&self, other: &Self) -> bool {
        // Front-ends hand over one slice for a repeated channel.
        self.shard == other.shard
            && (std::ptr::eq(self.channel, other.channel) || self.channel == other.channel)
    }
}

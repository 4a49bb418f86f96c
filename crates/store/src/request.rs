//! What goes into the log.

use belfry_keyspace::{Call, DATABASES, FIRST_LEVEL, Limits, Watched};
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::batch::Batch;
use crate::scripts::Terms;

const COMMANDS_TAG: u32 = 1;

/// One proposal. It is stored, so its tags never change their meaning.
#[derive(Message)]
pub(crate) struct Request {
    /// RESP arrays. At level 1 they are key commands, and in a transaction also `SELECT`, `PUBLISH`
    /// and `SPUBLISH`. From level 2 they are any [`Step`](crate::steps::Step)s.
    #[prost(bytes = "bytes", tag = 1)]
    pub commands: Bytes,
    #[prost(uint32, tag = 2)]
    pub db: u32,
    /// The commands are one transaction. From level 2, `MULTI` and `EXEC` say that instead.
    #[prost(bool, tag = 3)]
    pub is_transaction: bool,
    #[prost(message, repeated, tag = 4)]
    pub watched: Vec<WatchedKey>,
    #[prost(uint64, tag = 5)]
    pub keyspace_bytes: u64,
    #[prost(uint32, tag = 6)]
    pub value_bytes: u32,
    #[prost(uint32, tag = 7)]
    pub name_bytes: u32,
    #[prost(fixed64, tag = 8)]
    pub seed: u64,
    /// From the proposer's settings.
    #[prost(uint32, optional, tag = 9)]
    pub configured_flags: Option<u32>,
    /// From `CONFIG SET`.
    #[prost(uint32, optional, tag = 10)]
    pub set_flags: Option<u32>,
    /// See [`crate::new_history`].
    #[prost(bool, tag = 11)]
    pub starts_history: bool,
    /// The feature level at which it was made, or 0 for the first.
    #[prost(uint32, tag = 12)]
    pub level: u32,
    /// See [`PublishSink`](crate::PublishSink). It changes nothing that is stored.
    #[prost(bytes = "bytes", tag = 13)]
    pub publish_token: Bytes,
    #[prost(bool, tag = 15)]
    pub disk_low: bool,
    /// Present if it has scripts.
    #[prost(message, optional, tag = 20)]
    pub script_terms: Option<Terms>,
    /// For a waiter's attempt to take something, its [queue](crate::turns). It changes nothing that
    /// is stored.
    #[prost(fixed64, tag = 24)]
    pub queue: u64,
}

#[derive(Message)]
pub(crate) struct WatchedKey {
    #[prost(uint32, tag = 1)]
    db: u32,
    #[prost(bytes = "bytes", tag = 2)]
    key: Bytes,
    #[prost(uint64, tag = 3)]
    revision: u64,
    #[prost(bool, tag = 4)]
    existed: bool,
}

impl Request {
    /// What says how to run the commands of `batch`.
    pub(crate) fn of(batch: &Batch<'_>) -> Self {
        Self {
            db: batch.db.into(),
            is_transaction: batch.is_bare_transaction(),
            level: if batch.level > FIRST_LEVEL {
                batch.level
            } else {
                0
            },
            ..Self::default()
        }
    }

    /// Encodes the request with borrowed commands, which spares them a copy.
    pub(crate) fn encode_with(&self, commands: &[u8], out: &mut Vec<u8>) {
        self.encode_raw(out);
        encode_key(COMMANDS_TAG, WireType::LengthDelimited, out);
        encode_varint(commands.len() as u64, out);
        out.extend_from_slice(commands);
    }

    pub(crate) fn call(&self, now: u64) -> Call {
        let limits = Limits {
            keyspace_bytes: self.keyspace_bytes,
            value_bytes: self.value_bytes,
            name_bytes: self.name_bytes,
            disk_low: self.disk_low,
        };
        let db = database(self.db);
        let level = self.level.max(FIRST_LEVEL);
        Call {
            db,
            now,
            limits,
            level,
        }
    }
}

fn database(number: u32) -> u8 {
    (number % DATABASES as u32) as u8
}

impl From<&Watched> for WatchedKey {
    fn from(watched: &Watched) -> Self {
        Self {
            db: watched.db.into(),
            key: Bytes::copy_from_slice(&watched.key),
            revision: watched.revision,
            existed: watched.existed,
        }
    }
}

impl From<&WatchedKey> for Watched {
    fn from(watched: &WatchedKey) -> Self {
        Self {
            db: database(watched.db),
            key: watched.key[..].into(),
            revision: watched.revision,
            existed: watched.existed,
        }
    }
}

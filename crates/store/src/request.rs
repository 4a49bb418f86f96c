//! What goes into the log, and what comes back to the node that put it there.

use std::sync::Arc;

use belfry_broker::Pressure;
use belfry_config::User;
use belfry_keyspace::{
    Answer, Call, Command, DATABASES, Keyspace, Limits, WARM_GROUP, Watched, parse_database,
};
use belfry_resp::split_command;
use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

/// A pipeline pauses once it has returned this much, so that its client has to read before more.
const ROUND_BYTES: usize = 4 << 20;
const COMMANDS_TAG: u32 = 1;

/// One proposal. It is stored, so its tags never change their meaning.
#[derive(Message)]
pub(crate) struct Request {
    /// RESP arrays: key commands, and in a transaction also `SELECT`, `PUBLISH` and `SPUBLISH`.
    #[prost(bytes = "bytes", tag = 1)]
    pub commands: Bytes,
    #[prost(uint32, tag = 2)]
    pub db: u32,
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
        };
        let db = database(self.db);
        Call { db, now, limits }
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

pub(crate) enum Step {
    Key(&'static Command),
    Publish {
        shard: bool,
    },
    /// It has no reply here.
    Select,
    /// From a newer belfry.
    Unknown,
}

/// Walks a job's commands. All nodes stop at the same one.
pub(crate) struct Steps<'a> {
    rest: &'a [u8],
    /// How much of `rest` has not been looked ahead at.
    unseen: usize,
    args: Vec<&'a [u8]>,
    is_transaction: bool,
    /// After a reply that differs from node to node, so would the point at which to pause.
    must_pause: bool,
}

impl<'a> Steps<'a> {
    pub(crate) fn new(commands: &'a [u8], is_transaction: bool) -> Self {
        Self {
            rest: commands,
            unseen: commands.len(),
            args: Vec::with_capacity(8),
            is_transaction,
            must_pause: false,
        }
    }

    /// Before every [`WARM_GROUP`] commands, has the keyspace fetch their likely keys.
    #[inline]
    pub(crate) fn look_ahead(&mut self, keyspace: &Keyspace, db: u8) {
        if self.rest.len() > self.unseen {
            return;
        }
        let (mut rest, mut keys) = (self.rest, [&[][..]; WARM_GROUP]);
        let mut count = 0;
        while count < WARM_GROUP
            && let Some(after) = split_command(rest, &mut self.args)
        {
            keys[count] = self.args.get(1).copied().unwrap_or_default();
            (rest, count) = (after, count + 1);
        }
        self.unseen = rest.len();
        if count > 1 {
            keyspace.warm(db, &keys[..count]);
        }
    }

    /// The next command and its words. A `SELECT` has already changed `call`.
    #[inline]
    pub(crate) fn next(&mut self, call: &mut Call, answer: &Answer) -> Option<(Step, &[&'a [u8]])> {
        if !self.is_transaction && (self.must_pause || answer.returned() > ROUND_BYTES) {
            return None;
        }
        self.rest = split_command(self.rest, &mut self.args)?;
        let name = self.args.first()?;
        let is = |known: &[u8]| name.eq_ignore_ascii_case(known);
        let step = match (Command::named(name), &self.args[..]) {
            (Some(command), _) => {
                self.must_pause = command.unpredictable;
                Step::Key(command)
            }
            (None, [_, db]) if is(b"select") => {
                call.db = parse_database(db).unwrap_or(call.db);
                Step::Select
            }
            (None, [_, _, _]) if is(b"publish") => Step::Publish { shard: false },
            (None, [_, _, _]) if is(b"spublish") => Step::Publish { shard: true },
            (None, _) => Step::Unknown,
        };
        Some((step, &self.args))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Ran,
    /// A watched key has changed, so the transaction did not run.
    Conflict,
    /// The keyspace is full, so a transaction that could grow it did not run.
    Full,
}

/// The outcome of a job.
pub struct Done {
    pub verdict: Verdict,
    pub answer: Answer,
    /// In a transaction, where each reply in `answer` ends.
    pub reply_ends: Vec<usize>,
    /// How many bytes of commands, at the end of the job, have not run.
    pub unrun: usize,
    /// The keyspace's, afterwards.
    pub revision: u64,
    /// The log entry and its time, if there was one.
    pub index: u64,
    pub time_ms: u64,
    /// From this node's subscribers.
    pub pressure: Pressure,
    pub(crate) user: Arc<User>,
}

impl Done {
    pub(crate) fn new(user: Arc<User>, answer: Answer) -> Box<Self> {
        Box::new(Self {
            verdict: Verdict::Ran,
            answer,
            reply_ends: Vec::new(),
            unrun: 0,
            revision: 0,
            index: 0,
            time_ms: 0,
            pressure: Pressure::default(),
            user,
        })
    }

    #[inline]
    pub(crate) fn finish_step(&mut self, steps: &Steps<'_>) {
        self.unrun = steps.rest.len();
        if steps.is_transaction {
            self.reply_ends.push(self.answer.bytes.len());
        }
    }
}

//! One client's commands that share a log entry or a read, and what comes of them.

use std::borrow::Cow;
use std::sync::Arc;

use belfry_broker::{KeyFilter, Outbox, Pressure};
use belfry_config::User;
use belfry_keyspace::flags::{Flags, UNPREDICTABLE, WRITES};
use belfry_keyspace::{Answer, Cursor, Error, NotifyFlags, Reply, View, Watched};
use belfry_resp::put_command;

use crate::scripts::ScriptResult;
use crate::steps::names;
use crate::tracking::TrackerId;

/// From this feature level a batch is any mix. Before, it is key commands or one transaction.
const MIXED_LEVEL: u32 = 2;
/// A batch grows no further than this, unless by its first command or transaction.
const BATCH_BYTES: usize = 1 << 20;
/// More publishes than this between two key commands are not worth their way through the disk.
const TRAILING_BYTES: usize = 256 << 10;
/// A first command of this size is not copied.
const LARGE_BYTES: usize = 64 << 10;
/// Such a reply takes no more room than the error that would replace it.
const SMALL_SCRIPT_REPLY_BYTES: usize = 128;

/// Commands in RESP's array form, which take effect in order. Each adder says what reply its
/// command leaves in the [`Outcome`]. What follows the last command that needs the store is never
/// run here.
#[derive(Default)]
pub struct Batch<'a> {
    commands: Cow<'a, [u8]>,
    /// The commands before this have run.
    start: usize,
    /// Where the last command that needs the store ends.
    end: usize,
    pub(crate) db: u8,
    pub(crate) level: u32,
    /// Those of all its key commands.
    flags: Flags,
    in_transaction: bool,
    pub(crate) has_transaction: bool,
    has_watch: bool,
    first_publish: Option<usize>,
    /// Whom its scripts run for.
    pub(crate) script_user: Option<Arc<User>>,
}

impl<'a> Batch<'a> {
    pub fn new(db: u8, level: u32) -> Self {
        Self {
            db,
            level,
            ..Self::default()
        }
    }

    pub fn level(&self) -> u32 {
        self.level
    }

    /// Whether there is nothing (left) for the store to do.
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Whether it has to go through the log.
    pub fn writes(&self) -> bool {
        self.flags & WRITES != 0
    }

    pub fn has_watch(&self) -> bool {
        self.has_watch
    }

    /// Whether the store may run a publish.
    pub fn publishes(&self) -> bool {
        self.first_publish.is_some_and(|at| at < self.end)
    }

    /// Whether the command at `offset` is one for the store to run.
    pub fn includes(&self, offset: usize) -> bool {
        offset < self.end
    }

    /// The commands from `offset` on.
    pub fn commands_at(&self, offset: usize) -> &[u8] {
        &self.commands[offset..]
    }

    /// The commands that the store has yet to run.
    pub fn remaining(&self) -> &[u8] {
        &self.commands[self.start..self.end]
    }

    /// Whether every command and option that this release knows may join.
    #[inline]
    pub fn is_current(&self) -> bool {
        self.level >= belfry_raft::MAX_LEVEL
    }

    pub fn is_mixed(&self) -> bool {
        self.level >= MIXED_LEVEL
    }

    /// Whether it is one transaction, with no `MULTI` or `EXEC` to say so.
    pub(crate) fn is_bare_transaction(&self) -> bool {
        self.has_transaction && !self.is_mixed()
    }

    /// Whether a key command with these flags may join.
    #[inline]
    pub fn takes_key(&self, flags: Flags, bytes: usize) -> bool {
        let is_plain = self.end == self.commands.len() && !self.has_transaction && !self.has_watch;
        self.is_empty() || (self.is_mixed() || is_plain) && self.has_room(flags, bytes)
    }

    /// Whether a `WATCH`, or a transaction with these flags among its commands, may join.
    pub fn takes_group(&self, flags: Flags, bytes: usize) -> bool {
        self.is_empty() || self.is_mixed() && self.has_room(flags, bytes)
    }

    pub fn takes_publish(&self, bytes: usize) -> bool {
        self.is_empty() || self.commands.len() - self.end + bytes <= TRAILING_BYTES
    }

    /// A listing stays out of the log, where it would hold up the writes of everyone else.
    #[inline]
    fn has_room(&self, flags: Flags, bytes: usize) -> bool {
        let both = WRITES | UNPREDICTABLE;
        (self.flags | flags) & both != both && self.commands.len() + bytes <= BATCH_BYTES
    }

    /// Its reply is the command's own.
    #[inline]
    pub fn add_key(&mut self, flags: Flags, command: &[u8]) {
        self.flags |= flags;
        self.add(command);
        self.end = self.commands.len();
    }

    /// The same, for a command that outlives the batch.
    #[inline]
    pub fn lend_key(&mut self, flags: Flags, command: &'a [u8]) {
        if self.commands.is_empty() && command.len() >= LARGE_BYTES {
            (self.commands, self.flags, self.end) = (command.into(), flags, command.len());
        } else {
            self.add_key(flags, command);
        }
    }

    /// Returns its offset. Its reply is the number of receivers on this node, or null if the batch
    /// did not go through the log, and so published nothing.
    pub fn add_publish(&mut self, command: &[u8]) -> usize {
        let offset = self.commands.len();
        self.first_publish.get_or_insert(offset);
        self.add(command);
        offset
    }

    /// Adds the parts of what [`Keys::prepare_script`](crate::Keys::prepare_script) asked for. Its
    /// reply is a place in [`Outcome::scripts`].
    pub fn add_script(&mut self, flags: Flags, parts: &[&[u8]], user: &Arc<User>) {
        self.script_user.get_or_insert_with(|| Arc::clone(user));
        if flags & WRITES != 0 {
            self.first_publish.get_or_insert(self.commands.len());
        }
        parts.iter().for_each(|part| self.add_key(flags, part));
    }

    /// It has no reply.
    pub fn add_select(&mut self, command: &[u8]) {
        self.add(command);
    }

    /// Its replies are the revision, and then for each key whether it exists.
    pub fn add_watch(&mut self, command: &[u8]) {
        self.has_watch = true;
        self.add_key(0, command);
    }

    /// It has no reply.
    pub fn add_unwatch(&mut self) {
        // A transaction's start has the same effect.
        if !self.in_transaction {
            put_command(self.commands.to_mut(), &[names::UNWATCH]);
        }
    }

    /// In a mixed batch, sets the notification flags if there are any. Its reply is their value.
    pub fn add_notify_flags(&mut self, flags: Option<NotifyFlags>) {
        let bits = flags.map(|flags| flags.0.to_string());
        let words = [names::NOTIFY_FLAGS]
            .into_iter()
            .chain(bits.as_ref().map(String::as_bytes));
        put_command(self.commands.to_mut(), &Vec::from_iter(words));
        self.flags |= WRITES;
    }

    /// Its reply is OK, or else the transaction's commands do not run and have none: null if a
    /// watched key has changed, or an error.
    pub fn begin_transaction(&mut self, is_watching: bool) {
        (self.in_transaction, self.has_transaction) = (true, true);
        // Only the log can settle whether the watched keys have expired.
        self.flags |= if is_watching { WRITES } else { 0 };
        if self.is_mixed() {
            put_command(self.commands.to_mut(), &[names::MULTI]);
        } else if self.commands.is_empty() {
            // So that even an empty transaction is something to run.
            let db = self.db.to_string();
            put_command(self.commands.to_mut(), &[names::SELECT, db.as_bytes()]);
        }
    }

    /// In a mixed batch, the rest of the open transaction runs only if its last command changed a
    /// key. It has no reply.
    pub fn add_if_changed(&mut self) {
        put_command(self.commands.to_mut(), &[names::IF_CHANGED]);
    }

    pub fn end_transaction(&mut self) {
        if self.is_mixed() {
            put_command(self.commands.to_mut(), &[names::EXEC]);
        }
        (self.in_transaction, self.end) = (false, self.commands.len());
    }

    /// Moves on to the commands that `outcome` did not reach.
    pub fn advance(&mut self, outcome: &Outcome) {
        (self.start, self.db) = (self.end - outcome.unrun, outcome.db);
    }

    /// Gives up on the remaining commands.
    pub fn abandon(&mut self) {
        self.start = self.end;
    }

    #[inline]
    fn add(&mut self, command: &[u8]) {
        self.commands.to_mut().extend_from_slice(command);
    }
}

/// Whom a batch runs for.
#[derive(Default, Clone, Copy)]
pub struct Client<'a> {
    /// Which keys a listing may show, if not all.
    pub visible: Option<&'a KeyFilter>,
    /// The batch's first transaction runs only if these keys are unchanged.
    pub watched: &'a [Watched],
    /// A subscriber's. What a command sends to it waits behind a place kept for the reply.
    pub outbox: Option<&'a Arc<Outbox>>,
    /// The tracker that gets no invalidations for the batch's writes.
    pub spared: Option<TrackerId>,
}

/// What came of a batch, or of its first commands: at least one.
#[derive(Default)]
pub struct Outcome {
    pub answer: Answer,
    pub scripts: Vec<ScriptResult>,
    /// The memory of their replies.
    pub(crate) script_bytes: usize,
    /// The start of each reply that has a place kept in the client's outbox.
    pub places: Vec<Cursor>,
    /// The keyspace's, afterwards.
    pub revision: u64,
    /// The time of the log entry, if there was one.
    pub time_ms: u64,
    /// How many messages were published, and their payloads' bytes.
    pub published: (u64, u64),
    /// From this node's subscribers.
    pub pressure: Pressure,
    /// How many bytes of commands, at the end, have not run.
    pub(crate) unrun: usize,
    /// The database that those start in.
    pub(crate) db: u8,
    pub(crate) visible: Option<KeyFilter>,
    pub(crate) outbox: Option<Arc<Outbox>>,
    pub(crate) spared: Option<TrackerId>,
}

impl Outcome {
    pub(crate) fn new(client: Client<'_>) -> Box<Self> {
        Box::new(Self {
            visible: client.visible.cloned(),
            outbox: client.outbox.cloned(),
            spared: client.spared,
            ..Self::default()
        })
    }

    /// Whether the first reply is null, as that of a blocking command which found nothing.
    pub(crate) fn is_null(&self) -> bool {
        self.is_null_at(Cursor::default())
    }

    pub fn is_null_at(&self, mut reply: Cursor) -> bool {
        let reply = self.answer.read(&mut reply);
        matches!(reply, Some(Reply::Null | Reply::NullArray))
    }

    /// For replies that will not be sent.
    pub(crate) fn release_places(&self) {
        if let Some(outbox) = &self.outbox {
            self.places.iter().for_each(|_| outbox.reply(Vec::new()));
        }
    }

    /// Answers a script. As with commands, one that has written is exempt from the answer's `room`.
    pub(crate) fn script(&mut self, mut result: ScriptResult, has_written: bool) {
        let size = result.reply.size();
        let most = match has_written {
            true => Answer::MAX,
            false => self.answer.room.min(Answer::MAX),
        };
        self.answer.count_returned(size);
        if self.answer.returned() > most && size > SMALL_SCRIPT_REPLY_BYTES {
            result.reply = ScriptResult::from(Error::ReplyTooLarge(most)).reply;
        } else {
            self.script_bytes += size;
        }
        self.answer.integer(self.scripts.len() as i64);
        self.scripts.push(result);
    }

    /// Answers a `WATCH`, and returns what it saw.
    pub(crate) fn watch(&mut self, view: &View, db: u8, keys: &[&[u8]]) -> Vec<Watched> {
        let watched: Vec<_> = keys.iter().map(|key| view.watch(db, key)).collect();
        self.answer.integer(view.revision() as i64);
        watched.iter().for_each(|key| self.answer.flag(key.existed));
        watched
    }
}

//! The whole replicated state, and running commands against it.

use std::array;

use crate::commands::{Args, Handler};
use crate::database::Database;
use crate::error::Result;
use crate::flags::GROWS;
use crate::table::keyed_hash;
use crate::watch::Creations;
use crate::writer::Writer;
use crate::{Answer, Command, DATABASES, Effects, Error, NEVER, NotifyFlags, Reader, Table, View};

/// The settings of the node that took a command. They travel with it, so that nodes whose settings
/// differ still agree on the outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub keyspace_bytes: u64,
    pub value_bytes: u32,
    pub name_bytes: u32,
    /// Some node is short of disk space, so streams must not grow.
    pub disk_low: bool,
}

/// The circumstances of a command.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// Below [`DATABASES`].
    pub db: u8,
    /// Unix time in milliseconds.
    pub now: u64,
    pub limits: Limits,
    /// The cluster's feature level when the command was taken. A change to what a command stores
    /// must depend on it, so that old log entries apply as they did.
    pub level: u32,
}

/// A line of `INFO keyspace`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DatabaseStats {
    pub keys: usize,
    pub expiring_keys: usize,
    pub average_ttl_ms: u64,
    pub hashes_with_expiring_fields: usize,
}

/// The small parts of the state.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Header {
    /// 0 until the first write brings one.
    pub seed: u64,
    pub revision: u64,
    pub flags: NotifyFlags,
    /// The flags that a node's settings last asked for.
    pub configured_flags: NotifyFlags,
}

impl Header {
    /// A generator that is the same on all nodes at this time and revision.
    pub fn random(&self, now: u64, salt: usize) -> fastrand::Rng {
        let moment = [now, self.revision, salt as u64].map(u64::to_le_bytes);
        fastrand::Rng::with_seed(keyed_hash(self.seed, moment.as_flattened()))
    }
}

#[derive(Debug)]
pub struct Keyspace {
    pub(crate) header: Header,
    pub(crate) databases: [Database; DATABASES],
    pub(crate) creations: Creations,
    /// The revision at which each database was last swapped.
    pub(crate) swapped: [u64; DATABASES],
}

impl Default for Keyspace {
    fn default() -> Self {
        Self::with(Header::default())
    }
}

impl Keyspace {
    pub(crate) fn with(header: Header) -> Self {
        Self {
            header,
            databases: array::from_fn(|_| Database::new(header.seed)),
            creations: Creations::default(),
            swapped: [0; DATABASES],
        }
    }

    /// Takes `seed` as the secret that keys are hashed with, unless one has been taken before.
    pub fn offer_seed(&mut self, seed: u64) {
        if self.header.seed == 0 && self.header.revision == 0 {
            *self = Self::with(Header {
                seed,
                ..self.header
            });
        }
    }

    pub(crate) fn seed(&self) -> u64 {
        self.header.seed
    }

    /// How many changes there have been.
    pub fn revision(&self) -> u64 {
        self.header.revision
    }

    pub fn skip_to_revision(&mut self, revision: u64) {
        self.header.revision = revision.max(self.header.revision + 1);
    }

    pub fn notify_flags(&self) -> NotifyFlags {
        self.header.flags
    }

    pub fn set_notify_flags(&mut self, flags: NotifyFlags) {
        self.header.flags = flags;
    }

    /// Takes the flags from a starting node's settings, if they are news: a restart must not undo
    /// a later `CONFIG SET`.
    pub fn configure_notify_flags(&mut self, flags: NotifyFlags) {
        if std::mem::replace(&mut self.header.configured_flags, flags) != flags {
            self.header.flags = flags;
        }
    }

    /// The bytes that count towards [`Limits::keyspace_bytes`].
    pub fn size(&self) -> u64 {
        self.databases
            .iter()
            .map(|db| db.totals().size as u64)
            .sum()
    }

    pub fn is_full(&self, limits: Limits) -> bool {
        self.size() >= limits.keyspace_bytes
    }

    pub fn entries(&self, db: u8) -> &Table {
        self.databases[usize::from(db)].entries()
    }

    pub fn stats(&self, now: u64) -> [DatabaseStats; DATABASES] {
        self.databases.each_ref().map(|db| {
            let totals = db.totals();
            let average = totals
                .deadline_sum
                .checked_div(totals.expiring_keys as u128);
            DatabaseStats {
                keys: db.entries().len(),
                expiring_keys: totals.expiring_keys,
                average_ttl_ms: (average.unwrap_or(0) as u64).saturating_sub(now),
                hashes_with_expiring_fields: totals.hashes_with_expiring_fields,
            }
        })
    }

    /// The first deadline of any key or field, or [`NEVER`].
    pub fn first_deadline(&self) -> u64 {
        let deadlines = self.databases.iter().map(Database::first_deadline);
        deadlines.min().unwrap_or(NEVER)
    }

    /// Removes keys and fields that have expired by `now`, earliest first, and at most `budget`.
    pub fn expire(&mut self, now: u64, mut budget: usize, effects: &mut Effects) {
        while budget > 0
            && let Some((deadline, db, key)) = (self.databases.iter().zip(0..))
                .filter_map(|(database, db)| {
                    let (deadline, key) = database.first_to_expire()?;
                    (*deadline < now).then_some((*deadline, db, key))
                })
                .min()
        {
            let key = key.clone();
            let mut writer = Writer::new(self, Call::unlimited(db, deadline + 1), "", effects);
            budget -= writer.expire(&key, budget).clamp(1, budget);
        }
    }

    /// Removes what has expired of one key, ahead of its turn.
    pub(crate) fn expire_key(&mut self, call: Call, key: &[u8], effects: &mut Effects) {
        let db = &self.databases[usize::from(call.db)];
        if db.first_deadline() < call.now
            && (db.entries().get(key)).is_some_and(|entry| entry.first_deadline() < call.now)
        {
            Writer::new(self, call, "", effects).expire(key, usize::MAX);
        }
    }

    /// The keys as they are now, to be read while writes go on. It costs a few nanoseconds.
    pub fn view(&self) -> View {
        View {
            header: self.header,
            databases: self.databases.each_ref().map(|db| db.entries().clone()),
            run_long: None,
        }
    }

    /// A brief look at the keys, for which a view would cost too much.
    pub fn reader(&self, call: Call) -> Reader<'_> {
        Reader::new(self.entries(call.db), self.header, call, &|_| true)
    }

    /// Brings these keys into the processor's cache side by side. A command on a large keyspace
    /// otherwise spends most of its time on four cache misses in a row.
    pub fn warm(&self, db: u8, keys: &[&[u8]]) {
        self.entries(db).warm(keys);
    }

    /// Runs any command. `visible` affects only the reply.
    pub fn apply(
        &mut self,
        call: Call,
        command: &Command,
        args: Args,
        visible: &dyn Fn(&[u8]) -> bool,
        answer: &mut Answer,
        effects: &mut Effects,
    ) {
        answer.is_writing = command.writes();
        answer.of(|answer| {
            command.check(args, call.limits)?;
            for key in command.keys(args) {
                self.expire_key(call, key, effects);
            }
            match command.handler.0 {
                Handler::Read(_) if answer.is_full() => Err(Error::ReplyTooLarge(Answer::MAX)),
                Handler::Read(_) if answer.unheard && command.lists_keys() => Ok(()),
                Handler::Read(handler) => {
                    let mut reader = Reader::new(self.entries(call.db), self.header, call, visible);
                    let outcome = handler(&mut reader, answer, args);
                    let misses = reader.misses.unwrap_or_default();
                    let mut writer = Writer::new(self, call, command.name, effects);
                    misses.iter().for_each(|key| writer.missed(key));
                    outcome
                }
                Handler::Write(_) if command.has(GROWS) && self.is_full(call.limits) => {
                    Err(Error::OutOfMemory)
                }
                Handler::Write(handler) => handler(
                    &mut Writer::new(self, call, command.name, effects),
                    answer,
                    args,
                ),
            }
        });
    }
}

impl Limits {
    pub fn check_names<'a>(self, mut names: impl Iterator<Item = &'a [u8]>) -> Result {
        match names.any(|name| name.len() > self.name_bytes as usize) {
            true => Err(Error::NameTooLong(self.name_bytes)),
            false => Ok(()),
        }
    }
}

impl Call {
    fn unlimited(db: u8, now: u64) -> Self {
        let limits = Limits {
            keyspace_bytes: u64::MAX,
            value_bytes: u32::MAX,
            name_bytes: u32::MAX,
            disk_low: false,
        };
        let level = crate::FIRST_LEVEL;
        Self {
            db,
            now,
            limits,
            level,
        }
    }
}

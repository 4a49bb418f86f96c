//! The commands that a script may call, wherever it runs.

use belfry_broker::Message;
use belfry_config::User;
use belfry_keyspace::{
    Answer, Args, Call, Command, Effects, Error, Keyspace, Reply, parse_database,
};
use belfry_script::{Cost, Host, Stop};

use super::Note;
use super::invocation::Invocation;
use crate::apply::TRANSACTION_ALLOWANCE;

const MOST_NOTES: usize = 16;
const NOTE_BYTES: usize = 1024;
/// What a write or a publish keeps until the script ends, besides its words.
const HELD_OVERHEAD: usize = 64;
/// A command's random choices depend on where its answer starts to count.
const SALTS: usize = 1024;

/// Commands that belfry has, but only for a connection.
const NOT_ALLOWED: &str = "auth client cluster command config discard eval eval_ro evalsha evalsha_ro \
    exec hello info module multi psubscribe pubsub punsubscribe quit readonly readwrite reset role \
    script slowlog ssubscribe subscribe sunsubscribe unsubscribe unwatch wait waitaof watch";

/// One key command of a script.
#[derive(Clone, Copy)]
pub(super) struct KeyCall<'a> {
    pub call: Call,
    pub command: &'static Command,
    pub args: Args<'a>,
    pub visible: &'a dyn Fn(&[u8]) -> bool,
}

/// The keys and channels, as one way of running scripts has them.
pub(super) trait Data {
    /// Its cost's `held_bytes` are what it has added to the keyspace, or copied.
    fn run(&mut self, key_call: KeyCall<'_>, answer: &mut Answer) -> Result<Cost, Stop>;

    /// Keeps a message until the script commits. Returns its number of receivers.
    fn publish(&mut self, message: Message<'_>) -> u64;
}

pub(super) struct ScriptHost<'a, D> {
    pub data: D,
    pub notes: Vec<Note>,
    pub has_written: bool,
    call: Call,
    user: &'a User,
    is_read_only: bool,
    /// The keyspace's limit once the script has begun to write, and so should not fail halfway.
    raised_limit: u64,
    calls: usize,
}

enum Called {
    Key(&'static Command),
    Publish { shard: bool },
    Select,
    Time,
    Ping,
    Echo,
}

enum Unusable {
    Unknown,
    Arity,
    NotAllowed,
}

impl Called {
    #[inline]
    fn of(args: Args<'_>) -> Result<Self, Unusable> {
        let fitting = |called, fits: bool| fits.then_some(called).ok_or(Unusable::Arity);
        if let Some(command) = Command::of(args) {
            return fitting(Self::Key(command), command.check_arity(args.len()).is_ok());
        }
        let is = |name: &str| args[0].eq_ignore_ascii_case(name.as_bytes());
        match args.len() {
            words if is("publish") => fitting(Self::Publish { shard: false }, words == 3),
            words if is("spublish") => fitting(Self::Publish { shard: true }, words == 3),
            words if is("select") => fitting(Self::Select, words == 2),
            words if is("time") => fitting(Self::Time, words == 1),
            words if is("echo") => fitting(Self::Echo, words == 2),
            _ if is("ping") => Ok(Self::Ping),
            1 if is("xgroup") || is("xinfo") => Err(Unusable::Arity),
            _ if NOT_ALLOWED.split(' ').any(is) => Err(Unusable::NotAllowed),
            _ => Err(Unusable::Unknown),
        }
    }

    fn writes(&self) -> bool {
        match self {
            Self::Key(command) => command.writes(),
            other => matches!(other, Self::Publish { .. }),
        }
    }

    /// The right that `user` lacks, and on which name.
    fn denial<'w>(&self, user: &User, args: &[&'w [u8]]) -> Option<(&'static str, &'w [u8])> {
        match self {
            Self::Key(command) => user.denied_key(command, args),
            Self::Publish { .. } if !user.may_publish(args[1]) => Some(("publish", args[1])),
            _ => None,
        }
    }
}

impl<'a, D: Data> ScriptHost<'a, D> {
    pub(super) fn new(data: D, mut call: Call, user: &'a User, invocation: &Invocation) -> Self {
        let raised_limit = (call.limits.keyspace_bytes).saturating_add(TRANSACTION_ALLOWANCE);
        if invocation.known.script.allows_oom() {
            call.limits.keyspace_bytes = raised_limit;
        }
        Self {
            data,
            notes: Vec::new(),
            has_written: false,
            call,
            user,
            is_read_only: invocation.is_read_only,
            raised_limit,
            calls: 0,
        }
    }

    fn note(&mut self, note: impl FnOnce(Vec<u8>) -> Note, text: &[u8]) {
        if self.notes.len() < MOST_NOTES {
            self.notes
                .push(note(text[..text.len().min(NOTE_BYTES)].into()));
        }
    }

    fn admit(&mut self, args: Args<'_>) -> Result<Called, Error> {
        let called = Called::of(args).map_err(|unusable| {
            Error::Refused(match unusable {
                Unusable::Unknown => "Unknown Redis command called from script",
                Unusable::Arity => "Wrong number of args calling Redis command from script",
                Unusable::NotAllowed => "This Redis command is not allowed from script",
            })
        })?;
        if let Some((right, name)) = called.denial(self.user, args) {
            self.note(|name| Note::Denied(right, name), name);
            return Err(Error::Refused(match called {
                Called::Key(_) => "ACL failure in script: No permissions to access a key",
                _ => "ACL failure in script: No permissions to access a channel",
            }));
        }
        if self.is_read_only && called.writes() {
            return Err(Error::Refused(
                "Write commands are not allowed from read-only scripts.",
            ));
        }
        // For a connection's commands, the parser sees to this.
        let limits = self.call.limits;
        let longest = limits.value_bytes.max(limits.name_bytes) as usize;
        if args.iter().any(|word| word.len() > longest) {
            return Err(Error::ValueTooLong(limits.value_bytes));
        }
        if let Called::Publish { .. } = called {
            limits.check_names([args[1]].into_iter())?;
            if args[2].len() > limits.value_bytes as usize {
                return Err(Error::ValueTooLong(limits.value_bytes));
            }
        }
        Ok(called)
    }

    fn run_key(
        &mut self,
        command: &'static Command,
        args: Args<'_>,
        answer: &mut Answer,
    ) -> Result<Cost, Stop> {
        let user = self.user;
        let key_call = KeyCall {
            call: self.call,
            command,
            args,
            visible: &|key| user.may_read(key),
        };
        let cost = self.data.run(key_call, answer)?;
        let is_refused = || answer.replies().next() == Some(Reply::Error(&Error::OutOfMemory));
        if command.writes() && !self.has_written && !is_refused() {
            (self.has_written, self.call.limits.keyspace_bytes) = (true, self.raised_limit);
        }
        Ok(cost)
    }
}

impl<D: Data> Host for ScriptHost<'_, D> {
    fn call(&mut self, args: Args<'_>, answer: &mut Answer) -> Result<Cost, Stop> {
        self.calls += 1;
        answer.restart(self.calls % SALTS);
        let mut cost = Cost::default();
        let called = match self.admit(args) {
            Ok(called) => called,
            Err(error) => {
                answer.error(error);
                return Ok(cost);
            }
        };
        match (&called, args) {
            (Called::Key(command), _) => cost = self.run_key(command, args, answer)?,
            (&Called::Publish { shard }, _) => {
                let (channel, payload) = (args[1], args[2]);
                let message = Message {
                    shard,
                    channel,
                    payload,
                };
                answer.integer(self.data.publish(message) as i64);
            }
            (Called::Select, _) => match parse_database(args[1]) {
                Ok(db) => {
                    self.call.db = db;
                    answer.ok();
                }
                Err(error) => answer.error(error),
            },
            (Called::Time, _) => {
                answer.array(2);
                answer.bulk((self.call.now / 1000).to_string());
                answer.bulk((self.call.now % 1000 * 1000).to_string());
            }
            (Called::Ping, [_]) => answer.simple("PONG"),
            (Called::Ping | Called::Echo, [_, text]) => answer.bulk(text),
            (Called::Ping | Called::Echo, _) => answer.error(Error::Arity("ping")),
        }
        if called.writes() {
            let words = args.iter().map(|word| word.len()).sum();
            cost.held_bytes = HELD_OVERHEAD + cost.held_bytes.max(words);
        }
        Ok(cost)
    }

    fn permits(&self, args: Args<'_>) -> Result<bool, &'static str> {
        match Called::of(args) {
            Ok(called) => Ok(called.denial(self.user, args).is_none()),
            Err(Unusable::NotAllowed) => Ok(false),
            Err(Unusable::Unknown) => Err("Invalid command passed to redis.acl_check_cmd()"),
            Err(Unusable::Arity) => Err("Wrong number of args for redis.acl_check_cmd()"),
        }
    }

    fn log(&mut self, level: u8, message: &[u8]) {
        self.note(|message| Note::Log(level, message), message);
    }
}

impl KeyCall<'_> {
    /// Runs it on a keyspace that may change.
    pub(super) fn apply(
        self,
        keyspace: &mut Keyspace,
        answer: &mut Answer,
        effects: &mut Effects,
    ) -> Cost {
        let Self {
            call,
            command,
            args,
            visible,
        } = self;
        let scanned_bytes = command.scanned_bytes(keyspace.entries(call.db), args);
        let size = command.writes().then(|| keyspace.size());
        keyspace.apply(call, command, args, visible, answer, effects);
        let held_bytes = size.map_or(0, |before| keyspace.size().saturating_sub(before) as usize);
        Cost {
            scanned_bytes,
            held_bytes: held_bytes + command.copied_bytes(keyspace.entries(call.db), args),
        }
    }
}

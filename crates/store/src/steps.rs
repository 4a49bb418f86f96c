//! Walking the commands of a request. All nodes take the same steps, and stop at the same one.

use belfry_broker::Message;
use belfry_keyspace::{Answer, Command, NotifyFlags, WARM_GROUP, flags, parse_database};
use belfry_resp::{parse_integer, split_command};

use crate::scripts::ScriptCommand;

/// A run pauses once it has returned this much, so that its client has to read before more.
const ROUND_BYTES: usize = 4 << 20;

/// How many groups of commands are not looked ahead at after one that has a single key.
const SKIPPED_GROUPS: usize = 7;

/// The log's own commands, beside key commands and publishes. All but `SELECT` are of level 2.
pub(crate) mod names {
    pub const SELECT: &[u8] = b"select";
    pub const MULTI: &[u8] = b"multi";
    pub const EXEC: &[u8] = b"exec";
    pub const WATCH: &[u8] = b"watch";
    pub const UNWATCH: &[u8] = b"unwatch";
    pub const IF_CHANGED: &[u8] = b"if-changed";
    pub const NOTIFY_FLAGS: &[u8] = b"notify-flags";
    pub const REMEMBER_SCRIPT: &[u8] = b"remember-script";
    pub const RECEIVERS: &[u8] = b"receivers";
}

pub(crate) enum Step<'a> {
    Key(&'static Command),
    Publish(Message<'a>),
    Script(ScriptCommand),
    Select(Option<u8>),
    Multi,
    Exec,
    Watch,
    Unwatch,
    /// Ends its transaction unless the command before it changed a key.
    IfChanged,
    /// Reads the flags, after setting them if there are any.
    NotifyFlags(Option<NotifyFlags>),
    /// From a newer belfry.
    Unknown,
}

#[derive(Clone)]
pub(crate) struct Steps<'a> {
    rest: &'a [u8],
    /// How much of `rest` has not been looked ahead at.
    unseen: usize,
    /// The words of the last step.
    pub args: Vec<&'a [u8]>,
    /// The commands are one transaction, whose `MULTI` is yet to be given.
    implies_multi: bool,
    pub in_transaction: bool,
    /// After a reply that differs from node to node, so would the point at which to pause. And
    /// after a blocking pop that found nothing, the client has to wait.
    pub must_pause: bool,
}

impl<'a> Steps<'a> {
    pub(crate) fn new(commands: &'a [u8], is_transaction: bool) -> Self {
        Self {
            rest: commands,
            unseen: commands.len(),
            args: Vec::with_capacity(8),
            implies_multi: is_transaction,
            in_transaction: false,
            must_pause: false,
        }
    }

    /// How many bytes of commands have not been reached.
    pub(crate) fn left(&self) -> usize {
        self.rest.len()
    }

    /// Before every [`WARM_GROUP`] commands, gives `warm` their likely keys.
    #[inline]
    pub(crate) fn look_ahead(&mut self, warm: impl FnOnce(&[&[u8]])) {
        if self.rest.len() > self.unseen {
            return;
        }
        let (mut rest, mut keys) = (self.rest, [&[][..]; WARM_GROUP]);
        let mut count = 0;
        while count < WARM_GROUP
            && let Some(after) = split_command(rest, &mut self.args)
        {
            if let Some(key) = self.args.get(1) {
                keys[count] = key;
                count += 1;
            }
            rest = after;
        }
        let group_bytes = self.rest.len() - rest.len();
        self.unseen = rest.len();
        if keys[..count].iter().any(|key| *key != keys[0]) {
            warm(&keys[..count]);
        } else {
            // A run of pushes to one queue is likely to go on, and gains nothing by a second parse.
            self.unseen = rest.len().saturating_sub(SKIPPED_GROUPS * group_bytes);
        }
    }

    /// The next step, unless the run must pause for what `answer` holds.
    #[inline]
    pub(crate) fn next(&mut self, answer: &Answer) -> Option<Step<'a>> {
        if !self.in_transaction && (self.must_pause || answer.returned() > ROUND_BYTES) {
            return None;
        }
        self.take()
    }

    /// The remaining steps of the open transaction.
    pub(crate) fn of_transaction(&mut self) -> impl Iterator<Item = Step<'a>> {
        std::iter::from_fn(|| self.in_transaction.then(|| self.take())?)
    }

    #[inline]
    fn take(&mut self) -> Option<Step<'a>> {
        let step = match std::mem::take(&mut self.implies_multi) {
            true => Step::Multi,
            false => self.parse()?,
        };
        match step {
            Step::Key(command) => self.must_pause |= command.has(flags::UNPREDICTABLE),
            Step::Multi => self.in_transaction = true,
            Step::Exec => self.in_transaction = false,
            _ => {}
        }
        Some(step)
    }

    #[inline]
    fn parse(&mut self) -> Option<Step<'a>> {
        self.rest = split_command(self.rest, &mut self.args)?;
        let (&name, rest) = self.args.split_first()?;
        let is = |known: &[u8]| name.eq_ignore_ascii_case(known);
        Some(match *rest {
            [] if is(names::MULTI) => Step::Multi,
            [] if is(names::EXEC) => Step::Exec,
            [channel, payload] if is(b"publish") || is(b"spublish") => Step::Publish(Message {
                shard: is(b"spublish"),
                channel,
                payload,
            }),
            _ if let Some(command) = Command::of(&self.args) => Step::Key(command),
            _ if let Some(command) = ScriptCommand::of(&self.args) => Step::Script(command),
            [db] if is(names::SELECT) => Step::Select(parse_database(db).ok()),
            [_, ..] if is(names::WATCH) => Step::Watch,
            [] if is(names::UNWATCH) => Step::Unwatch,
            [] if is(names::IF_CHANGED) => Step::IfChanged,
            [] if is(names::NOTIFY_FLAGS) => Step::NotifyFlags(None),
            [bits] if is(names::NOTIFY_FLAGS) => {
                Step::NotifyFlags(parse_integer(bits).map(|bits| NotifyFlags(bits as u32)))
            }
            _ => Step::Unknown,
        })
    }
}

//! The one command table. It drives dispatch, arity errors, subscriber mode, permissions and
//! `COMMAND`.

use std::sync::LazyLock;

use foldhash::HashMap;
use futures_util::future::BoxFuture;

use super::commands::{client, connection, describe, info, introspect, keys, pubsub, settings};
use super::error::{Failure, Outcome, QUOTED_BYTES};
use super::session::Session;
use super::transaction;

/// A command's words, its name first.
pub(super) type Arguments<'a> = &'a [&'a [u8]];

#[derive(Clone, Copy)]
pub(super) enum Handler {
    Now(fn(&mut Session, Arguments<'_>) -> Outcome),
    /// May wait. The connection's later commands wait with it.
    Later(for<'a> fn(&'a mut Session, Arguments<'a>) -> BoxFuture<'a, Outcome>),
    /// Consecutive publishes are run as one batch.
    Publish {
        shard: bool,
    },
    /// Consecutive key commands are, too.
    Key(&'static belfry_keyspace::Command),
    /// The second word picks one of the rows named `this|word`.
    Group,
}

pub(super) type Flags = u16;

/// Allowed before authentication.
pub(super) const NO_AUTH: Flags = 1 << 0;
pub(super) const ADMIN: Flags = 1 << 1;
/// Allowed in RESP2's subscriber mode.
pub(super) const WHILE_SUBSCRIBED: Flags = 1 << 2;
/// Runs at once inside `MULTI`.
pub(super) const NEVER_QUEUED: Flags = 1 << 3;
/// Answers with pushes, which `CLIENT REPLY` does not silence.
pub(super) const CONFIRMS: Flags = 1 << 4;
/// May add subscriptions, whose first message must follow the reply.
pub(super) const SUBSCRIBES: Flags = 1 << 5;
/// May send messages to this very connection, which must follow the reply.
pub(super) const EMITS: Flags = 1 << 6;
pub(super) const PUBSUB: Flags = 1 << 7;
pub(super) const READS: Flags = 1 << 8;
pub(super) const WRITES: Flags = 1 << 9;
/// Refused when the keyspace is full.
pub(super) const GROWS: Flags = 1 << 10;

#[derive(Clone, Copy)]
pub(super) struct Command {
    pub name: &'static str,
    /// The number of words, or minus the least number.
    pub arity: i32,
    pub flags: Flags,
    pub handler: Handler,
}

impl Command {
    #[inline]
    pub(super) fn has(&self, flags: Flags) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub(super) fn takes(&self, words: usize) -> bool {
        let arity = self.arity.unsigned_abs() as usize;
        words == arity || (self.arity < 0 && words > arity)
    }

    pub(super) fn subcommands(&self) -> impl Iterator<Item = &'static Self> {
        let group = self.name;
        ROWS.iter().filter(move |row| {
            row.name
                .split_once('|')
                .is_some_and(|(parent, _)| parent == group)
        })
    }
}

const fn row(name: &'static str, arity: i32, flags: Flags, handler: Handler) -> Command {
    Command {
        name,
        arity,
        flags,
        handler,
    }
}

fn key_row(command: &'static belfry_keyspace::Command) -> Command {
    let access = match (command.writes(), command.grows()) {
        (false, _) => READS,
        (true, false) => WRITES | EMITS,
        (true, true) => WRITES | EMITS | GROWS,
    };
    row(command.name, command.arity, access, Handler::Key(command))
}

macro_rules! later {
    ($handler:path) => {
        Handler::Later(|session, arguments| Box::pin($handler(session, arguments)))
    };
}

const UNSUBSCRIBE: Flags = PUBSUB | WHILE_SUBSCRIBED | CONFIRMS;
const SUBSCRIBE: Flags = UNSUBSCRIBE | SUBSCRIBES;
const ALWAYS: Flags = NO_AUTH | WHILE_SUBSCRIBED | NEVER_QUEUED;

#[rustfmt::skip]
const ROWS: &[Command] = {
    use Handler::{Group, Now, Publish};
    &[
        row("publish", 3, PUBSUB | EMITS, Publish { shard: false }),
        row("spublish", 3, PUBSUB | EMITS, Publish { shard: true }),
        row("subscribe", -2, SUBSCRIBE, Now(pubsub::subscribe)),
        row("psubscribe", -2, SUBSCRIBE, Now(pubsub::psubscribe)),
        row("ssubscribe", -2, SUBSCRIBE, Now(pubsub::ssubscribe)),
        row("unsubscribe", -1, UNSUBSCRIBE, Now(pubsub::unsubscribe)),
        row("punsubscribe", -1, UNSUBSCRIBE, Now(pubsub::punsubscribe)),
        row("sunsubscribe", -1, UNSUBSCRIBE, Now(pubsub::sunsubscribe)),
        row("pubsub", -2, 0, Group),
        row("pubsub|channels", -2, PUBSUB, later!(introspect::channels)),
        row("pubsub|shardchannels", -2, PUBSUB, later!(introspect::shard_channels)),
        row("pubsub|numsub", -2, PUBSUB, later!(introspect::numsub)),
        row("pubsub|shardnumsub", -2, PUBSUB, later!(introspect::shard_numsub)),
        row("pubsub|numpat", 2, PUBSUB, later!(introspect::numpat)),
        row("pubsub|help", 2, 0, Now(describe::help)),

        row("multi", 1, NEVER_QUEUED, Now(transaction::multi)),
        row("exec", 1, NEVER_QUEUED | SUBSCRIBES, later!(transaction::exec)),
        row("discard", 1, NEVER_QUEUED, Now(transaction::discard)),
        row("watch", -2, NEVER_QUEUED, later!(transaction::watch)),
        row("unwatch", 1, 0, Now(transaction::unwatch)),
        row("readonly", 1, 0, Now(keys::readonly)),
        row("readwrite", 1, 0, Now(keys::readwrite)),

        row("hello", -1, NO_AUTH, Now(connection::hello)),
        row("auth", -2, NO_AUTH, Now(connection::auth)),
        row("select", 2, 0, Now(connection::select)),
        row("ping", -1, WHILE_SUBSCRIBED, Now(connection::ping)),
        row("echo", 2, 0, Now(connection::echo)),
        row("quit", -1, ALWAYS, Now(connection::quit)),
        row("reset", 1, ALWAYS, Now(connection::reset)),

        row("client", -2, 0, Group),
        row("client|id", 2, 0, Now(client::id)),
        row("client|getname", 2, 0, Now(client::get_name)),
        row("client|setname", 3, 0, Now(client::set_name)),
        row("client|setinfo", 4, 0, Now(client::set_info)),
        row("client|info", 2, 0, Now(client::info)),
        row("client|reply", 3, 0, Now(client::reply)),
        row("client|list", -2, ADMIN, Now(client::list)),
        row("client|kill", -3, ADMIN, Now(client::kill)),
        row("client|help", 2, 0, Now(describe::help)),

        row("command", -1, 0, Now(describe::all)),
        row("command|count", 2, 0, Now(describe::count)),
        row("command|info", -2, 0, Now(describe::info)),
        row("command|list", 2, 0, Now(describe::list)),
        row("command|help", 2, 0, Now(describe::help)),
        row("config", -2, 0, Group),
        row("config|get", -3, 0, later!(settings::get)),
        row("config|set", -4, ADMIN, later!(settings::set)),
        row("config|help", 2, 0, Now(describe::help)),
        row("info", -1, 0, Now(info::info)),
        row("time", 1, 0, Now(info::time)),
        row("cluster", -2, 0, Now(info::cluster)),
        row("module", -2, 0, Group),
        row("module|list", 2, 0, Now(info::modules)),
        row("module|help", 2, 0, Now(describe::help)),
    ]
};

const LONGEST_NAME: usize = 32;

struct Entry {
    command: Command,
    has_subcommands: bool,
}

static BY_NAME: LazyLock<HashMap<&'static [u8], Entry>> = LazyLock::new(|| {
    let entry = |command: Command| Entry {
        command,
        has_subcommands: command.subcommands().next().is_some(),
    };
    ROWS.iter()
        .copied()
        .chain(belfry_keyspace::COMMANDS.iter().map(key_row))
        .map(|command| (command.name.as_bytes(), entry(command)))
        .collect()
});

/// Every command, without the subcommands.
pub(super) fn commands() -> Vec<&'static Command> {
    let mut commands: Vec<_> = BY_NAME.values().map(|entry| &entry.command).collect();
    commands.retain(|command| !command.name.contains('|'));
    commands.sort_unstable_by_key(|command| command.name);
    commands
}

/// A command or a `group|subcommand`, in any case.
pub(super) fn named(name: &[u8]) -> Option<&'static Command> {
    entry(&[name]).map(|entry| &entry.command)
}

#[inline]
fn entry(parts: &[&[u8]]) -> Option<&'static Entry> {
    let mut name = [0; LONGEST_NAME];
    let mut length = 0;
    for part in parts {
        name.get_mut(length..length + part.len())?
            .copy_from_slice(part);
        length += part.len();
    }
    name.make_ascii_lowercase();
    BY_NAME.get(&name[..length])
}

/// The row that runs `arguments`, which must not be empty, with its arity checked.
pub(super) fn find(arguments: Arguments<'_>) -> Outcome<&'static Command> {
    let name = arguments[0];
    let mut found = entry(&[name])
        .filter(|_| !name.contains(&b'|'))
        .ok_or_else(|| unknown(arguments))?;
    if found.has_subcommands
        && let Some(subcommand) = arguments.get(1)
    {
        found = entry(&[name, b"|", subcommand]).ok_or_else(|| {
            let hint = format!(". Try {} HELP.", found.command.name.to_uppercase());
            Failure::quoting("ERR unknown subcommand ", subcommand, &hint)
        })?;
    }
    if !found.command.takes(arguments.len()) {
        return Err(Failure::arity(found.command.name));
    }
    Ok(&found.command)
}

fn unknown(arguments: Arguments<'_>) -> Failure {
    let start = |word: &[u8], room: usize| word[..word.len().min(room)].to_vec();
    let mut listed = Vec::new();
    for word in &arguments[1..] {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(listed.len()) else {
            break;
        };
        listed.extend([b"'", &start(word, room)[..], b"' "].concat());
    }
    let lead: &[u8] = if listed.is_empty() {
        b"'"
    } else {
        b"', with args beginning with: "
    };
    Failure::new(
        [
            b"ERR unknown command '",
            &start(arguments[0], QUOTED_BYTES)[..],
            lead,
            &listed,
        ]
        .concat(),
    )
}

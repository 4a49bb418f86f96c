//! The one command table: the keyspace's rows, and those of the commands that the node itself runs.

use std::ops::Deref;
use std::sync::LazyLock;

use belfry_keyspace::flags::{
    ADMIN, CONFIRMS, Flags, INDEPENDENT, NEVER_QUEUED, NO_AUTH, PUBSUB, READS, WHILE_SUBSCRIBED,
    WRITES,
};
use belfry_keyspace::{Args, Descriptor, KeyExtent, KeySpec, KeyStart, NameIndex};
use belfry_store::SCRIPT_LEVEL;
use futures_util::future::BoxFuture;

use super::commands::{
    blocking, caching, client, cluster, connection, durability, info, introspect, pubsub, settings,
    slowlog,
};
use super::error::{Failure, Outcome, QUOTED_BYTES};
use super::scripts;
use super::session::Session;
use crate::command_stats::{CommandId, MOST_COMMANDS};

#[derive(Clone, Copy)]
pub(super) enum Handler {
    Now(fn(&mut Session, Args<'_>) -> Outcome),
    /// May wait. The connection's later commands wait with it, but its messages do not.
    Later(for<'a> fn(&'a mut Session, Args<'a>) -> BoxFuture<'a, Outcome>),
    /// The store runs it.
    Key,
    /// The store runs it, unless it is a script that uses no key.
    Script,
    Publish {
        shard: bool,
    },
    // These shape the batch that goes to the store.
    Select,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    /// Answered from this table.
    Describe(Topic),
    /// The second word picks one of the rows named `this|word`.
    Group,
}

#[derive(Clone, Copy)]
pub(super) enum Topic {
    All,
    Count,
    Info,
    List,
    Keys,
    Help,
}

pub(super) struct Command {
    descriptor: Descriptor<Handler>,
    row: usize,
    has_subcommands: bool,
}

impl Deref for Command {
    type Target = Descriptor<Handler>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.descriptor
    }
}

impl Command {
    #[inline]
    pub(super) fn id(&self) -> CommandId {
        (self.row, self.name)
    }

    pub(super) fn subcommands(&self) -> impl Iterator<Item = &'static Self> {
        let group = self.name;
        COMMANDS
            .iter()
            .filter(move |row| group_of(row.name) == Some(group))
    }
}

fn group_of(name: &str) -> Option<&str> {
    name.split_once('|').map(|(group, _)| group)
}

const fn row(
    name: &'static str,
    arity: i32,
    flags: Flags,
    handler: Handler,
) -> Descriptor<Handler> {
    Descriptor::new(name, arity, flags, handler)
}

const fn script(name: &'static str, arity: i32, flags: Flags) -> Descriptor<Handler> {
    row(name, arity, flags, Handler::Script).since_level(SCRIPT_LEVEL)
}

macro_rules! later {
    ($handler:path) => {
        Handler::Later(|session, arguments| Box::pin($handler(session, arguments)))
    };
}

const SUBSCRIBE: Flags = PUBSUB | WHILE_SUBSCRIBED | CONFIRMS;
const ALWAYS: Flags = NO_AUTH | WHILE_SUBSCRIBED | NEVER_QUEUED;
const WATCHED: &[KeySpec] = &[KeySpec::new(KeyStart::At(1), KeyExtent::AllBut(0), 1)];
const DECLARED: &[KeySpec] = &[KeySpec::new(KeyStart::At(2), KeyExtent::Counted, 1)];

#[rustfmt::skip]
const ROWS: &[Descriptor<Handler>] = {
    use Handler::{Describe, Group, Now, Publish};
    &[
        row("publish", 3, PUBSUB, Publish { shard: false }),
        row("spublish", 3, PUBSUB, Publish { shard: true }),
        row("subscribe", -2, SUBSCRIBE, Now(pubsub::subscribe)),
        row("psubscribe", -2, SUBSCRIBE, Now(pubsub::psubscribe)),
        row("ssubscribe", -2, SUBSCRIBE, Now(pubsub::ssubscribe)),
        row("unsubscribe", -1, SUBSCRIBE, Now(pubsub::unsubscribe)),
        row("punsubscribe", -1, SUBSCRIBE, Now(pubsub::punsubscribe)),
        row("sunsubscribe", -1, SUBSCRIBE, Now(pubsub::sunsubscribe)),
        row("pubsub", -2, 0, Group),
        row("pubsub|channels", -2, PUBSUB, later!(introspect::channels)),
        row("pubsub|shardchannels", -2, PUBSUB, later!(introspect::shard_channels)),
        row("pubsub|numsub", -2, PUBSUB, Now(introspect::numsub)),
        row("pubsub|shardnumsub", -2, PUBSUB, Now(introspect::shard_numsub)),
        row("pubsub|numpat", 2, PUBSUB, later!(introspect::numpat)),
        row("pubsub|help", 2, 0, Describe(Topic::Help)),

        row("xgroup", -2, 0, Group),
        row("xgroup|help", 2, 0, Describe(Topic::Help)),
        row("xinfo", -2, 0, Group),
        row("xinfo|help", 2, 0, Describe(Topic::Help)),

        script("eval", -3, READS | WRITES).with_keys(DECLARED),
        script("evalsha", -3, READS | WRITES).with_keys(DECLARED),
        script("eval_ro", -3, READS).with_keys(DECLARED),
        script("evalsha_ro", -3, READS).with_keys(DECLARED),
        row("script", -2, 0, Group),
        script("script|load", 3, WRITES),
        script("script|exists", -3, READS),
        script("script|flush", -2, WRITES | ADMIN),
        row("script|kill", 2, INDEPENDENT, Now(scripts::kill)),
        row("script|help", 2, 0, Describe(Topic::Help)),

        row("multi", 1, NEVER_QUEUED, Handler::Multi),
        row("exec", 1, NEVER_QUEUED, Handler::Exec),
        row("discard", 1, NEVER_QUEUED, Handler::Discard),
        row("watch", -2, NEVER_QUEUED, Handler::Watch).with_keys(WATCHED),
        row("unwatch", 1, 0, Handler::Unwatch),
        row("readonly", 1, 0, Now(connection::readonly)),
        row("readwrite", 1, 0, Now(connection::readwrite)),

        row("hello", -1, NO_AUTH, later!(connection::hello)),
        row("auth", -2, NO_AUTH, later!(connection::auth)),
        row("select", 2, INDEPENDENT, Handler::Select),
        row("ping", -1, WHILE_SUBSCRIBED | INDEPENDENT, Now(connection::ping)),
        row("echo", 2, INDEPENDENT, Now(connection::echo)),
        row("quit", -1, ALWAYS, Now(connection::quit)),
        row("reset", 1, ALWAYS, Now(connection::reset)),

        row("client", -2, 0, Group),
        row("client|id", 2, INDEPENDENT, Now(client::id)),
        row("client|getname", 2, INDEPENDENT, Now(client::get_name)),
        row("client|setname", 3, INDEPENDENT, Now(client::set_name)),
        row("client|setinfo", 4, INDEPENDENT, Now(client::set_info)),
        row("client|info", 2, 0, Now(client::info)),
        row("client|reply", 3, INDEPENDENT, Now(client::reply)),
        row("client|list", -2, ADMIN, later!(client::list)),
        row("client|no-echo", 3, 0, Now(client::no_echo)),
        row("client|kill", -3, ADMIN, Now(client::kill)),
        row("client|unblock", -3, ADMIN, Now(blocking::unblock)),
        row("client|tracking", -3, NEVER_QUEUED, Now(caching::tracking)),
        row("client|caching", 3, INDEPENDENT, Now(caching::caching)),
        row("client|getredir", 2, INDEPENDENT, Now(caching::get_redirect)),
        row("client|trackinginfo", 2, 0, Now(caching::info)),
        row("client|help", 2, 0, Describe(Topic::Help)),

        row("command", -1, INDEPENDENT, Describe(Topic::All)),
        row("command|count", 2, INDEPENDENT, Describe(Topic::Count)),
        row("command|info", -2, INDEPENDENT, Describe(Topic::Info)),
        row("command|list", 2, INDEPENDENT, Describe(Topic::List)),
        row("command|getkeys", -3, INDEPENDENT, Describe(Topic::Keys)),
        row("command|help", 2, 0, Describe(Topic::Help)),
        row("config", -2, 0, Group),
        row("config|get", -3, 0, later!(settings::get)),
        row("config|set", -4, ADMIN, later!(settings::set)),
        row("config|help", 2, 0, Describe(Topic::Help)),
        row("info", -1, 0, Now(info::info)),
        row("time", 1, INDEPENDENT, Now(info::time)),
        row("role", 1, INDEPENDENT, Now(info::role)),
        row("wait", 3, INDEPENDENT, Now(durability::wait)),
        row("waitaof", 4, INDEPENDENT, Now(durability::wait_for_disks)),
        row("memory", -2, 0, Group),
        row("memory|help", 2, 0, Describe(Topic::Help)),
        row("slowlog", -2, 0, Group),
        row("slowlog|get", -2, ADMIN, Now(slowlog::get)),
        row("slowlog|len", 2, ADMIN, Now(slowlog::len)),
        row("slowlog|reset", 2, ADMIN, Now(slowlog::reset)),
        row("slowlog|help", 2, 0, Describe(Topic::Help)),
        row("cluster", -2, 0, Group),
        row("cluster|slots", 2, INDEPENDENT, Now(cluster::slots)),
        row("cluster|shards", 2, INDEPENDENT, Now(cluster::shards)),
        row("cluster|nodes", 2, INDEPENDENT, Now(cluster::nodes)),
        row("cluster|info", 2, INDEPENDENT, Now(cluster::info)),
        row("cluster|myid", 2, INDEPENDENT, Now(cluster::my_id)),
        row("cluster|keyslot", 3, INDEPENDENT, Now(cluster::keyslot)),
        row("cluster|replicas", 3, INDEPENDENT, Now(cluster::replicas)),
        row("cluster|slaves", 3, INDEPENDENT, Now(cluster::replicas)),
        row("cluster|help", 2, 0, Describe(Topic::Help)),
        row("asking", 1, INDEPENDENT, Now(cluster::asking)),
        row("module", -2, 0, Group),
        row("module|list", 2, 0, Now(info::modules)),
        row("module|help", 2, 0, Describe(Topic::Help)),
    ]
};

static COMMANDS: LazyLock<Vec<Command>> = LazyLock::new(|| {
    const { assert!(ROWS.len() + belfry_keyspace::COMMANDS.len() <= MOST_COMMANDS) };
    let key_rows = belfry_keyspace::COMMANDS
        .iter()
        .map(|row| row.with_handler(Handler::Key));
    let command = |(row, descriptor): (_, Descriptor<_>)| Command {
        has_subcommands: ROWS
            .iter()
            .any(|other| group_of(other.name) == Some(descriptor.name)),
        descriptor,
        row,
    };
    ROWS.iter()
        .copied()
        .chain(key_rows)
        .enumerate()
        .map(command)
        .collect()
});

static BY_NAME: LazyLock<NameIndex<&Command>> =
    LazyLock::new(|| NameIndex::new(COMMANDS.iter().map(|command| (command.name, command))));

/// Every command, without the subcommands.
pub(super) fn commands() -> Vec<&'static Command> {
    let mut commands = Vec::from_iter(COMMANDS.iter().filter(|row| group_of(row.name).is_none()));
    commands.sort_unstable_by_key(|command| command.name);
    commands
}

#[inline]
pub(super) fn at(row: usize) -> &'static Command {
    &COMMANDS[row]
}

/// A command or a `group|subcommand`, in any case.
pub(super) fn described(name: &[u8]) -> Option<&'static Command> {
    BY_NAME.get(&[name])
}

/// The command that a first word stands for, in any case.
#[inline]
pub(super) fn named(name: &[u8]) -> Option<&'static Command> {
    described(name).filter(|_| !name.contains(&b'|'))
}

/// The row that runs `arguments`, whose first word is [`named`] so.
#[inline]
pub(super) fn resolve(
    named: Option<&'static Command>,
    arguments: Args<'_>,
) -> Outcome<&'static Command> {
    let command = named.ok_or_else(|| unknown(arguments))?;
    match arguments {
        [name, subcommand, ..] if command.has_subcommands => {
            BY_NAME.get(&[name, b"|", subcommand]).ok_or_else(|| {
                let hint = format!(". Try {} HELP.", command.name.to_uppercase());
                Failure::quoting("ERR unknown subcommand ", subcommand, &hint)
            })
        }
        _ => Ok(command),
    }
}

fn unknown(arguments: Args<'_>) -> Failure {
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// In a table's first column, a lone word after `CLIENT ID` is another subcommand of `CLIENT`.
    #[test]
    fn the_docs_list_exactly_these_commands() {
        let page = include_str!("../../../../docs/commands.md");
        let (lists, _) = page.split_once("## Consistency").unwrap();
        let mut listed = BTreeSet::new();
        for cell in lists
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split("` |").next())
        {
            let mut group = String::new();
            for name in cell.to_lowercase().split("`, `") {
                let name = match name.split_once(' ') {
                    Some((first, _)) => {
                        group = format!("{first}|");
                        name.replace(' ', "|")
                    }
                    None => format!("{group}{name}"),
                };
                listed.insert(name);
            }
        }
        let runnable = COMMANDS
            .iter()
            .filter(|row| !matches!(row.handler, Handler::Group));
        let known: BTreeSet<_> = runnable.map(|row| row.name.to_owned()).collect();
        assert_eq!(Vec::from_iter(listed.symmetric_difference(&known)), [""; 0]);
        assert_eq!(
            [false, true].map(pubsub::publish_id),
            [0, 1].map(|row| at(row).id())
        );
    }
}

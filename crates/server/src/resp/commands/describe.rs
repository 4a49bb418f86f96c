//! `COMMAND` and the `HELP` subcommands, read from the command table.

use belfry_keyspace::{Args, KeyExtent, KeySpec, KeyStart, flags};
use belfry_resp::Replies;

use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::{self, Command, Topic};

/// The table's flags that Redis has a name for, and the ACL category of each.
const NAMED_FLAGS: &[(flags::Flags, &str, &str)] = &[
    (flags::ADMIN, "admin", "@admin"),
    (flags::PUBSUB, "pubsub", "@pubsub"),
    (flags::NO_AUTH, "no_auth", "@connection"),
    (flags::READS, "readonly", "@read"),
    (flags::WRITES, "write", "@write"),
    (flags::GROWS, "denyoom", "@keyspace"),
    (flags::BLOCKS, "blocking", "@blocking"),
];

pub fn run(session: &mut Session, topic: Topic, arguments: Args<'_>) -> Outcome {
    let handler = match topic {
        Topic::All => all,
        Topic::Count => count,
        Topic::Info => info,
        Topic::List => list,
        Topic::Keys => keys,
        Topic::Help => help,
    };
    handler(session, arguments)
}

fn all(session: &mut Session, _: Args<'_>) -> Outcome {
    let commands = table::commands();
    session.replies.array(commands.len());
    commands
        .into_iter()
        .for_each(|command| describe(&mut session.replies, command));
    Ok(())
}

fn count(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.count(table::commands().len());
    Ok(())
}

fn info(session: &mut Session, arguments: Args<'_>) -> Outcome {
    const MOST_NAMES: usize = 1024;
    let names = &arguments[2..];
    if names.is_empty() {
        return all(session, arguments);
    }
    if names.len() > MOST_NAMES {
        return Err(Failure::new(format!(
            "ERR COMMAND INFO takes at most {MOST_NAMES} names"
        )));
    }
    session.replies.array(names.len());
    for name in names {
        match table::described(name) {
            Some(command) => describe(&mut session.replies, command),
            None => session.replies.null(),
        }
    }
    Ok(())
}

fn list(session: &mut Session, _: Args<'_>) -> Outcome {
    let with_subcommands =
        |command: &'static Command| [command].into_iter().chain(command.subcommands());
    let names: Vec<_> = table::commands()
        .into_iter()
        .flat_map(with_subcommands)
        .map(|command| command.name)
        .collect();
    session.replies.bulk_array(names);
    Ok(())
}

fn keys(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let words = &arguments[2..];
    let command = table::resolve(table::named(words[0]), words)
        .map_err(|_| Failure::new("ERR Invalid command specified"))?;
    let keys: Vec<_> = command.keys(words).collect();
    let complaint = if command.key_specs.is_empty() {
        "ERR The command has no key arguments"
    } else if command.check_arity(words.len()).is_err() {
        "ERR Invalid number of arguments specified for command"
    } else if keys.is_empty() {
        "ERR Invalid arguments specified for command"
    } else {
        session.replies.bulk_array(keys);
        return Ok(());
    };
    Err(Failure::new(complaint))
}

fn help(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let subcommands = table::named(arguments[0])
        .into_iter()
        .flat_map(Command::subcommands);
    let lines: Vec<_> = subcommands
        .map(|command| command.name.replace('|', " ").to_uppercase())
        .collect();
    session.replies.array(lines.len());
    lines.iter().for_each(|line| session.replies.simple(line));
    Ok(())
}

/// The first key, the last, and the step between them, if those are the same for all calls.
fn key_positions(spec: &KeySpec) -> Option<[i64; 3]> {
    let KeyStart::At(first) = spec.start else {
        return None;
    };
    let last = match spec.extent {
        KeyExtent::Exactly(count) => (first + (count - 1) * spec.step) as i64,
        KeyExtent::AllBut(others) => -1 - others as i64,
        KeyExtent::Half | KeyExtent::Counted => return None,
    };
    Some([first as i64, last, spec.step as i64])
}

/// The words that a cluster-mode client picks a node by, and what the command does with them.
fn routing_specs(command: &Command) -> (&'static [KeySpec], &'static [&'static str]) {
    const CHANNEL: &[KeySpec] = &[KeySpec::new(KeyStart::At(1), KeyExtent::Exactly(1), 1)];
    const CHANNELS: &[KeySpec] = &[KeySpec::new(KeyStart::At(1), KeyExtent::AllBut(0), 1)];
    let spec_flags: &[_] = match command.name {
        "spublish" => return (CHANNEL, &["not_key"]),
        "ssubscribe" | "sunsubscribe" => return (CHANNELS, &["not_key"]),
        _ if !command.writes() => &["RO", "access"],
        _ if command.has(flags::READS | flags::REVEALS) => &["RW", "access", "update"],
        _ => &["RW", "update"],
    };
    (command.key_specs, spec_flags)
}

/// Where a cluster-mode client should send a command without keys, and how to join the replies. A
/// command with many keys has no `multi_shard`, since any node runs it whole.
fn tips(command: &Command) -> &'static [&'static str] {
    match command.name {
        "dbsize" => &["request_policy:all_shards", "response_policy:agg_sum"],
        "keys" => &["request_policy:all_shards", "nondeterministic_output_order"],
        "scan" => &[
            "nondeterministic_output",
            "request_policy:special",
            "response_policy:special",
        ],
        "ping" => &["request_policy:all_shards", "response_policy:all_succeeded"],
        "info" => &[
            "nondeterministic_output",
            "request_policy:all_shards",
            "response_policy:special",
        ],
        _ if command.has(flags::UNPREDICTABLE) => &["nondeterministic_output"],
        _ => &[],
    }
}

fn describe_spec(replies: &mut Replies, command: &Command, spec: &KeySpec, flags: &[&str]) {
    replies.map(3);
    replies.bulk("flags");
    replies.set(flags.len());
    flags.iter().for_each(|flag| replies.simple(flag));

    let step_header = |replies: &mut Replies, step, kind, fields| {
        replies.bulk(step);
        replies.map(2);
        for word in ["type", kind, "spec"] {
            replies.bulk(word);
        }
        replies.map(fields);
    };
    match spec.start {
        KeyStart::At(index) => {
            step_header(replies, "begin_search", "index", 1);
            replies.bulk("index");
            replies.count(index);
        }
        KeyStart::AfterKeyword(keyword, _) => {
            step_header(replies, "begin_search", "keyword", 2);
            for word in ["keyword", keyword, "startfrom"] {
                replies.bulk(word);
            }
            // The shortest call ends with the keyword, a key and its ID.
            replies.integer(i64::from(command.arity.abs()) - 3);
        }
    }
    let step = ("keystep", spec.step as i64);
    let range = |last, limit| ("range", [("lastkey", last), step, ("limit", limit)]);
    let (kind, fields) = match spec.extent {
        KeyExtent::Exactly(count) => range(((count - 1) * spec.step) as i64, 0),
        KeyExtent::AllBut(others) => range(-1 - others as i64, 0),
        KeyExtent::Half => range(-1, 2),
        KeyExtent::Counted => ("keynum", [("keynumidx", 0), ("firstkey", 1), step]),
    };
    step_header(replies, "find_keys", kind, fields.len());
    for (field, value) in fields {
        replies.bulk(field);
        replies.integer(value);
    }
}

fn describe(replies: &mut Replies, command: &Command) {
    let flags: Vec<_> = NAMED_FLAGS
        .iter()
        .filter(|(flag, ..)| command.has(*flag))
        .collect();
    let subcommands: Vec<_> = command.subcommands().collect();
    replies.array(10);
    replies.bulk(command.name);
    replies.integer(command.arity.into());
    let (specs, spec_flags) = routing_specs(command);
    let positions = specs.first().and_then(key_positions);
    let is_movable = specs.len() > usize::from(positions.is_some());
    replies.set(flags.len() + usize::from(is_movable));
    flags.iter().for_each(|(_, name, _)| replies.simple(name));
    if is_movable {
        replies.simple("movablekeys");
    }
    for position in positions.unwrap_or_default() {
        replies.integer(position);
    }
    replies.set(flags.len());
    flags
        .iter()
        .for_each(|(.., category)| replies.simple(category));
    let tips = tips(command);
    replies.set(tips.len());
    tips.iter().for_each(|tip| replies.bulk(tip));
    replies.set(specs.len());
    for spec in specs {
        describe_spec(replies, command, spec, spec_flags);
    }
    replies.array(subcommands.len());
    subcommands
        .into_iter()
        .for_each(|subcommand| describe(replies, subcommand));
}

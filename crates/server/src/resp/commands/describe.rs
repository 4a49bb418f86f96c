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
fn key_positions(specs: &[KeySpec]) -> Option<[i64; 3]> {
    let &[
        KeySpec {
            start: KeyStart::At(first),
            extent,
            step,
        },
    ] = specs
    else {
        return specs.is_empty().then_some([0; 3]);
    };
    let last = match extent {
        KeyExtent::Exactly(count) => (first + (count - 1) * step) as i64,
        KeyExtent::AllBut(others) => -1 - others as i64,
        KeyExtent::Half | KeyExtent::Counted => return None,
    };
    Some([first as i64, last, step as i64])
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
    let positions = key_positions(command.key_specs);
    replies.set(flags.len() + usize::from(positions.is_none()));
    flags.iter().for_each(|(_, name, _)| replies.simple(name));
    if positions.is_none() {
        replies.simple("movablekeys");
    }
    for position in positions.unwrap_or_default() {
        replies.integer(position);
    }
    replies.set(flags.len());
    flags
        .iter()
        .for_each(|(.., category)| replies.simple(category));
    // Tips and key specifications, which only cluster clients read.
    replies.set(0);
    replies.set(0);
    replies.array(subcommands.len());
    subcommands
        .into_iter()
        .for_each(|subcommand| describe(replies, subcommand));
}

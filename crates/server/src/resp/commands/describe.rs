//! `COMMAND` and the `HELP` subcommands, read from the command table.

use belfry_resp::Replies;

use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::{self, Arguments, Command, Handler};

/// The table's flags that Redis has a name for, and the ACL category of each.
const NAMED_FLAGS: &[(table::Flags, &str, &str)] = &[
    (table::ADMIN, "admin", "@admin"),
    (table::PUBSUB, "pubsub", "@pubsub"),
    (table::NO_AUTH, "no_auth", "@connection"),
    (table::READS, "readonly", "@read"),
    (table::WRITES, "write", "@write"),
    (table::GROWS, "denyoom", "@keyspace"),
];

pub fn all(session: &mut Session, _: Arguments<'_>) -> Outcome {
    let commands = table::commands();
    session.replies.array(commands.len());
    commands
        .into_iter()
        .for_each(|command| describe(&mut session.replies, command));
    Ok(())
}

pub fn count(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session.replies.count(table::commands().len());
    Ok(())
}

pub fn info(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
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
        match table::named(name) {
            Some(command) => describe(&mut session.replies, command),
            None => session.replies.null(),
        }
    }
    Ok(())
}

pub fn list(session: &mut Session, _: Arguments<'_>) -> Outcome {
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

pub fn help(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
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

fn describe(replies: &mut Replies, command: &Command) {
    let flags: Vec<_> = NAMED_FLAGS
        .iter()
        .filter(|(flag, ..)| command.has(*flag))
        .collect();
    let subcommands: Vec<_> = command.subcommands().collect();
    replies.array(10);
    replies.bulk(command.name);
    replies.integer(command.arity.into());
    replies.set(flags.len());
    flags.iter().for_each(|(_, name, _)| replies.simple(name));
    // The first key, the last, and the step between them.
    let positions = match command.handler {
        Handler::Key(command) => command.positions.range(),
        _ => [0, 0, 0],
    };
    positions
        .into_iter()
        .for_each(|position| replies.integer(position));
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

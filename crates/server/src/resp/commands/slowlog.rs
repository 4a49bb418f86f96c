//! `SLOWLOG`. It sees the RESP commands of this node.

use belfry_keyspace::Args;
use belfry_resp::parse_integer;

use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;

pub fn get(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let count = match arguments[2..] {
        [] => 10,
        [count] => match parse_integer(count) {
            Some(count @ -1..) => usize::try_from(count).unwrap_or(usize::MAX),
            _ => {
                return Err(Failure::new(
                    "ERR count should be greater than or equal to -1",
                ));
            }
        },
        _ => {
            let lead = "ERR unknown subcommand or wrong number of arguments for ";
            return Err(Failure::quoting(lead, arguments[1], ". Try SLOWLOG HELP."));
        }
    };
    // The arguments are other users' keys, values and messages.
    let user = session.user()?;
    let sees_all = user.reads_all_keys() && user.subscribes_to_all_channels();
    let (entries, replies) = (session.node.slow_log.newest(count), &mut session.replies);
    replies.array(entries.len());
    for entry in entries {
        replies.array(6);
        replies.integer(entry.id as i64);
        replies.integer(entry.unix_time.as_secs() as i64);
        replies.integer(entry.duration.as_micros() as i64);
        replies.bulk_array(
            entry
                .words
                .iter()
                .take(if sees_all { usize::MAX } else { 1 }),
        );
        replies.bulk(entry.address.to_string());
        replies.bulk(entry.client_name.as_bytes());
    }
    Ok(())
}

pub fn len(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.count(session.node.slow_log.len());
    Ok(())
}

pub fn reset(session: &mut Session, _: Args<'_>) -> Outcome {
    session.node.slow_log.clear();
    session.replies.ok();
    Ok(())
}

//! `WAIT` and `WAITAOF`. A write is answered only once a majority has it on disk, so they have
//! nothing to wait for, and report the copies that this guarantees.

use belfry_keyspace::{Args, Error, parse_timeout_ms};
use belfry_resp::parse_integer;

use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;

/// A majority of the voters, less the one copy that stands for Redis's master.
fn replicas(session: &Session) -> usize {
    let status = session.node.raft.status();
    let status = status.borrow();
    status.members.iter().filter(|member| member.voter).count() / 2
}

pub fn wait(session: &mut Session, arguments: Args<'_>) -> Outcome {
    parse_integer(arguments[1]).ok_or(Error::NotAnInteger)?;
    parse_timeout_ms(arguments[2])?;
    session.replies.count(replicas(session));
    Ok(())
}

pub fn wait_for_disks(session: &mut Session, arguments: Args<'_>) -> Outcome {
    if !matches!(
        parse_integer(arguments[1]).ok_or(Error::NotAnInteger)?,
        0 | 1
    ) {
        return Err(Error::OutOfRange(0, 1).into());
    }
    if !matches!(parse_integer(arguments[2]), Some(0..)) {
        return Err(Failure::new("ERR value is out of range, must be positive"));
    }
    parse_timeout_ms(arguments[3])?;
    session.replies.array(2);
    session.replies.count(1);
    session.replies.count(replicas(session));
    Ok(())
}

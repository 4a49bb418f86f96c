//! Commands that wait for a key, and `CLIENT UNBLOCK`.

use belfry_keyspace::{Args, Cursor, Reply};
use belfry_resp::parse_integer;
use belfry_store::{Blocking, StreamWait, of_a_read};
use tokio::sync::oneshot;

use crate::clients::Unblock;
use crate::node::Phase;
use crate::resp::error::{Failure, Outcome};
use crate::resp::render::render;
use crate::resp::session::Session;
use crate::resp::submit::HangUp;

/// Whether the command, which has the flag `BLOCKS`, asks to.
pub fn would_wait(arguments: Args<'_>) -> bool {
    StreamWait::new(arguments).is_some()
}

pub(in crate::resp) async fn run(
    session: &mut Session,
    arguments: Args<'_>,
    hang_up: &HangUp,
) -> Outcome {
    let mut command = StreamWait::new(arguments).ok_or_else(Failure::syntax)?;
    let takes = command.queue().is_some();
    session.output.released(session.subscriber.outbox()).await;
    session.show_state();
    let (unblock, unblocked) = oneshot::channel();
    session.client.details().unblock = Some(unblock);

    let (node, mut ending) = (&session.node, Ok(()));
    let stop = async {
        ending = tokio::select! {
            biased;
            () = hang_up.happened() => Err(Failure::Stop),
            () = node.reached(Phase::Draining) => Err(Failure::Stop),
            Ok(how) = unblocked => match how {
                Unblock::Timeout => Ok(()),
                Unblock::Error => Err(Failure::new("UNBLOCKED client unblocked via CLIENT UNBLOCK")),
            },
        };
    };
    let outcome = node
        .keys
        .block(session.db, &mut command, session.reads, stop);
    let outcome = outcome.await;
    session.client.details().unblock = None;

    let Some(outcome) = outcome.map_err(|error| if takes { error } else { of_a_read(error) })?
    else {
        return ending.map(|()| session.replies.null_array());
    };
    if let Some(Reply::Error(error)) = outcome.answer.replies().next() {
        return Err(error.clone().into());
    }
    render(
        &outcome.answer,
        &mut Cursor::default(),
        &mut session.replies,
    );
    Ok(())
}

pub fn unblock(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let how = match arguments[3..] {
        [] => Unblock::Timeout,
        [how] if how.eq_ignore_ascii_case(b"timeout") => Unblock::Timeout,
        [how] if how.eq_ignore_ascii_case(b"error") => Unblock::Error,
        [_] => {
            return Err(Failure::new(
                "ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR",
            ));
        }
        _ => return Err(Failure::syntax()),
    };
    let id = parse_integer(arguments[2]).ok_or(belfry_keyspace::Error::NotAnInteger)?;
    let client = session.node.clients.get(id as u64);
    let unblock = client.and_then(|client| client.details().unblock.take());
    let was_blocked = unblock.is_some_and(|unblock| unblock.send(how).is_ok());
    session.replies.count(was_blocked.into());
    Ok(())
}

//! Commands that wait for a key, and `CLIENT UNBLOCK`.

use std::sync::atomic::Ordering::Relaxed;

use belfry_keyspace::{Args, BlockingPop, Cursor, Reply};
use belfry_resp::parse_integer;
use belfry_store::{Blocking, Outcome as Applied, PopWait, StreamWait, of_a_read};
use tokio::sync::oneshot;

use crate::clients::Unblock;
use crate::node::Phase;
use crate::resp::error::{Failure, Outcome};
use crate::resp::render::render;
use crate::resp::session::Session;
use crate::resp::submit::{HangUp, store_client};

/// Whether the command, which has the flag `BLOCKS`, asks to.
pub fn would_wait(arguments: Args<'_>) -> bool {
    BlockingPop::parse(arguments).is_ok() || StreamWait::new(arguments).is_some()
}

pub(in crate::resp) async fn run(
    session: &mut Session,
    arguments: Args<'_>,
    raw: &[u8],
    hang_up: &HangUp,
) -> Outcome {
    let taken = if let Some(mut pop) = PopWait::new(arguments, raw) {
        let taken = wait(session, &mut pop, hang_up).await?;
        if let Some(taken) = taken
            .as_ref()
            .filter(|_| hang_up.has_happened.load(Relaxed))
        {
            match session.node.keys.put_back(session.db, &pop, taken).await {
                Ok(false) => {}
                Ok(true) => return Err(Failure::Stop),
                Err(error) => {
                    tracing::warn!(%error, "what was popped for a client that hung up may be lost");
                    return Err(Failure::Stop);
                }
            }
        }
        taken
    } else {
        let mut read = StreamWait::new(arguments).ok_or_else(Failure::syntax)?;
        wait(session, &mut read, hang_up).await?
    };
    let Some(Applied { answer, places, .. }) = taken.as_deref() else {
        session.replies.null_array();
        return Ok(());
    };
    places.iter().for_each(|_| session.output.add_place());
    if let Some(Reply::Error(error)) = answer.replies().next() {
        return Err(error.clone().into());
    }
    render(answer, &mut Cursor::default(), &mut session.replies);
    Ok(())
}

/// `None` if the wait has ended with nothing.
async fn wait(
    session: &mut Session,
    command: &mut impl Blocking,
    hang_up: &HangUp,
) -> Outcome<Option<Box<Applied>>> {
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
    let client = store_client(&session.subscriber, &session.tracking);
    let outcome = node
        .keys
        .block(session.db, command, client, session.reads, stop);
    let outcome = outcome.await;
    session.client.details().unblock = None;

    match outcome {
        Ok(None) => ending.map(|()| None),
        Ok(taken) => Ok(taken),
        Err(error) if command.taking().is_some() => Err(error.into()),
        Err(error) => Err(of_a_read(error).into()),
    }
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

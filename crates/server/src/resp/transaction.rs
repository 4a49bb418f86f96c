//! `MULTI`, `EXEC` and `DISCARD`.

use belfry_resp::split_command;

use super::commands::pubsub;
use super::error::{Failure, Outcome};
use super::session::{Batch, Session, permit};
use super::table::{self, Arguments, Handler};

#[derive(Default)]
pub(super) struct Transaction {
    /// The queued commands, end to end, as they were sent.
    encoded: Vec<u8>,
    commands: usize,
    /// A command was refused, so `EXEC` will run nothing.
    is_spoiled: bool,
}

impl Transaction {
    pub(super) fn bytes(&self) -> usize {
        self.encoded.len()
    }

    pub(super) fn commands(&self) -> usize {
        self.commands
    }

    pub(super) fn queue(&mut self, command: &[u8], most_bytes: usize) -> Outcome {
        if self.bytes() + command.len() > most_bytes {
            self.spoil();
            return Err(Failure::new(format!(
                "ERR transaction is larger than max-command ({most_bytes} bytes)"
            )));
        }
        if !self.is_spoiled {
            self.encoded.extend_from_slice(command);
        }
        self.commands += 1;
        Ok(())
    }

    pub(super) fn spoil(&mut self) {
        self.is_spoiled = true;
        self.encoded = Vec::new();
    }
}

pub(super) fn multi(session: &mut Session, _: Arguments<'_>) -> Outcome {
    if session.transaction.is_some() {
        return Err(Failure::new("ERR MULTI calls can not be nested"));
    }
    session.transaction = Some(Box::default());
    session.replies.ok();
    Ok(())
}

pub(super) fn discard(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session
        .transaction
        .take()
        .ok_or_else(|| Failure::new("ERR DISCARD without MULTI"))?;
    session.replies.ok();
    Ok(())
}

pub(super) async fn exec(session: &mut Session, _: Arguments<'_>) -> Outcome {
    let transaction = session
        .transaction
        .take()
        .ok_or_else(|| Failure::new("ERR EXEC without MULTI"))?;
    if transaction.is_spoiled {
        return Err(Failure::new(
            "EXECABORT Transaction discarded because of previous errors.",
        ));
    }
    session.replies.array(transaction.commands);
    let (mut rest, mut arguments, mut batch) =
        (transaction.encoded.as_slice(), Vec::new(), Batch::default());
    while let Some(after) = split_command(rest, &mut arguments) {
        rest = after;
        let command = table::find(&arguments)?;
        let user = session.user()?;
        if let Handler::Publish { shard } = command.handler
            && let Ok(message) = pubsub::message(&session.node, user, shard, &arguments)
        {
            batch.publishes.push(message);
            continue;
        }
        let permitted = permit(user, command);
        session.run_batch(&mut batch).await?;
        let outcome = match permitted {
            Ok(()) => session.call(command, &arguments).await,
            Err(denied) => Err(denied.into()),
        };
        session.reply_to_failure(outcome)?;
    }
    session.run_batch(&mut batch).await
}

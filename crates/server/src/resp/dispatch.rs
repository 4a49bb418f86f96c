//! Runs one command: who may send it, its handler, and what becomes of its reply.

use belfry_config::User;

use super::commands::{keys, pubsub};
use super::error::{Failure, Outcome};
use super::session::{ReplyMode, Session};
use super::table::{self, Arguments, Command, Handler};
use super::transaction::{self, Transaction};
use crate::access::{self, Denied};

impl Session {
    /// Runs or queues one command, whose encoded form is `raw`, and writes its reply.
    pub(super) async fn execute(&mut self, arguments: Arguments<'_>, raw: &[u8]) -> Outcome {
        if arguments.is_empty() {
            return Ok(());
        }
        let start = self.replies.bytes.len();
        let is_skipped = self.reply_mode == ReplyMode::SkipNext;
        if is_skipped {
            self.reply_mode = ReplyMode::On;
        }
        let (mut confirms, mut keeps_place) = (false, false);
        let outcome = match (self.admit(arguments), &mut self.transaction) {
            (Err(refusal), transaction) => {
                if let Some(transaction) = transaction {
                    transaction.spoil();
                }
                Err(refusal)
            }
            (Ok(command), Some(_)) if !command.has(table::NEVER_QUEUED) => {
                transaction::queue(self, command, arguments, raw)
            }
            (Ok(command), _) => {
                keeps_place = self.must_answer_first(command);
                if keeps_place {
                    self.outbox().keep_place();
                }
                let outcome = self.call(command, arguments, raw).await;
                let is_on_again =
                    command.name == "client|reply" && self.reply_mode == ReplyMode::On;
                confirms = (command.has(table::CONFIRMS) || is_on_again) && outcome.is_ok();
                outcome
            }
        };
        self.reply_to_failure(outcome)?;
        if !confirms && (is_skipped || self.reply_mode == ReplyMode::Off) {
            self.replies.bytes.truncate(start);
        }
        if keeps_place || self.subscriber.count() > 0 {
            self.flush();
        }
        Ok(())
    }

    /// Whether the reply must precede the messages that arrive while the command runs.
    fn must_answer_first(&self, command: &Command) -> bool {
        let transaction = self.transaction.as_deref();
        (command.has(table::SUBSCRIBES) && !transaction.is_some_and(Transaction::only_unsubscribes))
            || (command.has(table::EMITS) && self.subscriber.count() > 0)
    }

    /// Finds the command, and checks that this connection may send it now.
    fn admit(&mut self, arguments: Arguments<'_>) -> Outcome<&'static Command> {
        let command = table::find(arguments)?;
        self.last_command = command.name;
        if !command.has(table::NO_AUTH) {
            let user = self.user()?;
            permit(user, command)?;
            match command.handler {
                Handler::Publish { shard } => {
                    _ = pubsub::message(&self.node, user, shard, arguments)?
                }
                Handler::Key(command) => access::keys(user, command, arguments)?,
                _ if self.transaction.is_some() => pubsub::permit_queued(user, command, arguments)?,
                _ => {}
            }
        }
        if self.is_in_subscriber_mode() && !command.has(table::WHILE_SUBSCRIBED) {
            return Err(Failure::new(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
                command.name
            )));
        }
        Ok(command)
    }

    pub(super) async fn call(
        &mut self,
        command: &Command,
        arguments: Arguments<'_>,
        raw: &[u8],
    ) -> Outcome {
        match command.handler {
            Handler::Now(handler) => handler(self, arguments),
            Handler::Later(handler) => handler(self, arguments).await,
            Handler::Publish { shard } => {
                let message = pubsub::message(&self.node, self.user()?, shard, arguments)?;
                pubsub::publish(self, &[message], None).await
            }
            Handler::Key(command) => {
                let mut run = keys::Run::default();
                run.try_add(command, raw, raw.len());
                Box::pin(keys::run(self, run)).await
            }
            Handler::Group => Err(Failure::arity(command.name)),
        }
    }

    /// Writes the error reply, if that is what `outcome` is. Only a stop is passed on.
    pub(super) fn reply_to_failure(&mut self, outcome: Outcome) -> Outcome {
        match outcome {
            Err(Failure::Reply(text)) => self.replies.error(text),
            other => return other,
        }
        Ok(())
    }
}

/// The right that a command needs whatever its arguments are.
pub(super) fn permit(user: &User, command: &Command) -> Result<(), Denied> {
    if command.has(table::ADMIN) && !user.is_admin() {
        return Err(Denied::Command {
            user: user.name().to_owned(),
            command: command.name,
        });
    }
    Ok(())
}

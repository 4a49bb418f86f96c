//! Runs a connection's input in order, in batches where commands allow it.

use std::sync::Arc;

use belfry_broker::{CloseReason, Message};
use belfry_proto::encoded::MAX_ELEMENTS;
use belfry_resp::{Limits, Parsed, ProtocolError, Repeats, split_command};
use bytes::Bytes;

use super::commands::{keys, pubsub};
use super::error::{Failure, Outcome};
use super::session::{FLUSH_BYTES, Identity, ReplyMode, STRANGER_LIMITS, Session};
use super::table::{self, Arguments, Command, Handler};
use super::transaction;
use crate::access;

/// Consecutive commands that run together, for the price of one. They are of one kind.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub publishes: Vec<Message<'a>>,
    keys: keys::Run<'a>,
    /// What the publishes are slices of.
    buffer: Option<&'a Bytes>,
}

impl Session {
    /// Runs every whole command in `input`, and leaves the unfinished rest there.
    pub(super) async fn run(&mut self, input: &mut Vec<u8>) -> Outcome {
        let buffer = Bytes::from(std::mem::take(input));
        let mut rest = buffer.as_ref();
        let mut arguments = Vec::new();
        let mut batch = Batch {
            buffer: Some(&buffer),
            ..Batch::default()
        };
        loop {
            let parsed = self.gather(&mut rest, &mut arguments, &mut batch);
            self.run_batch(&mut batch).await?;
            match parsed {
                Ok(None) => {}
                Ok(Some(Parsed::Incomplete)) => break,
                Ok(Some(Parsed::Command { length })) => {
                    self.execute(&arguments, &rest[..length]).await?;
                    rest = &rest[length..];
                }
                Ok(Some(Parsed::Inline { length, command })) => {
                    let mut arguments = Vec::new();
                    split_command(&command, &mut arguments);
                    if is_http(&arguments) {
                        return Err(Failure::Stop);
                    }
                    self.execute(&arguments, &command).await?;
                    rest = &rest[length..];
                }
                Err(error) => return Err(self.protocol_error(error)),
            }
            if self.replies.bytes.len() >= FLUSH_BYTES {
                self.flush();
                tokio::task::yield_now().await;
            }
            self.wait_for_room().await?;
        }
        if rest.len() == buffer.len() {
            *input = buffer.into();
        } else {
            // A client that has just sent this much is believed when it declares as much again.
            input.reserve(self.parser.awaited(rest).end.min(buffer.len()) / 4 * 5);
            input.extend_from_slice(rest);
        }
        self.note_unfinished_input(input.capacity() + transaction::pending_bytes(self));
        self.show_state();
        self.flush();
        self.wait_for_room().await
    }

    /// The hot loop: parses and batches up to the first command that has to run by itself, or
    /// that has to start the next batch (`None`).
    fn gather<'a>(
        &mut self,
        rest: &mut &'a [u8],
        arguments: &mut Vec<&'a [u8]>,
        batch: &mut Batch<'a>,
    ) -> Result<Option<Parsed>, ProtocolError> {
        let Identity::User(user) = &self.identity else {
            return self
                .parser
                .parse(rest, &STRANGER_LIMITS, arguments)
                .map(Some);
        };
        let settings = &self.node.settings;
        let limits = Limits {
            arguments: MAX_ELEMENTS,
            argument_bytes: settings.max_payload.max(settings.max_name),
            command_bytes: settings.max_command,
        };
        let may_batch = self.transaction.is_none()
            && self.subscriber.count() == 0
            && self.reply_mode != ReplyMode::SkipNext;
        let mut previous: Option<(&[u8], &Command)> = None;
        loop {
            let parsed = self.parser.parse(rest, &limits, arguments)?;
            let (&Parsed::Command { length }, Some(&name), true) =
                (&parsed, arguments.first(), may_batch)
            else {
                return Ok(Some(parsed));
            };
            let command = match previous {
                Some((previous_name, command)) if previous_name == name => Some(command),
                _ => table::named(name),
            };
            let Some(command) = command.filter(|command| command.takes(arguments.len())) else {
                return Ok(Some(parsed));
            };
            match command.handler {
                Handler::Publish { shard }
                    if let Ok(message) = pubsub::message(&self.node, user, shard, arguments) =>
                {
                    if !batch.keys.is_empty() {
                        return Ok(None);
                    }
                    batch.publishes.push(message);
                }
                Handler::Key(command) if access::keys(user, command, arguments).is_ok() => {
                    if !batch.publishes.is_empty() || !batch.keys.try_add(command, rest, length) {
                        return Ok(None);
                    }
                }
                _ => return Ok(Some(parsed)),
            }
            previous = Some((name, command));
            self.last_command = command.name;
            let encoded;
            (encoded, *rest) = rest.split_at(length);
            if let Some(&first) = batch.publishes.last() {
                let argument_bytes = settings.max_payload;
                let repeats = Repeats::of(
                    encoded,
                    first.payload,
                    Limits {
                        argument_bytes,
                        ..limits
                    },
                );
                while let Some(payload) = repeats.take(rest) {
                    batch.publishes.push(Message { payload, ..first });
                }
            }
        }
    }

    pub(super) async fn run_batch(&mut self, batch: &mut Batch<'_>) -> Outcome {
        let start = self.replies.bytes.len();
        let outcome = if !batch.publishes.is_empty() {
            pubsub::publish(self, &batch.publishes, batch.buffer).await
        } else if !batch.keys.is_empty() {
            // Boxed, so that publishers do not pay for its state.
            Box::pin(keys::run(self, std::mem::take(&mut batch.keys))).await
        } else {
            return Ok(());
        };
        batch.publishes.clear();
        if self.reply_mode == ReplyMode::Off {
            self.replies.bytes.truncate(start);
        }
        outcome
    }

    fn protocol_error(&mut self, error: ProtocolError) -> Failure {
        let cause = match (error, self.user()) {
            (ProtocolError::TooManyArguments(_), Err(_)) => {
                "unauthenticated multibulk length".to_owned()
            }
            (ProtocolError::ArgumentTooLarge(_) | ProtocolError::CommandTooLarge(_), Err(_)) => {
                "unauthenticated bulk length".to_owned()
            }
            _ => error.to_string(),
        };
        self.replies.error(format!("ERR Protocol error: {cause}"));
        Failure::Stop
    }

    fn note_unfinished_input(&mut self, bytes: usize) {
        if bytes == 0 {
            self.unfinished_input = None;
            return;
        }
        let holding = self.unfinished_input.get_or_insert_with(|| {
            let outbox = Arc::clone(self.subscriber.outbox());
            Box::new(self.node.input.hold(move || {
                outbox.reply(format!("-ERR {}\r\n", CloseReason::TotalInput).into());
                outbox.close(CloseReason::TotalInput);
            }))
        });
        holding.set(bytes);
    }
}

/// A web page can make a browser send commands in the body of a request to this port.
fn is_http(words: Arguments<'_>) -> bool {
    match words {
        [_, target, version] if target.starts_with(b"/") && version.starts_with(b"HTTP/") => true,
        [first, ..] => first.eq_ignore_ascii_case(b"post") || first.eq_ignore_ascii_case(b"host:"),
        [] => false,
    }
}

//! Runs a connection's input in order. Publishes with nothing to wait for go out as one batch, and
//! all other commands become plans.

use belfry_broker::Message;
use belfry_keyspace::Args;
use belfry_proto::encoded::MAX_ELEMENTS;
use belfry_resp::{Limits, Parsed, ProtocolError, Repeats, split_command};
use bytes::Bytes;

use super::commands::pubsub;
use super::error::{Failure, Outcome};
use super::plan::{Plan, Planned};
use super::queueing;
use super::session::{ReplyMode, Session, UNAUTHENTICATED_LIMITS};
use super::submit::HangUp;
use super::table::{self, Command, Handler};

const MAX_RESERVED_PUBLISHES: usize = 4096;

/// Why [`Session::gather`] has stopped.
enum Pause {
    /// What has been gathered must run first.
    Run,
    NeedsLevel(u32),
    Incomplete,
    /// A web page can make a browser send commands in the body of a request to this port.
    Http,
    Invalid(ProtocolError),
}

/// The commands that have been taken off the input. The publishes come first.
struct Gathered<'a> {
    publishes: Vec<Message<'a>>,
    plan: Plan<'a>,
    /// Why the next command cannot have the feature level that it needs.
    level_error: Option<belfry_raft::Error>,
}

impl Session {
    /// Runs every whole command in `input`, and leaves the unfinished rest there.
    pub(super) async fn run(&mut self, input: &mut Vec<u8>, hang_up: &HangUp) -> Outcome {
        let buffer = Bytes::from(std::mem::take(input));
        let mut rest = buffer.as_ref();
        let mut arguments = Vec::new();
        let mut gathered = Gathered {
            publishes: Vec::new(),
            plan: Plan::new(&buffer),
            level_error: None,
        };
        loop {
            let pause = self.gather(&mut rest, &mut arguments, &mut gathered);
            if !gathered.publishes.is_empty() {
                self.publish_all(&gathered.publishes, &buffer).await?;
                gathered.publishes.clear();
            }
            if !gathered.plan.is_empty() {
                // Boxed, so that publishers do not pay for its state.
                Box::pin(self.execute(&mut gathered.plan, hang_up)).await?;
            }
            match pause {
                Pause::Run => {}
                Pause::NeedsLevel(level) => {
                    self.flush();
                    let reached = Box::pin(self.node.raft.require_level(level));
                    let reached = self.output.during(self.subscriber.outbox(), reached).await;
                    gathered.level_error = reached.err();
                }
                Pause::Incomplete => break,
                Pause::Http => return Err(Failure::Stop),
                Pause::Invalid(error) => return Err(self.protocol_error(error)),
            }
            if self.has_much_to_flush() {
                self.flush_and_wait().await?;
            }
        }
        drop(gathered);
        if rest.len() == buffer.len() {
            *input = buffer.into();
        } else {
            // A client that has just sent this much is believed when it declares as much again.
            input.reserve(self.parser.awaited(rest).end.min(buffer.len()) / 4 * 5);
            input.extend_from_slice(rest);
        }
        self.note_unfinished_input(input.capacity() + queueing::held_bytes(self));
        self.show_state();
        self.flush();
        self.wait_for_room().await
    }

    /// The hot loop: takes commands off `rest` for as long as they can run together.
    fn gather<'a>(
        &mut self,
        rest: &mut &'a [u8],
        arguments: &mut Vec<&'a [u8]>,
        gathered: &mut Gathered<'a>,
    ) -> Pause {
        let (max_payload, is_known) = (self.node.settings.max_payload, self.user().is_ok());
        let limits = match is_known {
            true => Limits {
                arguments: MAX_ELEMENTS,
                argument_bytes: max_payload.max(self.node.settings.max_name),
                command_bytes: self.node.settings.max_command,
            },
            false => UNAUTHENTICATED_LIMITS,
        };
        let mut previous: (&[u8], Option<&'static Command>) = (&[], None);
        loop {
            let parsed = match self.parser.skip_refused(rest) {
                Ok(true) => self.parser.parse(rest, &limits, arguments),
                skipping => skipping.map(|_| Parsed::Incomplete),
            };
            let (length, planned) = match parsed {
                Ok(Parsed::Incomplete) => return Pause::Incomplete,
                Ok(Parsed::Command { length }) if let Some(&name) = arguments.first() => {
                    if previous.0 != name {
                        previous = (name, table::named(name));
                    }
                    if gathered.plan.is_empty()
                        && let Some(first) = self.ready_publish(previous.1, arguments)
                    {
                        let encoded;
                        (encoded, *rest) = rest.split_at(length);
                        let limits = Limits {
                            argument_bytes: max_payload,
                            ..limits
                        };
                        let repeats = Repeats::of(encoded, first.payload, limits);
                        if gathered.publishes.capacity() == 0 {
                            let likely = 1 + rest.len() / length;
                            (gathered.publishes).reserve(likely.min(MAX_RESERVED_PUBLISHES));
                        }
                        gathered.publishes.push(first);
                        while let Some(payload) = repeats.take(rest) {
                            gathered.publishes.push(Message { payload, ..first });
                        }
                        continue;
                    }
                    if !gathered.publishes.is_empty() {
                        return Pause::Run;
                    }
                    let raw = &rest[..length];
                    (
                        length,
                        self.plan(&mut gathered.plan, previous.1, arguments, raw),
                    )
                }
                // A batch of publishes lies in the input with nothing in between.
                Ok(Parsed::Command { .. } | Parsed::Inline { .. })
                    if !gathered.publishes.is_empty() =>
                {
                    return Pause::Run;
                }
                Ok(Parsed::Command { length }) => {
                    *rest = &rest[length..];
                    continue;
                }
                Ok(Parsed::Inline {
                    length,
                    command: raw,
                }) => {
                    let mut words = Vec::new();
                    split_command(&raw, &mut words);
                    match words.first() {
                        None => (length, Planned::Added),
                        Some(_) if is_http(&words) => return Pause::Http,
                        Some(name) => (
                            length,
                            self.plan(&mut gathered.plan, table::named(name), &words, &raw),
                        ),
                    }
                }
                Err(error @ ProtocolError::ArgumentTooLarge(_)) if is_known => {
                    self.refuse(
                        &mut gathered.plan,
                        None,
                        Failure::new(format!("ERR {error}")),
                    );
                    return Pause::Run;
                }
                Err(error) => return Pause::Invalid(error),
            };
            match (planned, gathered.level_error.take()) {
                (Planned::Added, _) => {}
                (Planned::NotYet, _) => return Pause::Run,
                (Planned::NeedsLevel(level), None) => return Pause::NeedsLevel(level),
                (Planned::NeedsLevel(_), Some(error)) => {
                    self.refuse(&mut gathered.plan, None, error.into());
                }
            }
            *rest = &rest[length..];
            if gathered.plan.is_due() {
                return Pause::Run;
            }
        }
    }

    /// The message, if the command is a publish that is allowed and whose reply is an ordinary one.
    #[inline]
    fn ready_publish<'a>(
        &self,
        command: Option<&Command>,
        arguments: &[&'a [u8]],
    ) -> Option<Message<'a>> {
        let (Handler::Publish { shard }, &[_, channel, payload]) = (command?.handler, arguments)
        else {
            return None;
        };
        let is_ready = self.transaction.is_none()
            && self.subscriber.count() == 0
            && self.reply_mode != ReplyMode::SkipNext
            && (self.tracking.as_ref()).is_none_or(|tracking| !tracking.has_exception)
            && self
                .node
                .broker
                .limits()
                .check_message(channel, payload)
                .is_ok()
            && self.user().is_ok_and(|user| user.may_publish(channel));
        is_ready.then_some(Message {
            shard,
            channel,
            payload,
        })
    }

    async fn publish_all(&mut self, messages: &[Message<'_>], buffer: &Bytes) -> Outcome {
        let start = self.output.start_reply(&self.replies);
        let backpressure = pubsub::publish(self, messages, Some(buffer))?;
        for run in messages.chunk_by(|a, b| a.shard == b.shard) {
            let command = pubsub::publish_id(run[0].shard);
            self.last_command = command.1;
            self.node.commands.add_calls(command, run.len());
        }
        if self.reply_mode == ReplyMode::Off {
            self.output.silence(&mut self.replies, start);
        }
        if let Some(backpressure) = backpressure {
            // Boxed, since timers are large and most publishes need none.
            Box::pin(self.relieve(backpressure)).await;
        }
        Ok(())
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
}

fn is_http(words: Args<'_>) -> bool {
    match words {
        [_, target, version] if target.starts_with(b"/") && version.starts_with(b"HTTP/") => true,
        [first, ..] => first.eq_ignore_ascii_case(b"post") || first.eq_ignore_ascii_case(b"host:"),
        [] => false,
    }
}

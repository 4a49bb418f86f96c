//! One connection's state, and the loop that runs its commands in order.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use belfry_broker::{CloseReason, Format, Message, Outbox, Subscriber};
use belfry_config::{AuthError, User};
use belfry_proto::encoded::MAX_ELEMENTS;
use belfry_resp::{
    Limits, Parsed, Parser, Protocol, ProtocolError, Repeats, Replies, split_command,
};
use tokio::time::{Sleep, sleep};

use super::clients::Client;
use super::commands::{keys, pubsub};
use super::error::{Failure, Outcome};
use super::table::{self, Arguments, Command, Handler};
use super::transaction::{self, Transaction, Watches};
use crate::access::{self, Denied};
use crate::input::Holding;
use crate::keys::Reads;
use crate::node::Node;

/// Redis's own limits before authentication: enough for `HELLO`, and nothing else.
const STRANGER_LIMITS: Limits = Limits {
    arguments: 10,
    argument_bytes: 16 * 1024,
    command_bytes: 17 * 1024,
};
/// Replies are handed to the outbox at this size, without waiting for the end of the input.
pub(super) const FLUSH_BYTES: usize = 64 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyMode {
    On,
    Off,
    SkipNext,
}

enum Identity {
    User(Arc<User>),
    /// Until this deadline.
    Stranger(Pin<Box<Sleep>>),
}

pub(super) struct Session {
    pub node: Arc<Node>,
    pub subscriber: Subscriber,
    pub client: Arc<Client>,
    /// Replies that have not yet gone to the outbox.
    pub replies: Replies,
    pub reply_mode: ReplyMode,
    pub db: u8,
    pub reads: Reads,
    /// It has published since its publishes were last known to have reached every peer.
    pub has_published: bool,
    pub transaction: Option<Box<Transaction>>,
    pub watches: Option<Box<Watches>>,
    identity: Identity,
    pub parser: Parser,
    unfinished_input: Option<Box<Holding>>,
    last_command: &'static str,
}

/// Consecutive commands that run together, for the price of one. They are of one kind.
#[derive(Default)]
pub(super) struct Batch<'a> {
    pub publishes: Vec<Message<'a>>,
    keys: keys::Run<'a>,
}

impl Session {
    pub(super) fn new(node: Arc<Node>, address: SocketAddr) -> Self {
        let subscriber = node.broker.connect(address, Format::Resp2);
        let identity = Identity::initial(&node, subscriber.outbox());
        let session = Self {
            client: node.clients.register(Arc::clone(subscriber.outbox())),
            node,
            subscriber,
            replies: Replies::default(),
            reply_mode: ReplyMode::On,
            db: 0,
            reads: Reads::default(),
            has_published: false,
            transaction: None,
            watches: None,
            identity,
            parser: Parser::default(),
            unfinished_input: None,
            last_command: "NULL",
        };
        session.show_state();
        session
    }

    #[inline]
    pub(super) fn outbox(&self) -> &Arc<Outbox> {
        self.subscriber.outbox()
    }

    #[inline]
    pub(super) fn user(&self) -> Result<&Arc<User>, AuthError> {
        match &self.identity {
            Identity::User(user) => Ok(user),
            Identity::Stranger(_) => Err(AuthError::Required),
        }
    }

    pub(super) fn sign_in(&mut self, user: Arc<User>) {
        self.identity = Identity::of(user, self.outbox());
    }

    pub(super) fn sign_out(&mut self) {
        // A stranger keeps the deadline that it has.
        if self.user().is_ok() {
            self.identity = Identity::initial(&self.node, self.outbox());
        }
    }

    /// Ready once a connection has taken too long to authenticate.
    pub(super) fn poll_auth_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.identity {
            Identity::User(_) => Poll::Pending,
            Identity::Stranger(deadline) => deadline.as_mut().poll(context),
        }
    }

    pub(super) fn set_protocol(&mut self, protocol: Protocol) {
        self.replies.protocol = protocol;
        self.outbox().switch_format(protocol.into());
    }

    pub(super) fn is_in_subscriber_mode(&self) -> bool {
        self.replies.protocol == Protocol::Resp2 && self.subscriber.count() > 0
    }

    /// Runs every whole command in `input`, and leaves the unfinished rest there.
    pub(super) async fn run(&mut self, input: &mut Vec<u8>) -> Outcome {
        let mut rest = input.as_slice();
        let (mut arguments, mut batch) = (Vec::new(), Batch::default());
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
        let done = input.len() - rest.len();
        // One large command after another uses the same buffer.
        if self.parser.awaited(rest).end > input.capacity() / 2 {
            input.drain(..done);
        } else if done > 0 {
            *input = rest.to_vec();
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
            pubsub::publish(self, &batch.publishes).await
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

    /// Runs or queues one command, whose encoded form is `raw`, and writes its reply.
    async fn execute(&mut self, arguments: Arguments<'_>, raw: &[u8]) -> Outcome {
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
                keeps_place = command.has(table::SUBSCRIBES)
                    || (command.has(table::EMITS) && self.subscriber.count() > 0);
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
                pubsub::publish(self, &[message]).await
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

    /// Hands the replies so far to the outbox, in the kept place if there is one.
    pub(super) fn flush(&mut self) {
        let bytes = std::mem::take(&mut self.replies.bytes);
        self.outbox().reply(bytes);
        self.node.broker.enforce_total_backlog();
    }

    /// A client that does not read its replies is not read either. No waker is needed: this task
    /// does the writing too, and polls here after each write.
    pub(super) async fn wait_for_room(&mut self) -> Outcome {
        let room = if self.user().is_ok() {
            self.node.settings.max_backlog
        } else {
            STRANGER_LIMITS.command_bytes
        };
        poll_fn(|context| match self.outbox().backlog() <= room {
            true => Poll::Ready(Ok(())),
            false => self
                .poll_auth_deadline(context)
                .map(|()| Err(Failure::Stop)),
        })
        .await
    }

    /// Copies what `CLIENT LIST` shows to where other connections can read it.
    pub(super) fn show_state(&self) {
        let mut details = self.client.details();
        details.active_at = std::time::Instant::now();
        details.last_command = self.last_command;
        details.db = self.db;
        details.queued = self
            .transaction
            .as_ref()
            .map(|transaction| transaction.commands() as u32);
        if details.user.as_ref().map(Arc::as_ptr) != self.user().ok().map(Arc::as_ptr) {
            details.user = self.user().ok().cloned();
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.flush();
        self.node.clients.remove(&self.client);
    }
}

impl Identity {
    fn initial(node: &Node, outbox: &Outbox) -> Self {
        match node.policy.anonymous() {
            Some(user) => Self::of(user, outbox),
            None => Self::Stranger(Box::pin(sleep(node.settings.auth_timeout))),
        }
    }

    fn of(user: Arc<User>, outbox: &Outbox) -> Self {
        outbox.set_key_filter(access::key_filter(&user));
        Self::User(user)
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

/// A web page can make a browser send commands in the body of a request to this port.
fn is_http(words: Arguments<'_>) -> bool {
    match words {
        [_, target, version] if target.starts_with(b"/") && version.starts_with(b"HTTP/") => true,
        [first, ..] => first.eq_ignore_ascii_case(b"post") || first.eq_ignore_ascii_case(b"host:"),
        [] => false,
    }
}

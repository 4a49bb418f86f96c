//! One connection's state.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use belfry_broker::{Format, Outbox, Subscriber};
use belfry_config::{AuthError, User};
use belfry_resp::{Limits, Parser, Protocol, Replies};
use belfry_store::Reads;
use tokio::time::{Sleep, sleep};

use super::clients::Client;
use super::error::{Failure, Outcome};
use super::transaction::{Transaction, Watches};
use crate::access;
use crate::input::Holding;
use crate::node::Node;

/// Redis's own limits before authentication: enough for `HELLO`, and nothing else.
pub(super) const STRANGER_LIMITS: Limits = Limits {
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

pub(super) enum Identity {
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
    /// Its last batch of publishes began and ended on different channels.
    pub is_scattering: bool,
    pub transaction: Option<Box<Transaction>>,
    pub watches: Option<Box<Watches>>,
    pub identity: Identity,
    pub parser: Parser,
    pub unfinished_input: Option<Box<Holding>>,
    pub last_command: &'static str,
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
            is_scattering: false,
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

//! One connection's state.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use belfry_broker::{CloseReason, Format, Outbox, Subscriber};
use belfry_config::{AuthError, User};
use belfry_resp::{Limits, Parser, Protocol, Replies};
use belfry_store::Reads;
use tokio::time::{Sleep, sleep};

use super::Mode;
use super::error::{Failure, Outcome};
use super::output::Output;
use super::tracking::Tracking;
use super::transaction::{Transaction, Watches};
use super::turn::Turn;
use crate::access;
use crate::budget::Holding;
use crate::clients::Client;
use crate::node::Node;
use crate::publish::Backpressure;
use crate::slow_log::SLOW;
use crate::topology::ClientRoute;

/// Redis's own limits before authentication: enough for `HELLO`, and nothing else.
pub(super) const UNAUTHENTICATED_LIMITS: Limits = Limits {
    arguments: 10,
    argument_bytes: 16 * 1024,
    command_bytes: 17 * 1024,
};
/// Replies are handed to the outbox at this size, without waiting for the end of the input.
const FLUSH_BYTES: usize = 64 * 1024;
/// No more commands run while this much of replies waits for the peers.
const WAITING_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ReplyMode {
    On,
    Off,
    SkipNext,
}

pub(super) enum Identity {
    User(Arc<User>),
    /// Until this deadline.
    Unauthenticated(Pin<Box<Sleep>>),
}

pub(super) struct Session {
    pub node: Arc<Node>,
    pub subscriber: Subscriber,
    pub client: Arc<Client>,
    /// Replies that have not been flushed.
    pub replies: Replies,
    pub output: Output,
    pub reply_mode: ReplyMode,
    /// Set on the port for cluster-mode clients.
    pub cluster_route: Option<Box<ClientRoute>>,
    /// Its subscriptions skip its own publishes.
    pub no_echo: bool,
    pub db: u8,
    pub reads: Reads,
    /// That of its last publish on the bus.
    pub publish_position: u64,
    /// It has subscriptions that the peers have not been told of.
    pub has_new_subscriptions: bool,
    /// Its last batch of publishes began and ended on different channels.
    pub is_scattering: bool,
    /// Here rather than in the task, which then fits in 256 bytes.
    pub turn: Turn,
    pub transaction: Option<Box<Transaction>>,
    pub watches: Option<Box<Watches>>,
    pub tracking: Option<Box<Tracking>>,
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
            cluster_route: None,
            no_echo: false,
            db: 0,
            reads: Reads::default(),
            output: Output::default(),
            publish_position: 0,
            has_new_subscriptions: false,
            is_scattering: false,
            turn: Turn::default(),
            transaction: None,
            watches: None,
            tracking: None,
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
            Identity::Unauthenticated(_) => Err(AuthError::Required),
        }
    }

    pub(super) fn mode(&self) -> Mode {
        match self.cluster_route {
            Some(_) => Mode::Cluster,
            None => Mode::Standalone,
        }
    }

    pub(super) fn sign_in(&mut self, user: Arc<User>) {
        let mut details = self.client.details();
        let mut former = std::mem::take(&mut details.former_users).into_vec();
        match self.user() {
            _ if self.subscriber.count() == 0 => former.clear(),
            Ok(old) if !former.iter().any(|known| Arc::ptr_eq(known, old)) => {
                former.push(Arc::clone(old))
            }
            _ => {}
        }
        details.former_users = former.into();
        drop(details);
        self.identity = Identity::of(user, self.outbox());
        self.show_state();
    }

    pub(super) fn sign_out(&mut self) {
        // Otherwise it keeps the deadline that it has.
        if self.user().is_ok() {
            self.identity = Identity::initial(&self.node, self.outbox());
        }
    }

    /// Ready once a connection has taken too long to authenticate.
    pub(super) fn poll_auth_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.identity {
            Identity::User(_) => Poll::Pending,
            Identity::Unauthenticated(deadline) => deadline.as_mut().poll(context),
        }
    }

    pub(super) fn set_protocol(&mut self, protocol: Protocol) {
        self.replies.protocol = protocol;
        self.outbox().switch_format(protocol.into());
        self.output.add_place();
    }

    pub(super) fn is_in_subscriber_mode(&self) -> bool {
        self.replies.protocol == Protocol::Resp2 && self.subscriber.count() > 0
    }

    /// Has the messages that arrive from now on follow the reply that is being written. Returns
    /// false if they already do.
    pub(super) fn keep_place(&mut self) -> bool {
        let is_new = !self.output.has_open_place();
        if is_new {
            self.outbox().keep_place();
        }
        is_new
    }

    /// Tells the peers of new subscriptions, whose confirmations then wait for their answer.
    #[inline]
    pub(super) fn announce_subscriptions(&mut self) {
        if std::mem::take(&mut self.has_new_subscriptions)
            && let Some(acks) = self.node.announce_subscriptions()
        {
            self.output.hold(&self.replies, acks);
        }
    }

    /// Counts publishes that have gone through the log, and has their replies wait for the peers.
    pub(super) fn confirm_logged(&mut self, (messages, bytes): (u64, u64)) {
        if messages > 0 {
            self.node.intake.messages.fetch_add(messages, Relaxed);
            self.node.intake.bytes.fetch_add(bytes, Relaxed);
            if let Some(acks) = self.node.confirm_logged_publishes() {
                self.output.hold(&self.replies, acks);
            }
        }
    }

    /// Sends the replies so far, which must be whole, towards the outbox.
    pub(super) fn flush(&mut self) {
        self.announce_subscriptions();
        self.output
            .flush(&mut self.replies, self.subscriber.outbox());
        self.node.broker.enforce_total_backlog();
    }

    /// Flushes if messages wait behind a reply.
    pub(super) fn release_messages(&mut self) {
        if self.output.has_unflushed_places() {
            self.flush();
        }
    }

    #[inline]
    pub(super) fn has_much_to_flush(&self) -> bool {
        self.output.unflushed_bytes(&self.replies) >= FLUSH_BYTES
    }

    pub(super) async fn flush_and_wait(&mut self) -> Outcome {
        self.flush();
        tokio::task::yield_now().await;
        self.wait_for_room().await
    }

    #[inline]
    pub(super) fn poll_release(&mut self, context: &mut Context<'_>) -> Poll<()> {
        self.output.poll_release(context, self.subscriber.outbox())
    }

    /// Waits for the subscribers and peers that a publish found to be behind.
    pub(super) async fn relieve(&mut self, backpressure: Backpressure) {
        self.release_messages();
        let relieved = self.node.relieve(backpressure);
        self.output.during(self.subscriber.outbox(), relieved).await;
    }

    /// A client that does not read its replies is not read either. No waker is needed: this task
    /// writes any backlog that large, and polls here after each write.
    pub(super) async fn wait_for_room(&mut self) -> Outcome {
        let room = if self.user().is_ok() {
            self.node.settings.max_backlog
        } else {
            UNAUTHENTICATED_LIMITS.command_bytes
        };
        poll_fn(|context| {
            let _ = self.poll_release(context);
            match self.output.queued_bytes() <= WAITING_BYTES && self.outbox().backlog() <= room {
                true => Poll::Ready(Ok(())),
                false => self
                    .poll_auth_deadline(context)
                    .map(|()| Err(Failure::Stop)),
            }
        })
        .await
    }

    pub(super) fn note_unfinished_input(&mut self, bytes: usize) {
        if bytes == 0 {
            self.unfinished_input = None;
            return;
        }
        let hold = || Box::new(hold_input(&self.node, self.subscriber.outbox()));
        self.unfinished_input.get_or_insert_with(hold).set(bytes);
    }

    /// `commands`, in array form, took `time` together.
    #[inline]
    pub(super) fn log_if_slow(&self, commands: &[u8], time: Duration) {
        if time >= SLOW {
            let name = self
                .client
                .details()
                .labels
                .as_ref()
                .map(|labels| labels.name.clone());
            let address = self.outbox().address();
            self.node
                .slow_log
                .add(commands, time, address, name.unwrap_or_default());
        }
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
            .map(|transaction| transaction.len() as u32);
        if details.user.as_ref().map(Arc::as_ptr) != self.user().ok().map(Arc::as_ptr) {
            details.user = self.user().ok().cloned();
            // A reload that came just now has not seen this login.
            drop(details);
            self.client.close_if_revoked();
        }
    }
}

/// Opens an account in the node's budget for input, which closes the connection if it must.
pub(super) fn hold_input(node: &Node, outbox: &Arc<Outbox>) -> Holding {
    let outbox = Arc::clone(outbox);
    node.input.hold(move || {
        outbox.replies(format!("-ERR {}\r\n", CloseReason::TotalInput).into(), &[]);
        outbox.close(CloseReason::TotalInput);
    })
}

impl Drop for Session {
    fn drop(&mut self) {
        self.flush();
        let _ = self.poll_release(&mut Context::from_waker(Waker::noop()));
        self.node.clients.remove(&self.client);
    }
}

impl Identity {
    fn initial(node: &Node, outbox: &Outbox) -> Self {
        match node.logins.anonymous() {
            Some(user) => Self::of(user, outbox),
            None => Self::Unauthenticated(Box::pin(sleep(node.settings.auth_timeout))),
        }
    }

    fn of(user: Arc<User>, outbox: &Outbox) -> Self {
        outbox.set_key_filter(access::key_filter(&user));
        Self::User(user)
    }
}

//! The task that dials one address and writes the ring to it.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tracing::{info, warn};

use super::Connector;
use super::shared::Shared;
use super::wire::Wire;
use crate::protocol::frame::{self, Control, Frame, MAX_BODY};
use crate::protocol::{Answer, InterestKey, LinkError, NodeName, PeerKey};

const MIN_BACKOFF: Duration = Duration::from_millis(5);
/// How often an alias is dialled again, since a name can come to mean another node.
const ALIAS_RECHECK: Duration = Duration::from_secs(5);
const MAX_LOGGED_REASONS: usize = 32;

pub(super) struct Dialer {
    pub shared: Arc<Shared>,
    pub key: PeerKey,
    pub address: String,
}

impl Dialer {
    /// Keeps a link open for as long as the address is a peer.
    pub async fn run(self, connector: Arc<impl Connector>) {
        let Self {
            shared,
            key,
            address,
        } = &self;
        let is_alias = || shared.outbound.lock().sender.is_alias(*key);
        let mut backoff = MIN_BACKOFF;
        // Each reason is logged once per outage, even if attempts alternate between reasons.
        let mut logged = Vec::new();
        while is_alias().is_ok() {
            let redial = shared.redial.notified();
            let dialled = timeout(shared.config.silence, self.dial(&*connector)).await;
            match dialled.unwrap_or(Err(LinkError::Silent)) {
                Ok(Some((wire, node))) => {
                    let opened = Instant::now();
                    self.serve(wire, node).await;
                    logged.clear();
                    if opened.elapsed() > shared.config.heartbeat {
                        backoff = MIN_BACKOFF;
                    }
                }
                Ok(None) => {
                    shared.check_inherited_lease();
                    let needed = shared.until(|| !matches!(is_alias(), Ok(true)));
                    let _ = timeout(ALIAS_RECHECK, needed).await;
                    continue;
                }
                Err(LinkError::Removed) => return,
                Err(error) => {
                    if matches!(&error, LinkError::Io(cause) if cause.kind() == ErrorKind::ConnectionRefused)
                    {
                        self.note_refusal();
                    }
                    let reason = error.to_string();
                    // Nodes that start together miss each other at first, which is not news.
                    let is_lasting = backoff == shared.config.max_backoff;
                    if is_lasting && logged.len() < MAX_LOGGED_REASONS && !logged.contains(&reason)
                    {
                        warn!(%address, %reason, "cannot link to peer; still trying");
                        logged.push(reason);
                    }
                }
            }
            let _ = timeout(backoff, redial).await;
            backoff = (backoff * 2).min(shared.config.max_backoff);
        }
    }

    /// Nothing listens at the address, so the process that did has ended.
    fn note_refusal(&self) {
        let (shared, now) = (&self.shared, self.shared.now());
        if let Some((node, incarnation)) =
            shared.update(|sender, now| sender.refused(self.key, now))
        {
            shared.announcer.lock().forget(node, now);
            (shared.inbound_from(node).receiver.lock()).note_refusal(incarnation, now);
        }
        shared.check_inherited_lease();
    }

    /// Returns the link and the node that answered, or `None` for an alias.
    async fn dial<C: Connector>(
        &self,
        connector: &C,
    ) -> Result<Option<(Wire<C::Stream>, u64)>, LinkError> {
        let mut wire = Wire::new(connector.connect(&self.address).await?);
        let asked_at = self.shared.now();
        let ours = self.shared.identity.read().hello(asked_at, None);
        wire.write_hello(ours).await?;
        let theirs = wire.read_hello().await?;
        let (before, answer) = self.shared.update(|sender, now| {
            (
                sender.node_at(self.key),
                sender.answered(self.key, &theirs, asked_at, now),
            )
        });
        let answer = answer?;
        if let Some(replaced) = before.filter(|node| *node != theirs.node) {
            self.shared.retire(replaced);
        }
        Ok((answer == Answer::Peer).then_some((wire, theirs.node)))
    }

    async fn serve(&self, mut wire: Wire<impl AsyncRead + AsyncWrite + Unpin>, node: u64) {
        let (address, node) = (&self.address, NodeName(node));
        info!(%address, %node, "link to peer is up");
        let mut has_waited = false;
        let Err(reason) =
            poll_fn(|context| self.poll_link(&mut wire, &mut has_waited, context)).await;
        let parted = self.shared.update(|sender, _| sender.unlinked(self.key));
        if parted || matches!(reason, LinkError::Removed) {
            info!(%address, %node, "link to peer is closed");
        } else {
            warn!(%address, %node, %reason, "link to peer is down");
        }
    }

    fn poll_link(
        &self,
        wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
        has_waited: &mut bool,
        context: &mut Context<'_>,
    ) -> Poll<Result<std::convert::Infallible, LinkError>> {
        while wire.poll_read(context)?.is_ready() {
            self.take_replies(wire)?;
        }
        let mut may_write = std::mem::take(has_waited);
        loop {
            let mut outbound = self.shared.outbound.lock();
            if outbound.sender.has_work(self.key) {
                // Tokio runs a task straight after the one that woke it. Going behind the other
                // ready publishers instead puts their messages in the same write.
                if !may_write {
                    *has_waited = true;
                    context.waker().wake_by_ref();
                    return Poll::Pending;
                }
                (outbound.sender).fill(self.key, self.shared.now(), &mut wire.output)?;
            }
            if outbound.parked.iter().all(|(key, _)| *key != self.key) {
                outbound.parked.push((self.key, context.waker().clone()));
            }
            drop(outbound);
            may_write = !wire.output.is_empty();
            ready!(wire.poll_write(context))?;
            if !may_write {
                return Poll::Pending;
            }
        }
    }

    fn take_replies(
        &self,
        wire: &mut Wire<impl AsyncRead + AsyncWrite + Unpin>,
    ) -> Result<(), LinkError> {
        let mut consumed = 0;
        while let Some((frame, length)) = frame::decode(&wire.input[consumed..], MAX_BODY)? {
            if let Frame::Control(Control::Interest(changes)) = &frame
                && let keys @ [_, ..] = &InterestKey::resumable_in(changes)[..]
            {
                self.shared.sink.retain(keys);
            }
            self.shared.update(|sender, now| match frame {
                Frame::Control(Control::Ack(ack)) => sender.acknowledged(self.key, &ack, now),
                Frame::Control(Control::Interest(changes)) => {
                    sender.take_interests(self.key, &changes)
                }
                _ => Err(LinkError::Malformed("a frame is out of place")),
            })?;
            consumed += length;
        }
        wire.consume(consumed);
        Ok(())
    }
}

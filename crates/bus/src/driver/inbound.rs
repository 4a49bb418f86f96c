//! The task that reads one link and feeds the sink.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use belfry_proto::peer::BusHello;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tracing::{debug, info};

use super::shared::{Inbound, Shared};
use super::wire::Wire;
use crate::Wait;
use crate::protocol::{InboundLink, LinkError, NodeName};

/// After a read this large more is likely waiting, and subscribers get their turn first.
const BUSY_BYTES: usize = 16 << 10;
/// An ack lets subscribers be written to first. Their flusher yields once before it writes, and
/// leaves a large write to one more task.
const TURNS_BEFORE_ACK: u8 = 3;

pub(super) async fn serve(shared: &Shared, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let opening = timeout(
        shared.config.silence,
        Reader::open(shared, Wire::new(stream)),
    );
    let Some(opened) = shared.stopped.run_until_cancelled(opening).await else {
        return;
    };
    match opened.unwrap_or(Err(LinkError::Silent)) {
        Ok(mut reader) => {
            let node = NodeName(reader.hello.node);
            info!(%node, "link from peer is up");
            // It has just shown that it is there, so it need not wait for this node's next dial.
            shared.redial.notify_waiters();
            shared.check_inherited_lease();
            shared.changed.notify_waiters();
            let Err(reason) = poll_fn(|context| reader.poll_link(context)).await;
            info!(%node, %reason, "link from peer is closed");
        }
        // The dialling side logs refusals, once.
        Err(reason) => debug!(%reason, "a bus connection did not become a link"),
    }
}

struct Reader<'a, S> {
    shared: &'a Shared,
    wire: Wire<S>,
    hello: BusHello,
    inbound: Arc<Inbound>,
    link: InboundLink,
    wait: Option<Wait>,
    turns_before_ack: u8,
    /// Something has happened that may give this node something to say.
    may_reply: bool,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Reader<'a, S> {
    async fn open(shared: &'a Shared, mut wire: Wire<S>) -> Result<Self, LinkError> {
        let hello = wire.read_hello().await?;
        let inbound = shared.inbound_from(hello.node);
        let identity = *shared.identity.read();
        let (link, next) = inbound
            .receiver
            .lock()
            .accept(&identity, hello, shared.now());
        // Answered even if it is refused, so that the other side can tell why.
        wire.write_hello(identity.hello(shared.now(), next)).await?;
        identity.check(&hello)?;
        let mut reader = Self {
            shared,
            wire,
            hello,
            inbound,
            link,
            wait: None,
            turns_before_ack: 0,
            may_reply: true,
        };
        while !reader.link.is_started() {
            poll_fn(|context| reader.wire.poll_read(context)).await?;
            reader.receive()?;
        }
        Ok(reader)
    }

    fn poll_link(&mut self, context: &mut Context<'_>) -> Poll<Result<Infallible, LinkError>> {
        loop {
            if let Some(left) = self.turns_before_ack.checked_sub(1) {
                self.turns_before_ack = left;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            self.reply(context)?;
            let unread = self.wire.input.len();
            let ready = match &mut self.wait {
                Some(wait) => wait.as_mut().poll(context).is_ready(),
                None => self.wire.poll_read(context)?.is_ready(),
            };
            if !ready {
                return Poll::Pending;
            }
            let is_busy = self.wire.input.len() >= unread + BUSY_BYTES;
            self.receive()?;
            if is_busy && self.wait.is_none() {
                self.wait = Some(Box::pin(tokio::task::yield_now()));
            }
        }
    }

    fn receive(&mut self) -> Result<(), LinkError> {
        let shared = self.shared;
        let cluster = shared.identity.read().cluster;
        let mut receiver = self.inbound.receiver.lock();
        let progress = receiver.receive(
            &mut self.link,
            &self.wire.input,
            cluster,
            shared.now(),
            &*shared.sink,
        )?;
        let departed = self.link.is_started() && receiver.said_goodbye();
        let before = std::mem::replace(&mut *self.inbound.traffic.lock(), receiver.traffic());
        if receiver.traffic().messages > before.messages {
            self.turns_before_ack = TURNS_BEFORE_ACK;
        }
        drop(receiver);
        self.wire.consume(progress.consumed);
        (self.wait, self.may_reply) = (progress.wait, true);
        if departed {
            let BusHello {
                node, incarnation, ..
            } = self.hello;
            shared.update(|sender, now| sender.departed(node, incarnation, now));
            shared.announcer.lock().forget(node, shared.now());
        }
        Ok(())
    }

    /// Writes acks and this node's interests.
    fn reply(&mut self, context: &mut Context<'_>) -> Result<(), LinkError> {
        let shared = self.shared;
        let mut readers = shared.readers.lock();
        if !(readers.iter()).any(|reader| reader.will_wake(context.waker())) {
            readers.push(context.waker().clone());
            self.may_reply = true;
            if shared.stopped.is_cancelled() {
                return Err(LinkError::Closed);
            }
        }
        drop(readers);
        while self.may_reply {
            let is_written = self.wire.poll_write(context)?.is_ready();
            let mut receiver = self.inbound.receiver.lock();
            receiver.check(&self.link)?;
            // A sender that does not read gets nothing more queued.
            if !is_written {
                break;
            }
            let mut announcer = shared.announcer.lock();
            receiver.fill(
                &mut self.link,
                &mut announcer,
                shared.now(),
                &mut self.wire.output,
            );
            self.may_reply = !self.wire.output.is_empty();
        }
        Ok(())
    }
}

impl<S> Drop for Reader<'_, S> {
    fn drop(&mut self) {
        let mut receiver = self.inbound.receiver.lock();
        receiver.unlinked(&self.link, &mut self.shared.announcer.lock());
        *self.inbound.traffic.lock() = receiver.traffic();
    }
}

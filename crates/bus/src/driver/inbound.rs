//! The task that reads one link and feeds the sink.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use belfry_proto::peer::BusHello;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tracing::{debug, info};

use super::shared::{Inbound, InboundState, Shared};
use super::wire::Wire;
use crate::Wait;
use crate::protocol::{InboundLink, LinkError, NodeName, Receiver};

/// After a read this large more is likely waiting, and subscribers get their turn first.
const BUSY_BYTES: usize = 16 << 10;

pub(super) async fn serve(shared: &Shared, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let opened = timeout(
        shared.config.silence,
        Reader::open(shared, Wire::new(stream)),
    )
    .await;
    match opened.unwrap_or(Err(LinkError::Silent)) {
        Ok(mut reader) => {
            let node = NodeName(reader.hello.node);
            info!(%node, "link from peer is up");
            // It has just shown that it is there, so it need not wait for this node's next dial.
            shared.redial.notify_waiters();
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
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Reader<'a, S> {
    async fn open(shared: &'a Shared, mut wire: Wire<S>) -> Result<Self, LinkError> {
        let hello = wire.read_hello().await?;
        let inbound = Arc::clone(shared.inbound.lock().entry(hello.node).or_insert_with(|| {
            Arc::new(Inbound {
                state: Mutex::new(InboundState {
                    receiver: Receiver::new(hello.node, &shared.config),
                    parked: Vec::new(),
                }),
                traffic: Mutex::default(),
            })
        }));
        let (link, next) = inbound.state.lock().receiver.accept(hello.incarnation);
        let identity = *shared.identity.read();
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
        };
        while !reader.link.is_started() {
            poll_fn(|context| reader.wire.poll_read(context)).await?;
            reader.receive()?;
        }
        Ok(reader)
    }

    fn poll_link(&mut self, context: &mut Context<'_>) -> Poll<Result<Infallible, LinkError>> {
        loop {
            self.acknowledge(context)?;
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
        let cluster = self.shared.identity.read().cluster;
        let mut inbound = self.inbound.state.lock();
        let receiver = &mut inbound.receiver;
        let progress = receiver.receive(
            &mut self.link,
            &self.wire.input,
            cluster,
            &*self.shared.sink,
        )?;
        let departed = self.link.is_started() && receiver.said_goodbye();
        *self.inbound.traffic.lock() = receiver.traffic();
        drop(inbound);
        self.wire.consume(progress.consumed);
        self.wait = progress.wait;
        if departed {
            let BusHello {
                node, incarnation, ..
            } = self.hello;
            self.shared
                .update(|sender, now| sender.departed(node, incarnation, now));
        }
        Ok(())
    }

    fn acknowledge(&mut self, context: &mut Context<'_>) -> Result<(), LinkError> {
        // A sender that does not read its acks gets no more of them queued.
        while self.wire.poll_write(context)?.is_ready() {
            let Some(ack) = self.inbound.state.lock().receiver.ack(&mut self.link) else {
                break;
            };
            self.wire.output.push_back(ack);
        }
        let mut inbound = self.inbound.state.lock();
        if !inbound
            .parked
            .iter()
            .any(|link| link.will_wake(context.waker()))
        {
            inbound.parked.push(context.waker().clone());
        }
        inbound.receiver.check(&self.link)
    }
}

impl<S> Drop for Reader<'_, S> {
    fn drop(&mut self) {
        let receiver = &mut self.inbound.state.lock().receiver;
        receiver.unlinked(&self.link);
        *self.inbound.traffic.lock() = receiver.traffic();
    }
}

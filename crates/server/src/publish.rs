//! The one way in for publishes, whichever front-end they came through.

use std::sync::atomic::Ordering::Relaxed;

use belfry_broker::{Message, Origin, Position, Pressure};
use belfry_bus::{Ack, Acks, Producer, Sending};
use belfry_config::PublishAck;
use bytes::Bytes;

use crate::node::Node;

#[derive(Debug, thiserror::Error)]
#[error("the node is shutting down")]
pub(crate) struct ShuttingDown;

/// A batch that has been queued.
#[must_use]
pub(crate) struct Accepted {
    /// What its answer waits for. With cluster acks it gives each message's deliveries elsewhere.
    pub acks: Option<Acks>,
    pub backpressure: Backpressure,
    /// Where it ends on the bus.
    pub position: u64,
}

/// The subscribers and peers that are behind. The publisher should [`Node::relieve`] them.
#[must_use]
pub(crate) struct Backpressure {
    subscribers: Pressure,
    is_bus_congested: bool,
}

impl Backpressure {
    pub(crate) fn is_none(&self) -> bool {
        !self.is_bus_congested && self.subscribers.is_none()
    }
}

/// Waits for a batch's acks, and adds the deliveries that they report to those `here`.
pub(crate) async fn total_deliveries(mut here: Vec<u64>, acks: Option<Acks>) -> Vec<u64> {
    if let Some(acks) = acks {
        let both = here.iter_mut().zip(acks.await);
        both.for_each(|(here, elsewhere)| *here += elsewhere);
    }
    here
}

impl Node {
    /// Queues checked messages for the peers and for this node's subscribers, and calls `counted`
    /// with each one's deliveries here.
    pub(crate) fn publish(
        &self,
        messages: &[Message<'_>],
        origin: Origin<'_>,
        ack: PublishAck,
        counted: impl FnMut(u64),
    ) -> Result<Accepted, ShuttingDown> {
        self.publish_as(None, messages, origin, ack, counted)
    }

    /// The same for one request of a producer, which no subscriber gets twice.
    pub(crate) fn publish_as(
        &self,
        producer: Option<Producer>,
        messages: &[Message<'_>],
        origin: Origin<'_>,
        ack: PublishAck,
        counted: impl FnMut(u64),
    ) -> Result<Accepted, ShuttingDown> {
        let is_closed = self.intake.is_closed.read();
        if *is_closed {
            return Err(ShuttingDown);
        }
        let ack = match ack {
            PublishAck::Peers => Ack::Queued,
            PublishAck::Cluster => Ack::Counted,
            PublishAck::Local => Ack::None,
        };
        let is_retained = self.resumption.wants(messages);
        let in_order = is_retained.then(|| self.resumption.own_order.lock());
        let sent = self.bus.send(
            messages,
            Sending {
                ack,
                producer,
                is_retained,
            },
        );
        let position = is_retained.then(|| Position {
            source: self.resumption.own_source(),
            sequence: sent.position - messages.len() as u64,
            is_retriable: producer.is_some(),
        });
        let origin = Origin { position, ..origin };
        let subscribers = self.resumption.deliver(messages, origin, producer, counted);
        drop(in_order);
        let bytes = messages.iter().map(|message| message.payload.len() as u64);
        self.intake.bytes.fetch_add(bytes.sum(), Relaxed);
        (self.intake.messages).fetch_add(messages.len() as u64, Relaxed);
        Ok(Accepted {
            acks: sent.acks,
            backpressure: Backpressure {
                subscribers,
                is_bus_congested: self.bus.is_congested(),
            },
            position: sent.position,
        })
    }

    /// Returns when the publisher may go on.
    pub(crate) async fn relieve(&self, backpressure: Backpressure) {
        if !backpressure.is_none() {
            // Boxed, since timers are large and most publishes need none.
            Box::pin(async {
                tokio::join!(backpressure.subscribers.relieve(), self.bus.relieve())
            })
            .await;
        }
    }

    /// What the confirmation of the subscriptions made so far must wait for.
    pub(crate) fn announce_subscriptions(&self) -> Option<Acks> {
        self.bus.announce()
    }

    /// The token for a proposal with publishes, whose connection has reached `position` on the bus.
    pub(crate) async fn prepare_logged_publishes(&self, position: u64) -> Bytes {
        // A peer that has those can deliver these from the log, in order with their key events.
        if let Some(acks) = self.bus.flush(position) {
            acks.await;
        }
        self.bus.log_source(position).encode()
    }

    /// What the answers to publishes that the log has just carried must wait for.
    pub(crate) fn confirm_logged_publishes(&self) -> Option<Acks> {
        (self.settings.publish_ack != PublishAck::Local).then(|| self.bus.flush_interested())?
    }
}

//! The one way in for publishes, whichever front-end they came through.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use belfry_broker::{Message, Origin, Pressure};
use belfry_bus::{Counts, Sent};
use belfry_config::PublishAck;
use bytes::Bytes;
use parking_lot::RwLock;

use crate::node::Node;

#[derive(Debug, thiserror::Error)]
#[error("the node is shutting down")]
pub(crate) struct ShuttingDown;

/// The gate that publishes pass, and their count.
#[derive(Default)]
pub(crate) struct Intake {
    is_closed: RwLock<bool>,
    pub messages: AtomicU64,
    /// Payload bytes.
    pub bytes: AtomicU64,
}

impl Intake {
    /// Once this returns, each publish is either wholly queued or refused.
    pub(crate) fn close(&self) {
        *self.is_closed.write() = true;
    }
}

/// How many subscribers got each message of a batch.
#[derive(Default)]
pub(crate) struct Receivers {
    pub here: Vec<u64>,
    pub elsewhere: Option<Counts>,
}

impl Receivers {
    pub(crate) async fn total(mut self) -> Vec<u64> {
        if let Some(elsewhere) = self.elsewhere {
            let both = self.here.iter_mut().zip(elsewhere.await);
            both.for_each(|(here, elsewhere)| *here += elsewhere);
        }
        self.here
    }
}

impl Node {
    /// Sends checked messages to every peer and to this node's subscribers, and calls `counted` with
    /// each one's receivers. Returns when the publisher may go on. `buffer` is [`Origin::buffer`].
    pub(crate) async fn publish_and_wait(
        &self,
        messages: &[Message<'_>],
        buffer: Option<&Bytes>,
        ack: PublishAck,
        mut counted: impl FnMut(u64),
    ) -> Result<(), ShuttingDown> {
        if ack == PublishAck::Local {
            return self.send(messages, buffer, ack, counted).await.map(drop);
        }
        let mut receivers = Receivers::default();
        let count_here = |count| receivers.here.push(count);
        receivers.elsewhere = self.send(messages, buffer, ack, count_here).await?;
        receivers.total().await.into_iter().for_each(&mut counted);
        Ok(())
    }

    /// [`publish`](Self::publish_and_wait) without the wait for the peers: `counted` gets the receivers on
    /// this node, and with cluster acks the result has the rest.
    pub(crate) async fn send(
        &self,
        messages: &[Message<'_>],
        buffer: Option<&Bytes>,
        ack: PublishAck,
        counted: impl FnMut(u64),
    ) -> Result<Option<Counts>, ShuttingDown> {
        let (sent, pressure) = self.queue(messages, buffer, ack == PublishAck::Cluster, counted)?;
        if sent.congested || !pressure.is_none() {
            // Boxed, since timers are large and most publishes need none.
            Box::pin(async { tokio::join!(pressure.relieve(), self.bus.relieve()) }).await;
        }
        Ok(sent.counts)
    }

    fn queue(
        &self,
        messages: &[Message<'_>],
        buffer: Option<&Bytes>,
        want_counts: bool,
        counted: impl FnMut(u64),
    ) -> Result<(Sent, Pressure), ShuttingDown> {
        let is_closed = self.intake.is_closed.read();
        if *is_closed {
            return Err(ShuttingDown);
        }
        let for_peers = messages.iter().map(
            |&Message {
                 shard,
                 channel,
                 payload,
             }| belfry_bus::Message {
                shard,
                channel,
                payload,
            },
        );
        let sent = self.bus.send(for_peers, want_counts);
        let pressure = self.broker.publish(
            messages,
            Origin {
                buffer,
                ..Origin::default()
            },
            counted,
        );
        self.intake
            .messages
            .fetch_add(messages.len() as u64, Relaxed);
        self.intake.bytes.fetch_add(
            messages
                .iter()
                .map(|message| message.payload.len() as u64)
                .sum(),
            Relaxed,
        );
        Ok((sent, pressure))
    }
}

/// Resolves once the peers have the messages, with their counts.
pub(crate) type Acks = futures_util::future::BoxFuture<'static, Vec<u64>>;

pub(crate) struct Accepted {
    pub acks: Option<Acks>,
    pub backpressure: Backpressure,
    pub position: u64,
}

/// The subscribers that are behind, and whether a peer is.
pub(crate) struct Backpressure(Pressure, bool);

impl Backpressure {
    pub(crate) fn is_none(&self) -> bool {
        self.0.is_none() && !self.1
    }
}

pub(crate) struct LoggedPublisher(pub std::sync::Arc<belfry_broker::Broker>);

impl belfry_store::PublishSink for LoggedPublisher {
    fn publish(
        &self,
        _: &[u8],
        _: u64,
        _: u32,
        messages: &[Message<'_>],
        counted: &mut dyn FnMut(u64),
    ) -> Pressure {
        self.0.publish(messages, Origin::default(), counted)
    }
}

impl Node {
    pub(crate) fn publish(
        &self,
        messages: &[Message<'_>],
        buffer: Option<&Bytes>,
        ack: PublishAck,
        counted: impl FnMut(u64),
    ) -> Result<Accepted, ShuttingDown> {
        let (sent, pressure) = self.queue(messages, buffer, ack == PublishAck::Cluster, counted)?;
        Ok(Accepted {
            acks: sent.counts.map(|counts| Box::pin(counts) as Acks),
            backpressure: Backpressure(pressure, sent.congested),
            position: 1,
        })
    }

    pub(crate) async fn relieve(&self, backpressure: Backpressure) {
        tokio::join!(backpressure.0.relieve(), self.bus.relieve());
    }

    /// Every publish goes to every peer, so they need not hear of subscriptions.
    pub(crate) fn announce_subscriptions(&self) -> Option<Acks> {
        None
    }

    /// Lets a connection's earlier publishes reach the peers first.
    pub(crate) async fn prepare_logged_publishes(&self, position: u64) -> Bytes {
        if position > 0 {
            self.bus.flush().await;
        }
        Bytes::new()
    }

    /// Has the peers hold later publishes until they have applied what this node has.
    pub(crate) fn confirm_logged_publishes(&self) -> Option<Acks> {
        self.bus.send_marker(self.keys.store.applied_index());
        let bus = self.bus.clone();
        let flushed = async move {
            bus.flush().await;
            Vec::new()
        };
        (self.settings.publish_ack == PublishAck::Cluster).then(|| Box::pin(flushed) as Acks)
    }
}

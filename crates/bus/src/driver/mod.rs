//! Runs the protocol on tokio: a task for each link, and one timer.

mod inbound;
mod outbound;
mod shared;
mod wire;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tracing::warn;

use self::outbound::Dialer;
use self::shared::Shared;
use crate::{Config, Counts, Message, PeerStatus, Sink, Status};

/// Opens streams to peers.
pub trait Connector: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send;

    fn connect(&self, address: &str) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

/// What came of [`Bus::send`].
#[derive(Debug)]
#[must_use]
pub struct Sent {
    /// The publisher should await [`Bus::relieve`] before it sends more.
    pub congested: bool,
    /// Present if counts were asked for.
    pub counts: Option<Counts>,
}

/// One node's end of the bus. Its tasks stop when the last clone is dropped.
#[derive(Clone)]
pub struct Bus(Arc<Owner>);

struct Owner {
    shared: Arc<Shared>,
    start_dialer: Box<dyn Fn(Dialer) + Send + Sync>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

impl Bus {
    /// Starts a bus with no peers on the current runtime. It is owed all that its peers publish
    /// from now on, so this must come before the first subscription.
    pub fn start(config: Config, connector: impl Connector, sink: impl Sink) -> Self {
        let shared = Arc::new(Shared::new(config, Box::new(sink)));
        let runtime = Handle::current();
        shared.spawn(&runtime, Arc::clone(&shared).keep_time());
        let connector = Arc::new(connector);
        let start_dialer = Box::new(move |dialer: Dialer| {
            Arc::clone(&dialer.shared).spawn(&runtime, dialer.run(Arc::clone(&connector)));
        });
        Self(Arc::new(Owner {
            shared,
            start_dialer,
        }))
    }

    fn shared(&self) -> &Shared {
        &self.0.shared
    }

    /// Serves a stream that another node opened, until it ends.
    pub async fn accept(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let shared = self.shared();
        shared
            .stopped
            .run_until_cancelled(inbound::serve(shared, stream))
            .await;
    }

    /// From now on, nodes of any other cluster are refused.
    pub fn set_cluster(&self, cluster: u64) {
        self.shared().update(|sender, _| {
            sender.set_cluster(cluster);
            *self.shared().identity.write() = sender.identity();
        });
    }

    /// Sets whom to send to. The addresses may include this node, and one node more than once.
    pub fn set_peers(&self, addresses: impl IntoIterator<Item = impl Into<String>>) {
        let addresses: Vec<String> = addresses.into_iter().map(Into::into).collect();
        let shared = &self.0.shared;
        if shared.stopped.is_cancelled() {
            return;
        }
        for (key, address) in shared.feed(|sender, now| sender.set_peers(&addresses, now)) {
            let shared = Arc::clone(shared);
            (self.0.start_dialer)(Dialer {
                shared,
                key,
                address,
            });
        }
        shared.changed.notify_waiters();
    }

    /// Queues messages for every peer. The iterator runs under the ring's lock.
    pub fn send<'a>(&self, messages: impl Iterator<Item = Message<'a>>, want_counts: bool) -> Sent {
        let shared = self.shared();
        if shared.skipping.load(Ordering::Acquire) {
            return Sent {
                congested: false,
                counts: want_counts.then(|| Counts::zero(messages.count())),
            };
        }
        let counts = shared.feed(|sender, now| sender.send(messages, want_counts, now));
        Sent {
            congested: self.is_congested(),
            counts,
        }
    }

    /// Has each peer await [`Sink::marker`] before it delivers what is sent after this.
    pub fn send_marker(&self, index: u64) {
        self.shared()
            .feed(|sender, now| sender.send_marker(index, now));
    }

    /// Resolves when every live peer has delivered all that was sent before this call.
    pub fn flush(&self) -> impl Future<Output = ()> + Send + use<> {
        let flushed = self.shared().feed(|sender, now| sender.flush(now));
        async move {
            flushed.await;
        }
    }

    /// Whether a live peer lags so far that publishers should wait.
    pub fn is_congested(&self) -> bool {
        self.shared().congested.load(Ordering::Acquire)
    }

    /// Waits until the bus is not congested.
    pub async fn relieve(&self) {
        self.shared().until(|| !self.is_congested()).await;
    }

    /// Waits until this node is linked both ways with every peer.
    pub async fn linked(&self) {
        let is_linked = |peer: &PeerStatus| {
            peer.address.is_none() || (peer.sent.linked && peer.received.linked)
        };
        self.shared()
            .until(|| self.status().peers.iter().all(is_linked))
            .await;
    }

    /// Gets all that was sent to the peers that can be reached, says goodbye, and stops the bus.
    pub async fn shutdown(&self, deadline: impl Into<Instant>) {
        let shared = self.shared();
        shared.feed(|sender, _| sender.close());
        shared.redial.notify_waiters();
        let closed = shared.until(|| shared.outbound.lock().sender.is_closed());
        if tokio::time::timeout_at(deadline.into().into(), closed)
            .await
            .is_err()
        {
            warn!("shutting down before every peer has confirmed the last messages");
        }
        shared.stop();
    }

    pub fn status(&self) -> Status {
        let mut status = self.shared().outbound.lock().sender.status();
        for (node, inbound) in self.shared().receivers() {
            let received = *inbound.traffic.lock();
            let mut known = false;
            for peer in status
                .peers
                .iter_mut()
                .filter(|peer| peer.node == Some(node))
            {
                peer.received = received;
                known = true;
            }
            if !known && received.linked {
                status.peers.push(PeerStatus {
                    node: Some(node),
                    received,
                    ..PeerStatus::default()
                });
            }
        }
        status
    }

    /// One address for each peer that is answering.
    pub fn live_peers(&self) -> Vec<String> {
        let mut peers = self.shared().outbound.lock().sender.status().peers;
        peers.retain(|peer| peer.live);
        peers.sort_by_key(|peer| (peer.node, !peer.sent.linked));
        peers.dedup_by_key(|peer| peer.node);
        peers.into_iter().filter_map(|peer| peer.address).collect()
    }
}

//! Runs the protocol on tokio: a task for each link, and a few timers.

mod debt_file;
mod inbound;
mod outbound;
mod shared;
mod timers;
mod wire;

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Instant;

use belfry_broker::{Namespace, RegistryObserver};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tracing::warn;

use self::outbound::Dialer;
use self::shared::Shared;
use crate::protocol::{Announcer, Identity, InterestKey, Sender};
use crate::{
    Acks, Config, LogPosition, LogSource, Message, PeerStatus, Sending, Sent, Sink, Status,
};

/// Opens streams to peers.
pub trait Connector: Send + Sync + 'static {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send;

    fn connect(&self, address: &str) -> impl Future<Output = io::Result<Self::Stream>> + Send;
}

/// One node's end of the bus. Its tasks stop when the last clone is dropped.
#[derive(Clone)]
pub struct Bus(Arc<Owner>);

/// For the sink, which the bus owns.
pub struct WeakBus(Weak<Owner>);

impl WeakBus {
    pub fn upgrade(&self) -> Option<Bus> {
        self.0.upgrade().map(Bus)
    }
}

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
        shared.spawn(&runtime, timers::keep_time(Arc::clone(&shared)));
        shared.spawn(&runtime, timers::forward_lazily(Arc::clone(&shared)));
        shared.spawn(&runtime, timers::record_debts(Arc::clone(&shared)));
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
        inbound::serve(self.shared(), stream).await;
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
        shared.has_peers_set.store(true, Ordering::Release);
        shared.check_inherited_lease();
        shared.changed.notify_waiters();
    }

    /// `node` has left the cluster for good. Subscribers whom it may still owe messages are told.
    pub fn retire(&self, node: u64) {
        self.shared().retire(node);
    }

    /// What the registry must tell of its subscriptions.
    pub fn registry_observer(&self) -> Arc<dyn RegistryObserver> {
        Arc::new(Subscriptions(Arc::clone(&self.shared().announcer)))
    }

    /// Tells the peers of the subscriptions so far. Returns what their confirmation must wait for.
    pub fn announce(&self) -> Option<Acks> {
        let shared = self.shared();
        let acks = shared.announcer.lock().announce(shared.now());
        acks.inspect(|_| shared.wake_readers())
    }

    /// Queues messages for the peers. While the bus [is congested](Self::is_congested) afterwards,
    /// the publisher should send no more.
    pub fn send(&self, messages: &[Message<'_>], sending: impl Into<Sending>) -> Sent {
        let (shared, sending) = (self.shared(), sending.into());
        if !sending.is_retained && shared.skipping.load(Ordering::Acquire) {
            return Sent::default();
        }
        shared.feed(|sender, now| sender.send(messages, sending, now))
    }

    pub fn downgrade(&self) -> WeakBus {
        WeakBus(Arc::downgrade(&self.0))
    }

    pub fn identity(&self) -> Identity {
        *self.shared().identity.read()
    }

    /// Whether a peer speaks version 1 of the bus, which knows no interests and no producers.
    pub fn has_outdated_peer(&self) -> bool {
        self.shared().outbound.lock().sender.has_outdated_peer()
    }

    /// The end of this node's stream.
    pub fn position(&self) -> u64 {
        self.shared().outbound.lock().sender.position()
    }

    /// Whether every live peer has this node's stream up to `position`.
    pub fn is_stable(&self, position: u64) -> bool {
        self.shared().stable_position.load(Ordering::Acquire) >= position
    }

    /// Waits for that, without hurrying the peers.
    pub async fn stable(&self, position: u64) {
        self.shared().until(|| self.is_stable(position)).await;
    }

    /// Adds to and removes from what this node tells its peers that it wants.
    pub fn change_interests(&self, added: &[InterestKey], removed: &[InterestKey]) {
        let mut announcer = self.shared().announcer.lock();
        added.iter().for_each(|key| announcer.add(*key));
        removed.iter().for_each(|key| announcer.remove(*key));
        drop(announcer);
        self.shared().wake_readers();
    }

    /// Waits until each peer that can be heard has sent all that it had when this was called.
    pub fn catch_up(&self) -> Option<Acks> {
        self.shared().announcer.lock().bump();
        self.announce()
    }

    /// The keys of the resumable subscriptions on this node and on those linked with it.
    pub fn resumable_keys(&self) -> Vec<InterestKey> {
        let mut keys = Vec::from_iter(self.shared().announcer.lock().resumable_keys());
        keys.extend(self.shared().outbound.lock().sender.resumable_keys());
        keys
    }

    /// Waits until every live peer has this node's stream up to `position`.
    pub fn flush(&self, position: u64) -> Option<Acks> {
        self.shared()
            .feed(|sender, now| sender.flush(position, now))
    }

    /// Waits until each live peer has all so far that it had a subscriber for.
    pub fn flush_interested(&self) -> Option<Acks> {
        self.shared().feed(Sender::flush_interested)
    }

    /// Names this node in a log entry whose publishes follow those up to `position` on the bus.
    pub fn log_source(&self, position: u64) -> LogSource {
        let identity = self.identity();
        LogSource {
            node: identity.node,
            incarnation: identity.incarnation,
            after: position,
        }
    }

    /// To be called as the log's publishes are applied. Calls `deliver` unless the bus delivers them.
    pub fn apply_logged<T>(
        &self,
        source: LogSource,
        position: LogPosition,
        messages: &[Message<'_>],
        deliver: impl FnOnce() -> T,
    ) -> Option<T> {
        let (shared, own) = (self.shared(), self.log_source(source.after));
        if source == own {
            shared.feed(|sender, now| sender.send_logged(position, messages, now));
        }
        if source.node == own.node {
            return Some(deliver());
        }
        let inbound = shared.inbound_from(source.node);
        // Held meanwhile, so that the link cannot deliver what follows them.
        let mut receiver = inbound.receiver.lock();
        receiver.takes_from_log(source, position).then(deliver)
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
        self.shared().status()
    }

    /// One address for each peer that is answering.
    pub fn live_peers(&self) -> Vec<String> {
        let mut peers = self.status().peers;
        peers.retain(|peer| peer.live);
        peers.sort_by_key(|peer| (peer.node, !peer.sent.linked));
        peers.dedup_by_key(|peer| peer.node);
        peers.into_iter().filter_map(|peer| peer.address).collect()
    }
}

struct Subscriptions(Arc<Mutex<Announcer>>);

impl RegistryObserver for Subscriptions {
    fn added(&self, namespace: Namespace, name: &[u8]) {
        let key = InterestKey::of_subscription(namespace, name);
        self.0.lock().add(key);
    }

    fn removed(&self, namespace: Namespace, name: &[u8]) {
        let key = InterestKey::of_subscription(namespace, name);
        self.0.lock().remove(key);
    }
}

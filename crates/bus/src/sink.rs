use std::collections::HashSet;
use std::pin::Pin;
use std::time::Duration;

use belfry_broker::Message;
use bytes::Bytes;

use crate::{InterestKey, LogPosition};

/// Names one request of one publisher, which may send it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Producer {
    pub id: u64,
    pub number: u64,
}

/// What is known of a batch from a peer.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub peer: u64,
    /// That of its first message. It is exact for all but shard messages.
    pub place: Place,
    pub age: Duration,
    pub producer: Option<Producer>,
}

#[derive(Clone, Copy, Debug)]
pub enum Place {
    Stream { incarnation: u64, sequence: u64 },
    Log(LogPosition),
}

/// The channels on which messages were lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    All,
    /// Each is (is it a shard channel, its name).
    Channels(HashSet<(bool, Bytes)>),
}

/// Something that a link waits for before it delivers more.
pub type Wait = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Takes what peers send. Deliveries for one peer never overlap, and must not send on the bus.
///
/// An `age` is never too high, so a subscription younger than it was made after the publish.
pub trait Sink: Send + Sync + 'static {
    /// Hands messages from a peer to local subscribers. `counts`, if given, is empty and wants the
    /// number of deliveries of each message.
    fn deliver(
        &self,
        arrival: Arrival,
        messages: &[Message<'_>],
        counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait>;

    /// Messages from `peer` are lost. `age` is that of the newest of them.
    fn gap(&self, peer: u64, gap: Gap, age: Duration);

    /// A link from `peer` goes on at `sequence`. With `has_jumped`, what came before is not all here.
    fn resumed(&self, _peer: u64, _incarnation: u64, _sequence: u64, _has_jumped: bool) {}

    /// A peer has resumable subscriptions with these keys, and waits for this to return.
    fn retain(&self, _keys: &[InterestKey]) {}

    /// `peer` has left the cluster.
    fn retired(&self, _peer: u64) {}

    /// `peer` went silent or restarted without a goodbye, perhaps with messages unsent.
    fn peer_lost(&self, peer: u64);

    /// What to wait for before `messages`, which log entry `index` carries too, and all that follows
    /// them. It may be asked again after a link breaks. Version 1 of the bus names no messages.
    fn marker(&self, index: u64, messages: &[Message<'_>]) -> Option<Wait>;
}

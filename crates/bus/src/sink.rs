use std::collections::HashSet;
use std::pin::Pin;
use std::time::Duration;

use belfry_broker::Message;
use bytes::Bytes;

/// The channels on which messages were lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    All,
    /// Each is (is it a shard channel, its name).
    Channels(HashSet<(bool, Bytes)>),
}

/// Something that a link waits for before it delivers more.
pub type Wait = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Takes what peers send. Calls for one peer never overlap, and must not call back into the bus.
///
/// An `age` is never too high, so a subscription younger than it was made after the publish.
pub trait Sink: Send + Sync + 'static {
    /// Hands messages from `peer` to local subscribers. `counts`, if given, is empty and wants the
    /// number of deliveries of each message.
    fn deliver(
        &self,
        peer: u64,
        messages: &[Message<'_>],
        age: Duration,
        counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait>;

    /// Messages from `peer` are lost. `age` is that of the newest of them.
    fn gap(&self, peer: u64, gap: Gap, age: Duration);

    /// `peer` went silent or restarted without a goodbye, perhaps with messages unsent.
    fn peer_lost(&self, peer: u64);

    /// What to wait for before `messages`, which log entry `index` carries too, and all that follows
    /// them. It may be asked again after a link breaks. Version 1 of the bus names no messages.
    fn marker(&self, index: u64, messages: &[Message<'_>]) -> Option<Wait>;
}

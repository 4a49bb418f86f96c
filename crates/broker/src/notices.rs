//! Telling subscribers what they may have missed.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use crate::broker::MANY_NAMES;
use crate::chunk::Chunk;
use crate::subscriber_set::SubscriberSet;
use crate::{Broker, CloseReason, Format, Outbox, run_long};

/// Which messages were lost.
#[derive(Debug, Clone, Copy)]
pub enum Missed<'a> {
    Anything,
    /// Messages of these channels, each with whether it is a shard channel.
    Channels(&'a [(bool, &'a [u8])]),
    /// Messages of any channel that starts with one of these.
    Prefixed(&'a [&'a [u8]]),
}

impl Broker {
    /// Tells each subscriber that may have missed something: a gRPC stream by `notice`, an encoded
    /// response, and a RESP connection by closing it after what it has been sent so far.
    /// Subscriptions made after `published_at` have missed nothing.
    pub fn report_gap(&self, missed: Missed<'_>, published_at: Option<Instant>, notice: &[u8]) {
        run_long(self.subscriptions() > MANY_NAMES, || {
            for outbox in self.concerned(missed, published_at) {
                if outbox.format().is_grpc() {
                    outbox.notify(notice);
                } else {
                    outbox.close(CloseReason::Gap);
                }
            }
        });
    }

    /// Sends an encoded response to every stream in `format` that has a subscription.
    pub fn notify_streams(&self, format: Format, notice: &[u8]) {
        let subscribers = self.outboxes().into_iter();
        subscribers
            .filter(|outbox| outbox.format() == format && outbox.subscriptions() > 0)
            .for_each(|outbox| outbox.notify(notice));
    }

    /// Whether any subscription matches one of these channels.
    pub fn has_subscribers(&self, channels: &[(bool, &[u8])]) -> bool {
        self.subscriptions() > 0 && !self.concerned(Missed::Channels(channels), None).is_empty()
    }

    /// How many deliveries a publish would have here now.
    pub fn receivers(&self, shard: bool, channel: &[u8]) -> usize {
        let mut receivers = 0;
        if self.subscriptions() > 0 {
            self.visit_subscribers(shard, channel, |subscribers| receivers += subscribers.len());
        }
        receivers
    }

    /// Visits those of the channel, and those of each pattern that matches it.
    fn visit_subscribers(
        &self,
        shard: bool,
        channel: &[u8],
        mut visit: impl FnMut(&SubscriberSet),
    ) {
        if let Some(subscribers) = self.channels(shard).get(channel) {
            visit(&subscribers);
        }
        if !shard {
            let index = self.patterns.read();
            let mut candidates = Vec::<&Arc<_>>::new();
            index.candidates(channel, &mut candidates);
            let matching = candidates
                .into_iter()
                .filter(|pattern| pattern.confirms(channel));
            matching.for_each(|pattern| visit(&pattern.subscribers.read()));
        }
    }

    fn concerned(&self, missed: Missed<'_>, published_at: Option<Instant>) -> Vec<Arc<Outbox>> {
        let mut concerned = HashMap::default();
        let mut add = |subscribers: &SubscriberSet| {
            concerned.extend(
                subscribers
                    .members()
                    .filter(|member| member.was_there(published_at))
                    .map(|member| (member.outbox.id(), Arc::clone(&member.outbox))),
            );
        };
        match missed {
            Missed::Anything => {
                self.channels(false)
                    .iter()
                    .chain(self.channels(true))
                    .for_each(|subscribers| add(&subscribers));
                self.patterns
                    .read()
                    .all()
                    .for_each(|pattern| add(&pattern.subscribers.read()));
            }
            Missed::Channels(channels) => {
                for &(shard, channel) in channels {
                    self.visit_subscribers(shard, channel, &mut add);
                }
            }
            Missed::Prefixed(prefixes) => {
                for subscribers in self.channels(false) {
                    if prefixes
                        .iter()
                        .any(|prefix| subscribers.key().starts_with(prefix))
                    {
                        add(&subscribers);
                    }
                }
                for pattern in self.patterns.read().all() {
                    let literal = pattern.glob.literal_prefix();
                    if prefixes
                        .iter()
                        .any(|prefix| literal.starts_with(prefix) || prefix.starts_with(literal))
                    {
                        add(&pattern.subscribers.read());
                    }
                }
            }
        }
        concerned.into_values().collect()
    }
}

impl Outbox {
    /// Queues bytes as a message is queued: not after a close, and within the backlog limit.
    pub fn notify(&self, notice: &[u8]) {
        self.notify_in_format(|_| notice.to_vec());
    }

    /// The same, for bytes that depend on the format at that moment. There may be none.
    pub fn notify_in_format(&self, encode: impl FnOnce(Format) -> Vec<u8>) {
        self.push(0, |state| {
            let (notice, memory) = (encode(state.format), &self.common.memory);
            if notice.is_empty() {
                return;
            }
            state.backlog += notice.len();
            state
                .queue
                .share(Arc::new(Chunk::new(notice, memory)), memory);
        });
    }
}

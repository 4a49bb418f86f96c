//! Telling subscribers what they may have missed.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use crate::audience::Audience;
use crate::broker::MANY_NAMES;
use crate::chunk::Chunk;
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
                if outbox.format() == Format::Grpc {
                    outbox.notify(notice);
                } else {
                    outbox.close(CloseReason::Gap);
                }
            }
        });
    }

    /// Sends an encoded response to every gRPC stream that has a subscription.
    pub fn notify_streams(&self, notice: &[u8]) {
        let subscribers = self.outboxes().into_iter();
        subscribers
            .filter(|outbox| outbox.format() == Format::Grpc && outbox.subscriptions() > 0)
            .for_each(|outbox| outbox.notify(notice));
    }

    fn concerned(&self, missed: Missed<'_>, published_at: Option<Instant>) -> Vec<Arc<Outbox>> {
        let mut concerned = HashMap::default();
        let mut add = |audience: &Audience| {
            concerned.extend(
                audience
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
                    .for_each(|audience| add(&audience));
                self.patterns
                    .read()
                    .all()
                    .for_each(|pattern| add(&pattern.audience.read()));
            }
            Missed::Channels(channels) => {
                for &(shard, channel) in channels {
                    if let Some(audience) = self.channels(shard).get(channel) {
                        add(&audience);
                    }
                    if !shard {
                        let index = self.patterns.read();
                        let mut candidates = Vec::<&Arc<_>>::new();
                        index.candidates(channel, &mut candidates);
                        let matching = candidates
                            .into_iter()
                            .filter(|pattern| pattern.confirms(channel));
                        matching.for_each(|pattern| add(&pattern.audience.read()));
                    }
                }
            }
            Missed::Prefixed(prefixes) => {
                for audience in self.channels(false) {
                    if prefixes
                        .iter()
                        .any(|prefix| audience.key().starts_with(prefix))
                    {
                        add(&audience);
                    }
                }
                for pattern in self.patterns.read().all() {
                    let literal = pattern.glob.literal_prefix();
                    if prefixes
                        .iter()
                        .any(|prefix| literal.starts_with(prefix) || prefix.starts_with(literal))
                    {
                        add(&pattern.audience.read());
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
        self.push(0, |state| {
            let (notice, memory) = (notice.to_vec(), &self.common.memory);
            state.backlog += notice.len();
            state
                .queue
                .share(Arc::new(Chunk::new(notice, memory)), memory);
        });
    }
}

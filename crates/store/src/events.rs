//! Passes on what applying the log brings about: to this node's subscribers, watchers and metrics.

use std::sync::Arc;

use belfry_broker::{Broker, DeferredWakes, Message, Missed, Origin, Pressure};
use belfry_keyspace::Effects;
use belfry_raft::unix_time_ms;

use crate::event_batch::EventBatch;
use crate::store::Store;
use crate::tracking::TrackerId;

/// The log's publishes wake their writers once for this much, or for each entry.
const UNWOKEN_BYTES: usize = 64 << 10;
const MESSAGE_OVERHEAD: usize = 32;

/// Delivers the publishes that are in the log to this node's subscribers.
pub trait PublishSink: Send + Sync {
    /// `token` is what their proposer gave, or empty. `ordinal` numbers the calls for the entry at
    /// `index`, alike on all nodes. `counted` gets each message's receivers.
    fn publish(
        &self,
        token: &[u8],
        index: u64,
        ordinal: u32,
        messages: &[Message<'_>],
        counted: &mut dyn FnMut(u64),
    ) -> Pressure;

    /// Whether key events must go through [`Self::notify`], with or without a subscriber here.
    fn keeps_events(&self) -> bool;

    /// Delivers key events. `ordinal` numbers the first among those of the entry at `index`.
    fn notify(
        &self,
        index: u64,
        ordinal: u32,
        messages: &[Message<'_>],
        origin: Origin<'_>,
    ) -> Pressure;

    /// The log is applied up to `index`, and has carried events or publishes. With `is_unheard`,
    /// nobody was told of them.
    fn applied(&self, index: u64, is_unheard: bool);
}

pub(crate) struct EventPublisher {
    store: Arc<Store>,
    broker: Arc<Broker>,
    publishes: Arc<dyn PublishSink>,
    gap_notice: Vec<u8>,
    /// Its log index and ordinal.
    next_publish: (u64, u32),
    /// The ordinal of the entry's next key event, if they are numbered.
    next_event: Option<u32>,
    /// What is yet to be passed on.
    pub effects: Effects,
    /// The entry is older than this process.
    is_replay: bool,
    pub counts: EventCounts,
    counts_before_entry: EventCounts,
    wakes: DeferredWakes,
    unwoken_bytes: usize,
    /// Who makes the present changes, if it wants no invalidations for them.
    spared: Option<TrackerId>,
}

/// Replicated counts, from which a node that skips entries knows what its subscribers missed.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct EventCounts {
    pub notifications: u64,
    pub publishes: u64,
}

impl EventPublisher {
    pub(crate) fn new(
        store: Arc<Store>,
        broker: Arc<Broker>,
        publishes: Arc<dyn PublishSink>,
        gap_notice: Vec<u8>,
    ) -> Self {
        Self {
            store,
            broker,
            publishes,
            gap_notice,
            next_publish: (0, 0),
            next_event: None,
            effects: Effects::default(),
            is_replay: true,
            counts: EventCounts::default(),
            counts_before_entry: EventCounts::default(),
            wakes: DeferredWakes::default(),
            unwoken_bytes: 0,
            spared: None,
        }
    }

    pub(crate) fn begin_entry(&mut self, index: u64, is_replay: bool) {
        (self.is_replay, self.next_publish) = (is_replay, (index, 0));
        self.counts_before_entry = self.counts;
        self.next_event = self.publishes.keeps_events().then_some(0);
    }

    fn wake_writers(&mut self) {
        self.wakes.wake_all();
        self.unwoken_bytes = 0;
    }

    pub(crate) fn end_entry(&mut self) {
        self.wake_writers();
        if self.counts != self.counts_before_entry {
            self.publishes.applied(self.next_publish.0, self.is_replay);
        }
    }

    pub(crate) fn skip_to(&self, index: u64) {
        self.publishes.applied(index, true);
    }

    /// Publishes the notifications so far.
    pub(crate) fn notify(&mut self) -> Pressure {
        let mut pressure = Pressure::default();
        let notifications = &mut self.effects.notifications;
        if notifications.is_empty() {
            return pressure;
        }
        self.counts.notifications += notifications.len() as u64;
        // A writer whose wake-up is deferred would sleep through these too.
        self.wakes.wake_all();
        if !self.is_replay && (self.next_event.is_some() || self.broker.subscriptions() > 0) {
            let mut deliver =
                |messages: &[Message<'_>], origin: Origin<'_>| match &mut self.next_event {
                    None => self.broker.publish(messages, origin, |_| ()),
                    Some(next) => {
                        let ordinal = std::mem::replace(next, *next + messages.len() as u32);
                        self.publishes
                            .notify(self.next_publish.0, ordinal, messages, origin)
                    }
                };
            let mut batch = EventBatch::default();
            for notification in notifications.iter() {
                notification.messages(|channel, payload| {
                    batch.push(notification.key, channel, payload);
                    if batch.is_full() {
                        pressure.merge(batch.publish(&mut deliver));
                    }
                });
            }
            pressure.merge(batch.publish(&mut deliver));
        }
        notifications.clear();
        pressure
    }

    /// Publishes a message from the log, after the events of the commands before it.
    pub(crate) fn publish(&mut self, token: &[u8], message: Message<'_>) -> (u64, Pressure) {
        let (mut receivers, mut pressure) = (0, self.notify());
        self.counts.publishes += 1;
        let (index, ordinal) = self.next_publish;
        self.next_publish.1 += 1;
        if !self.is_replay {
            let counted = &mut |count| receivers = count;
            let deliver = || (self.publishes).publish(token, index, ordinal, &[message], counted);
            pressure.merge(self.wakes.collect(deliver));
            self.unwoken_bytes += message.channel.len() + message.payload.len() + MESSAGE_OVERHEAD;
            if self.unwoken_bytes >= UNWOKEN_BYTES || !pressure.is_none() {
                self.wake_writers();
            }
        }
        (receivers, pressure)
    }

    /// Names the tracker that is not told of the changes from now on.
    #[inline]
    pub(crate) fn spare(&mut self, tracker: Option<TrackerId>) {
        if tracker != self.spared {
            self.record();
            self.spared = tracker;
        }
    }

    /// Moves the changes so far to the history, and invalidates their keys in clients' caches.
    pub(crate) fn record(&mut self) {
        if !self.is_replay {
            self.measure_expiries();
        }
        let effects = &mut self.effects;
        if !effects.changes.is_empty() {
            let changes = effects.changes.take();
            self.store.tracking.invalidate(&changes, self.spared);
            self.store.history.lock().record(changes);
        }
        if !effects.garbage.is_empty() {
            let garbage = std::mem::take(&mut effects.garbage);
            tokio::task::spawn_blocking(move || drop(garbage));
        }
    }

    /// Tells those who missed something that this node has jumped to the counts `now`.
    pub(crate) fn report_gap(&self, now: EventCounts) {
        let missed = if now.publishes != self.counts.publishes {
            Missed::Anything
        } else if now.notifications != self.counts.notifications {
            Missed::Prefixed(&[b"__key", b"__subkey"])
        } else {
            return;
        };
        self.broker.report_gap(missed, None, &self.gap_notice);
    }

    fn measure_expiries(&self) {
        let mut now = None;
        self.effects.changes.for_each_expiry(|deadline| {
            let late = now
                .get_or_insert_with(unix_time_ms)
                .saturating_sub(deadline);
            self.store.expiry_delay.observe(late as f64 / 1000.0);
        });
    }
}

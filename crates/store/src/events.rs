//! Passes on what applying the log brings about: to this node's subscribers, watchers and metrics.

use std::sync::Arc;

use belfry_broker::{Broker, Message, Missed, Origin, Pressure};
use belfry_keyspace::{Changed, Effects, FieldsChanged};
use belfry_raft::unix_time_ms;

use crate::Store;

/// How many effects there is room for between log entries.
const USUAL_EFFECTS: usize = 16 * 1024;

pub(crate) struct EventPublisher {
    store: Arc<Store>,
    broker: Arc<Broker>,
    gap_notice: Vec<u8>,
    /// What is yet to be passed on.
    pub effects: Effects,
    /// The entry is older than this process.
    pub is_replay: bool,
    pub counts: EventCounts,
}

/// Replicated counts, from which a node that skips entries knows what its subscribers missed.
#[derive(Clone, Copy, Default)]
pub(crate) struct EventCounts {
    pub notifications: u64,
    pub publishes: u64,
}

impl EventPublisher {
    pub(crate) fn new(store: Arc<Store>, broker: Arc<Broker>, gap_notice: Vec<u8>) -> Self {
        Self {
            store,
            broker,
            gap_notice,
            effects: Effects::default(),
            is_replay: true,
            counts: EventCounts::default(),
        }
    }

    /// Publishes the notifications so far.
    pub(crate) fn notify(&mut self) -> Pressure {
        let mut pressure = Pressure::default();
        let notifications = self.effects.notifications.drain(..);
        self.counts.notifications += notifications.len() as u64;
        if notifications.len() == 0 || self.is_replay || self.broker.subscriptions() == 0 {
            return pressure;
        }
        for notification in notifications {
            let origin = Origin {
                key: Some(&notification.key),
                ..Origin::default()
            };
            notification.messages(|channel, payload| {
                let message = Message {
                    shard: false,
                    channel,
                    payload,
                };
                pressure.merge(self.broker.publish(&[message], origin, |_| ()));
            });
        }
        pressure
    }

    /// Publishes a transaction's message, after the events of the commands before it.
    pub(crate) fn publish(&mut self, message: Message<'_>) -> (u64, Pressure) {
        let (mut receivers, mut pressure) = (0, self.notify());
        self.counts.publishes += 1;
        if !self.is_replay {
            pressure.merge(
                self.broker
                    .publish(&[message], Origin::default(), |count| receivers = count),
            );
        }
        (receivers, pressure)
    }

    /// Moves the changes so far to the history.
    pub(crate) fn record(&mut self) {
        if !self.is_replay {
            self.measure_expiries();
        }
        let effects = &mut self.effects;
        self.store
            .history
            .lock()
            .record(effects.changes.drain(..).collect());
        effects.size = 0;
        effects.changes.shrink_to(USUAL_EFFECTS);
        effects.notifications.shrink_to(USUAL_EFFECTS);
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
        let mut observe = |deadline: u64| {
            let late = now
                .get_or_insert_with(unix_time_ms)
                .saturating_sub(deadline);
            self.store.expiry_delay.observe(late as f64 / 1000.0);
        };
        for change in &self.effects.changes {
            match &change.what {
                Changed::Expired(deadline) => observe(*deadline),
                Changed::Fields(FieldsChanged::Expired, fields) => {
                    fields.iter().for_each(|field| observe(field.deadline));
                }
                _ => {}
            }
        }
    }
}

//! Passes on what applying the log brings about: to this node's subscribers, watchers and metrics.

use std::sync::Arc;

use belfry_broker::{Broker, Message, Missed, Origin, Pressure};
use belfry_keyspace::{Changed, Effects, FieldsChanged};
use belfry_proto::v1::NoticeKind;
use belfry_raft::unix_time_ms;

use super::Store;
use crate::grpc::notice;

/// How many effects there is room for between log entries.
const USUAL_EFFECTS: usize = 16 * 1024;

pub(super) struct Herald {
    store: Arc<Store>,
    broker: Arc<Broker>,
    /// What is yet to be passed on.
    pub effects: Effects,
    /// The entry is older than this process.
    pub is_replay: bool,
    pub told: Told,
}

/// Replicated counts, from which a node that skips entries knows what its subscribers missed.
#[derive(Clone, Copy, Default)]
pub(super) struct Told {
    pub notifications: u64,
    pub publishes: u64,
}

impl Herald {
    pub(super) fn new(store: Arc<Store>, broker: Arc<Broker>) -> Self {
        Self {
            store,
            broker,
            effects: Effects::default(),
            is_replay: true,
            told: Told::default(),
        }
    }

    /// Publishes the notifications so far.
    pub(super) fn notify(&mut self) -> Pressure {
        let mut pressure = Pressure::default();
        let notifications = self.effects.notifications.drain(..);
        self.told.notifications += notifications.len() as u64;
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
    pub(super) fn publish(&mut self, message: Message<'_>) -> (u64, Pressure) {
        let (mut receivers, mut pressure) = (0, self.notify());
        self.told.publishes += 1;
        if !self.is_replay {
            pressure.merge(
                self.broker
                    .publish(&[message], Origin::default(), |count| receivers = count),
            );
        }
        (receivers, pressure)
    }

    /// Moves the changes so far to the history.
    pub(super) fn record(&mut self) {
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
    pub(super) fn report_gap(&self, now: Told) {
        let missed = if now.publishes != self.told.publishes {
            Missed::Anything
        } else if now.notifications != self.told.notifications {
            Missed::Prefixed(&[b"__key", b"__subkey"])
        } else {
            return;
        };
        let notice = notice(
            NoticeKind::Gap,
            "this node caught up by snapshot, and skipped key events",
        );
        self.broker.report_gap(missed, None, &notice);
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

//! Figures for metrics and the status page.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::broker::MANY_NAMES;
use crate::{Broker, CloseReason, Format, run_long};

#[derive(Debug, Clone)]
pub struct Stats {
    pub deliveries: u64,
    /// As encoded for the wire.
    pub delivered_bytes: u64,
    /// Connections and streams with at least one subscription.
    pub subscribers: usize,
    pub subscriptions: usize,
    pub channels: usize,
    pub shard_channels: usize,
    pub patterns: usize,
    /// The memory that all backlogs take.
    pub backlog_bytes: usize,
    pub longest_backlog: usize,
    pub evictions: Vec<(CloseReason, u64)>,
}

/// A subscriber and how far behind it is.
#[derive(Debug, Clone)]
pub struct Backlog {
    pub id: u64,
    pub address: SocketAddr,
    pub format: Format,
    pub subscriptions: usize,
    pub bytes: usize,
}

impl Broker {
    pub fn stats(&self) -> Stats {
        let counters = &self.common.counters;
        let backlogs = self.backlogs();
        let evictions = counters.evictions.iter().map(|count| count.load(Relaxed));
        Stats {
            deliveries: counters.deliveries.load(Relaxed),
            delivered_bytes: counters.delivered_bytes.load(Relaxed),
            subscribers: backlogs.len(),
            subscriptions: self.subscriptions(),
            channels: self.channels(false).len(),
            shard_channels: self.channels(true).len(),
            patterns: self.patterns.read().len(),
            backlog_bytes: self.common.memory.used(),
            longest_backlog: backlogs.first().map_or(0, |backlog| backlog.bytes),
            evictions: CloseReason::EVICTIONS.into_iter().zip(evictions).collect(),
        }
    }

    /// Every subscriber, the furthest behind first.
    pub fn backlogs(&self) -> Vec<Backlog> {
        let subscribers = self
            .outboxes()
            .into_iter()
            .filter(|outbox| outbox.subscriptions() > 0);
        let mut backlogs: Vec<_> = subscribers
            .map(|outbox| Backlog {
                id: outbox.id(),
                address: outbox.address(),
                format: outbox.format(),
                subscriptions: outbox.subscriptions(),
                bytes: outbox.backlog(),
            })
            .collect();
        backlogs.sort_unstable_by_key(|backlog| Reverse(backlog.bytes));
        backlogs
    }

    /// Of the channels that `keep` accepts, the `most` with the most subscribers, and how many.
    pub fn top_channels(
        &self,
        most: usize,
        keep: impl Fn(&[u8]) -> bool,
    ) -> Vec<(Arc<[u8]>, usize)> {
        run_long(self.subscriptions() > MANY_NAMES, || {
            let mut top = BinaryHeap::new();
            for subscribers in self
                .channels(false)
                .iter()
                .filter(|subscribers| keep(subscribers.key()))
            {
                top.push((Reverse(subscribers.len()), Arc::clone(subscribers.key())));
                if top.len() > most {
                    top.pop();
                }
            }
            top.into_sorted_vec()
                .into_iter()
                .map(|(Reverse(subscribers), name)| (name, subscribers))
                .collect()
        })
    }
}

//! This node's copy of the keyspace, shared between the state machine and those who read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use belfry_broker::run_long;
use belfry_keyspace::{DATABASES, DatabaseStats, Keyspace, NEVER};
use belfry_raft::unix_time_ms;
use parking_lot::{Mutex, MutexGuard, RwLock};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::watch;

use crate::history::History;
use crate::scripts::ScriptCache;
use crate::tracking::Tracking;
use crate::turns::Turns;
use crate::waiters::Waiters;

const SHORT_LOCK_WAIT: Duration = Duration::from_millis(1);
const MOST_PARKED: u64 = 32;

pub struct Store {
    pub(crate) keyspace: Mutex<Keyspace>,
    lock_queue: tokio::sync::Mutex<()>,
    /// How many threads wait for a long write.
    parked: AtomicU64,
    pub(crate) history: Mutex<History>,
    /// Apart from the keyspace, so that a long script does not hold up one that only publishes.
    pub(crate) scripts: RwLock<ScriptCache>,
    pub(crate) waiters: Waiters,
    pub tracking: Tracking,
    pub(crate) turns: Turns,
    /// The last log entry to be applied.
    pub(crate) applied: watch::Sender<u64>,
    /// Receivers hear only of its moving earlier.
    pub(crate) first_deadline: watch::Sender<u64>,
    /// The latest entry that a marker waited for in vain.
    missed: AtomicU64,
    /// Seconds from a deadline to the removal on this node.
    pub expiry_delay: Histogram,
}

impl Store {
    pub fn new(history_bytes: usize, tracked_keys: usize) -> Arc<Self> {
        Arc::new(Self {
            keyspace: Mutex::default(),
            lock_queue: tokio::sync::Mutex::default(),
            parked: AtomicU64::new(0),
            history: Mutex::new(History::new(history_bytes)),
            scripts: RwLock::default(),
            waiters: Waiters::default(),
            tracking: Tracking::new(tracked_keys),
            turns: Turns::default(),
            applied: watch::Sender::new(0),
            first_deadline: watch::Sender::new(NEVER),
            missed: AtomicU64::new(0),
            expiry_delay: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
        })
    }

    /// A large write holds the lock for long, which must not stall the caller's other tasks.
    pub(crate) fn keyspace(&self) -> MutexGuard<'_, Keyspace> {
        let soon = self.keyspace.try_lock_for(SHORT_LOCK_WAIT);
        soon.unwrap_or_else(|| {
            self.parked.fetch_add(1, Relaxed);
            let keyspace = run_long(true, || self.keyspace.lock());
            self.parked.fetch_sub(1, Relaxed);
            keyspace
        })
    }

    /// Waits for a write that holds the keyspace, with one thread for all who wait. With one each, a
    /// long script would use up the runtime's threads and stall deliveries.
    pub(crate) async fn unlocked(&self) {
        if self.keyspace.is_locked() {
            let _turn = self.lock_queue.lock().await;
            drop(self.keyspace());
        }
    }

    /// Whether whoever can do without [`keyspace`](Self::keyspace) should, to spare a thread.
    pub(crate) fn is_crowded(&self) -> bool {
        self.parked.load(Relaxed) >= MOST_PARKED
    }

    pub fn stats(&self) -> [DatabaseStats; DATABASES] {
        self.keyspace().stats(unix_time_ms())
    }

    /// How many commands and calls are blocked on this node.
    pub fn blocked(&self) -> usize {
        self.waiters.len()
    }

    pub fn key_count(&self) -> usize {
        self.stats().iter().map(|database| database.keys).sum()
    }

    /// The bytes that count towards `max-keyspace`.
    pub fn size(&self) -> u64 {
        self.keyspace().size()
    }

    /// What to wait for until the log entry `index` has been applied, if anything. Pub/sub needs no
    /// quorum, so that gives up after `patience`, and nobody waits again until this node has caught up.
    pub fn reach(
        self: &Arc<Self>,
        index: u64,
        patience: Duration,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let (store, mut applied) = (Arc::clone(self), self.applied.subscribe());
        let is_worth_waiting = (self.missed.load(Relaxed)..index).contains(&*applied.borrow());
        is_worth_waiting.then_some(async move {
            let reached = async { drop(applied.wait_for(|&applied| applied >= index).await) };
            if tokio::time::timeout(patience, reached).await.is_err() {
                store.missed.fetch_max(index, Relaxed);
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_node_that_is_behind_holds_up_publishes_only_once() {
        let store = Store::new(0, 0);
        let waits = |applied, marker| {
            store.applied.send_replace(applied);
            store.reach(marker, Duration::ZERO).is_some()
        };
        assert!(!waits(1, 1) && waits(1, 10));
        store.reach(10, Duration::ZERO).unwrap().await;
        assert!(!waits(2, 11) && !waits(9, 12));
        assert!(waits(12, 13));
    }
}

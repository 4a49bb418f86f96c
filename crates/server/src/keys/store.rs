//! This node's copy of the keyspace, shared between the state machine and those who read it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use belfry_broker::run_long;
use belfry_keyspace::{DATABASES, DatabaseStats, Keyspace, NEVER};
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::watch;

use super::history::History;
use super::now_ms;

/// How long a peer's publishes wait for the transaction that they follow.
const MARKER_PATIENCE: Duration = Duration::from_secs(2);
const SHORT_LOCK_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct Store {
    pub(super) keyspace: Mutex<Keyspace>,
    pub(super) history: Mutex<History>,
    /// The last log entry to be applied.
    pub(super) applied: watch::Sender<u64>,
    /// Receivers hear only of its moving earlier.
    pub(super) first_deadline: watch::Sender<u64>,
    /// The applied entry at which a marker was last waited for in vain.
    stuck_at: AtomicU64,
    /// Seconds from a deadline to the removal on this node.
    pub expiry_delay: Histogram,
}

impl Store {
    pub(crate) fn new(history_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            keyspace: Mutex::default(),
            history: Mutex::new(History::new(history_bytes)),
            applied: watch::Sender::new(0),
            first_deadline: watch::Sender::new(NEVER),
            stuck_at: AtomicU64::new(u64::MAX),
            expiry_delay: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
        })
    }

    /// A large write holds the lock for long, which must not stall the caller's other tasks.
    pub(super) fn keyspace(&self) -> MutexGuard<'_, Keyspace> {
        let soon = self.keyspace.try_lock_for(SHORT_LOCK_WAIT);
        soon.unwrap_or_else(|| run_long(true, || self.keyspace.lock()))
    }

    pub(crate) fn stats(&self) -> [DatabaseStats; DATABASES] {
        self.keyspace().stats(now_ms())
    }

    pub(crate) fn key_count(&self) -> usize {
        self.stats().iter().map(|database| database.keys).sum()
    }

    /// The bytes that count towards `max-keyspace`.
    pub(crate) fn size(&self) -> u64 {
        self.keyspace().size()
    }

    /// Waits until the log entry `index` has been applied. Pub/sub needs no quorum, so it gives up
    /// after a while, and then waits no more until the log moves again.
    pub(crate) async fn reach(&self, index: u64) {
        let mut applied = self.applied.subscribe();
        if self.stuck_at.load(Relaxed) == *applied.borrow() {
            return;
        }
        let reached = async { drop(applied.wait_for(|&applied| applied >= index).await) };
        if tokio::time::timeout(MARKER_PATIENCE, reached)
            .await
            .is_err()
        {
            self.stuck_at.store(*self.applied.borrow(), Relaxed);
        }
    }
}

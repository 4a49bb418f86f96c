//! The bound on client connections.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Notify;

/// Descriptors kept for peers, Raft's files, probes and telling clients that the node is full.
const RESERVED_DESCRIPTORS: u64 = 128;
/// How long a client that is turned away has to hear why.
pub(crate) const REFUSAL_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error("max number of clients reached")]
pub(crate) struct Full;

pub(crate) struct Admission {
    pub limit: usize,
    open: AtomicUsize,
    pub accepted: AtomicU64,
    pub refused: AtomicU64,
    emptied: Notify,
}

impl Admission {
    /// Raises the process's limit on file descriptors as far as it may, and stays within it.
    pub(crate) fn new(max_connections: usize) -> std::io::Result<Self> {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let wanted = (max_connections as u64)
            .saturating_add(RESERVED_DESCRIPTORS)
            .clamp(soft, hard);
        let descriptors =
            setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        let room = descriptors
            .saturating_sub(RESERVED_DESCRIPTORS)
            .max(descriptors / 2);
        Ok(Self {
            limit: room.min(max_connections as u64) as usize,
            open: AtomicUsize::new(0),
            accepted: AtomicU64::new(0),
            refused: AtomicU64::new(0),
            emptied: Notify::new(),
        })
    }

    pub(crate) fn open(&self) -> usize {
        self.open.load(Relaxed)
    }

    pub(crate) async fn all_closed(&self) {
        while self.open() > 0 {
            self.emptied.notified().await;
        }
    }

    /// Counts a connection, even one that is refused, until it has [left](Self::leave).
    pub(crate) fn enter(&self) -> Result<(), Full> {
        if self.open.fetch_add(1, Relaxed) < self.limit {
            self.accepted.fetch_add(1, Relaxed);
            return Ok(());
        }
        let refused = self.refused.fetch_add(1, Relaxed) + 1;
        if refused.is_power_of_two() {
            tracing::warn!(
                limit = self.limit,
                refused,
                "refusing clients: max-connections is reached"
            );
        }
        Err(Full)
    }

    pub(crate) fn leave(&self) {
        if self.open.fetch_sub(1, Relaxed) == 1 {
            self.emptied.notify_one();
        }
    }
}

//! The bound on client connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::Notify;

use crate::node::Node;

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
}

/// Counts one client connection towards the limit, until dropped.
pub(crate) struct ConnectionPermit(Arc<Node>);

impl Node {
    pub(crate) fn admit(self: &Arc<Self>) -> Result<ConnectionPermit, Full> {
        let admission = &self.admission;
        let permit = ConnectionPermit(Arc::clone(self));
        if admission.open.fetch_add(1, Relaxed) < admission.limit {
            admission.accepted.fetch_add(1, Relaxed);
            return Ok(permit);
        }
        let refused = admission.refused.fetch_add(1, Relaxed) + 1;
        if refused.is_power_of_two() {
            tracing::warn!(
                limit = admission.limit,
                refused,
                "refusing clients: max-connections is reached"
            );
        }
        Err(Full)
    }
}

impl ConnectionPermit {
    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.0
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        if self.0.admission.open.fetch_sub(1, Relaxed) == 1 {
            self.0.admission.emptied.notify_one();
        }
    }
}

use std::sync::atomic::AtomicU64;

use parking_lot::RwLock;

/// The gate that publishes pass, and their count.
#[derive(Default)]
pub(crate) struct Intake {
    pub is_closed: RwLock<bool>,
    pub messages: AtomicU64,
    /// Payload bytes.
    pub bytes: AtomicU64,
}

impl Intake {
    /// Once this returns, each publish is either wholly queued or refused.
    pub(crate) fn close(&self) {
        *self.is_closed.write() = true;
    }
}

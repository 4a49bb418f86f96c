//! Running totals. Publishers pay two additions per batch.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::CloseReason;

#[derive(Default)]
pub(crate) struct Counters {
    pub deliveries: AtomicU64,
    pub delivered_bytes: AtomicU64,
    pub evictions: [AtomicU64; CloseReason::EVICTIONS.len()],
}

impl Counters {
    #[inline]
    pub(crate) fn count_deliveries(&self, messages: u64, bytes: u64) {
        if messages > 0 {
            self.deliveries.fetch_add(messages, Relaxed);
            self.delivered_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// Returns whether `reason` is an eviction.
    pub(crate) fn count_eviction(&self, reason: CloseReason) -> bool {
        let position = CloseReason::EVICTIONS
            .iter()
            .position(|eviction| *eviction == reason);
        position
            .map(|position| self.evictions[position].fetch_add(1, Relaxed))
            .is_some()
    }
}

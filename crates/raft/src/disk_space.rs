//! What this node knows of its own and its peers' disk space.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A peer that stops saying so may be gone for good. This outlasts a greeting's timeout.
const REPORT_LIFE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct DiskSpace {
    pub is_low_here: AtomicBool,
    pub is_low_anywhere: AtomicBool,
    /// When each peer last said that it was short.
    reports: Mutex<BTreeMap<u64, Instant>>,
}

impl DiskSpace {
    pub fn heard(&self, peer: u64, is_low: bool) {
        match is_low {
            true => self.reports.lock().insert(peer, Instant::now()),
            false => self.reports.lock().remove(&peer),
        };
        self.conclude();
    }

    pub fn conclude(&self) {
        let mut reports = self.reports.lock();
        reports.retain(|_, heard| heard.elapsed() < REPORT_LIFE);
        let is_low = self.is_low_here.load(Relaxed) || !reports.is_empty();
        self.is_low_anywhere.store(is_low, Relaxed);
    }
}

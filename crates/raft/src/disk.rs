//! Whether any member is short of disk space. Every member stores every stream, so one that is
//! tells the others, and they record it in their proposals.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::files::blocking;
use crate::membership::greet_all;
use crate::node::Node;

const CHECK_PAUSE: Duration = Duration::from_millis(250);
const REPORT_PAUSE: Duration = Duration::from_secs(1);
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

    fn conclude(&self) {
        let mut reports = self.reports.lock();
        reports.retain(|_, heard| heard.elapsed() < REPORT_LIFE);
        let is_low = self.is_low_here.load(Relaxed) || !reports.is_empty();
        self.is_low_anywhere.store(is_low, Relaxed);
    }
}

pub async fn watch(node: &Node) {
    tokio::join!(measure(node), report(node));
}

async fn measure(node: &Node) {
    let least = u128::from(node.options.min_free_disk);
    loop {
        let path = node.options.data_dir.clone();
        if let Ok(disk) = blocking(move || Ok(statvfs(&path)?)).await {
            // As `df` counts: what is reserved for root is neither used nor free.
            let used = u128::from(disk.blocks().saturating_sub(disk.blocks_free()));
            let free = u128::from(disk.blocks_available());
            let is_low = free * 100 < (used + free) * least;
            match (node.disk.is_low_here.swap(is_low, Relaxed), is_low) {
                (false, true) => {
                    tracing::warn!("less than min-free-disk is free: streams take no new entries");
                }
                (true, false) => tracing::info!("the disk has room again"),
                _ => {}
            }
        }
        node.disk.conclude();
        sleep(CHECK_PAUSE).await;
    }
}

async fn report(node: &Node) {
    let mut was_low = false;
    loop {
        sleep(REPORT_PAUSE).await;
        let is_low = node.disk.is_low_here.load(Relaxed);
        if std::mem::replace(&mut was_low, is_low) || is_low {
            greet_all(node).await;
        }
    }
}

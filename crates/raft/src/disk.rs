//! Whether any member is short of disk space. Every member stores every stream, so one that is
//! tells the others, and they record it in their proposals.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::statvfs::statvfs;
use tokio::time::sleep;

use crate::files::blocking;
use crate::membership::greet_all;
use crate::node::Node;

const CHECK_PAUSE: Duration = Duration::from_millis(250);
const REPORT_PAUSE: Duration = Duration::from_secs(1);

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

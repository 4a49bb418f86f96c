//! Takes a snapshot when enough has been applied, and trims the log; or when that frees blocks.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::sleep;

use crate::files::blocking;
use crate::node::Node;
use crate::store::Core;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const OBSOLETE_CHECK_PAUSE: Duration = Duration::from_secs(2);

pub async fn run(node: &Node, core: &Core) {
    let replica = &node.replica;
    let mut applied = replica.applied.subscribe();
    let mut previous = replica.snapshots.last_index();
    loop {
        // Growing with the snapshot keeps the cost of compaction in proportion to the writes.
        let threshold = || node.options.snapshot_after.max(replica.snapshots.bytes());
        let backlog = tokio::select! {
            _ = applied.wait_for(|_| replica.backlog.load(Relaxed) >= threshold()) => {
                replica.backlog.swap(0, Relaxed)
            }
            () = obsolete_blocks(node) => 0,
            () = node.snapshot_wanted.notified() => 0,
        };
        let compact = async {
            let index = take_snapshot(node, core).await?;
            if backlog > 0 {
                trim_log(node, core, std::mem::replace(&mut previous, index), index).await?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = compact.await {
            tracing::warn!(%error, "cannot write a snapshot, so the log keeps growing");
            replica.backlog.fetch_add(backlog, Relaxed);
            sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

/// Resolves once a new snapshot would free more than it takes to write.
async fn obsolete_blocks(node: &Node) {
    let snapshots = &node.replica.snapshots;
    loop {
        sleep(OBSOLETE_CHECK_PAUSE).await;
        if snapshots.blocks.stats().obsolete_bytes > snapshots.bytes() {
            return;
        }
    }
}

/// Gives the index of its last entry.
async fn take_snapshot(node: &Node, core: &Core) -> io::Result<u64> {
    let replica = node.replica.clone();
    let mut snapshot = blocking(move || replica.write_snapshot(false)).await?;
    let index = snapshot
        .applied
        .meta
        .last_log_id
        .map_or(0, |last| last.index);
    let bytes = snapshot.bytes;

    // A snapshot must not get ahead of the core, nor of the log on disk.
    let wait = core.wait(None);
    wait.applied_index_at_least(Some(index), "snapshot")
        .await
        .map_err(io::Error::other)?;
    node.log().ok_or(io::ErrorKind::Interrupted)?.sync().await?;
    let snapshots = node.replica.snapshots.clone();
    blocking(move || snapshots.publish(&mut snapshot)).await?;

    core.trigger().snapshot().await.map_err(io::Error::other)?;
    wait.metrics(
        |now| now.snapshot.is_some_and(|last| last.index >= index),
        "snapshot",
    )
    .await
    .map_err(io::Error::other)?;
    tracing::debug!(index, bytes, "wrote a snapshot");
    Ok(index)
}

async fn trim_log(node: &Node, core: &Core, previous: u64, index: u64) -> io::Result<()> {
    // The entries since the previous snapshot stay, so that a follower which lags a little gets
    // them, and their events, and not a snapshot and a gap.
    let is_alone = node.status.borrow().members.len() == 1;
    let obsolete = if is_alone { index } else { previous };
    core.trigger()
        .purge_log(obsolete)
        .await
        .map_err(io::Error::other)
}

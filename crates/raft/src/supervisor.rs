//! Raft's thread: it runs openraft's core and the tasks around it, and after a disk failure starts
//! them again once the disk takes writes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::runtime;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::net::Network;
use crate::node::{Node, Running};
use crate::status::Role;
use crate::store::{Log, LogStore, MachineAdapter, blocking};
use crate::types::{self, Core};
use crate::{compaction, forward, level, membership, monitor, reads};

const DISK_RETRY: Duration = Duration::from_secs(1);

/// Starts the thread. The token is cancelled when it has ended.
pub fn spawn(
    node: Arc<Node>,
    log: io::Result<Log>,
) -> io::Result<(runtime::Handle, CancellationToken)> {
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .thread_name("belfry-store")
        .build()?;
    let handle = runtime.handle().clone();
    let stopped = CancellationToken::new();
    let ended = stopped.clone().drop_guard();
    std::thread::Builder::new()
        .name("belfry-raft".to_owned())
        .spawn(move || {
            runtime.block_on(serve(&node, log));
            // A snapshot that is being written is of no more use.
            runtime.shutdown_timeout(Duration::from_millis(200));
            node.directory.unlock();
            drop(ended);
        })?;
    Ok((handle, stopped))
}

async fn serve(node: &Arc<Node>, mut log: io::Result<Log>) {
    let mut status = node.status.subscribe();
    tokio::select! {
        () = supervise(node, &mut log) => {}
        () = forward::expire_late(node) => {}
        () = node.stopping.cancelled() => {}
        _ = status.wait_for(|now| now.role == Role::Removed) => {}
    }
    halt(node, &log, node.unavailable()).await;
    node.stopping.cancelled().await;
}

async fn supervise(node: &Arc<Node>, log: &mut io::Result<Log>) {
    loop {
        let cause = match log {
            Ok(log) => {
                let Err(fault) = run(node, log).await;
                log.failure().unwrap_or_else(|| fault.to_string())
            }
            Err(error) => error.to_string(),
        };
        node.status.send_modify(|status| {
            if status.storage_error.replace(cause.clone()).as_ref() != Some(&cause) {
                tracing::error!(%cause, "storage failed: this node refuses writes until it recovers");
            }
            status.leader = None;
            if status.role == Role::Leader {
                status.role = Role::Follower;
            }
        });
        halt(node, log, Error::Storage(cause)).await;
        sleep(DISK_RETRY).await;
        let (directory, chunk_bytes) = (node.directory.clone(), node.options.chunk_bytes());
        *log = blocking(move || {
            directory.probe()?;
            Log::open(&directory.log_path(), chunk_bytes)
        })
        .await;
    }
}

/// Runs one core until it fails.
async fn run(node: &Arc<Node>, log: &Log) -> io::Result<Infallible> {
    node.replica.meet_log(log.bounds()?.last_log_id);
    let machine = MachineAdapter::load(node.replica.clone()).await?;
    let (config, network) = (Arc::new(types::config()), Network(node.clone()));
    let core = Core::new(
        node.id,
        config,
        network,
        LogStore::new(log.clone(), node.directory.clone()),
        machine,
    )
    .await;
    let core = core.map_err(io::Error::other)?;
    *node.running.write() = Some(Running {
        core: core.clone(),
        log: log.clone(),
    });
    node.proposals.open();
    let _ = node.reads.loaded.set(());
    if node
        .status
        .send_if_modified(|status| status.storage_error.take().is_some())
    {
        tracing::info!("storage works again");
    }

    // Each has a task of its own, so that a write wakes only the one that it concerns.
    let mut tasks = tokio::task::JoinSet::new();
    macro_rules! spawn {
        ($($task:path),*) => {$({
            let (node, core) = (node.clone(), core.clone());
            tasks.spawn(async move { $task(&node, &core).await });
        })*};
    }
    spawn!(
        forward::send_to_leader,
        reads::serve,
        compaction::run,
        membership::discover,
        membership::tend,
        level::ask_members
    );
    monitor::run(node, &core).await;
    tasks.shutdown().await;
    let fatal = core.metrics().borrow_watched().running_state.clone().err();
    Err(io::Error::other(fatal.unwrap_or(Fatal::Stopped)))
}

async fn halt(node: &Node, log: &io::Result<Log>, error: Error) {
    node.proposals.close(error);
    let running = node.running.write().take();
    if let Some(Running { core, .. }) = running {
        let _ = core.shutdown().await;
    }
    if let Ok(log) = log {
        log.close();
    }
}

//! Raft's thread: it runs openraft's core and the tasks around it, and after a disk failure starts
//! them again once the disk takes writes.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::errors::Fatal;
use tokio::runtime;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::files::blocking;
use crate::log::{Log, Scan};
use crate::network::Network;
use crate::node::{Node, Running};
use crate::status::Role;
use crate::store::{Core, LogStore, MachineAdapter};
use crate::{blocks, compaction, disk, forward, membership, monitor, reads, types};

const DISK_RETRY: Duration = Duration::from_secs(1);

/// How often waiting requests are checked against their time limit.
const EXPIRY_TICK: Duration = Duration::from_millis(100);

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
            node.replica.snapshots.blocks.close();
            node.directory.unlock();
            drop(ended);
        })?;
    Ok((handle, stopped))
}

async fn serve(node: &Arc<Node>, mut log: io::Result<Log>) {
    let mut status = node.status.subscribe();
    tokio::select! {
        () = supervise(node, &mut log) => {}
        () = expire_requests(node) => {}
        () = disk::watch(node) => {}
        () = blocks::keep_repairing(node) => {}
        () = node.stopping.cancelled() => {}
        _ = status.wait_for(|now| now.role == Role::Removed) => {}
    }
    halt(node, &log, node.unavailable()).await;
    node.stopping.cancelled().await;
}

async fn expire_requests(node: &Node) {
    loop {
        sleep(EXPIRY_TICK.min(node.leader_wait() / 16)).await;
        if let Some(cutoff) = node.expired_before() {
            let error = node.unavailable();
            node.proposals.expire(cutoff, &error);
            let is_behind = error == Error::NoQuorum && node.status.borrow().leader.is_some();
            node.reads
                .expire(cutoff, if is_behind { Error::CatchingUp } else { error });
        }
    }
}

/// Empties a damaged directory, but only once there is a cluster to fill it again.
async fn heal(node: &Node, damage: &io::Error) {
    tracing::error!(%damage, "waiting for the peers, to copy the data from them");
    loop {
        if membership::peers_have_leader(node).await {
            let directory = node.directory.clone();
            match blocking(move || directory.set_aside()).await {
                Ok(folder) => {
                    let kept_in = folder.display();
                    return tracing::warn!(%kept_in, "set the damaged data aside; joining as a new node");
                }
                Err(error) => tracing::error!(%error, "cannot set the damaged data aside"),
            }
        }
        sleep(DISK_RETRY).await;
    }
}

async fn reopen(node: &Node) -> io::Result<Log> {
    let (directory, file_bytes) = (node.directory.clone(), node.options.log_file_bytes());
    let blocks = node.replica.snapshots.blocks.clone();
    blocking(move || {
        directory.probe()?;
        blocks.wait_for_room()?;
        let scan = Scan::read(&directory.log_path()).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                io::Error::other(format!("the log is damaged: {error}; restart the node"))
            }
            _ => error,
        })?;
        Log::open(scan, file_bytes)
    })
    .await
}

async fn supervise(node: &Arc<Node>, log: &mut io::Result<Log>) {
    if let Err(damage) = log
        && damage.kind() == io::ErrorKind::InvalidData
    {
        node.proposals.close(Error::Storage(damage.to_string()));
        heal(node, damage).await;
        *log = reopen(node).await;
    }
    let mut has_logged = false;
    loop {
        let cause = match log {
            Ok(log) => {
                let Err(fault) = run(node, log).await;
                log.failure().unwrap_or_else(|| fault.to_string())
            }
            Err(error) => error.to_string(),
        };
        if !has_logged || node.status.borrow().storage_error.as_ref() != Some(&cause) {
            has_logged = true;
            tracing::error!(%cause, "storage failed: this node refuses writes until it recovers");
        }
        node.status.send_modify(|status| {
            status.storage_error = Some(cause.clone());
            status.leader = None;
            if status.role == Role::Leader {
                status.role = Role::Follower;
            }
        });
        halt(node, log, Error::Storage(cause)).await;
        sleep(DISK_RETRY).await;
        *log = reopen(node).await;
    }
}

/// Runs one core until it fails.
async fn run(node: &Arc<Node>, log: &Log) -> io::Result<Infallible> {
    node.replica.note_log_end(log.state().last);
    let machine = MachineAdapter::load(node.replica.clone(), log.clone()).await?;
    let (config, network) = (Arc::new(types::config()), Network(node.clone()));
    let core = Core::new(
        node.id,
        config,
        network,
        LogStore {
            log: log.clone(),
            directory: node.directory.clone(),
        },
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
        compaction::run,
        membership::discover,
        membership::maintain,
        membership::ask_levels
    );
    let (reading, read_core) = (node.clone(), core.clone());
    tasks.spawn_on(
        async move { reads::serve(&reading, &read_core).await },
        &node.callers,
    );
    monitor::run(node, &core).await;
    tasks.shutdown().await;
    let fatal = core.metrics().borrow_watched().running_state.clone().err();
    Err(io::Error::other(fatal.unwrap_or(Fatal::Stopped)))
}

async fn halt(node: &Node, log: &io::Result<Log>, error: Error) {
    node.set_has_leader(false);
    node.reads.expire(Instant::now(), error.clone());
    node.proposals.close(error);
    let running = node.running.write().take();
    if let Some(Running { core, .. }) = running {
        let _ = core.shutdown().await;
    }
    if let Ok(log) = log {
        log.close();
    }
}

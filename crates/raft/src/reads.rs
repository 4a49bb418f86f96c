//! Linearizable reads: the leader names an index, and the reader waits until it is applied here.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use belfry_proto::peer::ReadIndexRequest;
use openraft::ReadPolicy;
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::error::Error;
use crate::net::{Link, promptly};
use crate::node::Node;
use crate::types::{Core, RETRY};

#[derive(Default)]
pub struct Reads {
    waiting: Mutex<Vec<oneshot::Sender<u64>>>,
    arrived: Notify,
    /// This node is the only member and has applied its whole log once, so nobody can know more.
    pub alone: AtomicBool,
    /// The machine has what this node's disk held at the start.
    pub loaded: SetOnce<()>,
}

pub async fn loaded(node: &Node) -> Result<(), Error> {
    if node.reads.loaded.initialized() {
        return Ok(());
    }
    if let Some(error) = node.failure() {
        return Err(error);
    }
    let loaded = timeout(node.patience(), node.reads.loaded.wait()).await;
    loaded.map(drop).map_err(|_| node.unavailable())
}

pub async fn barrier(node: &Node) -> Result<(), Error> {
    if node.reads.alone.load(SeqCst) {
        return Ok(());
    }
    if let Some(error) = node.failure() {
        return Err(error);
    }
    let deadline = Instant::now() + node.patience();
    let (answer, index) = oneshot::channel();
    {
        let mut waiting = node.reads.waiting.lock();
        // Readers give up in the order they came, and nobody serves them while the node loads.
        if waiting.len() == waiting.capacity() {
            waiting.retain(|reader| !reader.is_closed());
        }
        waiting.push(answer);
    }
    node.reads.arrived.notify_one();
    let Ok(Ok(index)) = timeout_at(deadline, index).await else {
        return Err(node.unavailable());
    };
    let mut applied = node.replica.applied.subscribe();
    if timeout_at(deadline, applied.wait_for(|applied| *applied >= index))
        .await
        .is_err()
    {
        return Err(Error::CatchingUp);
    }
    // The borrow holds back the monitor, which clears the flag once it has published a new member.
    let status = node.status.borrow();
    if status.members.len() == 1 && status.leader == Some(status.node_id) {
        node.reads.alone.store(true, SeqCst);
    }
    Ok(())
}

/// Asks the leader once for all the readers that came before the question was sent.
pub async fn serve(node: &Node, core: &Core) {
    let mut link = Link::new(node.id);
    let mut readers = Vec::new();
    loop {
        let (leader, _) = node.leader().await;
        readers.append(&mut node.reads.waiting.lock());
        readers.retain(|reader| !reader.is_closed());
        if readers.is_empty() {
            node.reads.arrived.notified().await;
            continue;
        }
        if link.target != leader {
            link = Link::new(leader);
        }
        let mut status = node.status.subscribe();
        let index = tokio::select! {
            index = ask(node, core, &mut link) => index,
            _ = status.wait_for(|now| now.leader.is_some_and(|id| id.0 != leader)) => continue,
        };
        match index {
            Ok(index) => {
                for reader in readers.drain(..) {
                    let _ = reader.send(index);
                }
            }
            Err(_) => {
                link.hang_up();
                sleep(RETRY).await;
            }
        }
    }
}

async fn ask(node: &Node, core: &Core, link: &mut Link) -> tonic::Result<u64> {
    if link.target == node.id {
        return read_index(core).await;
    }
    let request = node.request(Some(link.target), ReadIndexRequest {});
    Ok(promptly(link.client(node)?.read_index(request))
        .await?
        .index)
}

/// On the leader: the index that covers every acknowledged write, confirmed by a quorum.
pub async fn read_index(core: &Core) -> tonic::Result<u64> {
    let linearizer = core.get_read_linearizer(ReadPolicy::ReadIndex).await;
    Ok(linearizer
        .map_err(crate::net::unavailable)?
        .read_log_id()
        .index())
}

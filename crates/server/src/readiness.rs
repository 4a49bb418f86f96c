//! When a node tells balancers and orchestrators that it is ready.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_bus::PeerStatus;
use tokio::time::sleep;

use crate::node::{Node, Phase};

/// How long readiness waits for peers that show no sign of life.
const WAIT_FOR_PEERS: Duration = Duration::from_secs(3);
const CHECK_EVERY: Duration = Duration::from_millis(25);
const CHECK_LATER_EVERY: Duration = Duration::from_millis(250);

/// A rollout stops the next node once this one is ready, so ready means that the cluster can count
/// on it. Only peers that are down, and a quorum that nobody has, are not waited for.
pub(crate) async fn run(node: Arc<Node>) {
    let (started, mut logged) = (Instant::now(), None);
    loop {
        let is_late = started.elapsed() >= WAIT_FOR_PEERS;
        let Some(obstacle) = obstacle(&node, is_late).await else {
            break;
        };
        if is_late && logged.replace(obstacle) != Some(obstacle) {
            tracing::warn!("not ready: {obstacle}");
        }
        sleep(if is_late {
            CHECK_LATER_EVERY
        } else {
            CHECK_EVERY
        })
        .await;
    }
    node.join_topology().await;
    let all_peers_linked = listed(&node.bus.status().peers).all(PeerStatus::is_linked);
    tracing::info!(all_peers_linked, "ready");

    let mut status = node.raft.status();
    loop {
        let is_misplaced = status.borrow_and_update().is_misplaced;
        node.phase.send_if_modified(|phase| {
            let due = if is_misplaced {
                Phase::Starting
            } else {
                Phase::Ready
            };
            *phase < Phase::Draining && std::mem::replace(phase, due) != due
        });
        if status.changed().await.is_err() {
            return;
        }
    }
}

async fn obstacle(node: &Node, is_late: bool) -> Option<&'static str> {
    let peers = node.bus.status().peers;
    let is_linked = listed(&peers).all(PeerStatus::is_linked);
    // A peer that this node has never reached shows up unlisted when it calls.
    let is_one_way = |peer: &PeerStatus| peer.sent.linked != peer.received.linked;
    if !is_linked && (!is_late || peers.iter().any(is_one_way)) {
        return Some("a peer is up, but not linked both ways with this node");
    }
    if node.raft.is_caught_up().await || (is_late && !node.raft.is_leader_known().await) {
        return None;
    }
    Some("the cluster has a leader, and this node has not caught up with it")
}

fn listed(peers: &[PeerStatus]) -> impl Iterator<Item = &PeerStatus> {
    peers.iter().filter(|peer| peer.address.is_some())
}

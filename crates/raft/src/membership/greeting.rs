//! Asking whoever is at an address who it is, and answering that.

use std::collections::BTreeSet;
use std::time::Duration;

use belfry_proto::peer::{GreetRequest, GreetResponse, RaftEnvelope};
use futures_util::future::join_all;

use crate::client::{dial, within};
use crate::node::Node;

const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

/// Each address that was greeted, with what came of it.
pub type Answers = Vec<(String, tonic::Result<GreetResponse>)>;

pub async fn greet(node: &Node, address: &str) -> tonic::Result<GreetResponse> {
    let mut client = dial(node, address);
    let answer = within(
        GREETING_TIMEOUT,
        client.greet(node.request(None, GreetRequest {})),
    )
    .await?;
    let answer = answer.into_inner();
    node.members.heard_level(answer.node, answer.max_level);
    Ok(answer)
}

pub fn answer_greeting(node: &Node, caller: &RaftEnvelope) -> GreetResponse {
    let is_ours = caller.cluster.is_some() && caller.cluster == node.cluster();
    node.members.heard_level(caller.sender, caller.max_level);
    if is_ours {
        node.members.heard(caller.sender, &caller.sender_address);
        node.disk.heard(caller.sender, caller.disk_low);
    }
    note_other_cluster(node, caller);
    let status = node.status.borrow().clone();
    GreetResponse {
        node: node.id,
        cluster: status.cluster_id,
        address: node.options.address.clone(),
        leader_address: status
            .leader
            .and_then(|leader| node.members.address(leader.0)),
        caller_removed: is_ours && node.replica.was_removed(caller.sender),
        applied_index: *node.replica.applied.borrow(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        storage_error: status.storage_error,
        max_level: node.options.max_level,
        time_ms: Some((node.clock.wall)()),
    }
}

/// Takes note of a caller from a cluster that this node is not in.
pub fn note_other_cluster(node: &Node, caller: &RaftEnvelope) {
    match (caller.cluster, node.cluster()) {
        (Some(_), None) => *node.called_from.lock() = Some(caller.sender_address.clone()),
        (Some(theirs), Some(ours))
            if theirs != ours && known_addresses(node).contains(&caller.sender_address) =>
        {
            node.search_wanted.notify_one();
        }
        _ => {}
    }
}

/// The other members and seeds.
fn known_addresses(node: &Node) -> BTreeSet<String> {
    let members = node.members.list().into_iter().map(|member| member.address);
    let mut addresses: BTreeSet<_> = members.chain(node.options.seeds.iter().cloned()).collect();
    addresses.remove(&node.options.address);
    addresses
}

pub async fn greet_all(node: &Node) -> Answers {
    let mut addresses = known_addresses(node);
    if node.members.list().is_empty() {
        addresses.extend(node.called_from.lock().clone());
    }
    let answers = addresses.into_iter().map(|address| async {
        let answer = greet(node, &address).await;
        // Taken at once, so that an address that is dead does not delay the election.
        if let Ok(answer) = &answer
            && answer.cluster.is_some()
            && answer.cluster == node.cluster()
        {
            node.members.heard(answer.node, &answer.address);
        }
        (address, answer)
    });
    join_all(answers).await
}

/// Whether a peer is in touch with another node that leads this node's cluster, or any if it has none.
pub async fn peers_have_leader(node: &Node) -> bool {
    let (answers, cluster) = (greet_all(node).await, node.cluster());
    answers.iter().flat_map(|(_, answer)| answer).any(|answer| {
        let leader = answer.leader_address.as_ref();
        (cluster.is_none() || answer.cluster == cluster)
            && leader.is_some_and(|leader| *leader != node.options.address)
    })
}

//! How a node finds its cluster: it greets every address that it knows, and then founds, joins,
//! learns where the members have moved, or learns that it has been removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belfry_proto::peer::{GreetRequest, GreetResponse, JoinRequest, RaftEnvelope};
use futures_util::future::join_all;
use openraft::BasicNode;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::MAX_VOTERS;
use crate::net::{dial, promptly, within};
use crate::node::Node;
use crate::status::Role;
use crate::types::{Core, Membership, RETRY};
use crate::wire::Wire;

const GREETING_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Nodes that start together need a moment; an obstacle is logged once it has outlasted this.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

pub async fn greet(node: &Node, address: &str) -> tonic::Result<GreetResponse> {
    let mut client = dial(node, address);
    let answer = within(
        GREETING_TIMEOUT,
        client.greet(node.request(None, GreetRequest {})),
    )
    .await?;
    let answer = answer.into_inner();
    node.roster.heard_level(answer.node, answer.max_level);
    Ok(answer)
}

pub fn answer_greeting(node: &Node, caller: &RaftEnvelope) -> GreetResponse {
    let is_ours = caller.cluster.is_some() && caller.cluster == node.cluster();
    node.roster.heard_level(caller.sender, caller.max_level);
    if is_ours {
        node.roster.heard(caller.sender, &caller.sender_address);
    }
    let status = node.status.borrow().clone();
    GreetResponse {
        node: node.id,
        cluster: status.cluster_id,
        address: node.options.address.clone(),
        leader_address: status
            .leader
            .and_then(|leader| node.roster.address(leader.0)),
        caller_removed: is_ours && node.replica.was_removed(caller.sender),
        applied_index: *node.replica.applied.borrow(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        storage_error: status.storage_error,
        max_level: node.options.max_level,
    }
}

/// Searches whenever this node is no member or has no leader.
pub async fn discover(node: &Node, core: &Core) {
    let mut status = node.status.subscribe();
    loop {
        let _ = status
            .wait_for(|now| now.leader.is_none() || now.role == Role::Joining)
            .await;
        let (began, mut logged) = (Instant::now(), String::new());
        loop {
            if let Err(obstacle) = search(node, core).await
                && began.elapsed() > QUIET_PERIOD
                && obstacle != logged
            {
                tracing::warn!("{obstacle}");
                logged = obstacle;
            }
            sleep((began.elapsed() / 10).clamp(RETRY, LONGEST_PAUSE)).await;
            let now = status.borrow();
            if now.leader.is_some() && now.role != Role::Joining {
                break;
            }
        }
    }
}

type Answers = Vec<(String, tonic::Result<GreetResponse>)>;

/// One round of greetings, and what follows from it. The error says what is in the way.
async fn search(node: &Node, core: &Core) -> Result<(), String> {
    let members = node
        .roster
        .members()
        .into_iter()
        .map(|member| member.address);
    let mut addresses: BTreeSet<_> = members.chain(node.options.seeds.iter().cloned()).collect();
    addresses.remove(&node.options.address);
    let answers: Answers = join_all(addresses.into_iter().map(|address| async {
        let answer = greet(node, &address).await;
        // Taken at once, so that an address that is dead does not delay the election.
        if let Ok(answer) = &answer
            && answer.cluster.is_some()
            && answer.cluster == node.cluster()
        {
            node.roster.heard(answer.node, &answer.address);
        }
        (address, answer)
    }))
    .await;

    let others = || {
        answers
            .iter()
            .flat_map(|(_, answer)| answer)
            .filter(|answer| answer.node != node.id)
    };
    if others().any(|answer| answer.caller_removed) {
        node.leave();
        return Ok(());
    }
    let cluster = node.cluster();
    let membership = core.metrics().borrow_watched().membership_config.clone();
    if membership.get_node(&node.id).is_some() {
        return match others().find(|answer| answer.cluster.is_some() && answer.cluster != cluster) {
            Some(stranger) => Err(format!(
                "the node at {} belongs to another cluster",
                stranger.address
            )),
            None => Ok(()),
        };
    }
    // A cluster has its founder's id, so that is the mark of a founding that a crash cut short.
    let is_fresh =
        cluster.is_none_or(|cluster| cluster == node.id) && membership.log_id().is_none();
    if is_fresh && others().all(|answer| answer.cluster.is_none()) {
        return found(node, core, &answers).await;
    }
    let leader = others()
        .filter(|answer| cluster.is_none() || answer.cluster == cluster)
        .find_map(|answer| answer.leader_address.as_deref())
        .ok_or("waiting to join: no peer knows of a leader")?;
    let joined = promptly(dial(node, leader).join(node.request(None, JoinRequest {}))).await;
    let joined =
        joined.map_err(|status| format!("cannot join through {leader}: {}", status.message()))?;
    node.roster.update(&Wire::from_field(joined.membership));
    Ok(())
}

/// Founds a cluster of all the seeds, if every one has said that it is fresh. One that is silent
/// might hold the cluster that this node, since wiped, belonged to.
async fn found(node: &Node, core: &Core, answers: &Answers) -> Result<(), String> {
    let Node { options, .. } = node;
    let mut is_listed = options.seeds.is_empty() || options.seeds.contains(&options.address);
    let mut founders = BTreeSet::from([(options.address.clone(), node.id)]);
    for (address, answer) in answers {
        let answer = answer.as_ref().map_err(|status| {
            format!(
                "waiting for {address} before founding or joining a cluster: {}",
                status.message()
            )
        })?;
        is_listed |= answer.node == node.id;
        founders.insert((answer.address.clone(), answer.node));
    }
    if !is_listed {
        return Err(
            "waiting for the peers to found a cluster: this node is not on their list".to_owned(),
        );
    }
    let addresses: BTreeSet<_> = founders.iter().map(|(address, _)| address).collect();
    if addresses.len() < founders.len() {
        return Err("cannot found a cluster: two peers advertise the same address".to_owned());
    }
    // They all see the same addresses, so just one goes ahead. It calls the others.
    if let Some((address, id)) = founders.first()
        && *id != node.id
    {
        return Err(format!("waiting for {address} to found the cluster"));
    }
    let voters = founders
        .iter()
        .take(MAX_VOTERS)
        .map(|(_, id)| *id)
        .collect();
    let nodes: BTreeMap<_, _> = founders
        .into_iter()
        .map(|(addr, id)| (id, BasicNode { addr }))
        .collect();
    let founding = async {
        node.enter(node.id)?;
        core.initialize(Membership::new(vec![voters], nodes)?)
            .await?;
        Ok::<_, Box<dyn std::error::Error>>(())
    };
    founding
        .await
        .map_err(|error| format!("cannot found a cluster: {error}"))
}

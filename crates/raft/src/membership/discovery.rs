//! How a node finds its cluster: it greets every address that it knows, and then founds, joins,
//! learns where the members have moved, or learns that it has been removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belfry_proto::peer::{GreetResponse, JoinRequest};
use openraft::BasicNode;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep};

use super::greeting::{Answers, greet_all};
use crate::client::{dial, promptly};
use crate::node::Node;
use crate::store::Core;
use crate::types::{MAX_VOTERS, Membership, RETRY};
use crate::wire::Wire;

const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Empty nodes wait this long before they found a cluster, for the call of one that exists already.
/// Its members call the seeds that they miss several times a second.
const FOUNDING_DELAY: Duration = Duration::from_secs(1);

/// Nodes that start together need a moment; an obstacle is logged once it has outlasted this.
const QUIET_PERIOD: Duration = Duration::from_secs(3);

/// Searches while this node has no leader, or a seed is missing or belongs to another cluster.
pub async fn discover(node: &Node, core: &Core) {
    let mut status = node.status.subscribe();
    loop {
        let (began, mut logged) = (Instant::now(), String::new());
        loop {
            let answers = greet_all(node).await;
            if let Err(obstacle) = act(node, core, &answers, began).await
                && began.elapsed() > QUIET_PERIOD
                && obstacle != logged
            {
                tracing::warn!("{obstacle}");
                logged = obstacle;
            }
            sleep((began.elapsed() / 10).clamp(RETRY, LONGEST_PAUSE)).await;
            let now = status.borrow();
            let is_accounted_for = |(address, answer): &(String, tonic::Result<GreetResponse>)| {
                let answer = answer.as_ref().ok();
                answer.is_some_and(|answer| answer.cluster == now.cluster_id)
                    || now.members.iter().any(|member| member.address == *address)
            };
            if now.usable_leader().is_some()
                && now.other_cluster.is_empty()
                && answers.iter().all(is_accounted_for)
            {
                break;
            }
        }
        tokio::select! {
            _ = status.wait_for(|now| now.usable_leader().is_none()) => {}
            () = node.search_wanted.notified() => {}
        }
    }
}

/// Publishes which peers belong to another cluster, and ends the wait of a restored node once the
/// cluster that it replaces cannot be running.
fn compare_clusters(node: &Node, answers: &Answers) -> Result<(), String> {
    let cluster = node.cluster();
    let (mut addresses, mut silent, mut has_leader, mut nodes) = (Vec::new(), 0, false, 1);
    for (address, answer) in answers {
        match answer {
            Ok(answer) if answer.node == node.id => continue,
            Ok(answer)
                if cluster.is_some() && answer.cluster.is_some() && answer.cluster != cluster =>
            {
                addresses.push(address.clone());
                has_leader |= answer.leader_address.is_some();
            }
            Ok(_) => {}
            Err(_) => silent += 1,
        }
        nodes += 1;
    }
    let mut is_pending = node.directory.identity().restore_pending;
    if is_pending && !has_leader && (addresses.len() + silent) * 2 <= nodes {
        let ended = node
            .directory
            .update(|identity| identity.restore_pending = false);
        ended.map_err(|error| format!("cannot record the end of the restore: {error}"))?;
        is_pending = false;
    }
    let is_misplaced = addresses.len() * 2 > nodes || (is_pending && !addresses.is_empty());
    node.status.send_if_modified(|status| {
        let changed = (&status.other_cluster, status.is_misplaced) != (&addresses, is_misplaced);
        (status.other_cluster, status.is_misplaced) = (addresses.clone(), is_misplaced);
        changed
    });
    match addresses.first() {
        Some(address) => Err(format!("the node at {address} belongs to another cluster")),
        None if is_pending => Err("restored, and waiting for most of the peers to answer: \
            they might be running the old cluster. Start them, or take them off the list"
            .to_owned()),
        None => Ok(()),
    }
}

/// Does what follows from a round of greetings. The error says what is in the way.
async fn act(node: &Node, core: &Core, answers: &Answers, began: Instant) -> Result<(), String> {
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
    let compared = compare_clusters(node, answers);
    if membership.get_node(&node.id).is_some() {
        return compared;
    }
    // A cluster has its founder's id, so that is the mark of a founding that a crash cut short.
    let is_fresh =
        cluster.is_none_or(|cluster| cluster == node.id) && membership.log_id().is_none();
    if is_fresh && others().all(|answer| answer.cluster.is_none()) {
        if let Some(address) = node.called_from.lock().as_ref() {
            return Err(format!(
                "not founding a cluster: the node at {address} has called from one"
            ));
        }
        return found(node, core, answers, began).await;
    }
    let leader = others()
        .filter(|answer| cluster.is_none() || answer.cluster == cluster)
        .find_map(|answer| answer.leader_address.as_deref())
        .ok_or("waiting to join: no peer knows of a leader")?;
    let joined = promptly(dial(node, leader).join(node.request(None, JoinRequest {}))).await;
    let joined =
        joined.map_err(|status| format!("cannot join through {leader}: {}", status.message()))?;
    node.members.update(&Wire::from_field(joined.membership));
    Ok(())
}

/// Founds a cluster of all the seeds, if every one has said that it is fresh. One that is silent
/// might hold the cluster that this node, since wiped, belonged to.
async fn found(node: &Node, core: &Core, answers: &Answers, began: Instant) -> Result<(), String> {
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
        if let Some(cause) = &answer.storage_error {
            return Err(format!(
                "not founding a cluster: {address} cannot use its data: {cause}"
            ));
        }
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
    if (founders.len() > 1 || options.expects_peers) && began.elapsed() < FOUNDING_DELAY {
        return Ok(());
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

//! The changes of membership, which only the leader makes, one at a time.

use std::cmp::Reverse;
use std::sync::Arc;

use belfry_proto::peer::{DismissRequest, RaftEnvelope};
use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, LogIdOptionExt, ReadPolicy, ServerState};
use tokio::sync::MutexGuard;
use tonic::{Result, Status};

use super::greeting::greet;
use crate::client::{dial, promptly, unavailable};
use crate::machine::FIRST_LEVEL;
use crate::monitor::is_recent;
use crate::node::Node;
use crate::status::NodeId;
use crate::store::Core;
use crate::types::{LEASE, Membership, Metrics};

pub type Change = ChangeMembers<u64, BasicNode>;

pub fn metrics(core: &Core) -> Metrics {
    core.metrics().borrow_watched().clone()
}

pub fn is_live(metrics: &Metrics, id: u64) -> bool {
    let heard = metrics
        .heartbeat
        .as_ref()
        .and_then(|all| all.get(&id)?.as_ref());
    id == metrics.id || is_recent(heard)
}

/// How many entries of the leader's log a member is known to have.
pub fn matched(metrics: &Metrics, id: u64) -> u64 {
    metrics
        .replication
        .as_ref()
        .and_then(|all| *all.get(&id)?)
        .next_index()
}

/// Waits for this leader's turn to change the membership, with every earlier change applied.
pub async fn begin_change<'n>(node: &'n Node, core: &Core) -> Result<MutexGuard<'n, ()>> {
    let turn = node.changing.lock().await;
    core.ensure_linearizable(ReadPolicy::ReadIndex)
        .await
        .map_err(unavailable)?;
    Ok(turn)
}

pub async fn change(core: &Core, change: Change) -> Result<()> {
    core.change_membership(change, false)
        .await
        .map(drop)
        .map_err(unavailable)
}

fn removal(id: u64) -> [Change; 2] {
    [
        Change::RemoveVoters([id].into()),
        Change::RemoveNodes([id].into()),
    ]
}

/// Adds the caller as a learner. A member that had its address is its former self, since wiped.
pub async fn admit(node: &Node, caller: RaftEnvelope) -> Result<Membership> {
    let (id, address) = (caller.sender, caller.sender_address);
    if caller.cluster.is_some() && caller.cluster != node.cluster() {
        return Err(Status::failed_precondition("it belongs to another cluster"));
    }
    let unreachable = |why: &str| {
        Status::failed_precondition(format!(
            "the leader cannot reach this node at {address}: {why}"
        ))
    };
    if greet(node, &address)
        .await
        .map_err(|status| unreachable(status.message()))?
        .node
        != id
    {
        return Err(unreachable("another node answers there"));
    }
    let core = node.core()?;
    let _turn = begin_change(node, &core).await?;
    let (supported, level) = (
        caller.max_level.max(FIRST_LEVEL),
        node.directory.identity().format,
    );
    if supported < level {
        return Err(Status::failed_precondition(format!(
            "the cluster is at feature level {level} and this node supports only {supported}; upgrade it"
        )));
    }
    if node.replica.was_removed(id) {
        return Err(Status::failed_precondition("this node has been removed"));
    }
    if metrics(&core).membership_config.get_node(&id).is_none() {
        // One change, so that the address is a member's throughout and the bus keeps its link.
        let mut changes = Vec::new();
        let members = node.members.list();
        for former in members.iter().filter(|member| member.address == address) {
            tracing::info!(old = %former.id, new = %NodeId(id), address, "replacing a wiped node");
            changes.extend(removal(former.id.0));
        }
        changes.push(Change::AddNodes([(id, BasicNode::new(&address))].into()));
        change(&core, Change::Batch(changes)).await?;
    }
    let membership =
        core.with_raft_state(|state| state.membership_state.effective().membership().clone());
    membership.await.map_err(unavailable)
}

/// Removes a member, unless those who remain would have no quorum.
pub async fn expel(node: Arc<Node>, id: u64) -> Result<()> {
    let core = node.core()?;
    let _turn = begin_change(&node, &core).await?;
    let metrics = metrics(&core);
    if metrics.membership_config.get_node(&id).is_none() {
        return Ok(());
    }
    let remaining: Vec<_> = metrics
        .membership_config
        .voter_ids()
        .filter(|voter| *voter != id)
        .collect();
    if remaining.is_empty() {
        return Err(Status::failed_precondition(
            "the last voter cannot be removed",
        ));
    }
    let live = remaining
        .iter()
        .filter(|voter| is_live(&metrics, **voter))
        .count();
    if live * 2 <= remaining.len() {
        return Err(Status::failed_precondition(format!(
            "only {live} of the {} voters that would remain can be reached, which is no quorum; \
             remove the unreachable nodes first",
            remaining.len()
        )));
    }
    if id == node.id {
        hand_over(&node, &core).await;
        return Err(unavailable(
            "the leader has made way for one that can remove it",
        ));
    }
    let address = node.members.address(id);
    change(&core, Change::Batch(removal(id).into())).await?;
    // If this does not get through, the node finds out when it misses the leader and asks around.
    if let Some(address) = address {
        let (mut client, request) = (
            dial(&node, &address),
            node.request(Some(id), DismissRequest {}),
        );
        tokio::spawn(async move { promptly(client.dismiss(request)).await });
    }
    Ok(())
}

/// If this node leads, makes another voter the leader, trying the furthest along first.
pub async fn hand_over(node: &Node, core: &Core) {
    let metrics = metrics(core);
    if metrics.state != ServerState::Leader {
        return;
    }
    let voters = metrics.membership_config.voter_ids();
    let mut successors: Vec<_> = voters
        .filter(|id| *id != node.id && is_live(&metrics, *id))
        .collect();
    successors.sort_by_key(|id| Reverse(matched(&metrics, *id)));
    let wait = core.wait(Some(LEASE));
    let is_other = |now: &Metrics| now.current_leader.is_some_and(|leader| leader != node.id);
    for successor in successors {
        let failed = node.hand_over_failed.notified();
        let _ = core.trigger().transfer_leader(successor).await;
        tokio::select! {
            outcome = wait.metrics(is_other, "hand-over") => {
                if outcome.is_ok() {
                    tracing::info!(successor = %NodeId(successor), "handed over the leadership");
                }
                return;
            }
            () = failed => {}
        }
    }
}

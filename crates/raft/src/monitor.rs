//! Turns openraft's metrics into the node's [`Status`].

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use openraft::async_runtime::WatchReceiver;
use openraft::type_config::alias::SerdeInstantOf;
use openraft::{Instant, ServerState};
use tokio::time::{MissedTickBehavior, interval};

use crate::node::Node;
use crate::status::{NodeId, Role, Status};
use crate::store::Core;
use crate::types::{LEASE, Metrics, Types, unix_time_ms};

/// Silence changes no metric, so it is looked for this often.
const TICK: Duration = Duration::from_millis(150);

/// Runs until the core stops.
pub async fn run(node: &Node, core: &Core) {
    let (mut metrics, mut roles) = (core.metrics(), core.server_metrics());
    let mut tick = interval(TICK);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let has_leader = {
            let metrics = metrics.borrow_and_update();
            if metrics.running_state.is_err() {
                return;
            }
            publish(node, &metrics)
        };
        let changed = tokio::select! {
            changed = roles.changed() => changed,
            // These change with every write, so they are followed only to find a leader sooner.
            changed = metrics.changed(), if !has_leader => changed,
            () = node.members.changed() => Ok(()),
            _ = tick.tick() => Ok(()),
        };
        if changed.is_err() {
            return;
        }
    }
}

pub fn is_recent(heard: Option<&SerdeInstantOf<Types>>) -> bool {
    heard.is_some_and(|at| at.elapsed() < LEASE)
}

/// openraft remembers a leader until there is another; this is one that has been heard lately.
fn live_leader(node: &Node, metrics: &Metrics) -> Option<u64> {
    let is_live = if metrics.state == ServerState::Leader {
        let is_quorum = metrics.membership_config.voter_ids().eq([metrics.id]);
        is_quorum || is_recent(metrics.last_quorum_acked.as_ref())
    } else {
        is_recent(metrics.last_leader_contact.as_ref()) && !node.leader_lost_quorum.load(SeqCst)
    };
    metrics.current_leader.filter(|_| is_live)
}

/// Returns whether there is a leader.
fn publish(node: &Node, metrics: &Metrics) -> bool {
    let membership = metrics.membership_config.membership();
    node.members.update(membership);
    let leader = live_leader(node, metrics);
    let had_majority = metrics.state == ServerState::Leader && metrics.last_quorum_acked.is_some();
    node.has_lost_quorum
        .store(had_majority && leader.is_none(), SeqCst);
    let restore_pending = node.directory.identity().restore_pending;
    let leader = leader.filter(|_| !restore_pending);
    let role = match metrics.state {
        _ if membership.get_node(&node.id).is_none() => Role::Joining,
        ServerState::Leader if leader.is_some() => Role::Leader,
        ServerState::Leader | ServerState::Candidate => Role::Candidate,
        ServerState::Learner => Role::Learner,
        ServerState::Follower | ServerState::Shutdown => Role::Follower,
    };
    if role == Role::Leader {
        // A node that leads before it has followed missed nothing while it was down.
        node.replica.note_leader(unix_time_ms(), 0);
    }
    let members = node.members.list();
    let has_company = members.len() > 1;
    node.status.send_if_modified(|status| {
        let now = Status {
            role,
            term: metrics.current_term,
            level: node.level(),
            leader: leader.map(NodeId),
            members,
            storage_error: None,
            restore_pending,
            ..status.clone()
        };
        let changed = now != *status && status.role != Role::Removed;
        if changed {
            log_change(status, &now);
            *status = now;
        }
        changed
    });
    node.set_has_leader(leader.is_some() && role != Role::Joining);
    if has_company {
        node.reads.alone.store(false, SeqCst);
    }
    leader.is_some()
}

fn log_change(before: &Status, now: &Status) {
    match now.leader {
        Some(leader) if (now.leader, now.term) != (before.leader, before.term) => {
            let member = now.members.iter().find(|member| member.id == leader);
            let address = member.map(|member| member.address.as_str());
            tracing::info!(%leader, address, term = now.term, "the cluster has a leader");
        }
        None if before.leader.is_some() => tracing::info!("out of touch with the leader"),
        _ => {}
    }
    let places = |status: &Status| -> Vec<_> {
        let members = status.members.iter();
        members
            .map(|member| (member.id, member.address.clone(), member.voter))
            .collect()
    };
    if places(now) != places(before) {
        let addresses: Vec<_> = now
            .members
            .iter()
            .map(|member| member.address.as_str())
            .collect();
        let voters = now.members.iter().filter(|member| member.voter).count();
        tracing::info!(members = addresses.join(","), voters, "membership changed");
    }
}

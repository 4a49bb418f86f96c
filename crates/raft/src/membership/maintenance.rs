//! The changes that a leader makes unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::BasicNode;
use tokio::time::sleep;

use super::leader::{Change, change, is_live, matched, metrics};
use super::level::raise_level_if_due;
use crate::node::Node;
use crate::reads;
use crate::status::Role;
use crate::store::Core;
use crate::types::{MAX_VOTERS, Metrics};

const CHECK_EVERY: Duration = Duration::from_millis(200);

/// Whether this node is in touch with a leader, and is not a learner that is due to be promoted.
pub fn has_its_place(node: &Node) -> bool {
    let status = node.status.borrow();
    let voters = status.members.iter().filter(|member| member.voter).count();
    status.usable_leader().is_some() && (status.role != Role::Learner || voters >= MAX_VOTERS)
}

pub async fn maintain(node: &Node, core: &Core) {
    let mut status = node.status.subscribe();
    loop {
        let _ = status.wait_for(|now| now.role == Role::Leader).await;
        if node.status.borrow().members.len() == 1 {
            // After one barrier a lone node reads without its log, so also once its disk is full.
            let _ = reads::barrier(node).await;
        }
        let _ = raise_level_if_due(node, core).await;
        let applied = *node.replica.applied.borrow();
        sleep(CHECK_EVERY).await;
        let _turn = node.changing.lock().await;
        if let Some(due) = due_change(node, &metrics(core), applied)
            && let Err(status) = change(core, due).await
        {
            tracing::debug!(cause = status.message(), "a change of membership must wait");
        }
    }
}

/// A learner that has reached `recent_index` keeps up well enough to vote.
fn due_change(node: &Node, metrics: &Metrics, recent_index: u64) -> Option<Change> {
    let membership = metrics.membership_config.membership();
    // An earlier leader stopped half way through a change.
    if let [_, target] = membership.get_joint_config().as_slice() {
        return Some(Change::ReplaceAllVoters(target.clone()));
    }
    let moved: BTreeMap<_, _> = membership
        .nodes()
        .filter_map(|(&id, recorded)| {
            let addr = node
                .members
                .address(id)
                .filter(|address| *address != recorded.addr)?;
            Some((id, BasicNode { addr }))
        })
        .collect();
    if !moved.is_empty() {
        return Some(Change::SetNodes(moved));
    }
    let is_ready = |id: &u64| is_live(metrics, *id) && matched(metrics, *id) > recent_index;
    let vacancies = MAX_VOTERS.saturating_sub(membership.voter_ids().count());
    let promoted: BTreeSet<_> = membership
        .non_write_voter_ids()
        .filter(is_ready)
        .take(vacancies)
        .collect();
    (!promoted.is_empty()).then_some(Change::AddVoterIds(promoted))
}

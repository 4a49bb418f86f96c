//! The feature level: the leader raises it once every member supports a higher one, and from then
//! on no node that is too old for it is called or admitted.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::greeting::greet;
use super::leader::begin_change;
use super::time::stamp;
use crate::client::unavailable;
use crate::error::Error;
use crate::node::Node;
use crate::reads;
use crate::status::Member;
use crate::store::Core;
use crate::types::{Command, RETRY};

const ASK_EVERY: Duration = Duration::from_secs(1);

fn is_due(node: &Node) -> bool {
    let supports_it = |member: &Member| member.level >= Some(node.options.max_level);
    node.level() < node.options.max_level && node.members.list().iter().all(supports_it)
}

/// On the leader: raises the level if every member has said that it supports this build's.
pub async fn raise_level_if_due(node: &Node, core: &Core) -> tonic::Result<()> {
    if !is_due(node) {
        return Ok(());
    }
    // No node is admitted meanwhile, and the table has all who have been.
    let _turn = begin_change(node, core).await?;
    let membership =
        core.with_raft_state(|state| state.membership_state.effective().membership().clone());
    node.members.update(&membership.await.map_err(unavailable)?);
    if is_due(node) {
        let command = Command {
            level: node.options.max_level,
            time_ms: stamp(node).await,
            ..Command::single(Vec::new())
        };
        core.client_write(command).await.map_err(unavailable)?;
        tracing::info!(
            feature_level = node.options.max_level,
            "raised the feature level"
        );
    }
    Ok(())
}

/// Until the level is this build's, keeps up with what the members support.
pub async fn ask_levels(node: &Node, _: &Core) {
    while node.level() < node.options.max_level {
        node.leader().await;
        let members = node.members.list();
        let others = members.iter().filter(|member| member.id.0 != node.id);
        join_all(others.map(|member| greet(node, &member.address))).await;
        sleep(ASK_EVERY).await;
    }
}

pub async fn require_level(node: &Node, level: u32) -> Result<(), Error> {
    if node.level() >= level {
        return Ok(());
    }
    let addresses = |wanted: &dyn Fn(Option<u32>) -> bool| -> Vec<_> {
        let members = node.members.list().into_iter();
        members
            .filter(|member| wanted(member.level))
            .map(|member| member.address)
            .collect()
    };
    let attempts = async {
        loop {
            reads::barrier(node).await?;
            if node.level() >= level {
                return Ok(());
            }
            let nodes = addresses(&|known| known.is_some_and(|known| known < level));
            if !nodes.is_empty() {
                return Err(Error::UpgradeNeeded { level, nodes });
            }
            // The leader is about to raise it, or a member has not been heard from.
            sleep(RETRY).await;
        }
    };
    timeout(node.leader_wait(), attempts)
        .await
        .unwrap_or_else(|_| {
            let nodes = addresses(&|known| known.is_none());
            Err(if nodes.is_empty() {
                node.unavailable()
            } else {
                Error::UpgradeNeeded { level, nodes }
            })
        })
}

//! What an operator asks of any node.

use std::sync::Arc;

use belfry_proto::peer::ExpelRequest;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tonic::Code;

use super::greeting::greet;
use super::leader::expel;
use crate::client::{Link, promptly};
use crate::error::RemoveError;
use crate::machine::FIRST_LEVEL;
use crate::node::Node;
use crate::status::{Member, Report};
use crate::types::RETRY;

pub async fn survey(node: Arc<Node>) -> Vec<(Member, Option<Report>)> {
    let reports = node.members.list().into_iter().map(|member| async {
        let answer = greet(&node, &member.address).await.ok();
        let report = answer
            .filter(|answer| answer.node == member.id.0)
            .map(|answer| Report {
                applied_index: answer.applied_index,
                version: answer.version,
                max_level: answer.max_level.max(FIRST_LEVEL),
                storage_error: answer.storage_error,
            });
        (member, report)
    });
    join_all(reports).await
}

pub async fn remove(node: Arc<Node>, name: String) -> Result<Member, RemoveError> {
    let is_named = |member: &Member| {
        member.address == name || member.id.to_string().eq_ignore_ascii_case(&name)
    };
    let member = node
        .members
        .list()
        .into_iter()
        .find(is_named)
        .ok_or(RemoveError::Unknown(name))?;
    let attempts = async {
        loop {
            match ask_leader(&node, member.id.0).await {
                Ok(()) => return Ok(()),
                Err(status) if status.code() == Code::FailedPrecondition => {
                    return Err(RemoveError::Refused(status.message().to_owned()));
                }
                Err(_) => sleep(RETRY).await,
            }
        }
    };
    timeout(node.longest_wait(), attempts)
        .await
        .map_err(|_| node.unavailable())??;
    Ok(member)
}

async fn ask_leader(node: &Arc<Node>, id: u64) -> tonic::Result<()> {
    let (leader, _) = node.leader().await;
    if leader == node.id {
        return expel(node.clone(), id).await;
    }
    let request = node.request(Some(leader), ExpelRequest { node: id });
    promptly(Link::new(leader).client(node)?.expel(request))
        .await
        .map(drop)
}

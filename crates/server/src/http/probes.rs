//! Readiness, for anyone who asks.

use std::sync::Arc;

use axum::extract::State;
use belfry_raft::Role;
use http::StatusCode;

use crate::node::Node;

type Verdict = Result<String, (StatusCode, String)>;

fn not_ready(reason: &str) -> Verdict {
    Err((StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")))
}

pub(super) async fn quorum(State(node): State<Arc<Node>>) -> Verdict {
    let verdict = ready(State(Arc::clone(&node))).await?;
    let status = node.raft.status().borrow().clone();
    match (status.storage_error, status.role, status.leader) {
        (Some(_), ..) => not_ready("storage has failed"),
        _ if status.restore_pending => not_ready("restored, and waiting to hear from the peers"),
        (_, Role::Joining, _) => not_ready("not a member yet"),
        (.., None) => not_ready("no leader"),
        _ => Ok(verdict),
    }
}

/// Anyone may ask, so it names no address.
pub(super) async fn ready(State(node): State<Arc<Node>>) -> Verdict {
    let meets_other_cluster = !node.raft.status().borrow().other_cluster.is_empty();
    match (node.is_ready(), meets_other_cluster) {
        (true, false) => Ok("ready\n".to_owned()),
        (true, true) => Ok("ready, but a peer belongs to another cluster\n".to_owned()),
        _ if node.is_draining() => not_ready("shutting down"),
        (false, true) => not_ready("the peers belong to another cluster"),
        (false, false) => not_ready("waiting for peers"),
    }
}

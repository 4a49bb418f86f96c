//! Readiness, for anyone who asks.

use std::sync::Arc;

use axum::extract::State;
use belfry_raft::Role;
use http::StatusCode;

use crate::node::Node;

type Verdict = Result<&'static str, (StatusCode, &'static str)>;

fn not_ready(reason: &'static str) -> Verdict {
    Err((StatusCode::SERVICE_UNAVAILABLE, reason))
}

pub(super) async fn quorum(State(node): State<Arc<Node>>) -> Verdict {
    let verdict = ready(State(Arc::clone(&node))).await?;
    let status = node.raft.status().borrow().clone();
    match (status.storage_error, status.role, status.leader) {
        (Some(_), ..) => not_ready("storage has failed\n"),
        (_, Role::Joining, _) => not_ready("not a member yet\n"),
        (.., None) => not_ready("no leader\n"),
        _ => Ok(verdict),
    }
}

pub(super) async fn ready(State(node): State<Arc<Node>>) -> Verdict {
    match (node.is_ready(), node.is_draining()) {
        (true, _) => Ok("ready\n"),
        (_, true) => not_ready("shutting down\n"),
        _ => not_ready("waiting for peers\n"),
    }
}

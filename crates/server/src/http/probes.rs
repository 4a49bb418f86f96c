//! Readiness, for anyone who asks.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;

use crate::node::Node;

type Verdict = Result<String, (StatusCode, String)>;

fn not_ready(reason: &str) -> Verdict {
    Err((StatusCode::SERVICE_UNAVAILABLE, format!("{reason}\n")))
}

pub(super) async fn quorum(State(node): State<Arc<Node>>) -> Verdict {
    let verdict = ready(State(Arc::clone(&node))).await?;
    node.quorum_problem().map_or(Ok(verdict), not_ready)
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

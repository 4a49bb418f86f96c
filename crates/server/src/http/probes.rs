//! Readiness, for anyone who asks.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;

use crate::node::Node;

type Verdict = Result<&'static str, (StatusCode, &'static str)>;

fn not_ready(reason: &'static str) -> Verdict {
    Err((StatusCode::SERVICE_UNAVAILABLE, reason))
}

pub(super) async fn ready(State(node): State<Arc<Node>>) -> Verdict {
    match (node.is_ready(), node.is_draining()) {
        (true, _) => Ok("ready\n"),
        (_, true) => not_ready("shutting down\n"),
        _ => not_ready("waiting for peers\n"),
    }
}

//! The HTTP front-end.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use belfry_net::{Incoming, Stream};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use crate::node::Node;

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<Stream>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(node.settings.auth_timeout);
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .with_state(node);
    loop {
        let (stream, _) = incoming.accept().await;
        tokio::spawn(http.serve_connection(
            TokioIo::new(stream),
            TowerToHyperService::new(router.clone()),
        ));
    }
}

async fn readiness(State(node): State<Arc<Node>>) -> (StatusCode, &'static str) {
    match (node.is_ready(), node.is_draining()) {
        (true, _) => (StatusCode::OK, "ready\n"),
        (_, true) => (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "waiting for peers\n"),
    }
}

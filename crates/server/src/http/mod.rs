//! The HTTP front-end: probes, metrics and the status page.

mod assets;
mod guard;
mod metrics;
mod probes;
pub(crate) mod report;
mod scrape;
mod status;
mod streams;
mod tail;

use std::collections::VecDeque;
use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router, middleware};
use belfry_net::{Incoming, Stream};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinHandle;
use tower::Layer;

use crate::listeners::Certificates;
use crate::node::Node;

/// Past this the oldest connection is closed, so that idle ones cannot shut out a probe.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 64 * 1024;

pub(crate) async fn serve(
    node: Arc<Node>,
    mut incoming: Incoming<Stream>,
    certificates: Certificates,
) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(node.settings.auth_timeout)
        .max_buf_size(MAX_HEAD_BYTES);
    let router = router(node)
        .layer(Extension(certificates))
        .layer(Extension(streams::Surveys::default()));
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let (stream, address) = incoming.accept().await;
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let certified = guard::Certified(stream.is_certified());
        let client = (Extension(address), Extension(certified));
        let service = TowerToHyperService::new(client.layer(router.clone()));
        let connection = http.serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(connection));
    }
}

/// Each guard covers the routes above it.
fn router(node: Arc<Node>) -> Router {
    assets::routes()
        .route("/status.json", get(status::get))
        .route("/tail", get(tail::get))
        .route_layer(middleware::from_fn(guard::admins_only))
        .route("/metrics", get(metrics::get))
        .route_layer(middleware::from_fn_with_state(
            node.clone(),
            guard::users_only,
        ))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(probes::ready))
        .route("/readyz/quorum", get(probes::quorum))
        .layer(middleware::map_response(guard::confine))
        .with_state(node)
}

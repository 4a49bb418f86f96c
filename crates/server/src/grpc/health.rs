//! The standard health service, which follows the HTTP probes.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::node::{Node, Phase};

const REQUEST_BYTES: usize = 1024;
/// Each service, and whether it needs a quorum.
const SERVICES: [(&str, bool); 5] = [
    ("", false),
    ("belfry.v1.PubSub", false),
    ("belfry.v1.Cluster", false),
    ("belfry.v1.Keyspace", true),
    ("belfry.v1.Streams", true),
];

/// Like `/readyz`, these need no password.
pub(super) fn is_probe(path: &str) -> bool {
    matches!(
        path,
        "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch"
    )
}

/// `has_ended` is cancelled once watchers have been given the last status.
pub(super) async fn service(
    node: &Arc<Node>,
    has_ended: CancellationToken,
) -> HealthServer<HealthService> {
    let mut reporter = Reporter {
        node: Arc::clone(node),
        health: HealthReporter::new(),
        reported: [None; SERVICES.len()],
    };
    reporter.report().await;
    let service = HealthService::from_health_reporter(reporter.health.clone());
    tokio::spawn(async move {
        reporter.follow().await;
        has_ended.cancel();
    });
    HealthServer::new(service).max_decoding_message_size(REQUEST_BYTES)
}

struct Reporter {
    node: Arc<Node>,
    health: HealthReporter,
    /// Watchers would hear of a status that is only repeated.
    reported: [Option<ServingStatus>; SERVICES.len()],
}

impl Reporter {
    async fn follow(mut self) {
        let (mut phases, mut raft) = (self.node.phase.subscribe(), self.node.raft.status().clone());
        loop {
            let phase = *phases.borrow_and_update();
            self.report().await;
            if phase >= Phase::Draining {
                return;
            }
            tokio::select! {
                _ = phases.changed() => {}
                Ok(()) = raft.changed() => {}
            }
        }
    }

    async fn report(&mut self) {
        let (is_ready, has_quorum) = (self.node.is_ready(), self.node.quorum_problem().is_none());
        for ((service, needs_quorum), reported) in SERVICES.into_iter().zip(&mut self.reported) {
            let status = match is_ready && (has_quorum || !needs_quorum) {
                true => ServingStatus::Serving,
                false => ServingStatus::NotServing,
            };
            if reported.replace(status) != Some(status) {
                self.health.set_service_status(service, status).await;
            }
        }
    }
}

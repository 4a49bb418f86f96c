//! Starting and stopping a node.

use std::sync::Arc;
use std::time::Instant;

use belfry_broker::CloseReason;
use belfry_config::Settings;
use belfry_proto::v1::NoticeKind;
use tokio::task::JoinSet;
use tokio::time::timeout_at;

use crate::cluster::{self, PeerFeed};
use crate::error::StartError;
use crate::listeners::{Addresses, Listeners};
use crate::node::{Node, Phase};
use crate::notice::notice;
use crate::{grpc, http, peers, readiness, resp, security, topology, unreachable};

/// A running node. Stop it with [`shutdown`](Self::shutdown).
pub struct Server {
    node: Arc<Node>,
    client_listeners: JoinSet<()>,
    /// These run to the very end.
    _other_tasks: JoinSet<()>,
}

impl Server {
    /// Binds the ports and starts serving on the current runtime, without waiting for any peer.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        settings.validate()?;
        let listeners = Listeners::bind(&settings)?;
        let node = Node::new(settings, listeners.addresses)?;

        let (mut client_listeners, mut other_tasks) = (JoinSet::new(), JoinSet::new());
        other_tasks.spawn(PeerFeed::new(&node.bus, &node.raft, &node.settings.peers).run());
        other_tasks.spawn(cluster::report_live_peers(
            node.bus.clone(),
            node.raft.clone(),
        ));
        client_listeners.spawn(resp::serve(Arc::clone(&node), listeners.resp));
        client_listeners.spawn(grpc::serve(Arc::clone(&node), listeners.grpc));
        other_tasks.spawn(http::serve(
            Arc::clone(&node),
            listeners.http,
            listeners.certificates,
        ));
        for clients in listeners.unreachable {
            other_tasks.spawn(unreachable::close_clients(Arc::clone(&node), clients));
        }
        other_tasks.spawn(peers::serve(Arc::clone(&node), listeners.peer));
        other_tasks.spawn(grpc::keep_cursors_fresh(Arc::clone(&node)));
        let timekeeper = Arc::clone(&node);
        other_tasks.spawn(async move { timekeeper.keys.keep_time().await });
        let checker = Arc::clone(&node);
        other_tasks.spawn(async move { checker.keys.check_waiters().await });
        let (checker, patience) = (Arc::clone(&node), node.settings.leader_timeout);
        other_tasks.spawn(async move { checker.keys.check_caches(patience).await });
        other_tasks.spawn(topology::follow_peers(Arc::clone(&node)));
        other_tasks.spawn(readiness::run(Arc::clone(&node)));

        let Addresses {
            resp,
            resp_cluster,
            resp_sentinel,
            grpc,
            http,
            peer,
        } = node.addresses;
        let [resp_cluster, resp_sentinel] =
            [resp_cluster, resp_sentinel].map(|address| address.map(tracing::field::display));
        tracing::info!(version = env!("CARGO_PKG_VERSION"), %resp, resp_cluster, resp_sentinel, %grpc, %http, %peer, "listening");
        security::log_summary(&node.settings);
        Ok(Self {
            node,
            client_listeners,
            _other_tasks: other_tasks,
        })
    }

    pub fn addresses(&self) -> Addresses {
        self.node.addresses
    }

    pub fn users(&self) -> security::Users {
        security::Users(Arc::clone(&self.node))
    }

    /// Waits until `/readyz` would answer 200.
    pub async fn ready(&self) {
        self.node.reached(Phase::Ready).await;
    }

    /// Waits until this node has been removed from its cluster. It should then be shut down, since
    /// no other node talks to it.
    pub async fn removed(&self) {
        cluster::removed(&self.node.raft).await;
        tracing::warn!("this node has been removed from the cluster");
    }

    /// Stops taking input, gets all that was acknowledged to the peers and the local subscribers,
    /// and closes every connection. Returns within `shutdown-timeout`, whatever clients do.
    pub async fn shutdown(mut self) {
        let node = &self.node;
        let started = Instant::now();
        // A tenth is left for the process to exit in.
        let tenths = |count| started + node.settings.shutdown_timeout / 10 * count;
        tracing::info!("shutting down");
        node.enter(Phase::Draining);
        self.client_listeners.shutdown().await;
        node.intake.close();
        let step_aside = timeout_at(tenths(6).into(), node.raft.step_aside());
        let leave = timeout_at(tenths(2).into(), node.leave_topology());
        let _ = tokio::join!(leave, node.bus.shutdown(tenths(6)), step_aside);

        node.enter(Phase::Closing);
        grpc::refresh_cursors(node);
        let draining = notice(
            NoticeKind::Draining,
            "this node is shutting down; subscribe on another",
        );
        for outbox in node.broker.outboxes() {
            if outbox.format().is_grpc() {
                outbox.notify(&draining);
            }
            outbox.close(CloseReason::Shutdown);
        }
        if timeout_at(tenths(9).into(), node.admission.all_closed())
            .await
            .is_err()
        {
            tracing::warn!(
                connections = node.admission.open(),
                "gave up on clients that are not reading"
            );
        }
        let last_moment = tenths(9) + node.settings.shutdown_timeout / 20;
        let _ = timeout_at(last_moment.into(), node.raft.stop()).await;
        tracing::info!("stopped");
    }
}
